"""Sample widely spread unknowns in units of their own.

JAGS takes 1 to be a sensible step. Its slice samplers start from that width, and its conjugate and block samplers
find a coefficient by adding 1 to the unknown, which rounds to nothing at 1e16 and silently leaves the data out.
"""

import math
from collections.abc import Callable

import numpy as np

from hdsl.distributions import Law
from hdsl.expr import Expr
from hdsl.ir import Unknown, suffixed

from .blocks import replaced
from .rotation import Sampled

WIDEST = 64.0  # a spread that slice samplers still reach within the warm-up

# What becomes of each parameter, by its name, when the variable is divided by a unit. Shapes stay as they are.
_RESCALED: dict[str, Callable[[Expr, float], Expr]] = {
    **dict.fromkeys(["mean", "loc", "sd", "scale", "lower", "upper"], lambda arg, unit: arg / unit),
    "rate": lambda arg, unit: arg * unit,
    "meanlog": lambda arg, unit: arg - math.log(unit),
}


def _divided(law: Law, unit: float) -> Law:
    named = zip(law.family.params, law.args, strict=True)
    args = tuple(_RESCALED[name](arg, unit) if name in _RESCALED else arg for name, arg in named)
    return Law(law.family, args, law.lower and law.lower / unit, law.upper and law.upper / unit)


def in_own_units(sampled: Sampled) -> Sampled:
    program, starts, values = sampled.program, dict(sampled.starts), dict(sampled.values)
    for name, spreads in sampled.spreads.items():
        unknown = next(unknown for unknown in program.unknowns if unknown.name == name)
        spread = float(np.max(spreads, initial=0))
        if unknown.var.discrete or not WIDEST < spread < math.inf:
            continue
        unit = 2.0 ** round(math.log2(spread))
        scaled = Unknown.of(suffixed(name, "scaled"), unknown.dim, _divided(unknown.law, unit), unknown.joint)
        program, values = replaced(program, values, unknown, scaled, unit * scaled.var)
        starts[scaled.name] = starts[name] / unit
    return Sampled(program, starts, {}, values)
