"""A second core for NumPy work that splits into independent parts."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

THREADS = 2


def for_each[Part](work: Callable[[Part], object], parts: Sequence[Part], *, threaded: bool) -> None:
    """Each part must write only its own results, so that threads change nothing. It must not build expressions."""
    if threaded and len(parts) > 1:
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(work, parts))
    else:
        for part in parts:
            work(part)
