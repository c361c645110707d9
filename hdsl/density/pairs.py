"""Which elements of an unknown each element of a term reads, where that is no more than two."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from hdsl.arrays import Bools, Ints
from hdsl.expr import Apply, Expr, Index, Reduce, Take, Var, evaluate, walk
from hdsl.expr.chains import ChainSum

_NONE = np.iinfo(np.intp).max


class TangledError(Exception):
    """Some element reads more than two."""


class Pairs(NamedTuple):
    """The least and the greatest position that is read. Where none is, `high` is -1."""

    low: Ints
    high: Ints

    @property
    def are_two(self) -> Bools:
        return self.low < self.high

    def require_only(self, other: Pairs) -> None:
        """That they hold all of the other's positions."""
        for part in other:
            if ((other.high >= 0) & (part != self.low) & (part != self.high)).any():
                raise TangledError


def pairs_read(term: Expr, var: Var) -> Pairs:
    found: dict[Expr, Pairs] = {}
    for node in walk([term], lambda node: var.name in node.vars):
        if var.name not in node.vars:
            continue
        if node.dim is None:
            raise TangledError
        parts = [found[child] for child in node.children if child in found]
        if isinstance(node, Var):
            found[node] = Pairs(np.arange(node.dim.size), np.arange(node.dim.size))
        elif isinstance(node, Take):
            found[node] = Pairs(*(part[node.index.values] for part in parts[0]))
        elif isinstance(node, Reduce) and node.how == "sum" and node.index:
            found[node] = _gathered(parts[0], node.index)
        elif isinstance(node, ChainSum):
            found[node] = _gathered(_joined(parts), node.series)
        elif isinstance(node, Apply):
            if node.function == "if_else" and not node.children[0].vars:
                holds = evaluate(node.children[0]) != 0
                branches = zip(node.children[1:], (holds, ~holds), strict=True)
                parts = [_only_where(chosen, found[child]) for child, chosen in branches if child in found]
            found[node] = _joined(parts)
        else:
            raise TangledError
    return found[term]


def _joined(parts: list[Pairs]) -> Pairs:
    found = Pairs(reduce(np.minimum, (part.low for part in parts)), reduce(np.maximum, (part.high for part in parts)))
    for part in parts:
        found.require_only(part)
    return found


def _gathered(read: Pairs, index: Index) -> Pairs:
    """For each position of an index, what the elements that point at it read."""
    low, high = np.full(index.into.size, _NONE), np.full(index.into.size, -1)
    np.minimum.at(low, index.values, read.low)
    np.maximum.at(high, index.values, read.high)
    Pairs(low[index.values], high[index.values]).require_only(read)
    return Pairs(low, high)


def _only_where(chosen: Bools, read: Pairs) -> Pairs:
    return Pairs(np.where(chosen, read.low, _NONE), np.where(chosen, read.high, -1))
