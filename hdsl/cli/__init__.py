"""Arguments in; printed output and an exit status out."""

import argparse
import io
import os
import sys
import traceback
from collections.abc import Sequence
from importlib.metadata import version

from hdsl.cli import checks, effects, engines, fitting, formulas, looking, pictures, questions
from hdsl.errors import HdslError

INTERRUPTED = 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="hdsl",
        description="Bayesian hierarchical models from a .hm spec and a table.",
        epilog="Exit status: 0 fine; 1 an engine or hdsl failed; 2 the input is wrong; 3 not to be trusted.",
    )
    parser.add_argument(
        "--version", action="version", version=f"hdsl {version('hdsl')}", help="show the version and exit"
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (formulas, fitting, looking, questions, effects, checks, pictures, engines):
        module.register(commands)
    return parser


def _end_output() -> None:
    """Keep Python's own last flush quiet, if standard output takes no more."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # whatever the locale, so that any label can be printed
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        arguments = _parser().parse_args(argv)
        status: int = arguments.command(arguments)
        sys.stdout.flush()
    except HdslError as error:
        print(error, file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:  # as with `| head`
        _end_output()
        return 1
    except (MemoryError, OSError) as error:
        print(f"error: {str(error) or 'out of memory'}", file=sys.stderr)
        _end_output()
        return 1
    except Exception:
        traceback.print_exc()
        print("error: this is a fault in hdsl, not in your spec or data; please report it", file=sys.stderr)
        return 1
    return status
