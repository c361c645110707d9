"""Labels that have an order: from `ordered(...)`, or from a column that brings its own."""

from functools import partial, reduce

import numpy as np

from hdsl.arrays import Floats
from hdsl.binding import text
from hdsl.binding.base import BaseLowering
from hdsl.binding.scope import Frame
from hdsl.errors import DataError, SpecError
from hdsl.expr import Data, Dim, Expr, call, evaluate
from hdsl.expr.functions import COMPARISONS
from hdsl.syntax import tree
from hdsl.syntax.unparse import spelled
from hdsl.tables.spelling import is_number


def order_of(lowering: BaseLowering, node: tree.Node) -> tuple[str, ...]:
    """All the levels of ordered text, whether they occur or not. A column of numbers stays one."""
    scope = lowering.scope
    while isinstance(node, tree.Name) and (definition := scope.spec.definitions.get(node.text)):
        node = definition.right
    if isinstance(node, tree.Call) and node.function.text == "ordered":
        return text.listed_order(lowering, node)
    if not isinstance(node, tree.Name) or not scope.is_column(node.text):
        return ()
    frame = scope.holders(node.text)[0]
    try:
        frame.table.numbers(column := frame.column(node.text) or "")
    except DataError:
        return frame.table.labels(column, checked=False).order
    return ()


def response_order(lowering: BaseLowering, name: str) -> tuple[str, ...]:
    """The levels of an ordinal response that is text. As a number, it is its level's position, from 1."""
    line = lowering.scope.observed.get(name)
    return order_of(lowering, tree.Name(line.target.span, name)) if line and line.distribution.is_ordinal else ()


def require_order(lowering: BaseLowering, name: tree.Name) -> None:
    """Refuse an ordinal response of words that have no order."""
    if lowering.scope.is_column(name.text) and not order_of(lowering, name):
        frame = lowering.scope.holders(name.text)[0]
        try:
            frame.table.numbers(column := frame.column(name.text) or "")
        except DataError:
            if not any(map(is_number, labels := frame.table.labels(column, checked=False).names)):
                listed = ", ".join(f'"{label}"' for label in labels[:12])
                fix = f"write grade = ordered({spelled(name.text)}, [{listed}]), lowest first, and give grade this line"
                raise SpecError(f"the labels of {name.text} have no order", name.span, fix) from None


def is_response(lowering: BaseLowering, node: tree.Call) -> bool:
    names = (name for name, line in lowering.scope.observed.items() if line.distribution.is_ordinal)
    return any(getattr(lowering.scope.spec.definitions.get(name), "right", None) is node for name in names)


def positions(lowering: BaseLowering, node: tree.Node, frame: Frame) -> Floats | None:
    if (labels := lowering.labels(node, frame)) is None:
        return None
    codes = text.among(labels, order_of(lowering, node), node, frame)
    return np.where(codes < 0, np.nan, codes + 1.0)


def compared(lowering: BaseLowering, node: tree.Operation, context: Dim | None) -> Expr | None:
    """A comparison of ordered text with its quoted levels, as one of positions."""
    subject, other = node.operands[0], node.operands[-1]
    if is_flipped := isinstance(subject, tree.String):
        subject, other = other, subject
    quoted = other.items if isinstance(other, tree.ListOf) else (other,)
    if node.operator not in (*COMPARISONS, "in") or not all(isinstance(part, tree.String) for part in quoted):
        return None
    is_drawn = isinstance(subject, tree.Name) and bool(response_order(lowering, subject.text))
    if (
        not quoted
        or (node.operator in ("eq", "ne", "in") and not is_drawn)
        or not (order := order_of(lowering, subject))
    ):
        return None
    if is_drawn:  # checks and predictions put other values in its place
        value = lowering.lower(subject, context)
    else:
        read = partial(positions, lowering, subject)
        value = Data("level", lowering.levels.carry(read, context, subject, lowering.owner), context)
    places = [
        1 + text.find_label(text.literal_label(lowering, part) or "", order, subject.span.text, part) for part in quoted
    ]
    operator = "eq" if node.operator == "in" else node.operator
    test = reduce(partial(call, "or"), (call(operator, *((at, value) if is_flipped else (value, at))) for at in places))
    return (
        test if test.vars else Data("level_test", np.where(np.isnan(evaluate(value)), np.nan, evaluate(test)), test.dim)
    )
