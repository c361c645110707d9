"""A small table of results, which needs no data-frame library until one is asked for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hdsl.arrays import Array


def unsigned_zeros(values: Array) -> Array:
    """The negative of a reference level is -0, which reads as a small loss. An array with none is not copied."""
    return values + 0.0 if values.dtype.kind == "f" and np.signbit(values[values == 0]).any() else values


@dataclass(frozen=True)
class Grid:
    """Columns of equal length. A withheld or undefined number is NaN."""

    columns: Mapping[str, Sequence[Any] | Array]
    keyed: bool = True  # the first column names the rows
    index: Any = None  # for pandas: the index of the frame whose rows these are

    def __post_init__(self) -> None:
        columns = {name: unsigned_zeros(c) if isinstance(c, np.ndarray) else c for name, c in self.columns.items()}
        object.__setattr__(self, "columns", columns)

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def rows(self, positions: Sequence[int] | Array) -> Grid:
        return Grid(
            {
                name: np.asarray(cells, dtype=getattr(cells, "dtype", object))[positions]
                for name, cells in self.columns.items()
            },
            self.keyed,
        )

    def to_pandas(self) -> Any:
        import pandas as pd

        frame = pd.DataFrame(dict(self.columns), self.index)
        return frame.set_index(frame.columns[0]) if self.keyed else frame

    @staticmethod
    def stacked(grids: Sequence[Grid]) -> Grid:
        """Grids with the same columns, one below another."""
        columns = {
            name: np.concatenate([grid.columns[name] for grid in grids])
            if isinstance(first, np.ndarray)
            else [cell for grid in grids for cell in grid.columns[name]]
            for name, first in grids[0].columns.items()
        }
        return Grid(columns, grids[0].keyed)


def side_by_side(grids: Sequence[Grid]) -> Grid:
    """Grids one below another, with NaN in the columns that one lacks."""
    names = dict.fromkeys(name for grid in grids for name in grid.columns)
    return Grid.stacked(
        [Grid({name: grid.columns.get(name, np.full(len(grid), np.nan)) for name in names}) for grid in grids]
    )
