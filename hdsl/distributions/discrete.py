"""The discrete distributions."""

from functools import partial, reduce
from typing import Any

import numpy as np

from hdsl.arrays import Array
from hdsl.distributions.family import (
    BINARY,
    COUNT,
    FRACTION,
    NON_NEGATIVE,
    POSITIVE,
    PROBABILITY,
    WHOLE,
    Convention,
    Family,
)
from hdsl.distributions.maths import (
    exp,
    finite_log,
    lgamma,
    log,
    log1m_exp,
    log1p,
    log_choose,
    log_gamma_p,
    log_gamma_q,
    log_inc_beta,
    log_inv_cloglog,
    log_odds,
    log_rising,
    log_softplus,
    softplus,
    sqrt,
    xlogy,
)
from hdsl.expr import ONE, ZERO, Data, Dim, Expr, Index, call, evaluate, range_of, sum_by, take, total
from hdsl.expr.build import argument_of

LARGEST_RATE = 1e18  # NumPy's Poisson generator stops near here; beyond it the spread is lost in rounding
MAX_SUMMED = 1000  # outcomes in a tail of BetaBinomial, which has no closed form


def _trials(successes: Expr, n: Expr, p: Expr) -> Expr:
    """The log probability of one sequence of trials."""
    if logit := argument_of("inv_logit", p):
        return successes * logit - n * softplus(logit)
    return xlogy(successes, p) + xlogy(n - successes, 1 - p)


def _binomial_tail(x: Expr, n: Expr, p: Expr, *, above: bool) -> Expr:
    rest = call("max", n - x, 1)  # with no trials, no x is below n
    return log_inc_beta(x + 1, rest, log_odds(p)) if above else log_inc_beta(rest, x + 1, -log_odds(p))


def _beta_binomial(x: Expr, n: Expr, a: Expr, b: Expr) -> Expr:
    return log_choose(n, x) + log_rising(a, x) + log_rising(b, n - x) - log_rising(a + b, n)


def _beta_binomial_run(first: Expr, last: Expr, reach: Expr, n: Expr, a: Expr, b: Expr) -> Expr:
    """The log of the chance of the outcomes from `first` to `last`, which is at most `reach` further on."""
    # The likeliest of them is at an end or near the mean, and the sum is taken relative to it.
    central = call("min", call("max", n * a / (a + b), first), last)
    peak = reduce(partial(call, "max"), (_beta_binomial(k, n, a, b) for k in (first, central, last)))

    def chance(step: Expr, first: Expr, last: Expr, peak: Expr, *args: Expr) -> Expr:
        return call("le", first + step, last) * exp(_beta_binomial(call("min", first + step, last), *args) - peak)

    parts, dim = (first, last, peak, n, a, b), peak.dim
    lengths = np.broadcast_to(np.nan_to_num(evaluate(reach)), dim.size if dim else 1).clip(0).astype(np.intp) + 1
    outcomes = Dim("outcome", int(lengths.sum()))
    step = Data("outcome", np.arange(outcomes.size) - np.repeat(np.cumsum(lengths) - lengths, lengths), outcomes)
    if dim is None:
        return peak + log(total(chance(step, *parts), outcomes))
    owner = Index("outcome_of", np.repeat(np.arange(dim.size), lengths), outcomes, dim)
    return peak + log(sum_by(chance(step, *(take(part, owner) for part in parts)), owner))


def _at_most(count: Expr, limit: float) -> Expr:
    """A known bound on a count, and no more than the limit."""
    return call("min", min(range_of(count).high, limit) if count.vars else count, limit)


def _beta_binomial_cdf(x: Expr, n: Expr, a: Expr, b: Expr) -> Expr:
    return _beta_binomial_run(ZERO, x, _at_most(x, min(MAX_SUMMED, range_of(n).high)), n, a, b)


def _beta_binomial_sf(x: Expr, n: Expr, a: Expr, b: Expr) -> Expr:
    first = call("min", x + 1, n)
    beyond = call("max", n - x - 1, 0)
    summed = _beta_binomial_run(first, call("min", n, first + MAX_SUMMED), _at_most(beyond, MAX_SUMMED), n, a, b)
    if range_of(beyond).high <= MAX_SUMMED:
        return summed
    # With more outcomes than that, they fall off quickly wherever 1 - cdf is too small to keep its digits.
    below = _beta_binomial_cdf(x, n, a, b)
    return call("if_else", call("lt", below, -1e-6), log1m_exp(call("min", below, -1e-6)), summed)


def _poisson_sf(x: Expr, rate: Expr) -> Expr:
    return log_inv_cloglog(finite_log(rate)) if x is ZERO else log_gamma_p(x + 1, finite_log(rate))


def _neg_binomial_sf(x: Expr, mean: Expr, k: Expr) -> Expr:
    odds = finite_log(mean) - log(k)
    return log_inv_cloglog(log(k) + log_softplus(odds)) if x is ZERO else log_inc_beta(x + 1, k, odds)


def _poisson_draws(rng: np.random.Generator, size: tuple[int, ...], rate: Array) -> Any:
    return np.where(rate < LARGEST_RATE, rng.poisson(np.fmin(rate, LARGEST_RATE), size), rate)


BERNOULLI = Family(
    "Bernoulli",
    {"p": PROBABILITY},
    BINARY,
    log_density=lambda x, p: _trials(x, ONE, p),
    log_cdf=lambda x, p: log(1 - p),
    log_sf=lambda x, p: log(p),
    draw=lambda rng, size, p: rng.random(size) < p,
    standard=lambda p: (p, 0.5 * ONE),
)
BINOMIAL = Family(
    "Binomial",
    {"n": COUNT, "p": PROBABILITY},
    COUNT,
    log_density=lambda x, n, p: log_choose(n, x) + _trials(x, n, p),
    log_cdf=lambda x, n, p: _binomial_tail(x, n, p, above=False),
    log_sf=lambda x, n, p: _binomial_tail(x, n, p, above=True),
    draw=lambda rng, size, n, p: rng.binomial(np.asarray(n).astype(np.int64), p, size),
    ends=lambda n, p: (ZERO, n),
    standard=lambda n, p: (n * p, sqrt(0.25 + n * p * (1 - p))),
)
BETA_BINOMIAL = Family(
    "BetaBinomial",
    {"n": COUNT, "a": POSITIVE, "b": POSITIVE},
    COUNT,
    log_density=_beta_binomial,
    log_cdf=_beta_binomial_cdf,
    log_sf=_beta_binomial_sf,
    draw=lambda rng, size, n, a, b: rng.binomial(np.asarray(n).astype(np.int64), rng.beta(a, b, size)),
    ends=lambda n, a, b: (ZERO, n),
    standard=lambda n, a, b: (n * a / (a + b), sqrt(0.25 + n * a * b * (a + b + n) / ((a + b) ** 2 * (a + b + 1)))),
)
POISSON = Family(
    "Poisson",
    {"rate": NON_NEGATIVE},
    COUNT,
    log_density=lambda x, rate: xlogy(x, rate) - rate - lgamma(x + 1),
    log_cdf=lambda x, rate: -rate if x is ZERO else log_gamma_q(x + 1, finite_log(rate)),
    log_sf=_poisson_sf,
    draw=_poisson_draws,
    standard=lambda rate: (rate, sqrt(0.25 + rate)),
)
NEG_BINOMIAL = Family(
    "NegBinomial",
    {"mean": NON_NEGATIVE, "shape": POSITIVE},
    COUNT,
    log_density=lambda x, mean, k: (
        log_rising(k, x) - lgamma(x + 1) + xlogy(x, mean) - x * log(k) - (k + x) * log1p(mean / k)
    ),
    log_cdf=lambda x, mean, k: -k * log1p(mean / k) if x is ZERO else log_inc_beta(k, x + 1, log(k) - finite_log(mean)),
    log_sf=_neg_binomial_sf,
    draw=lambda rng, size, mean, k: _poisson_draws(rng, size, rng.standard_gamma(k, size) * mean / k),
    standard=lambda mean, k: (mean, sqrt(0.25 + mean + mean**2 / k)),
)
GEOMETRIC = Family(
    "Geometric",
    {"p": FRACTION},
    COUNT,
    log_density=lambda x, p: _trials(ONE, x + 1, p),
    log_cdf=lambda x, p: log_inv_cloglog(log(x + 1) + log_softplus(log_odds(p))),
    log_sf=lambda x, p: -(x + 1) * softplus(log_odds(p)),
    draw=lambda rng, size, p: np.floor(rng.standard_exponential(size) / -np.log1p(-p)),
    conventions=(Convention({"mean": POSITIVE}, lambda mean: (call("inv_logit", -log(mean)),)),),
    standard=lambda p: (1 / p - 1, sqrt(0.25 + (1 - p) / p**2)),
)
DISCRETE_UNIFORM = Family(
    "DiscreteUniform",
    {"lower": WHOLE, "upper": WHOLE},
    WHOLE,
    log_density=lambda x, lower, upper: -log(upper - lower + 1),
    log_cdf=lambda x, lower, upper: log((x - lower + 1) / (upper - lower + 1)),
    log_sf=lambda x, lower, upper: log((upper - x) / (upper - lower + 1)),
    draw=lambda rng, size, lower, upper: lower + np.floor((upper - lower + 1) * rng.random(size)),
    ends=lambda lower, upper: (lower, upper),
    standard=lambda lower, upper: ((lower + upper) / 2, (upper - lower + 1) / 3.5),
)
