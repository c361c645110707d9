"""The far end of a `Worker`. It is run as a script and imports nothing of hdsl, so that it starts quickly."""

import os
import pickle
import runpy
import signal
import sys
import threading
from collections.abc import Callable
from importlib import import_module
from queue import SimpleQueue
from types import GeneratorType, SimpleNamespace
from typing import IO, Any


def serve(load: Callable[[], object], requests: IO[bytes], replies: IO[bytes]) -> None:
    """Answer calls until one fails or the parent goes. It never returns."""

    def reply(kind: str, content: Any) -> None:
        pickle.dump((kind, content), replies, pickle.HIGHEST_PROTOCOL)  # arrays go straight into place
        replies.flush()

    calls: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_listen, args=(requests, calls), daemon=True).start()
    try:
        served = load()
        while True:
            name, args, options = pickle.loads(calls.get())  # here, since two threads must not import NumPy at once
            result = (function := getattr(served, name))(*args, **options)
            if isinstance(function, type):
                served, result = result, None
            while isinstance(result, GeneratorType):
                try:
                    reply("progress", next(result))
                except StopIteration as finished:
                    result = finished.value
            reply("done", result)
    except Exception as error:
        # An engine's own class of error would make the parent import the engine.
        is_known = type(error).__module__.partition(".")[0] in ("builtins", "numpy", "hdsl")
        reply("failed", error if is_known else RuntimeError(str(error) or type(error).__name__))
    finally:
        os._exit(1)


def _listen(requests: IO[bytes], calls: SimpleQueue[bytes]) -> None:
    """The stream ends when the parent does, however it ends. Then so do this process and its children."""
    try:
        while True:
            calls.put(pickle.load(requests))
    finally:
        os.killpg(os.getpid(), signal.SIGKILL) if os.name == "posix" else os._exit(1)


def _load() -> object:
    _, served, *sys.path[:] = sys.argv
    return SimpleNamespace(runpy.run_path(served)) if served.endswith(".py") else import_module(served)


if __name__ == "__main__":
    with os.fdopen(os.dup(1), "wb") as private:
        os.dup2(2, 1)  # whatever an engine prints must not land among the replies
        serve(_load, sys.stdin.buffer, private)
