"""What `up_to=` says about the true value of each element: it is above the left side, and at most the option."""

import numpy as np

from hdsl.arrays import Bools, Floats
from hdsl.binding.base import Limits, Replacement
from hdsl.binding.laws import fail_at
from hdsl.binding.lowering import Lowering, nearest_whole
from hdsl.binding.text import require_defined
from hdsl.distributions import Law
from hdsl.errors import SpecError
from hdsl.expr import Const, Dim, evaluate
from hdsl.ir import Censored
from hdsl.semantics import Stochastic
from hdsl.semantics.links import IDENTITY
from hdsl.syntax import tree, unparse


def upper_node(line: Stochastic) -> tree.Node | None:
    """On the column's scale. Beside `log(left)`, both `up_to=right` and `up_to=log(right)` mean the same."""
    node = line.distribution.options.get("up_to")
    is_linked = isinstance(node, tree.Call) and node.function.text == line.target.link.prefix
    return node.children[0] if node and is_linked else node


def upper_ends(lowering: Lowering, line: Stochastic, dim: Dim) -> Floats | None:
    """NaN where there is none. None if the line has no `up_to=`."""
    if (node := upper_node(line)) is None:
        return None
    ends = lowering.as_recorded(node, dim)
    if ends.vars or line.target.link.prefix in ("inverse", "precision"):
        cause = "up_to= needs known values, and a left side that rises with the column"
        raise SpecError(cause, node.span, "give the column of upper ends, as in left ~ Weibull(k, s, up_to=right)")
    values = np.broadcast_to(evaluate(ends), dim.size)
    require_defined(lowering, node, values, dim)
    return nearest_whole(values) if line.distribution.family and line.distribution.family.discrete else values


def _reach(line: Stochastic, law: Law) -> tuple[Floats, Floats]:
    """On the column's scale, known ends that every value is sure to be above and at most."""
    (low, high), link = law.ends(), line.target.link
    low = low - float(law.family.discrete) if low and not low.vars else Const(-np.inf)
    high = high if high and not high.vars else Const(np.inf)
    least, most = (evaluate(link.inverse(end)) for end in (low, high))
    return np.asarray(-1.0) if law.zero_inflated else least, most


def with_intervals(
    lowering: Lowering, line: Stochastic, law: Law, dim: Dim, limits: Limits, needed: Bools
) -> tuple[Limits, Bools]:
    """The limits, and the `needed` elements that say anything. An end that rules nothing out is no limit."""
    if (right := upper_ends(lowering, line, dim)) is None:
        return limits, needed
    left, name, node = limits.values, line.target.name, line.distribution.options["up_to"]
    is_marked, discrete, link = limits.sides != 0, law.family.discrete, line.target.link
    floor = (law.family.support if link is IDENTITY else link.domain).range.low - discrete
    for bad, words, fix in (
        (is_marked & (right > left), "a censoring condition holds too", "leave the condition or the upper end out"),
        (~is_marked & (right < left), "an interval cannot end before it starts", "correct the cells, or swap them"),
        (left < floor, f"no limit can be below {floor:g}", f"leave {name} empty if there is no lower limit"),
    ):
        if (bad := bad & needed).any():
            at = int(bad.argmax())
            cause = f"{name} is {left[at]:.12g} and {unparse(node)} is {right[at]:.12g}, but {words}"
            raise fail_at(lowering, dim, at, node, cause, fix)
    least, most = _reach(line, law)
    has_left, has_right, is_open = left > least, right < most, needed & ~is_marked & (left != right)
    kinds = [~is_open, has_left & has_right, has_left, has_right]
    sides = np.select(kinds, [limits.sides, Censored.BETWEEN, Censored.ABOVE, Censored.BELOW])
    values = np.where(is_open & ~has_left, right, left)
    return Limits(sides, values, right), needed & (~is_open | has_left | has_right)


def as_inspected(design: Limits, found: Replacement) -> Replacement:
    """What would be known of these values, if each element that has limits were looked at just there."""
    (true, limits), sides = found, design.sides
    low = np.where(sides > 0, design.values, -np.inf)
    high = np.select([sides == Censored.BETWEEN, sides < 0], [np.asarray(design.up_to), design.values], np.inf)
    cases = [(sides == 0) | (limits.sides != 0), true <= low, true > high]
    values = np.select(cases, [limits.values, low, high], design.values)
    sides = np.select(cases, [limits.sides, Censored.BELOW, Censored.ABOVE], sides)
    return Replacement(np.where(cases[0], true, values), Limits(sides, values, design.up_to))
