"""Run a model forward: first its unknowns, then the responses that other lines read, each cell after its inputs."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

import numpy as np

from hdsl.analysis.responses import Replicator
from hdsl.arrays import Bools, Floats, Ints
from hdsl.binding import Binding, Forward
from hdsl.errors import SpecError
from hdsl.expr import evaluate
from hdsl.ir import Response, Unknown, shown
from hdsl.results import ModelDraws
from hdsl.simulation import Block, Draws, Reader, Redraw, draw_from, draw_in_turn, run_deferring, slices
from hdsl.simulation.reader import Deferred


def require_drawable(unknowns: Sequence[Unknown]) -> None:
    for unknown in unknowns:
        if unknown.law.family.draw is None:
            cause = f"{shown(unknown.name)} cannot be drawn from its prior, which is Flat or a Density"
            raise SpecError(cause, fix="give it a named, proper distribution; `simulate` can also fix it with --set")


def prior_draws(binding: Binding, count: int, rng: np.random.Generator) -> ModelDraws:
    unknowns = (*binding.model.program.unknowns, *binding.model.predictions)
    require_drawable(unknowns)
    return ModelDraws(binding, run_deferring(unknowns, {}, (1, count), rng))


@dataclass(frozen=True, eq=False)
class _Extended:
    """A fit's unknown, with the levels that the fit lacks. Both kinds are read only when they are needed."""

    fitted: Callable[[Ints, Ints], Floats]
    among: Ints  # each level's position in the fit, or -1
    fresh: Redraw

    @property
    def size(self) -> int:
        return len(self.among)

    def __call__(self, levels: Ints, chosen: Ints) -> Floats:
        found, known = np.empty((len(chosen), len(levels))), self.among[levels] >= 0
        if known.any():
            found[:, known] = self.fitted(self.among[levels[known]], chosen)
        if not known.all():
            found[:, ~known] = self.fresh(levels[~known], chosen)
        return found


class Projection(Draws):
    """Values for a `Forward` model's variables, each shaped (1, draw, size). NaN marks what is yet to be drawn."""

    def __init__(self, forward: Forward, names: list[str], count: int, rng: np.random.Generator) -> None:
        self.forward, self.shape, self.rng = forward, (1, count), rng
        self.responses = {name: forward.response(name) for name in names}
        while further := [name for name in forward.cells if name not in self.responses]:
            self.responses |= {name: forward.response(name) for name in further}
        self.values: dict[str, Floats] = {}
        self.deferred: dict[str, Deferred] = {}
        self.processes = {}
        for cells in forward.cells.values():
            self.values[cells.var.name] = np.full((1, count, len(cells.positions) + 1), np.nan)
            self.values[cells.var.name][..., -1] = 0
        self.reader = Reader(self)

    def without_predecessor(self, name: str) -> Bools:
        """The elements of a response for which a `lag` has no earlier row."""
        dim = self.responses[name].dim
        found = np.zeros(dim.size, bool)
        for lag in self.forward.scope.lags(name):
            earlier = self.forward.lower(lag, dim)
            if not earlier.vars:
                found |= np.isnan(evaluate(earlier))
            for leaf in Block([earlier], dim).leaves.values():
                found |= leaf.positions is not None and leaf.positions < 0
        return found

    def draw_unknown(self, unknown: Unknown, known: Floats | None = None) -> None:
        """Keep the `known` values, shaped (draw, size), and draw the elements that are NaN there from the law."""
        values = np.full((self.shape[1], unknown.size), np.nan) if known is None else known
        fresh = np.flatnonzero(np.isnan(values[0]))
        if unknown.is_serial:
            self.values[unknown.name] = values[None]
            draw_in_turn(unknown, Reader(self), self.rng)
            return
        values[:, fresh] = self._drawn(unknown, fresh)
        self.values[unknown.name] = (unknown.domain.arranged(values) if fresh.size else values)[None]

    def defer_unknown(self, unknown: Unknown, fitted: Callable[[Ints, Ints], Floats], among: Ints) -> None:
        """When they are needed, read the levels that are `among` a fit's from there, and draw the others."""
        self._drawn(unknown, np.flatnonzero(among < 0)[:1])  # to refuse now what cannot be drawn
        self.deferred[unknown.name] = _Extended(fitted, among, Redraw(unknown, self, int(self.rng.integers(2**53))))

    def _drawn(self, unknown: Unknown, levels: Ints) -> Floats:
        values = np.empty((self.shape[1], len(levels)))
        for run in slices(len(levels), self.shape[1]):
            require_drawable([unknown])
            block = Block(unknown.law.exprs, unknown.dim, levels[run])
            parts = block.tape(self.reader.inputs(block))
            values[:, run] = draw_from(unknown.law, parts, (self.shape[1], block.size), self.rng)
            if np.isnan(values[:, run]).all():
                fix = "check the values that its line reads: one is out of range, or is a response yet to be drawn"
                raise SpecError(f"{shown(unknown.name)} cannot be drawn", fix=fix)
        return values

    def settle(self, name: str, positions: Ints, values: Floats) -> None:
        """Give some of a response's cells their values, so that they are not drawn."""
        if cells := self.forward.cells.get(name):
            self.values[cells.var.name][0][:, np.searchsorted(cells.positions, positions)] = values

    def draw_cells(self) -> None:
        order = TopologicalSorter(self._inputs_of_cells())
        try:
            order.prepare()
        except CycleError:
            raise SpecError(
                "the observed lines read one another, so none can be drawn first", fix="use lag()"
            ) from None
        while ready := order.get_ready():
            waves = defaultdict(list)
            for name, position in ready:
                waves[name].append(position)
            for name, wave in waves.items():
                positions = np.sort(wave)
                for run in slices(len(wave), self.shape[1]):
                    self.settle(name, positions[run], self._fresh(self.responses[name], positions[run]))
            order.done(*ready)

    def _inputs_of_cells(self) -> dict[tuple[str, int], list[tuple[str, int]]]:
        everything = self.forward.cells
        waiting = {name: np.isnan(self.values[cells.var.name][0, 0]) for name, cells in everything.items()}
        graph: dict[tuple[str, int], list[tuple[str, int]]] = {}
        for name, cells in everything.items():
            positions, response = cells.positions[waiting[name][:-1]], self.responses[name]
            graph |= {(name, position): [] for position in positions.tolist()}
            block = Block(response.law.exprs, response.dim, positions)
            for other, read in everything.items():
                for slots in block.reading(read.var.name).values():
                    waits = waiting[other][slots]
                    for late, early in zip(
                        positions[waits].tolist(), read.positions[slots[waits]].tolist(), strict=True
                    ):
                        graph[name, late].append((other, early))
        return graph

    def undefined(self, block: Block) -> Bools:
        """Where a block reads a cell that could not be drawn, which a comparison would hide."""
        found = np.zeros((self.shape[1], block.size), bool)
        for cells in self.forward.cells.values():
            for key in block.reading(cells.var.name):
                found |= np.isnan(self.reader.leaf(block.leaves[key]))
        return found

    def _fresh(self, response: Response, positions: Ints) -> Floats:
        source = Replicator(response, positions)
        return np.where(self.undefined(source.block), np.nan, source.draw(self.reader, self.rng))

    def draws_of(self, name: str, positions: Ints) -> Floats:
        """New values of a response. A cell that other lines read has the value that they were given."""
        found = self._fresh(self.responses[name], positions)
        if cells := self.forward.cells.get(name):
            read = np.isin(positions, cells.positions)
            found[:, read] = self.values[cells.var.name][0][:, np.searchsorted(cells.positions, positions[read])]
        return found
