"""Sample an intercept at the predictors' means. At a year of 0 it is almost perfectly tied to the slope."""

from collections.abc import Iterator, Set
from dataclasses import replace

import numpy as np

from hdsl.arrays import Floats
from hdsl.density.latent import linear_model
from hdsl.density.tuning import FEW
from hdsl.expr import ONE, Const, Data, Expr, Matrix, Product, evaluate, range_of, sum_of
from hdsl.expr.build import dot
from hdsl.expr.linear import Form, linear_parts, variable_of
from hdsl.ir import Capabilities, Plan, Program, Unknown, shown, unshifted
from hdsl.passes.shifts import is_shiftable, shifted, upstream

OFF_CENTRE = 0.3  # a predictor's mean, in its own sds, from which it is worth centring


def centre_predictors(program: Program, capabilities: Capabilities) -> Plan:
    plan = Plan(program)
    if capabilities.crossed_normals and linear_model(program):
        return plan  # the engine draws the coefficients together
    waiting = {unknown.name for unknown in program.unknowns if is_shiftable(unknown)}
    # Rows go first. Where their intercept is an effect, its shift then passes up to the effect's own mean.
    while waiting and (step := next(_shifts(plan.program, waiting, capabilities), None)):
        waiting.remove(step.recovery[0].name)
        plan = plan.then(step)
    return plan


def _shifts(program: Program, waiting: Set[str], capabilities: Capabilities) -> Iterator[Plan]:
    by_name = {unknown.name: unknown for unknown in program.unknowns}
    effects = [unknown for unknown in reversed(program.unknowns) if unknown.dim and is_shiftable(unknown)]
    roots = [*(arg for line in program.observations for arg in line.law.args), *(u.law.args[-2] for u in effects)]
    for _, form in linear_parts(roots, waiting):
        steady = [(by_name[v.name], c) for atom, c in form.items() if (v := variable_of(atom)) and isinstance(c, Const)]
        intercepts = [(unknown, c.value) for unknown, c in steady if unknown.name in waiting and c.value]
        if not intercepts or any(unknown.name != unshifted(unknown.name) for unknown, _ in steady):
            continue
        intercept, sign = min(intercepts, key=lambda pair: (pair[0].dim is not None, -pair[0].size))
        if means := _means(program, form, intercept, capabilities):
            offset = sum_of(Data("centre", mean / sign, None) * slope for slope, mean in means.items())
            note = f"sampled {shown(intercept.name)} at the predictors' means"
            yield replace(shifted(program, intercept, offset), notes=(note,))


def _off_centre(matrix: Matrix, capabilities: Capabilities) -> Floats | None:
    """The columns' means, if one is worth centring."""
    values = matrix.values
    means: Floats = values.mean(axis=0)
    squares = (values**2).sum(axis=0) if matrix.is_sparse else np.einsum("ij,ij->j", values, values)
    least = 1e-9 if capabilities.compiles else OFF_CENTRE  # columns that the spec centres need nothing
    return means if (means**2 > least**2 * (squares / matrix.dim.size - means**2)).any() else None


def _means(program: Program, form: Form, intercept: Unknown, capabilities: Capabilities) -> dict[Expr, float]:
    """The mean of what multiplies each single slope."""
    found = {}
    for slope, predictor in form.items():
        if isinstance(slope, Product) and isinstance(predictor, Const):
            free = intercept.name not in upstream(program, set(slope.vars))
            if free and (means := _off_centre(slope.matrix, capabilities)) is not None:
                found[dot("centre", means, slope.source)] = predictor.value
        if slope is ONE or slope.dim or predictor.vars or isinstance(predictor, Const):
            continue
        values = evaluate(predictor)
        if intercept.name in upstream(program, set(slope.vars)) or not np.isfinite(values).all():
            continue
        # Through a bounded slope, the shift bends the intercept's prior into a ridge. Dense proposals need no shift.
        if capabilities.crossed_normals and program.size <= FEW and np.isfinite(range_of(slope)).all():
            continue
        if capabilities.compiles or abs(values.mean()) > OFF_CENTRE * values.std():
            found[slope] = float(values.mean())
    return found
