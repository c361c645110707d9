"""What every kind of source hands over, and the choice of columns that they share."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from hdsl.arrays import Ints
from hdsl.errors import DataError
from hdsl.tables.cells import Cells
from hdsl.tables.decimals import Convention
from hdsl.tables.spelling import folded


@dataclass(frozen=True)
class Loaded:
    """The data rows of a source.

    columns: by position in the header. Besides the wanted ones, any that may name a totals row.
    lines: the file line of each row, if the source has lines.
    orders: the labels of each ordered column, in its order; none for categories that have no order.
    value_labels: for each column of labelled codes, the label of each code.
    merged: for each column with a number in cells merged over several rows, the first line of one.
    wordy_rows: how many of the first rows have only words, in columns that otherwise hold digits.
    """

    header: Sequence[str]
    size: int
    columns: dict[int, Cells]
    lines: Ints | None = None
    convention: Convention = field(default_factory=Convention)
    notes: Sequence[str] = ()
    orders: dict[int, list[str]] = field(default_factory=dict)
    value_labels: dict[int, dict[str, str]] = field(default_factory=dict)
    merged: dict[int, int] = field(default_factory=dict)
    wordy_rows: int = 0


class Wanted(frozenset[str]):
    """Names, and patterns for more columns to load. The patterns play no part in finding the header."""

    patterns: Collection[str] = ()
    up_to = 0  # a source with at most this many columns has them all loaded, named or not


def wanted_positions(header: Sequence[str], wanted: Collection[str]) -> list[int]:
    """Where the header has one of the wanted names, which are already folded."""
    patterns, up_to = (wanted.patterns, wanted.up_to) if isinstance(wanted, Wanted) else ((), 0)
    if len(header) <= up_to:
        return list(range(len(header)))
    return [
        position
        for position, name in enumerate(header)
        if name and (folded(name) in wanted or any(fnmatchcase(name, pattern) for pattern in patterns))
    ]


def no_rows(name: str) -> DataError:
    return DataError("the table has no data rows", name, "give a header, and at least one row below it")
