"""Tempered sequential Monte Carlo (Del Moral, Doucet and Jasra, 2006) over a few coordinates.

Particles start spread over every scale, and are led to the posterior through densities q^(1 - b) p^b. No move needs a
gradient, so steps, walls and whole numbers are nothing special. Tempering can lose a narrow mode, which climbing
finds; so both seed a mixture, and Metropolis moves through that mixture then share the particles out by mass.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from hdsl.arrays import Floats
from hdsl.density.lines import Histograms, around
from hdsl.density.mixture import Mixture, root_of
from hdsl.density.tuning import KEPT, UNCOVERED

type LogDensity = Callable[[Floats], Floats]
type Summits = list[tuple[Floats, Floats, float]]  # each with its covariance and its height

MAX_STAGES = 60
MOVES = 4  # after each rise
MAX_ROUNDS = 14  # of fitting the mixture
MAX_COMPONENTS = 24


@dataclass(frozen=True)
class Moves:
    """Metropolis-Hastings proposals. They are fixed, so each leaves any target invariant."""

    wide: Histograms
    archive: Floats  # earlier particles
    mixture: Mixture | None = None

    def difference(self, points: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Differential evolution (ter Braak and Vrugt, 2008): a whole difference leads from one mode to another."""
        count, size = points.shape
        one, other = self.archive[rng.integers(len(self.archive), size=(2, count))]
        lengths = np.minimum(1, 1.5 * 300 ** -(rng.random((count, 1)) ** 2))
        moving = (rng.random((count, 1)) < 0.7) | (rng.integers(size, size=(count, 1)) == np.arange(size))
        return points + lengths * moving * (one - other), np.zeros(count)

    def axis(self, points: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """One coordinate afresh, from the starting distribution."""
        count, size = points.shape
        moving = rng.integers(size, size=(count, 1)) == np.arange(size)
        proposed = np.where(moving, self.wide.draw(count, rng), points)
        return proposed, (self.wide.log_densities(points) - self.wide.log_densities(proposed))[moving]

    def independent(self, points: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        assert self.mixture
        proposed = self.mixture.draw(len(points), rng)
        return proposed, self.mixture.log_density(points) - self.mixture.log_density(proposed)

    def walk(self, points: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """A random step in the shape of any one component."""
        assert self.mixture
        count, size = points.shape
        roots = self.mixture.roots[rng.choice(len(self.mixture.shares), count, p=self.mixture.shares)]
        noise = rng.standard_normal((count, size, 1)) * 3 / np.sqrt(size) * 30 ** -(rng.random((count, 1, 1)) ** 2)
        return points + (roots @ noise)[..., 0], np.zeros(count)

    def sweep(
        self, target: LogDensity, points: Floats, heights: Floats, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """A move through the mixture, and one of another kind."""
        for propose in (self.independent, (self.difference, self.walk, self.axis)[rng.integers(3)]):
            points, heights = metropolis(target, points, heights, *propose(points, rng), rng)
        return points, heights


def metropolis(
    target: LogDensity, points: Floats, heights: Floats, proposed: Floats, log_ratio: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Accept or refuse each point as a whole, or each of its elements if the target has a height for each."""
    new = target(proposed)
    accepted = new + log_ratio + rng.standard_exponential(new.shape) > heights
    return np.where(accepted.reshape(len(points), -1), proposed, points), np.where(accepted, new, heights)


@dataclass(frozen=True)
class Target:
    exact: LogDensity
    rough: LogDensity  # good enough to lead the particles, which the exact one then settles
    climb: Callable[[Floats], Summits]


def search(
    target: Target, wide: Histograms, known: Floats, count: int, climbers: int, summits: Summits
) -> tuple[Moves, Floats]:
    """Moves whose archive is `count` draws from the target, and those draws' heights. `known` points are possible."""
    rng = np.random.default_rng(0)
    stages = _temper(target.rough, wide, np.concatenate([known, wide.draw(count - len(known), rng)]), rng)
    # The hot stages still hold the modes that the cold ones lose.
    chosen = (len(stages) * rng.random(climbers) ** 3).astype(int)
    starts = np.array(stages)[chosen, rng.integers(count, size=climbers)]
    summits = summits + target.climb(np.concatenate([known, starts]))
    return _settle(target.exact, Moves(wide, stages[-1]), summits, rng)


def _temper(target: LogDensity, wide: Histograms, points: Floats, rng: np.random.Generator) -> list[Floats]:
    """The particles at each temperature."""
    stages, heat = list[Floats](), 0.0

    def start(points: Floats) -> Floats:
        return np.asarray(wide.log_densities(points).sum(axis=1))

    def tempered(points: Floats) -> Floats:
        return heat * target(points) + (0 if heat == 1 else (1 - heat) * start(points))

    log_ratios = target(points) - start(points)
    stages.append(points[rng.choice(np.flatnonzero(np.isfinite(log_ratios)), len(points))])
    while heat < 1:
        log_ratios = np.where(np.isfinite(log_ratios), log_ratios, -np.inf)
        rise = _next_rise(log_ratios, 1 - heat) if len(stages) < MAX_STAGES else 1 - heat
        heat = 1.0 if rise == 1 - heat else heat + rise
        weights = np.cumsum(np.exp(rise * (log_ratios - log_ratios.max())))
        picked = np.searchsorted(weights, (np.arange(len(points)) + rng.random()) * weights[-1] / len(points))
        points = points[picked]
        moves, heights = Moves(wide, points), start(points) + heat * log_ratios[picked]
        for propose in (moves.axis, moves.difference) * (MOVES // 2):
            points, heights = metropolis(tempered, points, heights, *propose(points, rng), rng)
        log_ratios = (heights - start(points)) / heat
        stages.append(points)
    return stages


def _next_rise(log_ratios: Floats, most: float) -> float:
    """By bisection on its logarithm, since the first rises may be tiny."""
    drops = log_ratios[np.isfinite(log_ratios)] - log_ratios.max()

    def is_gentle(rise: float) -> bool:
        weights = np.exp(rise * drops)
        return bool(weights.sum() ** 2 >= KEPT * len(drops) * (weights @ weights))

    low, high = 1e-12 * min(most, 1 / (1 - np.median(drops))), most
    if is_gentle(high):
        return high
    while high > 1.1 * low:
        middle = float(np.exp((np.log(low) + np.log(high)) / 2))
        low, high = (middle, high) if is_gentle(middle) else (low, middle)
    return low


def widths(target: LogDensity, point: Floats) -> Floats:
    """Along each axis, about how far the density stays within a factor of e of its value here."""
    offsets = around(np.zeros(1), np.full(1, 1e-10), 4.0, 1e18)
    offsets, size = offsets[offsets > 0], len(point)
    probes = point + np.multiply.outer([-1, 1], offsets)[..., None, None] * np.eye(size)
    level = np.abs(target(probes.reshape(-1, size)) - target(point[None])).reshape(2, -1, size) < 1
    return np.asarray(offsets[np.minimum(level.cumprod(axis=1).sum(axis=1), len(offsets) - 1)].mean(axis=0) / 2)


def _settle(target: LogDensity, moves: Moves, summits: Summits, rng: np.random.Generator) -> tuple[Moves, Floats]:
    """Refit the mixture to the particles and move them through it, until it covers them all and they stay put.

    Each round adds components where it falls most short, as in Raftery and Bao (2010).
    """
    points, heights = moves.archive, target(moves.archive)
    top = points[heights.argmax()]
    mixture = Mixture(np.ones(1), top[None], np.diag(widths(target, top))[None]).refitted(
        points, np.ones(len(points)), 4
    )
    summits = sorted(summits, key=lambda summit: -summit[2] - np.linalg.slogdet(summit[1])[1] / 2)
    for place, spread, _ in summits[: MAX_COMPONENTS // 2]:
        mixture = mixture.joined(place[None], root_of(spread)[None], 0.3)
    calm = 0
    for _ in range(MAX_ROUNDS):
        moves, before = replace(moves, archive=points, mixture=mixture), mixture.belonging(points)[0].mean(axis=1)
        for _ in range(2):
            points, heights = moves.sweep(target, points, heights, rng)
        chances, distances = mixture.belonging(points)
        log_weights = heights - mixture.log_density(points)
        excess = log_weights - np.median(log_weights)
        drift = np.abs(np.sqrt(chances.mean(axis=1)) - np.sqrt(before)).max() * np.sqrt(len(points))
        calm = calm + 1 if excess.max() < UNCOVERED and drift < 2 else 0
        if calm == 2:
            break
        worst, nearest = points[excess.argmax()], mixture.roots[distances[:, excess.argmax()].argmin()]
        mixture = mixture.only(np.argsort(-chances.sum(axis=1))[: MAX_COMPONENTS - 2])
        if excess.max() >= UNCOVERED:
            mixture = mixture.joined(
                np.array([worst, worst]), np.array([np.diag(widths(target, worst)), nearest / 2]), 0.1
            )
        mixture = mixture.refitted(points, np.ones(len(points)), 3)
    return replace(moves, archive=points, mixture=mixture), heights
