"""Where each column of draws lies and how widely."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ..arrays import Floats
from .columns import per_column
from .tails import heavier_tail_shape

# The mean ends at a Pareto shape of 1 and the sd at 0.5. These leave room for the error of the estimate.
SHAPE_WITHOUT_MEAN = 0.6
SHAPE_WITHOUT_SD = 0.45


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
