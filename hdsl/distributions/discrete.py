"""The discrete distributions."""

from typing import Any

import numpy as np
from scipy import special

from hdsl.arrays import Array
from hdsl.distributions.family import BINARY, COUNT, NON_NEGATIVE, POSITIVE, PROBABILITY, REAL, WHOLE, Family
from hdsl.distributions.maths import (
    gamma_p,
    gamma_q,
    inc_beta,
    lgamma,
    log,
    log1m_exp,
    log1p,
    log_choose,
    log_rising,
    softplus,
    sqrt,
    xlogy,
)
from hdsl.expr import ONE, ZERO, Data, Dim, Expr, Index, call, evaluate, range_of, sum_by, sum_of, take
from hdsl.expr.build import argument_of

LARGEST_RATE = 1e18  # NumPy's Poisson generator stops near here; beyond it the spread is lost in rounding


def _trials(successes: Expr, n: Expr, p: Expr) -> Expr:
    """The log probability of one sequence of trials."""
    if log_odds := argument_of("inv_logit", p):
        return successes * log_odds - n * softplus(log_odds)
    return xlogy(successes, p) + xlogy(n - successes, 1 - p)


def _binomial_tail(x: Expr, n: Expr, p: Expr, *, above: bool) -> Expr:
    rest = call("max", n - x, 1)
    tail = inc_beta(x + 1, rest, p) if above else inc_beta(rest, x + 1, 1 - p)
    return log(call("if_else", call("lt", x, n), tail, 0 if above else 1))


def _beta_binomial(x: Expr, n: Expr, a: Expr, b: Expr) -> Expr:
    return log_choose(n, x) + log_rising(a, x) + log_rising(b, n - x) - log_rising(a + b, n)


def _beta_binomial_cdf(x: Expr, n: Expr, a: Expr, b: Expr) -> Expr:
    """There is no closed form, so this adds up the outcomes from 0 to x."""
    last = call("min", x, n) if x.vars else n
    reach = call("min", range_of(x).high if x.vars else x, range_of(n).high)

    def chance(k: Expr, last: Expr, n: Expr, a: Expr, b: Expr) -> Expr:
        return call("le", k, last) * call("exp", _beta_binomial(call("min", k, n), n, a, b))

    dim = x.dim or n.dim or a.dim or b.dim
    if dim is None:
        return sum_of(chance(k * ONE, last, n, a, b) for k in range(int(evaluate(reach)) + 1))
    lengths = np.broadcast_to(np.nan_to_num(evaluate(reach)), dim.size).astype(np.intp) + 1
    outcomes = Dim("outcome", int(lengths.sum()))
    owner = Index("outcome_of", np.repeat(np.arange(dim.size), lengths), outcomes, dim)
    k = Data("outcome", np.arange(outcomes.size) - np.repeat(np.cumsum(lengths) - lengths, lengths), outcomes)
    return sum_by(chance(k, *(take(arg, owner) for arg in (last, n, a, b))), owner)


def _poisson_draws(rng: np.random.Generator, size: tuple[int, ...], rate: Array) -> Any:
    return np.where(rate < LARGEST_RATE, rng.poisson(np.fmin(rate, LARGEST_RATE), size), rate)


def _cut(cuts: Expr, position: Array, dim: Dim | None) -> Expr:
    assert cuts.dim
    return take(cuts, Index("cut", np.clip(position, 0, cuts.dim.size - 1).astype(np.intp), dim, cuts.dim))


def _ordered_logistic(x: Expr, eta: Expr, cuts: Expr, least: Expr) -> Expr:
    """inv_logit(u) - inv_logit(v) = inv_logit(u) inv_logit(-v) (1 - exp(v - u)), which is accurate in the tails."""
    assert cuts.dim
    position = np.nan_to_num(evaluate(x - least))
    above, below = _cut(cuts, position, x.dim), _cut(cuts, position - 1, x.dim)
    capped, floored = Data("has_cut_above", position < cuts.dim.size, x.dim), Data("has_cut_below", position > 0, x.dim)
    between = capped * floored
    gap = between * log1m_exp(below - above - (1 - between))
    return gap - capped * softplus(eta - above) - floored * softplus(below - eta)


def _ordered_draws(rng: np.random.Generator, size: tuple[int, ...], eta: Array, cuts: Array, least: Array) -> Any:
    latent = eta + special.logit(rng.random(size))
    return least + sum(latent > cuts[..., [k]] for k in range(cuts.shape[-1]))


BERNOULLI = Family(
    "Bernoulli",
    {"p": PROBABILITY},
    BINARY,
    log_density=lambda x, p: _trials(x, ONE, p),
    log_cdf=lambda x, p: xlogy(1 - x, 1 - p),
    log_sf=lambda x, p: log((1 - x) * p),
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
    log_cdf=lambda x, n, a, b: log(_beta_binomial_cdf(x, n, a, b)),
    log_sf=lambda x, n, a, b: log(call("max", 1 - _beta_binomial_cdf(x, n, a, b), 0)),
    draw=lambda rng, size, n, a, b: rng.binomial(np.asarray(n).astype(np.int64), rng.beta(a, b, size)),
    ends=lambda n, a, b: (ZERO, n),
    standard=lambda n, a, b: (n * a / (a + b), sqrt(0.25 + n * a * b * (a + b + n) / ((a + b) ** 2 * (a + b + 1)))),
)
POISSON = Family(
    "Poisson",
    {"rate": NON_NEGATIVE},
    COUNT,
    log_density=lambda x, rate: xlogy(x, rate) - rate - lgamma(x + 1),
    log_cdf=lambda x, rate: -rate if x is ZERO else log(gamma_q(x + 1, rate)),
    log_sf=lambda x, rate: log1m_exp(-rate) if x is ZERO else log(gamma_p(x + 1, rate)),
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
    log_cdf=lambda x, mean, k: -k * log1p(mean / k) if x is ZERO else log(inc_beta(k, x + 1, k / (k + mean))),
    log_sf=lambda x, mean, k: (
        log1m_exp(-k * log1p(mean / k)) if x is ZERO else log(inc_beta(x + 1, k, mean / (k + mean)))
    ),
    draw=lambda rng, size, mean, k: _poisson_draws(rng, size, rng.standard_gamma(k, size) * mean / k),
    standard=lambda mean, k: (mean, sqrt(0.25 + mean + mean**2 / k)),
)
# Users give `eta` and `cuts`; binding adds the response's least value.
ORDERED_LOGISTIC = Family(
    "OrderedLogistic",
    {"eta": REAL, "cuts": REAL},
    WHOLE,
    log_density=_ordered_logistic,
    draw=_ordered_draws,
    whole_vectors=frozenset({1}),
)
