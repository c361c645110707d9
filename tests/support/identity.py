"""The exact identity that every rewrite must keep, checked without sampling."""

import numpy as np

from hdsl.density import Density, approximate
from hdsl.expr import evaluate, sum_of, total
from hdsl.ir import Assign
from hdsl.simulation import run_deferring


def points_near(rough, density, count, rng, spread=1.0):
    """Scattered points of positive density."""
    offsets = spread * rough.scale * rng.standard_normal((count, density.size))
    for _ in range(30):
        if not (outside := np.isinf(density.log_density(rough.centre + offsets))).any():
            break
        offsets[outside] /= 2
    return rough.centre + offsets


def log_sum(statements, values):
    return evaluate(sum_of(total(statement.log_density(), statement.dim) for statement in statements), values)


def identity_gap(program, plan, rng, points=6):
    """log p(as written) + log Jacobian - log p(rewritten) - log p(redraws) - constants, at random points."""
    values = {}
    if plan.program.unknowns:
        density = Density(plan.program)
        values = density.constrain(points_near(approximate(density, rng), density, points, rng, spread=2)[None])
    values = run_deferring(plan.recovery, values, (1, points), rng).values
    redraws = [step for step in plan.recovery if not isinstance(step, Assign)]
    before = log_sum([*program.statements, *plan.log_jacobian], values)
    after = log_sum([*plan.program.statements, *redraws, *plan.constants], values)
    assert np.isfinite(before).any()
    before, after = before[np.isfinite(before)], after[np.isfinite(before)]
    return (np.abs(before - after) - 8 * np.spacing(np.abs(before))).max()  # a far point has few digits to spare


def jacobian_gap(program, plan):
    """How far a change of variables' stated log Jacobian is from the one by central differences."""
    ends = np.cumsum([unknown.size for unknown in plan.program.unknowns])
    centre, steps = np.random.default_rng(0).uniform(0.3, 0.7, ends[-1]), 1e-6 * np.eye(ends[-1])
    points = np.concatenate([centre[None], centre + steps, centre - steps])[None]
    names = (unknown.name for unknown in plan.program.unknowns)
    values = dict(zip(names, np.split(points, ends[:-1], axis=2), strict=True))
    values = run_deferring(plan.recovery, values, points.shape[:2], None).values
    ahead, behind = np.split(np.concatenate([values[unknown.name][0, 1:] for unknown in program.unknowns], axis=1), 2)
    return abs(np.ravel(log_sum(plan.log_jacobian, values))[0] - np.linalg.slogdet((ahead - behind) / 2e-6)[1])
