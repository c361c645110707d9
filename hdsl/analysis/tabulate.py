"""A table's columns, for showing beside results or writing out again."""

from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np

from hdsl.arrays import Array, Floats
from hdsl.errors import DataError
from hdsl.ir import Response
from hdsl.results import Grid
from hdsl.semantics import Spec
from hdsl.semantics.expressions import keys_of
from hdsl.semantics.formulas import calls, inner
from hdsl.semantics.spec import names_in
from hdsl.syntax import tree
from hdsl.tables import Table
from hdsl.tables.kinds import holds_labels


def grouping_names(spec: Spec, *, members: bool = True) -> set[str]:
    """The names that the spec reads as labels. `members` are those that `levels(...)` takes its labels from."""
    keys: list[tree.Node] = [key for line in spec.data_lines for key in line.by]
    keys += [member for definition in spec.definitions.values() for member in definition.members if members]
    for node in (node for line in spec.lines for node in line.descendants()):
        keys += (
            node.indices if isinstance(node, tree.Subscript) else keys_of(node) if isinstance(node, tree.Call) else ()
        )
    keys += [inner(node) for own in spec.formulas.values() for node in own.variables if calls(node, "factor")]
    return {name.text for key in keys for name in names_in(key)} - spec.formulas.keys()


def whole_if_possible(values: Floats) -> Array:
    return values.astype(np.int64) if ((values == np.round(values)) & (np.abs(values) < 2**53)).all() else values


def columns_of(table: Table, spec: Spec, keep: Collection[str] = ()) -> dict[str, Array]:
    """The columns that the spec names: groupings and text as labels, and the rest as numbers."""
    wanted, as_text = (
        {name.casefold() for name in (*names, *keep)} for names in (spec.mentioned, grouping_names(spec))
    )
    found = {}
    terms = {
        node.text.casefold() for own in spec.formulas.values() for node in own.variables if isinstance(node, tree.Name)
    }
    for column in (column for column in table.header if column.casefold() in wanted):
        if column.casefold() not in as_text:
            with suppress(DataError):
                if column.casefold() not in terms or not holds_labels(table, column):
                    found[column] = whole_if_possible(table.numbers(column))
        if column not in found:
            labels = table.labels(column, checked=False)
            found[column] = np.array([*labels.names, ""], dtype=object)[labels.codes]
    return found


def with_categories(rows: Grid, lines: Sequence[tuple[Response, int]]) -> Grid:
    """What some rows of each response are for, with each row of a categorical one repeated for its categories."""
    if not any(line.levels for line, _ in lines):
        return rows
    labels = [line.levels.labels if line.levels else ("",) for line, _ in lines]
    picked = np.repeat(np.arange(len(rows)), np.repeat(list(map(len, labels)), [count for _, count in lines]))
    categories = [label for own, (_, count) in zip(labels, lines, strict=True) for label in own * count]
    name = lines[0][0].name if len(lines) == 1 else "category"
    columns = {**rows.rows(picked).columns, name + "_" * (name in rows.columns): categories}
    return Grid(columns, rows.keyed, None if rows.index is None else rows.index[picked])
