"""graph, plot and report. Matplotlib is imported only when one of them runs."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import hdsl
from hdsl.cli import common, effects
from hdsl.cli.common import Arguments, Commands, add_command
from hdsl.errors import UsageError, printable
from hdsl.files import check_folder, write_files
from hdsl.results.summary import DEFAULT_INTERVAL

if TYPE_CHECKING:
    from hdsl.reporting.canvas import Picture

KINDS: tuple[str, ...] = ("data", "intervals", "shrinkage", "density", "pairs", "ranks", "trace", "ppc", "compare")
KINDS += ("effect", "curve", "coefficients", "forest", "residuals", "calibration")
IMAGES = {"svg": "svg", "png": "png", "pdf": "pdf"}
GRAPHS = IMAGES | {"dot": "dot", "gv": "dot", "tex": "latex"}  # a file's ending, and its format


def _destination(arguments: Arguments, ending: str, formats: dict[str, str]) -> tuple[Path, str]:
    """Checked before any work. Only the formats' endings are taken, so a slip cannot replace a spec or a table."""
    path = Path(arguments.out or Path(arguments.target).stem + ending)
    if (suffix := path.suffix.lower().lstrip(".")) not in formats:
        endings = ", ".join(f".{known}" for known in formats)
        raise UsageError(f"cannot write {path}: its ending names no format", fix=f"end the name in {endings}")
    check_folder(path)
    return path, formats[suffix]


def _write_figure(figure: Picture, path: Path, format: str) -> None:
    from hdsl.reporting.canvas import rendered

    write_files({path: rendered(figure, format)})
    if figure.undrawable and format != "svg":
        letters = printable(figure.undrawable[:20])
        print(f"note: no installed font has {letters}; write .svg, which the viewer's fonts draw", file=sys.stderr)
    print(printable(str(path)))


def graph(arguments: Arguments) -> int:
    """Draw the plate diagram, or print it as DOT, or the model as LaTeX equations."""
    model, path, format = hdsl.load(arguments.target), None, arguments.format
    if arguments.out or format not in ("dot", "latex"):
        path, format = _destination(arguments, f"-graph.{format or 'svg'}", GRAPHS)
        if arguments.format not in (None, format):
            raise UsageError(f"{path} is not a name for {arguments.format}", fix="leave out --format")
        common.protect_inputs(arguments, [path], model)
    inputs = common.inputs(arguments, model)
    if format == "latex" and arguments.set:
        raise UsageError("the equations show the spec as written", fix="leave out --set")
    if path and format in IMAGES:
        _write_figure(model.graph(**inputs), path, format)
        return 0
    text = model.dot(**inputs) if format == "dot" else model.latex()
    if path:
        write_files({path: text})
    print(printable(str(path)) if path else text.rstrip())
    return 0


def plot(arguments: Arguments) -> int:
    """Draw one figure of a fit."""
    path, format = _destination(arguments, f"-{arguments.kind}.png", IMAGES)
    backends = [name.strip() for name in arguments.backends.split(",")] if arguments.backends else None
    arguments.keep = [*(arguments.keep or ()), *filter(None, [arguments.by])]
    fit, progress = common.fitted(arguments, out=path), common.wants_progress(arguments)
    figure = fit.plot(
        arguments.kind,
        *arguments.names,
        by=arguments.by,
        interval=arguments.interval,
        backends=backends,
        progress=progress,
    )
    _write_figure(figure, path, format)
    if arguments.kind == "compare" and not figure.trusted:
        print(f"{figure.get_suptitle()}. `hdsl compare` gives the details.", file=sys.stderr)
        return common.UNTRUSTED
    return common.status_of(fit, figure.doubts)


def report(arguments: Arguments) -> int:
    """Write one self-contained HTML page: verdict, findings, model, tables, plots and checks."""
    path, _ = _destination(arguments, ".html", {"html": "html", "htm": "html"})
    rows = effects.rows_of(arguments)
    fit = common.fitted(arguments, out=path)
    fit.report(path, effect=arguments.effect, interval=arguments.interval, **rows)
    print(printable(str(path)))
    return common.status_of(fit)


def register(commands: Commands) -> None:
    parser = add_command(commands, graph, common.spec, common.data)
    parser.add_argument("--out", metavar="FILE", help=".svg, .png, .pdf, .dot or .tex (SPEC-graph.svg)")
    parser.add_argument("--format", choices=[*IMAGES, "dot", "latex"], help="dot and latex go to standard output")
    shared = (common.target, common.backend, common.data, common.sampling)
    plotting, reporting = add_command(commands, plot, *shared), add_command(commands, report, *shared, effects.rows)
    plotting.add_argument("kind", metavar="KIND", choices=KINDS, help=", ".join(KINDS))
    plotting.add_argument("names", metavar="NAME", nargs="*", help="what to show; each kind has a default")
    plotting.add_argument("--out", metavar="FILE", help=".png, .svg or .pdf (TARGET-KIND.png)")
    plotting.add_argument("--backends", metavar="A,B", help="for compare; by default, all that are installed")
    plotting.add_argument("--by", metavar="COLUMN", help="for effect: a curve for each level")
    reporting.add_argument("--effect", metavar="COLUMN", help="the predictor to lead with (the first)")
    reporting.add_argument("--out", metavar="FILE.html", help="(TARGET.html)")
    for parser in (plotting, reporting):
        parser.add_argument("--interval", type=float, default=DEFAULT_INTERVAL, help="central (0.9)")
        parser.add_argument("--quiet", action="store_true", help="no progress bar")
