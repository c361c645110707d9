"""Known values in a form that JAGS reads rightly.

JAGS refuses an undefined constant even where `ifelse` leaves it unused. It also takes constants within about 4e-15 of
each other to be the same, however small they are, so `b * x[i]` is one node for all of a column in units of 1e-18.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from hdsl.codegen import fold_known
from hdsl.expr import Apply, Data, Dim, Expr, Index, Product, Var, call, evaluate, sum_by, take, transform, walk
from hdsl.expr.build import map_known
from hdsl.ir import suffixed

TINY = 1e-7  # above this, merging two constants changes only the last digits that matter
CONFUSED = 1e-14
UNFIXED = Var(suffixed("unfixed", ""), None, 0, 1)  # a dummy unknown: what depends on it is no constant to JAGS


def with_safe_constants(roots: Sequence[Expr], *, readable: bool) -> dict[Expr, Expr]:
    """Each node that the roots reach, with its known parts computed beforehand unless they are to be read."""
    folded = fold_known(roots) if readable else fold_known(roots, keep=())
    folded = dict(zip(folded, transform(folded.values(), _entry_by_entry), strict=True))
    known = [node for node in walk(folded.values(), lambda node: node.vars) if not node.vars]
    exprs = _replaced(list(folded.values()), {node: _as_data(node) for node in known if not _is_ordinary(node)})
    applied = [node for node in walk(exprs) if isinstance(node, Apply) and node.vars]
    operands = list(dict.fromkeys(child for node in applied for child in node.children if not child.vars))
    return dict(zip(folded, _replaced(exprs, {node: _unfixed(node) for node in _confusable(operands)}), strict=True))


def _entry_by_entry(node: Expr) -> Expr:
    """JAGS has no sparse matrices, and would confuse rows of tiny numbers, so those products become sums by row."""
    if not isinstance(node, Product):
        return node
    matrix = node.matrix
    rows, columns = matrix.values.nonzero()
    values = matrix.values[rows, columns] if len(rows) else np.empty(0)
    if not matrix.is_sparse and (np.abs(values) > TINY).all():
        return node
    dim = Dim(f"{matrix.name}_entry", len(rows))
    read = take(node.source, Index(f"{matrix.name}_column", columns, dim, matrix.into))
    return sum_by(Data(matrix.name, values, dim) * read, Index(matrix.name, rows, dim, matrix.dim))


def _replaced(roots: list[Expr], changes: Mapping[Expr, Expr]) -> list[Expr]:
    done = map_known(roots, lambda node: changes.get(node, node))
    return [done[root] for root in roots]


def _is_ordinary(known: Expr) -> bool:
    if not known.children:
        return not np.isnan(evaluate(known)).any()
    sizes = (np.abs(evaluate(part)) for part in walk([known]))
    return all((np.isfinite(size) & ((size == 0) | (size > TINY))).all() for size in sizes)


def _name(known: Expr) -> str:
    return next((part.name for part in walk([known]) if isinstance(part, Data)), "constant")


def _as_data(known: Expr) -> Expr:
    """A gap is never used, or the density would be undefined, so it can take a neighbour's value."""
    values = evaluate(known)
    present = values[~np.isnan(values)]
    return Data(_name(known), np.where(np.isnan(values), present[0] if present.size else 1, values), known.dim)


def _confusable(operands: Sequence[Expr]) -> list[Expr]:
    values = [np.ravel(evaluate(operand)) for operand in operands]
    small = np.unique(np.concatenate([[], *(part[np.abs(part) < TINY] for part in values)]))
    gaps = np.diff(small)
    close = np.flatnonzero((gaps < CONFUSED) & (gaps > TINY * np.abs(small[1:])))
    risky = np.setdiff1d(np.concatenate([small[close], small[close + 1]]), [0])
    return [operand for operand, part in zip(operands, values, strict=True) if np.isin(part, risky).any()]


def _unfixed(known: Expr) -> Expr:
    mantissa, exponent = np.frexp(evaluate(known))
    power = Data(f"{_name(known)}_exponent", exponent, known.dim) * call("le", UNFIXED, 2)
    return Data(f"{_name(known)}_mantissa", mantissa, known.dim) * call("pow", 2, power)
