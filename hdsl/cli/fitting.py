"""run, check, compile and compare."""

import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import hdsl
from hdsl.cli import common
from hdsl.cli.common import Arguments, Commands, add_command
from hdsl.errors import UsageError, printable
from hdsl.files import check_folder
from hdsl.reporting.formats import (
    as_json,
    as_text,
    by_name,
    is_table_file,
    records,
    summary_text,
    write_table,
)
from hdsl.results.storage import check_destination, is_saved_fit
from hdsl.results.summary import summarise

if TYPE_CHECKING:
    from hdsl.api.segments import Segment


def run(arguments: Arguments) -> int:
    """Fit a spec, and print the read-back, the summary and the verdict."""
    if arguments.out:
        (check_folder if is_table_file(arguments.out) else check_destination)(arguments.out)
    if arguments.by is not None:
        return _run_segments(arguments)
    if arguments.workers is not None or arguments.cluster is not None:
        raise UsageError("--workers and --cluster share out many fits, but this is one", fix="add --by COLUMN")
    fit = common.fitted(arguments, out=arguments.out)
    summary = summarise(fit.posterior.draws, arguments.interval, arguments.show)
    readback = [] if arguments.quiet else ["\n".join(map(printable, fit.readback))]
    verdict = common.lines([str(fit.verdict)])
    if arguments.out and is_table_file(arguments.out):
        write_table(summary, arguments.out)
    elif arguments.out:
        fit.save(arguments.out)
    common.show(
        arguments,
        text=lambda: "\n\n".join([*readback, summary_text(summary, arguments.interval), verdict]),
        grid=summary,
        document=lambda: {
            **{key: getattr(fit, key) for key in ("backend", "engine", "converged", "seed", "readback")},
            "verdict": asdict(fit.verdict),
            "interval": arguments.interval,
            "summary": by_name(summary),
        },
    )
    if arguments.format not in ("table", "json") and not arguments.quiet:
        print(*readback, *[verdict] * fit.converged, sep="\n", file=sys.stderr)
    if arguments.format == "table" and sys.stdout.isatty():  # the verdict is on the screen already
        return 0 if fit.converged else common.UNTRUSTED
    return common.status_of(fit)


def _run_segments(arguments: Arguments) -> int:
    if arguments.out and not is_table_file(arguments.out):
        fix = "give --out a name that ends in .csv or .parquet"
        raise UsageError("--by keeps summaries, not draws, so there is no fit to save", fix=fix)
    if is_saved_fit(arguments.target):
        raise UsageError("--by cannot split a saved fit", fix="give the spec instead")
    model = hdsl.load(arguments.target)
    common.protect_inputs(arguments, [arguments.out] if arguments.out else [], model)
    with common.runner(arguments) as runner:
        found = model.fit_by(
            arguments.by,
            backend=arguments.backend or "native",
            names=arguments.show,
            interval=arguments.interval,
            **runner,
            **common.inputs(arguments, model),
            **common.sampling_options(arguments),
        )
    if arguments.out:
        write_table(found.grid, arguments.out)
    label, first = next((label, segment) for label, segment in found.segments.items() if segment.readback)
    readback = "\n".join(map(printable, [f"First segment: {found.by} {label!r}", *first.readback]))
    if not arguments.quiet and arguments.format != "json":
        print(readback, end="\n\n", file=sys.stdout if arguments.format == "table" else sys.stderr)
    common.show(
        arguments,
        text=found.text,
        grid=found.grid,
        document=lambda: {
            **{key: getattr(found, key) for key in ("by", "converged", "seed", "interval")},
            "segments": {label: _document(segment) for label, segment in found.segments.items()},
        },
    )
    if not (found.converged and arguments.quiet):
        sys.stdout.flush()
        print(found.report(), file=sys.stderr)
    return 0 if found.converged else common.UNTRUSTED


def _document(segment: Segment) -> dict[str, Any]:
    return {
        **{key: getattr(segment, key) for key in ("status", "problems", "seed", "readback")},
        "verdict": asdict(segment.verdict) if segment.verdict else None,
        "summary": by_name(segment.summary) if segment.summary else {},
    }


def check(arguments: Arguments) -> int:
    """Check a spec and its data, and print the read-back and the rewrites. Nothing is sampled."""
    model = hdsl.load(arguments.target)
    backend, rewrite = arguments.backend or "native", arguments.rewrite is None
    found = model.check(backend=backend, rewrite=rewrite, **common.inputs(arguments, model))
    print(as_json({"readback": found}) if arguments.format == "json" else "\n".join(map(printable, found)))
    return 0


def compile_(arguments: Arguments) -> int:
    """Print the model as a JAGS, Stan or PyMC program."""
    model = hdsl.load(arguments.target)
    inputs = common.inputs(arguments, model)
    print(
        model.compile(arguments.backend or "native", rewritten=arguments.rewritten, out=arguments.out, **inputs), end=""
    )
    return 0


def compare(arguments: Arguments) -> int:
    """Fit on several backends, and say whether they agree."""
    model = hdsl.load(arguments.target)
    backends = [name.strip() for name in arguments.backends.split(",")] if arguments.backends else None
    found = model.compare(backends=backends, **common.inputs(arguments, model), **common.sampling_options(arguments))
    verdict = common.lines([str(found)])
    common.show(
        arguments,
        text=lambda: "\n\n".join([as_text(found.runs), as_text(found.medians, {"name": "median of"}), verdict]),
        grid=found.medians,
        document=lambda: {
            "verdict": found.verdict,
            "backends": list(dict.fromkeys(name.split()[0] for name in found.runs.columns["run"])),
            "runs": records(found.runs),
            "medians": by_name(found.medians),
            "differences": [asdict(difference) for difference in found.differences],
        },
    )
    if arguments.format not in ("table", "json"):
        print(verdict, file=sys.stderr)
    return 0 if found.verdict == "agree" else common.UNTRUSTED


def register(commands: Commands) -> None:
    shared = (common.data, common.sampling, common.output)
    parser = add_command(commands, run, common.spec, common.backend, *shared, common.workers)
    parser.add_argument("--by", metavar="COLUMN", help="fit the rows of each label alone, and give one table")
    parser.add_argument("--out", metavar="FILE", help="save the fit; or, to a .csv or .parquet file, its whole summary")
    parser.add_argument(
        "--show", action="append", metavar="NAME", help="only these names or patterns; also values not shown unasked"
    )
    add_command(commands, check, common.spec, common.backend, *shared)
    parser = add_command(commands, compile_, common.spec, common.backend, common.data)
    parser.add_argument(
        "--out", metavar="DIR", help="also write it there, with its data, labels and a script to run it"
    )
    parser.add_argument("--rewritten", action="store_true", help="the program that `run` uses")
    parser = add_command(commands, compare, common.spec, *shared)
    parser.add_argument("--backends", metavar="A,B", help="by default, all that are installed")
