"""Build the law of a `~` line, and check its arguments for the elements that need them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from hdsl.arrays import Bools
from hdsl.binding import categories
from hdsl.binding.lowering import Lowering, nearest_whole
from hdsl.binding.scope import Frame
from hdsl.distributions import Constraint, Law
from hdsl.distributions.categorical import categorical, level_codes
from hdsl.distributions.discrete import BETA_BINOMIAL, BINOMIAL, MAX_SUMMED
from hdsl.distributions.family import ANGLE, NON_NEGATIVE, PROBABILITY, REAL, WHOLE
from hdsl.distributions.maths import finite_log
from hdsl.errors import DataError, HdslError, SpecError
from hdsl.expr import (
    ONE,
    Apply,
    Data,
    Dim,
    Expr,
    Operation,
    Product,
    Reduce,
    Take,
    Var,
    call,
    evaluate,
    fold,
    range_of,
    walk,
)
from hdsl.expr.build import map_known
from hdsl.expr.linear import factorise
from hdsl.expr.ranges import is_whole
from hdsl.expr.recursion import Recursion
from hdsl.ir import shown
from hdsl.semantics import Distribution
from hdsl.syntax import tree, unparse
from hdsl.syntax.unparse import spelled


def build_law(lowering: Lowering, distribution: Distribution, context: Dim | None, needed: Bools | None = None) -> Law:
    """The law for each element of `context`. Only the `needed` ones must have their data."""
    family, options = distribution.family, distribution.options
    assert family
    if distribution.is_categorical:
        return _categorical(lowering, distribution, context, needed)
    if "over" in options and "order" not in options:
        raise SpecError(f"{family.name} takes over= only with order=", options["over"].span, "remove it")
    if "zero_inflated" in options and (not family.discrete or family.whole_vectors):
        cause = f"{family.name} is not a count distribution, so it cannot be zero-inflated"
        fix = "use Poisson, NegBinomial or Binomial; for positive values with some zeros, write hurdle="
        raise SpecError(cause, options["zero_inflated"].span, fix)
    domains = distribution.convention.params
    args = [
        lowering.lower(whole := getattr(node, "base", node), lowering.grain(whole))
        if position in family.whole_vectors
        else argument(lowering, distribution, key, node, domains[key], context, needed)
        for position, (key, node) in enumerate(distribution.args.items())
    ]
    bound = WHOLE if family.discrete else REAL
    extras = (
        argument(lowering, distribution, key, options[key], domain, context, needed) if key in options else None
        for key, domain in (("lower", bound), ("upper", bound), ("zero_inflated", PROBABILITY))
    )
    law = Law(family, distribution.convention.to_standard(*args), *extras)
    if "hurdle" in options:
        chance = argument(lowering, distribution, "hurdle", options["hurdle"], PROBABILITY, context, needed)
        law = _with_hurdle(law, chance, options["hurdle"])
    if law.zero_inflated and replace(law, zero_inflated=None).range().low < 0:
        cause = f"extra zeros are for counts and positive values, but this {family.name} can be below 0"
        fix = "use a distribution such as LogNormal, Gamma or Poisson, or add lower=0"
        raise SpecError(cause, (options.get("hurdle") or options["zero_inflated"]).span, fix)
    for end in filter(None, (law.lower, law.upper)):
        require_summable(law, range_of(end).high, distribution.call)
    low, high = law.ends()
    if low and high and not (low.vars | high.vars):
        room = evaluate(high - low)
        if np.any(((room < 0) if family.discrete else (room <= 0)) & (True if needed is None else needed)):
            cause = f"these bounds leave {family.name} no values"
            raise SpecError(cause, distribution.call.span, "make the lower bound less than the upper one")
    return law


def _categorical(lowering: Lowering, distribution: Distribution, context: Dim | None, needed: Bools | None) -> Law:
    """The argument is read once for each level, with the grouping standing for that level."""
    ((key, node),) = distribution.args.items()
    grouping = categories.grouping_of(lowering, distribution, lowering.levels.keys(context))
    levels, domain, parts = lowering.levels.dim((grouping,)), REAL if key == "logit" else NON_NEGATIVE, []
    for position in range(levels.size):
        with lowering.levels.pinning({grouping.text: position}):
            parts.append(argument(lowering, distribution, key, node, domain, context, needed))
    if key == "logit":
        return categorical(parts, level_codes(levels))
    if (bad := reduce(np.logical_and, map(is_zero, parts)) & (True if needed is None else needed)).any():
        cause = f"{unparse(node)} is 0 for every level of {grouping.text}"
        raise fail_at(lowering, context, int(bad.argmax()), node, cause, "leave at least one level possible")
    return categorical(list(map(finite_log, parts)), level_codes(levels))


def _with_hurdle(law: Law, chance: Expr, node: tree.Node) -> Law:
    if law.zero_inflated:
        fix = "keep hurdle= if every zero has one cause, or zero_inflated= if the counts can be 0 too"
        raise SpecError("hurdle= and zero_inflated= both say where the zeros come from", node.span, fix)
    if law.family.discrete and law.range().low >= 0:
        law = replace(law, lower=fold(call("max", law.lower, 1), "lower") if law.lower else ONE)
    return replace(law, zero_inflated=chance)


def require_summable(law: Law, end: float, node: tree.Node) -> None:
    if law.family is BETA_BINOMIAL and min(end, range_of(law.args[0]).high) > MAX_SUMMED:
        cause = f"BetaBinomial can be truncated or censored only at counts up to the limit of {MAX_SUMMED:,}"
        raise SpecError(cause, node.span, "use Binomial, with a Beta effect for each row")


def is_zero(expr: Expr) -> Bools:
    """Where a known factor, such as an exposure, makes the expression 0 whatever the unknowns are."""
    found: Bools = evaluate(factorise(expr)[1]) == 0
    return found


def argument(
    lowering: Lowering,
    distribution: Distribution,
    key: str,
    node: tree.Node,
    domain: Constraint,
    context: Dim | None,
    needed: Bools | None = None,
) -> Expr:
    expr = lowering.lower(node, context)
    require_present(lowering, node, expr, context, needed)
    if any(getattr(part, "function", "") == "sorted" for part in walk([expr], lambda part: part.vars) if part.vars):
        fix = "use mean(...) here; such a value can have a line of its own, or be asked of the fit"
        raise SpecError("a distribution cannot read a median or quantile of unknowns", node.span, fix)
    what, expr = f"{distribution.name}'s {key}", _made_whole(expr) if domain.whole else expr
    if not expr.vars:
        require_domain(lowering, node, expr, domain, what, needed)
    elif (domain.whole and not is_whole(expr)) or _surely_leaves(expr, domain):
        cause = f"{what} must be {domain.description}, but {unparse(node)} need not be"
        raise SpecError(cause, node.span, _advice(distribution, expr, domain))
    elif domain.open and domain.range.low == 0 and (bad := is_zero(expr) & (True if needed is None else needed)).any():
        cause = f"{what} must be {domain.description}, but {unparse(node)} is 0"
        fix = "correct the cell, leave the row out with 'where', or change the expression"
        raise fail_at(lowering, expr.dim, int(bad.argmax()), node, cause, fix)
    return expr


def fail_at(lowering: Lowering, dim: Dim | None, element: int, node: tree.Node, cause: str, fix: str) -> HdslError:
    """An error at a table's line, or else in the spec with the level named."""
    if frame := lowering.scope.frame_of(dim):
        return DataError(cause, frame.table.place(element), fix)
    return SpecError(f"for {dim.name} '{dim.labels[element]}', {cause}" if dim else cause, node.span, fix)


def require_domain(
    lowering: Lowering, node: tree.Node, expr: Expr, domain: Constraint, what: str, needed: Bools | None
) -> None:
    values = evaluate(expr)
    bad = ~domain.holds(values) & (True if needed is None or not expr.dim else needed)
    if bad.any():
        element = int(bad.argmax())
        value = f"{values.flat[element]:.12g}"
        found = f"not {value}" if tree.literal_number(node) else f"but {unparse(node)} is {value}"
        fix = (
            "correct the cell, leave the row out with 'where', or change the distribution" if expr.dim else "change it"
        )
        fix = "for degrees from 0 to 360, define angle = (x - 360 * (x > 180)) * pi() / 180" if domain is ANGLE else fix
        raise fail_at(lowering, expr.dim, element, node, f"{what} must be {domain.description}, {found}", fix)


def require_present(lowering: Lowering, node: tree.Node, expr: Expr, context: Dim | None, needed: Bools | None) -> None:
    """Refuse a missing cell, or a known part that is not a number, in an element that needs it."""
    everywhere = np.ones(context.size if context else (), bool)
    for dim, bad in _gaps(expr, everywhere if needed is None else needed):
        element = int(bad.argmax())
        for name in lowering.scope.columns_in(node):
            if dim and (cell := _missing_cell(lowering, name, dim, element)):
                frame, row = cell
                fix = f"fill it in, or add 'where not missing({spelled(name)})' to the data line"
                if lowering.is_new_row(frame, row):  # the data line does not filter those
                    fix = f"give {name} a value in each new row: add the column, or fill in the cell"
                raise DataError(f"{name} is missing, and {unparse(node)} needs it", frame.table.place(row), fix)
        columns = ", ".join(lowering.scope.columns_in(node))
        fix = f"look for missing or out-of-range values of {columns}; 'where not missing(...)' leaves rows out"
        cause = f"{unparse(node)} is missing or not a finite number"
        raise fail_at(lowering, dim, element, node, cause, fix if columns else "change the expression")


def _missing_cell(lowering: Lowering, name: str, dim: Dim, element: int) -> tuple[Frame, int] | None:
    """The table and row of the cell that leaves a column with no value for this row or level."""
    scope, levels = lowering.scope, lowering.levels
    own = scope.frame_of(dim)
    for frame in scope.holders(name):
        if frame is own:
            rows = np.array([element])
        elif own and frame.by and (joined := levels.positions(own, levels.dim(frame.by))) is not None:
            rows = np.flatnonzero(levels.positions(frame, levels.dim(frame.by)) == joined[element])
        else:
            rows = np.flatnonzero(levels.positions(frame, dim) == element)
        if rows.size and frame.table.is_missing(frame.column(name) or name)[rows].all():
            return frame, int(rows[0])
    return None


def _gaps(root: Expr, needed: Bools) -> Iterator[tuple[Dim | None, Bools]]:
    """Where a needed element lacks data, following the need through choices and indices."""
    need: dict[Expr, Any] = {root: needed}

    def pass_on(child: Expr, mask: Any) -> None:
        need[child] = need.get(child, False) | (mask if child.dim else np.any(mask))

    for node in reversed(walk([root], lambda node: node.vars)):
        mask = need[node] if node.dim else np.any(need[node])
        bad: Bools = np.zeros((), bool)
        if not node.vars:
            bad = mask & ~np.isfinite(evaluate(node))
        elif isinstance(node, Take):
            bad, reached = mask & (node.index.values < 0), np.zeros(node.index.into.size, bool)
            if not isinstance(node.source, Var):
                reached[node.index.values[mask & ~bad]] = True
            pass_on(node.source, reached)
        elif isinstance(node, Recursion):
            for child, read in zip(node.children, node.needs(need[node]), strict=True):
                pass_on(child, read)
        elif isinstance(node, Reduce | Product | Operation):
            for child in node.children:
                pass_on(child, np.ones(child.dim.size if child.dim else (), bool))
        elif isinstance(node, Apply) and node.function == "if_else" and not node.children[0].vars:
            chosen = evaluate(node.children[0]) != 0
            for child, part in zip(node.children, (mask, mask & chosen, mask & ~chosen), strict=True):
                pass_on(child, part)
        else:
            for child in node.children:
                pass_on(child, mask)
        if bad.any():
            yield node.dim, bad


def _made_whole(expr: Expr) -> Expr:
    """With each known part that is whole but for rounding made exactly so."""

    def rounded(node: Expr) -> Expr:
        if np.array_equal(values := evaluate(node), whole := nearest_whole(values), equal_nan=True):
            return node
        return Data(getattr(node, "name", "count"), whole, node.dim)

    return map_known([expr], rounded)[expr]


def _surely_leaves(expr: Expr, domain: Constraint) -> bool:
    """Interval arithmetic is exact when no unknown appears twice. A sum of unknowns gets the benefit of the doubt."""
    found = range_of(expr)
    if found.high < domain.range.low or found.low > domain.range.high:
        return True
    nodes = walk([expr], lambda node: node.vars)
    columns = sum(1 for node in nodes if node.dim and not node.vars)  # two may not reach their extremes in one row
    return columns < 2 and all(map(_keeps_range_exact, nodes)) and not found.within(domain.range)


def _keeps_range_exact(node: Expr) -> bool:
    if not isinstance(node, Apply) or not node.vars:
        return not (isinstance(node, Reduce | Product | Operation) and node.vars)
    parts = [child.vars for child in node.children if child.vars]
    if len(parts) == 1:
        return node.function not in ("if_else", "pow", "sin", "cos")
    return node.function in ("mul", "div") and parts[0].isdisjoint(parts[1])


def _advice(distribution: Distribution, expr: Expr, domain: Constraint) -> str:
    if domain.whole:
        if distribution.family is BINOMIAL:
            n, p = map(unparse, distribution.args.values())
            return f"the number of trials comes first: Binomial({p}, {n})"
        return "give it a discrete distribution, such as Poisson"
    culprits = [node for node in walk([expr]) if isinstance(node, Var) and not range_of(node).within(domain.range)]
    name = shown(culprits[0].name) if culprits else "it"
    if domain.range.high == 1:
        return f"give {name} a prior such as Beta(1, 1), or wrap the expression in inv_logit(...)"
    return f"give {name} a prior such as HalfNormal(...) or add lower=0, or wrap the expression in exp(...)"
