"""The summary table: median and interval first, then the mean and sd where they seem to exist."""

from collections.abc import Sequence

from hdsl.arrays import Floats
from hdsl.diagnostics import Mixing, Spread, mixing, spread
from hdsl.errors import UsageError
from hdsl.expr import Dim
from hdsl.ir import Quantity
from hdsl.results.grid import Grid
from hdsl.results.posterior import ModelDraws

DEFAULT_INTERVAL = 0.9


def check_interval(interval: float) -> float:
    if not 0 < interval < 1:
        raise UsageError(f"the interval cannot be {interval:g}", fix="give a share between 0 and 1, such as 0.9")
    return interval


def element_names(name: str, dim: Dim | None) -> list[str]:
    return [f"{name}[{label}]" for label in dim.labels] if dim else [name]


def summary_rows(names: Sequence[str], values: Floats, interval: float) -> Grid:
    """One row for each column of `values`, which is shaped (chain, draw, column)."""
    return _rows(names, spread(values, check_interval(interval)), mixing(values))


def _rows(names: Sequence[str], found: Spread, mixed: Mixing) -> Grid:
    return Grid({"name": names, **vars(found), **vars(mixed)})


def summarise(draws: ModelDraws, interval: float = DEFAULT_INTERVAL, names: Sequence[str] | None = None) -> Grid:
    """By default, every reported quantity: the single values first, then those with levels."""
    quantities: Sequence[Quantity] = (
        [draws.quantity(name) for name in names]
        if names
        else sorted(draws.binding.model.reported, key=lambda q: q.dim is not None)
    )
    mixings, interval = draws.mixings(quantities), check_interval(interval)
    return Grid.stacked(
        [_rows(element_names(q.name, q.dim), draws.spread(q, interval), mixings[q.name]) for q in quantities]
    )
