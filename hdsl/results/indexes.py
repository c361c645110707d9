"""The index of each pandas frame that was fitted, so that results for its rows can be put back beside them."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from hdsl.arrays import Ints
from hdsl.binding import Binding
from hdsl.expr import Dim


def index_of(source: Any) -> Any:
    """None for anything but a pandas frame, or a mapping of its columns."""
    if not (pandas := sys.modules.get("pandas")):
        return None
    if isinstance(source, pandas.DataFrame):
        return source.index
    columns = [cells for cells in source.values() if np.ndim(cells)] if isinstance(source, dict) else []
    if columns and all(isinstance(c, pandas.Series) and c.index.equals(columns[0].index) for c in columns):
        return columns[0].index
    return None


def index_at(binding: Binding, places: Sequence[tuple[Dim | None, Ints | slice]]) -> Any:
    """The index for these elements of each dim in turn. None unless they are all rows of pandas frames."""
    known = dict(zip((frame.rows for frame in binding.scope.frames), binding.tables.indexes, strict=False))
    return joined([None if dim is None or known.get(dim) is None else known[dim][at] for dim, at in places])


def joined(indexes: Sequence[Any]) -> Any:
    return None if not indexes or any(index is None for index in indexes) else indexes[0].append(list(indexes[1:]))
