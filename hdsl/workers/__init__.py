"""Worker processes. Nothing else in hdsl starts a process.

A worker never imports the user's script, which therefore needs no `__main__` guard; `multiprocessing`'s spawn and
forkserver would. It leads a process group of its own, so Ctrl-C reaches only its parent, and whatever it has started
ends with it. Requests and replies are pickles on pipes that only the two share.
"""

import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from hdsl.errors import EngineError
from hdsl.threads import on_one_core
from hdsl.workers import serving

POLL = 0.1  # seconds; on Windows, a wait with no end would not notice Ctrl-C
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "POLARS_MAX_THREADS"), "1")


class Worker:
    """A process that answers one call at a time. A call that fails ends it, and `failed` words the error.

    It serves a module, by name; or a script, by path, which spares it the import of hdsl; or, if `can_fork`, any other
    object, in a copy of this process. A call of a class returns nothing, and later calls go to the new instance.
    A generator yields the share of its work that is done, and returns its result.
    """

    def __init__(
        self,
        purpose: str,
        served: str | Path | object,
        failed: Callable[[Exception], Exception] = lambda error: error,
        *,
        cores: int = 1,
        environment: Mapping[str, str] = {},
        folder: Path | None = None,
    ) -> None:
        self.purpose, self.killed, self._failed, self._share = purpose, False, failed, 0.0
        self._reply: Future[Any] = Future()
        self._failure: Future[Exception] = Future()
        self._ending = threading.Lock()
        self._status: int | None = None
        try:
            if isinstance(served, str | Path):
                allowed = {"PYTHON_CPU_COUNT": str(cores)}  # so that its own workers keep to its share
                replies = self._spawn(served, os.environ | _ONE_THREAD | allowed | dict(environment), folder)
            else:
                replies = self._fork(served)
        except OSError as error:
            raise EngineError(f"could not start a process for {purpose}: {error}") from error
        try:
            threading.Thread(target=self._read, args=[replies], daemon=True).start()
        except BaseException:  # such as Ctrl-C while the thread starts, when no caller yet holds the worker
            self.close()
            raise

    def _spawn(self, served: str | Path, environment: Mapping[str, str], folder: Path | None) -> IO[bytes]:
        search = [str(Path(entry).absolute()) for entry in sys.path]
        process = subprocess.Popen(
            [sys.executable, "-P", serving.__file__, str(served), *search],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment,
            cwd=folder,
            start_new_session=True,
        )
        assert process.stdin and process.stdout
        self.pid, self._requests, self._kill = process.pid, process.stdin, process.kill
        self._wait: Callable[[], int | None] = process.wait
        return process.stdout

    def _fork(self, served: object) -> IO[bytes]:
        import multiprocessing

        (far_requests, self._requests), (replies, far_replies) = _pipe(), _pipe()

        def serve() -> None:
            os.setsid()
            self._requests.close()
            on_one_core(serving.serve, lambda: served, far_requests, far_replies)

        def ended() -> int | None:
            process.join()
            return process.exitcode

        process = multiprocessing.get_context("fork").Process(target=serve, daemon=True)
        # The copy runs only NumPy, so it needs no lock that another thread might have held.
        with far_requests, far_replies, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            process.start()
        assert process.pid
        self.pid, self._kill, self._wait = process.pid, process.kill, ended
        return replies

    def send(self, name: str, /, *args: Any, **options: Any) -> None:
        """Begin a call, whose result `results` collects."""
        request = pickle.dumps((name, args, options), pickle.HIGHEST_PROTOCOL)
        self._reply, self._share = Future(), 0.0
        with suppress(OSError, ValueError):  # it has ended, and `results` will say why
            pickle.dump(request, self._requests)
            self._requests.flush()

    def call(self, name: str, /, *args: Any, **options: Any) -> Any:
        self.send(name, *args, **options)
        return results([self])[0]

    def _read(self, replies: IO[bytes]) -> None:
        try:
            with replies:
                while (reply := pickle.load(replies))[0] != "failed":
                    if reply[0] == "progress":
                        self._share = reply[1]
                    else:
                        self._share = 1.0
                        self._reply.set_result(reply[1])
            error = self._failed(reply[1])
        except MemoryError:
            error = EngineError(f"the results from {self.purpose} do not fit in memory", fix="ask for fewer draws")
        except Exception:  # the stream has ended, perhaps in the middle of a reply
            self.close()
            self.killed = self._status == -9
            how = "was killed" if self.killed else f"ended with status {self._status}"
            fix = "check that there is enough memory" if self.killed else "try another backend"
            error = EngineError(f"the process for {self.purpose} {how}", fix=fix)
        self.close()
        self._failure.set_result(error)

    def close(self) -> None:
        """End it, and all that it has started."""
        with self._ending:
            if self._status is None:
                if os.name == "posix":
                    with suppress(OSError):  # it has no group yet, or has none left
                        os.killpg(self.pid, signal.SIGKILL)
                self._kill()
                self._status = self._wait()
                with suppress(OSError):  # a request that it never took
                    self._requests.close()


def results(workers: Sequence[Worker], progress: Callable[[float], object] = lambda share: None) -> list[Any]:
    """Wait for the result of each worker's call. The first failure is raised at once."""
    failures = [worker._failure for worker in workers]
    while busy := [worker._reply for worker in workers if not worker._reply.done()]:
        for failure in failures:
            if failure.done():
                raise failure.result()
        wait([*busy, *failures], POLL, FIRST_COMPLETED)
        progress(sum(worker._share for worker in workers) / len(workers))
    return [worker._reply.result() for worker in workers]


def can_fork() -> bool:
    """Forking is quick and safe enough only on Linux, from the main thread, and outside the worker of a pool."""
    import multiprocessing

    in_charge = threading.current_thread() is threading.main_thread() and not multiprocessing.current_process().daemon
    return sys.platform == "linux" and in_charge


def _pipe() -> tuple[IO[bytes], IO[bytes]]:
    """The ends to read and to write. Large arrays cross a socket quicker than `os.pipe`."""
    near, far = socket.socketpair()
    with near, far:
        return near.makefile("rb"), far.makefile("wb")
