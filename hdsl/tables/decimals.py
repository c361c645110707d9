"""Which mark is the decimal one. 1.234 and 1,234 are each a number in both conventions, a thousandfold apart."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from hdsl.tables.cells import Cells, NumberCells, Rows
from hdsl.tables.options import DEFAULT_MISSING
from hdsl.tables.spelling import OTHER_MARK, as_number, is_number


@dataclass(frozen=True)
class Convention:
    """What a source suggests: the mark that usually goes with its separator, and the mark that its columns show.

    whole: the column holds counts.
    """

    usual: str = "."
    shown: str | None = None
    whole: bool = False

    def allows(self, mark: str, *, as_decimal: bool) -> bool:
        """Whether a lone mark before three digits is safely a decimal mark, or safely a thousands separator."""
        if as_decimal:
            return self.shown == mark or (mark == self.usual == "." and self.shown is None)
        return self.shown == self.usual == OTHER_MARK[mark]


@dataclass(frozen=True)
class Doubt:
    """A cell that leaves the mark unsettled, and the cell that it contradicts, if any. Both count among `rows`."""

    row: int
    against: int | None = None


def mark_shown(columns: Iterable[Iterable[str]]) -> str | None:
    """The decimal mark that the wholly numeric columns of a sample prove, if they agree."""
    proved: set[str] = set()
    for column in columns:
        texts = set(column).difference(DEFAULT_MISSING)
        if sum(not is_number(text) for text in texts) <= len(texts) // 10:
            for text in filter(is_number, texts):
                proved.update(OTHER_MARK[mark] for mark in OTHER_MARK if math.isnan(as_number(text, mark)))
    return proved.pop() if len(proved) == 1 else None


def settle_mark(cells: Cells, rows: Rows, convention: Convention) -> str | Doubt:
    """The mark for these rows: proved by them, or else by the rest of the column, or else by the rest of the file."""
    if isinstance(cells, NumberCells) or (convention.allows(".", as_decimal=True) and not cells.has_comma):
        return "."
    needs_point, needs_comma = cells.needing(".", rows), cells.needing(",", rows)
    if needs_point.any() and needs_comma.any():
        rarer, commoner = sorted((needs_comma, needs_point), key=np.count_nonzero)
        return Doubt(int(rarer.argmax()), int(commoner.argmax()))
    if needs_point.any():
        return "."
    with_point, with_comma = np.abs(cells.reading(".")[rows]), np.abs(cells.reading(",")[rows])
    unsure = {".": with_point < with_comma, ",": with_comma < with_point}
    if needs_comma.any():
        # One stray 2,5 must not multiply the 1.234s of an ordinary file by a thousand.
        if convention.usual == "." and unsure["."].any():
            return Doubt(int(needs_comma.argmax()), int(unsure["."].argmax()))
        return ","
    marks = [mark for mark in unsure if unsure[mark].any()]
    if not marks:
        return "."
    if convention.whole and len(marks) == 1 and not convention.allows(marks[0], as_decimal=True):
        # As decimals, these would be fractions, or would have been written 900,000 where the column has 900.
        as_decimals = np.minimum(with_point, with_comma)
        if (as_decimals % 1 > 0).any() or (with_point == with_comma).any():
            return OTHER_MARK[marks[0]]
    convention = Convention(convention.usual, cells.proved_mark or convention.shown)
    for decimal in OTHER_MARK:
        if all(convention.allows(mark, as_decimal=mark == decimal) for mark in marks):
            return decimal
    return Doubt(int(unsure[marks[-1]].argmax()))
