"""A progress bar on standard error. It appears only once the work has taken long enough to need one."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Timer
from typing import Any

from hdsl.codegen.protocol import Progress, no_progress

PATIENCE = 0.7  # seconds


@contextmanager
def progress_bar(wanted: bool | Progress) -> Iterator[Progress]:
    """`wanted` may be a function of the caller's own, which is then used in place of a bar."""
    if not isinstance(wanted, bool) or not wanted:
        yield wanted or no_progress
        return
    state: list[tuple[str, float | None]] = [("preparing", None)]
    started = time.monotonic()

    def view() -> Any:
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        (activity, share), line = state[0], Table.grid(padding=(0, 1))
        bar = ProgressBar(total=None if share is None else 1, completed=share or 0, width=30)
        line.add_row(Text(activity), bar, Text(f"{time.monotonic() - started:.0f} s"))
        return line

    def show() -> None:
        from rich.console import Console
        from rich.live import Live

        console = Console(stderr=True)
        shown.enter_context(
            Live(get_renderable=view, console=console, transient=True, redirect_stdout=False, redirect_stderr=False)
        )

    with ExitStack() as shown:
        timer = Timer(PATIENCE, show)
        timer.start()
        try:
            yield lambda activity, share: state.__setitem__(0, (activity, share))
        finally:
            timer.cancel()
            timer.join()
