"""Rows that sum up other rows. A name alone proves nothing (Total sells oil), and neither does a sum (1, 2, 3)."""

import re
from dataclasses import dataclass

import numpy as np

from hdsl.arrays import Floats, Ints
from hdsl.errors import DataError
from hdsl.tables.cells import EVERY_ROW, Cells, NumberCells, Rows
from hdsl.tables.part import Part
from hdsl.tables.spelling import clean_label, is_number

# Sought in every row, so it is kept cheap. The wider list is tried only on the first row and the last few.
_TOTAL_ANYWHERE = re.compile(r"(?i)\b(?:sub)?totals?\b")
_TOTAL_NAME = re.compile(
    r"(?i)\W*(?:(?:grand |sub-?)?totals?|sum|summe|somme|suma|summa|totaal|totale|totalt|(?:ins)?gesamt\w*"
    r"|razem|итого|всего|合計|合计|总计|總計|합계|all|overall|combined|average|mean|all (?-i:[a-z]+))\W*"
)
_TOTAL_WORD = re.compile(rf"{_TOTAL_ANYWHERE.pattern}|^\W*(?:all|sum of)\s")
_NEVER_A_GROUP = re.compile(r"(?i)\b(?:grand |sub-?)total")
_LAST_ROWS = 3
_ROUNDING = 1e-3


@dataclass(frozen=True)
class Totals:
    """Rows, each with the text that names it, and whether they are sure to be totals."""

    rows: dict[int, str]
    certain: bool = False


def names_total(text: str) -> bool:
    return bool(_TOTAL_NAME.fullmatch(text) or _TOTAL_WORD.search(text))


def find_totals(part: Part, witnesses: list[Cells]) -> Totals:
    """The rows that are or may be totals. `witnesses` are unused columns that may name such a row."""
    if part.options.totals == "keep" or part.size < 2:
        return Totals({})
    texts = [cells for cells in (*part.columns.values(), *witnesses) if not isinstance(cells, NumberCells)]
    named = _named_rows(texts, part.size)
    if not named:
        return _unnamed_total(part, texts)
    if len(named) == part.size:
        return Totals({})
    rows = np.array(list(named))
    columns = _split_all(part, rows)
    # Subtotals and a grand total together count every row twice.
    sums = [_is_sum(own.sum(), rest) or (len(own) > 1 and _is_sum(own.sum() / 2, rest)) for own, rest in columns]
    lone = {row: name for row, name in named.items() if _stands_apart(row, name, named, part.size)}
    if any(sums):
        evidence = sum(int(np.count_nonzero(rest)) for _, rest in columns)
        return Totals(named, certain=len(named) == len(lone) == 1 and all(sums) and evidence >= 3)
    if any(map(_NEVER_A_GROUP.search, named.values())) or _summarise_blocks(named, columns):
        return Totals(named)
    return Totals({row: name for row, name in lone.items() if _may_summarise(name, _split_all(part, np.array([row])))})


def refuse_suspects(part: Part, rows: Rows) -> None:
    """Refuse rows that may be totals, if they are kept together with ordinary rows."""
    if not part.suspects:
        return
    kept = np.arange(part.size) if isinstance(rows, slice) else rows
    suspect = kept[np.isin(kept, list(part.suspects))]
    if 0 < len(suspect) < len(kept):
        name = part.suspects[int(suspect[0])]
        others = f", like {len(suspect) - 1} more," if len(suspect) > 1 else ""
        raise DataError(
            f"{f'the row {name!r}' if name else 'this row'}{others} may be a total or average of other rows",
            part.place(suspect[0]),
            "leave such rows out with --totals drop, or fit them as data with --totals keep",
        )


def _named_rows(texts: list[Cells], size: int) -> dict[int, str]:
    named: dict[int, str] = {}
    edges = {0, *range(max(0, size - _LAST_ROWS), size)}
    for cells in texts:
        found = cells.matching(_TOTAL_ANYWHERE)
        for name in {clean_label(cells.text(row)) for row in edges}:
            if names_total(name):
                found = found | (cells.among((name,)) & ~cells.among(()))
        if found.any() and not found.all():  # a word that every row has sets no row apart
            codes, names = cells.coded
            rows = np.flatnonzero(found)
            named.update(zip(rows.tolist(), (clean_label(names[code]) for code in codes[rows].tolist()), strict=True))
    return dict(sorted(named.items()))


def _stands_apart(row: int, name: str, named: dict[int, str], size: int) -> bool:
    """Whether the row is the only one of its name, at the top of the table or among the named rows that end it."""
    at_edge = row == 0 or (size - row <= _LAST_ROWS and all(later in named for later in range(row, size)))
    return at_edge and list(named.values()).count(name) == 1


def _unnamed_total(part: Part, texts: list[Cells]) -> Totals:
    """A last row that is the sum of the others in every column, under no name or under one such as a country's."""
    last = part.size - 1
    if part.size < 4:
        return Totals({})
    numeric = [name for name, cells in part.columns.items() if is_number(cells.text(last))]
    names = [clean_label(cells.text(last)) for cells in texts if not is_number(cells.text(0))]
    blank = bool(names) and not any(names)
    if not blank and (len(numeric) < 2 or part.size < 5):
        return Totals({})
    for name in numeric:
        pair = _split(part, name, np.array([last]))
        if not pair or np.count_nonzero(pair[1]) < 3 or not _is_sum(pair[0].sum(), pair[1], rounding=0):
            return Totals({})
    return Totals({last: next(filter(None, names), "")} if numeric else {}, certain=blank and len(numeric) > 1)


def _split_all(part: Part, rows: Ints) -> list[tuple[Floats, Floats]]:
    return [pair for column in part.columns if (pair := _split(part, column, rows))]


def _split(part: Part, column: str, rows: Ints) -> tuple[Floats, Floats] | None:
    """A column's numbers in these rows and in all the others, unless either has none."""
    if not any(is_number(part.columns[column].text(row)) for row in rows[[0, -1]]):
        return None
    mark = part.mark(column, EVERY_ROW)
    values = part.columns[column].reading(mark if isinstance(mark, str) else ".")
    usable = np.isfinite(values)
    if part.options.missing is not None:
        usable &= ~part.is_missing(column, EVERY_ROW)
    own = values[rows[usable[rows]]]
    usable[rows] = False
    return (own, values[usable]) if len(own) and usable.any() else None


def _is_sum(total: float, rest: Floats, rounding: float = _ROUNDING) -> bool:
    """Whether the total is the sum of the rest: exactly for whole numbers, else up to rounding."""
    gap = abs(total - rest.sum())
    if total == 0 or gap > max(rounding, 1e-12) * abs(total):
        return False
    return bool(gap == 0 or (rest % 1).any())


def _summarise_blocks(named: dict[int, str], columns: list[tuple[Floats, Floats]]) -> bool:
    """Whether, in some column, every named row is the sum of the rows since the last one, or lies amid them."""
    ends = np.array(list(named)) - np.arange(len(named))
    starts = np.concatenate([[0], ends[:-1]])
    if (ends - starts < 2).any():
        return False
    repeated = len(named) > 1 and all(map(_TOTAL_NAME.fullmatch, set(named.values())))
    for own, rest in columns:
        if len(own) == len(named) and len(rest) >= ends[-1]:
            sums, least, most = (how.reduceat(rest[: ends[-1]], starts) for how in (np.add, np.minimum, np.maximum))
            if (own.all() and np.allclose(own, sums)) or (repeated and ((least < own) & (own < most)).all()):
                return True
    return False


def _may_summarise(name: str, columns: list[tuple[Floats, Floats]]) -> bool:
    """Whether a row could be a sum that takes in hidden rows or, if its name says no more than that, a mean."""
    if any(own[0] > rest.max() and own[0] >= 0.75 * rest.sum() > 0 for own, rest in columns):
        return True
    if not _TOTAL_NAME.fullmatch(name):
        return False
    counts = sum(not own[0] % 1 and not (rest % 1).any() for own, rest in columns)
    return counts < 2 and all(abs(own[0] - rest.mean()) <= rest.std() for own, rest in columns)
