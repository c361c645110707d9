"""The integrals over a row's own effect that have a closed form, which costs no more than the plain log-likelihood."""

from hdsl.distributions import Law
from hdsl.distributions.continuous import BETA, EXPONENTIAL, GAMMA, NORMAL
from hdsl.distributions.discrete import BERNOULLI, BETA_BINOMIAL, BINOMIAL, NEG_BINOMIAL, POISSON
from hdsl.distributions.maths import log, log1p, sqrt
from hdsl.expr import ONE, Expr, Take, sum_of, take
from hdsl.expr.linear import NotLinearError, linear_form, variable_of
from hdsl.ir import Observation, Unknown


def closed_form(rows: Observation, effect: Unknown) -> Expr | None:
    """Each row's log density with the effect integrated over its prior, if that prior is conjugate."""
    if not (rows.law.plain and effect.law.plain) or rows.censored:
        return None
    family, args, y = rows.law.family, list(rows.law.args), rows.value
    argument = args.pop(1 if family is BINOMIAL else 0)
    try:
        form = linear_form(argument, {effect.name})
    except NotLinearError:
        return None
    atoms = [atom for atom in form if variable_of(atom) is effect.var]
    if len(atoms) != 1 or atoms[0].dim is not rows.dim or any(effect.name in arg.vars for arg in args):
        return None
    atom, factor, pair = atoms[0], form.pop(atoms[0]), (effect.law.family, family)
    prior = [take(arg, atom.index) if isinstance(atom, Take) else arg for arg in effect.law.args]
    if pair == (NORMAL, NORMAL):
        mean = sum_of(other * weight for other, weight in form.items()) + factor * prior[0]
        return Law(NORMAL, (mean, sqrt(args[0] ** 2 + (factor * prior[1]) ** 2))).log_density(y)
    if form:
        return None
    if pair in ((BETA, BINOMIAL), (BETA, BERNOULLI)) and factor is ONE:
        return Law(BETA_BINOMIAL, (*(args or [ONE]), *prior)).log_density(y)
    if pair == (GAMMA, POISSON):
        return Law(NEG_BINOMIAL, (factor * prior[0] / prior[1], prior[0])).log_density(y)
    if pair == (GAMMA, EXPONENTIAL):
        return log(factor * prior[0] / prior[1]) - (prior[0] + 1) * log1p(factor * y / prior[1])
    return None
