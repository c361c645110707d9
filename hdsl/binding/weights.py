"""What `weights=` says: how many times each element of an observed line counts."""

import numpy as np

from hdsl.arrays import Bools, Floats
from hdsl.binding.laws import argument
from hdsl.binding.lowering import Lowering, nearest_whole
from hdsl.distributions import Law
from hdsl.distributions.family import NON_NEGATIVE
from hdsl.errors import SpecError
from hdsl.expr import Dim, Var, evaluate, walk
from hdsl.ir import shown
from hdsl.semantics import Stochastic


def weights_of(lowering: Lowering, line: Stochastic, dim: Dim, needed: Bools) -> Floats | None:
    """0 where an element is not `needed`. None if the line has no `weights=`."""
    if (node := line.distribution.options.get("weights")) is None:
        return None
    if lowering.as_recorded(node, dim).vars:
        raise SpecError("weights= must be known", node.span, "give a column that says how many times each row counts")
    with lowering.reading(recorded=True):
        weights = argument(lowering, line.distribution, "weights", node, NON_NEGATIVE, dim, needed)
    values = evaluate(weights)
    return np.where(needed, np.where(values > 0.5, nearest_whole(values), values), 0.0)


def refuse_own_unknowns(line: Stochastic, law: Law, weights: Floats) -> None:
    """The copies of a row could share its unknown or each have their own, and those are different models."""
    own = (node for node in walk(law.exprs) if isinstance(node, Var) and node.dim and node.dim.is_rows)
    if not np.isin(weights, (0, 1)).all() and (var := next(own, None)):
        cause = f"{shown(var.name)} has a value for each row, and the copies of a weighted row may or may not share it"
        fix = "if each has its own, give each a row; if they share it, index it by a column that names the row"
        raise SpecError(cause, line.distribution.options["weights"].span, fix)
