"""The mean of a law, as an expression of its arguments."""

from collections.abc import Callable
from functools import partial

import numpy as np

from hdsl.distributions import Law
from hdsl.distributions.continuous import HALF_LOG_2PI, LOG_NORMAL
from hdsl.distributions.maths import exp, finite_log, lgamma, sqrt
from hdsl.distributions.ordinal import ordinal_mean
from hdsl.expr import Expr, call, sum_of
from hdsl.expr.stabilise import stabilise


def _beyond_one(order: Expr, mean: Expr) -> Expr:
    return call("if_else", call("gt", order, 1), mean, np.nan)


def _half_student(df: Expr, scale: Expr) -> Expr:
    return _beyond_one(df, 2 * scale * sqrt(df / np.pi) * exp(lgamma((df + 1) / 2) - lgamma(df / 2)) / (df - 1))


_MEANS: dict[str, Callable[..., Expr]] = {
    **dict.fromkeys(("Normal", "Logistic", "Laplace", "NegBinomial", "Poisson", "Bernoulli"), lambda mean, *_: mean),
    "StudentT": lambda df, loc, scale: _beyond_one(df, loc),
    "HalfNormal": lambda sd: sd * float(np.sqrt(2 / np.pi)),
    "HalfStudentT": _half_student,
    "LogNormal": lambda mean, sd: exp(mean + sd**2 / 2),
    "Uniform": lambda lower, upper: (lower + upper) / 2,
    "Gamma": lambda shape, rate: shape / rate,
    "Exponential": lambda rate: 1 / rate,
    "InvGamma": lambda shape, scale: _beyond_one(shape, scale / (shape - 1)),
    "Weibull": lambda k, scale: scale * exp(lgamma(1 + 1 / k)),
    "Beta": lambda a, b: a / (a + b),
    "Binomial": lambda n, p: n * p,
    "BetaBinomial": lambda n, a, b: n * a / (a + b),
    "OrderedLogistic": partial(ordinal_mean, "inv_logit"),
    "OrderedProbit": partial(ordinal_mean, "inv_probit"),
    "Gumbel": lambda loc, scale: loc + np.euler_gamma * scale,
    "SkewNormal": lambda loc, scale, shape: loc + scale * shape * sqrt(2 / np.pi / (1 + shape**2)),
    "InvGaussian": lambda mean, shape: mean,
    "Pareto": lambda least, shape: _beyond_one(shape, least * shape / (shape - 1)),
    "Geometric": lambda p: (1 - p) / p,
    "DiscreteUniform": lambda lower, upper: (lower + upper) / 2,
}
# x p(x) is proportional to the same family's density with these arguments; for a count, at x - 1.
_SIZE_BIASED: dict[str, Callable[..., tuple[Expr, ...]]] = {
    "LogNormal": lambda mean, sd: (mean + sd**2, sd),
    "Gamma": lambda shape, rate: (shape + 1, rate),
    "Beta": lambda a, b: (a + 1, b),
    "Poisson": lambda rate: (rate,),
    "Binomial": lambda n, p: (call("max", n - 1, 0), p),
    "NegBinomial": lambda mean, k: (mean * (k + 1) / k, k + 1),
}


def mean_of(law: Law) -> Expr | None:
    """None where there is no mean, or no formula for it. NaN for arguments under which there is none."""
    name = law.family.name
    if name not in _MEANS:
        return None
    mean = _MEANS[name](*law.args)
    if law.truncated and name == "Normal":
        ends = ((law.lower, 1), (law.upper, -1))
        mean = mean + law.args[1] * sum_of(
            sign * exp(-0.5 * ((end - mean) / law.args[1]) ** 2 - HALF_LOG_2PI - law.log_mass())
            for end, sign in ends
            if end
        )
    elif law.truncated and name in _SIZE_BIASED:
        lower, upper = (end and end - float(law.family.discrete) for end in (law.lower, law.upper))
        biased = Law(law.family, _SIZE_BIASED[name](*law.args), lower, upper)
        (mean,) = stabilise([exp(finite_log(mean) + biased.log_mass() - law.log_mass())])
    elif law.truncated and name == "Geometric" and not law.upper:  # it has no memory
        mean = mean + (law.ends()[0] or 0)
    elif law.truncated and name == "DiscreteUniform":
        mean = _MEANS[name](*law.ends())
    elif law.truncated:
        return None
    return (1 - law.zero_inflated) * mean if law.zero_inflated else mean


def mean_of_exp(law: Law) -> Expr | None:
    """The mean of y, where log(y) has this law."""
    if law.family.name != "Normal":
        return None
    return mean_of(Law(LOG_NORMAL, law.args, *(end and exp(end) for end in (law.lower, law.upper))))
