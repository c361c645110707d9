"""For an engine that draws Normal effects exactly: sample each as its deviation from the coefficients in its mean.

Such an engine draws every grouping jointly with the coefficients, so they can absorb whatever the groupings share.
"""

from dataclasses import replace

from hdsl.density.normal_block import linear_model
from hdsl.distributions import Law
from hdsl.distributions.continuous import NORMAL
from hdsl.expr import ZERO, sum_of
from hdsl.expr.linear import linear_form
from hdsl.ir import Assign, Plan, Program, Unknown, suffixed


def as_deviations(program: Program) -> Plan | None:
    """None unless the program is a Normal linear model."""
    if (found := linear_model(program)) is None:
        return None
    names = {unknown.name for unknown in found[0]}
    plan = Plan(program, declined=("left the Normal effects centred, since this engine draws them exactly",))
    for position in (at for at, unknown in enumerate(program.unknowns) if unknown.dim):
        unknowns = plan.program.unknowns
        effect, (mean, sd) = unknowns[position], unknowns[position].law.args
        shift = sum_of(c * atom for atom, c in linear_form(mean, names).items() if not (c.vars or atom.dim))
        if shift is not ZERO:
            deviation = Unknown.of(suffixed(effect.name, "deviation"), effect.dim, Law(NORMAL, (mean - shift, sd)))
            names.add(deviation.name)
            changed = replace(plan.program, unknowns=(*unknowns[:position], deviation, *unknowns[position + 1 :]))
            value = shift + deviation.var
            plan = plan.then(Plan(changed.substitute({effect.name: value}), (Assign(effect.var, value),)))
    return plan
