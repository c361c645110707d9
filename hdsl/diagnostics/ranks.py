"""Replace each row's values by the Normal scores of their ranks."""

from functools import lru_cache

import numpy as np
from scipy.special import ndtri

from ..arrays import Array, Floats, Ints


def rank_normalise(rows: Floats) -> tuple[Array, Floats]:
    """Return the float32 scores, with ties sharing their average rank, and the sorted rows."""
    order, ordered = _sort(rows)
    table = _scores_by_half_rank(rows.shape[1])
    scores = np.empty(rows.size, np.float32)
    scores[order] = table[::2].copy()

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
    return scores.reshape(rows.shape), ordered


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
