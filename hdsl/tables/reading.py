"""From any source to a table."""

import os
import sys
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from hdsl.errors import DataError, UsageError
from hdsl.tables.cells import NumberCells
from hdsl.tables.frames import load_mapping, load_pandas
from hdsl.tables.loaded import Loaded, Wanted, no_rows, wanted_positions
from hdsl.tables.options import ReadOptions, Uses
from hdsl.tables.part import Part
from hdsl.tables.spelling import clean_label, folded
from hdsl.tables.table import Table
from hdsl.tables.totals import find_totals


class Frame(Protocol):
    """A pandas, Polars or Arrow frame."""

    @property
    def columns(self) -> Any: ...


type TableSource = str | os.PathLike[str] | Frame | Mapping[str, Any]


def read_table(
    source: TableSource,
    wanted: Collection[str],
    options: ReadOptions = ReadOptions(),  # noqa: B008
    uses: Uses = Uses(),  # noqa: B008
) -> Table:
    """Read a local file, standard input ("-"), a frame or a mapping of columns.

    `wanted` holds every name that may be a column. It serves to find the header, and only the columns that match
    one of its names, ignoring case, are loaded.
    """
    wanted = Wanted(map(folded, wanted))
    wanted.patterns = uses.patterns
    name = _name_of(source)
    loaded = _load(source, name, wanted, options)
    if loaded.size == 0:
        raise no_rows(name)
    part = _part(loaded, name, wanted, options, uses)
    used = wanted_positions(loaded.header, wanted)
    totals = find_totals(part, [cells for position, cells in loaded.columns.items() if position not in used])
    header, notes = tuple(filter(None, loaded.header)), tuple(loaded.notes)
    if not totals.rows or not (totals.certain or options.totals == "drop"):
        part.suspects = totals.rows
        return Table(header, notes, (), (part,), part.size)
    first, count = next(iter(totals.rows)), len(totals.rows)
    what = "a totals row" if count == 1 else f"{count} totals rows, from here on"
    note = f"{part.place(first)}: left out {what}; --totals keep fits such rows as data"
    last = part.size - (count == 1 and first == part.size - 1)
    table = Table(header, (*notes, note), tuple(dict.fromkeys(totals.rows.values())), (part,), last)
    return table.keep(np.delete(np.arange(part.size), list(totals.rows)))


def load_whole(source: TableSource, options: ReadOptions, labels: Collection[str], up_to: int) -> tuple[str, Loaded]:
    """A source's name and all of its columns, if it has `up_to` that many. Its first row may hold some `labels`."""
    name = _name_of(source)

    def load(*names: str) -> Loaded:
        wanted = Wanted(map(folded, names))
        wanted.up_to = up_to
        return _load(source, name, wanted, options)

    # With labels to look for, a later row may pass for the header. So they serve only to tell if spaces separate.
    if len((loaded := load()).header) == 1:
        return name, load(*labels, *loaded.header[0].split())
    return name, loaded


def _part(loaded: Loaded, name: str, wanted: Collection[str], options: ReadOptions, uses: Uses) -> Part:
    part = Part(name, loaded.size, {}, options, loaded.lines, wordy_rows=loaded.wordy_rows)
    for position in wanted_positions(loaded.header, wanted):
        column, cells = loaded.header[position], loaded.columns[position]
        if column in part.columns:
            raise DataError(f"two columns are named '{column}'", name, "rename or delete one of them")
        if position in loaded.merged and folded(column) in map(folded, uses.responses):
            cause = f"this number in column '{column}' is in merged cells, so it could be one observation or several"
            fix = "unmerge the cells, and write the number in each row in which it was observed"
            raise DataError(cause, f"{name}:{loaded.merged[position]}", fix)
        part.columns[column] = cells.as_written() if isinstance(cells, NumberCells) and not options.legacy else cells
        part.conventions[column] = replace(loaded.convention, whole=folded(column) in map(folded, uses.counts))
        if position in loaded.orders:
            part.orders[column] = [clean_label(label) for label in loaded.orders[position]]
        if position in loaded.value_labels:
            part.value_labels[column] = loaded.value_labels[position]
    return part


def _name_of(source: TableSource) -> str:
    if not isinstance(source, str | os.PathLike):
        return "the table"
    return "standard input" if source == "-" else os.fspath(source)


def _load(source: TableSource, name: str, wanted: Collection[str], options: ReadOptions) -> Loaded:
    mark = options.mark or "."
    if isinstance(source, Mapping):
        return load_mapping(source, wanted, mark, name)
    if (pandas := sys.modules.get("pandas")) and isinstance(source, pandas.DataFrame):
        return load_pandas(source, wanted, mark)

    from hdsl.tables import files  # late, since it imports Polars

    if isinstance(source, str | os.PathLike):
        return files.load_file(source, name, wanted, options)
    if files.is_frame(source):
        return files.load_frame(source, name, wanted, mark)
    raise UsageError(
        f"cannot read a table from a value of type {type(source).__name__}",
        fix="give a path, a pandas, Polars or Arrow frame, or a mapping from column names to lists",
    )
