"""Map a function over many jobs: in local processes, or on any `concurrent.futures` executor.

A job carries its own seed, so results do not depend on where it runs.
"""

import pickle
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from threading import Lock
from typing import Any

from hdsl.codegen.protocol import Progress, no_progress
from hdsl.errors import EngineError, HdslError, UsageError
from hdsl.threads import cores, on_one_core
from hdsl.workers import Worker

WORTH_STARTING = 4.0  # seconds of work still to do, below which starting processes would not repay itself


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
            yield from _on(self.executor, partial(on_one_core, attempt, work), waiting)
            return
        count, started = min(self.workers or cores(), len(jobs)), time.monotonic()
        parcel = _packed(work) if count > 1 else None
        while waiting:
            expected = (time.monotonic() - started) * len(waiting) / max(1, len(jobs) - len(waiting))
            if (
                parcel
                and len(waiting) > 1
                and (self.workers or (len(waiting) < len(jobs) and expected > WORTH_STARTING))
            ):
                with ThreadPoolExecutor(count) as threads, closing(_Processes(parcel, count)) as processes:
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

    def __init__(self, parcel: bytes, count: int) -> None:
        self.parcel, self.share, self.lock, self.closed = parcel, max(1, cores() // count), Lock(), False
        self.started: list[Worker] = []
        self.idle: list[Worker] = []

    def run(self, job: Any) -> Any:
        with self.lock:
            if self.closed:
                return EngineError("interrupted")
            if is_new := not self.idle:
                self.started.append(Worker("a job", __name__, cores=self.share))
            worker = self.started[-1] if is_new else self.idle.pop()
        if is_new:
            worker.call("_Work", self.parcel)
        outcome = worker.call("run", job)
        self.idle.append(worker)
        return outcome

    def close(self) -> None:
        with self.lock:
            self.closed = True
        for worker in self.started:
            worker.close()


class _Work:
    """What a worker serves. The function is sent once, since it may hold a whole table."""

    def __init__(self, parcel: bytes) -> None:
        self.run = partial(attempt, pickle.loads(parcel))
