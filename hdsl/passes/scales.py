"""Sample a group scale on an axis where its posterior is nearly Normal, even if it reaches 0.

Below some value c the data cannot tell a scale from 0, so on the log scale the posterior has a long tail on the left
and a cliff on the right, and no one step size suits both. With scale = -c log Phi(-u), a flat stretch above 0 becomes
a Normal tail in u, and a scale far above c is sampled as its square root.
"""

import numpy as np
from scipy.special import ndtri_exp

from hdsl.arrays import Floats
from hdsl.distributions import Law
from hdsl.distributions.continuous import EXPONENTIAL, FLAT, HALF_CAUCHY, HALF_LOG_2PI, HALF_NORMAL, HALF_STUDENT_T
from hdsl.distributions.maths import log
from hdsl.expr import Data, Var, call, evaluate
from hdsl.ir import Plan, Program, Unknown, shown, suffixed
from hdsl.passes.shifts import replaced

ENOUGH_LEVELS = 8  # to tame a heavy-tailed prior, whose tail would suit the log scale better


def soften_scales(program: Program, names: frozenset[str], richness: Floats, at: dict[str, Floats]) -> Plan:
    """`richness` is each level's data precision times the effect's variance, at the rough fit `at`."""
    suited = (HALF_NORMAL, EXPONENTIAL, *((HALF_CAUCHY, HALF_STUDENT_T) if len(richness) >= ENOUGH_LEVELS else ()))
    plan = Plan(program)
    for scale in program.unknowns:
        law = scale.law
        if scale.name in names and scale.dim is None and law.family in suited and law.plain and not law.vars:
            assert law.family.standard
            rough, prior = at[scale.name].item(), np.exp(evaluate(law.family.standard(*law.args)[0])).item()
            floor = min(prior, rough * (2 / (richness @ richness + 1e-300)) ** 0.25)
            at[suffixed(scale.name, "z")] = -ndtri_exp(-at[scale.name] / floor)
            plan = plan.then(_softened(plan.program, scale, Data(f"{shown(scale.name)}_floor", floor, None)))
    return plan


def _softened(program: Program, scale: Unknown, floor: Data) -> Plan:
    u = Var(suffixed(scale.name, "z"))
    log_tail = call("log_normal_cdf", -u)
    value, log_jacobian = -(floor * log_tail), log(floor) - 0.5 * u**2 - HALF_LOG_2PI - log_tail
    return replaced(program, scale, [Unknown(u, Law(FLAT))], value, scale.log_density() + log_jacobian, log_jacobian)
