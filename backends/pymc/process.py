"""Run PyMC in a process of its own.

That keeps its flags, warnings and log lines out of the caller's session, and lets Ctrl-C end a compile at once.
"""

import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from hdsl.errors import EngineError
from hdsl.files import cache_folder
from hdsl.workers import Worker, results

from .emit import PACKAGE

FOLDERS = 8  # how many workers at a time get a lasting folder
# A path in the flags would need quoting, so PyTensor is started in its folder instead.
FLAGS = {"PYTENSOR_FLAGS": "base_compiledir=.,cxx=,floatX=float64"}


def _claim_folder(cleanup: ExitStack) -> Path | None:
    """A folder for PyTensor's compiled operations. Numba's cache is not safe to share, so a worker holds its own."""
    for number in range(FOLDERS):
        folder = cache_folder() / "pymc" / f"pytensor-{number}"
        with suppress(OSError):  # which includes a lock that is taken
            folder.mkdir(parents=True, exist_ok=True)
            cleanup.enter_context(FileLock(folder.with_suffix(".lock"), blocking=False))
            return folder
    return None


def start(
    name: str, jobs: Sequence[Sequence[Any]], cleanup: ExitStack, meanwhile: Callable[[], object] = lambda: None
) -> dict[Worker, Any]:
    """A worker for each job, which lasts until `cleanup`, and its reply to the first call: the one that compiles."""
    for cached in (True, False):
        with ExitStack() as attempt:
            workers, folders = [], [_claim_folder(attempt) if cached else None for _ in jobs]
            for job, folder in zip(jobs, folders, strict=True):
                folder = folder or Path(attempt.enter_context(tempfile.TemporaryDirectory(prefix="hdsl-pymc-")))
                workers.append(Worker("PyMC", f"{PACKAGE}.worker", _failed, environment=FLAGS, folder=folder))
                attempt.enter_context(closing(workers[-1])).send(name, *job)
            meanwhile()
            try:
                replies = results(workers)
            except EngineError:
                if not any(folders) or any(worker.killed for worker in workers):
                    raise
                for folder in filter(None, folders):
                    shutil.rmtree(folder, ignore_errors=True)  # it may be what failed
            else:
                cleanup.enter_context(attempt.pop_all())
                break
    return dict(zip(workers, replies, strict=True))


def _failed(error: Exception) -> EngineError:
    cause = f"PyMC failed: {type(error).__name__}: {str(error).strip().partition('\n')[0]}"
    return EngineError(cause, fix="try another backend, such as --backend native")
