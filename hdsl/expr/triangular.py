"""Cholesky factors of covariances that depend on unknowns, and their products with vectors.

A block-diagonal matrix is a vector over pairs of elements, block by block and row by row.
The derivative of the factorisation is Murray's (2016, "Differentiation of the Cholesky decomposition").
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from hdsl.arrays import Array, Ints
from hdsl.expr.build import call, take, total
from hdsl.expr.nodes import Data, Dim, Expr, Index, Operation
from hdsl.threads import one_blas_thread

THREADED = 64  # the size from which BLAS would start threads, which cost far more than they save on a busy machine


@dataclass(frozen=True, eq=False)
class Blocks:
    """The shape of a block-diagonal matrix with square blocks of one size. If `shared`, they are all one block."""

    name: str
    count: int
    size: int
    shared: bool = False
    labels: Sequence[str] | None = None  # of the elements

    @classmethod
    def holding(cls, name: str, groups: Ints, count: int) -> tuple[Blocks, Ints]:
        """A block for each group, as large as the largest, and the element that each member takes, in their order."""
        counts = np.bincount(groups, minlength=count)
        order, elements = np.argsort(groups, kind="stable"), groups * counts.max()
        elements[order] += np.arange(len(groups)) - (np.cumsum(counts) - counts)[groups[order]]
        return cls(name, len(counts), int(counts.max())), elements

    @cached_property
    def elements(self) -> Dim:
        return Dim(f"{self.name}_element", self.count * self.size, self.labels)

    @cached_property
    def pairs(self) -> Dim:
        return Dim(f"{self.name}_pair", (1 if self.shared else self.count) * self.size**2)

    @cached_property
    def side(self) -> Dim:
        return Dim(f"{self.name}_side", self.size)

    @cached_property
    def ends(self) -> tuple[Index, Index]:
        """For each pair, the element of its row and that of its column."""
        row, column = np.divmod(np.arange(self.pairs.size), self.size)
        column += row - row % self.size
        return Index("pair_row", row, self.pairs, self.elements), Index(
            "pair_column", column, self.pairs, self.elements
        )

    def pair(self, row: Ints, column: Ints) -> Ints:
        """The position of the pair of two elements of one block."""
        return (row % self.size if self.shared else row) * self.size + column % self.size

    @cached_property
    def diagonal(self) -> Index:
        every = np.arange(self.elements.size)
        return Index("diagonal", self.pair(every, every), self.elements, self.pairs)


class Triangular(Operation):
    """`cholesky(covariance)`; or such a factor L, or its transpose, times a vector or solved for one."""

    blocks: Blocks
    needs_double = True

    def __new__(cls, function: str, blocks: Blocks, *children: Expr) -> Self:
        first = blocks.elements if function == "outer" else blocks.pairs
        second = blocks.pairs if function == "cholesky_slope" else blocks.elements
        return cls._intern(function, blocks, *map(_spread, children, (first, second), strict=False))

    def _build(self, *key: Any) -> None:
        self.function, self.blocks, *children = key
        is_vector = self.function in (*_TRANSPOSED, "precisions")
        self._attach(self.blocks.elements if is_vector else self.blocks.pairs, *children)

    @property
    def sizes(self) -> tuple[Dim, ...]:
        return (self.blocks.side,)

    def over(self, children: Sequence[Expr]) -> Expr:
        return Triangular(self.function, self.blocks, *children)

    def kernel(self) -> Callable[..., Array]:
        compute = partial(_computed, self.function, self.blocks)
        return one_blas_thread()(compute) if self.blocks.size >= THREADED else compute

    def adjoint(self, position: int, up: Expr) -> Expr:
        if self.function == "cholesky":
            return Triangular("cholesky_slope", self.blocks, self, up)
        factor, vector = self.children
        passed = Triangular(_TRANSPOSED[self.function], self.blocks, factor, up)
        if position:
            return passed
        sides = (-passed, self) if self.function.endswith("solve") else (up, vector)
        return Triangular("outer", self.blocks, *(sides if self.function.startswith("lower") else sides[::-1]))


_TRANSPOSED = {
    "lower_times": "upper_times",
    "upper_times": "lower_times",
    "lower_solve": "upper_solve",
    "upper_solve": "lower_solve",
}
TRIANGULAR = ("cholesky", *_TRANSPOSED)  # backends spell these; only hdsl's own evaluator meets the others


@dataclass(frozen=True)
class Root:
    """The lower triangular L for which L L' is a covariance. It is NaN where that is not positive definite."""

    blocks: Blocks
    covariance: Expr

    @property
    def factor(self) -> Expr:
        return Triangular("cholesky", self.blocks, self.covariance)

    def times(self, vector: Expr, *, transposed: bool = False) -> Expr:
        return Triangular("upper_times" if transposed else "lower_times", self.blocks, self.factor, vector)

    def solve(self, vector: Expr, *, transposed: bool = False) -> Expr:
        return Triangular("upper_solve" if transposed else "lower_solve", self.blocks, self.factor, vector)

    def precisions(self) -> Expr:
        """The diagonal of the covariance's inverse."""
        return Triangular("precisions", self.blocks, self.factor)

    def log_determinant(self) -> Expr:
        """Of L, which is half that of the covariance."""
        return total(call("log", take(self.factor, self.blocks.diagonal)), self.blocks.elements)

    @classmethod
    def applied_in(cls, node: Expr) -> tuple[Root, Expr] | None:
        """The root and the vector, if the node is the one times the other."""
        if not (isinstance(node, Triangular) and node.function == "lower_times"):
            return None
        factor, vector = node.children
        return (cls(node.blocks, factor.children[0]), vector) if isinstance(factor, Triangular) else None


def _spread(expr: Expr, dim: Dim) -> Expr:
    assert expr.dim in (None, dim)
    return expr if expr.dim else expr * Data("ones", np.ones(dim.size), dim)


def _computed(function: str, blocks: Blocks, *operands: Array) -> Array:
    def shaped(values: Array, columns: int) -> Array:
        return values.reshape(*values.shape[:-1], -1, blocks.size, columns)

    def vectors(values: Array) -> Array:
        """Those that share a block are the columns of one matrix."""
        return shaped(values, 1).swapaxes(-1, -3) if blocks.shared else shaped(values, 1)

    if function == "outer":  # its upper triangle is never used
        found = vectors(operands[0]) @ vectors(operands[1]).mT
    elif function == "cholesky":
        found = cholesky(shaped(operands[0], blocks.size))
    elif function == "precisions":
        found = (solved(shaped(operands[0], blocks.size), np.eye(blocks.size)) ** 2).sum(axis=-2, keepdims=True)
        found = found.repeat(blocks.count if blocks.shared else 1, axis=-3)
    elif function == "cholesky_slope":
        found = _cholesky_slope(*(shaped(operand, blocks.size) for operand in operands))
    else:
        lower, right, transposed = shaped(operands[0], blocks.size), vectors(operands[1]), "upper" in function
        found = solved(lower, right, transposed) if "solve" in function else (lower.mT if transposed else lower) @ right
        found = found.swapaxes(-1, -3) if blocks.shared else found
    return found.reshape(*found.shape[:-3], -1)


def cholesky(matrices: Array) -> Array:
    """NumPy gives up on a whole batch at one bad matrix, so then each is taken alone."""
    from scipy.linalg import lapack

    if matrices.shape[-1] < 32:  # for larger ones, LAPACK by itself is quicker than NumPy's copies
        with suppress(np.linalg.LinAlgError):
            return np.linalg.cholesky(matrices)
    found = np.array(matrices, np.float64, order="C")
    for matrix in found.reshape(-1, *found.shape[-2:]):
        if lapack.dpotrf(matrix.T, overwrite_a=True)[1]:
            matrix[:] = np.nan
    return found


def solved(lower: Array, right: Array, transposed: bool = False) -> Array:
    """L^-1 B, or L'^-1 B, by the shorter of two loops: over the matrices, or over their rows."""
    from scipy.linalg import blas

    batch, size = np.broadcast_shapes(lower.shape[:-2], right.shape[:-2]), lower.shape[-1]
    found = np.array(np.broadcast_to(right, (*batch, *right.shape[-2:])), np.float64, order="C")
    if math.prod(batch) <= 4 * size:
        lower = np.broadcast_to(lower, (*batch, size, size))
        for at in np.ndindex(batch):  # in Fortran's order every array is its own transpose
            found[at] = blas.dtrsm(1.0, lower[at].T, found[at].T, side=1, trans_a=transposed, overwrite_b=True).T
        return found
    matrix, rows = (lower.mT[..., ::-1, ::-1], found[..., ::-1, :]) if transposed else (lower, found)
    for row in range(size):
        rows[..., row, :] -= (matrix[..., row : row + 1, :row] @ rows[..., :row, :])[..., 0, :]
        rows[..., row, :] /= matrix[..., row, row, None]
    return found


def _cholesky_slope(lower: Array, up: Array) -> Array:
    """L'^-1 P L^-1, where P is the lower triangle of L' `up` with its diagonal halved. A covariance's changes are
    symmetric, so its transpose serves as well."""
    size = lower.shape[-1]
    inner = (lower.mT @ up) * (np.tri(size) - np.eye(size) / 2)
    return solved(lower, solved(lower, inner, transposed=True).mT, transposed=True)
