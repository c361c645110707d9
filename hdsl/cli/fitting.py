"""run, check, compile and compare."""

import sys
from dataclasses import asdict

import hdsl
from hdsl.cli import common, segments
from hdsl.cli.common import Arguments, Commands, add_command
from hdsl.errors import printable
from hdsl.files import check_folder
from hdsl.reporting.formats import (
    as_brief_text,
    as_json,
    as_text,
    by_name,
    interval_titles,
    is_table_file,
    records,
    write_table,
)
from hdsl.results.storage import check_destination
from hdsl.results.summary import summarise


def run(arguments: Arguments) -> int:
    """Fit a spec, and print the read-back, the summary and the verdict."""
    if arguments.out:
        (check_folder if is_table_file(arguments.out) else check_destination)(arguments.out)
    if segments.wanted(arguments):
        return segments.run(arguments)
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
        text=lambda: "\n\n".join(
            [*readback, as_brief_text(summary, interval_titles(arguments.interval), "median"), verdict]
        ),
        grid=summary,
        document=lambda: {
            **{key: getattr(fit, key) for key in ("backend", "engine", "converged", "seed", "readback")},
            "verdict": asdict(fit.verdict),
            "interval": arguments.interval,
            "summary": by_name(summary),
        },
    )
    if arguments.format == "csv" and not arguments.quiet:
        print(*readback, *[verdict] * fit.converged, sep="\n", file=sys.stderr)
    if arguments.format == "table" and sys.stdout.isatty():  # the verdict is on the screen already
        return 0 if fit.converged else common.UNTRUSTED
    return common.status_of(fit)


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
    if arguments.format == "csv":
        print(verdict, file=sys.stderr)
    return 0 if found.verdict == "agree" else common.UNTRUSTED


def register(commands: Commands) -> None:
    shared = (common.data, common.sampling, common.output)
    parser = add_command(commands, run, common.spec, common.backend, *shared, segments.options)
    parser.add_argument("--out", metavar="FILE", help="save the fit; or, to a .csv or .parquet file, its whole summary")
    parser.add_argument(
        "--show", action="append", metavar="NAME", help="summarise only these; also values not shown unasked"
    )
    add_command(commands, check, common.spec, common.backend, *shared)
    parser = add_command(commands, compile_, common.spec, common.backend, common.data)
    parser.add_argument(
        "--out", metavar="DIR", help="also write it there, with its data, labels and a script to run it"
    )
    parser.add_argument("--rewritten", action="store_true", help="the program that `run` uses")
    parser = add_command(commands, compare, common.spec, *shared)
    parser.add_argument("--backends", metavar="A,B", help="by default, all that are installed")
