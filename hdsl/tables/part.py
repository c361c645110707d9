"""The loaded columns of one file or frame, the judging of their cells as numbers, and their stored form.

A column's distinct texts are stored as the bytes of a JSON list. Arrays of strings would pad every text to the
longest, and netCDF's own strings end at a NUL.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from hdsl.arrays import Array, Bools, Floats, Ints
from hdsl.errors import DataError
from hdsl.tables.cells import Cells, CodedCells, NumberCells, Rows, coded_rows
from hdsl.tables.decimals import Convention, Doubt, settle_mark
from hdsl.tables.options import ReadOptions
from hdsl.tables.spelling import FAILED_FORMULA, as_number, clean_label, is_number, numbers_among

_DECIMAL_FIX = "say which mark is the decimal one, with --decimal point or --decimal comma"
_LONGEST_SHOWN = 60
_NO_ANSWER = re.compile(r"(?i)\b(?:refus|missing|unknown|no answer|not (?:applicable|a[sn]|stated)|do ?n.?t know|dk\b)")


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '\\"') + '"'


@dataclass
class Part:
    """One source's share of a table.

    lines: the file line of each row; None for a frame.
    row_numbers: each row's count among the source's data rows; None while that is its position plus one.
    conventions: for each column, what the source suggests of its decimal mark.
    suspects: the rows that may be totals, each with the text that names it.
    orders, value_labels, wordy_rows: as in `Loaded`, but by the columns' names.
    """

    name: str
    size: int
    columns: dict[str, Cells]
    options: ReadOptions
    lines: Ints | None = None
    row_numbers: Ints | None = None
    conventions: dict[str, Convention] = field(default_factory=dict)
    suspects: dict[int, str] = field(default_factory=dict)
    orders: dict[str, list[str]] = field(default_factory=dict)
    value_labels: dict[str, dict[str, str]] = field(default_factory=dict)
    wordy_rows: int = 0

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

    def missing_cells(self, column: str) -> tuple[str, ...]:
        """The cells that mean no value, with the codes whose labels do."""
        words = self.options.missing_cells
        return (*words, *(code for code, label in self.value_labels.get(column, {}).items() if label in words))

    def missing_clause(self, *more: str) -> str:
        """The clause that adds to the missing cells. A list replaces the usual words, so it repeats those in use."""
        words = self.options.missing or [
            word
            for word in self.options.missing_cells
            if not word or any((cells.among((word,)) & ~cells.among(())).any() for cells in self.columns.values())
        ]
        return f"missing [{', '.join(map(_quoted, [*words, *more]))}]"

    def is_missing(self, column: str, rows: Rows) -> Bools:
        cells, words = self.columns[column], self.missing_cells(column)
        missing = cells.among(words)[rows]
        if codes := numbers_among(words):
            return missing | np.isin(cells.reading(self.options.mark or ".")[rows], codes)
        return missing

    def numbers(self, column: str, rows: Rows) -> Floats:
        mark = self.mark(column, rows)
        if isinstance(mark, Doubt):
            raise self._unsettled(column, np.arange(self.size)[rows], mark)
        values, codes = self.columns[column].reading(mark)[rows], numbers_among(self.missing_cells(column))
        if self.options.missing is None:
            self._refuse_no_answer(column, rows, values)
            if not codes and np.isfinite(values).all():
                return values
        missing = self.is_missing(column, rows) | np.isin(values, codes)
        if (bad := ~(missing | np.isfinite(values))).any():
            raise self._not_numbers(column, np.arange(self.size)[rows][bad], bool(np.isfinite(values).any()))
        return np.where(missing, np.nan, values)

    def _refuse_no_answer(self, column: str, rows: Rows, values: Floats) -> None:
        """Refuse a code such as 99 "Refused", which the file labels but does not declare missing."""
        for code, label in self.value_labels.get(column, {}).items():
            if _NO_ANSWER.search(label) and (found := values == as_number(code, ".")).any():
                fix = (
                    f"if it means no value, add `{self.missing_clause(label)}` to the data line, with any others "
                    f"like it; if the number is meant, add `{self.missing_clause()}`"
                )
                cause = f"{code} in column '{column}' is labelled '{label}', but is used as a number"
                raise DataError(cause, self.place(np.arange(self.size)[rows][found.argmax()]), fix)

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

    def _not_numbers(self, column: str, rows: Ints, has_numbers: bool) -> DataError:
        text = clean_label(self.columns[column].text(rows[0]))
        shown = text if len(text) <= _LONGEST_SHOWN else text[:_LONGEST_SHOWN] + "..."
        others = f" (the first of {len(rows)} such cells)" if len(rows) > 1 else ""
        infinite = np.isinf(as_number(text, ".")) or text.lower().lstrip("+-") in ("inf", "infinity")
        # Declaring a cell missing drops its row unseen, so that is offered only where the cell may hold no value.
        if infinite or FAILED_FORMULA.fullmatch(text):
            fix = "correct the cell, or the formula that gave it; empty it only if there is no value"
        elif re.fullmatch(r"\([\d., ]+\)|\d[\d., ]*-", text):
            fix = "if it is negative, write it with a minus sign in front"
        elif re.fullmatch(r"[<>≤≥]=?\s*[-+]?[\d.,]+|[\d.,]+\+", text):
            fix = "if it is a limit, write the number alone, mark such rows in another column, and model the censoring"
        elif is_number(text):
            fix = f"correct the cell, or {_DECIMAL_FIX}"
        elif re.match(r"\d{4}-\d\d-\d\d|\d\d?[/.]\d\d?[/.]\d\d|\d\d?:\d\d", text):
            fix = "write a date as a number, such as the days since 1970 with days(date), or use it as a grouping"
        elif re.match(r"[-+]?[$€£¥]?\s*\d", text):
            fix = "write the column as bare numbers, in the unit that the model expects"
        elif not has_numbers:
            name = column if column.isidentifier() else f"`{column}`"
            label = _quoted(shown)
            fix = f"a column of words can be compared, as in ({name} == {label}), or be a grouping, as in b[{name}]"
        else:
            fix = "correct the cell"
            if shown == text and not any(map(str.isdigit, text)):
                fix += f" or, if it means no value (and not zero), add `{self.missing_clause(text)}` to the data line"
            on_top = self.counted(rows[-1:])[0] == len(rows) <= 3
            if on_top and not any(is_number(cells.text(rows[0])) for cells in self.columns.values()):
                fix = f"if this row holds units or other headings, delete it; otherwise {fix}"
        cause = f"'{shown}' in column '{column}' is not a {'finite ' if infinite else ''}number{others}"
        return DataError(cause, self.place(rows[0]), fix)


def store_part(part: Part, rows: Rows, key: str, arrays: dict[str, Array]) -> dict[str, Any]:
    """Add these rows of a part to `arrays`, and return their description."""
    arrays[f"{key}_rows"] = part.counted(rows)
    if part.lines is not None:
        arrays[f"{key}_lines"] = part.lines[rows]
    columns = []
    for index, (name, cells) in enumerate(part.columns.items()):
        convention = part.conventions.get(name, Convention())
        if isinstance(cells, NumberCells):
            values, kind = cells.values[rows], cells.values.dtype.name
            arrays[f"{key}_column{index}"] = values.astype(
                {"bool": "int8", "float16": "f4"}.get(kind, kind), copy=False
            )
        else:
            (codes, texts), kind = coded_rows(cells, rows), "text"
            arrays[f"{key}_column{index}"] = codes.astype(np.int32)
            arrays[f"{key}_texts{index}"] = np.frombuffer(json.dumps(texts).encode(), dtype=np.uint8)
            if not isinstance(rows, slice) and (cells.has_comma or convention != Convention(whole=convention.whole)):
                # The rows that are not stored may be the ones that settled the mark.
                convention = replace(convention, shown=cells.proved_mark or convention.shown)
        columns.append([name, kind, asdict(convention)])
    suspects = list(part.suspects.items())
    if suspects and not isinstance(rows, slice):
        suspects = [(at, part.suspects[row]) for at, row in enumerate(rows.tolist()) if row in part.suspects]
    return {
        "name": part.name,
        "options": asdict(part.options),
        "has_lines": part.lines is not None,
        "columns": columns,
        "suspects": suspects,
        "orders": part.orders,
        "value_labels": part.value_labels,
        "wordy_rows": part.wordy_rows,
    }


def restore_part(described: dict[str, Any], key: str, arrays: Mapping[str, Array]) -> Part:
    row_numbers = np.asarray(arrays[f"{key}_rows"], dtype=np.intp)

    def per_row(name: str, kind: Any) -> Array:
        return np.asarray(arrays[f"{key}_{name}"], dtype=kind).reshape(len(row_numbers))

    columns: dict[str, Cells] = {}
    for index, (name, kind, _) in enumerate(described["columns"]):
        if kind == "text":
            codes = per_row(f"column{index}", np.intp)
            texts = json.loads(np.asarray(arrays[f"{key}_texts{index}"], dtype=np.uint8).tobytes())
            if ((codes < -1) | (codes >= len(texts))).any():
                raise ValueError(f"column '{name}' has a code with no text")
            columns[name] = CodedCells(codes, texts)
        else:
            columns[name] = NumberCells(per_row(f"column{index}", kind))
    options = {name: tuple(value) if isinstance(value, list) else value for name, value in described["options"].items()}
    return Part(
        described["name"],
        len(row_numbers),
        columns,
        ReadOptions(**{"legacy": True} | options),  # type: ignore[arg-type]
        per_row("lines", np.intp) if described["has_lines"] else None,
        row_numbers,
        {name: Convention(**convention) for name, _, convention in described["columns"]},
        dict(described["suspects"]),
        # Format 1 has none of these, and no `legacy`.
        described.get("orders", {}),
        described.get("value_labels", {}),
        described.get("wordy_rows", 0),
    )
