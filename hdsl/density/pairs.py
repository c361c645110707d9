"""Which elements of an unknown each element of a term reads, where that is no more than two."""

from typing import NamedTuple

import numpy as np

from hdsl.arrays import Bools, Ints
from hdsl.expr import Apply, Expr, Reduce, Take, Var, evaluate, walk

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
            low, high = found[node] = Pairs(np.full(node.dim.size, _NONE), np.full(node.dim.size, -1))
            np.minimum.at(low, node.index.values, parts[0].low)
            np.maximum.at(high, node.index.values, parts[0].high)
            Pairs(low[node.index.values], high[node.index.values]).require_only(parts[0])
        elif isinstance(node, Apply):
            if node.function == "if_else" and not node.children[0].vars:
                holds = evaluate(node.children[0]) != 0
                branches = zip(node.children[1:], (holds, ~holds), strict=True)
                parts = [_only_where(chosen, found[child]) for child, chosen in branches if child in found]
            found[node] = Pairs(np.min([part.low for part in parts], 0), np.max([part.high for part in parts], 0))
            for part in parts:
                found[node].require_only(part)
        else:
            raise TangledError
    return found[term]


def _only_where(chosen: Bools, read: Pairs) -> Pairs:
    return Pairs(np.where(chosen, read.low, _NONE), np.where(chosen, read.high, -1))
