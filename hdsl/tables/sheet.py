"""The data rows of a sheet of text: what is left without blank rows, repeated headers and footnotes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from hdsl.arrays import Bools, Ints
from hdsl.errors import DataError, counted
from hdsl.tables.cells import Cells
from hdsl.tables.decimals import Convention, mark_shown
from hdsl.tables.layout import Record, count_wordy_rows, filled_cells, is_note
from hdsl.tables.loaded import Loaded, wanted_positions
from hdsl.tables.options import DEFAULT_MISSING
from hdsl.tables.scanned import scan
from hdsl.tables.spelling import SPACES, clean_label, is_number
from hdsl.tables.totals import names_total

_FOOT_ROWS = 50


@dataclass(frozen=True)
class Sheet:
    """A text file or a worksheet, cut at its header.

    head: its first rows, with the header at `header_at`.
    body: every row below the header, as text, at least as wide as the header.
    lines, widths: for each row of the body, where it starts and how many fields were written.
    merged: as in `Loaded`.
    """

    head: Sequence[Record]
    header_at: int
    body: pl.LazyFrame
    lines: Ints
    widths: Ints
    usual_mark: str = "."
    notes: tuple[str, ...] = ()
    merged: dict[int, int] = field(default_factory=dict)

    @property
    def header(self) -> list[str]:
        return [clean_label(name) for name in self.head[self.header_at]]

    def whole_rows(self, rows: Ints) -> pl.LazyFrame:
        """These rows, which are in order, with all their columns."""
        stretch = self.body.slice(int(rows[0]), int(rows[-1] - rows[0]) + 1).with_row_index("row", int(rows[0]))
        return stretch.filter(pl.col("row").is_in(pl.Series(rows, dtype=pl.get_index_type()).implode())).drop("row")

    def records(self, rows: Ints) -> list[Record]:
        found = self.whole_rows(rows).collect().rows() if len(rows) else []
        return [[cell or "" for cell in cells[: self.widths[row]]] for row, cells in zip(rows, found, strict=True)]


def load_sheet(sheet: Sheet, name: str, wanted: Collection[str]) -> Loaded:
    header = sheet.header
    if not len(sheet.lines):
        return Loaded(header, 0, {})
    below = sheet.head[sheet.header_at + 1 :]
    positions = wanted_positions(header, wanted) or [0]
    height, scanned = scan(sheet.body, {at: _looks_numeric(below, at) for at in positions})
    if height != len(sheet.lines):
        raise DataError("cannot tell where the rows end", name, "check the quotes, or save the file again as CSV")
    blank, repeated = _blank_and_repeated(sheet, scanned[positions[0]], header[positions[0]])
    is_data = ~(blank | repeated)
    foot_start = max(0, int(np.count_nonzero(is_data)) - _FOOT_ROWS)
    last_rows = np.flatnonzero(is_data[foot_start:])[-_FOOT_ROWS:] + foot_start
    foot = sheet.records(last_rows)
    footnotes = last_rows[len(foot) - _count_footnotes(foot, last_rows, blank, len(header)) :]
    is_data[footnotes] = False
    if len(header) == 1 and is_data.any():
        # With one column, an empty line between values is how a missing value is written.
        inside = slice(int(is_data.argmax()), int(np.flatnonzero(is_data)[-1]))
        is_data[inside] |= blank[inside]
    _check_widths(sheet, is_data, name)

    sample = [*below, *foot[: len(foot) - len(footnotes)]]
    by_column = [{record[at] for record in sample if at < len(record)} for at in range(len(header))]
    if extra := _witnesses(by_column, sample, positions):
        scanned |= scan(sheet.body, dict.fromkeys(extra, False))[1]
    lines = sheet.lines
    columns: dict[int, Cells] = dict(scanned)
    if not is_data.all():
        columns, lines = {at: cells.only(is_data) for at, cells in scanned.items()}, lines[is_data]

    notes = list(sheet.notes)
    if titles := sum(bool(filled_cells(record)) for record in sheet.head[: sheet.header_at]):
        notes.append(f"{name}: skipped {counted(titles, 'line')} above the header")
    for rows, what in (np.flatnonzero(repeated), "repeating the header"), (footnotes, "of notes below the table"):
        if len(rows):
            notes.append(f"{name}:{sheet.lines[rows[0]]}: skipped {counted(len(rows), 'line')} {what}")
    convention = Convention(sheet.usual_mark, mark_shown(by_column))
    wordy = count_wordy_rows([record for record in below if filled_cells(record)])
    return Loaded(header, len(lines), columns, lines, convention, notes, merged=sheet.merged, wordy_rows=wordy)


def _looks_numeric(sample: Sequence[Record], at: int) -> bool:
    """Whether a column is likelier to be used as numbers: it starts with one, and is not a short list of codes."""
    texts = [record[at] for record in sample if at < len(record) and record[at] not in DEFAULT_MISSING]
    return bool(texts) and is_number(texts[0]) and len(set(texts)) > len(texts) // 2


def _witnesses(by_column: list[set[str]], sample: list[Record], loaded: list[int]) -> list[int]:
    """The unused columns that may mark a totals row: by naming it, or by a label that only the last row lacks."""
    found = [at for at, texts in enumerate(by_column) if any(map(names_total, texts))]
    if sample and sample[0] and sample[-1] and not sample[-1][0].strip() and not is_number(sample[0][0]):
        found.append(0)
    return sorted(set(found).difference(loaded))


def _blank_and_repeated(sheet: Sheet, column: Cells, title: str) -> tuple[Bools, Bools]:
    """Which rows are empty, and which repeat the header. One column rules out most rows, so few are read whole."""
    blank, repeated = np.zeros((2, len(sheet.lines)), dtype=bool)
    if len(rows := np.flatnonzero(column.among(("", title)))):
        cells = [pl.nth(at).fill_null("").str.strip_chars(SPACES) for at in range(len(sheet.body.collect_schema()))]
        same = (cell.str.normalize("NFC") == title for cell, title in zip(cells, sheet.header, strict=False))
        flags = sheet.whole_rows(rows).select(
            blank=pl.all_horizontal(cell == "" for cell in cells), repeated=pl.all_horizontal(same)
        )
        blank[rows], repeated[rows] = (flag.to_numpy() for flag in flags.collect())
    if len(sheet.header) == 1:  # there, a cell that equals the header may as well be a label
        repeated[:] = False
    return blank, repeated


def _count_footnotes(foot: list[Record], rows: Ints, blank: Bools, width: int) -> int:
    """How many of the last rows are notes. A blank row sets apart all that follows it, up to the next data row."""
    count, apart = 0, False
    for record, row in zip(foot, rows, strict=True):
        apart = bool(row and blank[row - 1]) or (apart and count > 0)
        count = count + 1 if is_note(record, width, apart) else 0
    return count


def _check_widths(sheet: Sheet, is_data: Bools, name: str) -> None:
    """Refuse a row whose cells may have slid under the wrong names."""
    header = sheet.header
    named = max(at + 1 for at, title in enumerate(header) if title)
    rows = np.flatnonzero(is_data & ((sheet.widths < named) | (sheet.widths > len(header))))
    if not len(rows):
        return
    if len(rows) == np.count_nonzero(is_data) and np.all(sheet.widths[rows] == max(sheet.widths[rows[0]], len(header))):
        # Every row is longer by the same amount, which is harmless if they only end in separators.
        beyond = pl.nth(range(len(header), sheet.widths[rows[0]])).fill_null("").str.strip_chars(SPACES)
        rows = rows[sheet.whole_rows(rows).select(pl.any_horizontal(beyond != "")).collect().to_series().to_numpy()]
        if not len(rows):
            return
    record, width = sheet.records(rows[:1])[0], sheet.widths[rows[0]]
    fix = "put quotes round a cell that holds the separator, or name the extra column in the header"
    if width < named:
        fix = "write every field, leaving a missing one empty, or delete the line"
    elif len(rows) == np.count_nonzero(is_data) and len(header) > 1:
        fix = (
            f"if each row starts with its own name or number, put a title for that first in the header; otherwise {fix}"
        )
    elif len(header) == 1:
        fix = f"if these are decimal commas, add --decimal comma; otherwise {fix}"
    cause = f"this row has {counted(width, 'field')} but the header has {len(header)}: {' | '.join(record)[:100]}"
    raise DataError(cause, f"{name}:{sheet.lines[rows[0]]}", fix)
