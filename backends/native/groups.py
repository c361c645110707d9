"""Split a large run's chains into independent groups, each with its own warm-up, so that other cores can take some.

The groups depend on the settings alone, so the draws are the same however many processes run them.
"""

import math
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

import numpy as np

from hdsl.codegen import Draws, Sampler, Settings
from hdsl.codegen.protocol import no_progress
from hdsl.threads import shares
from hdsl.workers import Worker, can_fork, results


class ChainGroups(Sampler):
    def __init__(self, start: Callable[[Settings], Sampler], settings: Settings) -> None:
        # Each group adds a warm-up and NumPy calls of its own, so there are fewer groups than chains.
        self.chains, count = settings.chains, max(2, math.isqrt(settings.chains))
        # Groups of one size have walkers of one length, which nested R-hat needs. A chain too many is dropped.
        alike = replace(settings, chains=math.ceil(self.chains / count), progress=no_progress)
        seeds = np.random.default_rng(settings.seed).integers(2**31, size=count).tolist()
        groups = [replace(alike, seed=seed) for seed in seeds]
        groups[0] = replace(groups[0], progress=settings.progress)
        # A fresh interpreter would start too slowly. A process that was told to use one thread keeps to one core.
        parts = shares(count) if os.environ.get("OMP_NUM_THREADS") != "1" and can_fork() else [range(count)]
        self.own, *others = (_Share(start, groups[part.start : part.stop]) for part in parts)
        with ExitStack() as resources:
            self.workers = [resources.enter_context(closing(Worker("sampling", share))) for share in others]
            for worker in self.workers:
                worker.send("warm_up")
            self.efficiency = self.own.warm_up()
            results(self.workers)
            self._resources = resources.pop_all()

    def draw(self, count: int) -> Draws:
        for worker in self.workers:
            worker.send("draw", count)
        groups = [group for share in (self.own.draw(count), *results(self.workers)) for group in share]
        first, divergent = groups[0], [group.divergent for group in groups if group.divergent is not None]
        values = {name: np.concatenate([g.values[name] for g in groups])[: self.chains] for name in first.values}
        return replace(first, values=values, divergent=np.concatenate(divergent)[: self.chains] if divergent else None)

    def close(self) -> None:
        self._resources.close()


@dataclass
class _Share:
    """The groups that one process runs."""

    start: Callable[[Settings], Sampler]
    groups: Sequence[Settings]

    def warm_up(self) -> float:
        self.samplers = [self.start(settings) for settings in self.groups]
        return self.samplers[0].efficiency

    def draw(self, count: int) -> list[Draws]:
        return [sampler.draw(count) for sampler in self.samplers]
