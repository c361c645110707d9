"""The summary table: median and interval first, then the mean and sd where they seem to exist."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hdsl.arrays import Floats
from hdsl.diagnostics import Mixing, Spread, mixing, spread
from hdsl.errors import UsageError
from hdsl.results.choosing import choose, element_names, names_at
from hdsl.results.grid import Grid, side_by_side, unsigned_zeros
from hdsl.results.labels import Chances, chances
from hdsl.results.posterior import ModelDraws
from hdsl.simulation import slices
from hdsl.simulation.reader import require_room

DEFAULT_INTERVAL = 0.9


def check_interval(interval: float) -> float:
    if not 0 < interval < 1:
        raise UsageError(f"the interval cannot be {interval:g}", fix="give a share between 0 and 1, such as 0.9")
    return interval


def summary_rows(names: Sequence[str], values: Floats, interval: float) -> Grid:
    """One row for each column of `values`, which is shaped (chain, draw, column)."""
    return _rows(names, spread(values, check_interval(interval)), mixing(values))


def _rows(names: Sequence[str], found: Spread, mixed: Mixing) -> Grid:
    return Grid({"name": names, **vars(found), **vars(mixed)})


@dataclass(frozen=True)
class Summary(Grid):
    """The rows of `numbers`, and then those of any `labels`, which have only a `probability`."""

    numbers: Grid | None = None
    labels: tuple[Chances, ...] = ()


def summarise(draws: ModelDraws, interval: float = DEFAULT_INTERVAL, names: Sequence[str] | None = None) -> Summary:
    """What the names and patterns pick. By default every reported quantity, with the group effects last."""
    chosen, interval, grids = choose(draws.binding, names), check_interval(interval), []
    labels = tuple(chances(draws, q, levels) for q, levels in chosen if q.levels)
    chosen = [(q, levels) for q, levels in chosen if not q.levels]
    mixings = draws.mixings([quantity for quantity, levels in chosen if levels is None])
    for q, levels in chosen:
        if levels is None:
            grids.append(_rows(element_names(q.name, q.dim), draws.spread(q, interval), mixings[q.name]))
        else:
            for run in slices(len(levels), math.prod(draws.shape)):
                grids.append(summary_rows(names_at(q, levels[run]), draws.of(q, levels[run]), interval))
    numbers = [Grid.stacked(grids)] if grids else []
    whole = side_by_side([*numbers, *(label.long for label in labels)]) if labels else numbers[0]
    return Summary(whole.columns, numbers=next(iter(numbers), None), labels=labels)


def draws_frame(draws: ModelDraws, names: Sequence[str] | None) -> Any:
    """A row for each draw. Unless it is named, a quantity too large to hold is left out, and a note says so."""
    import pandas as pd

    chosen, count = choose(draws.binding, names), math.prod(draws.shape)
    left = [] if names else [q for q, _ in chosen if draws.is_large(q)]
    chosen = [(q, levels) for q, levels in chosen if q not in left]
    titles = [title for q, levels in chosen for title in names_at(q, levels)]
    require_room(count, len(titles))
    values = np.concatenate([np.empty((*draws.shape, 0)), *(draws.of(q, levels) for q, levels in chosen)], axis=2)
    index = pd.MultiIndex.from_product([range(size) for size in draws.shape], names=["chain", "draw"])
    frame = pd.DataFrame(unsigned_zeros(values).reshape(count, -1), index, titles, copy=False)
    frame.attrs["notes"] = tuple(f"{q.name} has too many levels to be given unasked; name it" for q in left)
    return frame
