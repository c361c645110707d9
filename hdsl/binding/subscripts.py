"""`p[g]` and `p["label"]`."""

import numpy as np

from hdsl.binding.base import BaseLowering
from hdsl.binding.levels import Keys, listed
from hdsl.binding.text import find_label, literal_label
from hdsl.errors import SpecError
from hdsl.expr import Dim, Expr, Index, take
from hdsl.syntax import tree


def _label(lowering: BaseLowering, node: tree.Subscript, index: tree.Node) -> str | None:
    if isinstance(index, tree.Name) and lowering.scope.is_correlation(node.base):
        return index.text
    return literal_label(lowering, index)


def groupings(lowering: BaseLowering, node: tree.Subscript) -> Keys:
    """The indices that are not fixed labels."""
    keys = [index for index in node.indices if _label(lowering, node, index) is None]
    for key in keys:
        if not isinstance(key, tree.Name):
            fix = f"define a grouping on its own line, as in g = {key.span.text}; for an earlier time, use lag()"
            raise SpecError("only a grouping or a label can stand in brackets", key.span, fix)
    return tuple(key for key in keys if isinstance(key, tree.Name))


def lower(lowering: BaseLowering, node: tree.Subscript, context: Dim | None) -> Expr:
    levels, base = lowering.levels, node.base.span.text
    own, keys = lowering.grain(node.base), groupings(lowering, node)
    if own is None:
        fix = f"remove the brackets, or define {base}[{node.indices[0].span.text}]"
        raise SpecError(f"'{base}' is a single value, with no levels", node.span, fix)
    labels = [_label(lowering, node, index) for index in node.indices]
    if not keys:
        written = [label or "" for label in labels]
        if lowering.scope.is_correlation(node.base) and ", ".join(written) not in own.labels:
            written.reverse()
        position = find_label(", ".join(written), own.labels, base, node)
        return take(lowering.lower(node.base, own), _pick(own, position))
    if own.is_rows and lowering.scope.is_row(keys[0].text):
        return lowering.lower(node.base, context)
    if own.is_rows:  # a column takes whichever grouping it is constant in
        own = levels.dim(keys)
    defined_by, value = levels.keys(own), lowering.lower(node.base, own)
    fits = len(defined_by) == len(labels) and all(
        label is not None or index in levels.members(key)
        for index, label, key in zip(node.indices, labels, defined_by, strict=False)
    )
    if not fits:
        fix = f"write {base}[{listed(defined_by) or own.name}]; to share levels between columns, use levels(...)"
        raise SpecError(f"'{base}' has one value for each {listed(defined_by) or own.name}", node.span, fix)
    if len(keys) == len(labels):
        return (
            value
            if own is context and keys == defined_by
            else take(value, levels.index(keys, context, own, lowering.owner))
        )
    codes = []
    for index, label, key in zip(node.indices, labels, defined_by, strict=True):
        single = levels.dim((key,))
        if isinstance(index, tree.Name) and label is None:
            codes.append(levels.codes(index, context, single, lowering.owner))
        else:
            codes.append(np.asarray(find_label(label or "", single.labels, key.text, index)))
    return take(value, Index(own.name, levels.locate(np.broadcast_arrays(*codes), own), context, own))


def _pick(dim: Dim, position: int) -> Index:
    return Index(f"chosen_{dim.name}", np.asarray(position), None, dim)
