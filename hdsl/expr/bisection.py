"""Bisection over the floats themselves, which finds a point of any magnitude to its last digit."""

from collections.abc import Callable

import numpy as np

from hdsl.arrays import Array, Bools, Floats

_ALL_BUT_SIGN = 2**63 - 1


def _mirrored(bits: Array) -> Array:
    """Between a float's bits and a whole number that is in the same order."""
    return np.where(bits < 0, bits ^ _ALL_BUT_SIGN, bits)


def first_where(holds: Callable[[Floats], Bools], low: Floats, high: Floats) -> Floats:
    """The least float in (low, high] that passes a test, which all floats above it pass too."""
    below, above = (_mirrored(np.array(end, np.float64).view(np.int64)) for end in (low, high))
    for _ in range(64):
        middle = (below >> 1) + (above >> 1) + ((below | above) & 1)
        passes = holds(_mirrored(middle).view(np.float64))
        below, above = np.where(passes, below, middle), np.where(passes, middle, above)
    return _mirrored(above).view(np.float64)
