"""What JAGS's glm module can update in one block, and how to write a program so that it does."""

from collections.abc import Mapping
from dataclasses import replace

from hdsl.density.latent import is_plain_normal, linear_model
from hdsl.distributions import Law
from hdsl.distributions.continuous import FLAT, NORMAL
from hdsl.distributions.discrete import BERNOULLI, BINOMIAL, ORDERED_LOGISTIC, POISSON
from hdsl.expr import ONE, ZERO, Apply, Expr, Range, Take, range_of, substitute, sum_of, walk
from hdsl.expr.build import argument_of
from hdsl.expr.linear import NotLinearError, linear_form, variable_of
from hdsl.ir import Factor, Observation, Program, Unknown, suffixed, total_name

# For more trials, and for Poisson counts, the module samples from a mixture that only resembles them. For none, NaN.
EXACT_TRIALS = Range(1, 19)
MOST_CROSSED = 500  # levels in the second largest grouping; a block costs their cube


def glm_is_exact(program: Program) -> bool:
    """Whether the module would sample from the posterior itself. On overdispersed counts it is many sds off."""
    return not any(_is_approximated(s.law) for s in program.statements if not isinstance(s, Factor))


def _is_approximated(law: Law) -> bool:
    links = {node.function for node in walk(law.args) if isinstance(node, Apply) and node.vars}
    if law.family is BINOMIAL:
        trials = law.args[0]
        return "inv_logit" in links and (bool(trials.vars) or not range_of(trials).within(EXACT_TRIALS))
    return law.family is POISSON and not law.zero_inflated and "exp" in links


def _predictor(statement: Unknown | Observation | Factor, name: str) -> Expr | None:
    """The statement's linear predictor, if the module knows its kind and the unknown enters nowhere else."""
    if isinstance(statement, Factor) or not statement.law.plain or getattr(statement, "censored", False):
        return None
    family, args = statement.law.family, statement.law.args
    if sum(name in arg.vars for arg in args) != 1:
        return None
    if family in (BERNOULLI, BINOMIAL):
        return argument_of("inv_logit", args[-1])
    return args[0] if family in (NORMAL, ORDERED_LOGISTIC) else None


def in_block(program: Program, unknown: Unknown) -> bool:
    """Whether the unknown is a coefficient or effect of a kind that the module takes."""
    if unknown.law.family not in (NORMAL, FLAT) or not unknown.law.plain or unknown.joint:
        return False
    for reader in program.readers(unknown.name):
        if (predictor := _predictor(reader, unknown.name)) is None or unknown.name not in predictor.vars:
            return False
        try:
            linear_form(predictor, {unknown.name})
        except NotLinearError:
            return False
    return glm_is_exact(program)


def _is_plain_regression(mean: Expr) -> bool:
    try:
        form = linear_form(mean, mean.vars)
    except NotLinearError:
        return False
    return all(variable_of(atom) or not atom.vars for atom in form)


def replaced(
    program: Program, values: Mapping[str, Expr], old: Unknown, new: Unknown, value: Expr
) -> tuple[Program, dict[str, Expr]]:
    """The program with `new` sampled in the place of `old`, and the values of all that have been replaced so far."""
    change = {old.name: value}
    unknowns = tuple(new if unknown is old else unknown for unknown in program.unknowns)
    earlier = {name: substitute(expr, change) for name, expr in values.items()}
    return replace(program, unknowns=unknowns).substitute(change), earlier | change


def without_means(program: Program) -> tuple[Program, Mapping[str, Expr]]:
    """Effects as deviations from their unknown means, which join the block; and each replaced effect's value.

    The module makes no block at all of effects whose mean is a Normal unknown.
    """
    values: dict[str, Expr] = {}
    for name in [unknown.name for unknown in reversed(program.unknowns)]:
        effect = next(unknown for unknown in program.unknowns if unknown.name == name)
        if effect.law.family is not NORMAL or not (mean := effect.law.args[0]).vars:
            continue
        if in_block(program, effect) and _is_plain_regression(mean):
            deviation = Unknown.of(suffixed(name, "deviation"), effect.dim, Law(NORMAL, (ZERO, effect.law.args[1])))
            program, values = replaced(program, values, effect, deviation, mean + deviation.var)
    return program, values


def is_too_dense(program: Program) -> bool:
    """Whether it is a Normal linear model that is quicker to update one level at a time."""
    sizes = sorted(dim.size for dim in {unknown.dim for unknown in program.unknowns} if dim)
    return len(sizes) > 1 and sizes[-2] > MOST_CROSSED and linear_model(program) is not None


def with_intercept(program: Program) -> tuple[Program, Mapping[str, Expr]]:
    """With the intercept as the mean of an effect, since out of a block the two would crawl along a ridge."""
    if not program.observations or not is_plain_normal(program.observations[0]):
        return program, {}
    rows, *others = program.observations
    names = {unknown.name for unknown in program.unknowns if in_block(program, unknown)}
    form = linear_form(rows.law.args[0], names)
    added = {variable_of(atom): atom for atom, coefficient in form.items() if coefficient is ONE}
    plain = [u for u in program.unknowns if u.var in added and u.name in names and u.law.family is NORMAL]
    intercept = next((unknown for unknown in plain if not unknown.dim), None)
    effects = [unknown for unknown in plain if isinstance(added[unknown.var], Take) and not unknown.law.args[0].vars]
    if not (intercept and effects) or any(u.dim for u in program.unknowns if u.name in intercept.vars):
        return program, {}
    effect = min(effects, key=lambda unknown: unknown.size)
    mean, sd = effect.law.args
    total = Unknown.of(total_name(effect.name), effect.dim, Law(NORMAL, (mean + intercept.var, sd)))
    predictor = sum_of(coefficient * atom for atom, coefficient in form.items() if atom is not intercept.var)
    law = Law(NORMAL, (substitute(predictor, {effect.name: total.var}), rows.law.args[1]))
    program = replace(program, observations=(replace(rows, law=law), *others))
    program, values = replaced(program, {}, effect, total, total.var - intercept.var)
    return program.in_order(), values
