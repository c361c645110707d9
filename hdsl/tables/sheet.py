"""The table within a sheet of text: its header, and its rows without titles, blanks, repeated headers and footnotes."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from hdsl.arrays import Bools, Ints
from hdsl.errors import DataError, counted
from hdsl.tables.cells import Cells
from hdsl.tables.decimals import Convention, mark_shown
from hdsl.tables.loaded import Loaded, wanted_positions
from hdsl.tables.options import DEFAULT_MISSING
from hdsl.tables.series import scan
from hdsl.tables.spelling import SPACES, clean_label, folded, is_number
from hdsl.tables.totals import names_total

type Record = Sequence[str]

HEAD_ROWS = 200
_DATE = re.compile(r"\d+[-/.]\d+[-/.]\d+")
_DIGIT = re.compile(r"\d")
_NOTE_START = re.compile(r"(?i)\s*(?:#+\s|[*†‡©]|```|(?:data )?(?:sources?|notes?|quelle|fuente|nb)\b\s*\d*\s*[:.])")
_FOOT_ROWS = 50


@dataclass(frozen=True)
class Header:
    """A row that may be the header: its position, the wanted names that it holds, and its filled cells."""

    position: int
    matches: frozenset[str]
    filled: int


def filled_cells(record: Record) -> list[str]:
    return [cell for cell in record if cell.strip(SPACES)]


def find_header(head: Sequence[Record], wanted: Collection[str]) -> Header | None:
    """The first row, unless a later one is plainly better. A label that equals a wanted name must not win."""
    best, after_blank, data_rows = None, False, 0
    for position, record in enumerate(head):
        if cells := filled_cells(record):
            row = Header(position, frozenset(name for name in map(folded, cells) if name in wanted), len(cells))
            if best is None or _is_better(row, best, cells, after_blank, data_rows):
                best, data_rows = row, 0
            else:
                data_rows += any(map(is_number, cells)) if data_rows == 0 else 1
        after_blank = not cells
    return best


def _is_better(row: Header, best: Header, cells: Record, after_blank: bool, data_rows: int) -> bool:
    more, fuller = len(row.matches) > len(best.matches), row.filled > best.filled
    if len(row.matches) < len(best.matches) or not (more or fuller):
        return False
    if any(map(is_number, cells)):
        return more and fuller and (best.filled == 1 or after_blank) and row.matches >= best.matches
    if more:
        return row.matches > best.matches or after_blank or (fuller and not data_rows)
    return row.matches == best.matches and (after_blank or not data_rows) and (bool(row.matches) or best.filled <= 2)


def count_wordy_rows(rows: Sequence[Record]) -> int:
    """How many of the first rows, up to two, hold no number, and have words atop a column of numbers or keys."""
    for count in 1, 2:
        if len(rows) < count + 3 or any(map(_is_numeric, rows[count - 1])):
            break
        for cells in zip(*rows, strict=False):
            above, below = cells[:count], cells[count:]
            keys = not any(map(_DIGIT.search, above)) and all(map(_DIGIT.search, below))
            filled = all(cell.strip(SPACES) not in DEFAULT_MISSING for cell in above)
            if filled and (keys or all(map(_is_numeric, below))):
                return count
    return 0


def _is_numeric(cell: str) -> bool:
    return is_number(cell) or _DATE.match(cell) is not None


def is_note(record: Record, width: int, after_blank: bool) -> bool:
    """Whether a row at the foot of a table of this width is prose. `record` has as many fields as were written."""
    cells = filled_cells(record)
    if is_number(cells[0]) or cells[0] != record[0]:
        return False
    if _NOTE_START.match(cells[0]):
        return len(record) != width or not any(map(is_number, cells)) or after_blank
    if width == 1:
        return False
    if len(record) == 1:  # straight below the data, a word or two may be a row that was cut short
        return after_blank or len(cells[0].split()) > 3
    prose = after_blank and " " in cells[0].strip()
    return prose and (len(cells) == 1 or (len(record) != width and not is_number(cells[1])))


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
