"""pandas frames and mappings of columns, read with NumPy alone."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from hdsl.errors import DataError
from hdsl.tables.cells import Cells, CodedCells, NumberCells
from hdsl.tables.loaded import Loaded, wanted_positions
from hdsl.tables.spelling import clean_label, text_of
from hdsl.tables.totals import names_total

_WORTH_FACTORISING = 1000


def load_pandas(frame: Any, wanted: Collection[str], mark: str) -> Loaded:
    """A frame's columns, and the named levels of its index."""
    labels = frame.columns.tolist()
    levels = [name for name in frame.index.names if name is not None and name not in labels]
    header = [_column_name(label) for label in labels + levels]
    distinct = len(set(labels)) == len(labels)

    def column(position: int) -> Any:
        if position >= len(labels):
            return frame.index.get_level_values(levels[position - len(labels)]).array
        return (frame[labels[position]] if distinct else frame.iloc[:, position]).array

    columns = {position: column(position) for position in wanted_positions(header, wanted)}
    first = len(labels) if levels else 0
    if header and first not in columns and _ends_in_total(column(first)):
        columns[first] = column(first)
    return _loaded(header, len(frame), columns, mark)


def load_mapping(mapping: Mapping[Any, Any], wanted: Collection[str], mark: str, name: str) -> Loaded:
    header, values = [_column_name(key) for key in mapping], list(mapping.values())
    positions = wanted_positions(header, wanted)
    for position in positions:
        if not _is_column(values[position]):
            cause = f"column '{header[position]}' is not a list or a one-dimensional array"
            raise DataError(cause, name, "give one value for each row")
    sizes = {header[at]: len(values[at]) for at in positions or range(len(values)) if _is_column(values[at])}
    size = max(sizes.values(), default=0)
    if positions and min(sizes.values()) < size:
        lengths = ", ".join(f"'{column}' has {length}" for column, length in sizes.items())
        raise DataError(f"the columns differ in length: {lengths}", name, "give each column one value for each row")
    if values and _is_column(values[0]) and len(values[0]) == size and _ends_in_total(values[0]):
        positions = sorted({0, *positions})
    return _loaded(header, size, {position: values[position] for position in positions}, mark)


def order_of(values: Any, mark: str) -> list[str] | None:
    """The labels of an ordered pandas categorical, a Polars Enum or an ordered Arrow dictionary.

    Empty for categories with no order, and None for any other column.
    """
    kind = getattr(values, "dtype", None)
    if getattr(kind, "ordered", False) or type(kind).__name__ == "Enum":
        listed = values.dtype.categories.to_list()
    elif getattr(getattr(values, "type", None), "ordered", False):
        listed = [value for chunk in getattr(values, "chunks", [values]) for value in chunk.dictionary.to_pylist()]
    else:
        is_dictionary = hasattr(getattr(values, "type", None), "ordered")
        return [] if is_dictionary or type(kind).__name__ in ("CategoricalDtype", "Categorical") else None
    return list(dict.fromkeys(text_of(value, mark) or "" for value in listed))


def _loaded(header: list[str], size: int, columns: Mapping[int, Any], mark: str) -> Loaded:
    orders = {position: order for position, values in columns.items() if (order := order_of(values, mark)) is not None}
    return Loaded(header, size, {at: _cells(values, mark) for at, values in columns.items()}, orders=orders)


def _column_name(label: object) -> str:
    return clean_label(" ".join(map(str, label)) if isinstance(label, tuple) else str(label))


def _is_column(values: Any) -> bool:
    if hasattr(values, "shape"):
        return len(values.shape) == 1
    return not isinstance(values, str | bytes) and (isinstance(values, Sequence) or hasattr(values, "to_pylist"))


def _ends_in_total(values: Any) -> bool:
    last = getattr(values, "iloc", values)[-1] if len(values) else None
    return isinstance(last, str) and names_total(last)


def _cells(values: Any, mark: str) -> Cells:
    """Numbers are copied, so that a later change to the caller's frame cannot reach a fit."""
    kind = getattr(getattr(values, "dtype", None), "kind", "O")
    if kind in "biuf" and not hasattr(values, "filled"):  # a masked array says what is missing through `tolist`
        array = np.array(values)
        # pandas turns integers with gaps into floats, which would merge long identifiers.
        if array.dtype.kind == kind:
            return NumberCells(array)
    if hasattr(values, "factorize") and len(values) > _WORTH_FACTORISING:
        codes, distinct = values.factorize()
        recoded, texts = CodedCells.of(text_of(value, mark) for value in distinct.tolist()).coded
        return CodedCells(np.append(recoded, -1)[codes], texts)
    if kind == "M" and isinstance(values, np.ndarray):
        values = values.astype("datetime64[us]")  # finer units would be listed as integers
    listed = next(
        (getattr(values, how)() for how in ("tolist", "to_pylist", "to_list") if hasattr(values, how)), values
    )
    if set(map(type, listed)) <= {float, type(None)}:
        # Listing widens single precision, which must be known for what it is.
        narrow = str(getattr(values, "dtype", getattr(values, "type", ""))).lower() in ("float32", "float")
        return NumberCells(np.array(listed, dtype=np.float32 if narrow else np.float64))
    return CodedCells.of(text_of(value, mark) for value in listed)
