"""What every kind of source hands over, and the choice of columns that they share."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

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
    """

    header: Sequence[str]
    size: int
    columns: dict[int, Cells]
    lines: Ints | None = None
    convention: Convention = field(default_factory=Convention)
    notes: Sequence[str] = ()


def wanted_positions(header: Sequence[str], wanted: Collection[str]) -> list[int]:
    """Where the header has one of the wanted names, which are already folded."""
    return [position for position, name in enumerate(header) if name and folded(name) in wanted]


def no_rows(name: str) -> DataError:
    return DataError("the table has no data rows", name, "give a header, and at least one row below it")
