"""Bind an observed line: which elements give a term, which are censored, and whether the values are possible."""

from dataclasses import dataclass, replace

import numpy as np

from hdsl.arrays import Bools, Floats, Ints
from hdsl.binding import categories, ordering
from hdsl.binding.base import Frozen
from hdsl.binding.censoring import limits_of
from hdsl.binding.intervals import upper_ends, with_intervals
from hdsl.binding.laws import build_law, fail_at, is_zero, require_domain, require_present, require_summable
from hdsl.binding.levels import listed
from hdsl.binding.lowering import Lowering
from hdsl.binding.text import require_defined
from hdsl.binding.weights import refuse_own_unknowns, weights_of
from hdsl.distributions import Law
from hdsl.distributions.categorical import level_codes
from hdsl.distributions.continuous import FLAT
from hdsl.distributions.family import NON_NEGATIVE, PROBABILITY, WHOLE
from hdsl.errors import SpecError, some_of
from hdsl.expr import (
    ZERO,
    Const,
    Data,
    Dim,
    Expr,
    Index,
    Var,
    call,
    evaluate,
    fold,
    range_of,
    substitute,
)
from hdsl.expr.derivatives import gradient
from hdsl.ir import Censored, Observation, Response
from hdsl.ir.domains import Ordered
from hdsl.semantics import Link, Stochastic
from hdsl.semantics.links import IDENTITY
from hdsl.semantics.saved import fitted_under
from hdsl.semantics.spec import CENSORING
from hdsl.syntax import tree, unparse
from hdsl.syntax.unparse import spelled

MAX_CATEGORIES = 200  # of an ordinal response
LONG_GAP = 5  # unused points of its scale in a row
_PARTS = dict(zip(Censored, ("observed", "censored", "censored_below", "interval"), strict=True))


@dataclass(frozen=True)
class Counts:
    """What became of an observed line's elements."""

    observed: int
    missing: int
    above: int  # of the observed ones, those that are censored
    below: int
    between: int
    given: int  # with no predecessor for a lag
    weightless: int
    weight: float | None  # of the observed ones in all, if the line has weights


def _name(line: Stochastic) -> tree.Name:
    return tree.Name(line.target.span, line.target.name)


def column_of(lowering: Lowering, line: Stochastic) -> tuple[Expr, Dim]:
    name, scope = _name(line), lowering.scope
    holders = scope.holders(name.text) if scope.is_column(name.text) else []
    if len(holders) > 1:
        cause = f"'{name.text}' is a column of both {holders[0].table.name} and {holders[1].table.name}"
        raise SpecError(cause, name.span, "rename one of them, and give each its own line")
    if line.distribution.is_ordinal:
        ordering.require_order(lowering, name)
    dim = holders[0].rows if holders else lowering.grain(name)
    value = lowering.as_recorded(name, dim)
    if dim is None or value.vars or value.dim is None:
        fix = "keep one of the two lines; only a value made from columns can be both defined and observed"
        raise SpecError(f"'{name.text}' has both an = line and a ~ line", name.span, fix)
    if not holders:
        require_defined(lowering, name, evaluate(value), dim)
    return value, dim


def subset(name: str, dim: Dim, chosen: Bools) -> Index:
    positions = np.flatnonzero(chosen)
    return Index(name, positions, dim.subset(positions, name), dim)


def cut_points(lowering: Lowering, name: str) -> Dim | None:
    """If an unknown holds the cut points of an ordinal response, one element for each value but the last."""
    users = [line for line in lowering.scope.observed.values() if getattr(_cuts_of(line), "text", None) == name]
    if not users:
        return None
    ranges: list[float] = []
    orders = {ordering.response_order(lowering, line.target.name) for line in users}
    if len(orders) > 1:
        cause = f"the responses that share {name} have different lists of levels"
        raise SpecError(cause, users[-1].target.span, "give them one list in ordered(...), or cut points of their own")
    for line in users:
        value, _ = column_of(lowering, line)
        require_domain(lowering, _name(line), value, WHOLE, "an ordinal response", ~np.isnan(evaluate(value)))
        ranges += range_of(value)
        # A fit keeps the scale that it was made with.
        is_first = f"range of {name}" not in lowering.frozen and fitted_under(lowering.scope.spec.source) >= 2
        if is_first and not any(orders):
            _refuse_stray_code(lowering, line, value)
    (order,) = orders
    ends = np.array([1.0, len(order)] if order else [min(ranges), max(ranges)])
    least, greatest = lowering.frozen.setdefault(f"range of {name}", Frozen(ends)).values
    if not 1 <= greatest - least < MAX_CATEGORIES:
        cause = f"an ordinal response needs 2 to {MAX_CATEGORIES} values, but these run from {least:g} to {greatest:g}"
        raise SpecError(cause, users[0].target.span, "recode it as 1, 2, 3, ...")
    return Dim("threshold", int(greatest - least), order[:-1] or np.arange(int(least), int(greatest)))


def _cuts_of(line: Stochastic) -> tree.Node | None:
    """The cut points of an ordinal line, without any brackets."""
    cuts = line.distribution.args["cuts"] if line.distribution.is_ordinal else None
    return cuts.base if isinstance(cuts, tree.Subscript) else cuts


def _with_scale(lowering: Lowering, line: Stochastic, law: Law, dim: Dim, needed: Bools) -> Law:
    """With the further arguments of an ordinal law."""
    name, node = _cuts_of(line), line.distribution.args["cuts"]
    domain = next((unknown.joint for unknown in lowering.declared if unknown.var is law.args[1]), None)
    if not isinstance(domain, Ordered) or not isinstance(name, tree.Name):
        raise SpecError("the cut points must be an unknown", node.span, "write cuts ~ Normal(0, 5)")
    least, keys = (
        Const(lowering.frozen[f"range of {name.text}"].values[0]),
        lowering.scope.unknowns[name.text].target.keys,
    )
    given = node.indices if isinstance(node, tree.Subscript) else keys
    indices = tuple(index for index in given if isinstance(index, tree.Name))
    if not len(indices) == len(given) == len(keys) or any(
        index not in lowering.levels.members(key) for index, key in zip(indices, keys, strict=True)
    ):
        fix = f"write {name.text}[{listed(keys or indices) or 'item'}] both here and on the left of its prior"
        raise SpecError("these brackets are not those of the cut points' own line", node.span, fix)
    if not keys:
        return replace(law, args=(*law.args, least))
    levels = lowering.levels.index(indices, dim, lowering.levels.dim(keys), name.text).values
    starts = Data(f"{name.text}_start", np.where(levels < 0, np.nan, levels * domain.length), dim)
    require_present(lowering, tree.Subscript(node.span, name, indices), starts, dim, needed)
    return replace(law, args=(*law.args, least, starts, Const(domain.length)))


def _stray_code(values: Floats) -> tuple[float, float, float] | None:
    """A value that is further from most of the others than they are from one another, and the ends of those."""
    used, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    for at in np.flatnonzero(np.diff(used) > LONG_GAP):
        most_are_below = 2 * counts[: at + 1].sum() >= counts.sum()
        scale, stray = (used[: at + 1], used[at + 1]) if most_are_below else (used[at + 1 :], used[at])
        if 0 < np.ptp(scale) < used[at + 1] - used[at] - 1:
            return float(stray), float(scale[0]), float(scale[-1])
    return None


def _refuse_stray_code(lowering: Lowering, line: Stochastic, value: Expr) -> None:
    if found := _stray_code(evaluate(value)):
        (code, least, greatest), name = found, spelled(line.target.name)
        cause = f"{name} is {code:g}, which is far outside the scale of {least:g} to {greatest:g} that most rows use"
        fix = f"if it is a code for no answer, empty those cells or add 'where {name} != {code:g}' to the data line; "
        fix += "if it is a point of the scale, number the points 1, 2, 3, ..."
        raise fail_at(lowering, value.dim, int((evaluate(value) == code).argmax()), _name(line), cause, fix)


def law_of(lowering: Lowering, line: Stochastic, dim: Dim, needed: Bools) -> Law:
    distribution = line.distribution
    ordinal = distribution.is_ordinal
    for key, node in distribution.options.items():
        if key in ("ref", "sum", "order") or (ordinal and key != "weights"):
            raise SpecError(f"{key}= cannot be used on this observed line", node.span, "remove it")
    law = build_law(lowering, distribution, dim, needed)
    if ordinal:
        return _with_scale(lowering, line, law, dim, needed)
    if "hurdle" in distribution.options and line.target.link is not IDENTITY:
        fix = f"write {spelled(line.target.name)} ~ LogNormal(..., hurdle=z), or Gamma or Beta"
        raise SpecError("hurdle= needs the column itself on the left", distribution.options["hurdle"].span, fix)
    if law.family is FLAT or (law.family.discrete and line.target.link is not IDENTITY):
        cause = f"{line.target.span.text} cannot be observed under {law.family.name}"
        raise SpecError(
            cause, line.right.span, "rename the unknown if it is not the column, or use another distribution"
        )
    return law


def bind_observed(lowering: Lowering, line: Stochastic) -> tuple[Response, Counts]:
    name, link, distribution = line.target.name, line.target.link, line.distribution
    value, dim = column_of(lowering, line)
    present = ~np.isnan(evaluate(value))
    is_recorded = name not in lowering.replaced
    if is_recorded and (ends := upper_ends(lowering, line, dim)) is not None:
        present |= ~np.isnan(ends)
    given = np.zeros(dim.size, bool)
    for lag in lowering.scope.lags(name):
        given |= present & lowering.states.lacking(lag, dim)
    needed = present & ~given
    weights = weights_of(lowering, line, dim, needed)
    weightless = needed & (weights is not None and weights == 0)
    needed &= ~weightless
    with lowering.working_on(tree.Name(line.target.span, f"the line for {name}")):
        law = law_of(lowering, line, dim, needed)
    if not law.vars and not lowering.completed(name):
        cause = f"'{name}' is a column, so this line is observed, but it says nothing about any unknown"
        raise SpecError(cause, line.target.span, "rename the unknown or the column, or remove the line")
    found = limits_of(lowering, line, value, needed)
    if is_recorded:
        found, needed = with_intervals(lowering, line, law, dim, found, needed)
    sides, limits, ends = found
    if sides.any():
        condition = next(node for key, node in distribution.options.items() if key in CENSORING)
        if lowering.scope.is_predictor(name):
            cause = f"'{name}' is censored, so its true value is not known in every row, but another line reads it"
            raise SpecError(cause, condition.span, "to use the recorded values there, copy them to a second column")
        require_summable(law, limits[sides != 0].max(), condition)
        value_or_limit: Expr = Data(name, np.where(sides, limits, evaluate(value)), dim)
    else:
        value_or_limit = value
    require_domain(lowering, _name(line), value_or_limit, link.domain, f"the column in {line.target.span.text}", needed)
    left = fold(link.forward(value_or_limit), f"{link.prefix}_{name}")
    _require_support(lowering, line, left, law, needed, np.minimum(sides, Censored.ABOVE))
    right = None
    if (between := sides == Censored.BETWEEN).any():
        assert ends is not None
        right = fold(link.forward(Data(f"{name}_up_to", np.where(between, ends, limits), dim)), f"{name}_up_to")
        _require_support(lowering, line, right, law, between, np.full(dim.size, Censored.BELOW), "up_to")
        require_summable(law, ends[between].max(), distribution.options["up_to"])
    copies = None
    if weights is not None and (weights[needed] != 1).any():
        refuse_own_unknowns(line, law, weights)
        copies = Data(f"{name}_weight", weights * needed, dim)
    parts: list[tuple[Observation, Index | None]] = []
    for side, words in _PARTS.items():
        whole = Observation(name, left, law, dim, side, right if side is Censored.BETWEEN else None, copies)
        if (chosen := needed & (sides == side)).all():
            parts.append((whole, None))
        elif chosen.any():
            rows = subset(f"{name}_{words}", dim, chosen)
            parts.append((whole.restrict(rows), rows))
    levels = categories.response_levels(lowering, name)
    response = Response(name, dim, value, law, link.inverse, tuple(parts), _log_jacobian(link, value), copies, levels)
    missing = ~(needed | given | weightless)
    kinds = (needed, missing, sides == Censored.ABOVE, sides == Censored.BELOW, between, given, weightless)
    observed, absent, above, below, within, taken, idle = (int(kind.sum()) for kind in kinds)
    weight = None if weights is None else float(weights[needed].sum())
    return response, Counts(observed, absent, above, below, within, taken, idle, weight)


def _log_jacobian(link: Link, value: Expr) -> Expr:
    if link is IDENTITY:
        return ZERO
    x = Var("x")
    return call("log", call("abs", substitute(gradient(link.forward(x), [x])[0], {"x": value})))


def _require_support(
    lowering: Lowering, line: Stochastic, left: Expr, law: Law, needed: Bools, sides: Ints, key: str = ""
) -> None:
    """Of the left side, or of the limits that the option `key` gives."""
    written_as = line.target.span.text if line.target.link is not IDENTITY else line.target.name
    node = tree.Name(line.target.span, unparse(line.distribution.options[key]) if key else written_as)
    values, censored, discrete = evaluate(left), sides == Censored.ABOVE, law.family.discrete
    if levels := categories.response_levels(lowering, line.target.name):
        if (bad := needed & ~np.isin(values, level_codes(levels))).any():
            cause = f"{node.text} is {values[bad][0]:.12g}, which is not among the levels {some_of(levels.labels)}"
            fix = f"correct the cell, or take the levels from the column: {levels.name} = levels({spelled(node.text)})"
            raise fail_at(lowering, left.dim, int(bad.argmax()), node, cause, fix)
        return
    needed = needed & ~(censored & discrete & (values == -1))  # at least 0
    is_extra = (values == 0) & law.is_hurdle
    require_domain(lowering, node, left, law.family.support, f"a value of {law.family.name}", needed & ~is_extra)
    for arg, domain, written in zip(
        law.args, law.family.params.values(), line.distribution.args.values(), strict=False
    ):
        # A rate or a chance of 0 allows only a count of 0.
        if (
            domain in (NON_NEGATIVE, PROBABILITY)
            and (bad := needed & is_zero(arg) & ((values > 0) & (sides == 0) | censored)).any()
        ):
            cause = f"{unparse(written)} is 0 here, so {node.text} cannot be above 0"
            fix = "correct the cells, or leave the row out with 'where'"
            raise fail_at(lowering, left.dim, int(bad.argmax()), node, cause, fix)
    if law.zero_inflated:
        needed = needed & ((values != 0) & (sides == 0) | censored & (values != 0) | (values < 0))
    low, high = law.ends()
    for end, side, words in ((low, "lower", "below"), (high, "upper", "above")):
        if end and not end.vars:
            limits = np.broadcast_to(evaluate(end), values.shape)
            if end is low:  # "at least the least" is above the count before it
                bad = (values + (censored & discrete) < limits) | ((sides < 0) & (values == limits) & (not discrete))
            else:
                bad = (values > limits) | (censored & (values == limits))
            bad &= needed
            if bad.any():
                at, arguments = int(bad.argmax()), {**line.distribution.args, **line.distribution.options}
                source = arguments.get(side) or arguments.get("n")
                limit = f"{limits[at]:.12g}" + (f" ({unparse(source)})" if source and end.dim else "")
                found = f"{('', 'above ', 'at most ')[sides[at]]}{values[at]:.12g}"
                cause = f"{node.text} is {found}, but it cannot be {words} {limit}"
                raise fail_at(
                    lowering, left.dim, at, node, cause, "correct the cell, or leave the row out with 'where'"
                )
