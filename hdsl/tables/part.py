"""The loaded columns of one file or frame, and the judging of their cells as numbers."""

import json
import re
from dataclasses import dataclass, field

import numpy as np

from hdsl.arrays import Bools, Floats, Ints
from hdsl.errors import DataError
from hdsl.tables.cells import Cells, Rows
from hdsl.tables.decimals import Convention, Doubt, settle_mark
from hdsl.tables.options import ReadOptions
from hdsl.tables.spelling import as_number, clean_label, is_number, numbers_among

_DECIMAL_FIX = "say which mark is the decimal one, with --decimal point or --decimal comma"
_LONGEST_SHOWN = 60


@dataclass
class Part:
    """One source's share of a table.

    lines: the file line of each row; None for a frame.
    row_numbers: each row's count among the source's data rows; None while that is its position plus one.
    conventions: for each column, what the source suggests of its decimal mark.
    suspects: the rows that may be totals, each with the text that names it.
    """

    name: str
    size: int
    columns: dict[str, Cells]
    options: ReadOptions
    lines: Ints | None = None
    row_numbers: Ints | None = None
    conventions: dict[str, Convention] = field(default_factory=dict)
    suspects: dict[int, str] = field(default_factory=dict)

    def counted(self, rows: Rows) -> Ints:
        if self.row_numbers is not None:
            return self.row_numbers[rows]
        return np.arange(1, self.size + 1) if isinstance(rows, slice) else rows + 1

    def place(self, row: int) -> str:
        if self.lines is not None:
            return f"{self.name}:{self.lines[row]}"
        return f"{self.name}, row {self.counted(np.array([row]))[0]}"

    def mark(self, column: str, rows: Rows) -> str | Doubt:
        return self.options.mark or settle_mark(self.columns[column], rows, self.conventions.get(column, Convention()))

    def is_missing(self, column: str, rows: Rows) -> Bools:
        cells = self.columns[column]
        missing = cells.among(self.options.missing_cells)[rows]
        if codes := numbers_among(self.options.missing_cells):
            return missing | np.isin(cells.reading(self.options.mark or ".")[rows], codes)
        return missing

    def numbers(self, column: str, rows: Rows) -> Floats:
        mark = self.mark(column, rows)
        if isinstance(mark, Doubt):
            raise self._unsettled(column, np.arange(self.size)[rows], mark)
        values = self.columns[column].reading(mark)[rows]
        if self.options.missing is None and np.isfinite(values).all():
            return values
        missing = self.is_missing(column, rows) | np.isin(values, numbers_among(self.options.missing_cells))
        if (bad := ~(missing | np.isfinite(values))).any():
            raise self._not_numbers(column, np.arange(self.size)[rows][bad])
        return np.where(missing, np.nan, values)

    def _unsettled(self, column: str, rows: Ints, doubt: Doubt) -> DataError:
        text, place = clean_label(self.columns[column].text(rows[doubt.row])), self.place(rows[doubt.row])
        if doubt.against is None:
            readings = " or ".join(f"{as_number(text, mark):g}" for mark in ".,")
            return DataError(f"'{text}' in column '{column}' could be {readings}", place, _DECIMAL_FIX)
        other = rows[doubt.against]
        return DataError(
            f"'{text}' in column '{column}' does not use the decimal mark of "
            f"'{clean_label(self.columns[column].text(other))}' ({self.place(other)})",
            place,
            f"write the column's numbers in one way, or {_DECIMAL_FIX}",
        )

    def _not_numbers(self, column: str, rows: Ints) -> DataError:
        text = clean_label(self.columns[column].text(rows[0]))
        shown = text if len(text) <= _LONGEST_SHOWN else text[:_LONGEST_SHOWN] + "..."
        others = f" (the first of {len(rows)} such cells)" if len(rows) > 1 else ""
        infinite = np.isinf(as_number(text, ".")) or text.lower().lstrip("+-") in ("inf", "infinity")
        listed = json.dumps([*self.options.missing_cells, shown], ensure_ascii=False)
        fix = f"correct the cell or, if it means no value, add `missing {listed}` to the data line"
        if re.fullmatch(r"\([\d., ]+\)|[\d., ]+-", text):
            fix = "if it is negative, write it with a minus sign in front"
        elif is_number(text) and not infinite:
            fix = f"correct the cell, or {_DECIMAL_FIX}"
        elif is_number(text.strip("%$€£¥")) and not infinite:
            fix = "write the column as bare numbers, in the unit that the model expects"
        elif len(rows) == 1 and rows[0] == 0 and self.lines is not None:
            fix = f"{fix}; if the row holds units, delete it"
        cause = f"'{shown}' in column '{column}' is not a {'finite ' if infinite else ''}number{others}"
        return DataError(cause, self.place(rows[0]), fix)
