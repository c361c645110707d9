"""A table: some rows of one or more sources. A cell is judged only when its row is kept and its column is asked for."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from hdsl.arrays import Array, Bools, Floats, Ints
from hdsl.errors import DataError
from hdsl.tables.cells import EVERY_ROW, Rows, coded_rows
from hdsl.tables.labels import Labels, labels_of_texts, respelled
from hdsl.tables.likeness import check_distinct
from hdsl.tables.options import ReadOptions
from hdsl.tables.part import Part, restore_part, store_part
from hdsl.tables.spelling import FAILED_FORMULA, as_seen, folded, is_typed, standard
from hdsl.tables.totals import refuse_suspects


@dataclass(frozen=True)
class Share:
    """The rows that a table takes from a part: which they are there, and where they stand in the table."""

    part: Part
    rows: Rows
    positions: Rows


@dataclass(frozen=True, eq=False)
class Table:
    """Columns by name, as numbers or as labels. Rows are positions from 0. Do not write to the arrays it returns.

    header: every column name of the source, loaded or not.
    notes: what was left out in reading, for the user to see.
    left_out: the labels of the totals rows that were left out.
    """

    header: tuple[str, ...]
    notes: tuple[str, ...]
    left_out: tuple[str, ...]
    _parts: tuple[Part, ...] = field(repr=False)
    _last_row_number: int
    _rows: Ints | None = field(default=None, repr=False)  # into the parts laid end to end; None for all, in order
    _offsets: tuple[int, ...] = (0,)  # what each part adds to its row numbers
    _numbers: dict[str, Floats] = field(default_factory=dict, init=False, repr=False)
    _labels: dict[str, Labels] = field(default_factory=dict, init=False, repr=False)
    _checked: set[str] = field(default_factory=set, init=False, repr=False)

    @property
    def name(self) -> str:
        return self._parts[0].name

    @property
    def options(self) -> ReadOptions:
        return self._parts[0].options

    @property
    def size(self) -> int:
        return self._starts[-1] if self._rows is None else len(self._rows)

    @cached_property
    def row_numbers(self) -> Ints:
        """Each row's count among the source's data rows, from 1. Appended rows carry on from the last."""
        shares = zip(self._shares, self._offsets, strict=True)
        return self._joined([share.part.counted(share.rows) + offset for share, offset in shares])

    @property
    def wordy_rows(self) -> int:
        """How many of the source's first rows have only words, in columns that otherwise hold digits."""
        return self._parts[0].wordy_rows

    def missing_clause(self, *more: str) -> str:
        return self._parts[0].missing_clause(*more)

    def has_value_labels(self, column: str) -> bool:
        return column in self._parts[0].value_labels

    def has_categories(self, column: str) -> bool:
        return column in self._parts[0].orders

    def place(self, row: int) -> str:
        part, row = self._locate(row)
        return part.place(row)

    def cell(self, column: str, row: int) -> str:
        """The cell as written."""
        part, row = self._locate(row)
        return part.columns[column].text(row) if column in part.columns else ""

    def numbers(self, column: str) -> Floats:
        """The column as numbers, with NaN where a cell is missing."""
        if column not in self._numbers:
            self._refuse_totals()
            self._numbers[column] = self._gather(column, Part.numbers, np.nan)
        return self._numbers[column]

    def labels(self, column: str, *, checked: bool = True) -> Labels:
        """The column as labels. With `checked`, refuse labels that look alike and rows that may be totals."""
        if column not in self._labels:
            self._labels[column] = self._label(column)
        if checked and column not in self._checked:
            self._refuse_totals()
            self._judge(column, self._labels[column])
            self._checked.add(column)
        return self._labels[column]

    def is_missing(self, column: str) -> Bools:
        return self._gather(column, Part.is_missing, True)

    def keep(self, rows: Ints) -> Table:
        """The table of these rows."""
        return replace(self, _rows=np.asarray(rows, dtype=np.intp) if self._rows is None else self._rows[rows])

    def extended(self, other: Table) -> Table:
        """This table with the other's rows appended. A column that one of them lacks is missing there."""
        names = _matched_names(self, other)
        appended = [
            replace(
                part,
                columns={names[name]: cells for name, cells in part.columns.items()},
                conventions={names[name]: convention for name, convention in part.conventions.items()},
                value_labels={names[name]: labels for name, labels in part.value_labels.items()},
            )
            for part in other._parts
        ]
        return Table(
            (*self.header, *(name for name in names.values() if name not in self.header)),
            self.notes + other.notes,
            self.left_out + other.left_out,
            (*self._parts, *appended),
            self._last_row_number + other._last_row_number,
            np.concatenate([self._indices(), other._indices() + self._starts[-1]]),
            (*self._offsets, *(offset + self._last_row_number for offset in other._offsets)),
        )

    def stored(self) -> tuple[dict[str, Array], str]:
        """The kept rows as one-dimensional numeric arrays, and JSON for all else."""
        arrays: dict[str, Array] = {}
        parts = [store_part(share.part, share.rows, f"part{at}", arrays) for at, share in enumerate(self._shares)]
        if len(parts) > 1:
            arrays["order"] = np.argsort(np.r_[*(share.positions for share in self._shares)])
        facts = [self.header, self.notes, self.left_out, self._last_row_number, self._offsets]
        return arrays, json.dumps({"parts": parts, "facts": facts})

    @classmethod
    def restore(cls, arrays: Mapping[str, Array], description: str) -> Table:
        """The table that `stored` described."""
        try:
            described = json.loads(description)
            parts = tuple(restore_part(part, f"part{at}", arrays) for at, part in enumerate(described["parts"]))
            header, notes, left_out, last, offsets = described["facts"]
            order = np.asarray(arrays["order"], dtype=np.intp) if len(parts) > 1 else None
            return cls(tuple(header), tuple(notes), tuple(left_out), parts, last, order, tuple(offsets))
        except (LookupError, TypeError, ValueError) as error:
            raise DataError(f"the saved table is damaged ({error})", fix="fit the model again") from error

    def __reduce__(self) -> tuple[Any, ...]:
        # A segment sent to another process must not drag the whole source along.
        return Table.restore, self.stored()

    @cached_property
    def _starts(self) -> list[int]:
        return [sum(part.size for part in self._parts[:count]) for count in range(len(self._parts) + 1)]

    @cached_property
    def _shares(self) -> list[Share]:
        if len(self._parts) == 1:
            return [Share(self._parts[0], EVERY_ROW if self._rows is None else self._rows, EVERY_ROW)]
        indices, shares = self._indices(), []
        for part, start in zip(self._parts, self._starts, strict=False):
            positions = np.flatnonzero((start <= indices) & (indices < start + part.size))
            shares.append(Share(part, indices[positions] - start, positions))
        return shares

    def _indices(self) -> Ints:
        return np.arange(self.size) if self._rows is None else self._rows

    def _locate(self, row: int) -> tuple[Part, int]:
        index = range(self.size)[row] if self._rows is None else int(self._rows[row])
        owner = sum(start <= index for start in self._starts) - 1
        return self._parts[owner], index - self._starts[owner]

    def _joined(self, pieces: list[Any]) -> Array:
        """One array from a piece, or a scalar, for each share."""
        if len(pieces) == 1:
            return np.asarray(pieces[0])
        whole = np.empty(self.size, dtype=np.result_type(*pieces))
        for share, piece in zip(self._shares, pieces, strict=True):
            whole[share.positions] = piece
        return whole

    def _gather(self, column: str, read: Callable[[Part, str, Rows], Array], absent: float) -> Array:
        self._require(column)
        return self._joined(
            [read(share.part, column, share.rows) if column in share.part.columns else absent for share in self._shares]
        )

    def _label(self, column: str) -> Labels:
        """The first source settles the spelling and the order, so that rows to predict change no label."""
        self._require(column)
        pieces = [self._piece(column, share) for share in self._shares]
        labels = first = pieces[0]
        if len(pieces) > 1:
            codes: list[Ints] = []
            names: list[str] = []
            for piece in pieces:
                codes.append(np.where(piece.codes < 0, -1, piece.codes + len(names)))
                names.extend(piece.names)
            labels = labels_of_texts(self._joined(codes), names, order=first.order)
        if self.options.legacy:
            return labels
        spell = standard if first.names and all(map(is_typed, first.names)) else as_seen
        if self.options.exact and len(set(map(spell, first.names))) < len(first.names):
            return labels
        return respelled(labels, spell)

    def _piece(self, column: str, share: Share) -> Labels:
        part = share.part
        if column not in part.columns:
            return Labels(np.array(-1), ())
        codes, texts = coded_rows(part.columns[column], share.rows)
        missing, order = part.missing_cells(column), part.orders.get(column, ())
        if named := part.value_labels.get(column) or self._parts[0].value_labels.get(column):
            texts = [text if text in missing else named.get(text, text) for text in texts]
        return labels_of_texts(codes, texts, missing, order)

    def _judge(self, column: str, labels: Labels) -> None:
        options = self.options
        if options.exact:
            return
        check_distinct(labels.names, column, self.name, legacy=options.legacy)
        failed = [code for code, name in enumerate(labels.names) if name[:1] == "#" and FAILED_FORMULA.fullmatch(name)]
        if failed and not options.legacy:
            row = int(np.isin(labels.codes, failed).argmax())
            cause = f"'{labels.names[labels.codes[row]]}' in column '{column}' is a failed formula, not a label"
            raise DataError(cause, self.place(row), "correct the formula; empty the cell only if there is no value")

    def _require(self, column: str) -> None:
        if not any(column in part.columns for part in self._parts):
            raise DataError(f"column '{column}' was not read", self.name, "use a column that the spec mentions")

    def _refuse_totals(self) -> None:
        for share in self._shares:
            refuse_suspects(share.part, share.rows)


def _matched_names(table: Table, other: Table) -> dict[str, str]:
    """The name that each of the other's columns takes in the table: its own, or one that differs only in case."""
    free = [name for name in table.header if name not in other.header]
    names = {}
    for name in other.header:
        alike = [] if name in table.header else [known for known in free if folded(known) == folded(name)]
        rivals = [rival for rival in other.header if folded(rival) == folded(name) and rival not in table.header]
        if alike and len(alike) + len(rivals) > 2 and any(name in part.columns for part in other._parts):
            cause = f"the columns {', '.join(map(repr, alike + rivals))} differ only in case"
            raise DataError(cause, other.name, f"spell the header as in {table.name}")
        names[name] = alike[0] if alike else name
    return names
