"""The Gibbs sampler's step for everything outside the Normal block.

Given the effects' sums of products, the density of those unknowns and of a stretch s of each whole effect costs
nothing to evaluate. An effect with J levels adds J log s, which makes stretching a valid Gibbs move.
"""

from typing import Any

import numpy as np

from hdsl.arrays import Floats
from hdsl.density import Density
from hdsl.density.approximation import feasible_points
from hdsl.density.newton import climb
from hdsl.density.normal_block import Residual
from hdsl.expr import Tape, substitute
from hdsl.expr.stabilise import stabilise
from hdsl.ir import Program

from .gram import Gram

GRID = 12  # points on a line, about one sd apart
MAX_SD = 0.7  # along any line, on unconstrained space


class Scales:
    def __init__(
        self, program: Program, residuals: list[Residual], gram: Gram, walkers: int, rng: np.random.Generator
    ) -> None:
        used = {id(residual.statement) for residual in residuals}
        unknowns = tuple(unknown for unknown in program.unknowns if id(unknown) not in used)
        observations = tuple(rows for rows in program.observations if id(rows) not in used)
        self.density, self.rng = Density(Program(unknowns, observations, program.factors)), rng
        height, *weights = stabilise(substitute(expr, self.density.values) for expr in (gram.normaliser, *gram.weights))
        self._tape = Tape([self.density.expr + height, *weights])
        self.levels = np.array([effect.size for effect in gram.effects], dtype=float)
        start = feasible_points(self.density, 1, np.random.default_rng(0))
        self.points = np.repeat(start, walkers, axis=0)
        self.lines = 0.1 * np.eye(self.density.size + len(self.levels))

    def _parts(self, points: Floats) -> Floats:
        """The log density outside the quadratic form, and then the form's weights, along the last axis."""
        outputs = self._tape(self.density.inputs(points))
        parts = np.empty((*points.shape[:-1], len(outputs)))
        for position, output in enumerate(outputs):
            parts[..., position : position + 1] = output
        return parts

    def weights(self) -> Floats:
        return self._parts(self.points)[:, 1:]

    def _log_density(self, states: Floats, sums: Floats) -> Floats:
        """States are (walker, point, unknowns and then log stretches)."""
        size = self.density.size
        parts, stretches = self._parts(states[..., :size]), np.ones((*states.shape[:2], len(self.levels) + 1))
        with np.errstate(all="ignore"):
            stretches[..., :-1] = np.exp(states[..., size:])
            form = (parts[..., 1:] @ sums.reshape(*sums.shape[:2], -1)).reshape(*stretches.shape, -1)
            found = (
                parts[..., 0]
                + states[..., size:] @ self.levels
                - 0.5 * np.einsum("wpi,wpij,wpj->wp", stretches, form, stretches)
            )
        return np.where(np.isfinite(found), found, -np.inf)

    def update(self, sums: Floats, *, tune: bool) -> Floats:
        """Move the unknowns, and return each effect's stretch."""
        if tune:
            self._tune(sums)
        states = np.concatenate([self.points, np.zeros((len(self.points), len(self.levels)))], axis=1)
        walkers, shape = np.arange(len(states)), (len(self.lines), len(states), 1)
        # The present point takes a random place on the grid, so choosing by density keeps detailed balance.
        offsets = (np.arange(GRID) - self.rng.integers(GRID, size=shape)) * self.rng.uniform(0.6, 1.3, shape)
        noise = self.rng.gumbel(size=(*shape[:2], GRID))
        for number, line in enumerate(self.lines):
            grid = states[:, None] + offsets[number, ..., None] * line
            states = grid[walkers, (self._log_density(grid, sums) + noise[number]).argmax(axis=1)]
        self.points = states[:, : self.density.size]
        return np.exp(states[:, self.density.size :])

    def _tune(self, sums: Floats) -> None:
        """In warm-up: jump to the first walker's conditional mode if it is far, and take its axes as the lines."""
        size, extra = self.density.size, np.zeros(len(self.levels))

        def unstretched(points: Floats) -> Any:
            return self._log_density(
                np.concatenate([points, np.zeros((len(points), len(extra)))], axis=1)[None], sums[:1]
            )[0]

        for place, _, height in climb(unstretched, self.points[:1], self.density.strides) if size else ():
            if height > unstretched(self.points[:1])[0] + 50:
                self.points = np.repeat(place[None], len(self.points), axis=0)
        if not len(self.lines):
            return
        state = np.concatenate([self.points[0], extra])
        for _, spread, _ in climb(lambda states: self._log_density(states[None], sums[:1])[0], state[None]):
            variances, axes = np.linalg.eigh(spread)
            logged = np.abs(axes[size:]).max(axis=0, initial=0) > 0.1
            self.lines = (axes * np.minimum(np.sqrt(variances), np.where(logged, MAX_SD, np.inf))).T

    def scatter(self) -> None:
        """Start the walkers apart, so that R-hat can tell if they stay so."""
        moved = (
            self.points
            + 3 * self.rng.standard_normal((len(self.points), len(self.lines))) @ self.lines[:, : self.density.size]
        )
        self.points = np.where(np.isfinite(self._parts(moved)).all(axis=1, keepdims=True), moved, self.points)
