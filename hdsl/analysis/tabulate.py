"""A table's columns, for showing beside results or writing out again."""

from collections.abc import Collection
from contextlib import suppress

import numpy as np

from hdsl.arrays import Array, Floats
from hdsl.errors import DataError
from hdsl.semantics import Spec
from hdsl.semantics.expressions import keys_of
from hdsl.semantics.formulas import calls, inner
from hdsl.semantics.spec import names_in
from hdsl.syntax import tree
from hdsl.tables import Table
from hdsl.tables.kinds import holds_labels


def grouping_names(spec: Spec) -> set[str]:
    """The names that the spec reads as labels."""
    keys: list[tree.Node] = [key for line in spec.data_lines for key in line.by]
    keys += [member for definition in spec.definitions.values() for member in definition.members]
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
