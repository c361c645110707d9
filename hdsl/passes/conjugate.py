"""Integrate out Beta and Gamma effects, to be redrawn exactly afterwards.

Each observation that reads the effect x must contribute x^hits (1 - x)^rest for a Beta, or x^hits exp(-rest x) for a
Gamma. The conditional law of x then adds the sums of `hits` and `rest` to its two arguments.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from hdsl.distributions import Family, Law
from hdsl.distributions.continuous import BETA, EXPONENTIAL, GAMMA
from hdsl.distributions.discrete import BERNOULLI, BINOMIAL, POISSON
from hdsl.distributions.maths import lgamma, log, log1p, log_choose, log_rising, xlogy
from hdsl.expr import ONE, ZERO, Expr, Take, call, fold, range_of, sum_by, sum_of, take, total
from hdsl.expr.linear import NotLinearError, linear_form, variable_of
from hdsl.ir import Capabilities, Factor, Observation, Plan, Program, Unknown, shown


@dataclass(frozen=True)
class _Evidence:
    """What each row of an observation says of the effect."""

    atom: Expr  # the effect, as the rows index it
    hits: Expr
    rest: Expr
    other: Expr  # the terms of the log density that do not hold the effect
    signed: bool  # other unknowns could make `rest` negative, where the density is 0


def _multiple(expr: Expr, effect: Unknown) -> tuple[Expr, Expr] | None:
    """The atom and the factor, if the expression is the effect times something else."""
    try:
        (atom, factor), *others = linear_form(expr, {effect.name}).items()
    except NotLinearError:
        return None
    one_each = atom.dim is not None or effect.dim is None
    return (atom, factor) if not others and one_each and variable_of(atom) is effect.var else None


def _trials(rows: Observation, effect: Unknown) -> _Evidence | None:
    n, p = rows.law.args if rows.law.family is BINOMIAL else (ONE, *rows.law.args)
    found = _multiple(p, effect)
    if not found or found[1] is not ONE or effect.name in n.vars:
        return None
    return _Evidence(found[0], rows.value, n - rows.value, log_choose(n, rows.value), bool(n.vars))


def _events(rows: Observation, effect: Unknown) -> _Evidence | None:
    if not (found := _multiple(rows.law.args[0], effect)):
        return None
    (atom, factor), y, signed = found, rows.value, range_of(found[1]).low < 0
    if rows.law.family is POISSON:
        return _Evidence(atom, y, factor, xlogy(y, factor) - lgamma(y + 1), signed)
    return _Evidence(atom, ONE, factor * y, log(factor), signed)


def _beta_marginal(a: Expr, b: Expr, hits: Expr, rest: Expr) -> Expr:
    return log_rising(a, hits) + log_rising(b, rest) - log_rising(a + b, fold(hits + rest, "trials"))


def _gamma_marginal(a: Expr, b: Expr, hits: Expr, rest: Expr) -> Expr:
    return log_rising(a, hits) - hits * log(b + rest) - a * log1p(rest / b)


_PAIRS: dict[Family, tuple[tuple[Family, ...], Callable[..., _Evidence | None], Callable[..., Expr]]] = {
    BETA: ((BINOMIAL, BERNOULLI), _trials, _beta_marginal),
    GAMMA: ((POISSON, EXPONENTIAL), _events, _gamma_marginal),
}


def row_marginal(rows: Observation, effect: Unknown) -> Expr | None:
    """Each row's log density with the effect integrated over its prior, as if no other row read it."""
    if effect.law.family not in _PAIRS:
        return None
    likelihoods, read, marginal = _PAIRS[effect.law.family]
    if rows.law.family not in likelihoods or not (found := read(rows, effect)) or found.atom.dim is not rows.dim:
        return None
    prior = effect.law.map(lambda arg: take(arg, found.atom.index) if isinstance(found.atom, Take) else arg)
    term = marginal(*prior.args, found.hits, found.rest) + found.other + prior.walls()
    return call("if_else", call("ge", found.rest, ZERO), term, -math.inf) if found.signed else term


def collapse_conjugates(program: Program, capabilities: Capabilities) -> Plan:
    plan = Plan(program)
    for effect in reversed(program.unknowns) if capabilities.collapse_rates else ():
        if effect.law.family in _PAIRS:
            outcome = _collapse(plan.program, effect)
            if isinstance(outcome, Plan):
                plan = plan.then(outcome)
            elif effect.dim:
                plan = replace(plan, declined=(*plan.declined, f"kept {shown(effect.name)}: {outcome}"))
    return plan


def _collapse(program: Program, effect: Unknown) -> Plan | str:
    """The plan, or the reason to decline."""
    likelihoods, read, marginal = _PAIRS[effect.law.family]
    if not effect.law.plain:
        return "it is truncated"
    readers, others = program.readers(effect.name), []
    hits: list[Expr] = []
    rest: list[Expr] = []
    for rows in readers:
        if not isinstance(rows, Observation):
            return f"it shapes {shown(rows.name)}, which is not an observed line"
        if not replace(rows, weights=None).plain:
            return f"{rows.name} is censored, truncated or zero-inflated"
        if rows.law.family not in likelihoods or not (evidence := read(rows, effect)) or evidence.signed:
            return f"it does not enter {rows.name} in a conjugate way"
        copies = rows.weights or ONE
        for sums, part in ((hits, copies * evidence.hits), (rest, copies * evidence.rest)):
            index = evidence.atom.index if isinstance(evidence.atom, Take) else None
            sums.append(sum_by(part, index) if index else part if effect.dim else total(part, rows.dim))
        others.append(Factor(rows.name, copies * evidence.other, rows.dim))
        pair = f"{effect.law.family.name}-{rows.law.family.name}"
    if not readers:
        return "nothing reads it"
    name, (a, b) = shown(effect.name), effect.law.args
    hit_sum, rest_sum = fold(sum_of(hits), f"{name}_hits"), fold(sum_of(rest), f"{name}_rest")
    # The marginal's formula stays finite where the prior's arguments are negative, so the walls must stay too.
    term = marginal(a, b, hit_sum, rest_sum) + effect.law.walls()
    factors = [Factor(name, term, effect.dim), *(f for f in others if f.term is not ZERO)]
    collapsed = program.marginalised(effect, factors)
    redraw = replace(effect, law=Law(effect.law.family, (a + hit_sum, b + rest_sum)))
    return Plan(collapsed, (redraw,), (f"collapsed {name} ({pair}), to be redrawn exactly",))
