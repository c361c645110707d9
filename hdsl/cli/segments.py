"""run --by."""

import argparse
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import hdsl
from hdsl.cli import common
from hdsl.cli.common import Arguments
from hdsl.errors import UsageError, printable
from hdsl.reporting.formats import by_name, is_table_file, write_table
from hdsl.results.storage import is_saved_fit

if TYPE_CHECKING:
    from hdsl.api.segments import Segment


def options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--by", metavar="COLUMN", help="fit the rows of each label alone, and give one table")
    common.workers(parser)


def wanted(arguments: Arguments) -> bool:
    if arguments.by is None and (arguments.workers is not None or arguments.cluster is not None):
        raise UsageError("--workers and --cluster share out many fits, but this is one", fix="add --by COLUMN")
    return arguments.by is not None


def run(arguments: Arguments) -> int:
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
