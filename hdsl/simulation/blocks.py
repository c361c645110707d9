"""Narrow expressions to a few elements at a time, so that memory does not grow with the rows or the levels."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hdsl.arrays import Bools, Ints
from hdsl.expr import Apply, Dim, Expr, Index, Take, Tape, Var, compose, evaluate, restrict, walk
from hdsl.expr.build import rebuild
from hdsl.expr.functions import WHOLE_VECTOR

BLOCK_VALUES = 400_000


def slices(count: int, width: int) -> Iterator[slice]:
    """`count` things of `width` values each, in runs of a bounded size."""
    step = max(1, BLOCK_VALUES // width)
    return (slice(start, min(count, start + step)) for start in range(0, count, step))


def spaced(count: int, most: int) -> Ints:
    """Up to `most` positions, evenly spaced."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)


@dataclass(frozen=True, eq=False)
class Leaf:
    """An unknown, or a value made from many elements, as a block reads it. With no `positions`, all of it."""

    node: Expr
    positions: Ints | None


class Block:
    """Expressions at some elements of `dim`, rewritten as elementwise functions of their leaves."""

    def __init__(self, exprs: Sequence[Expr], dim: Dim | None, positions: Ints | None = None) -> None:
        whole = dim or Dim("scalar", 1)
        positions = np.arange(whole.size) if positions is None else positions
        self.size = len(positions)
        self.leaves: dict[str, Leaf] = {}
        self._done: dict[tuple[Expr, Index | None], Expr] = {}
        index = Index("block", positions, Dim("block", self.size), whole)
        self.exprs = [self._narrowed(expr, index if expr.dim is whole else None) for expr in exprs]

    def _narrowed(self, root: Expr, index: Index | None) -> Expr:
        def is_elementwise(node: Expr) -> bool:
            return bool(
                index and node.vars and node.dim and isinstance(node, Apply) and node.function not in WHOLE_VECTOR
            )

        for node in walk([root], is_elementwise):
            if (node, index) in self._done:
                continue
            own = index if node.dim else None
            if not node.vars:
                found = restrict(node, own) if own else node
            elif is_elementwise(node):
                found = rebuild(node, [self._done[child, index] for child in node.children])
            elif own and isinstance(node, Take):
                found = self._narrowed(node.source, compose(node.index, own))
            else:
                found = Var(f"leaf{len(self.leaves)}", own.dim if own else node.dim)
                self.leaves[found.name] = Leaf(node, own.values if own else None)
            self._done[node, index] = found
        return self._done[root, index]

    def reading(self, name: str) -> dict[str, Ints]:
        """The leaves that are elements of this unknown, with their positions in it."""
        return {
            key: leaf.positions
            for key, leaf in self.leaves.items()
            if isinstance(leaf.node, Var) and leaf.node.name == name and leaf.positions is not None
        }

    @cached_property
    def needs(self) -> dict[str, Bools]:
        """For each leaf, the elements at which it counts, given the choices that the data settle."""
        found = dict.fromkeys(self.exprs, np.ones(self.size, bool))
        for node in reversed(walk(self.exprs, lambda node: node.vars)):
            masks = [found[node]] * len(node.children) if node.vars else []
            if masks and isinstance(node, Apply) and node.function == "if_else" and not node.children[0].vars:
                holds = evaluate(node.children[0]) != 0
                masks[1:] = masks[0] & holds, masks[0] & ~holds
            for child, mask in zip(node.children, masks, strict=False):
                found[child] = found[child] | mask if child in found else mask
        return defaultdict(
            lambda: np.zeros(self.size, bool), {v.name: m for v, m in found.items() if isinstance(v, Var)}
        )

    @cached_property
    def tape(self) -> Tape:
        return Tape(self.exprs)
