"""`X @ b`, the statistics of a matrix's columns, and what the read-back says of them."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hdsl.arrays import Floats
from hdsl.binding.base import Frozen
from hdsl.binding.codings import Factor, Numbers, written
from hdsl.binding.designs import Design
from hdsl.binding.text import find_label, literal_label
from hdsl.errors import SpecError, counted, some_of
from hdsl.expr import Data, Dim, Expr, evaluate, fold
from hdsl.syntax import tree, unparse

MOST_COMPARED, MOST_WORK = 1000, 2e10  # columns, and products of two entries, in the search for dependence
ROWS = 20_000  # at a time
_ID = re.compile(r"(?i:(?:.*[_. ])?(?:id|subject|participant|patient|rownames))|.*[a-z](?:Id|ID)")


def matrix_in(left: tree.Node) -> tuple[tree.Node, str]:
    """The matrix on the left of `@`, and whether it is as it is, `centred` or `scaled`."""
    match left:
        case tree.Operation(operator="sub", operands=(name, tree.Call(function=tree.Name(text="mean")) as mean)):
            if mean.children == (name,):
                return name, "centred"
        case tree.Call(function=tree.Name(text="scale"), args=(name,)):
            return name, "scaled"
    return left, ""


def product(design: Design, node: tree.Operation, context: Dim | None) -> Expr:
    lowering, name, (left, right) = design.lowering, design.name.text, node.operands
    keys = lowering.levels.keys(lowering.grain(right))
    if [key.text for key in keys if key.text not in lowering.levels.pinned] != [name]:
        shown = right.text if isinstance(right, tree.Name) else "b"
        cause = f"the right of @ needs one value for each column of {name}"
        raise SpecError(cause, right.span, f"give the coefficients a line such as {shown}[{name}] ~ Normal(0, 1)")
    coefficients, form = lowering.lower(right, design.dim), matrix_in(left)[1]
    if form == "scaled":
        if not (design.sds > 0).all():
            cause = f"{design.labels[(design.sds > 0).argmin()]} is the same throughout, so it cannot be scaled"
            raise SpecError(cause, left.span, "these rows say nothing about its effect: drop the term")
        coefficients = coefficients / Data(f"sd_{name}", design.sds, design.dim)
    return design.times(coefficients, _rows(design, node, context), centred=bool(form))


def column(design: Design, node: tree.Subscript, context: Dim | None) -> Expr:
    """`X["label"]`."""
    name, label = design.name.text, literal_label(design.lowering, node.indices[0])
    if label is None or len(node.indices) > 1:
        fix = f'write {name}["{design.labels[0]}"]'
        raise SpecError("a matrix takes the label of one column in its brackets", node.span, fix)
    chosen = np.arange(len(design.labels)) == find_label(label, design.labels, name, node)
    return fold(design.times(Data("is_chosen", chosen, design.dim), _rows(design, node, context)), f"{name}_column")


def _rows(design: Design, node: tree.Node, context: Dim | None) -> Dim:
    if context is None or context is design.dim:
        cause = f"{unparse(node)} has a value for each row, which cannot be used here"
        raise SpecError(cause, node.span, f"use it in an observed line, or write mean({unparse(node)})")
    return context


def statistic(design: Design, node: tree.Call) -> Expr:
    how, name, frozen = node.function.text, design.name.text, design.lowering.frozen
    if how not in ("mean", "sd", "partial_sd") or node.keywords:
        raise SpecError(f"a matrix has only mean({name}), sd({name}) and partial_sd({name})", node.span, "use one")
    if how == "partial_sd" and unparse(node) not in frozen:
        if (found := dependence(design)) is None:
            cause = f"{name} is too large for partial_sd, whose limit is {MOST_COMPARED:,} columns, or fewer if long"
            raise SpecError(cause, node.span, f"use sd({name})")
        frozen[unparse(node)] = Frozen(found.partial_sds)
    values = design.means if how == "mean" else design.sds if how == "sd" else frozen[unparse(node)].values
    return Data(f"{how}_{name}", values, design.dim)


@dataclass(frozen=True)
class Dependence:
    """How each column stands to the others, and to a constant unless the formula has `0 +`."""

    partial_sds: Floats  # of what the others leave unexplained; for a tied column, of its part that is not tied
    tied: list[str]  # the columns that the others explain wholly


def dependence(design: Design) -> Dependence | None:
    """None if the matrix is too large."""
    size, grain = len(design.labels), design.grain
    if size > MOST_COMPARED or (design.is_dense(grain) and grain.size * size**2 > MOST_WORK):
        return None
    values, missing = design.as_recorded()
    if (count := int((~missing).sum())) < 2:
        return None
    gram, sums = np.zeros((size, size)), np.zeros(size)
    for start in range(0, grain.size, ROWS):
        part = values[start : start + ROWS][~missing[start : start + ROWS]]
        gram, sums = gram + part.T @ part, sums + part.sum(axis=0)
    gram -= np.outer(sums, sums) / count * design.formula.intercept
    varies = np.diag(gram) > 0 if not design.formula.intercept else (design.sds > 0) & (np.diag(gram) > 0)
    norms = np.sqrt(np.where(varies, np.diag(gram), np.inf))
    spreads, axes = np.linalg.eigh(gram / np.outer(norms, norms))
    is_null = spreads < 1e-13 * size
    inflation = np.maximum(axes[:, ~is_null] ** 2 @ (1 / spreads[~is_null]), 1)
    tied = np.flatnonzero(np.linalg.norm(axes[:, is_null], axis=1) > 1e-5)
    return Dependence(np.where(varies, norms, 0) / np.sqrt(inflation * (count - 1)), [design.labels[at] for at in tied])


def describe(design: Design) -> Iterator[str]:
    name, labels = design.name.text, design.labels
    factors = [coding for coding in design.codings.values() if isinstance(coding, Factor)]
    contrasted = [factor for factor in factors if any((factor, False) in axes for axes in design.terms)]
    references = [f"{written(factor.node)}={factor.levels[factor.reference]}" for factor in contrasted]
    against = f"; measured from {some_of(references, 12)}" if references else ""
    yield f"Terms: {name} has {counted(len(labels), 'column')}: {some_of(labels, 12)}{against}"
    if empty := sum(math.prod(len(c.labels(full=full)) for c, full in axes) for axes in design.terms) - len(labels):
        named = some_of(design.left_out(9))
        yield f"Note: {name} leaves out {counted(empty, 'column')} of zeros, which no row has: {named}"
    if (found := dependence(design)) is None:
        yield f"Note: {name} is too large to be searched for columns that depend on one another"
    elif found.tied:
        others = " or on a constant" * design.formula.intercept
        yield (
            f"Note: columns of {name} depend on one another{others}, so only the priors tell their coefficients "
            f"apart: {some_of(found.tied, 12)}"
        )
    for node, coding in design.codings.items():
        if isinstance(coding, Numbers) and isinstance(node, tree.Name) and _ID.fullmatch(node.text):
            values = evaluate(design.lowering.as_recorded(node, design.grain))
            if np.array_equal(values, np.round(values), equal_nan=True):
                yield f"Note: {node.text} is taken as a number, with one slope; if it is an id, make it a grouping"
