"""The correlations of Gaussian processes (Rasmussen and Williams, 2006, sections 4.2 and 9.4), and their factors."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hdsl.arrays import Floats
from hdsl.distributions.maths import exp
from hdsl.expr import Data, Dim, Expr, Index, sum_of, take
from hdsl.expr.triangular import Blocks, Root

# Rounding leaves a smooth kernel's matrix indefinite. This share of the variance, an sd of 0.00001, mends that.
NUGGET = 1e-10


@dataclass(frozen=True)
class Kernel:
    """Functions of r, which is `rate` times the distance in lengths. A process with no slope lacks the last two."""

    rate: float
    correlation: Callable[[Expr], Expr]
    fall: Callable[[Expr], Expr] | None = None  # minus the correlation's derivative, over r
    bend: Callable[[Expr], Expr] | None = None  # minus the derivative of that


KERNELS = {
    "exponential": Kernel(1, lambda r: exp(-r)),
    "matern32": Kernel(math.sqrt(3), lambda r: (1 + r) * exp(-r), lambda r: exp(-r), lambda r: exp(-r)),
    "matern52": Kernel(
        math.sqrt(5),
        lambda r: (1 + r + r**2 / 3) * exp(-r),
        lambda r: (1 + r) * exp(-r) / 3,
        lambda r: r * exp(-r) / 3,
    ),
    "gaussian": Kernel(1, lambda r: exp(-0.5 * r**2), lambda r: exp(-0.5 * r**2), lambda r: r * exp(-0.5 * r**2)),
}


def _distances(places: Floats) -> Floats:
    return np.asarray(np.sqrt(((places[:, :, None] - places[:, None]) ** 2).sum(axis=-1)))


def root_of(blocks: Blocks, places: Floats, kernel: Kernel, length: Expr) -> Root:
    """Of the correlations between places, shaped (block, element, axis). Each distinct distance is worked out once.

    `length` is one value, or one for each block.
    """
    distances = np.where(np.eye(blocks.size), -1, _distances(places))
    keys = distances + 1j * np.arange(len(places))[:, None, None] if length.dim else distances
    distinct, which = np.unique(keys, return_inverse=True)
    dim = Dim(f"{blocks.name}_distance", len(distinct))
    rate = kernel.rate / length
    rate = take(rate, Index("copy", distinct.imag.astype(np.intp), dim, rate.dim)) if rate.dim else rate
    correlations = kernel.correlation(rate * Data("distance", distinct.real.clip(0), dim))
    correlations += Data("nugget", NUGGET * (distinct.real < 0), dim)
    return Root(blocks, take(correlations, Index("pair_distance", which.ravel(), blocks.pairs, dim)))


def root_with_slopes(plain: Root, places: Floats, kernel: Kernel, length: Expr, axis: int) -> Root:
    """Each block of `plain`, and then the slopes at its places along an axis, per unit of r."""
    assert kernel.fall and kernel.bend
    count, size, pairs = len(places), plain.blocks.size, plain.blocks.pairs
    blocks = Blocks(plain.blocks.name, plain.blocks.count, 2 * size, plain.blocks.shared)
    rate, distances = kernel.rate / length, _distances(places).ravel()
    rate = take(rate, Index("copy", np.arange(pairs.size) // size**2, pairs, rate.dim)) if rate.dim else rate
    gaps, r = (places[:, :, None, axis] - places[:, None, :, axis]).ravel(), rate * Data("distance", distances, pairs)
    along = Data("along", gaps**2 / np.where(distances > 0, distances, 1), pairs)
    nugget = Data("nugget", np.tile(NUGGET * np.eye(size).ravel(), count), pairs)
    mixed = rate * Data("gap", -gaps, pairs) * kernel.fall(r)  # of a row's slope with a column's value
    slopes = kernel.fall(r) - rate * along * kernel.bend(r) + nugget
    # The factorisation reads only the lower triangle.
    within = np.tile(np.arange(pairs.size).reshape(count, size, size), (1, 2, 2)).ravel()
    quarter = np.tile(np.kron([[0, 1], [1, 2]], np.ones((size, size))).ravel(), count)
    index, parts = Index("pair", within, blocks.pairs, pairs), (plain.covariance, mixed, slopes)
    return Root(
        blocks, sum_of(Data("is", quarter == at, blocks.pairs) * take(own, index) for at, own in enumerate(parts))
    )
