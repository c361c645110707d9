"""Rank-normalised split R-hat and effective sample sizes (Vehtari, Gelman, Simpson, Carpenter and Bürkner 2021)."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Floats
from .chains import Chains
from .columns import per_column
from .ranks import rank_normalise

FEWEST_DRAWS = 4
TAIL_SHARES = (0.05, 0.95)
HUGE = np.finfo(np.float64).max / 4  # stands in for infinity, so that distances from the median stay defined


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
    scores = rank_normalise(block.reshape(len(block), -1))[0].reshape(block.shape)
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
    scores, ordered = rank_normalise(rows)
    bulk = Chains.centre(scores.reshape(halves.shape))

    cuts = ordered[:, [int(share * (size - 1)) for share in TAIL_SHARES]]
    below = (rows[:, None] <= cuts[:, :, None]).astype(np.float32)
    ess_tail = Chains.centre(below.reshape(-1, *halves.shape[1:])).ess().reshape(cuts.shape).min(axis=1)

    rows -= (ordered[:, size // 2 - 1, None] + ordered[:, size // 2, None]) / 2
    folded_scores, _ = rank_normalise(np.abs(rows, out=rows))
    # Two equally common values fold to a constant, which has no R-hat.
    r_hat = np.fmax(bulk.r_hat(), Chains.centre(folded_scores.reshape(halves.shape)).r_hat())

    constant = ordered[:, 0] == ordered[:, -1]
    return [np.where(constant, np.nan, result) for result in (bulk.ess(), ess_tail, r_hat)]


def _ess_of_mean(block: Floats) -> list[Floats]:
    finite = np.isfinite(block).all(axis=(1, 2))
    halves = _split(block)
    # Float32 is accurate enough once the offset and the scale are gone.
    halves -= halves[:, :1, :1].copy()
    scale = np.abs(halves).max(axis=(1, 2), keepdims=True)
    halves /= np.where(scale > 0, scale, 1)
    return [np.where(finite, Chains.centre(halves.astype(np.float32)).ess(), np.nan)]
