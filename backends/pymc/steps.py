"""Chains of PyMC's own step methods, which a worker keeps between requests."""

# mypy: disable-error-code="import-untyped"

from typing import Any

import numpy as np
import pymc as pm
from pymc.step_methods.hmc.quadpotential import QuadPotentialDiagAdapt

from hdsl.arrays import Bools, Floats, Ints

from .emit import Emitted

PRIOR_DRAWS = 10  # how many draws the first guess at the scales is worth


class Chains:
    """Points are rows that hold the unknowns in order. The chains take turns with one compiled step."""

    def __init__(
        self, emitted: Emitted, starts: Floats, seeds: Ints, centre: Floats, scale: Floats, warmup: int, accept: float
    ) -> None:
        model = emitted.build()
        self.free = [model.rvs_to_values[model[name]] for name in emitted.sampled.values()]
        sizes = [
            emitted.dims[model.named_vars_to_dims[name][0]].size if model[name].ndim else 1
            for name in emitted.sampled.values()
        ]
        self.ends = np.cumsum(sizes)[:-1]
        self.points = [self._point(start) for start in starts]
        self.warmup, self.done = warmup, 0

        shared = {"model": model, "initial_point": self.points[0]}
        steps = [_discrete_step(model, value)([value], **shared) for value in self.free if _is_discrete(value)]
        if continuous := [value for value in self.free if not _is_discrete(value)]:
            kept = np.repeat([not _is_discrete(value) for value in self.free], sizes)
            potential = QuadPotentialDiagAdapt(int(kept.sum()), centre[kept], scale[kept] ** 2, PRIOR_DRAWS)
            steps.append(pm.NUTS(continuous, potential=potential, target_accept=accept, **shared))
        self.step = pm.CompoundStep(steps)
        self.states = []
        for seed in seeds:
            self.step.setup_chain(np.random.default_rng(seed), warmup, 1)
            self.states.append(self.step.sampling_state)

    def advance(self, count: int) -> tuple[Floats, Bools]:
        """The next `count` iterations of each chain, warm-up included, and which of them diverged."""
        rows, divergent = [], []
        for chain, point in enumerate(self.points):
            self.step.sampling_state = self.states[chain]
            for iteration in range(self.done, self.done + count):
                if iteration == self.warmup:
                    self.step.stop_tuning()
                point, statistics = self.step.step(point)
                rows.append(np.hstack([point[value.name] for value in self.free], dtype=np.float64))
                divergent.append(any(part.get("diverging") for part in statistics))
            self.points[chain], self.states[chain] = point, self.step.sampling_state
        self.done += count
        return np.reshape(rows, (len(self.points), count, -1)), np.reshape(divergent, (-1, count))

    def _point(self, row: Floats) -> dict[str, Any]:
        parts = zip(self.free, np.split(row, self.ends), strict=True)
        return {value.name: (part if value.ndim else part.reshape(())).astype(value.dtype) for value, part in parts}


def _is_discrete(value: Any) -> bool:
    return bool(value.dtype.startswith("int"))


def _discrete_step(model: Any, value: Any) -> Any:
    return pm.BinaryGibbsMetropolis if isinstance(model.values_to_rvs[value].owner.op, pm.Bernoulli) else pm.Metropolis
