"""Worker processes that share the chains between them.

Threads will not do, as JAGS's glm module corrupts memory in them. Nor will `multiprocessing`, which either forks a
process whose other threads may hold locks, or runs the user's script again.
"""

import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import cache
from importlib import resources
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from hdsl.errors import EngineError

PACKAGES = ("pyjags", "numpy")  # all that a worker needs
POLL = 0.1  # seconds; on Windows, a wait with no end would not notice Ctrl-C


class JagsError(Exception):
    """What JAGS said, in its own names."""


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Pool:
    def __init__(self, chains: int) -> None:
        self.shares = [share.tolist() for share in np.array_split(np.arange(chains), min(chains, usable_cores()))]
        self._replies: queue.SimpleQueue[tuple[int, str, Any]] = queue.SimpleQueue()
        self._workers: list[tuple[subprocess.Popen[bytes], threading.Thread]] = []

    def start(self) -> None:
        command = [sys.executable, "-P", str(resources.files(__package__) / "worker.py")]
        command += [str(Path(spec.origin).parents[1]) for spec in map(find_spec, PACKAGES) if spec and spec.origin]
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "LC_ALL": "C"}
        for number in range(len(self.shares)):
            pipe = subprocess.PIPE
            try:
                process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment)
            except OSError as error:
                raise EngineError(f"could not start a process for JAGS: {error}") from error
            reader = threading.Thread(target=self._read, args=(number, process), daemon=True)
            self._workers.append((process, reader))
            reader.start()

    def _read(self, number: int, process: subprocess.Popen[bytes]) -> None:
        assert process.stdout
        try:
            while True:
                kind, content = pickle.load(process.stdout)
                self._replies.put((number, kind, content))
        except EOFError, pickle.UnpicklingError:
            self._replies.put((number, "failed", f"its process ended with status {process.wait()}"))
        except MemoryError:
            self._replies.put((number, "failed", "its draws do not fit in memory"))

    def call(self, method: str, args: Callable[[Sequence[int]], Any], progress: Callable[[float], None]) -> list[Any]:
        """Call a method of every worker's `Chains`, with the arguments for its share, and wait for the results."""
        for (process, _), share in zip(self._workers, self.shares, strict=True):
            assert process.stdin
            with suppress(OSError):  # a worker that has died is reported by its reader
                pickle.dump((method, args(share)), process.stdin, pickle.HIGHEST_PROTOCOL)
                process.stdin.flush()
        results: dict[int, Any] = {}
        done = [0.0] * len(self.shares)
        while len(results) < len(self.shares):
            try:
                number, kind, content = self._replies.get(timeout=POLL)
            except queue.Empty:
                continue
            if kind == "failed":
                raise JagsError(content)
            if kind == "done":
                results[number] = content
            done[number] = content if kind == "progress" else 1.0
            progress(sum(done) / len(done))
        return [results[number] for number in range(len(self.shares))]

    def close(self) -> None:
        workers, self._workers = self._workers, []
        for process, _ in workers:
            process.kill()
        for process, reader in workers:
            reader.join()
            with suppress(OSError), process:  # closes its pipes and waits for it
                pass


@cache
def engine_version() -> str:
    """Asked of a worker, since importing pyjags here would import all of ArviZ."""
    with closing(Pool(1)) as pool:
        pool.start()
        try:
            return str(pool.call("version", lambda _: (), lambda _: None)[0])
        except JagsError as error:
            raise EngineError(f"JAGS could not be loaded: {error}", fix="reinstall pyjags") from error
