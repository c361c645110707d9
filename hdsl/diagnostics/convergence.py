"""Rank-normalised split R-hat and effective sample sizes (Vehtari, Gelman, Simpson, Carpenter and Bürkner 2021)."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import as_strided
from scipy.special import ndtri

from ..arrays import Array, Bools, Floats, Ints
from .columns import per_column

FEWEST_DRAWS = 4
TAIL_SHARES = (0.05, 0.95)
HUGE = np.finfo(np.float64).max / 4  # stands in for infinity, so that distances from the median stay defined
# Most series are settled by their first few lags, which cost far less than a Fourier transform.
DIRECT_LAGS = (12, 64)


@dataclass(frozen=True)
class Mixing:
    ess_bulk: Floats
    ess_tail: Floats
    r_hat: Floats


def mixing(draws: Floats) -> Mixing:
    """How well each column mixed; NaN if it is constant, holds NaN or has under four draws per chain."""
    return Mixing(*per_column(_mixing, _if_long_enough(draws), results=3))


def ess_of_mean(draws: Floats) -> Floats:
    """The split ESS of each column's mean; NaN if it is not finite or has under four draws per chain.

    A constant column, such as the indicator of an event that never happened, gives the number of draws.
    """
    (ess,) = per_column(_ess_of_mean, _if_long_enough(draws), results=1)
    return np.asarray(ess)


def nested_r_hat(draws: Floats, length: int) -> Floats:
    """For chains made of walkers of this length, each its own superchain (Margossian and others, 2024).

    Walkers that mix leave it near sqrt(1 + 1 / n), where n is the ESS of one. NaN for a constant.
    """
    chains, count, columns = draws.shape
    walkers = draws[:, : count // length * length].reshape(chains * (count // length), length, columns)
    (found,) = per_column(_nested_r_hat, _if_long_enough(walkers if len(walkers) > 1 else walkers[:0]), results=1)
    return np.asarray(found)


def _nested_r_hat(block: Floats) -> list[Floats]:
    scores = np.empty(block.shape, np.float32)
    rank_normalise(block.reshape(len(block), -1), scores)
    return [np.sqrt(1 + scores.mean(axis=2).var(axis=1, ddof=1) / scores.var(axis=2, ddof=1).mean(axis=1))]


def _if_long_enough(draws: Floats) -> Floats:
    return draws if draws.shape[1] >= FEWEST_DRAWS else draws[:, :0]


def _split(block: Floats) -> Floats:
    """Make two chains of each, leaving out the middle draw of an odd number."""
    columns, chains, length = block.shape
    if length % 2:
        block = np.ascontiguousarray(np.delete(block, length // 2, axis=2))
    return block.reshape(columns, 2 * chains, length // 2)


def _mixing(block: Floats) -> list[Floats]:
    halves = _split(block.clip(-HUGE, HUGE, out=block))
    rows = halves.reshape(len(halves), -1)
    size = rows.shape[1]
    # The scores, the indicators of both tails, and the scores of the distances from the median.
    series = np.empty((4, *rows.shape), np.float32)
    ordered = rank_normalise(rows, series[0])
    for indicators, share in zip(series[1:], TAIL_SHARES, strict=False):
        indicators[:] = rows <= ordered[:, int(share * (size - 1)), None]
    constant = ordered[:, 0] == ordered[:, -1]
    rows -= (ordered[:, size // 2 - 1, None] + ordered[:, size // 2, None]) / 2
    del ordered
    rank_normalise(np.abs(rows, out=rows), series[3])

    chains = Chains.centre(series.reshape(-1, *halves.shape[1:]))
    bulk, *tails = chains.first(3 * len(rows)).ess().reshape(3, -1)
    # Two equally common values fold to a constant, which has no R-hat.
    r_hat = np.fmax(*chains.r_hat().reshape(4, -1)[[0, 3]])
    return [np.where(constant, np.nan, result) for result in (bulk, np.minimum(*tails), r_hat)]


def _ess_of_mean(block: Floats) -> list[Floats]:
    finite = np.isfinite(block).all(axis=(1, 2))
    halves = _split(block)
    # Float32 is accurate enough once the offset and the scale are gone.
    halves -= halves[:, :1, :1].copy()
    scale = np.abs(halves).max(axis=(1, 2), keepdims=True)
    halves /= np.where(scale > 0, scale, 1)
    return [np.where(finite, Chains.centre(halves.astype(np.float32)).ess(), np.nan)]


@dataclass(frozen=True)
class Chains:
    """Series shaped (series, chain, draw), each chain centred, with each series' two estimates of its variance."""

    centred: Array
    within: Floats
    overall: Floats

    @classmethod
    def centre(cls, series: Array) -> Self:
        """Centre float32 `series` in place."""
        _, chains, length = series.shape
        means = np.einsum("scd->sc", series) / length
        series -= means[:, :, None]
        within = np.vecdot(series, series).sum(axis=1, dtype=np.float64) / (chains * (length - 1))
        return cls(series, within, within * (length - 1) / length + means.var(axis=1, ddof=1, dtype=np.float64))

    def first(self, count: int) -> Chains:
        return Chains(self.centred[:count], self.within[:count], self.overall[:count])

    def r_hat(self) -> Floats:
        return np.sqrt(self.overall / self.within)

    def ess(self) -> Floats:
        """A constant series counts every draw."""
        count, chains, length = self.centred.shape
        size = chains * length
        usable = 2 * max(1, (length - 1) // 2)
        times = np.ones(count)
        active = np.flatnonzero(self.overall != 0)
        for lags in (*(lags for lags in DIRECT_LAGS if lags < usable), usable):
            if not active.size:
                break
            covariances = _lagged_products(self.centred if active.size == count else self.centred[active], lags) / size
            correlations = 1 - (self.within[active, None] - covariances) / self.overall[active, None]
            time, settled = _autocorrelation_time(correlations)
            times[active] = np.maximum(time, 1 / math.log10(size))
            active = active[~settled]
        return np.asarray(size / times)


def _lagged_products(centred: Array, lags: int) -> Array:
    """Sum x[t] * x[t + lag] over every chain, for each series and each lag below `lags`."""
    count, chains, length = centred.shape
    if lags > DIRECT_LAGS[-1]:
        padded_length = _fast_length(length + lags)
        spectrum = np.fft.rfft(centred, padded_length)
        power = (spectrum.real**2 + spectrum.imag**2).sum(axis=1, dtype=np.float64)
        return np.fft.irfft(power, padded_length)[:, :lags]
    # With zeros between the chains, one long dot product covers them all.
    padded = np.zeros((count, chains, length + lags), np.float32)
    padded[:, :, :length] = centred
    row_step, _, step = padded.strides
    shifted = as_strided(padded, (count, lags, chains * (length + lags) - lags), (row_step, step, step))
    return np.asarray(np.vecdot(shifted[:, :1], shifted), np.float64)


def _fast_length(least: int) -> int:
    return min(odd << ((least - 1) // odd).bit_length() for odd in (1, 3, 5))


def _autocorrelation_time(correlations: Floats) -> tuple[Floats, Bools]:
    """Geyer's initial monotone sequence estimate, and whether the sequence ended within these lags."""
    correlations[:, 0] = 1
    pairs = correlations[:, ::2] + correlations[:, 1::2]
    ended = ~(pairs > 0)
    settled = ended.any(axis=1)
    last = np.where(settled, ended.argmax(axis=1), pairs.shape[1] - 1)
    total = np.minimum.accumulate(pairs, axis=1).sum(axis=1, where=np.arange(pairs.shape[1]) < last[:, None])
    # Half of the last pair steadies the estimate for antithetic chains.
    rows = np.arange(len(pairs))
    even = correlations[rows, 2 * last]
    return 2 * total - 1 + np.where(pairs[rows, last] >= 0, even, np.maximum(even, 0)), settled


def rank_normalise(rows: Floats, out: Array) -> Floats:
    """Write the float32 Normal scores of each row's ranks, where ties share their average. Return the sorted rows."""
    order, ordered = _sort(rows)
    table = _scores_by_half_rank(rows.shape[1])
    scores = out.reshape(-1)
    scores[order.ravel()] = np.tile(table[::2], len(rows))  # flat, which is thrice as quick

    equals_next = np.zeros(rows.shape, bool)
    np.equal(ordered[:, :-1], ordered[:, 1:], out=equals_next[:, :-1])
    tied = np.flatnonzero(equals_next)
    if tied.size:
        starts = np.flatnonzero(np.diff(tied, prepend=-2) > 1)
        repeats = np.diff(starts, append=tied.size)
        first = tied[starts]
        shared = table[2 * (first % rows.shape[1]) + repeats]
        scores[order.take(tied)] = shared.repeat(repeats)
        scores[order.take(first + repeats)] = shared
    return ordered


def _sort(rows: Floats) -> tuple[Ints, Floats]:
    """Return the flat positions that sort each row, and the sorted rows.

    Sorting integers that carry their position in their lowest bits is several times faster than an argsort.
    """
    count, size = rows.shape
    position_bits = (1 << size.bit_length()) - 1
    row_starts = np.arange(count)[:, None] * size
    bits = rows.view(np.int64)
    order = bits >> 63
    order &= np.iinfo(np.int64).max
    order ^= bits  # negative floats now order as integers too
    order &= ~position_bits
    order |= np.arange(size)
    order.sort()
    order &= position_bits
    order += row_starts
    ordered = rows.take(order, mode="wrap")

    # Values that differ only in the bits given up may have come out in the wrong order.
    wrong = np.flatnonzero((ordered[:, 1:] < ordered[:, :-1]).any(axis=1))
    if wrong.size:
        repair = ordered[wrong].argsort(kind="stable")  # quick on rows that are nearly sorted
        order[wrong] = order.take(repair + row_starts[wrong])
        ordered[wrong] = rows.take(order[wrong])
    return order, ordered


@lru_cache(maxsize=2)
def _scores_by_half_rank(size: int) -> Array:
    """Blom's scores for the ranks 1, 1.5, 2, ..., size."""
    ranks = np.arange(2, 2 * size + 1) / 2
    return np.asarray(ndtri((ranks - 3 / 8) / (size + 1 / 4)), np.float32)
