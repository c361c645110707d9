"""Run a model forward: first its unknowns, then the responses that other lines read, each cell after its inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from hdsl.analysis.responses import Replicator
from hdsl.analysis.turns import Track, fill_in_turn, recursion_track
from hdsl.arrays import Bools, Floats, Ints
from hdsl.binding import Binding, Forward
from hdsl.errors import SpecError
from hdsl.expr import Expr, walk
from hdsl.expr.recursion import Recursion
from hdsl.ir import Response, Unknown, shown, suffixed
from hdsl.results import ModelDraws
from hdsl.simulation import Block, Draws, Reader, Redraw, draw_from, draw_in_turn, run_deferring, slices
from hdsl.simulation.reader import Deferred


def require_drawable(unknowns: Sequence[Unknown]) -> None:
    for unknown in unknowns:
        if unknown.law.family.draw is None:
            cause = f"{shown(unknown.name)} cannot be drawn from its prior, which is Flat or a Density"
            fix = "give it a named, proper distribution; `simulate` can also fix it with --set"
            is_slope = unknown.name.endswith(suffixed("", "slope"))
            raise SpecError(cause, fix="give the Spline a prior sd for it, as in slope=1" if is_slope else fix)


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
        self._postponed: list[Unknown] = []  # those that read a cell, as a state may read the lag of a response

    def without_predecessor(self, name: str) -> Bools:
        """The elements of a response for which a `lag` has no earlier row."""
        dim = self.responses[name].dim
        found = np.zeros(dim.size, bool)
        for lag in self.forward.scope.lags(name):
            found |= self.forward.states.lacking(lag, dim)
        return found

    def draw_unknown(self, unknown: Unknown, known: Floats | None = None) -> None:
        """Keep the `known` values, shaped (draw, size), and draw the elements that are NaN there from the law."""
        values = np.full((self.shape[1], unknown.size), np.nan) if known is None else known
        fresh = np.flatnonzero(np.isnan(values[0]))
        later = {cells.var.name for cells in self.forward.cells.values()} | {own.name for own in self._postponed}
        if fresh.size and unknown.vars & later and not unknown.joint:
            self.values[unknown.name] = values[None]
            self._postponed.append(unknown)
            return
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
        """Those that are not settled, together with the unknowns and the recursions that wait for them."""
        tracks = dict[Expr, Track]()
        for name, cells in self.forward.cells.items():
            response, waits = self.responses[name], np.isnan(self.values[cells.var.name][0, 0, :-1])
            elements, fill = np.append(cells.positions, -1), partial(self._fill_cells, response)
            tracks[cells.var] = Track(elements, cells.positions[waits], response.law.exprs, response.dim, fill)
        for unknown in self._postponed:
            waiting, fill = np.flatnonzero(np.isnan(self.values[unknown.name][0, 0])), partial(self._fill, unknown)
            tracks[unknown.var] = Track(np.arange(unknown.size), waiting, unknown.law.exprs, unknown.dim, fill)
        names = {name for var, track in tracks.items() if track.waiting.size for name in var.vars}
        for name in names:  # any number will do until its turn comes, and NaN would slow a recursion down
            np.nan_to_num(self.values[name], copy=False, nan=1.0)
        for node in walk((expr for track in tracks.values() for expr in track.exprs), lambda node: node.vars & names):
            if isinstance(node, Recursion) and node.vars & names:
                tracks[node] = recursion_track(node, tracks, self.reader)
        fill_in_turn(tracks, self.shape[1])

    def _fill_cells(self, response: Response, positions: Ints) -> None:
        self.settle(response.name, positions, self._fresh(response, positions))

    def _fill(self, unknown: Unknown, levels: Ints) -> None:
        self.values[unknown.name][0][:, levels] = self._drawn(unknown, levels)

    def undefined(self, block: Block) -> Bools:
        """Where a block reads a cell that could not be drawn, which a comparison would hide."""
        found = np.zeros((self.shape[1], block.size), bool)
        for cells in self.forward.cells.values():
            for key in block.reading(cells.var.name):
                found |= np.isnan(self.reader.leaf(block.leaves[key])) & block.needs[key]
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
