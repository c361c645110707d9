"""Map a function over many jobs: in local processes, or on any `concurrent.futures` executor.

A job carries its own seed, so results do not depend on where it runs. The workers are fresh interpreters that never
import the user's script, which therefore needs no `__main__` guard.
"""

import os
import pickle
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from threading import Lock
from typing import Any

from hdsl.codegen.protocol import Progress, no_progress
from hdsl.errors import EngineError, HdslError, UsageError

WORTH_STARTING = 4.0  # seconds of work still to do, below which starting processes would not repay itself
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "POLARS_MAX_THREADS"), "1")
_START = "import sys; sys.path[:] = sys.argv[1:]; from hdsl.api.runner import serve; serve()"


@dataclass(frozen=True)
class Jobs:
    """Where jobs run. With no `workers`, they start here and move to a process for each core if they prove slow."""

    workers: int | None = None
    executor: Executor | None = None
    progress: Progress = no_progress
    activity: str = "refitting"

    def __post_init__(self) -> None:
        if self.workers is not None and (not isinstance(self.workers, int) or not 1 <= self.workers <= 1024):
            raise UsageError(f"there cannot be {self.workers!r} workers", fix="give a whole number from 1 to 1,024")

    def __call__[Job, Result](self, work: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result | HdslError]:
        """Each job's result, in order, or the error that stopped it."""
        results: dict[int, Result | HdslError] = {}
        with closing(self._outcomes(work, jobs)) as outcomes:
            for number, outcome in outcomes:
                results[number] = outcome
                self.progress(f"{self.activity}: {len(results):,} of {len(jobs):,}", len(results) / len(jobs))
        return [results[number] for number in range(len(jobs))]

    def _outcomes(self, work: Callable[[Any], Any], jobs: Sequence[Any]) -> Generator[tuple[int, Any]]:
        waiting = deque(enumerate(jobs))
        if self.executor:
            yield from _on(self.executor, partial(attempt, work), waiting)
            return
        count, started = min(self.workers or _cores(), len(jobs)), time.monotonic()
        parcel = _packed(work) if count > 1 else None
        while waiting:
            expected = (time.monotonic() - started) * len(waiting) / max(1, len(jobs) - len(waiting))
            if (
                parcel
                and len(waiting) > 1
                and (self.workers or (len(waiting) < len(jobs) and expected > WORTH_STARTING))
            ):
                with ThreadPoolExecutor(count) as threads, closing(_Processes(parcel)) as processes:
                    yield from _on(threads, processes.run, waiting)
                return
            number, job = waiting.popleft()
            yield number, attempt(work, job)


def attempt[Job, Result](work: Callable[[Job], Result], job: Job) -> Result | HdslError:
    try:
        return work(job)
    except HdslError as error:
        return error.with_traceback(None)
    except Exception as error:
        return EngineError(f"{type(error).__name__}: {error}", fix="this is a fault in hdsl or in an engine")


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _packed(work: Callable[[Any], Any]) -> bytes | None:
    """None if a worker could not rebuild it, as with a backend that the user's own script defines."""
    try:
        parcel = pickle.dumps(work)
    except pickle.PicklingError, AttributeError, TypeError:
        return None
    return None if b"__main__" in parcel else parcel


def _on(executor: Executor, work: Callable[[Any], Any], jobs: Iterable[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
    futures: dict[Any, int] = {}
    finished: SimpleQueue[Any] = SimpleQueue()
    try:
        for number, job in jobs:
            futures[future := executor.submit(work, job)] = number
            future.add_done_callback(finished.put)
        for _ in futures:
            future = finished.get()
            yield futures[future], attempt(lambda done: done.result(), future)
    finally:
        for future in futures:
            future.cancel()


class _Processes:
    """Workers that start as they are needed. One that dies loses only its own job."""

    def __init__(self, parcel: bytes) -> None:
        self.parcel, self.lock, self.closed = parcel, Lock(), False
        self.started: list[subprocess.Popen[bytes]] = []
        self.idle: list[subprocess.Popen[bytes]] = []

    def run(self, job: Any) -> Any:
        with self.lock:
            if self.closed:
                return EngineError("interrupted")
            message = (b"" if self.idle else self.parcel) + pickle.dumps(job)
            worker = self.idle.pop() if self.idle else self._start()
        assert worker.stdin and worker.stdout
        try:
            worker.stdin.write(message)
            worker.stdin.flush()
            outcome = pickle.load(worker.stdout)
        except OSError, EOFError, pickle.UnpicklingError:
            return EngineError(f"a worker process ended with status {worker.wait()}", fix="try --workers 1")
        with self.lock:
            self.idle.append(worker)
        return outcome

    def _start(self) -> subprocess.Popen[bytes]:
        # In a session of its own, so that the engines that it starts can be ended with it.
        worker = subprocess.Popen(
            [sys.executable, "-c", _START, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=_ONE_THREAD | dict(os.environ),
            start_new_session=True,
        )
        self.started.append(worker)
        return worker

    def close(self) -> None:
        with self.lock:
            self.closed = True
        for worker in self.started:
            with suppress(OSError), worker:
                if worker.returncode is None:
                    os.killpg(worker.pid, signal.SIGKILL) if os.name == "posix" else worker.kill()


def serve() -> None:
    """A worker's life: read the function, then answer jobs until the parent goes away."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever an engine prints must not end up among the answers
    with suppress(EOFError, BrokenPipeError):
        work = pickle.load(sys.stdin.buffer)
        while True:
            answers.write(pickle.dumps(attempt(work, pickle.load(sys.stdin.buffer))))
            answers.flush()
