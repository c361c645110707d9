"""How the evaluator gathers, sums and multiplies a batch, and the common compound steps that it takes at once."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from hdsl.arrays import Array, Ints
from hdsl.expr.nodes import Dim, Index, Matrix

SPARSE_AFTER, SPARSE_FROM = 10, 5000  # uses and elements
LONG_RUNS = 24  # elements, from which copying or summing a run beats visiting each
FACTORS = 100  # of at most 2 each, so that no product overflows
MODERATE = 80  # an exponent that single precision holds


class _SumBy:
    """Sums by position for a whole batch at once. Used often enough on one shape, it becomes a sparse product."""

    def __init__(self, index: Index, dtype: type) -> None:
        self.positions, self.size, self.dtype = index.values, index.into.size, dtype
        self.flat, self.uses = self.positions, 0
        self.matrix: Any = None

    def __call__(self, values: Array) -> Any:
        shape, flat, matrix = (*values.shape[:-1], self.size), self.flat, self.matrix
        if matrix is not None and matrix.shape[1] == values.size:
            return (matrix @ values.ravel()).reshape(shape)
        batch = values.size // max(1, self.positions.size)
        if flat.size != values.size:
            flat = self.flat = (self.positions + self.size * np.arange(batch)[:, None]).ravel()
            self.uses = 0
        self.uses += 1
        # In single precision the two ways round differently, so the choice must not depend on earlier uses.
        if flat.size >= SPARSE_FROM and (self.uses == SPARSE_AFTER or self.dtype is np.float32):
            from scipy import sparse

            places = (flat.astype(np.int32), np.arange(flat.size, dtype=np.int32))
            self.matrix = sparse.csr_array((np.ones(flat.size, self.dtype), places), (batch * self.size, flat.size))
            return self(values)
        return np.bincount(flat, values.ravel(), batch * self.size).reshape(shape).astype(self.dtype, copy=False)


def _in_runs(index: Index) -> tuple[Ints, Index] | None:
    """Where each run of equal positions starts, and its position. None unless the runs are long, as in sorted rows."""
    if index.values.size < LONG_RUNS * LONG_RUNS:
        return None
    if "runs" not in index.derived:
        starts = np.flatnonzero(np.diff(index.values, prepend=-2))
        short = Index(index.name, index.values[starts], Dim("run", len(starts)), index.into)
        index.derived["runs"] = (starts, short) if len(starts) * LONG_RUNS <= index.values.size else None
    runs: tuple[Ints, Index] | None = index.derived["runs"]
    return runs


def gather(index: Index) -> Callable[[Array], Any]:
    if runs := _in_runs(index):
        positions, lengths = runs[1].values, np.diff(runs[0], append=index.values.size)
        return lambda values: values.take(positions, axis=-1, mode="wrap").repeat(lengths, axis=-1)
    positions = np.atleast_1d(index.values)
    return lambda values: values.take(positions, axis=-1, mode="wrap")


def sum_by(index: Index, dtype: type) -> Callable[[Array], Any]:
    if runs := _in_runs(index):
        starts, by_run = runs[0], _SumBy(runs[1], dtype)
        return lambda values: by_run(np.add.reduceat(values, starts, axis=-1))
    return _SumBy(index, dtype)


def times(matrix: Matrix, dtype: type) -> Callable[[Array], Any]:
    """A matrix times each vector of a batch."""
    values = matrix.values.astype(dtype, copy=False)
    if not matrix.is_sparse:
        transposed = values.T
        return lambda vectors: vectors @ transposed

    def product(vectors: Array) -> Any:
        flat = vectors.reshape(math.prod(vectors.shape[:-1]), vectors.shape[-1])
        return np.ascontiguousarray((values @ flat.T).T).reshape(*vectors.shape[:-1], matrix.dim.size)

    return product


def extreme(how: str, index: Index | None, values: Array) -> Any:
    pick = np.minimum if how == "min" else np.maximum
    if index is None:
        return pick.reduce(values, axis=-1, keepdims=True)
    found = np.full((*values.shape[:-1], index.into.size), np.inf if how == "min" else -np.inf)
    pick.at(found.T, index.values, values.T)
    return found


def dot(a: Array, b: Array) -> Any:
    if a.ndim == 1 or b.ndim == 1:
        return a @ b[:, None] if b.ndim == 1 else b @ a[:, None]
    return np.vecdot(a, b)[..., None]


def sum_less_softplus(a: Array, x: Array) -> Any:
    """The sum of a - softplus(x), as in a logistic regression. One logarithm serves a whole run of elements."""
    factors = np.abs(x)
    np.exp(np.negative(factors, out=factors), out=factors)
    factors += 1
    products = np.multiply.reduceat(factors, np.arange(0, x.shape[-1], FACTORS), axis=-1)
    return (a - np.maximum(x, 0, out=factors)).sum(axis=-1, keepdims=True) - np.log(products).sum(
        axis=-1, keepdims=True
    )


def sum_log_sum_exp(top: Array, *others: Array) -> Any:
    """The sum of log(exp(a) + exp(b) + ...), as in a mixture. The largest term needs no exponential."""
    lesser = []
    for term in others:
        lesser.append(np.minimum(top, term))
        top = np.maximum(top, term)
    factors: Any = 1
    for term in lesser:
        gaps = term - top
        factors = np.add(np.exp(gaps, out=gaps), factors, out=gaps)
    run = int(FACTORS / math.log2(1 + len(others)))
    products, tops = np.multiply.reduceat(factors, np.arange(0, top.shape[-1], run), axis=-1), top.sum(axis=-1)
    return np.where(np.isinf(tops), tops, tops + np.log(products).sum(axis=-1))[..., None]


def rough_log_add_exp(a: Array, b: Array) -> Any:
    """NumPy's own is no quicker in single precision."""
    top = np.maximum(a, b)
    return top + np.log(1 + np.exp(np.minimum(a, b) - top))


class Logits:
    """Logits that are a sum of effects, as in a Rasch model. Their exponentials are computed by level, not by row.

    Each term has a sign, and an index unless it is a scalar. The methods take the values that the terms read.
    """

    def __init__(self, terms: Sequence[tuple[int, Index | None]]) -> None:
        self.signs, self.indices = [sign for sign, _ in terms], [index for _, index in terms]
        self.gathers = [gather(index) if index else np.asarray for index in self.indices]

    def _joined(self, join: np.ufunc, parts: Sequence[Array]) -> Any:
        return reduce(join, (own(part) for own, part in zip(self.gathers, parts, strict=True)))

    def _signed(self, values: Sequence[Array]) -> tuple[list[Array], float]:
        """The terms by level, and a bound on the logits."""
        parts = [sign * value for sign, value in zip(self.signs, values, strict=True)]
        return parts, sum(float(np.abs(part).max(initial=0)) for part in parts)

    def inv_logit(self, *values: Array) -> Any:
        parts, bound = self._signed(values)
        if bound < MODERATE:
            odds = self._joined(np.multiply, [np.exp(-part) for part in parts])
        else:
            odds = np.exp(-self._joined(np.add, parts))
        odds += 1
        return np.divide(1, odds, out=odds)

    def log_likelihood(self, successes: Array, *values: Array) -> Any:
        """The sum of y x - softplus(x), for known y."""
        parts, bound = self._signed(values)
        if not bound < MODERATE:
            logits = self._joined(np.add, parts)
            return sum_less_softplus(successes * logits, logits)
        factors = self._joined(np.multiply, [np.exp(part) for part in parts])
        factors += 1
        run = int(np.log(np.finfo(factors.dtype).max) / (bound + 1))
        whole = factors.shape[-1] // run * run
        products = factors[..., :whole].reshape(*factors.shape[:-1], run, whole // run).prod(axis=-2)
        found = -np.log(np.concatenate([products, factors[..., whole:]], axis=-1)).sum(axis=-1, keepdims=True)
        for index, part in zip(self.indices, parts, strict=True):
            counts = np.bincount(index.values, successes, index.into.size) if index else successes.sum(keepdims=True)
            found += dot(np.atleast_1d(part), counts)
        return found
