"""Programs with a Gaussian process, and their covariances written from the definitions."""

from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist

from hdsl.distributions import Law
from hdsl.distributions.continuous import LOG_NORMAL, NORMAL
from hdsl.distributions.discrete import POISSON
from hdsl.expr import ONE, ZERO, Const, Data, Dim, Index, call, take
from hdsl.expr.triangular import Blocks
from hdsl.ir import Observation, Program, Unknown
from hdsl.structures import kernels

KERNELS = {
    "exponential": lambda r: np.exp(-r),
    "matern32": lambda r: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r),
    "matern52": lambda r: (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r),
    "gaussian": lambda r: np.exp(-(r**2) / 2),
}
PLACES = np.random.default_rng(0).uniform(0, 3, (7, 2))
# Each level's place and copy: one surface; two copies at the same places; and three that differ in size.
LAYOUTS = {
    "one": (PLACES, np.zeros(7, int)),
    "shared": (np.tile(PLACES[:3], (2, 1)), np.repeat([0, 1], 3)),
    "ragged": (PLACES, np.array([2, 0, 1, 0, 2, 2, 2])),
}
ROWS = Dim("row", 9, is_rows=True)
LEVELS = np.array([0, 0, 1, 5, 3, 3, 4, 5, 1])  # some have no row
X, Y = np.array([1, 0.5, 0, 2, 1, -1, 0.3, 1, 0]), np.array([0, 3, 1, 0, 2, 5, 1, 0, 2.0])


def correlations(places, copies, length, kernel="matern32"):
    return KERNELS[kernel](cdist(places, places) / length) * (copies[:, None] == copies)


def process(name, places, copies, length, kernel="matern32"):
    """The standard Normal noise, and the process at each level."""
    blocks, elements = Blocks.holding(name, copies, copies.max() + 1)
    filled = np.zeros((blocks.count, blocks.size, places.shape[1]))
    filled.reshape(-1, places.shape[1])[elements] = places
    if (filled == filled[:1]).all():
        blocks, filled = replace(blocks, shared=True), filled[:1]
    noise = Unknown.of(name, blocks.elements, Law(NORMAL, (ZERO, ONE)))
    values = kernels.root_of(blocks, filled, kernels.KERNELS[kernel], length).times(noise.var)
    return noise, take(values, Index("element", elements, Dim("level", len(places)), blocks.elements))


def regression(layout, counts=False):
    """Rows with the predictor m + s * X * f[LEVELS]."""
    m = Unknown.of("m", None, Law(NORMAL, (ZERO, ONE)))
    s, length, sigma = (Unknown.of(name, None, Law(LOG_NORMAL, (ZERO, Const(0.5)))) for name in ("s", "l", "sigma"))
    noise, f = process("z", *LAYOUTS[layout], length.var)
    mean = m.var + s.var * Data("x", X, ROWS) * take(f, Index("level", LEVELS, ROWS, f.dim))
    law = Law(POISSON, (call("exp", mean),)) if counts else Law(NORMAL, (mean, sigma.var))
    return Program((m, s, length, sigma, noise), (Observation("y", Data("y", Y, ROWS), law, ROWS),)), f
