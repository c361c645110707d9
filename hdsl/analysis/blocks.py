"""Evaluate expressions for every draw and a few elements at a time, so that memory does not grow with the rows.

`Reader.leaf` is the one place where the questions read draws.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from hdsl.arrays import Floats, Ints
from hdsl.expr import Apply, Dim, Expr, Index, Take, Tape, Var, compose, restrict, walk
from hdsl.expr.build import rebuild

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
            return bool(index and node.vars and node.dim and isinstance(node, Apply) and node.function != "rank")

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
    def tape(self) -> Tape:
        return Tape(self.exprs)


class Draws(Protocol):
    """What the questions need of `ModelDraws`."""

    shape: tuple[int, int]

    def evaluate(self, expr: Expr, dim: Dim | None) -> Floats: ...


class Reader:
    """Draws with the chains laid end to end: every array is (draw, element). `most` thins them evenly."""

    def __init__(self, draws: Draws, most: int | None = None) -> None:
        self.draws, total = draws, draws.shape[0] * draws.shape[1]
        self.count = min(total, most or total)
        self._chosen = spaced(total, self.count)
        self._whole: dict[Expr, Floats] = {}

    def leaf(self, leaf: Leaf, among: slice = slice(None)) -> Floats:
        """A leaf's values, in some of the draws. NaN at a missing position."""
        node, positions, chosen = leaf.node, leaf.positions, self._chosen[among]
        if node not in self._whole:
            values = self.draws.evaluate(node, node.dim)
            self._whole[node] = values.reshape(-1, values.shape[-1])
        whole = self._whole[node]
        if positions is None:
            return whole[chosen]
        found = whole.take(positions, axis=1) if len(chosen) == len(whole) else whole[np.ix_(chosen, positions)]
        found[:, positions < 0] = np.nan
        return found

    def inputs(self, block: Block, among: slice = slice(None), given: Mapping[str, Floats] = {}) -> dict[str, Floats]:
        """The values of a block's leaves, except for those that are `given`."""
        return {key: given[key] if key in given else self.leaf(leaf, among) for key, leaf in block.leaves.items()}

    def at(self, expr: Expr, dim: Dim | None, positions: Ints | None = None) -> Floats:
        block = Block([expr], dim, positions)
        return np.broadcast_to(block.tape(self.inputs(block))[0], (self.count, block.size))

    def runs(self, expr: Expr, dim: Dim | None) -> Iterator[tuple[slice, Floats]]:
        """The expression, a run of elements at a time."""
        for run in slices(dim.size if dim else 1, self.count):
            yield run, self.at(expr, dim, np.arange(run.start, run.stop))

    def by_chain(self, values: Floats) -> Floats:
        """Unthinned values, shaped (chain, draw, element)."""
        return values.reshape(*self.draws.shape, -1)
