"""Calls that look beyond one element: aggregates and `scale`."""

import numpy as np

from hdsl.arrays import Floats
from hdsl.binding import text
from hdsl.binding.base import BaseLowering, Frozen
from hdsl.binding.levels import gather
from hdsl.errors import SpecError
from hdsl.expr import ONE, Data, Dim, Expr, Index, Reduce, call, evaluate, restrict, sum_by, take
from hdsl.expr.build import dot
from hdsl.semantics.expressions import keys_of
from hdsl.syntax import tree, unparse
from hdsl.tables import positions_among


def aggregate(lowering: BaseLowering, node: tree.Call) -> Expr:
    """The aggregate over its argument's own grain: a scalar, or one value for each level of `by`."""
    how, keys, written = node.function.text, keys_of(node), unparse(node)
    into = lowering.levels.dim(keys) if keys else None
    name = "_".join([how, *(part.text for part in node.descendants() if isinstance(part, tree.Name))])
    if written not in lowering.frozen:
        grain = lowering.grain(node.args[0]) if node.args else lowering.rows_holding(keys)
        if grain is None:
            cause = f"{how}() needs many values, and this is a single one"
            raise SpecError(cause, node.args[0].span, "give it a column, or something with levels")
        _require_one_table(lowering, node)
        source = lowering.as_recorded(node.args[0], grain) if node.args else ONE
        if node.args and not source.vars:
            text.require_defined(lowering, node.args[0], evaluate(source), grain)
        index = lowering.levels.index(keys, grain, into) if into else None
        copies, every_row = lowering.counted(source, grain), index
        copies = copies * (index.values >= 0) if index else copies
        if not copies.any():
            raise SpecError(f"{written} has no values to run over", node.span, "check that column's cells")
        if (copies != 1).any():
            present = np.repeat(np.arange(grain.size), copies)
            kept = Index("present", present, Dim("present", len(present)), grain)
            source, grain = restrict(source, kept), kept.dim
            index = index and Index(index.name, index.values[present], grain, index.into)
        if how in ("median", "quantile"):
            share = float(evaluate(lowering.lower(node.args[1], None))) if how == "quantile" else 0.5
            result = _quantile(source, share, index)
        else:
            result = _reduced(how, source, grain, index)
        if result.vars and how == "sum" and source.dim and not index and lowering.levels.is_columns(grain):
            return dot(name, np.ones(source.dim.size), source)  # an intercept at the predictors' means stays linear
        if result.vars:
            return result
        values = evaluate(result)
        values = np.broadcast_to(values, into.size) if into else values
        if how in ("mean", "sd", "var"):
            values = _exact_where_constant(lowering, node, values, source, index)
        if index and every_row and index is not every_row:  # a sum of nothing but missing cells is missing, not 0
            has_rows = np.isin(np.arange(index.into.size), every_row.values)
            values = np.where(has_rows & (index.counts.values == 0), np.nan, values)
        lowering.frozen[written] = Frozen(np.where(np.isfinite(values), values, np.nan), into.labels if into else None)
    frozen = lowering.frozen[written]
    if into is None:
        return Data(name, frozen.values, None)
    return Data(name, gather(frozen.values, positions_among(into.labels, frozen.labels or ())), into)


def _exact_where_constant(
    lowering: BaseLowering, node: tree.Call, values: Floats, source: Expr, index: Index | None
) -> Floats:
    """The sd of 0.1, 0.1, 0.1 comes to 2e-17, and dividing by it would turn rounding errors into a predictor."""
    low, high = (evaluate(_reduced(end, source, None, index)) for end in ("min", "max"))
    if node.function.text == "mean":
        return np.where(low == high, low, values)
    argument = node.args[0]
    is_column = isinstance(argument, tree.Name) and lowering.scope.is_column(argument.text)
    rounding = 4 * np.finfo(float).eps if is_column else 1e-12  # arithmetic may have cancelled some digits
    constant = np.isfinite(values) & (high - low <= rounding * np.abs(high))
    if node.function.span == node.span and constant.all():  # as `scaled` spells it
        cause = f"{unparse(argument)} is {low:.12g} throughout, so it cannot be scaled"
        raise SpecError(cause, node.span, "these rows say nothing about its effect: drop the term, or add other rows")
    return np.where(constant, 0.0, values)


def _require_one_table(lowering: BaseLowering, node: tree.Call) -> None:
    columns = [name for part in node.children for name in lowering.scope.columns_in(part)]
    frames = [frame for frame in lowering.scope.frames if not frame.by and all(map(frame.column, columns))]
    if len(frames) > 1 and lowering.scope.frame_of(lowering.grain(node.args[0]) if node.args else frames[0].rows):
        cause = f"{unparse(node)} could run over the rows of {frames[0].table.name} or of {frames[1].table.name}"
        raise SpecError(cause, node.span, "use a column that only one of them has, or write the number itself")


def _reduced(how: str, source: Expr, grain: Dim | None, index: Index | None) -> Expr:
    if how in ("min", "max"):
        return Reduce(how, source, index) if source.dim else source
    count, summed = sum_by(ONE, index, grain), sum_by(source, index, grain)
    if how in ("sum", "count"):
        return summed
    if how == "mean":
        return summed / count
    centred = source - (take(summed / count, index) if index else summed / count)
    variance = sum_by(centred**2, index, grain) / (count - 1)
    return variance if how == "var" else call("sqrt", variance)


def _quantile(source: Expr, share: float, index: Index | None) -> Expr:
    """Between the two nearest order statistics, as R and NumPy have it (Hyndman and Fan's type 7)."""
    if (dim := source.dim) is None:
        return source
    counts, into = (index.counts.values, index.into) if index else (np.asarray(dim.size), None)
    ordered = call("sorted", source, Data("group", index.values, dim) if index else 0)
    at = (np.cumsum(counts) - counts).reshape(counts.shape) + np.maximum(counts - 1, 0) * share
    low, high = (
        take(ordered, Index("order", np.asarray(end(at).clip(0, dim.size - 1), np.intp), into, dim))
        for end in (np.floor, np.ceil)
    )
    return low + Data("share", np.where(counts > 0, at % 1, np.nan), into) * (high - low)


def scaled(node: tree.Call) -> tree.Node:
    """`scale(x)` spelled out."""
    mean, sd = (tree.Call(node.span, tree.Name(node.span, how), node.args) for how in ("mean", "sd"))
    return tree.Operation(node.span, "div", (tree.Operation(node.span, "sub", (node.args[0], mean)), sd))
