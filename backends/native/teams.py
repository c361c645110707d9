"""Split a large run's chains between two independent samplers, so that a second core can take one.

The split depends on the model alone, so the draws are the same whether or not a second process is used.
"""

import os
import pickle
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from socket import socket, socketpair
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from hdsl.codegen import Draws, Sampler, Settings
from hdsl.codegen.protocol import no_progress
from hdsl.errors import EngineError


def _can_fork() -> bool:
    """Forking is quick and safe enough only on Linux. A process that was told to use one thread keeps to one core."""
    alone = os.environ.get("OMP_NUM_THREADS") == "1" or threading.current_thread() is not threading.main_thread()
    return sys.platform == "linux" and len(os.sched_getaffinity(0)) > 1 and not alone


class Teams(Sampler):
    def __init__(self, start: Callable[[Settings], Sampler], settings: Settings) -> None:
        half, seeds = settings.chains // 2, np.random.default_rng(settings.seed).integers(2**31, size=2).tolist()
        first = replace(settings, chains=settings.chains - half, seed=seeds[0])
        second = replace(settings, chains=half, seed=seeds[1], progress=no_progress)
        with ExitStack() as resources:
            resources.enter_context(threadpool_limits(1, "blas"))  # threads would also change the rounding
            self.second = _Forked(lambda: start(second)) if _can_fork() else start(second)
            resources.callback(self.second.close)
            self.first = start(first)
            self.efficiency, self._resources = self.first.efficiency, resources.pop_all()

    def draw(self, count: int) -> Draws:
        if isinstance(self.second, _Forked):
            self.second.request(count)
        a, b = self.first.draw(count), self.second.draw(count)
        values = {name: np.concatenate([a.values[name], b.values[name]]) for name in a.values}
        divergent = None if a.divergent is None or b.divergent is None else np.concatenate([a.divergent, b.divergent])
        length = a.walker_length if a.walker_length == b.walker_length else None
        return replace(a, values=values, divergent=divergent, walker_length=length)

    def close(self) -> None:
        self._resources.close()


class _Line:
    """Like `multiprocessing.Pipe`, but arrays go straight into place, which is several times quicker."""

    def __init__(self, end: socket) -> None:
        with end:
            self.stream = end.makefile("rwb")

    def send(self, message: object) -> None:
        pickle.dump(message, self.stream, protocol=5)
        self.stream.flush()

    def recv(self) -> Any:
        return pickle.load(self.stream)

    def close(self) -> None:
        with suppress(OSError):  # a request that a dead process never took
            self.stream.close()


class _Forked(Sampler):
    """A sampler in a copy of this process. It works from `request` on, and `draw` collects the result."""

    def __init__(self, start: Callable[[], Sampler]) -> None:
        self.line, far_end = map(_Line, socketpair())
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # the copy runs only NumPy
            self.pid = os.fork()
        if self.pid == 0:
            try:
                self.line.close()
                _serve(start, far_end)
            finally:
                os._exit(0)
        far_end.close()

    def request(self, count: int) -> None:
        self._exchange(lambda: self.line.send(count))

    def draw(self, count: int) -> Draws:
        reply: Draws | Exception = self._exchange(self.line.recv)
        if isinstance(reply, Exception):
            raise reply
        return reply

    def _exchange(self, step: Callable[[], Any]) -> Any:
        try:
            return step()
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            raise EngineError("a sampling process was killed", fix="check that there is enough memory") from error

    def close(self) -> None:
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)
        self.line.close()


def _serve(start: Callable[[], Sampler], line: _Line) -> None:
    parent = os.getppid()

    def leave_if_orphaned(*_: object) -> None:
        if os.getppid() != parent:
            os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGALRM, leave_if_orphaned)
    signal.setitimer(signal.ITIMER_REAL, 0.5, 0.5)
    try:
        sampler = start()
        while True:
            line.send(sampler.draw(line.recv()))
    except Exception as error:
        line.send(error)
        line.recv()  # stay until the parent has asked, so that it reads the error and not a broken pipe
        signal.pause()
