"""The draws of a model as written, with how they were made."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hdsl.arrays import Bools, Floats, Ints
from hdsl.binding import Binding
from hdsl.diagnostics import Mixing, Spread, mixing, spread
from hdsl.errors import UsageError, did_you_mean
from hdsl.ir import Quantity
from hdsl.results.conditionals import wide_spread
from hdsl.results.options import Options
from hdsl.results.verdict import Verdict
from hdsl.simulation import Draws, Reader, Redraw, is_wide, spaced

BATCHED = 100
DIAGNOSED = 200  # levels of a large quantity


@dataclass(frozen=True)
class Run:
    """What ran."""

    backend: str
    engine: str
    method: str
    options: Options
    rewrites: tuple[str, ...]
    seconds: float = 0.0


class ModelDraws(Draws):
    """Values for every unknown of a bound model, and what follows from them."""

    def __init__(self, binding: Binding, draws: Draws) -> None:
        """Of the unknowns that rewrites brought in, only those that a redraw reads are kept."""
        self.redraws = [source for source in draws.deferred.values() if isinstance(source, Redraw)]
        model, read = binding.model, (name for redraw in self.redraws for name in sorted(redraw.unknown.vars))
        names = (*(unknown.name for unknown in (*model.program.unknowns, *model.predictions)), *read)
        values = {name: draws.values[name] for name in names if name not in draws.deferred}
        super().__init__(values, draws.shape, draws.deferred)
        self.binding = binding
        self._computed: dict[str, Floats] = {}
        self._mixings: dict[str, Mixing] = {}
        self._spreads: dict[tuple[str, float], Spread] = {}

    def quantity(self, name: str) -> Quantity:
        quantities = {quantity.name: quantity for quantity in self.binding.model.quantities}
        if name not in quantities:
            fix = did_you_mean(name, quantities, f"its names are {', '.join(quantities)}")
            raise UsageError(f"the fit has nothing called '{name}'", fix=fix)
        return quantities[name]

    def is_large(self, quantity: Quantity) -> bool:
        """Whether a quantity's draws are made when they are read, and never held or saved."""
        made = quantity.role == "derived" or not quantity.expr.vars.isdisjoint(self.deferred)
        return made and is_wide(quantity.dim)

    def of(self, quantity: Quantity, levels: Ints | None = None) -> Floats:
        """A quantity in every draw, shaped (chain, draw, level)."""
        expr, dim = quantity.expr, quantity.dim
        if self.is_large(quantity):
            reader = Reader(self)
            return reader.by_chain(reader.whole(expr, dim) if levels is None else reader.at(expr, dim, levels))
        if quantity.name not in self._computed:
            self._computed[quantity.name] = self.evaluate(expr, dim)
        return self._computed[quantity.name][..., slice(None) if levels is None else levels]

    def spread(self, quantity: Quantity, interval: float) -> Spread:
        if not quantity.dim or not self.is_large(quantity):
            return spread(self.of(quantity), interval)
        if (quantity.name, interval) not in self._spreads:
            self._spreads[quantity.name, interval] = wide_spread(self, quantity.expr, quantity.dim, interval)
        return self._spreads[quantity.name, interval]

    def mixings(self, quantities: Sequence[Quantity]) -> dict[str, Mixing]:
        """Small quantities are diagnosed in one batch, since each call has a fixed cost.

        A large one is diagnosed at a few of its levels, and is NaN at the others.
        """
        wanted = [quantity for quantity in quantities if quantity.name not in self._mixings]
        small = [quantity for quantity in wanted if not quantity.dim or quantity.dim.size <= BATCHED]
        if small:
            parts, start = [self.of(quantity) for quantity in small], 0
            found = mixing(np.concatenate(parts, axis=2))
            for quantity, part in zip(small, parts, strict=True):
                own = slice(start, start := start + part.shape[2])
                self._mixings[quantity.name] = Mixing(found.ess_bulk[own], found.ess_tail[own], found.r_hat[own])
        self._mixings |= {quantity.name: self._mixing(quantity) for quantity in wanted if quantity not in small}
        return {quantity.name: self._mixings[quantity.name] for quantity in quantities}

    def _mixing(self, quantity: Quantity) -> Mixing:
        if not quantity.dim or not self.is_large(quantity):
            return mixing(self.of(quantity))
        levels, found = spaced(quantity.dim.size, DIAGNOSED), np.full((3, quantity.dim.size), np.nan)
        found[:, levels] = list(vars(mixing(self.of(quantity, levels))).values())
        return Mixing(*found)


@dataclass(frozen=True, eq=False)
class Posterior:
    draws: ModelDraws
    run: Run
    verdict: Verdict
    divergent: Bools | None = None

    @property
    def binding(self) -> Binding:
        return self.draws.binding

    @property
    def readback(self) -> tuple[str, ...]:
        run, (chains, count) = self.run, self.draws.shape
        engine = (
            f"Engine: {run.backend} on {run.engine}, {run.method}; {chains} x {count:,} draws, seed {run.options.seed}"
        )
        notes = [f"Rewrite: {note}" for note in run.rewrites]
        if large := [quantity.name for quantity in self.binding.model.reported if self.draws.is_large(quantity)]:
            notes.append(
                f"Not held: the draws of {', '.join(large)} are made again when needed; "
                f"ESS and R-hat are for {DIAGNOSED} levels of each"
            )
        return (*self.binding.model.readback, *notes, engine)
