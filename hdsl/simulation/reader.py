"""Read an expression over draws, whether the unknowns behind it are held or are drawn on demand."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Protocol

import numpy as np

from hdsl.arrays import Floats, Ints
from hdsl.distributions import Law
from hdsl.errors import UsageError
from hdsl.expr import Apply, Dim, Expr, Operation, Product, Reduce, Take, Tape, Var, evaluate, walk
from hdsl.expr.build import replace_parts
from hdsl.expr.functions import FUNCTIONS
from hdsl.expr.triangular import Root
from hdsl.simulation.blocks import Block, Leaf, slices, spaced
from hdsl.simulation.draw import draw_from
from hdsl.threads import for_each

MOST_LEVELS = 10_000  # above this, draws that can be made again are not held
MOST_VALUES = 250_000_000  # in one array
THINNED_VALUES, FEWEST_DRAWS = 100_000_000, 200
_REDUCERS = {"sum": (np.add, 0.0), "min": (np.minimum, np.inf), "max": (np.maximum, -np.inf)}
type Values = Mapping[str, Floats]  # for each unknown by name, shaped (chain, draw, size)

CHUNK_ELEMENTS = 60_000
CHUNKS_WORTH_THREADS = 4


class Deferred(Protocol):
    """An unknown whose draws are made when they are read, and are the same every time."""

    @property
    def size(self) -> int: ...

    def __call__(self, levels: Ints, chosen: Ints) -> Floats:
        """Some distinct levels in the chosen draws, shaped (draw, level)."""


@dataclass(eq=False)
class Draws:
    """The unknowns of a model: `values` are held, and the `deferred` are not."""

    values: Values
    shape: tuple[int, int]  # chains, and draws in each
    deferred: Mapping[str, Deferred] = field(default_factory=dict)
    processes: dict[Expr, Floats] = field(default_factory=dict)  # kept, since each draw of one takes a factorisation

    def evaluate(self, expr: Expr, dim: Dim | None) -> Floats:
        """All of an expression, shaped (chain, draw, size)."""
        if not expr.vars.isdisjoint(self.deferred):
            return Reader(self).whole(expr, dim).reshape(*self.shape, -1)
        shape = (*self.shape, dim.size if dim else 1)
        if isinstance(expr, Var):
            return self.values[expr.name]
        outermost = walk([expr], lambda node: node.vars and not isinstance(node, Operation))
        held = {node: Var(f"`{at}", node.dim) for at, node in enumerate(outermost) if Root.applied_in(node)}
        for node in held.keys() - self.processes.keys():
            self.processes[node] = in_chunks([node], self.values, (*self.shape, node.dim.size if node.dim else 1))
        values = {**self.values, **{var.name: self.processes[node] for node, var in held.items()}}
        return in_chunks([replace_parts(expr, held) if held else expr], values, shape)


def is_wide(dim: Dim | None) -> bool:
    return dim is not None and dim.size > MOST_LEVELS


def require_room(count: int, size: int) -> None:
    if count * size > MOST_VALUES:
        cause = f"{count:,} draws of {size:,} values at once would take more than {MOST_VALUES * 8e-9:g} GB"
        raise UsageError(cause, fix="ask for a summary, a sum or some of the levels, or fit with fewer draws")


@lru_cache(maxsize=4)
def scattered(count: int) -> Ints:
    """The draws in an order of which every beginning is evenly spread over them."""
    return np.argsort(np.arange(count) * 0.6180339887498949 % 1, kind="stable")


class Reader:
    """Draws with the chains laid end to end: every array is (draw, element).

    `most` thins them evenly, for work that needs all levels of a draw together. Such a reader holds the deferred
    unknowns that it reads, so it thins further where they are large. `chosen` names the draws instead.
    """

    def __init__(self, draws: Draws, most: int | None = None, chosen: Ints | None = None) -> None:
        self.draws, total = draws, draws.shape[0] * draws.shape[1]
        self._holds, self._every = bool(most and draws.deferred), False
        if chosen is not None:
            self.chosen = chosen
        elif most and draws.deferred:
            room = THINNED_VALUES // sum(source.size for source in draws.deferred.values())
            self.chosen = np.sort(scattered(total)[: min(most, max(FEWEST_DRAWS, room))])
        else:
            self.chosen = spaced(total, most or total)
            self._every = len(self.chosen) == total
        self.count = len(self.chosen)
        self._whole: dict[Expr, Floats] = {}

    def leaf(self, leaf: Leaf, among: slice = slice(None)) -> Floats:
        """A leaf's values, in some of the draws. NaN at a missing position."""
        node, positions = leaf.node, leaf.positions
        if positions is None:
            return self._all_of(node)[among].copy()
        if isinstance(node, Var) and node.name in self.draws.values and not self._every:
            found = self._flat(self.draws.values[node.name])[np.ix_(self.chosen[among], positions)]
        elif isinstance(node, Product):
            found = self._product(node, positions.clip(0), among)
        elif self._comes_in_parts(node):
            levels, back = np.unique(positions.clip(0), return_inverse=True)
            found = self._part_of(node, levels)[among].take(back, axis=1)
        else:
            found = self._all_of(node)[among].take(positions, axis=1)
        found[:, positions < 0] = np.nan
        return found

    def inputs(self, block: Block, among: slice = slice(None)) -> dict[str, Floats]:
        """The values of a block's leaves."""
        return {key: self.leaf(leaf, among) for key, leaf in block.leaves.items()}

    def at(self, expr: Expr, dim: Dim | None, positions: Ints | None = None) -> Floats:
        require_room(self.count, len(positions) if positions is not None else dim.size if dim else 1)
        block = Block([expr], dim, positions)
        return np.broadcast_to(block.tape(self.inputs(block))[0], (self.count, block.size))

    def runs(self, expr: Expr, dim: Dim | None, positions: Ints | None = None) -> Iterator[tuple[slice, Floats]]:
        """The expression, a run of its elements, or of these positions, at a time."""
        for run in slices(len(positions) if positions is not None else dim.size if dim else 1, self.count):
            yield run, self.at(expr, dim, np.arange(run.start, run.stop) if positions is None else positions[run])

    def whole(self, expr: Expr, dim: Dim | None) -> Floats:
        """Every element, in an array of the caller's own."""
        require_room(self.count, dim.size if dim else 1)
        found = np.empty((self.count, dim.size if dim else 1))
        for run, values in self.runs(expr, dim):
            found[:, run] = values
        return found

    def by_chain(self, values: Floats) -> Floats:
        """Unthinned values, shaped (chain, draw, element)."""
        return values.reshape(*self.draws.shape, -1)

    def held(self, node: Expr) -> Floats:
        """All of a leaf's node. What is written into this array is read from then on."""
        return self._all_of(node)

    def forget(self, name: str) -> None:
        """After an unknown's values have changed."""
        self._whole = {node: values for node, values in self._whole.items() if name not in node.vars}

    def _flat(self, values: Floats) -> Floats:
        return values.reshape(-1, values.shape[-1])

    def _comes_in_parts(self, node: Expr) -> bool:
        if self._holds:
            return False
        return (
            node.name in self.draws.deferred
            if isinstance(node, Var)
            else isinstance(node, Reduce) and is_wide(node.dim)
        )

    def _part_of(self, node: Expr, levels: Ints) -> Floats:
        if isinstance(node, Reduce):
            return self._reduced(node, levels)
        assert isinstance(node, Var)
        return self.draws.deferred[node.name](levels, self.chosen)

    def _all_of(self, node: Expr) -> Floats:
        if node not in self._whole:
            self._whole[node] = self._computed(node)
        return self._whole[node]

    def _computed(self, node: Expr) -> Floats:
        draws, size = self.draws, node.dim.size if node.dim else 1
        is_kept = node in draws.processes or (self._every and node.vars.isdisjoint(draws.deferred))
        if isinstance(node, Operation) and not is_kept:  # costly, so only for the chosen draws
            read = {var.name: self._all_of(var) for var in walk([node], lambda n: n.vars) if isinstance(var, Var)}
            return self._flat(in_chunks([node], read, (1, self.count, size)))
        if node.vars.isdisjoint(draws.deferred):
            values = self._flat(draws.evaluate(node, node.dim))
            return values if self._every else values[self.chosen]
        if isinstance(node, Take):
            return self.at(node.source, node.source.dim, np.atleast_1d(node.index.values))
        if not self._holds:
            require_room(self.count, size)
        if isinstance(node, Product):
            return self.whole(node, node.dim)
        if isinstance(node, Apply):
            parts = [self.whole(part, part.dim) if part.vars else evaluate(part) for part in node.children]
            with np.errstate(all="ignore"):
                return np.asarray(FUNCTIONS[node.function](*parts), dtype=np.float64)
        found = np.empty((self.count, size))
        for run in slices(size, self.count):
            found[:, run] = self._part_of(node, np.arange(run.start, run.stop))
        return found

    def _product(self, node: Product, positions: Ints, among: slice) -> Floats:
        """Some rows of a product, from only the elements that those rows read."""
        rows = node.matrix.values[positions]
        read = np.unique(rows.nonzero()[1])
        return np.array(self.leaf(Leaf(node.source, read), among) @ rows[:, read].T, order="C")

    def _reduced(self, node: Reduce, levels: Ints) -> Floats:
        """An aggregate at some of its levels, from a run of their members at a time."""
        assert node.source.dim
        combine, neutral = _REDUCERS[node.how]
        members, owners = node.index.members(levels) if node.index else (None, np.zeros(node.source.dim.size, np.intp))
        found = np.full((self.count, len(levels)), neutral)
        for run, values in self.runs(node.source, node.source.dim, members):
            own, starts = np.unique(owners[run], return_index=True)
            found[:, own] = combine(found[:, own], combine.reduceat(values, starts, axis=1))
        return found


def scalars_in_chunks(exprs: Sequence[Expr], values: Values, shape: tuple[int, int]) -> Floats:
    """Several scalars, shaped (scalar, chain, draw, 1). What they have in common is computed once."""
    tape, count = Tape(exprs), shape[0] * shape[1]
    flat = {name: values[name].reshape(count, -1) for expr in exprs for name in expr.vars}
    result, step = np.empty((len(exprs), count, 1)), max(1, CHUNK_ELEMENTS // tape.width)
    for part in (slice(start, start + step) for start in range(0, count, step)):
        for own, found in zip(result, tape({name: array[part] for name, array in flat.items()}), strict=True):
            own[part] = found
    return result.reshape(len(exprs), *shape, 1)


def in_chunks(
    exprs: Sequence[Expr],
    values: Values,
    shape: tuple[int, ...],
    law: Law | None = None,
    rng: np.random.Generator | None = None,
) -> Floats:
    """The first expression's values, or draws from the law that has these, a cache-sized chunk of draws at a time."""
    count, size = shape[0] * shape[1], shape[2]
    flat = {name: values[name].reshape(count, -1) for expr in exprs for name in expr.vars}
    tape = Tape(exprs, in_place=all(array.dtype == np.float64 for array in flat.values()))
    result, step = np.empty((count, size)), max(1, CHUNK_ELEMENTS // max(tape.width, size))
    starts = range(0, count, step)
    # A stream for each chunk makes the draws the same with threads as without.
    streams = rng.spawn(len(starts)) if rng and len(starts) >= CHUNKS_WORTH_THREADS else None

    def fill(start: int) -> None:
        part, own = slice(start, start + step), streams[start // step] if streams else rng
        parts = tape({name: array[part] for name, array in flat.items()})
        result[part] = draw_from(law, parts, result[part].shape, own) if law and own else parts[0]

    for_each(fill, starts, threaded=bool(streams) and tape.suits_threads(step))
    return result.reshape(shape)
