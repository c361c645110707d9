"""The draws of a model as written, with how they were made."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from hdsl.arrays import Bools, Floats
from hdsl.binding import Binding
from hdsl.diagnostics import Mixing, mixing
from hdsl.errors import UsageError, closest
from hdsl.expr import Dim, Expr, Var
from hdsl.ir import Quantity
from hdsl.results.options import Options
from hdsl.results.verdict import Verdict
from hdsl.simulation import Values, evaluate_over

BATCHED = 100


@dataclass(frozen=True)
class Run:
    """What ran."""

    backend: str
    engine: str
    method: str
    options: Options
    rewrites: tuple[str, ...]
    seconds: float = 0.0


@dataclass(eq=False)
class ModelDraws:
    """Values for every unknown of a bound model, and what follows from them."""

    binding: Binding
    values: Values
    shape: tuple[int, int]  # chains, and draws in each
    _computed: dict[str, Floats] = field(default_factory=dict)
    _mixings: dict[str, Mixing] = field(default_factory=dict)

    def quantity(self, name: str) -> Quantity:
        quantities = {quantity.name: quantity for quantity in self.binding.model.quantities}
        if name not in quantities:
            guess = closest(name, quantities)
            fix = f"did you mean '{guess}'?" if guess else f"its names are {', '.join(quantities)}"
            raise UsageError(f"the fit has nothing called '{name}'", fix=fix)
        return quantities[name]

    def evaluate(self, expr: Expr, dim: Dim | None) -> Floats:
        """An expression in every draw, shaped (chain, draw, size)."""
        return self.values[expr.name] if isinstance(expr, Var) else evaluate_over(expr, dim, self.values, self.shape)

    def of(self, quantity: Quantity) -> Floats:
        if quantity.name not in self._computed:
            self._computed[quantity.name] = self.evaluate(quantity.expr, quantity.dim)
        return self._computed[quantity.name]

    def mixings(self, quantities: Sequence[Quantity]) -> dict[str, Mixing]:
        """Small quantities are diagnosed in one batch, since each call has a fixed cost."""
        wanted = [quantity for quantity in quantities if quantity.name not in self._mixings]
        small = [quantity for quantity in wanted if not quantity.dim or quantity.dim.size <= BATCHED]
        for batch in filter(None, [small, *([quantity] for quantity in wanted if quantity not in small)]):
            parts = [self.of(quantity) for quantity in batch]
            found, start = mixing(np.concatenate(parts, axis=2) if len(parts) > 1 else parts[0]), 0
            for quantity, part in zip(batch, parts, strict=True):
                own = slice(start, start := start + part.shape[2])
                self._mixings[quantity.name] = Mixing(found.ess_bulk[own], found.ess_tail[own], found.r_hat[own])
        return {quantity.name: self._mixings[quantity.name] for quantity in quantities}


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
        return (*self.binding.model.readback, *(f"Rewrite: {note}" for note in run.rewrites), engine)
