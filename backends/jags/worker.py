"""Run some chains of one model, as a process of its own. It imports nothing of hdsl, so it starts quickly.

Requests and replies are pickles on the standard streams, between this process and the one that started it.
"""

import os
import pickle
import queue
import sys
import threading
import time
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from typing import Any

REPORT_EVERY = 0.2  # seconds


def _read_requests(requests: queue.SimpleQueue[Any]) -> None:
    """The stream ends when hdsl does, however it ends, and no chain may outlive it."""
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def _import_engine() -> Any:
    """pyjags's own `__init__` imports all of ArviZ, which takes longer than most fits, so it is passed over."""
    sys.path += sys.argv[1:]  # where hdsl found the packages
    spec = find_spec("pyjags")
    assert spec
    package = sys.modules["pyjags"] = module_from_spec(spec)
    import_module("pyjags.model")  # which brings `console` and `modules`
    return package


class Chains:
    def __init__(self, report: Callable[[float], None]) -> None:
        self.engine, self.report = _import_engine(), report

    def version(self) -> str:
        return str(self.engine.console.Console.version())

    def build(self, text: str, data: dict[str, Any], inits: list[dict[str, Any]], samplers_off: list[str]) -> list[str]:
        """Compile the model, and say which kinds of sampler JAGS chose."""
        for module in ("basemod", "bugs", "glm"):  # the last one loaded is asked first
            self.engine.modules.load_module(module)
        for factory in samplers_off:
            self.engine.console.Console.setFactoryActive(factory, self.engine.console.SAMPLER_FACTORY, False)
        model = self.engine.model.Model(text, data, inits, chains=len(inits), adapt=0, progress_bar=False)
        self.console = model.console
        return sorted({sampler[0] for sampler in model.samplers})

    def warm_up(self, iterations: int) -> None:
        self._advance(iterations)
        self.console.adaptOff()

    def sample(self, count: int, thin: int, nodes: list[str]) -> list[Any]:
        """Each node's draws, shaped (chain, draw, size)."""
        self.console.setMonitors(nodes, thin, "trace")
        self._advance(count * thin)
        found = self.console.dumpMonitors("trace", False)
        for node in nodes:
            self.console.clearMonitor(node, "trace")
        return [found[node].T.copy() for node in nodes]

    def _advance(self, iterations: int) -> None:
        done, step = 0, 1
        while done < iterations:
            began, step = time.monotonic(), min(step, iterations - done)
            self.console.update(step)
            done += step
            if time.monotonic() - began < REPORT_EVERY / 2:
                step *= 2
            else:
                self.report(done / iterations)


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # JAGS prints warnings, which must not land among the replies

    def reply(kind: str, content: Any) -> None:
        pickle.dump((kind, content), replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()

    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    try:
        chains = Chains(lambda share: reply("progress", share))
        # Only now, since unpickling imports NumPy, and two threads must not do that at once.
        threading.Thread(target=_read_requests, args=[requests], daemon=True).start()
        while True:
            method, args = requests.get()
            reply("done", getattr(chains, method)(*args))
    except Exception as error:
        reply("failed", str(error) or type(error).__name__)
        os._exit(1)


if __name__ == "__main__":
    main()
