"""The scale of an ordinal response: the whole numbers from its least value to its greatest."""

import numpy as np

from hdsl.arrays import Floats

MAX_CATEGORIES = 200
LONG_GAP = 5  # unused points in a row


def stray_code(values: Floats) -> tuple[float, float, float] | None:
    """A value that is further from most of the others than they are from one another, and the ends of those."""
    used, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    for at in np.flatnonzero(np.diff(used) > LONG_GAP):
        most_are_below = 2 * counts[: at + 1].sum() >= counts.sum()
        scale, stray = (used[: at + 1], used[at + 1]) if most_are_below else (used[at + 1 :], used[at])
        if 0 < np.ptp(scale) < used[at + 1] - used[at] - 1:
            return float(stray), float(scale[0]), float(scale[-1])
    return None
