"""The fast path for a few unknowns: independence Metropolis (Tierney, 1994), with all proposals in one batch.

The proposal starts at the modes, adapts to importance weights (Cappé and others, 2008), and is then frozen. Such a
sampler can miss mass and still look perfect, so it must earn its use: weights with a heavy tail (Vehtari and others,
2024), or a long run of rejections, send the model to the general sampler instead.
"""

import math
from collections.abc import Callable

import numpy as np

from hdsl.arrays import Floats
from hdsl.codegen import Draws, Sampler, Settings
from hdsl.density import Survey
from hdsl.density.hazards import stands_for
from hdsl.density.mixture import Mixture, root_of
from hdsl.density.tuning import FEW, GOOD, HEAVY_TAIL, LONGEST_STAY, POOR
from hdsl.diagnostics import pareto_shape
from hdsl.distributions import Law
from hdsl.ir import Program

ROUNDS = 12
MAX_COMPONENTS = 8
MODEST_SHARE = 0.006  # of the total weight; if no point has more, the weights count as bounded
BURN_IN = 25


def _weights(log_weights: Floats) -> Floats:
    weights: Floats = np.exp(log_weights - log_weights.max())
    return weights / weights.mean()


def _efficiency(log_weights: Floats) -> float:
    return float(1 / np.mean(_weights(log_weights) ** 2)) if np.isfinite(log_weights).any() else 0.0


def _has_light_tail(log_weights: Floats) -> bool:
    tail = np.sort(_weights(log_weights))[-int(3 * math.sqrt(len(log_weights))) - 1 :]
    return bool(tail[-1] < max(10, MODEST_SHARE * len(log_weights)) or pareto_shape(tail[1:] - tail[0]) < HEAVY_TAIL)


def _has_funnel(program: Program) -> bool:
    """Whether several values have an unknown spread. No proposal reaches such a neck, so no weight shows it."""

    def spread(law: Law) -> frozenset[str]:
        return law.family.standard(*law.args)[1].vars if law.family.standard else law.vars

    return sum(unknown.size for unknown in program.unknowns if spread(unknown.law) and not unknown.var.discrete) > 1


class Independence(Sampler):
    efficiency = 0.6

    def __init__(self, found: Survey, settings: Settings, fallback: Callable[[Survey, Settings], Sampler]) -> None:
        self.found, self.settings, self.fallback = found, settings, fallback
        self.rng = np.random.default_rng(settings.seed)
        masses = np.exp([mode.log_mass - found.modes[0].log_mass for mode in found.modes]) + 0.05
        spreads = [np.diag(mode.scale**2) if mode.covariance is None else mode.covariance for mode in found.modes]
        centres = np.array([mode.centre for mode in found.modes])
        self.mixture = Mixture(masses / masses.sum(), centres, np.array(list(map(root_of, spreads))))
        self.seen: list[tuple[Floats, Floats]] = []
        self.quality, self.repairs = 0.0, 2
        self.general: Sampler | None = None
        self._restart()

    @classmethod
    def earned(
        cls, found: Survey, settings: Settings, fallback: Callable[[Survey, Settings], Sampler]
    ) -> Independence | None:
        rugged = any(stands_for(name, found.hazards.rugged) for name in found.density.slices)
        if found.density.size > FEW or rugged or _has_funnel(found.density.program):
            return None
        sampler = cls(found, settings, fallback)
        sampler._adapt()
        return sampler if sampler.quality >= POOR else None

    def _restart(self) -> None:
        chains, size = self.settings.chains, self.found.density.size
        self.kept = np.empty((chains, 0, size))
        self.current, self.current_weight = np.zeros((chains, size)), np.full(chains, -np.inf)

    def _propose(self, count: int) -> tuple[Floats, Floats]:
        points = self.mixture.draw(count, self.rng)
        return points, self.found.density.log_density(points) - self.mixture.log_density(points)

    def _adapt(self) -> None:
        count, before = 200 + 150 * self.found.density.size, 0.0
        for _ in range(ROUNDS):
            points, log_weights = self._propose(count)
            self.quality = _efficiency(log_weights)
            if not self.quality:
                return
            settled = self.quality >= GOOD or (self.quality > 2 * POOR and self.quality < 1.15 * before)
            self._refit(points, log_weights, grow=not settled and self.quality > 0.05)
            if settled:
                return
            before = self.quality

    def _refit(self, points: Floats, log_weights: Floats, *, grow: bool) -> None:
        # Capping keeps one lucky point from taking over, and each batch counts by its effective size.
        weights = np.minimum(_weights(log_weights), math.sqrt(len(points)))
        self.seen = [*self.seen[-2:], (points, weights * weights.sum() / (weights @ weights))]
        if grow and len(self.seen) > 1 and 2 * len(self.mixture.shares) <= MAX_COMPONENTS:
            self.mixture = self.mixture.split()
        rounds = 2 if len(self.mixture.shares) == 1 else 6
        points, weights = map(np.concatenate, zip(*self.seen, strict=True))
        self.mixture = self.mixture.refitted(points, weights, rounds)

    def draw(self, count: int) -> Draws:
        while self.general is None and self.kept.shape[1] < count:
            self._extend(min(count - self.kept.shape[1], 10_000))
            self.settings.progress("sampling", self.kept.shape[1] / count)
        if self.general:
            return self.general.draw(count)
        return Draws(self.found.density.constrain(self.kept), method="independence Metropolis")

    def close(self) -> None:
        if self.general:
            self.general.close()

    def _extend(self, count: int) -> None:
        """Thinned until nearly independent, since a proposal costs less than redrawing and diagnosing a draw."""
        chains, thin = self.settings.chains, math.ceil(1.75 / self.quality)
        skipped = (
            0 if self.kept.size else BURN_IN * thin if self.settings.warmup is None else max(self.settings.warmup, 1)
        )
        points, log_weights = self._propose(chains * (skipped + count * thin))
        paths = [
            self._walk(chain, *parts)
            for chain, parts in enumerate(zip(np.split(points, chains), np.split(log_weights, chains), strict=True))
        ]
        if (
            all(stay <= LONGEST_STAY for _, stay in paths)
            and np.isfinite(self.current_weight).all()
            and _has_light_tail(log_weights)
        ):
            fresh = np.array([path[skipped + thin - 1 :: thin] for path, _ in paths])
            self.kept = np.concatenate([self.kept, fresh], axis=1)
        elif self.repairs and np.isfinite(log_weights).any():
            self.repairs -= 1
            self._refit(points, log_weights, grow=True)
            self.quality = max(POOR, min(self.quality, _efficiency(log_weights)))
            self._restart()
        else:
            self.general = self.fallback(self.found, self.settings)

    def _walk(self, chain: int, points: Floats, log_weights: Floats) -> tuple[Floats, int]:
        """The chain's path through the proposals, and its longest run of rejections."""
        bars = (log_weights + self.rng.standard_exponential(len(points))).tolist()
        weight, weights, accepted = float(self.current_weight[chain]), log_weights.tolist(), [0]
        for position, bar in enumerate(bars):
            if bar > weight:
                weight = weights[position]
                accepted.append(position + 1)
        stays = np.diff([*accepted, len(points) + 1])
        path = np.concatenate([self.current[chain : chain + 1], points])[np.repeat(accepted, stays)[1:]]
        self.current[chain], self.current_weight[chain] = path[-1], weight
        return path, int(stays.max())
