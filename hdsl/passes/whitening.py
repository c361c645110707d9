"""Sample a latent field as standard Normal noise, and each single hyperparameter on an axis where it is Normal too.

Given the hyperparameters, the field is nearly Normal, which is what makes INLA quick (Rue, Martino and Chopin, 2009).
Here that approximation only chooses a change of variable with a known Jacobian (Parno and Marzouk, 2018), so the
posterior stays exact however poor it is.
"""

from collections.abc import Set
from contextlib import suppress
from dataclasses import replace

import numpy as np

from hdsl.arrays import Floats
from hdsl.density import Density
from hdsl.density.approximation import approximate
from hdsl.density.field import Field
from hdsl.density.hazards import written_name
from hdsl.density.laplace import Laplace, UnsettledError
from hdsl.density.modes import Mode, Survey
from hdsl.density.tuning import ROUNDS
from hdsl.expr import Expr, Tape, substitute
from hdsl.ir import Assign, Plan, Program
from hdsl.passes.axes import Profiles
from hdsl.passes.exposing import exposed
from hdsl.passes.features import Sweep, sweeps
from hdsl.passes.transport import Transport

type Values = dict[str, Floats]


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
    at = _first_guess(field)
    laplace = Laplace(field, at)
    base = laplace.fit([np.zeros(block.size) for block in field.blocks])
    for _ in range(ROUNDS):
        scales, refits = dict[str, Floats](), list[Sweep]()
        if at:
            at, beside, scales, means = _improved(Transport(laplace, base, ()).plan(program), field, at)
            laplace = Laplace(field, at)
            base = laplace.fit(means)
            refits = list(sweeps(laplace, base, beside))
        plan = Transport(laplace, base, refits, fixed_shape).plan(program)
        profiles = Profiles(Density(plan.program), at, scales)
        if profiles.are_centred:
            break
    if profiles.are_suspect:
        return None
    names = ", ".join(dict.fromkeys(written_name(u.name) for u in program.unknowns if u.name in field.names))
    note = f"whitened {names}: sampled as standard Normal noise, through their Normal approximation given the rest"
    axes, centre, scale = profiles.straightened(fixed_shape)
    density = Density(axes.program) if axes.recovery else profiles.density
    axes.program.memo["survey"] = Survey(density, (Mode(centre, scale, 0.0),), whitened=True)
    return replace(plan, notes=(note,)).then(axes)


def _first_guess(field: Field) -> Values:
    """The origin of each axis, but 1 for a scale with a far limit, such as Uniform(0, 100)."""
    density = Density(Program(tuple(field.hyperparameters)))
    at = density.constrain(np.zeros((1, density.size)))
    wide = (u.name for u in field.hyperparameters if u.var.low == 0 and 2 < u.var.high < np.inf and not u.vars)
    return at | {name: np.ones_like(at[name]) for name in wide}


def _improved(plan: Plan, field: Field, at: Values) -> tuple[Values, Values, Values, list[Floats]]:
    """By a variational fit: the hyperparameters, their values one sd further on, those sds, and the field's means."""
    density = Density(plan.program)
    start = density.unconstrain({unknown.name: np.zeros((1, unknown.size)) for unknown in density.unknowns} | at)[0]
    if not np.isfinite(density.log_density(start[None])[0]):
        raise UnsettledError
    rough = approximate(density, np.random.default_rng(0), start)
    points = rough.centre + np.outer([0, 1], rough.scale)
    values = density.constrain(points)
    found = Tape(step.expr for step in plan.recovery if isinstance(step, Assign))(values)
    means = np.split(np.concatenate([own[0] for own in found]), np.cumsum([block.size for block in field.blocks])[:-1])
    return (
        {name: values[name][:1] for name in at},
        {name: values[name][1:] for name in at},
        {name: rough.scale[density.slices[name]] for name in at},
        means,
    )
