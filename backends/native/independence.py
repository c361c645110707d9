"""The fast path for a few unknowns: independence Metropolis (Tierney, 1994), with all proposals in one batch.

The proposal starts at the modes, adapts to importance weights (Cappé and others, 2008), and is then frozen. Such a
sampler can miss mass and still look perfect, so it must earn its use: weights with a heavy tail (Vehtari and others,
2024), or a long run of rejections, send the model to the general sampler instead.

It is Tierney's rejection sampling chain. Proposals are first sifted as if their weights had a ceiling, and the
Metropolis step corrects only for the few that are above it. So the draws are exact, and very nearly independent.
"""

import math
from collections.abc import Callable

import numpy as np

from hdsl.arrays import Floats
from hdsl.codegen import Draws, Sampler, Settings
from hdsl.density import Survey
from hdsl.density.hazards import stands_for
from hdsl.density.mixture import Mixture, root_of
from hdsl.density.tuning import COSTLY, FEW, GOOD, HEAVY_TAIL, LONGEST_STAY, POOR
from hdsl.diagnostics import pareto_shape
from hdsl.distributions import Law
from hdsl.ir import Program

ROUNDS = 12
MAX_COMPONENTS = 8
MODEST_SHARE = 0.006  # of the total weight; if no point has more, the weights count as bounded
BURN_IN = 25
FEWEST_PROPOSALS = 1000  # in one batch, so that its weights have a tail to judge
CEILINGS = np.geomspace(1, 2 / POOR, 24)  # times the mean weight
AMPLE = 0.4  # of the weights' effective share: so many proposals pass the sieve of a mixture that fits
REPEATS = 0.005  # for each draw, at most; a proposal costs less than redrawing and diagnosing a draw


def _weights(log_weights: Floats) -> Floats:
    weights: Floats = np.exp(log_weights - log_weights.max())
    return weights / weights.mean()


def _efficiency(log_weights: Floats) -> float:
    return float(1 / np.mean(_weights(log_weights) ** 2)) if np.isfinite(log_weights).any() else 0.0


def _has_light_tail(log_weights: Floats) -> bool:
    tail = np.sort(_weights(log_weights))[-int(3 * math.sqrt(len(log_weights))) - 1 :]
    return bool(tail[-1] < max(10, MODEST_SHARE * len(log_weights)) or pareto_shape(tail[1:] - tail[0]) < HEAVY_TAIL)


def _sieve(log_weights: Floats, log_ratios: Floats) -> tuple[float, float]:
    """The lowest ceiling on the log weights that leaves few repeats, and the share of proposals that then pass.

    It is for the next mixture, whose log density at these points is higher by `log_ratios`.
    """
    weights = _weights(log_weights)
    log_mean = log_weights.max() - math.log(weights.max())
    # A draw whose weight is r times the ceiling is held for r steps.
    stays = np.exp(np.clip(log_weights - log_ratios - log_mean - np.log(CEILINGS)[:, None], 0, 50))
    best = np.count_nonzero(stays[:-1] @ weights > (1 + REPEATS) * len(weights))
    passing = np.mean(weights / stays[best]) / CEILINGS[best]
    return float(log_mean + math.log(CEILINGS[best])), max(float(passing), POOR / 4)


def _has_funnel(program: Program) -> bool:
    """Whether several values have an unknown spread. No proposal reaches such a neck, so no weight shows it."""

    def spread(law: Law) -> frozenset[str]:
        return law.family.standard(*law.args)[1].vars if law.family.standard else law.vars

    return sum(unknown.size for unknown in program.unknowns if spread(unknown.law) and not unknown.var.discrete) > 1


class Independence(Sampler):
    efficiency = 0.75

    def __init__(self, found: Survey, settings: Settings, fallback: Callable[[Survey, Settings], Sampler]) -> None:
        self.found, self.settings, self.fallback = found, settings, fallback
        self.rng = np.random.default_rng(settings.seed)
        masses = np.exp([mode.log_mass - found.modes[0].log_mass for mode in found.modes]) + 0.05
        spreads = [np.diag(mode.scale**2) if mode.covariance is None else mode.covariance for mode in found.modes]
        centres = np.array([mode.centre for mode in found.modes])
        self.mixture = Mixture(masses / masses.sum(), centres, np.array(list(map(root_of, spreads))))
        if found.particles is not None:
            root = root_of(np.atleast_2d(np.cov(found.particles.T)))
            self.mixture = Mixture(np.ones(1), found.particles.mean(axis=0)[None], root[None])
        self.seen: list[tuple[Floats, Floats]] = []
        self.repairs = 2
        self.general: Sampler | None = None
        self._restart()

    @classmethod
    def earned(
        cls, found: Survey, settings: Settings, fallback: Callable[[Survey, Settings], Sampler]
    ) -> Independence | None:
        """Where a search was needed, its own moves are safer, unless they are costly and it found one smooth hill."""
        doubtful, searched = found.hazards.rugged, bool(found.search)
        if found.particles is not None and len(found.modes) == 1 and found.density.cost > COSTLY:
            doubtful, searched = found.hazards.stepwise | found.hazards.walled, False
        rugged = searched or any(stands_for(name, doubtful) for name in found.density.slices)
        if found.density.size > FEW or rugged or _has_funnel(found.density.program):
            return None
        sampler = cls(found, settings, fallback)
        return sampler if sampler._adapt() >= POOR else None

    def _restart(self) -> None:
        chains, size = self.settings.chains, self.found.density.size
        self.kept = np.empty((chains, 0, size))
        self.current, self.current_weight = np.zeros((chains, size)), np.full(chains, -np.inf)

    def _propose(self, count: int, *, rough: bool = False) -> tuple[Floats, Floats]:
        points, density = self.mixture.draw(count, self.rng), self.found.density
        return points, (density.rough_log_density if rough else density.log_density)(points) - self.mixture.log_density(
            points
        )

    def _adapt(self) -> float:
        """Returns the effective share of the last weights."""
        count, quality = 200 + 150 * self.found.density.size, 0.0
        rough = self.found.density.cost > COSTLY and self.found.density.is_rough_enough(self.mixture.centres)
        for _ in range(ROUNDS):
            points, log_weights = self._propose(count, rough=rough)
            before, quality = quality, _efficiency(log_weights)
            if not quality:
                break
            settled = quality >= GOOD or 2 * POOR < quality < 1.15 * before
            self._refit(points, log_weights, grow=quality > 0.05 and (not settled or before >= GOOD))
            # A few large weights raise the ceiling, and another round costs less than the proposals that they waste.
            if settled and self.passing > AMPLE * quality:
                break
        return quality

    def _refit(self, points: Floats, log_weights: Floats, *, grow: bool) -> None:
        # Capping keeps one lucky point from taking over, and each batch counts by its effective size.
        weights = np.minimum(_weights(log_weights), math.sqrt(len(points)))
        self.seen = [*self.seen[-2:], (points, weights * weights.sum() / (weights @ weights))]
        before = self.mixture.log_density(points)
        if grow and len(self.seen) > 1 and 2 * len(self.mixture.shares) <= MAX_COMPONENTS:
            self.mixture = self.mixture.split()
        rounds = 2 if len(self.mixture.shares) == 1 else 6
        recent, weights = map(np.concatenate, zip(*self.seen, strict=True))
        self.mixture = self.mixture.refitted(recent, weights, rounds)
        self.ceiling, self.passing = _sieve(log_weights, self.mixture.log_density(points) - before)

    def draw(self, count: int) -> Draws:
        while self.general is None and self.kept.shape[1] < count:
            self._extend(min(count - self.kept.shape[1], 10_000))
            self.settings.progress("sampling", self.kept.shape[1] / count)
        if self.general:
            return self.general.draw(count)
        return Draws(self.found.density.constrain(self.kept[:, :count]), method="independence Metropolis")

    def close(self) -> None:
        if self.general:
            self.general.close()

    def _extend(self, count: int) -> None:
        """By about `count` draws in each chain."""
        skipped = 0 if self.kept.size else BURN_IN if self.settings.warmup is None else max(self.settings.warmup, 1)
        proposals = max(FEWEST_PROPOSALS, math.ceil(1.07 * self.settings.chains * (skipped + count) / self.passing))
        points, log_weights = self._propose(proposals)
        if (paths := self._paths(points, log_weights)) is not None and paths.shape[1] > skipped:
            self.kept = np.concatenate([self.kept, paths[:, skipped:]], axis=1)
        elif self.repairs and np.isfinite(log_weights).any():
            self.repairs -= 1
            self._refit(points, log_weights, grow=True)
            self._restart()
        else:
            self.general = self.fallback(self.found, self.settings)

    def _paths(self, points: Floats, log_weights: Floats) -> Floats | None:
        """Each chain's path through its share of the proposals. None if they do not cover the posterior."""
        chains = self.settings.chains
        passed = np.flatnonzero(log_weights + self.rng.standard_exponential(len(points)) > self.ceiling)
        if len(passed) < max(chains, self.passing * len(points) / 2) or not _has_light_tail(log_weights):
            return None
        shares = passed[: len(passed) // chains * chains].reshape(chains, -1)
        excesses = np.maximum(log_weights - self.ceiling, 0)
        walks = [self._walk(chain, points[own], excesses[own]) for chain, own in enumerate(shares)]
        lingers = any(stay > LONGEST_STAY * len(passed) / len(points) for _, stay in walks)
        return None if lingers else np.array([path for path, _ in walks])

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
