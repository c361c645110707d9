"""Run PyMC in a process of its own.

That keeps its flags, warnings and log lines out of the caller's session, and lets Ctrl-C end a compile at once.
"""

import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from hdsl.errors import EngineError
from hdsl.files import cache_folder

from .emit import PACKAGE

FOLDERS = 8  # how many workers at a time get a lasting folder


def _claim_folder(cleanup: ExitStack) -> Path | None:
    """A folder for PyTensor's compiled operations. Numba's cache is not safe to share, so a worker holds its own."""
    for number in range(FOLDERS):
        folder = cache_folder() / "pymc" / f"pytensor-{number}"
        with suppress(OSError):  # which includes a lock that is taken
            folder.mkdir(parents=True, exist_ok=True)
            cleanup.enter_context(FileLock(folder.with_suffix(".lock"), blocking=False))
            return folder
    return None


class Worker:
    """A process that starts on a job of `worker.py` at once. Take `first_reply`, and then `send` and `receive`."""

    def __init__(self, *job: Any) -> None:
        self._job = job
        self._start(cached=True)

    def first_reply(self) -> Any:
        try:
            return self.receive()
        except EngineError:
            if self._cache is None:
                raise
        shutil.rmtree(self._cache, ignore_errors=True)  # it may be what failed
        self.close()
        self._start(cached=False)
        return self.receive()

    def _start(self, cached: bool) -> None:
        with ExitStack() as cleanup:
            self._cache = _claim_folder(cleanup) if cached else None
            scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="hdsl-pymc-")))
            self._log = cleanup.enter_context((scratch / "log").open("wb+"))
            # A path in the flags would need quoting, so PyTensor is started in its folder instead.
            flags = {"PYTENSOR_FLAGS": "base_compiledir=.,cxx=,floatX=float64", "OMP_NUM_THREADS": "1"}
            paths = {"PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path if entry)}
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{PACKAGE}.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                cwd=self._cache or scratch,
                env=os.environ | flags | paths,
            )
            cleanup.callback(self._stop)
            self.send(*self._job)
            self._cleanup = cleanup.pop_all()

    def send(self, *request: Any) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # `receive` will say why it ended
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()

    def receive(self) -> Any:
        assert self._process.stdout
        try:
            failure, reply = pickle.load(self._process.stdout)
        except EOFError, pickle.UnpicklingError:
            status = self._process.wait()
            self._log.seek(0)
            last_words = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
            failure = f"its process ended with status {status}. {last_words}".strip()
        if failure:
            raise EngineError(f"PyMC failed: {failure}", fix="try another backend, such as --backend native")
        return reply

    def close(self) -> None:
        self._cleanup.close()

    def _stop(self) -> None:
        self._process.kill()
        with suppress(BrokenPipeError), self._process:  # leaving the block closes its pipes and waits
            pass
