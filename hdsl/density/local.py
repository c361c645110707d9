"""The part of a log density that belongs to each element of an unknown, where the elements do not interact."""

import numpy as np

from hdsl.density.pairs import TangledError, pairs_read
from hdsl.expr import Expr, Index, Operation, Product, Reduce, Take, sum_by, sum_of, total, walk
from hdsl.expr.chains import ChainSum
from hdsl.ir import Program, Unknown


def _path(term: Expr, unknown: Unknown) -> tuple[bool, Index | None]:
    """Whether each element of the term reads just one element of the unknown, and through which index."""
    paths: dict[Expr, Index | None] = {}
    for node in walk([term], lambda node: unknown.name in node.vars):
        if unknown.name not in node.vars:
            continue
        found = [paths[child] for child in node.children if child in paths] or [None]
        first = found[0]
        same = all(p is first or (p and first and np.array_equal(p.values, first.values)) for p in found)
        if isinstance(node, Reduce) and first and node.index and node.dim is first.into:
            same, first = np.array_equal(node.index.values, first.values), None  # rows summed into the levels they read
        elif isinstance(node, Reduce | Product | Operation):
            same = False
        if not same or (isinstance(node, Take) and node.dim is None):
            return False, None
        if isinstance(node, Take):
            first = (
                Index(node.index.name, first.values[node.index.values], node.dim, first.into) if first else node.index
            )
        paths[node] = first
    return True, paths[term]


def _by_series(term: Expr, unknown: Unknown) -> tuple[bool, Index | None]:
    """As `_path`, for a chain that has been summed out. Each series may read a class of its own, or none."""
    assert unknown.dim
    try:
        read = pairs_read(term, unknown.var)
    except TangledError:
        return False, None
    return not read.are_two.any(), Index(unknown.dim.name, read.high.clip(0), term.dim, unknown.dim)


def local_log_density(program: Program, unknown: Unknown) -> Expr | None:
    """For each element, the terms that depend on it, its own law included. None if a term reads several elements."""
    terms = [unknown.log_density()]
    for statement in program.readers(unknown.name):
        term = statement.log_density()
        if unknown.dim is None:
            terms.append(total(term, statement.dim))
            continue
        is_summed = any(isinstance(node, ChainSum) for node in (term, *term.children))
        is_local, index = (_by_series if is_summed else _path)(term, unknown)
        if not is_local:
            return None
        terms.append(sum_by(term, index) if index else term)
    return sum_of(terms)
