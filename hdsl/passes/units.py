"""For a Gibbs engine: sample widely spread unknowns in units of their own.

Such an engine takes 1 to be a sensible step. Its slice samplers start from that width, and its conjugate and block
updates find a coefficient by adding 1 to the unknown, which rounds to nothing at 1e16.
"""

import math
from dataclasses import replace

import numpy as np

from hdsl.density import survey
from hdsl.distributions import Law
from hdsl.distributions.continuous import FLAT
from hdsl.expr import Const
from hdsl.ir import Capabilities, Plan, Program, Unknown, shown, suffixed
from hdsl.passes.shifts import replaced

WIDEST = 64.0  # a spread that slice samplers still reach within the warm-up


def choose_units(program: Program, capabilities: Capabilities) -> Plan:
    plan = Plan(program)
    if not (capabilities.gibbs and program.size):
        return plan
    found = survey(program)
    low, at, high = (
        found.density.constrain(found.modes[0].centre[None] + k * found.modes[0].scale) for k in (-1, 0, 1)
    )
    for unknown in program.unknowns:
        name = unknown.name
        spread = np.abs(high[name] - low[name]).max(initial=0) / 2
        if WIDEST < spread < math.inf and unknown.law.family.divided and not unknown.is_serial:
            unit = 2.0 ** round(math.log2(spread))  # by which a float divides exactly
            at[suffixed(name, "scaled")] = at[name] / unit
            plan = plan.then(in_units(plan.program, name, unit))
            plan.program.memo["start"] = at
    return plan


def in_units(program: Program, name: str, unit: float) -> Plan:
    unknown = next(unknown for unknown in program.unknowns if unknown.name == name)
    law = unknown.law
    assert law.family.divided
    law = Law(law.family, law.family.divided(unit, *law.args), *(end and end / unit for end in (law.lower, law.upper)))
    scaled = Unknown.of(suffixed(name, "scaled"), unknown.dim, law, unknown.joint)
    plan = replaced(program, unknown, [scaled], unit * scaled.var, log_jacobian=Const(math.log(unit)))
    note = f"sampled {shown(name)} in units of {unit:.4g}, which is about its posterior sd"
    # A flat law has no normalising constant to take up the Jacobian.
    return replace(plan, notes=(note,), constants=plan.log_jacobian if law.family is FLAT else ())
