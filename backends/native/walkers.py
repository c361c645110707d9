"""Many walkers in step, so that one NumPy call serves them all. A reported chain is several laid end to end.

This is the regime of many short chains (Margossian and others, 2024), so the verdict also compares the walkers.
"""

import math
from abc import abstractmethod

import numpy as np

from hdsl.arrays import Array
from hdsl.codegen import Sampler, Settings
from hdsl.density.tuning import CALL_COST, MAX_WALKERS

type State = dict[str, Array]  # arrays with one row for each walker


class Walkers(Sampler):
    def __init__(self, settings: Settings, calls: int, elements: int, most: int = MAX_WALKERS) -> None:
        """A move takes `calls` NumPy calls, and computes `elements` values for each walker."""
        self.settings, self.rng = settings, np.random.default_rng(settings.seed)
        # More walkers share the cost of each call, but each needs its own warm-up.
        wanted = most * min(1, math.sqrt(CALL_COST * calls / elements) / 8)
        self.per_chain = max(1, round(wanted / settings.chains))
        self.count = self.per_chain * settings.chains
        self._paths: State = {}  # (walker, step, ...)
        self.length = 0  # of each walker's path

    @abstractmethod
    def advance(self) -> State:
        """Move every walker on to its next draw."""

    def chains(self, count: int) -> State:
        """What `advance` has returned, shaped (chain, draw, ...)."""
        length = math.ceil(count / self.per_chain)
        for step in range(self.length, length):
            for name, values in self.advance().items():
                if step == self.length:
                    longer = np.empty((self.count, length, *values.shape[1:]), values.dtype)
                    longer[:, :step] = self._paths.get(name, 0)
                    self._paths[name] = longer
                self._paths[name][:, step] = values
            self.settings.progress("sampling", (step + 1) / length)
        self.length = max(self.length, length)
        shape = (self.settings.chains, self.per_chain * self.length)
        return {name: paths.reshape(*shape, *paths.shape[2:])[:, :count] for name, paths in self._paths.items()}
