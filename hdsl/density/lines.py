"""The log density along each coordinate in turn, from a mode's own width out to any distance.

Arrays are (knot, line). The same scan shows whether a posterior needs a search, gives that search its starting
distribution, and weighs what a run has missed of each level of an effect.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hdsl.arrays import Floats, Ints

PEAKS = 4  # on each line, that are looked at more closely
ZOOM = np.array([0.25, 0.5, 0.75])[:, None, None]
ZOOMS = 7  # each narrows the gaps beside a peak four times


def around(centres: Floats, scales: Floats, ratio: float, reach: float) -> Floats:
    """Knots at distances that grow by `ratio`, from half a scale out to `reach` scales, on both sides."""
    distances = 0.5 * ratio ** np.arange(np.log(2 * reach) / np.log(ratio) + 1)
    found: Floats = centres + np.concatenate([-distances[::-1], [0], distances])[:, None] * scales
    return found


@dataclass(frozen=True)
class Lines:
    knots: Floats  # rising along each line
    heights: Floats

    @classmethod
    def scan(cls, log_density: Callable[[Floats], Floats], knots: Floats) -> Lines:
        """A peak may be far narrower than the gaps, so the knots close in on each one."""
        knots = np.sort(knots, axis=0)
        lines = cls(knots, log_density(knots))
        for _ in range(ZOOMS):
            if not len(closer := lines._closer()):
                break
            knots, heights = np.concatenate([lines.knots, closer]), np.concatenate([lines.heights, log_density(closer)])
            order = np.argsort(knots, axis=0)
            lines = cls(np.take_along_axis(knots, order, 0), np.take_along_axis(heights, order, 0))
        return lines

    def _closer(self) -> Floats:
        """More knots beside the highest peaks that the present ones do not resolve."""
        before, own, after = self.heights[:-2], self.heights[1:-1], self.heights[2:]
        with np.errstate(invalid="ignore"):
            coarse = (own > before) & (own >= after) & (own - np.minimum(before, after) > 2)
        peaks = np.argsort(np.where(coarse, -own, np.inf), axis=0)[: min(PEAKS, coarse.sum(axis=0).max())]
        left, middle, right = (np.take_along_axis(self.knots, peaks + step, 0) for step in range(3))
        closer = np.concatenate([middle + ZOOM * (left - middle), middle + ZOOM * (right - middle)])
        return closer.reshape(-1, self.knots.shape[1])

    @cached_property
    def shares(self) -> Floats:
        """Of each line's mass, in each gap, with the log density taken as straight between knots."""
        with np.errstate(all="ignore"):
            top = np.maximum(self.heights[:-1], self.heights[1:])
            fall = np.clip(np.nan_to_num(np.abs(np.diff(self.heights, axis=0)), nan=1), 1e-9, 1e3)
            logs = top + np.log(np.diff(self.knots, axis=0) * -np.expm1(-fall) / fall)
            masses = np.nan_to_num(np.exp(logs - logs.max(axis=0)))
            return np.asarray(masses / np.maximum(masses.sum(axis=0), 1e-300))

    def share_outside(self, low: Floats, high: Floats) -> Floats:
        return np.asarray((self.shares * ((self.knots[1:] <= low) | (self.knots[:-1] >= high))).sum(axis=0))

    def share_beyond_valley(self, depth: float) -> Floats:
        """The most mass that lies on the lesser side of a valley this deep."""
        rims = np.minimum(np.maximum.accumulate(self.heights), np.maximum.accumulate(self.heights[::-1])[::-1])
        below = np.cumsum(self.shares, axis=0)
        return np.asarray((np.minimum(below, 1 - below) * (self.heights < rims - depth)[1:]).max(axis=0))

    def proposal(self, *others: Floats) -> Histograms:
        """Partly these lines' own mass, partly the `others` shares, and partly every gap alike.

        A gap counts for less the further its density is below the best, but only by the logarithm of that fall.
        """
        with np.errstate(invalid="ignore"):
            falls = np.fmin(self.heights.max(axis=0) - np.maximum(self.heights[1:], self.heights[:-1]), 1e30)
        even = (np.diff(self.knots, axis=0) > 0) / (3 + np.log1p(falls)) ** 2
        return Histograms(self.knots, even / even.sum(axis=0) + sum(others, self.shares / 4))


class Histograms:
    """An independent distribution for each line, which is even within each gap."""

    def __init__(self, knots: Floats, weights: Floats) -> None:
        widths = np.diff(knots, axis=0)
        weights = weights * (widths > 0)
        self.knots, self.shares = knots, weights / weights.sum(axis=0)
        self._cumulative = np.concatenate([np.zeros((1, knots.shape[1])), np.cumsum(self.shares, axis=0)])
        with np.errstate(all="ignore"):
            self._heights = np.where(weights > 0, np.log(self.shares / widths), -np.inf)

    def quantiles(self, levels: Floats) -> Floats:
        gaps, lines = _gaps(self._cumulative, levels), np.arange(self.knots.shape[1])
        within = (levels - self._cumulative[gaps, lines]) / np.maximum(self.shares[gaps, lines], 1e-300)
        low, high = self.knots[gaps, lines], self.knots[gaps + 1, lines]
        return np.asarray(low + np.minimum(within, 1) * (high - low))

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        return self.quantiles(rng.random((count, self.knots.shape[1])))

    def log_densities(self, points: Floats) -> Floats:
        heights = self._heights[_gaps(self.knots, points), np.arange(self.knots.shape[1])]
        return np.where((points >= self.knots[0]) & (points <= self.knots[-1]), heights, -np.inf)


def _gaps(edges: Floats, values: Floats) -> Ints:
    """The gap that each value lies in, on its own line."""
    # Complex numbers sort by their real parts first, so one search serves every line.
    lines, inner = np.arange(edges.shape[1]), edges[1:-1].T
    keys, wanted = np.empty(inner.shape, complex), np.empty((len(values), len(lines)), complex)
    keys.real, keys.imag, wanted.real, wanted.imag = lines[:, None], inner, lines, np.nan_to_num(values)
    return np.asarray(np.searchsorted(keys.ravel(), wanted, side="right") - lines * inner.shape[1])
