"""The one evaluator. A batch of points goes in the leading axes: scalars are (..., 1) and vectors (..., size)."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from hdsl.arrays import Array, Floats, Ints
from hdsl.expr.functions import FUNCTIONS
from hdsl.expr.nodes import Apply, Const, Data, Dim, Expr, Index, Matrix, Operation, Product, Reduce, Take, Var, walk

SPARSE_AFTER, SPARSE_FROM = 10, 5000  # uses and elements
LONG_RUNS = 24  # elements, from which copying or summing a run beats visiting each
IN_PLACE = 200  # elements of a vector, from which it is worth writing over a spent one
FACTORS = 100  # of at most 2 each, so that no product overflows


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


def _take(index: Index) -> Callable[[Array], Any]:
    if runs := _in_runs(index):
        positions, lengths = runs[1].values, np.diff(runs[0], append=index.values.size)
        return lambda values: values.take(positions, axis=-1, mode="wrap").repeat(lengths, axis=-1)
    positions = np.atleast_1d(index.values)
    return lambda values: values.take(positions, axis=-1, mode="wrap")


def _sum_by(index: Index, dtype: type) -> Callable[[Array], Any]:
    if runs := _in_runs(index):
        starts, by_run = runs[0], _SumBy(runs[1], dtype)
        return lambda values: by_run(np.add.reduceat(values, starts, axis=-1))
    return _SumBy(index, dtype)


def _times(matrix: Matrix, dtype: type) -> Callable[[Array], Any]:
    """A matrix times each vector of a batch."""
    values = matrix.values.astype(dtype, copy=False)
    if not matrix.is_sparse:
        transposed = values.T
        return lambda vectors: vectors @ transposed

    def product(vectors: Array) -> Any:
        flat = vectors.reshape(math.prod(vectors.shape[:-1]), vectors.shape[-1])
        return np.ascontiguousarray((values @ flat.T).T).reshape(*vectors.shape[:-1], matrix.dim.size)

    return product


def _extreme(how: str, index: Index | None, values: Array) -> Any:
    pick = np.minimum if how == "min" else np.maximum
    if index is None:
        return pick.reduce(values, axis=-1, keepdims=True)
    found = np.full((*values.shape[:-1], index.into.size), np.inf if how == "min" else -np.inf)
    pick.at(found.T, index.values, values.T)
    return found


def _dot(a: Array, b: Array) -> Any:
    if a.ndim == 1 or b.ndim == 1:
        return a @ b[:, None] if b.ndim == 1 else b @ a[:, None]
    return np.vecdot(a, b)[..., None]


def _sum_less_softplus(a: Array, x: Array) -> Any:
    """The sum of a - softplus(x), as in a logistic regression. One logarithm serves a whole run of elements."""
    factors = np.abs(x)
    np.exp(np.negative(factors, out=factors), out=factors)
    factors += 1
    products = np.multiply.reduceat(factors, np.arange(0, x.shape[-1], FACTORS), axis=-1)
    return (a - np.maximum(x, 0, out=factors)).sum(axis=-1, keepdims=True) - np.log(products).sum(
        axis=-1, keepdims=True
    )


def _alternatives(node: Expr) -> list[Expr]:
    """The terms of which a vector is the log of the summed exponentials. One that is met again stays whole."""
    terms, pending, opened = [], [node], set()
    while pending:
        if getattr(part := pending.pop(), "function", "") == "log_add_exp" and part.dim and part not in opened:
            opened.add(part)
            pending += part.children
        else:
            terms.append(part)
    return terms


def _sum_log_sum_exp(top: Array, *others: Array) -> Any:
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


def _rough_log_add_exp(a: Array, b: Array) -> Any:
    """NumPy's own is no quicker in single precision."""
    top = np.maximum(a, b)
    return top + np.log(1 + np.exp(np.minimum(a, b) - top))


def _operation(node: Expr, dtype: type) -> tuple[Callable[..., Any], tuple[Expr, ...]]:
    """The function that computes a node, and the nodes that it reads."""
    if isinstance(node, Apply):
        function = FUNCTIONS[node.function]
        if dtype is np.float32 and node.function == "log_add_exp":
            return _rough_log_add_exp, node.children
        widens = dtype is np.float32 and not isinstance(function, np.ufunc)
        return partial(_narrowed, function) if widens else function, node.children
    if isinstance(node, Take):
        return _take(node.index), node.children
    if isinstance(node, Product):
        return _times(node.matrix, dtype), node.children
    if isinstance(node, Operation):
        return partial(_narrowed, node.kernel()) if dtype is np.float32 else node.kernel(), node.children
    assert isinstance(node, Reduce) and node.source.dim
    if node.how != "sum":
        return partial(_extreme, node.how, node.index), node.children
    if node.index:
        return _sum_by(node.index, dtype), node.children
    source = node.source
    if isinstance(source, Apply) and source.function in ("mul", "square") and all(c.dim for c in source.children):
        return _dot, (source.children[0], source.children[-1])
    if isinstance(source, Apply) and source.function == "sub" and node.source.dim.size > FACTORS:
        first, last = source.children
        if isinstance(last, Apply) and last.function == "softplus" and last.dim:
            return _sum_less_softplus, (first, last.children[0])
    if node.source.dim.size > FACTORS and len(terms := _alternatives(source)) > 1:
        return _sum_log_sum_exp, tuple(terms)
    if not node.vars:
        return partial(np.sum, axis=-1, keepdims=True), node.children
    ones: Array = np.ones((node.source.dim.size, 1), dtype)
    return lambda values: values @ ones, node.children


def _narrowed(function: Callable[..., Any], *operands: Array) -> Array:
    return np.asarray(function(*operands), np.float32)


def _fits(operand: Expr, node: Expr) -> bool:
    """Whether the operand is a long array of the tape's own making, with the node's shape for any batch."""
    is_own = bool(operand.children)
    return is_own and operand.vars == node.vars and operand.dim is not None and operand.dim.size >= IN_PLACE


def _over(function: np.ufunc, position: int) -> Callable[..., Any]:
    """The function, writing its result over one of its operands, so that fewer arrays share the cache."""
    return lambda *operands: function(*operands, out=operands[position])


class Tape:
    """Expressions prepared for many evaluations: known parts are computed once, and spent arrays are freed early."""

    def __init__(self, outputs: Iterable[Expr], *, single: bool = False, in_place: bool = False) -> None:
        """With `single`, inputs are in single precision, and the work if it may be. `in_place` needs one type."""
        outputs = list(outputs)
        nodes = walk(outputs)
        self._widens = single and any(isinstance(node, Operation) and node.needs_double for node in nodes if node.vars)
        single = single and not self._widens
        operations = {
            node: _operation(node, np.float32 if single and node.vars else np.float64)
            for node in nodes
            if node.children
        }
        last_reader: dict[Expr, Expr | None] = dict.fromkeys(outputs)
        for node in reversed(nodes):
            if node in last_reader and node.children:
                for operand in operations[node][1]:
                    last_reader.setdefault(operand, node)
        nodes = [node for node in nodes if node in last_reader]
        slots = {node: slot for slot, node in enumerate(nodes)}
        self._known: list[Any] = [None] * len(nodes)
        self._inputs = [(node.name, slots[node]) for node in nodes if isinstance(node, Var)]
        self._outputs = [slots[node] for node in outputs]
        self._steps: list[tuple[Callable[..., Any], int, list[int], list[int]]] = []
        self.width = max([1, *(node.dim.size for node in nodes if node.dim and node.vars)])
        self.cost = sum(node.dim.size if node.dim else 1 for node in nodes if node.vars)
        with np.errstate(all="ignore"):
            for slot, node in enumerate(nodes):
                if isinstance(node, Const | Data):
                    self._known[slot] = np.asarray(node.value) if isinstance(node, Const) else node.values
                elif node.children:
                    function, operands = operations[node]
                    reads = [slots[operand] for operand in operands]
                    spent = [slots[operand] for operand in operands if last_reader[operand] is node]
                    if node.vars:
                        if in_place and isinstance(function, np.ufunc):
                            spare = (
                                at for at, own in enumerate(operands) if last_reader[own] is node and _fits(own, node)
                            )
                            function = function if (at := next(spare, None)) is None else _over(function, at)
                        self._steps.append((function, slot, reads, spent))
                    else:
                        self._known[slot] = np.asarray(function(*(self._known[read] for read in reads)))
            if single:
                self._known = [None if known is None else known.astype(np.float32) for known in self._known]

    def __len__(self) -> int:
        return len(self._steps)

    def __call__(self, values: Mapping[str, Array]) -> list[Floats]:
        slots = self._known.copy()
        for name, slot in self._inputs:
            slots[slot] = values[name].astype(np.float64) if self._widens else values[name]
        with np.errstate(all="ignore"):
            for function, slot, reads, spent in self._steps:
                if len(reads) == 2:
                    slots[slot] = function(slots[reads[0]], slots[reads[1]])
                elif len(reads) == 1:
                    slots[slot] = function(slots[reads[0]])
                else:
                    slots[slot] = function(*[slots[read] for read in reads])
                for read in spent:
                    slots[read] = None
        return [slots[slot] for slot in self._outputs]


def evaluate(expr: Expr, values: Mapping[str, Array] | None = None) -> Floats:
    """One expression, once. A known scalar comes back with no axes."""
    if isinstance(expr, Data):
        return expr.values
    result = Tape([expr])(values or {})[0]
    return result.reshape(()) if expr.dim is None and not expr.vars else result


def fold(expr: Expr, name: str) -> Expr:
    """A known expression computed into one piece of data. Any other comes back as it is."""
    if expr.vars or not expr.children:
        return expr
    return Data(name, evaluate(expr), expr.dim)
