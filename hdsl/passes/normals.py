"""Integrate out Normal effects and coefficients together, to be redrawn exactly afterwards.

Nested groupings are integrated out level by level. A small effect that does not nest becomes scalar coefficients.
"""

from dataclasses import replace

import numpy as np

from hdsl.density.latent import is_plain_normal, latent_gaussian
from hdsl.distributions.continuous import NORMAL
from hdsl.expr import Data, Index, Reduce, sum_of, walk
from hdsl.ir import Capabilities, Plan, Program, Unknown, shown, suffixed
from hdsl.passes.elimination import CrossedError, Elimination
from hdsl.passes.shifts import replaced


def collapse_normals(program: Program, capabilities: Capabilities) -> Plan:
    if not capabilities.collapse_normals:
        return Plan(program)
    limit = capabilities.coefficients
    plan = _with_means_opened(program, limit)
    while True:
        latent = latent_gaussian(plan.program).conjugate
        scalars = len(latent.coefficients)
        if scalars > limit:
            latent = latent.given({unknown.name for unknown in latent.coefficients}).conjugate
        if not latent.unknowns:
            return Plan(program, declined=tuple(_reasons(program, [])))
        try:
            plan = plan.then(Elimination(plan.program, latent, capabilities.compiles).run())
            break
        except CrossedError as crossed:
            effect = next(unknown for unknown in latent.unknowns if unknown.name == crossed.name)
            if effect.dim is None or scalars + effect.size > limit:
                reason = f"kept the Normal effects: {shown(effect.name)} does not nest with the others"
                return Plan(program, declined=(reason,))
            plan = plan.then(_as_scalars(plan.program, effect.name))
    kept = {unknown.name for unknown in plan.program.unknowns}
    gone = [unknown for unknown in program.unknowns if unknown.name not in kept]
    note = f"collapsed {', '.join(shown(unknown.name) for unknown in gone)} (Normal-Normal), to be redrawn exactly"
    return replace(plan, notes=(note,), declined=tuple(_reasons(program, gone)))


def _with_means_opened(program: Program, limit: int) -> Plan:
    """An effect's own mean, as in sum=0, is linear only once the effect is a set of scalars."""
    means = [rows.law.args[0] for rows in program.observations if is_plain_normal(rows)]
    averaged = {name for node in walk(means) if isinstance(node, Reduce) for name in node.vars}
    plan = Plan(program)
    for effect in program.unknowns:
        if effect.name in averaged and effect.dim and is_plain_normal(effect) and effect.size <= limit:
            plan = plan.then(_as_scalars(plan.program, effect.name))
    if not plan.recovery:
        return plan
    scalars = {unknown.name for unknown in latent_gaussian(plan.program).conjugate.coefficients}
    return plan if len(scalars) <= limit and all(step.vars <= scalars for step in plan.recovery) else Plan(program)


def _reasons(program: Program, gone: list[Unknown]) -> list[str]:
    return [
        f"kept {shown(u.name)}: "
        + ("it is truncated" if u.law.truncated else "it enters more than the means of plain Normal lines")
        for u in program.unknowns
        if u.dim and u.law.family is NORMAL and u not in gone
    ]


def _as_scalars(program: Program, name: str) -> Plan:
    effect = next(unknown for unknown in program.unknowns if unknown.name == name)
    dim = effect.dim
    assert dim
    scalars = [
        Unknown.of(
            suffixed(name, str(level + 1)), None, effect.law.restrict(Index("level", np.asarray(level), None, dim))
        )
        for level in range(dim.size)
    ]
    whole = sum_of(Data("is_level", np.arange(dim.size) == at, dim) * scalar.var for at, scalar in enumerate(scalars))
    return replaced(program, effect, scalars, whole)
