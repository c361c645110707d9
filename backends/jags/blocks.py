"""What JAGS's glm module can update in one block, and how to write a program so that it does."""

from collections.abc import Mapping
from dataclasses import replace

from hdsl.distributions import Law
from hdsl.distributions.continuous import FLAT, NORMAL
from hdsl.distributions.discrete import BERNOULLI, BINOMIAL, ORDERED_LOGISTIC, POISSON
from hdsl.expr import ZERO, Apply, Expr, range_of, substitute, walk
from hdsl.expr.build import argument_of
from hdsl.expr.linear import NotLinearError, linear_form, variable_of
from hdsl.ir import Factor, Observation, Program, Unknown, suffixed

EXACT_TRIALS = 19  # for more, and for Poisson counts, the module samples from a mixture that only resembles them


def glm_is_exact(program: Program) -> bool:
    """Whether the module would sample from the posterior itself. On overdispersed counts it is many sds off."""
    return not any(_is_approximated(statement.law) for statement in (*program.unknowns, *program.observations))


def _is_approximated(law: Law) -> bool:
    links = {node.function for node in walk(law.args) if isinstance(node, Apply) and node.vars}
    if law.family is BINOMIAL:
        return "inv_logit" in links and range_of(law.args[0]).high > EXACT_TRIALS
    return law.family is POISSON and law.plain and "exp" in links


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
    if unknown.law.family not in (NORMAL, FLAT) or not unknown.law.plain or unknown.ordered:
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
            change = {name: mean + deviation.var}
            unknowns = tuple(deviation if unknown is effect else unknown for unknown in program.unknowns)
            program = replace(program, unknowns=unknowns).substitute(change)
            values = {other: substitute(value, change) for other, value in values.items()} | change
    return program, values
