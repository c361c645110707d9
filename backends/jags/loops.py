"""Recursions and sums over chains as JAGS's own relations, in which an element of a node may read the one before."""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from hdsl.expr import Dim, Expr, Index, Operation, Take, Var, call, compose, restrict, take, transform
from hdsl.expr.chains import FLOOR, ChainSum
from hdsl.expr.recursion import Recursion
from hdsl.expr.series import Series
from hdsl.ir import suffixed

from .graph import Relation


def without_loops(roots: Sequence[Expr]) -> tuple[dict[Expr, Expr], list[Relation]]:
    """Each root with a variable for each such operation, and the relations that define those."""
    relations: list[Relation] = []

    def opened(node: Expr) -> Expr:
        if not (isinstance(node, Operation) and node.vars):
            return node
        name = suffixed(node.function, str(len(relations) + 1))
        if isinstance(node, ChainSum):
            return _forward(node, name, relations)
        assert isinstance(node, Recursion)
        whole = Var(name, node.dim)
        lags = [take(whole, block) for block in node.blocks]
        firsts, laters = _split(node.series)
        for block, first, step in zip(node.blocks, node.firsts, node.steps, strict=True):
            relations.extend(_defined(whole, block, firsts, restrict(first, firsts)))
            before = compose(node.series.earlier, laters)
            relations.extend(_defined(whole, block, laters, restrict(node.at(step, lags), before)))
        return whole

    return dict(zip(roots, transform(roots, opened), strict=True)), relations


def _split(series: Series) -> list[Index]:
    """The first element of each series, and the others."""
    parts = {"first": series.order.values[~series.follows], "later": series.order.values[series.follows]}
    return [Index(name, at, Dim(name, len(at)), series.dim) for name, at in parts.items()]


def _defined(var: Var, block: Index | None, some: Index, value: Expr) -> list[Relation]:
    return [Relation(Take(var, compose(block, some) if block else some), None, (value,))] if some.values.size else []


def _forward(node: ChainSum, name: str, relations: list[Relation]) -> Expr:
    """A variable for each label holds the log weight of all paths that end in it."""
    owners, count = node.series, node.count
    assert owners.dim
    series = Series.of(owners.dim, np.arange(owners.dim.size), np.diff(owners.values, prepend=-1) == 0)
    (firsts, laters), ahead = _split(series), [Var(f"{name}_{label + 1}", series.dim) for label in range(count)]
    tables, before = [call("max", child, FLOOR) for child in node.children], compose(series.earlier, laters)
    for label, var in enumerate(ahead):
        moves = tables[count + label :: count]
        into = _log_sum([take(own, before) + restrict(move, laters) for own, move in zip(ahead, moves, strict=True)])
        relations += _defined(var, None, firsts, restrict(tables[label], firsts))
        relations += _defined(var, None, laters, into + restrict(tables[label], laters))
    lasts = Index("last", np.append(series.starts[1:], series.dim.size) - 1, owners.into, series.dim)
    return _log_sum([take(var, lasts) for var in ahead])


def _log_sum(terms: Sequence[Expr]) -> Expr:
    return reduce(partial(call, "log_add_exp"), terms)
