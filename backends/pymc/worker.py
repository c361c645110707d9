"""The far end of `process.Worker`. PyMC is imported only in this process."""

import gc
import os
import pickle
import sys
from collections.abc import Iterator
from typing import Any

from pytensor.configdefaults import config

from .compiler import compile_log_density
from .steps import Chains


def _replies() -> Iterator[Any]:
    job, *arguments = pickle.load(sys.stdin.buffer)
    if job == "compile":
        gc.disable()  # this process is about to end, and collecting would take a good part of its time
        yield compile_log_density(*arguments)
        return
    chains = Chains(*arguments)
    yield None
    while True:
        yield chains.advance(*pickle.load(sys.stdin.buffer))


def serve() -> None:
    """Each reply is a pair: what went wrong, or else the answer."""
    with os.fdopen(os.dup(1), "wb") as pipe:
        os.dup2(2, 1)  # whatever a library prints goes to the log
        # No C++ is compiled, but PyTensor fuses only short runs of operations unless it is told of a compiler.
        config.cxx = "unused"
        try:
            for reply in _replies():
                pickle.dump((None, reply), pipe)
                pipe.flush()
        except Exception as error:
            pickle.dump((f"{type(error).__name__}: {str(error).strip().partition('\n')[0]}", None), pipe)


if __name__ == "__main__":
    serve()
