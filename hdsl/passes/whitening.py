"""Sample a latent field as standard Normal noise, and each single hyperparameter on an axis where it is Normal too.

Given the hyperparameters, the field is nearly Normal, which is what makes INLA quick (Rue, Martino and Chopin, 2009).
Here that approximation only chooses a change of variable with a known Jacobian (Parno and Marzouk, 2018), so the
posterior stays exact however poor it is.
"""

from collections.abc import Set
from contextlib import suppress
from dataclasses import replace

import numpy as np

from hdsl.density import Density
from hdsl.density.field import Field
from hdsl.density.hazards import written_name
from hdsl.density.laplace import UnsettledError
from hdsl.density.modes import Survey
from hdsl.density.tuning import ROUNDS
from hdsl.expr import Expr, substitute
from hdsl.ir import Assign, Plan, Program
from hdsl.passes.axes import Profiles
from hdsl.passes.exposing import exposed
from hdsl.passes.features import sweeps
from hdsl.passes.hyperparameters import Hyperparameters
from hdsl.passes.transport import Transport


def whitened(program: Program, fixed_shape: bool) -> Plan | None:
    """None if there is no such field, or the posterior does not look like one hill."""
    first = exposed(program)
    field = Field(first.program)
    if field.predictors and not any(u.var.discrete or (u.dim and u.vars) for u in field.hyperparameters):
        with suppress(UnsettledError, ArithmeticError, np.linalg.LinAlgError):
            plan = _fitted(first.program, field, fixed_shape)
            return plan and _without_parts(first.then(plan), {unknown.name for unknown in program.unknowns})
    return None


def _without_parts(plan: Plan, wanted: Set[str]) -> Plan:
    """The draws of a wide design's two parts would take as much memory again as the whole's."""
    parts: dict[str, Expr] = {}
    steps = []
    for step in plan.recovery:
        assert isinstance(step, Assign)
        if step.name in wanted:
            steps.append(replace(step, expr=substitute(step.expr, parts)))
        else:
            parts[step.name] = substitute(step.expr, parts)
    return replace(plan, recovery=tuple(steps))


def _fitted(program: Program, field: Field, fixed_shape: bool) -> Plan | None:
    """Each round fits the hyperparameters under a plain transport, and then tries the full one at that fit."""
    search = Hyperparameters(program, field)
    fit = search.first()
    for _ in range(ROUNDS):
        fit = search.improved(fit)
        refits = list(sweeps(fit.laplace, fit.base, search.axes.constrain((fit.point + fit.sds)[None])))
        plan = Transport(fit.laplace, fit.base, refits, fixed_shape).plan(program)
        profiles = Profiles(Density(plan.program), fit.point, fit.sds)
        if profiles.are_centred:
            break
    if profiles.are_suspect:
        return None
    names = ", ".join(dict.fromkeys(written_name(u.name) for u in program.unknowns if u.name in field.names))
    note = f"whitened {names}: sampled as standard Normal noise, through their Normal approximation given the rest"
    axes, mode = profiles.straightened(fixed_shape, fit.root)
    density = Density(axes.program) if axes.recovery else profiles.density
    axes.program.memo["survey"] = Survey(density, (mode,), whitened=True)
    return replace(plan, notes=(note,)).then(axes)
