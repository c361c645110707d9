"""The care that a compared column needs. A grouping shows its labels in the results; a comparison hides them.

So a cell that is no answer at all, or is the wanted answer misspelled, would count as "not equal" unseen.
"""

import re
from collections.abc import Collection, Sequence

import numpy as np

from hdsl.arrays import Ints
from hdsl.errors import DataError
from hdsl.tables import Labels, Table
from hdsl.tables.likeness import alike_error, look_alike, near_spelling, spelling_classes

_NO_ANSWER = re.compile(r"(?i)[-–—?.*]+|[(<\[]?(?:missing|blank|null|n[./]a\.?)[)>\]]?")
_HEADING = re.compile(r"(?s)\{\s*\".*\}|.*\S\s+\S.*[?？:].*|.*？|(?:Open-Ended )?Response")
_HEADER_ROWS = 3


def check_compared(table: Table, column: str, quoted: Collection[str]) -> None:
    """Refuse cells that are not answers. One that the spec has `quoted` is meant as a label."""
    if table.options.legacy:
        return
    labels = table.labels(column, checked=False)
    if not table.options.exact:
        _refuse_headings(table, column, labels, quoted)
    if table.options.missing is None:
        signs = ("-", "--") if "+" in labels.names else ()
        for name in filter(_NO_ANSWER.fullmatch, labels.names):
            if name not in quoted and name not in signs:
                fix = (
                    f"if it means no value, add `{table.missing_clause(name)}` to the data line; "
                    f"if it is an answer, add `{table.missing_clause()}`"
                )
                cause = f"'{name}' in column '{column}' could be an answer, or stand for none"
                raise DataError(cause, table.place(_first_row(labels, name)), fix)


def check_spelled_apart(table: Table, column: str, labels: Labels, label: str, quoted: Collection[str]) -> None:
    """Refuse cells that the comparison with `label` would miss by their spelling."""
    if not table.options.exact and not table.options.legacy:
        others = (name for name in labels.names if name not in quoted or look_alike(name, label))
        if pair := near_spelling([label], others):
            raise alike_error(*pair, f"in column '{column}'", table.place(_first_row(labels, pair[1])))


def check_sides(table: Table, columns: tuple[str, str], names: Sequence[str], mine: Ints, theirs: Ints) -> None:
    """Refuse a row in which two compared columns, as codes into `names`, differ only in spelling."""
    if table.options.exact or table.options.legacy:
        return
    for classes in spelling_classes(names):
        if len(set(classes)) < len(names):
            own = np.array(classes)
            if (near := (np.minimum(mine, theirs) >= 0) & (mine != theirs) & (own[mine] == own[theirs])).any():
                row, where = int(near.argmax()), f"in '{columns[0]}' and '{columns[1]}'"
                raise alike_error(names[mine[row]], names[theirs[row]], where, table.place(row))


def _first_row(labels: Labels, name: str) -> int:
    return int((labels.codes == labels.names.index(name)).argmax())


def _refuse_headings(table: Table, column: str, labels: Labels, quoted: Collection[str]) -> None:
    """Survey tools write the question, and their own key for it, in rows below the names."""
    top = [row for row in range(min(_HEADER_ROWS, table.size)) if table.row_numbers[row] <= _HEADER_ROWS]
    lone = {
        row: labels.names[code]
        for row in top
        if (code := labels.codes[row]) >= 0 and np.count_nonzero(labels.codes == code) == 1
    }
    lone = {row: name for row, name in lone.items() if name not in quoted}
    rows = [row for row, name in lone.items() if name == column or _HEADING.fullmatch(name)]
    if rows and any(_HEADING.fullmatch(name) for name in labels.names if name not in lone.values()):
        rows = []  # a column of questions
    if rows := rows + [row for row in lone if table.row_numbers[row] <= table.wordy_rows]:
        cause = f"'{lone[min(rows)][:80]}' in column '{column}' looks like part of the header, not an answer"
        last = max(table.row_numbers[max(rows)], table.wordy_rows)
        fix = f"if so, delete such rows or add 'where row > {last}' to the data line; if it is an answer, add `exact`"
        raise DataError(cause, table.place(min(rows)), fix)
