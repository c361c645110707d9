"""Short names for the functions that log densities are written in."""

from collections.abc import Callable
from functools import partial

from hdsl.expr import Expr, call
from hdsl.expr.build import argument_of
from hdsl.expr.ranges import may_vanish

type Function = Callable[..., Expr]

exp: Function = partial(call, "exp")
log: Function = partial(call, "log")
log1p: Function = partial(call, "log1p")
sqrt: Function = partial(call, "sqrt")
lgamma: Function = partial(call, "lgamma")
log_rising: Function = partial(call, "log_rising")
softplus: Function = partial(call, "softplus")
xlogy: Function = partial(call, "xlogy")
log_gamma_p: Function = partial(call, "log_gamma_p")
log_gamma_q: Function = partial(call, "log_gamma_q")
log_inc_beta: Function = partial(call, "log_inc_beta")

LINEAR_BELOW = -30.0  # below this log, 1 - exp(-x) and log(1 + x) are x to rounding


def log1m_exp(x: Expr) -> Expr:
    """log(1 - exp(x)), for x below 0."""
    return log(-call("expm1", x))


def log_inv_cloglog(t: Expr) -> Expr:
    """log(1 - exp(-exp(t))), which goes on falling where exp(t) underflows."""
    return log1m_exp(-exp(call("min", call("max", t, LINEAR_BELOW), 6))) + call("min", t - LINEAR_BELOW, 0)


def log_softplus(t: Expr) -> Expr:
    return log(softplus(call("max", t, LINEAR_BELOW))) + call("min", t - LINEAR_BELOW, 0)


def finite_log(x: Expr) -> Expr:
    """log(x), kept finite where x is exactly 0, so that it has a gradient there."""
    return log(x + 1e-300 if may_vanish(x) else x)


def log_odds(p: Expr) -> Expr:
    return argument_of("inv_logit", p) or finite_log(p) - finite_log(1 - p)


def log_choose(n: Expr, k: Expr) -> Expr:
    return log_rising(n - k + 1, k) - lgamma(k + 1)
