"""The cores that this process may use, and threads for NumPy work that splits into independent parts."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from threadpoolctl import OpenBLASController, ThreadpoolController

_ONE_CORE = ContextVar("one core", default=False)
_BLAS_LOCK, _BLAS_LIMITS = threading.Lock(), list[Any]()


def cores() -> int:
    """The least that the affinity, PYTHON_CPU_COUNT and any container allow. No result may depend on it."""
    return 1 if _ONE_CORE.get() else int(min(os.process_cpu_count() or 1, _quota()))


@cache
def _quota(root: Path = Path("/")) -> float:
    """The tightest CPU quota of this process's control groups and their ancestors, in whole cores."""
    quotas, mount = [math.inf], root / "sys/fs/cgroup"
    with suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]  # versions 1 and 2
            for folder in (own := Path(group.lstrip("/")), *own.parents):
                with suppress(OSError, ValueError):  # no limit is no file, "max" or -1
                    allowed, period = " ".join((mount / controllers / folder / f).read_text() for f in files).split()
                    quotas.append(math.ceil(int(allowed) / int(period)) if int(allowed) > 0 else math.inf)
    return min(quotas)


def on_one_core[Result](work: Callable[..., Result], *args: object) -> Result:
    """Do work that shares the machine with others of its kind."""
    with _ONE_CORE.set(True):
        return work(*args)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """BLAS splits long sums between its threads, so its rounding, and then the draws, would depend on the cores."""
    with _BLAS_LOCK:
        _BLAS_LIMITS.append(_libraries().limit(limits=1, user_api="blas"))
        OpenBLASController.clear_controlling_thread()  # or else no other thread could set or undo a limit
    try:
        yield
    finally:
        with _BLAS_LOCK:  # the limit is the whole process's, so the last thread to leave undoes the first one's
            _BLAS_LIMITS.pop().restore_original_limits()
            OpenBLASController.clear_controlling_thread()


@cache
def _libraries() -> Any:
    import_module("scipy.linalg")  # which has a BLAS of its own
    return ThreadpoolController()


def shares(count: int) -> list[range]:
    """`range(count)` in even runs, one for each core that has something to do."""
    parts = min(count, cores())
    return [range(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


def for_each[Part](work: Callable[[Part], object], parts: Sequence[Part], *, threaded: bool) -> None:
    """Each part must write only its own results, so that threads change nothing. It must not build expressions."""
    if threaded and (count := min(len(parts), cores())) > 1:
        waiting = iter(list(parts))

        def serve() -> None:
            for part in waiting:
                work(part)

        # The caller takes its share, since a new thread's memory must first be faulted in.
        with ThreadPoolExecutor(count - 1) as pool:
            helpers = [pool.submit(serve) for _ in range(count - 1)]
            try:
                serve()
            finally:
                deque(waiting, maxlen=0)  # after an error or Ctrl-C, nothing more is begun
            for helper in helpers:
                helper.result()
    else:
        for part in parts:
            work(part)
