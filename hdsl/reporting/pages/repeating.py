"""What it takes to make a fit again."""

import platform
import shlex
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

from hdsl.results import Posterior
from hdsl.tables import ReadOptions


def command(posterior: Posterior) -> str:
    run, binding = posterior.run, posterior.binding
    words = ["hdsl", "run", binding.spec.source.name, "--backend", run.backend, *_data_words(posterior)]
    for name in ("seed", "chains", "ess", "draws", "warmup"):
        if (value := getattr(run.options, name)) is not None:
            words += [f"--{name}", str(value)]
    words += [word for name, value in binding.constants.items() for word in ("--set", f"{name}={float(value)!r}")]
    return shlex.join(words if run.options.rewrite else [*words, "--no-rewrite"])


def _data_words(posterior: Posterior) -> Iterator[str]:
    spec, tables = posterior.binding.spec, posterior.binding.tables.kept
    for table, line in zip(tables, spec.data_lines or (None,), strict=True):
        if not line or Path(table.name) != Path(spec.source.name).parent / line.path:
            yield from ("--data", f"{line.path}={table.name}" if line and len(tables) > 1 else table.name)
    for path, name in {
        spec.files[at][1].text: own.name for at, own in posterior.binding.tables.relations.items()
    }.items():
        if Path(name) != Path(spec.source.name).parent / path:
            yield from ("--data", f"{path}={name}")
    for name in ("encoding", "decimal", "sheet", "totals"):
        if (value := getattr(tables[0].options, name)) != getattr(ReadOptions(), name):
            yield from (f"--{name}", str(value))


def circumstances(posterior: Posterior) -> dict[str, str]:
    run, tables = posterior.run, posterior.binding.tables
    return {
        "Data": "; ".join(f"{t.name}, {read:,} rows" for t, read in zip(tables.kept, tables.rows_read, strict=True)),
        "Sampled by": f"{run.backend} on {run.engine}, {run.method}",
        "Draws": "{} chains of {:,}".format(*posterior.draws.shape),
        "Report made by": ", ".join(
            [*(f"{name} {version(name)}" for name in ("hdsl", "numpy", "scipy")), f"Python {platform.python_version()}"]
        ),
    }
