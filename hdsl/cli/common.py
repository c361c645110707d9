"""The options that commands share, and their way of printing."""

import argparse
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import hdsl
from hdsl.api.model import Inputs, Sampling
from hdsl.api.outputs import protect_sources
from hdsl.binding.sources import paths_of
from hdsl.errors import UsageError, printable
from hdsl.files import AnyPath, check_outputs
from hdsl.reporting.formats import as_csv, as_json, interval_titles
from hdsl.reporting.papers import FOR_PAPERS
from hdsl.results import Grid
from hdsl.results.storage import is_saved_fit
from hdsl.results.summary import DEFAULT_INTERVAL, check_interval

type Commands = Any  # argparse keeps the type of its subparsers private
type Arguments = argparse.Namespace

UNTRUSTED = 3


def add_command(
    commands: Commands, run: Callable[[Arguments], int], *groups: Callable[[argparse.ArgumentParser], None]
) -> argparse.ArgumentParser:
    """A command named after its function and described by its docstring."""
    parser: argparse.ArgumentParser = commands.add_parser(
        run.__name__.rstrip("_"), help=run.__doc__, description=run.__doc__
    )
    parser.set_defaults(command=run)
    for add in groups:
        add(parser)
    return parser


def spec(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="SPEC", help="a .hm file")


def target(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="TARGET", help="a .hm file, which is fitted first, or a saved fit")


def data(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("data")
    group.add_argument(
        "--data",
        action="append",
        metavar="FILE",
        help="the table; OLD=NEW replaces one of several; - is standard input",
    )
    group.add_argument("--set", action="append", metavar="NAME=VALUE", help="override a constant")
    group.add_argument("--keep", action="append", metavar="COLUMN", help="also keep this column, for later questions")
    reading(group)


def reading(group: Any) -> None:
    group.add_argument("--encoding", help="of a text table (UTF-8)")
    group.add_argument(
        "--decimal", choices=["point", "comma"], help="the decimal mark, where a table leaves it in doubt"
    )
    group.add_argument("--sheet", help="of a workbook")
    group.add_argument("--totals", choices=["keep", "drop"], help="what to do with a row that may be a total")


def backend(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--backend", metavar="B", help="native (the default), jags, stan, stanli or pymc")


def sampling(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("sampling")
    group.add_argument("--seed", type=int, help="repeats a run exactly")
    group.add_argument("--chains", type=int, help="(4)")
    group.add_argument("--ess", type=int, help="go on until every unknown has this effective sample size (1000)")
    group.add_argument("--draws", type=int, help="stop at this many draws in each chain")
    group.add_argument("--warmup", type=int, help="iterations before the draws")
    group.add_argument(
        "--no-rewrite", dest="rewrite", action="store_false", default=None, help="sample the model as written"
    )


def output(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("output")
    group.add_argument(
        "--interval", type=lambda text: check_interval(float(text)), default=DEFAULT_INTERVAL, help="central (0.9)"
    )
    group.add_argument("--format", choices=["table", "json", "csv", *FOR_PAPERS], default="table")
    group.add_argument("--quiet", action="store_true", help="no read-back and no progress bar")


def workers(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("many fits").add_mutually_exclusive_group()
    group.add_argument("--workers", type=int, metavar="N", help="local processes (up to one for each core)")
    group.add_argument("--cluster", metavar="ADDRESS", help="the scheduler of a running Dask cluster, in their place")


@contextmanager
def runner(arguments: Arguments) -> Iterator[dict[str, Any]]:
    """The API's keywords for where many fits run."""
    if arguments.cluster is None:
        yield {"workers": arguments.workers}
        return
    from hdsl.api.cluster import Cluster

    with Cluster(arguments.cluster) as cluster:
        if not cluster.versions:
            print("The cluster has no workers yet; the fits will wait for one.", file=sys.stderr)
        yield {"executor": cluster}


def assignments(items: Iterable[str] | None, option: str) -> dict[str, str]:
    # A number holds no =, but the label in --set 'b[sex=male]=1' does.
    pairs = [item.rpartition("=") if option == "--set" and "=" in item else item.partition("=") for item in items or ()]
    for name, sign, _ in pairs:
        if not sign:
            raise UsageError(f"{option} {name} has no value", fix=f"write {option} {name}=VALUE")
    return {name.strip(): value.strip() for name, _, value in pairs}


def constants(arguments: Arguments) -> dict[str, float]:
    found = {}
    for name, text in assignments(arguments.set, "--set").items():
        try:
            found[name] = float(text)
        except ValueError:
            raise UsageError(f"{name} can only be set to a number, not '{text}'", fix=f"write --set {name}=5") from None
    return found


def inputs(arguments: Arguments, model: hdsl.Model) -> dict[str, Any]:
    """The API's keywords for the data options, `table` among them."""
    files = paths_of(model.spec)
    named = [item for item in arguments.data or () if item.partition("=")[0] in files and "=" in item]
    plain = [item for item in arguments.data or () if item not in named]
    if len(plain) > 1:
        raise UsageError("--data is given twice", fix=f"say which file each replaces: --data OLD.csv={plain[0]}")
    given = {name: getattr(arguments, name, None) for name in Inputs.__optional_keys__}
    given |= {"table": plain[0] if plain else None, "tables": assignments(named, "--data"), "set": constants(arguments)}
    return {name: value for name, value in given.items() if value is not None}


def sampling_options(arguments: Arguments) -> dict[str, Any]:
    names = Sampling.__optional_keys__ - Inputs.__optional_keys__
    given = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    return given | {"progress": wants_progress(arguments)}


def wants_progress(arguments: Arguments) -> bool:
    return sys.stderr.isatty() and not getattr(arguments, "quiet", False)


def protect_inputs(arguments: Arguments, outputs: Sequence[AnyPath], model: hdsl.Model | None = None) -> None:
    """Refuse, before any work, to write over the target, a table that it or --data names, or another output."""
    if not outputs:
        return
    given = [name for item in arguments.data or () for name in (item, item.partition("=")[2].strip()) if name]
    named = [model.folder / path for path in paths_of(model.spec)] if model else []
    check_outputs(outputs, [arguments.target, *named, *(0 if name == "-" else name for name in given)])


def fitted(arguments: Arguments, path: str | None = None, *, out: AnyPath | None = None) -> hdsl.Fit:
    """The target as a fit: loaded if it is a saved one, and otherwise fitted now. `out` is what will be written."""
    path, outputs = path or arguments.target, [out] if out else []
    if is_saved_fit(path) or path.endswith(".nc"):
        for option in ("data", "set", "backend", "ess", "draws"):
            if getattr(arguments, option):
                raise UsageError(f"--{option} cannot change a saved fit", fix="give the spec instead, to fit it again")
        protect_inputs(arguments, outputs)
        fit = hdsl.load_fit(path)
        protect_sources(fit.posterior.binding, outputs)
        return fit
    model = hdsl.load(path)
    protect_inputs(arguments, outputs, model)
    return model.fit(backend=arguments.backend or "native", **inputs(arguments, model), **sampling_options(arguments))


def lines(texts: Iterable[str]) -> str:
    return "\n".join(printable(line) for text in texts for line in text.split("\n"))


def show(
    arguments: Arguments, *, text: Callable[[], str], grid: Grid, document: Callable[[], Mapping[str, Any]]
) -> None:
    """Print a result in the format asked for."""
    if arguments.format in FOR_PAPERS:
        print(FOR_PAPERS[arguments.format](grid, interval_titles(arguments.interval)))
        return
    print(text() if arguments.format == "table" else as_csv(grid) if arguments.format == "csv" else as_json(document()))


def print_notes(notes: Iterable[str]) -> None:
    for note in dict.fromkeys(notes):
        print(lines([f"note: {note}"]), file=sys.stderr)


def status_given(doubts: Sequence[str]) -> int:
    if doubts:
        print(lines(["NOT TO BE TRUSTED:", *(f"  {doubt}" for doubt in doubts)]), file=sys.stderr)
    return UNTRUSTED if doubts else 0


def status_of(fit: hdsl.Fit, doubts: Sequence[str] = ()) -> int:
    """The exit status for an answer that rests on a fit. Doubts go to standard error, whatever the format."""
    if not fit.converged:
        print(lines([str(fit.verdict)]), file=sys.stderr)
    return status_given(doubts) or (0 if fit.converged else UNTRUSTED)
