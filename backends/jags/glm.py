"""What JAGS's glm module can update in one block, exactly and in good time."""

from dataclasses import replace

from hdsl.density.latent import LatentGaussian, latent_gaussian, linear_model
from hdsl.distributions import Law
from hdsl.distributions.continuous import FLAT, NORMAL
from hdsl.distributions.discrete import BERNOULLI, BINOMIAL, POISSON
from hdsl.distributions.ordinal import ORDERED_LOGISTIC
from hdsl.expr import ONE, ZERO, Apply, Expr, Range, range_of, walk
from hdsl.expr.build import argument_of
from hdsl.expr.linear import NotLinearError, linear_form
from hdsl.ir import Factor, Observation, Program, Unknown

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


def _predictor(line: Unknown | Observation | Factor) -> tuple[Expr, frozenset[str]]:
    """The statement's linear predictor, or 0 if the module does not know its kind; and what it reads elsewhere."""
    if not isinstance(line, Factor) and (line.plain if isinstance(line, Observation) else line.law.plain):
        family, args = line.law.family, line.law.args
        if family is NORMAL or (family is ORDERED_LOGISTIC and len(args) == 3):  # one set of cut points
            return args[0], args[1].vars
        if family in (BERNOULLI, BINOMIAL) and (logit := argument_of("inv_logit", args[-1])):
            return logit, args[0].vars if family is BINOMIAL else frozenset()
    return ZERO, line.vars


def _block(latent: LatentGaussian) -> frozenset[str]:
    """The part of a field that is read only through such predictors."""
    for predictor, elsewhere in map(_predictor, latent.lines):
        if elsewhere & latent.names:
            return _block(latent.given(elsewhere))
        try:
            linear_form(predictor, latent.names)
        except NotLinearError as error:
            return _block(latent.given(error.names))
    return latent.names


def in_blocks(program: Program) -> frozenset[str]:
    """The coefficients and effects that the module takes. Two that multiply each other get a block each."""
    if not glm_is_exact(program):
        return frozenset()
    normal = Law(NORMAL, (ZERO, ONE))  # JAGS is given a flat prior as a wide Normal
    unknowns = tuple(replace(u, law=normal) if u.law == Law(FLAT) else u for u in program.unknowns)
    latent, taken = latent_gaussian(replace(program, unknowns=unknowns)), frozenset[str]()
    while block := _block(latent.given(taken)):
        taken |= block
    return taken


def is_too_dense(program: Program) -> bool:
    """Whether it is a Normal linear model that is quicker to update one level at a time."""
    sizes = sorted(dim.size for dim in {unknown.dim for unknown in program.unknowns} if dim)
    return len(sizes) > 1 and sizes[-2] > MOST_CROSSED and linear_model(program) is not None
