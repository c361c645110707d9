"""What a user can say about a table that the table cannot say for itself."""

from dataclasses import dataclass
from typing import Literal

from hdsl.errors import UsageError

DEFAULT_MISSING = ("", "NA", "NaN", "N/A")
MARKS = {"point": ".", "comma": ","}


@dataclass(frozen=True)
class ReadOptions:
    """How to read a table.

    missing: the cells that mean "no value", in place of the empty cell, NA, NaN and N/A.
    exact: keep apart labels that differ only in case or spelling.
    encoding: the encoding of a text file.
    decimal: the decimal mark of numbers written as text. The other mark then groups thousands.
    sheet: the name of the sheet to read in a workbook.
    totals: whether rows that look like totals are data (keep) or not (drop).
    """

    missing: tuple[str, ...] | None = None
    exact: bool = False
    encoding: str = "utf-8"
    decimal: Literal["point", "comma"] | None = None
    sheet: str | None = None
    totals: Literal["keep", "drop"] | None = None

    def __post_init__(self) -> None:
        for name, value, choices in ("decimal", self.decimal, MARKS), ("totals", self.totals, ("keep", "drop")):
            if value is not None and value not in choices:
                raise UsageError(f"{name} cannot be {value!r}", fix=f"use {' or '.join(choices)}")

    @property
    def missing_cells(self) -> tuple[str, ...]:
        return DEFAULT_MISSING if self.missing is None else self.missing

    @property
    def mark(self) -> str | None:
        return MARKS[self.decimal] if self.decimal else None
