"""The exact identity that every rewrite must keep, checked without sampling."""

import numpy as np

from hdsl.density import Density, approximate
from hdsl.expr import evaluate, sum_of, total
from hdsl.ir import Assign
from hdsl.simulation import run_forward


def log_sum(statements, values):
    return evaluate(sum_of(total(statement.log_density(), statement.dim) for statement in statements), values)


def identity_gap(program, plan, rng, points=6):
    """log p(as written) + log Jacobian - log p(rewritten) - log p(redraws) - constants, at random points."""
    values = {}
    if plan.program.unknowns:
        density = Density(plan.program)
        values = density.constrain(approximate(density, rng).points(density, points, rng, spread=2)[None])
    values = run_forward(plan.recovery, values, (1, points), rng)
    redraws = [step for step in plan.recovery if not isinstance(step, Assign)]
    before = log_sum([*program.statements, *plan.log_jacobian], values)
    after = log_sum([*plan.program.statements, *redraws, *plan.constants], values)
    assert np.isfinite(before).any()
    return np.abs(before - after)[np.isfinite(before)].max()
