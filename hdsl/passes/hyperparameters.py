"""Find typical values of the hyperparameters, at which a transport is to be fitted."""

from dataclasses import dataclass

import numpy as np

from hdsl.arrays import Floats
from hdsl.density import Density
from hdsl.density.approximation import approximate
from hdsl.density.field import Field
from hdsl.density.laplace import Conditional, Laplace, UnsettledError
from hdsl.density.tuning import CLIMBED, CLIMBS, CLOSE, SCORED
from hdsl.expr import Tape
from hdsl.ir import Assign, Plan, Program
from hdsl.passes.transport import Transport


@dataclass(frozen=True)
class Estimate:
    """The field's approximation at one point of the hyperparameters' free axes."""

    point: Floats
    laplace: Laplace
    base: Conditional
    sds: Floats  # rough
    root: Floats | None = None  # of the marginal covariance


class Hyperparameters:
    def __init__(self, program: Program, field: Field) -> None:
        self.program, self.field = program, field
        self.axes = Density(Program(tuple(field.hyperparameters)))

    def first(self) -> Estimate:
        """The origin of each axis, but 1 for a scale with a far limit, such as Uniform(0, 100)."""
        point = np.zeros(self.axes.size)
        for unknown in self.field.hyperparameters:
            if unknown.var.low == 0 and 2 < unknown.var.high < np.inf and not unknown.vars:
                point[self.axes.slices[unknown.name]] = -np.log(unknown.var.high - 1)
        return self._at(point, [np.zeros(block.size) for block in self.field.blocks], np.ones(len(point)))

    def _at(self, point: Floats, means: list[Floats], sds: Floats) -> Estimate:
        laplace = Laplace(self.field, self.axes.constrain(point[None]))
        return Estimate(point, laplace, laplace.fit(means), sds)

    def _plain(self, estimate: Estimate) -> tuple[Plan, Density, Floats]:
        """The transport with no refits, its density, and the point there with no noise. The hyperparameters lead."""
        plan = Transport(estimate.laplace, estimate.base, ()).plan(self.program)
        density = Density(plan.program)
        return plan, density, np.pad(estimate.point, (0, density.size - self.axes.size))

    def improved(self, estimate: Estimate) -> Estimate:
        """By a variational fit. A serial block's axes suit only nearby values, so there it stops short."""
        if not (size := self.axes.size):
            return estimate
        plan, density, start = self._plain(estimate)
        if not np.isfinite(density.log_density(start[None])[0]):
            raise UnsettledError
        rough, blocks = approximate(density, np.random.default_rng(0), start), self.field.blocks
        values = Tape(step.expr for step in plan.recovery if isinstance(step, Assign))
        field = np.concatenate([own[0] for own in values(density.constrain(rough.centre[None]))])
        means = np.split(field, np.cumsum([block.size for block in blocks])[:-1])
        found = self._at(rough.centre[:size], means, rough.scale[:size])
        stops_short = any(block.is_serial and (block.is_large or block.shapers) for block in blocks)
        return self._climbed(found) if stops_short and size <= CLIMBED else found

    def _score(self, estimate: Estimate) -> Floats:
        """The slope of the log marginal posterior, which is the joint one's mean over the field (Fisher's identity)."""
        _, density, centre = self._plain(estimate)
        noise = np.random.default_rng(0).choice([-1.0, 1.0], (SCORED, density.size))
        noise[:, : self.axes.size] = 0
        slopes = [density.gradient(centre + sign * part) for part in np.split(noise, 4) for sign in (1, -1)]
        if not np.isfinite(found := np.mean(slopes, axis=(0, 1))[: self.axes.size]).all():
            raise UnsettledError
        return np.asarray(found)

    def _moved(self, estimate: Estimate, step: Floats) -> Estimate:
        step = step / max(1, 2 * np.abs(step / self.axes.strides).max())
        return self._at(estimate.point + step, estimate.base.means, estimate.sds)

    def _climbed(self, here: Estimate) -> Estimate:
        """By BFGS, with the approximation refitted at each point. Differences then give the curvature, as a check."""
        score, covariance, measured = self._score(here), np.diag((4 * here.sds) ** 2), None
        for _ in range(CLIMBS):
            if measured is None and score @ covariance @ score < CLOSE:
                covariance = measured = self._covariance(here, score, covariance)
            if (distance := score @ covariance @ score) < CLOSE:
                break
            there = self._moved(here, covariance @ score)
            step, fall = there.point - here.point, score - (score := self._score(there))
            if step @ fall > 0.1 * step @ np.linalg.solve(covariance, step):
                kept = np.eye(len(step)) - np.outer(step, fall) / (step @ fall)
                covariance = kept @ covariance @ kept.T + np.outer(step, step) / (step @ fall)
            else:  # it is not yet on the hill
                covariance = 4 * covariance
            here, measured = there, measured if distance < 4 else None
        root = None if measured is None else np.linalg.cholesky(measured)
        return Estimate(here.point, here.laplace, here.base, np.sqrt(np.diag(covariance)), root)

    def _covariance(self, here: Estimate, score: Floats, guess: Floats) -> Floats:
        root = np.linalg.cholesky(guess)
        beside = [self._moved(here, 1.5 * step) for step in root.T]
        steps, falls = zip(*((own.point - here.point, score - self._score(own)) for own in beside), strict=True)
        curvature = root.T @ np.linalg.solve(steps, falls) @ root
        sizes, axes = np.linalg.eigh((curvature + curvature.T) / 2)
        return np.asarray(root @ (axes / sizes.clip(0.1)) @ axes.T @ root.T)
