"""Log-likelihoods for cross-validation, with a conjugate effect integrated out where a row has it to itself.

Such a row alone sets its effect, so importance weights cannot undo its influence. Given the other unknowns, though,
its density with the effect integrated over its prior is known exactly, and those weights are well behaved.
"""

import numpy as np

from hdsl.arrays import Bools
from hdsl.distributions import Law
from hdsl.distributions.continuous import BETA, EXPONENTIAL, GAMMA, NORMAL
from hdsl.distributions.discrete import BERNOULLI, BETA_BINOMIAL, BINOMIAL, NEG_BINOMIAL, POISSON
from hdsl.distributions.maths import log, log1p, sqrt
from hdsl.expr import ONE, Data, Expr, Take, call, evaluate, sum_of, take
from hdsl.expr.linear import NotLinearError, factorise, linear_form, variable_of
from hdsl.ir import BoundModel, Observation, Unknown


def as_sampled(model: BoundModel, part: Observation) -> Observation:
    """A response's part as the program has it, where no cell is NaN, not even one that a zero multiplies."""
    written = [own for line in model.responses for own, _ in line.parts]
    return next(rows for own, rows in zip(written, model.program.observations, strict=True) if own is part)


def held_out_term(model: BoundModel, rows: Observation, held: Bools | None = None) -> tuple[Expr, int]:
    """The log-likelihood of each row, and how many of the rows have an effect integrated out.

    The `held` rows are left out together; by default, each row is left out alone.
    """
    rows = as_sampled(model, rows)
    candidates = [u for u in model.program.unknowns if u.dim and u.name in rows.vars and u.law.plain]
    for effect in sorted(candidates, key=lambda unknown: -unknown.size):
        alone_here = rows.law.plain and not rows.censored and len(model.program.readers(effect.name)) == 1
        if alone_here and (found := _integrated(rows, effect)):
            atom, factor, marginal = found
            levels = atom.index.values if isinstance(atom, Take) else np.arange(effect.size)
            reads = np.broadcast_to(evaluate(factorise(factor)[1]) != 0, len(levels))
            kept = np.bincount(levels, reads if held is None else reads & ~held)[levels]
            alone = reads & (kept == (1 if held is None else 0))
            if alone.all():
                return marginal, len(alone)
            if alone.any():
                return call("if_else", Data("alone", alone, rows.dim), marginal, rows.log_density()), int(alone.sum())
    return rows.log_density(), 0


def _integrated(rows: Observation, effect: Unknown) -> tuple[Expr, Expr, Expr] | None:
    """The effect as the rows index it, what multiplies it there, and their log density without it."""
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
        return atom, factor, Law(NORMAL, (mean, sqrt(args[0] ** 2 + (factor * prior[1]) ** 2))).log_density(y)
    if form:
        return None
    if pair in ((BETA, BINOMIAL), (BETA, BERNOULLI)) and factor is ONE:
        return atom, factor, Law(BETA_BINOMIAL, (*(args or [ONE]), *prior)).log_density(y)
    if pair == (GAMMA, POISSON):
        return atom, factor, Law(NEG_BINOMIAL, (factor * prior[0] / prior[1], prior[0])).log_density(y)
    if pair == (GAMMA, EXPONENTIAL):
        return atom, factor, log(factor * prior[0] / prior[1]) - (prior[0] + 1) * log1p(factor * y / prior[1])
    return None
