"""Single values to plot, each with its draws, and the scale that shows it best."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hdsl.analysis.ask import names_of
from hdsl.arrays import Floats
from hdsl.errors import SpecError, UsageError
from hdsl.expr import Dim, Expr
from hdsl.results import ModelDraws
from hdsl.results.verdict import element_name
from hdsl.simulation import Draws, Reader
from hdsl.syntax import parse_question
from hdsl.syntax.unparse import quoted

MOST = 12  # panels in one figure
SKEW = 8  # an upper tail this many times longer than the lower calls for a log scale


@dataclass(frozen=True)
class Series:
    label: str
    expr: Expr
    dim: Dim | None = None
    element: int = 0

    def values(self, draws: Draws) -> Floats:
        """Shaped (chain, draw)."""
        return Reader(draws).at(self.expr, self.dim, np.array([self.element])).reshape(draws.shape)


def named_series(draws: ModelDraws, names: Sequence[str]) -> list[Series]:
    found = []
    for name in names:
        node = parse_question(name)
        expr, dim = draws.binding.expression(node)
        if levels := draws.binding.levels_of(node):
            fix = f"plot a condition, as in {name} == {quoted(levels.labels[0])}, or ask for its probabilities"
            raise SpecError("this is a label, which has no scale to be plotted on", node.span, fix)
        if dim and dim.size > MOST:
            fix = f'pick one by its label, as in ["{dim.labels[0]}"], or plot the intervals of them all'
            raise SpecError(f"this has {dim.size:,} values, and a figure has room for {MOST}", node.span, fix)
        own = [Series(label, expr, dim, at) for at, label in enumerate(names_of(name, node, dim))]
        if not all(np.isfinite(series.values(draws)).all() for series in own):
            raise SpecError("this is not a finite number in some draws", node.span, "plot something that always is")
        found += own
    if len(found) > MOST:
        raise UsageError(f"these are {len(found)} values, and a figure has room for {MOST}", fix="name fewer of them")
    return found


def single_values(draws: ModelDraws) -> list[Series]:
    """The reported quantities that have no levels, unknowns first; a lone correlation is one of them."""
    return [
        Series(element_name(quantity, 0), quantity.expr, quantity.dim)
        for quantity in draws.binding.model.reported
        if (not quantity.dim or quantity.dim.size == 1)
        and not quantity.levels
        and np.isfinite(draws.of(quantity)).all()
    ]


def representative(draws: ModelDraws) -> list[Series]:
    """The single values, and the level of each effect that mixed worst."""
    effects = [q for q in draws.binding.model.reported if q.dim and q.dim.size > 1 and q.role == "unknown"]
    effects = [quantity for quantity in effects if not quantity.levels]
    mixings = draws.mixings(effects)
    worst = [(q, int(np.nan_to_num(mixings[q.name].ess_bulk, nan=np.inf).argmin())) for q in effects]
    return [*single_values(draws), *(Series(element_name(q, at), q.expr, q.dim, at) for q, at in worst)][:MOST]


def wants_log(values: Floats) -> bool:
    low, middle, high = np.quantile(values, [0.005, 0.5, 0.995])
    return bool(values.min() > 0 and high - middle > SKEW * (middle - low) > 0 and high > SKEW * middle)
