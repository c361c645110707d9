"""Where each column of draws lies and how widely.

With a tail of Pareto shape k, only the moments of order below 1 / k exist, so a heavy tail withholds the mean or sd.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..arrays import Bools, Floats
from .columns import per_column

# The mean ends at a Pareto shape of 1 and the sd at 0.5. These leave room for the error of the estimate.
SHAPE_WITHOUT_MEAN = 0.6
SHAPE_WITHOUT_SD = 0.45
PRIOR_SHAPE, PRIOR_WEIGHT = 0.5, 10
FEWEST_DISTINCT = 20
STANDARD_ERRORS = 5  # by which a shape must exceed zero: thousands of light-tailed columns must all pass
LIGHT_MEAN_TO_MEDIAN = 1.6  # of the excesses: 1.44 in an exponential tail, 2.4 at shape 0.5


@dataclass(frozen=True)
class Spread:
    median: Floats
    lower: Floats
    upper: Floats
    mean: Floats
    sd: Floats


def spread(draws: Floats, interval: float) -> Spread:
    """Each column's median, central interval, mean and sd; the last two are NaN where they may not exist."""
    return Spread(*per_column(partial(_spread, interval=interval), draws, results=5))


def _spread(block: Floats, interval: float) -> list[Floats]:
    ordered = block.reshape(len(block), -1)
    ordered.sort()
    median, lower, upper = (_quantile(ordered, share) for share in (0.5, (1 - interval) / 2, (1 + interval) / 2))
    shape = heavier_tail_shape(ordered)

    # Without its offset and scale, a column's squares neither cancel nor overflow. An infinite draw gives NaN.
    ordered -= median[:, None]
    scale = np.maximum(-ordered[:, 0], ordered[:, -1])
    ordered /= np.where(scale > 0, scale, 1)[:, None]
    offset = ordered.mean(axis=1)
    ordered -= offset[:, None]
    mean = median + scale * offset
    sd = scale * np.sqrt(np.einsum("cd,cd->c", ordered, ordered) / (ordered.shape[1] - 1))
    mean[shape > SHAPE_WITHOUT_MEAN] = np.nan
    sd[shape > SHAPE_WITHOUT_SD] = np.nan
    return [median, lower, upper, mean, sd]


def _quantile(ordered: Floats, share: float) -> Floats:
    """Interpolate between neighbouring draws as NumPy does, but let an infinite neighbour stand."""
    position = share * (ordered.shape[1] - 1)
    below, above = ordered[:, int(np.floor(position))], ordered[:, int(np.ceil(position))]
    return np.where(np.isinf(below), below, below + position % 1 * (above - below))


def pareto_shape(excesses: Floats) -> Floats:
    """Fit a generalised Pareto shape to each tail, as Pareto-smoothed importance sampling does.

    The last axis holds a tail's excesses over its threshold, in ascending order; the result has the other axes.
    The estimate is Zhang and Stephens's (2009), drawn weakly towards 0.5. It is NaN where the lowest quarter
    of the tail is one value, as no Pareto tail's is. For importance weights:

        top = np.sort(weights)[-size - 1 :]
        shape = pareto_shape(top[1:] - top[0])
    """
    size = excesses.shape[-1]
    quartile = excesses[..., max(0, (size + 2) // 4 - 1), None]
    points = 30 + math.isqrt(size)
    with np.errstate(all="ignore"):
        scaled = excesses / quartile
        # Candidates for shape / scale, each of which implies its own best shape.
        rates = (np.sqrt(points / (np.arange(points) + 0.5)) - 1) / 3 - 1 / scaled[..., -1:]
        shapes = np.log1p(rates[..., None] * scaled[..., None, :]).mean(axis=-1)
        log_likelihood = size * (np.log(rates / shapes) - shapes)
        log_likelihood[np.isnan(log_likelihood)] = -np.inf
        weights = np.exp(log_likelihood - log_likelihood.max(axis=-1, keepdims=True))
        rate = np.vecdot(weights, rates) / weights.sum(axis=-1)
        shape = np.log1p(rate[..., None] * scaled).mean(axis=-1)
    shape = (size * shape + PRIOR_WEIGHT * PRIOR_SHAPE) / (size + PRIOR_WEIGHT)
    return np.where(quartile[..., 0] > excesses[..., 0], shape, np.nan)


def heavier_tail_shape(ordered: Floats) -> Floats:
    """The Pareto shape of each sorted row's heavier tail, or 0 where neither is clearly a power law."""
    return np.maximum(_upper_shape(ordered), _upper_shape(-ordered[:, ::-1]))


def _upper_shape(ordered: Floats) -> Floats:
    count, size = ordered.shape
    shapes = np.zeros(count)
    tail = min(size // 5, 5 * math.isqrt(size))
    if tail < FEWEST_DISTINCT:
        return shapes
    excesses = ordered[:, -tail:] - ordered[:, -tail - 1, None]
    # Repeats, from rejected proposals or a discrete unknown, add no evidence.
    distinct = 1 + (excesses[:, 1:] > excesses[:, :-1]).sum(axis=1)
    skewed = excesses.mean(axis=1) > LIGHT_MEAN_TO_MEDIAN * excesses[:, tail // 2]
    suspects = np.flatnonzero(skewed & (distinct >= FEWEST_DISTINCT))
    if suspects.size:
        fitted = pareto_shape(excesses[suspects])
        clear = (fitted > STANDARD_ERRORS / np.sqrt(distinct[suspects])) & ~_thins_out(ordered[suspects])
        shapes[suspects] = np.where(clear, fitted, 0)
    return shapes


def _thins_out(ordered: Floats) -> Bools:
    """Whether the upper tail is cut off, however heavy its start.

    A Gamma or Beta piled near zero spans many orders of magnitude, which a Pareto fit takes for a heavy tail.
    But under a power law, i * log(i-th largest / next largest) has the same mean for every i (Hill 1975),
    whereas there it falls towards the extreme.
    """
    size = ordered.shape[1]
    tail = size // 5
    logs = np.log(ordered[:, : -tail - 2 : -1] - ordered[:, size // 4, None])
    spacings = np.arange(1, tail + 1) * -np.diff(logs)
    outer, inner = spacings[:, : tail // 4].mean(axis=1), spacings[:, tail // 4 :].mean(axis=1)
    return np.asarray(~(outer > inner / 2))
