"""Take a line's weights into its law, so that the later rewrites and the engines' own distributions apply.

n copies of a count are one count with n times the trials or the rate. n copies of a Normal value are one with the sd
over sqrt(n), beside a term in the sd alone.
"""

from dataclasses import replace

import numpy as np

from hdsl.distributions import Law
from hdsl.distributions.continuous import HALF_LOG_2PI, NORMAL
from hdsl.distributions.discrete import BERNOULLI, BINOMIAL, POISSON
from hdsl.distributions.maths import lgamma, log, log_choose, sqrt
from hdsl.expr import ONE, ZERO, Expr, evaluate, fold, range_of, total
from hdsl.expr.linear import factorise
from hdsl.ir import Capabilities, Factor, Observation, Plan, Program
from hdsl.passes.pool import LARGEST_COUNT

type Absorbed = tuple[Observation, Expr, Expr]  # the line, and the unknown and the known terms that it leaves out


def absorb_weights(program: Program, capabilities: Capabilities) -> Plan:
    plan = Plan(program)
    for rows in program.observations:
        if not rows.weights or not (bare := replace(rows, weights=None)).plain:
            continue
        if absorbed := (_normal if rows.law.family is NORMAL else _counts)(bare, rows.weights):
            (line, term, known), current = absorbed, plan.program
            lines = tuple(line if own is rows else own for own in current.observations)
            factors = (*current.factors, *([Factor(f"{rows.name}_copies", term, term.dim)] if term.vars else ()))
            note, constant = f"took the weights of {rows.name} into its law", Factor(rows.name, known, rows.dim)
            changed = replace(current, observations=lines, factors=factors)
            plan = plan.then(Plan(changed, notes=(note,), constants=(constant,)))
    return plan


def _normal(rows: Observation, n: Expr) -> Absorbed | None:
    mean, sd = rows.law.args
    scale, known = factorise(sd)
    if range_of(known).low <= 0:
        return None
    line = replace(rows, law=Law(NORMAL, (mean, scale * fold(known / sqrt(n), f"{rows.name}_spread"))))
    spare = fold(1 - n if scale.dim else total(1 - n, rows.dim), f"{rows.name}_spare")
    return line, spare * log(scale), (1 - n) * (log(known) + HALF_LOG_2PI) - 0.5 * log(n)


def _counts(rows: Observation, n: Expr) -> Absorbed | None:
    family, args, y = rows.law.family, rows.law.args, rows.value
    if family not in (BERNOULLI, BINOMIAL, POISSON) or np.any(evaluate(n) % 1):
        return None
    events, trials = fold(n * y, rows.name), args[0] if family is BINOMIAL else ONE
    if trials.vars or range_of(n * (y if family is POISSON else trials)).high > LARGEST_COUNT:
        return None
    if family is POISSON:
        law, known = Law(POISSON, (n * args[0],)), lgamma(events + 1) - n * lgamma(y + 1) - events * log(n)
    else:
        law = Law(BINOMIAL, (fold(n * trials, f"{rows.name}_trials"), args[-1]))
        known = n * log_choose(trials, y) - log_choose(law.args[0], events)
    return replace(rows, value=events, law=law), ZERO, known
