"""What a worker serves: some chains of one model. It imports nothing of hdsl, so it starts quickly.

Threads will not do, as JAGS's glm module corrupts memory in them.
"""

import sys
import time
from collections.abc import Generator
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from itertools import product
from typing import Any

import numpy as np

REPORT_EVERY = 0.2  # seconds


def _import_engine() -> Any:
    """pyjags's own `__init__` imports all of ArviZ, which takes longer than most fits, so it is passed over."""
    spec = find_spec("pyjags")
    assert spec
    package = sys.modules["pyjags"] = module_from_spec(spec)
    import_module("pyjags.model")  # which brings `console` and `modules`
    return package


ENGINE = _import_engine()


def version() -> str:
    return str(ENGINE.console.Console.version())


class Chains:
    """Each is a model of its own. JAGS works out a model's fixed coefficients at its first chain's start, so a chain's
    rounding would otherwise depend on which others share its process.
    """

    def __init__(self, text: str, data: dict[str, Any], inits: list[dict[str, Any]], samplers_off: list[str]) -> None:
        for module in ("basemod", "bugs", "glm"):  # the last one loaded is asked first
            ENGINE.modules.load_module(module)
        for factory in samplers_off:
            ENGINE.console.Console.setFactoryActive(factory, ENGINE.console.SAMPLER_FACTORY, False)
        self.models = [ENGINE.model.Model(text, data, init, chains=1, adapt=0, progress_bar=False) for init in inits]
        self.consoles = [model.console for model in self.models]

    def samplers(self) -> list[str]:
        """The kinds of sampler that JAGS chose."""
        return sorted({sampler[0] for sampler in self.models[0].samplers})

    def warm_up(self, iterations: int) -> Generator[float]:
        yield from self._advance(iterations)
        for console in self.consoles:
            console.adaptOff()

    def sample(self, count: int, thin: int, nodes: list[str]) -> Generator[float, None, list[Any]]:
        """Each node's draws, shaped (chain, draw, size)."""
        for console in self.consoles:
            console.setMonitors(nodes, thin, "trace")
        yield from self._advance(count * thin)
        found = [console.dumpMonitors("trace", False) for console in self.consoles]
        for console, node in product(self.consoles, nodes):
            console.clearMonitor(node, "trace")
        return [np.concatenate([chain[node].T for chain in found]) for node in nodes]

    def _advance(self, iterations: int) -> Generator[float]:
        done, step = 0, 1
        while done < iterations:
            began, step = time.monotonic(), min(step, iterations - done)
            for console in self.consoles:
                console.update(step)
            done += step
            if time.monotonic() - began < REPORT_EVERY / 2:
                step *= 2
            else:
                yield done / iterations
