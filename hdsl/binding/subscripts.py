"""`p[g]`, `p["label"]` and `mu[z[row]]`."""

import math

import numpy as np

from hdsl.arrays import Array
from hdsl.binding import categories
from hdsl.binding.base import BaseLowering
from hdsl.binding.lags import lacking, with_gaps
from hdsl.binding.levels import Keys, listed
from hdsl.binding.text import find_label, literal_label
from hdsl.distributions.categorical import pick
from hdsl.errors import SpecError
from hdsl.expr import Dim, Expr, Index, take
from hdsl.semantics.expressions import is_lag
from hdsl.syntax import tree

MAX_CHOICES = 1000


def _label(lowering: BaseLowering, node: tree.Subscript, index: tree.Node) -> str | None:
    if isinstance(index, tree.Name) and lowering.scope.is_correlation(node.base):
        return index.text
    return literal_label(lowering, index)


def is_computed(lowering: BaseLowering, index: tree.Node) -> bool:
    """Whether an index is a value and no grouping: an unknown level, or the lag of a categorical response."""
    is_lagged = any(map(is_lag, lowering.scope.reach(index))) and categories.levels_of(lowering, index) is not None
    return is_lagged or lowering.scope.reads_unknown(index)


def groupings(lowering: BaseLowering, node: tree.Subscript) -> Keys:
    """The indices that are neither fixed labels nor unknown levels."""
    keys = [at for at in node.indices if _label(lowering, node, at) is None and not is_computed(lowering, at)]
    for key in keys:
        if not isinstance(key, tree.Name):
            fix = f"define a grouping on its own line, as in g = {key.span.text}; for an earlier time, use lag()"
            raise SpecError("only a grouping or a label can stand in brackets", key.span, fix)
    return tuple(key for key in keys if isinstance(key, tree.Name))


def keeps_rows(lowering: BaseLowering, node: tree.Subscript) -> bool:
    """Whether the brackets only repeat what a value by row varies with anyway, as in `e[row]` and `eta[k]`."""
    scope, first = lowering.scope, node.indices[0]
    if isinstance(first, tree.Name) and scope.is_row(first.text):
        return True
    own = lowering.grain(node.base)
    return bool(own and own.is_rows) and set(node.indices) == set(scope.open_groupings(node.base))


def chooses_by_row(lowering: BaseLowering, node: tree.Subscript) -> bool:
    """Whether it picks one level of a value that varies by row too, as `m[z[row]]` does of `m = a[k] + b[k] * x`."""
    index, own = node.indices[0], lowering.grain(node.base)
    is_level = len(node.indices) == 1 and (is_computed(lowering, index) or _label(lowering, node, index) is not None)
    return is_level and bool(own and own.is_rows) and len(lowering.scope.open_groupings(node.base)) == 1


def _chosen_by_row(lowering: BaseLowering, node: tree.Subscript, context: Dim | None) -> Expr:
    (key,), (index,) = lowering.scope.open_groupings(node.base), node.indices
    into = lowering.levels.dim((key,))

    def at(position: int) -> Expr:
        with lowering.levels.pinning({key.text: position}):
            return lowering.lower(node.base, context)

    if (label := _label(lowering, node, index)) is not None:
        return at(find_label(label, into.labels, key.text, index))
    places = categories.choices(lowering, index, level := lowering.lower(index, context), into)
    return pick(level, list(places), list(map(at, places.values())))


def product_by_level(lowering: BaseLowering, node: tree.Operation) -> tree.Subscript | None:
    """`X @ b[X, z[row]]` as `(X @ b)[z[row]]`, since each row's level chooses among whole products."""
    left, right = node.operands
    if not isinstance(right, tree.Subscript) or len(lowering.scope.open_groupings(right.base)) != 1:
        return None
    chosen = tuple(at for at in right.indices if is_computed(lowering, at) or _label(lowering, right, at) is not None)
    whole = tree.Operation(node.span, node.operator, (left, right.base))
    return tree.Subscript(node.span, whole, chosen) if len(chosen) == 1 and len(right.indices) == 2 else None


def lower(lowering: BaseLowering, node: tree.Subscript, context: Dim | None) -> Expr:
    levels, base = lowering.levels, node.base.span.text
    own, keys = lowering.grain(node.base), groupings(lowering, node)
    if own is None:
        fix = f"remove the brackets, or define {base}[{node.indices[0].span.text}]"
        raise SpecError(f"'{base}' is a single value, with no levels", node.span, fix)
    if chooses_by_row(lowering, node):
        return _chosen_by_row(lowering, node, context)
    labels = [_label(lowering, node, index) for index in node.indices]
    if None not in labels:
        written = [label or "" for label in labels]
        if lowering.scope.is_correlation(node.base) and ", ".join(written) not in own.labels:
            written.reverse()
        position = find_label(", ".join(written), own.labels, base, node)
        return take(lowering.lower(node.base, own), _pick(own, position))
    if own.is_rows and keeps_rows(lowering, node):
        return lowering.lower(node.base, context)
    if own.is_rows and keys:  # a column takes whichever grouping it is constant in
        own = levels.dim(keys)
    defined_by, value = levels.keys(own), lowering.lower(node.base, own)
    fits = len(defined_by) == len(labels) and all(
        label is not None or index in levels.members(key) or index not in keys
        for index, label, key in zip(node.indices, labels, defined_by, strict=False)
    )
    if not fits:
        fix = f"write {base}[{listed(defined_by) or own.name}]; to share levels between columns, use levels(...)"
        raise SpecError(f"'{base}' has one value for each {listed(defined_by) or own.name}", node.span, fix)
    drawn = [at for at, index in enumerate(node.indices) if _is_drawn(lowering, index, context)]
    if len(keys) == len(labels) and not drawn:
        return (
            value
            if own is context and keys == defined_by
            else take(value, levels.index(keys, context, own, lowering.owner))
        )
    codes: dict[int, Array] = {}
    for at, (index, label, key) in enumerate(zip(node.indices, labels, defined_by, strict=True)):
        single = levels.dim((key,))
        if label is not None:
            codes[at] = np.asarray(find_label(label, single.labels, key.text, index))
        elif isinstance(index, tree.Name) and at not in drawn:
            codes[at] = levels.codes(index, context, single, lowering.owner)

    def chosen(codes: dict[int, Array], pending: list[int]) -> Expr:
        if not pending:
            return take(value, levels.at(own.name, [codes[at] for at in sorted(codes)], context, own))
        at, *rest = pending
        level = lowering.lower(node.indices[at], context)
        places = categories.choices(lowering, node.indices[at], level, levels.dim((defined_by[at],)))
        found = pick(level, list(places), [chosen(codes | {at: np.asarray(to)}, rest) for to in places.values()])
        return with_gaps(found, lacking(level), context)

    if math.prod(levels.dim((defined_by[at],)).size for at in drawn) > MAX_CHOICES and len(drawn) > 1:
        cause = f"these unknown levels have more than {MAX_CHOICES:,} combinations, which is the limit"
        raise SpecError(cause, node.span, "use fewer levels")
    return chosen(codes, drawn)


def _is_drawn(lowering: BaseLowering, index: tree.Node, context: Dim | None) -> bool:
    """Whether an index is an unknown level, or a categorical response that has unknowns in its missing cells."""
    if isinstance(index, tree.Name) and categories.response_levels(lowering, index.text):
        is_by_row = context is not None and context.is_rows
        return is_by_row and not lowering.is_recorded and lowering.completed(index.text) is not None
    return is_computed(lowering, index)


def _pick(dim: Dim, position: int) -> Index:
    return Index(f"chosen_{dim.name}", np.asarray(position), None, dim)
