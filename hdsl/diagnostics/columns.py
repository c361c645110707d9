"""Work through many columns of draws a cache-sized block at a time."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ..arrays import Array, Floats, reuse_memory
from ..threads import for_each

BLOCK_VALUES = 100_000
BLOCKS_WORTH_THREADS = 5


def per_column(measure: Callable[[Floats], Sequence[Array]], draws: Floats, results: int) -> Floats:
    """Apply `measure` to blocks shaped (column, chain, draw), which it may overwrite; return (results, column).

    A column that holds NaN gets NaN. The blocks depend only on the shape, so threads change no result.
    """
    columns = draws.shape[2]
    found = np.full((results, columns), np.nan)
    if not draws.size:
        return found
    width = math.ceil(columns / math.ceil(draws.size / BLOCK_VALUES))

    def fill(start: int) -> None:
        part = slice(start, start + width)
        block = np.array(draws[:, :, part].transpose(2, 0, 1), dtype=np.float64, order="C")
        undefined = np.isnan(block).any(axis=(1, 2))
        block[undefined] = 0
        with np.errstate(all="ignore"):  # constant and infinite columns are meant to come out as NaN or infinity
            found[:, part] = np.where(undefined, np.nan, measure(block))

    starts = range(0, columns, width)
    reuse_memory()
    for_each(fill, starts, threaded=len(starts) >= BLOCKS_WORTH_THREADS)
    return found
