"""backends and install."""

import hdsl
from hdsl.cli import common
from hdsl.cli.common import Arguments, Commands, add_command
from hdsl.reporting.formats import as_text, records
from hdsl.results import Grid


def backends(arguments: Arguments) -> int:
    """List the backends, and how to get those that are not installed."""
    found = hdsl.available_backends()
    ready, details = zip(*found.values(), strict=True)
    grid = Grid({"backend": list(found), "status": ["ready" if ok else "missing" for ok in ready], "engine": details})
    common.show(arguments, text=lambda: as_text(grid), grid=grid, document=lambda: {"backends": records(grid)})
    return 0


def install(arguments: Arguments) -> int:
    """Install what a backend needs beyond pip: for stan, CmdStan and its compiler, for this user."""
    print(hdsl.install(arguments.backend, progress=common.wants_progress(arguments)))
    return 0


def register(commands: Commands) -> None:
    add_command(commands, backends, common.output)
    add_command(commands, install).add_argument("backend", metavar="BACKEND")
