"""Expressions whose values are labels: groupings, and comparisons with quoted text."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from hdsl.arrays import Floats
from hdsl.binding.levels import recode
from hdsl.binding.scope import Frame
from hdsl.errors import DataError, SpecError, closest
from hdsl.expr import evaluate
from hdsl.syntax import tree
from hdsl.tables import Labels, check_distinct, clean_label, labels_of_numbers, sorted_labels

if TYPE_CHECKING:
    from hdsl.binding.lowering import Lowering


def literal_label(lowering: Lowering, node: tree.Node) -> str | None:
    """The label that a quoted text, a number or a named text spells."""
    if isinstance(node, tree.Name) and (definition := lowering.scope.spec.definitions.get(node.text)):
        return clean_label(definition.right.text) if isinstance(definition.right, tree.String) else None
    literal = node if isinstance(node, tree.String) else tree.literal_number(node)
    return clean_label(literal.text) if literal else None


def find_label(label: str, labels: tuple[str, ...], of: str, node: tree.Node) -> int:
    if label not in labels:
        guess = closest(label, labels[:5000])
        some = ", ".join(labels[:8]) + (", ..." if len(labels) > 8 else "")
        fix = f'did you mean "{guess}"?' if guess else f"its labels are {some}"
        raise SpecError(f"{of} has no label '{label}'", node.span, fix)
    return labels.index(label)


def _branches(node: tree.Node) -> tuple[tree.Node, ...]:
    return node.args if isinstance(node, tree.Call) and node.function.text == "if_else" else ()


def is_text(lowering: Lowering, node: tree.Node) -> bool:
    """Whether the spec itself makes this text, as opposed to a column that may hold either."""
    if isinstance(node, tree.Name) and (definition := lowering.scope.spec.definitions.get(node.text)):
        return is_text(lowering, definition.right)
    return isinstance(node, tree.String) or any(is_text(lowering, branch) for branch in _branches(node)[1:])


def labels(lowering: Lowering, node: tree.Node, frame: Frame) -> Labels | None:
    """The expression's label in each row of a table, or None if the table lacks its columns."""
    scope, table = lowering.scope, frame.table
    if isinstance(node, tree.Name):
        definition = scope.spec.definitions.get(node.text)
        if definition and not definition.members:
            return labels(lowering, definition.right, frame)
        if node.text in scope.unknowns:
            raise SpecError(f"'{node.text}' is an unknown, so it has no labels", node.span, "use a column here")
        if column := frame.column(node.text):
            return table.labels(column, checked=lowering.judges_labels)
        return labels_of_numbers(table.row_numbers.astype(float)) if scope.is_row(node.text) else None
    if isinstance(node, tree.String):
        return Labels(np.zeros(table.size, np.intp), (clean_label(node.text),))
    if not all(frame.column(name) for name in scope.columns_in(node)):
        return None
    if not is_text(lowering, node):
        return labels_of_numbers(known_values(lowering, node, frame))
    condition, *branches = _branches(node)
    chosen = known_values(lowering, condition, frame)
    names, (first, second) = _aligned([found for branch in branches if (found := labels(lowering, branch, frame))])
    codes = np.where(np.isnan(chosen), -1, np.where(chosen, first, second))
    occurring = tuple(names[code] for code in np.unique(codes[codes >= 0]))
    return Labels(recode(Labels(codes, names), occurring), occurring)


def known_values(lowering: Lowering, node: tree.Node, frame: Frame) -> Floats:
    expr = lowering.as_recorded(node, frame.rows)
    if expr.vars:
        raise SpecError("this depends on an unknown", node.span, "use only columns and constants here")
    return np.broadcast_to(evaluate(expr), frame.rows.size)


def _aligned(parts: list[Labels]) -> tuple[tuple[str, ...], list[np.ndarray]]:
    names = sorted_labels({name for part in parts for name in part.names})
    return names, [recode(part, names) for part in parts]


def compares_text(lowering: Lowering, node: tree.Operation) -> bool:
    sides = [part for side in node.operands for part in (side.items if isinstance(side, tree.ListOf) else [side])]
    if any(is_text(lowering, side) for side in sides):
        return True
    columns = [side.text for side in sides if isinstance(side, tree.Name) and lowering.scope.is_column(side.text)]
    if len(columns) < len(sides):
        return False
    frame = lowering.scope.holders(columns[0])[0]
    try:
        frame.table.numbers(frame.column(columns[0]) or "")
    except DataError:
        return True
    return False


def matches(lowering: Lowering, node: tree.Operation, frame: Frame) -> Floats | None:
    """`==`, `!=` or `in` between labels, for each row of a table. NaN where a label is missing."""
    left, right = node.operands
    if literal_label(lowering, left) is not None and node.operator != "in":
        left, right = right, left
    if (subject := labels(lowering, left, frame)) is None:
        return None
    same, absent = np.zeros(frame.rows.size, bool), subject.codes < 0
    for other in right.items if isinstance(right, tree.ListOf) else [right]:
        if (label := literal_label(lowering, other)) is not None:
            everywhere = [found for f in lowering.scope.frames if (found := labels(lowering, left, f))]
            known = (*(name for found in everywhere for name in found.names), *frame.table.left_out)
            find_label(label, known, left.span.text, other)
            if not frame.table.options.exact:  # else the filter would silently drop the other spelling's rows
                twins = [name for name in subject.names if name.casefold() == label.casefold()]
                check_distinct(twins, left.span.text, frame.table.name)
            same |= subject.codes == (subject.names.index(label) if label in subject.names else -2)
        elif (found := labels(lowering, other, frame)) is None:
            return None
        else:
            _, (mine, theirs) = _aligned([subject, found])
            same, absent = same | (mine == theirs), absent | (theirs < 0)
    return np.where(absent, np.nan, same != (node.operator == "ne"))
