"""Values that are levels: `Categorical` lines, the indices that they give, and comparisons with their labels."""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from hdsl.arrays import Floats
from hdsl.binding import ordering, text
from hdsl.binding.base import BaseLowering
from hdsl.binding.scope import Frame
from hdsl.distributions.categorical import is_numbered, level_codes, pick
from hdsl.errors import SpecError, some_of
from hdsl.expr import ZERO, Const, Data, Dim, Expr, call, evaluate, range_of, sum_of
from hdsl.expr.functions import COMPARISONS
from hdsl.expr.ranges import is_whole
from hdsl.semantics import Distribution
from hdsl.syntax import tree, unparse
from hdsl.tables import positions_among, recode

MAX_LEVELS = 200  # of a Categorical, or of an unknown index; each has an expression of its own


def grouping_of(lowering: BaseLowering, distribution: Distribution, left: Sequence[tree.Name]) -> tree.Name:
    """The grouping that a Categorical's argument has and its left side lacks."""
    (node,) = distribution.args.values()
    found = [key for key in lowering.scope.open_groupings(node) if key not in left]
    if not found:
        cause = f"Categorical chooses among the levels of a grouping, and {unparse(node)} has none that the left lacks"
        raise SpecError(cause, node.span, "define k = levels(3) or k = levels(column), and write Categorical(w[k])")
    if len(found) > 1:
        cause = f"Categorical could choose among the levels of {found[0].text} or of {found[1].text}"
        raise SpecError(cause, node.span, "put one of them in the left side's brackets, or index it by a label")
    require_few(lowering.levels.dim((found[0],)), node)
    return found[0]


def require_few(levels: Dim, node: tree.Node) -> None:
    if levels.size > MAX_LEVELS:
        cause = f"{levels.name} has {levels.size:,} levels to choose among, and the limit is {MAX_LEVELS}"
        raise SpecError(cause, node.span, "merge the rare ones, or use a distribution for numbers")


def levels_of(lowering: BaseLowering, node: tree.Node) -> Dim | None:
    """If the expression's value is a level, the levels that it is one of."""
    spec = lowering.scope.spec
    match node:
        case tree.Subscript():
            return levels_of(lowering, node.base)
        case tree.Call(function=tree.Name(text="lag")):
            return levels_of(lowering, node.args[0])
        case tree.Name() if (line := spec.stochastics.get(node.text)) and line.distribution.is_categorical:
            return lowering.levels.dim((grouping_of(lowering, line.distribution, line.target.keys),))
        case tree.Name() if (definition := spec.definitions.get(node.text)) and not definition.target.link.prefix:
            if definition.is_levels:
                return None if lowering.scope.holders(node.text) else lowering.levels.dim((node,))
            return levels_of(lowering, definition.right)
    return None


def response_levels(lowering: BaseLowering, name: str) -> Dim | None:
    line = lowering.scope.observed.get(name)
    is_categorical = line and line.distribution.is_categorical and lowering.reads_model
    return levels_of(lowering, tree.Name(line.target.span, name)) if line and is_categorical else None


def positions(lowering: BaseLowering, node: tree.Name, levels: Dim, frame: Frame) -> Floats | None:
    """The codes of a response that is text, in each row of a table."""
    if (labels := lowering.labels(node, frame)) is None:
        return None
    found = text.among(labels, levels.labels, node, frame)
    return np.where(found < 0, np.nan, found + 1.0)


def own_codes(lowering: BaseLowering, key: tree.Name, context: Dim | None) -> Expr:
    """A grouping from `levels(...)`, read as a number."""
    levels = lowering.levels.dim((key,))
    found = np.array(level_codes(levels))[lowering.levels.codes(key, context, levels, lowering.owner)]
    return Data(key.text, found, context if found.ndim else None)


def choices(lowering: BaseLowering, node: tree.Node, value: Expr, into: Dim) -> dict[float, int]:
    """For each value that an unknown index can take, its position in `into`, or -1 where that has no such level."""
    written, own = unparse(node), levels_of(lowering, node)
    if own:
        found = dict(zip(level_codes(own), positions_among(own.labels, into.labels).tolist(), strict=True))
        lacking = [label for label, at in zip(own.labels, found.values(), strict=True) if at < 0]
        fix = f"index by it only what is defined over {own.name}"
    else:
        low, high = range_of(value)
        if not is_whole(value) or not high - low < MAX_LEVELS:
            cause = f"an unknown in brackets must be one of at most {MAX_LEVELS} levels, but {written} need not be"
            raise SpecError(cause, node.span, "give it a line such as z[row] ~ Categorical(w[k])")
        known = dict(zip(level_codes(into), range(into.size), strict=True)) if is_numbered(into) else {}
        found = {float(code): known.get(code, -1) for code in np.arange(np.ceil(low), np.floor(high) + 1)}
        lacking = [f"{code:g}" for code, at in found.items() if at < 0]
        fix = f"write {written} + 1" if known and all(code + 1 in known for code in found) else "bound it"
    if lacking:
        cause = f"{written} can be {lacking[0]}, but the levels of {into.name} are {some_of(into.labels)}"
        raise SpecError(cause, node.span, fix)
    return found


def compared(lowering: BaseLowering, node: tree.Operation, context: Dim | None) -> Expr | None:
    """A comparison of a level with labels, or with a column of them, as one of codes."""
    if node.operator not in (*COMPARISONS, "in") or not lowering.reads_model:
        return None
    subject, other = node.operands
    if is_flipped := levels_of(lowering, subject) is None and node.operator != "in":
        subject, other = other, subject
    if (levels := levels_of(lowering, subject)) is None:
        return None
    items = other.items if isinstance(other, tree.ListOf) else (other,)
    is_equality = node.operator in ("eq", "ne", "in")
    labels = [label for item in items if (label := text.literal_label(lowering, item)) is not None]
    if is_numbered(levels) and not (is_equality and len(labels) == len(items)):
        return None
    value = lowering.lower(subject, context)
    if len(labels) == len(items):
        order = levels.labels if is_equality else ordering.order_of(lowering, subject)
        if not order:
            cause = f"the levels of {subject.span.text} have no order"
            raise SpecError(cause, node.span, 'compare them with ==, != or in, as in z in ["a", "b"]')
        named = [position(label, item, order, levels, subject) for label, item in zip(labels, items, strict=True)]
        test = COMPARISONS["eq" if is_equality else node.operator]
        chosen = [
            code
            for code, place in zip(level_codes(levels), map(order.index, levels.labels), strict=True)
            if any(test(at, place) if is_flipped else test(place, at) for at in named)
        ]
        parts, tests = [value], [call("eq", value, code) for code in chosen]
    elif is_equality:
        parts = [value, *(_as_codes(lowering, item, levels, context) for item in items)]
        tests = [call("eq", value, part) for part in parts[1:]]
    else:
        raise SpecError("these levels have no order", node.span, "compare them with ==, != or in")
    found = reduce(partial(call, "or"), tests) if tests else ZERO
    found = call("not", found) if node.operator == "ne" else found
    if found.vars:
        return found
    missing = np.isnan(evaluate(sum_of(parts)))
    return Data("level_test", np.where(missing, np.nan, evaluate(found)), context if missing.ndim else found.dim)


def position(label: str, node: tree.Node, order: tuple[str, ...], levels: Dim, subject: tree.Node) -> int:
    if is_numbered(levels) and (number := tree.literal_number(node)) and number.value in level_codes(levels):
        return level_codes(levels).index(number.value)
    return text.find_label(label, order, subject.span.text, node)


def _as_codes(lowering: BaseLowering, node: tree.Node, levels: Dim, context: Dim | None) -> Expr:
    """Labels of text by their codes among these levels, and 0 for any other label."""
    if own := levels_of(lowering, node):
        value = lowering.lower(node, context)
        codes = [Const(at + 1) for at in positions_among(own.labels, levels.labels)]
        if own.labels == levels.labels:
            return value
        return pick(value, level_codes(own), codes) + (
            ZERO if value.vars else Data("gaps", 0 * evaluate(value), value.dim)
        )

    def read(frame: Frame) -> Floats | None:
        found = lowering.labels(node, frame)
        return np.where(found.codes < 0, np.nan, recode(found, levels.labels) + 1.0) if found else None

    return Data("level", lowering.levels.carry(read, context, node, lowering.owner), context)
