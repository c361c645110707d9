"""Expressions whose values are labels: groupings, and comparisons with quoted text."""

from collections.abc import Iterator

import numpy as np

from hdsl.arrays import Floats, Ints
from hdsl.binding import axes, compared
from hdsl.binding.base import BaseLowering
from hdsl.binding.scope import Frame
from hdsl.errors import DataError, SpecError, closest, some_of
from hdsl.expr import Dim, evaluate
from hdsl.semantics.expressions import reads_as_recorded
from hdsl.semantics.links import IDENTITY
from hdsl.syntax import tree, unparse
from hdsl.tables import Labels, clean_label, labels_of_numbers, names_among, recode, sorted_labels
from hdsl.tables.likeness import near_spelling
from hdsl.tables.options import DEFAULT_MISSING
from hdsl.tables.spelling import standard


def literal_label(lowering: BaseLowering, node: tree.Node) -> str | None:
    """The label that a quoted text, a number or a constant spells."""
    if isinstance(node, tree.Name) and (definition := lowering.scope.spec.definitions.get(node.text)):
        if node.text in lowering.scope.constants:
            return labels_of_numbers(np.array([lowering.scope.constants[node.text]], float)).names[0]
        named = definition.right if isinstance(definition.right, tree.String) else definition.constant
        return clean_label(named.text) if named and not definition.target.keys else None
    literal = node if isinstance(node, tree.String) else tree.literal_number(node)
    return clean_label(literal.text) if literal else None


def find_label(label: str, labels: tuple[str, ...], of: str, node: tree.Node) -> int:
    for spelling in label, standard(label):
        if spelling in labels:
            return labels.index(spelling)
    near = near_spelling([label], labels[:5000])
    guess = near[1] if near else closest(label, labels[:5000])
    fix = f'did you mean "{guess}"?' if guess else f"its labels are {some_of(labels)}"
    if label in DEFAULT_MISSING:
        fix += '; such a cell is missing, which missing(...) tests, unless the data line says `missing [""]`'
    raise SpecError(f"{of} has no label '{label}'", node.span, fix)


def _branches(node: tree.Node) -> tuple[tree.Node, ...]:
    return node.args if isinstance(node, tree.Call) and node.function.text == "if_else" else ()


def _is_ordered(node: tree.Node) -> bool:
    return isinstance(node, tree.Call) and node.function.text == "ordered"


def listed_order(lowering: BaseLowering, node: tree.Call) -> tuple[str, ...]:
    """The levels that `ordered(...)` lists."""
    items, order = node.args[1], dict[str, None]()
    for item in items.items if isinstance(items, tree.ListOf) and items.items else [items]:
        label = literal_label(lowering, item) if item is not items else None
        if label is None or standard(label) in order:
            cause = f"'{label}' is listed twice" if label else "ordered() needs a list of labels in quotes"
            raise SpecError(cause, item.span, 'write ordered(answer, ["poor", "fair", "good"]), with each level once')
        order[standard(label)] = None
    return tuple(order)


def among(found: Labels, order: tuple[str, ...], node: tree.Node, frame: Frame) -> Ints:
    """Each row's position in a list that must hold all of the labels."""
    codes = recode(found, order)
    if (outside := (codes < 0) & (found.codes >= 0)).any():
        label = found.names[found.codes[outside.argmax()]]
        near = near_spelling([label], order)
        guess = near[1] if near else closest(label, order)
        fix = f"if it means '{guess}', correct the cell; otherwise " if guess else ""
        fix += "add it to the list, or to the data line's `missing [...]` if it means no answer"
        cause = f"{node.span.text} is '{label}', which is not among its levels {some_of(order)}"
        raise DataError(cause, frame.table.place(int(outside.argmax())), fix)
    return codes


def _in_order(lowering: BaseLowering, node: tree.Call, frame: Frame) -> Labels | None:
    if (found := lowering.labels(node.args[0], frame)) is None:
        return None
    order = listed_order(lowering, node)
    if lowering.judges_labels:  # a filter may be what removes the others
        among(found, order, node.args[0], frame)
    names = sorted_labels(found.names, order)
    return Labels(recode(found, names), names, order)


def is_text(lowering: BaseLowering, node: tree.Node) -> bool:
    """Whether the spec itself makes this text, as opposed to a column that may hold either."""
    pending, seen, definitions = [node], set(), lowering.scope.spec.definitions
    while pending:
        if isinstance(part := pending.pop(), tree.String) or _is_ordered(part):
            return True
        if isinstance(part, tree.Name) and part.text in definitions and part.text not in seen:
            seen.add(part.text)
            pending.append(definitions[part.text].right)
        pending += _branches(part)[1:]
    return False


def labels(lowering: BaseLowering, node: tree.Node, frame: Frame) -> Labels | None:
    """The expression's label in each row of a table, or None if the table lacks its columns."""
    scope, table = lowering.scope, frame.table
    definition = scope.spec.definitions.get(node.text) if isinstance(node, tree.Name) else None
    if definition and definition.formula:
        return None
    if definition and not definition.is_levels:
        if definition.target.link is IDENTITY and not definition.constant:
            return lowering.labels(definition.right, frame)
    elif isinstance(node, tree.Name):
        if node.text in scope.unknowns:
            raise SpecError(f"'{node.text}' is an unknown, so it has no labels", node.span, "use a column here")
        if column := frame.column(node.text):
            if node.text in scope.spec.axes:
                return axes.labels(lowering, node.text, frame, column)
            return table.labels(column, checked=lowering.judges_labels)
        return labels_of_numbers(table.row_numbers.astype(float)) if scope.is_row(node.text) else None
    if isinstance(node, tree.String):
        return Labels(np.zeros(table.size, np.intp), (clean_label(node.text),))
    if isinstance(node, tree.Call) and _is_ordered(node):
        return _in_order(lowering, node, frame)
    if not scope.belongs_to(frame, [node]):
        return None
    if not is_text(lowering, node):
        return labels_of_numbers(known_values(lowering, node, frame))
    condition, *branches = _branches(node)
    chosen = known_values(lowering, condition, frame)
    choices = [found for branch in branches if (found := lowering.labels(branch, frame))]
    if len(choices) < len(branches):
        return None
    names = names_among(choices)
    codes = np.where(np.isnan(chosen), -1, np.where(chosen, *(recode(choice, names) for choice in choices)))
    occurring = tuple(names[code] for code in np.unique(codes[codes >= 0]))
    return Labels(recode(Labels(codes, names), occurring), occurring)


def known_values(lowering: BaseLowering, node: tree.Node, frame: Frame) -> Floats:
    expr = lowering.as_recorded(node, frame.rows)
    if expr.vars:
        raise SpecError("this depends on an unknown", node.span, "use only columns and constants here")
    return np.broadcast_to(evaluate(expr), frame.rows.size)


def require_defined(lowering: BaseLowering, node: tree.Node, values: Floats, dim: Dim) -> None:
    """Refuse a value such as log(-1) or 0/0, which would otherwise pass for a missing cell and be left out."""
    scope, undefined = lowering.scope, np.isnan(values)
    if not undefined.any() or not (frame := scope.frame_of(dim)):
        return
    for part in scope.reach(node, lambda part: not reads_as_recorded(part)):
        if reads_as_recorded(part):
            undefined = undefined & ~np.isnan(evaluate(lowering.as_recorded(part, dim)))
        elif isinstance(part, tree.Name) and scope.is_column(part.text):
            is_missing = tree.Call(part.span, tree.Name(part.span, "missing"), (part,))
            undefined = undefined & (evaluate(lowering.as_recorded(is_missing, dim)) == 0)
    if undefined.any():
        cause = f"{unparse(node)} is not a number here, though none of its cells is missing"
        fix = "look for a log or root of a negative number, or 0/0; correct the cell, or leave the row out with 'where'"
        raise DataError(cause, frame.table.place(int(undefined.argmax())), fix)


def _sides(node: tree.Operation) -> list[tree.Node]:
    return [part for side in node.operands for part in (side.items if isinstance(side, tree.ListOf) else [side])]


def compares_text(lowering: BaseLowering, node: tree.Operation) -> bool:
    sides, scope = _sides(node), lowering.scope
    if any(is_text(lowering, side) for side in sides):
        return True
    columns = [side.text for side in sides if isinstance(side, tree.Name) and scope.is_column(side.text)]
    if len(columns) < len(sides):
        return False
    held = [(frame.table, frame.column(name) or "") for name in columns for frame in scope.holders(name)[:1]]
    if all(table.has_value_labels(column) for table, column in held):  # each may code one answer in its own way
        return True
    try:
        held[0][0].numbers(held[0][1])
    except DataError:
        return True
    return False


def compared_columns(lowering: BaseLowering, root: tree.Node) -> Iterator[list[tree.Name]]:
    """For each comparison of text in an expression, the columns whose labels it reads."""
    for node in lowering.scope.reach(root):
        if isinstance(node, tree.Operation) and node.operator in ("eq", "ne", "in") and compares_text(lowering, node):
            yield _label_columns(lowering, node)


def _label_columns(lowering: BaseLowering, comparison: tree.Operation) -> list[tree.Name]:
    found, pending, seen, scope = [], _sides(comparison), set(), lowering.scope
    while pending:
        part = pending.pop(0)
        if isinstance(part, tree.Name) and part.text not in seen:
            seen.add(part.text)
            if definition := scope.spec.definitions.get(part.text):
                pending += definition.members or [definition.right]
            elif scope.is_column(part.text):
                found.append(part)
        pending += part.children[:1] if _is_ordered(part) else _branches(part)[1:]
    return found


def quoted(lowering: BaseLowering, node: tree.Node) -> set[str]:
    """The labels that the spec, or this expression, puts in quotes."""
    own = (part.text for part in node.descendants() if isinstance(part, tree.String))
    texts = set(map(clean_label, {*lowering.scope.texts, *own}))
    return texts | set(map(standard, texts))


def matches(lowering: BaseLowering, node: tree.Operation, frame: Frame) -> Floats | None:
    """`==`, `!=` or `in` between labels, for each row of a table. NaN where a label is missing."""
    (left, right), table = node.operands, frame.table
    if literal_label(lowering, left) is not None and node.operator != "in":
        left, right = right, left
    if (subject := labels(lowering, left, frame)) is None:
        return None
    name, named = left.span.text, quoted(lowering, node)
    for part in _label_columns(lowering, node) if lowering.judges_labels else ():
        if column := frame.column(part.text):
            compared.check_compared(table, column, named)
    same, absent = np.zeros(frame.rows.size, bool), subject.codes < 0
    for other in right.items if isinstance(right, tree.ListOf) else [right]:
        if (label := literal_label(lowering, other)) is not None:
            everywhere = [found for f in lowering.scope.frames if (found := labels(lowering, left, f))]
            known = (*(own for found in everywhere for own in found.names), *table.left_out)
            label = known[find_label(label, known, name, other)]
            compared.check_spelled_apart(table, name, subject, label, named)
            same |= subject.codes == (subject.names.index(label) if label in subject.names else -2)
        elif (found := labels(lowering, other, frame)) is None:
            return None
        else:
            names = names_among([subject, found])
            mine, theirs = recode(subject, names), recode(found, names)
            compared.check_sides(table, (name, other.span.text), names, mine, theirs)
            same, absent = same | (mine == theirs), absent | (theirs < 0)
    return np.where(absent, np.nan, same != (node.operator == "ne"))
