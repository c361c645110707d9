"""What a user can say about a table that the table cannot say for itself."""

from dataclasses import dataclass
from typing import Literal

from hdsl.errors import UsageError

_FORMAT_1_MISSING = ("", "NA", "NaN", "N/A")
# Not "None" or "-", which can mean zero, nor "Na" or "Nan", which are names.
DEFAULT_MISSING = (
    *_FORMAT_1_MISSING,
    *("na", "n/a", "N/a", "n.a.", "N.A.", "#N/A", "#NA", "<NA>", "nan", "NAN", "-nan", "NaT"),
    *("NULL", "null", "Null", "\\N", "."),
)
MARKS = {"point": ".", "comma": ","}


@dataclass(frozen=True)
class Uses:
    """What a spec does with some of its names, where that settles how their columns are read."""

    counts: frozenset[str] = frozenset()
    responses: frozenset[str] = frozenset()
    patterns: tuple[str, ...] = ()  # the columns that match one of these are wanted too


@dataclass(frozen=True)
class ReadOptions:
    """How to read a table.

    missing: the cells that mean "no value", in place of the empty cell, NA, NULL and the like.
    exact: keep apart labels that differ only in case or spelling.
    encoding: the encoding of a text file.
    decimal: the decimal mark of numbers written as text. The other mark then groups thousands.
    sheet: the name of the sheet to read in a workbook.
    totals: whether rows that look like totals are data (keep) or not (drop).
    legacy: set by opening a fit saved in format 1, whose rows, and any rows to predict, are read as they were then.
    """

    missing: tuple[str, ...] | None = None
    exact: bool = False
    encoding: str = "utf-8"
    decimal: Literal["point", "comma"] | None = None
    sheet: str | None = None
    totals: Literal["keep", "drop"] | None = None
    legacy: bool = False

    def __post_init__(self) -> None:
        for name, value, choices in ("decimal", self.decimal, MARKS), ("totals", self.totals, ("keep", "drop")):
            if value is not None and value not in choices:
                raise UsageError(f"{name} cannot be {value!r}", fix=f"use {' or '.join(choices)}")

    @property
    def missing_cells(self) -> tuple[str, ...]:
        if self.missing is not None:
            return self.missing
        return _FORMAT_1_MISSING if self.legacy else DEFAULT_MISSING

    @property
    def mark(self) -> str | None:
        return MARKS[self.decimal] if self.decimal else None
