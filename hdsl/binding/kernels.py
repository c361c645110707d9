"""The correlations of Gaussian processes (Rasmussen and Williams, 2006, section 4.2), and their factors."""

import math
from collections.abc import Callable

import numpy as np

from hdsl.arrays import Floats, Ints
from hdsl.expr import Data, Dim, Expr, Index, call, take
from hdsl.expr.triangular import Blocks, Root

# Rounding leaves a smooth kernel's matrix indefinite. This share of the variance, an sd of 0.00001, mends that.
NUGGET = 1e-10


def _matern(order: int, polynomial: Callable[[Expr], Expr]) -> Callable[[Expr, Expr], Expr]:
    def correlation(distance: Expr, length: Expr) -> Expr:
        scaled = math.sqrt(order) / length * distance
        return polynomial(scaled) * call("exp", -scaled)

    return correlation


KERNELS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "exponential": lambda distance, length: call("exp", -1 / length * distance),
    "matern32": _matern(3, lambda x: 1 + x),
    "matern52": _matern(5, lambda x: 1 + x + x**2 / 3),
    "gaussian": lambda distance, length: call("exp", -0.5 / length**2 * distance**2),
}


def in_blocks(name: str, places: Floats, copies: Ints) -> tuple[Blocks, Ints, Floats]:
    """A block for each copy, each level's element, and each element's place. Copies at the same places share a block.

    A short copy is filled up with places that nothing reads. They come last, so they change none before them.
    """
    blocks, elements = Blocks.holding(name, copies)
    filled = np.repeat(places[np.unique(copies, return_index=True)[1]], blocks.size, axis=0)
    filled[elements] = places
    filled = filled.reshape(blocks.count, blocks.size, -1)
    if (filled == filled[:1]).all():
        return Blocks(name, blocks.count, blocks.size, shared=True), elements, filled[:1]
    return blocks, elements, filled


def root_of(blocks: Blocks, places: Floats, kernel: str, length: Expr) -> Root:
    """Of the correlations between places, shaped (block, element, axis). Each distinct distance is worked out once."""
    distances = np.sqrt(((places[:, :, None] - places[:, None]) ** 2).sum(axis=-1))
    distinct, which = np.unique(np.where(np.eye(blocks.size), -1, distances), return_inverse=True)
    dim = Dim(f"{blocks.name}_distance", len(distinct))
    correlations = KERNELS[kernel](Data("distance", distinct.clip(0), dim), length)
    correlations += Data("nugget", NUGGET * (distinct < 0), dim)
    return Root(blocks, take(correlations, Index("pair_distance", which.ravel(), blocks.pairs, dim)))
