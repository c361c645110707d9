"""The one evaluator. A batch of points goes in the leading axes: scalars are (..., 1) and vectors (..., size)."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from hdsl.arrays import Array, Floats
from hdsl.expr import kernels
from hdsl.expr.functions import FUNCTIONS
from hdsl.expr.nodes import Apply, Const, Data, Expr, Index, Operation, Product, Reduce, Take, Var, walk

IN_PLACE = 16  # elements of a vector, from which it is worth writing over a spent one
COMPOUND = 3  # plain steps that a compound one counts as, where it hides all of the longest vectors
LONG, MOST_TERMS = 1000, 8  # rows from which, and terms up to which, exponentials are computed by level

type Step = tuple[Expr, Callable[..., Any], tuple[Expr, ...], list[Expr]]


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


def _logits(node: Expr) -> tuple[kernels.Logits, tuple[Expr, ...]] | None:
    """A long sum of scalars and effects with few levels, and the nodes that it reads. None for anything else."""
    terms, pending = list[tuple[int, Index | None, Expr]](), [(1, node)]
    while pending and len(terms) + len(pending) <= MOST_TERMS:
        sign, part = pending.pop()
        if isinstance(part, Apply) and part.dim and part.function in ("add", "sub", "neg"):
            pending += [(sign, child) for child in part.children[:-1]]
            pending.append((sign if part.function == "add" else -sign, part.children[-1]))
        elif part.dim is None:
            terms.append((sign, None, part))
        elif isinstance(part, Take) and part.index.values.min(initial=0) >= 0:
            terms.append((sign, part.index, part.source))
        else:
            return None
    levels = sum(index.into.size for _, index, _ in terms if index)
    if pending or not node.dim or node.dim.size < max(LONG, 3 * levels):
        return None
    return kernels.Logits([term[:2] for term in terms]), tuple(term[2] for term in terms)


def _logistic(first: Expr, x: Expr) -> tuple[Callable[..., Any], tuple[Expr, ...]]:
    """For the sum of first - softplus(x)."""
    if isinstance(first, Apply) and first.function == "mul" and first.children[1] is x:
        y = first.children[0]
        if y.dim and not y.vars and (logits := _logits(x)):
            return logits[0].log_likelihood, (y, *logits[1])
    return kernels.sum_less_softplus, (first, x)


def _operation(node: Expr, dtype: type) -> tuple[Callable[..., Any], tuple[Expr, ...]]:
    """The function that computes a node, and the nodes that it reads."""
    if isinstance(node, Apply):
        function = FUNCTIONS[node.function]
        if dtype is np.float32 and node.function == "log_add_exp":
            return kernels.rough_log_add_exp, node.children
        if dtype is np.float32 and node.function == "inv_logit" and (logits := _logits(node.children[0])):
            return logits[0].inv_logit, logits[1]
        widens = dtype is np.float32 and not isinstance(function, np.ufunc)
        return partial(_narrowed, function) if widens else function, node.children
    if isinstance(node, Take):
        return kernels.gather(node.index), node.children
    if isinstance(node, Product):
        return kernels.times(node.matrix, dtype), node.children
    if isinstance(node, Operation):
        return partial(_narrowed, node.kernel()) if dtype is np.float32 else node.kernel(), node.children
    assert isinstance(node, Reduce) and node.source.dim
    if node.how != "sum":
        return partial(kernels.extreme, node.how, node.index), node.children
    if node.index:
        return kernels.sum_by(node.index, dtype), node.children
    source = node.source
    if isinstance(source, Apply) and source.function in ("mul", "square") and all(c.dim for c in source.children):
        return kernels.dot, (source.children[0], source.children[-1])
    if isinstance(source, Apply) and source.function == "sub" and node.source.dim.size > kernels.FACTORS:
        first, last = source.children
        if isinstance(last, Apply) and last.function == "softplus" and last.dim:
            return _logistic(first, last.children[0])
    if node.source.dim.size > kernels.FACTORS and len(terms := _alternatives(source)) > 1:
        return kernels.sum_log_sum_exp, tuple(terms)
    if not node.vars:
        return partial(np.sum, axis=-1, keepdims=True), node.children
    ones: Array = np.ones((node.source.dim.size, 1), dtype)
    return lambda values: values @ ones, node.children


def _narrowed(function: Callable[..., Any], *operands: Array) -> Array:
    return np.asarray(function(*operands), np.float32)


def _fits(operand: Expr, node: Expr) -> bool:
    """Whether the operand is an array of the tape's own making, with the node's shape for any batch."""
    return bool(operand.children) and operand.vars == node.vars and operand.dim is node.dim


def _over(function: np.ufunc, position: int) -> Callable[..., Any]:
    """The function, writing its result over one of its operands, so that fewer arrays share the cache."""
    return lambda *operands: function(*operands, out=operands[position])


def _needed(nodes: list[Expr], outputs: Iterable[Expr], dtype: type) -> list[Step]:
    """In order, the steps that the outputs need: a node, its function, its operands, and those that it reads last."""
    steps, read = [], set(outputs)
    for node in reversed(nodes):
        if node.children and node in read:
            function, operands = _operation(node, dtype if node.vars else np.float64)
            spent = [operand for operand in operands if operand not in read]
            read.update(spent)
            steps.append((node, function, operands, spent))
    return steps[::-1]


def _known_values(nodes: list[Expr], steps: list[Step]) -> dict[Expr, Array]:
    """Of the nodes that hold no unknown."""
    values: dict[Expr, Array] = {}
    for node in nodes:
        if not (node.vars or node.children):
            assert isinstance(node, Const | Data)
            values[node] = np.asarray(node.value) if isinstance(node, Const) else node.values
    with np.errstate(all="ignore"):
        for node, function, operands, _ in steps:
            if not node.vars:
                values[node] = np.asarray(function(*[values[operand] for operand in operands]))
    return values


class Tape:
    """Expressions prepared for many evaluations: known parts are computed once, and spent arrays are freed early."""

    def __init__(self, outputs: Iterable[Expr], *, single: bool = False, in_place: bool = False) -> None:
        """With `single`, inputs are in single precision, and the work if it may be. `in_place` needs one type."""
        outputs = list(outputs)
        nodes = walk(outputs)
        self._widens = single and any(isinstance(node, Operation) and node.needs_double for node in nodes if node.vars)
        single = single and not self._widens
        steps = _needed(nodes, outputs, np.float32 if single else np.float64)
        slots = {node: slot for slot, node in enumerate(nodes)}
        known = _known_values(nodes, steps)
        self._known: list[Any] = [known.get(node) for node in nodes]
        if single:
            self._known = [None if values is None else values.astype(np.float32) for values in self._known]
        inputs = [node for node in nodes if node.vars and isinstance(node, Var)]
        self._inputs = [(node.name, slots[node]) for node in inputs]
        self._outputs = [slots[node] for node in outputs]
        self._steps: list[tuple[Callable[..., Any], int, list[int], list[int]]] = []
        sizes = [node.dim.size if node.dim else 1 for node in inputs]
        for node, function, operands, spent in steps:
            if node.vars:
                sizes.append(node.dim.size if node.dim else 1)
                if in_place and sizes[-1] >= IN_PLACE and isinstance(function, np.ufunc):
                    spare = next((own for own in spent if _fits(own, node)), None)
                    function = function if spare is None else _over(function, operands.index(spare))
                self._steps.append(
                    (function, slots[node], [slots[own] for own in operands], [slots[own] for own in spent])
                )
        self.width = max([1, *(node.dim.size for node in nodes if node.dim and node.vars)])
        sums = (node for node in nodes if isinstance(node, Reduce) and node.index and node.vars)
        self._longest_sum = max((node.source.dim.size for node in sums if node.source.dim), default=0)
        self.cost = sum(sizes) + (COMPOUND * self.width if self.width > max(sizes, default=1) else 0)

    def suits_threads(self, points: int) -> bool:
        """For batches of this size. A long sum by level adapts to its use, so threads would change its rounding."""
        return self._longest_sum * points < kernels.SPARSE_FROM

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
    if expr.vars:
        return Tape([expr])(values or {})[0]
    nodes = walk([expr])
    result = _known_values(nodes, _needed(nodes, [expr], np.float64))[expr]
    return result if expr.dim else result.reshape(())


def fold(expr: Expr, name: str) -> Expr:
    """A known expression computed into one piece of data. Any other comes back as it is."""
    if expr.vars or not expr.children:
        return expr
    return Data(name, evaluate(expr), expr.dim)
