"""When to shorten NUTS's paths.

Among many well-scaled unknowns, NUTS goes on for up to a whole turn. Its draws then swing from side to side, cost twice
what independent ones would, and explore the tails less. A shorter path is right unless some element lags behind.
"""

import numpy as np

from hdsl.arrays import Floats

MANY = 60  # values
SHORT_PATH = 2.2  # in sds; along a path of up to twice this, NUTS moves about a quarter turn


def lag_correlations(free: Floats) -> Floats:
    """Of each element's successive draws, which are shaped (chain, draw, element). 1 if it never moves."""
    centred = free - free.mean(axis=(0, 1))
    steps = np.mean(np.diff(centred, axis=1) ** 2, axis=(0, 1))
    found: Floats = 1 - steps / (2 * np.mean(centred**2, axis=(0, 1)) + np.finfo(float).tiny)
    return found
