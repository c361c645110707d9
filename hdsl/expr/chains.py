"""Sums over every path of a chain of labels: the forward algorithm (Rabiner, 1989), as a tree of matrix products.

Step t has a matrix M[j, k]: the log weight of going from label j to label k, and of being at k. A series' sum is the
product of its matrices, with log-sum-exp for addition, so nothing underflows. Neighbours are multiplied in pairs, and
then pairs of those, which takes log T rounds of array operations (Hassan, Särkkä and García-Fernández, 2021). Going
back down the same tree gives each step's chances, or a draw of the whole path.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from hdsl.arrays import Array, Ints
from hdsl.expr.build import take, total
from hdsl.expr.nodes import Dim, Expr, Index, Operation

FLOOR = -1e30  # stands for the log of 0. Sums of it stay finite in single precision, and so keep their gradients.
TREE_VALUES = 2_000_000  # held at once, unless one point needs more


class _OverChain(Operation):
    """`series` has the series of each step, and the steps are in order.

    Its children are the log weights of each of K labels at a step, and then of the K * K moves into it, row by row.
    The moves into the first step of a series are not read.
    """

    series: Index

    def __new__(cls, series: Index, *children: Expr) -> Self:
        return cls._intern(series, *children)

    def over(self, children: Sequence[Expr]) -> Expr:
        return type(self)(self.series, *children)

    @property
    def count(self) -> int:
        return math.isqrt(len(self.children))


class ChainSum(_OverChain):
    """For each series, the log of the summed weights of all its paths."""

    function = "chain_sum"

    def _build(self, *key: Any) -> None:
        self.series, self.indices = key[0], key[:1]
        self._attach(self.series.into, *key[1:])

    def kernel(self) -> Callable[..., Array]:
        return partial(_in_parts, self.series, _Tree.sums)

    @property
    def chances(self) -> list[Expr]:
        """For each child, the chance of its label or move at each step."""
        whole = _Chances(self.series, *self.children)
        return [take(whole, block) for block in _blocks(self.series, len(self.children))]

    def adjoint(self, position: int, up: Expr) -> Expr:
        share = take(up, self.series) * self.chances[position]
        return share if self.children[position].dim else total(share, self.series.dim)


class _Chances(_OverChain):
    """The chance of each label and each move at every step, laid end to end. That is the gradient of the sum."""

    function = "chain_chances"

    def _build(self, *key: Any) -> None:
        self.series = key[0]
        self._attach(_blocks(self.series, len(key) - 1)[0].into, *key[1:])

    def kernel(self) -> Callable[..., Array]:
        return partial(_in_parts, self.series, _Tree.chances)


def draw_paths(series: Index, rng: np.random.Generator, shape: tuple[int, ...], *children: Array) -> Array:
    """Each step's label, counted from 0, with whole paths in proportion to their weights."""
    first = np.broadcast_to(children[0], shape)
    return _in_parts(series, partial(_Tree.paths, rng=rng), first, *children[1:])


def _blocks(series: Index, count: int) -> list[Index]:
    if (key := ("blocks", count)) not in series.derived:
        size = series.values.size
        whole = Dim("chance", count * size)
        series.derived.setdefault(
            key, [Index("at", at * size + np.arange(size), series.dim, whole) for at in range(count)]
        )
    found: list[Index] = series.derived[key]
    return found


class _Round(NamedTuple):
    """Stretches of steps become half as many. One that is left over at the end of its series goes on as it is."""

    kept: Ints  # where each new stretch begins among the old
    joined: Ints  # the new stretches that are made of two
    left: Ints  # and the first of those two


def _rounds(series: Index) -> list[_Round]:
    if "rounds" not in series.derived:
        found, owners = [], series.values
        while len(owners) > series.into.size:
            kept = np.flatnonzero((np.arange(len(owners)) - np.searchsorted(owners, owners)) % 2 == 0)
            joined = np.flatnonzero(np.diff(kept, append=len(owners)) == 2)
            found.append(_Round(kept, joined, kept[joined]))
            owners = owners[kept]
        series.derived["rounds"] = found
    rounds: list[_Round] = series.derived["rounds"]
    return rounds


def _in_parts(series: Index, read: Callable[[_Tree], Array], *children: Array) -> Array:
    """A bounded number of points at a time."""
    size, count = series.values.size, math.isqrt(len(children))
    batch = np.broadcast_shapes((size,), *(child.shape for child in children))[:-1]
    points, step = math.prod(batch), max(1, TREE_VALUES // (count**3 * size))
    flat = [np.broadcast_to(c, (*batch, c.shape[-1] if c.ndim else 1)).reshape(points, -1) for c in children]
    parts = [read(_Tree(series, [child[at : at + step].T for child in flat])).T for at in range(0, points, step)]
    return np.ascontiguousarray(np.concatenate(parts)).reshape(*batch, -1)


def _shares(logs: Array) -> tuple[Array, Array]:
    """Along the first axis, each term's share, written over the logs, and the log of their sum."""
    highest = logs.max(axis=0)
    logs -= highest
    sums = np.exp(logs, out=logs).sum(axis=0)
    logs /= sums
    return logs, highest + np.log(sums)


class _Tree:
    """Arrays end in (stretch, point). A stretch's matrix goes from the label before it to its last label."""

    def __init__(self, series: Index, children: Sequence[Array]) -> None:
        self.rounds, self.count = _rounds(series), (count := math.isqrt(len(children)))
        self.firsts = np.flatnonzero(np.diff(series.values, prepend=-1))
        matrices = np.empty((count, count, series.values.size, children[0].shape[-1]), np.result_type(*children))
        for label in range(count):
            own = np.ascontiguousarray(children[label])
            for before in range(count):
                np.add(own, children[count * (before + 1) + label], out=matrices[before, label])
            matrices[:, label, self.firsts] = np.broadcast_to(own, matrices.shape[2:])[self.firsts]
        np.fmax(matrices, FLOOR, out=matrices)  # which takes an undefined weight for 0
        self.middles = []  # in each round, the chances of the label between two stretches, given those at their ends
        for kept, joined, left in self.rounds:
            first, second = matrices.take(left, axis=2), matrices.take(left + 1, axis=2)
            middle, products = _shares(np.add(first.swapaxes(0, 1)[:, :, None], second[:, None], order="C"))
            self.middles.append(middle)
            if len(joined) == len(kept):
                matrices = products
            else:
                matrices = matrices.take(kept, axis=2)
                matrices[:, :, joined] = products
        self.lasts, self.totals = _shares(matrices[0].copy())

    def _downwards(self) -> Iterator[tuple[_Round, Array]]:
        return zip(reversed(self.rounds), reversed(self.middles), strict=True)

    def sums(self) -> Array:
        return np.where(self.totals > FLOOR / 2, self.totals, -np.inf)

    def chances(self) -> Array:
        count, ends = self.count, np.zeros((self.count, *self.lasts.shape), self.lasts.dtype)
        ends[0] = self.lasts
        for (kept, joined, left), middle in self._downwards():
            middle *= ends.take(joined, axis=2)
            finer = np.empty((count, count, len(kept) + len(joined), ends.shape[-1]), ends.dtype)
            finer[:, :, kept] = ends
            finer[:, :, left], finer[:, :, left + 1] = middle.sum(axis=2).swapaxes(0, 1), middle.sum(axis=1)
            ends = finer
        labels = ends.sum(axis=0)
        ends[:, :, self.firsts] = 0
        return np.concatenate([labels, *ends]).reshape(-1, ends.shape[-1])

    def paths(self, rng: np.random.Generator) -> Array:
        def drawn(chances: Array) -> Any:
            sums = chances.cumsum(axis=0)
            return (sums[:-1] <= rng.random(sums.shape[1:]) * sums[-1]).sum(axis=0)

        lasts = drawn(self.lasts)
        for (kept, joined, left), middle in self._downwards():
            # Before a series' first stretch, any label will do: the rows of its matrix are equal.
            stretches, points = np.ix_(range(len(joined)), range(lasts.shape[1]))
            between = drawn(middle[:, lasts[joined - 1], lasts[joined], stretches, points])
            lasts = lasts.repeat(np.diff(kept, append=len(kept) + len(joined)), axis=0)
            lasts[left] = between
        found: Array = lasts
        return found
