"""Telling a header, a title and a footnote apart, in rows of text."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from hdsl.tables.options import DEFAULT_MISSING
from hdsl.tables.spelling import SPACES, folded, is_number

type Record = Sequence[str]

HEAD_ROWS = 200
_DATE = re.compile(r"\d+[-/.]\d+[-/.]\d+")
_DIGIT = re.compile(r"\d")
_NOTE_START = re.compile(r"(?i)\s*(?:#+\s|[*†‡©]|```|(?:data )?(?:sources?|notes?|quelle|fuente|nb)\b\s*\d*\s*[:.])")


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
