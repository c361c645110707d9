"""The summary of a label: each level's probability, since a median of codes would mean nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hdsl.arrays import Floats, Ints
from hdsl.distributions.categorical import CATEGORICAL, chances_of, level_codes
from hdsl.expr import Dim, Var
from hdsl.ir import Quantity
from hdsl.results.choosing import names_at
from hdsl.results.grid import Grid
from hdsl.simulation import Draws, Reader, Redraw, slices, spaced

AVERAGED = 400  # draws, over which the exact chances of a label that is not held are averaged


def level_names(names: Sequence[str], levels: Dim) -> list[str]:
    """For each element and level, as in `z[7]=2`."""
    return [f"{name}={label}" for name in names for label in levels.labels]


@dataclass(frozen=True, eq=False)
class Chances:
    names: Sequence[str]  # of the elements
    levels: Dim
    values: Floats  # (element, level)

    @property
    def long(self) -> Grid:
        return Grid({"name": level_names(self.names, self.levels), "probability": self.values.ravel()})

    @property
    def wide(self) -> Grid:
        """A column for each level, for people to read."""
        titles = (f"P({label})" for label in self.levels.labels)
        return Grid({"name": self.names, **dict(zip(titles, self.values.T, strict=True))})


def chances(draws: Draws, label: Quantity, chosen: Ints | None = None) -> Chances:
    assert label.levels
    expr, dim, codes = label.expr, label.dim, level_codes(label.levels)
    positions = np.arange(dim.size if dim else 1) if chosen is None else chosen
    found, source = np.empty((len(positions), len(codes))), isinstance(expr, Var) and draws.deferred.get(expr.name)
    if isinstance(source, Redraw) and source.unknown.law.family is CATEGORICAL:
        reader = Reader(source.parents, chosen=spaced(draws.shape[0] * draws.shape[1], AVERAGED))
        for at, chance in enumerate(chances_of(source.unknown.law)):
            for run, values in reader.runs(chance, source.unknown.dim, positions):
                found[run, at] = values.mean(axis=0)
    else:
        reader = Reader(draws)
        for run in slices(len(positions), reader.count):
            values = reader.at(expr, dim, positions[run])
            found[run] = np.transpose([(values == code).mean(axis=0) for code in codes])
    return Chances(names_at(label, chosen), label.levels, found)
