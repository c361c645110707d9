"""Short names for the functions that log densities are written in."""

from collections.abc import Callable
from functools import partial

from hdsl.expr import Expr, call

type Function = Callable[..., Expr]

exp: Function = partial(call, "exp")
log: Function = partial(call, "log")
log1p: Function = partial(call, "log1p")
sqrt: Function = partial(call, "sqrt")
lgamma: Function = partial(call, "lgamma")
log_rising: Function = partial(call, "log_rising")
softplus: Function = partial(call, "softplus")
xlogy: Function = partial(call, "xlogy")
gamma_p: Function = partial(call, "gamma_p")
gamma_q: Function = partial(call, "gamma_q")
inc_beta: Function = partial(call, "inc_beta")


def log1m_exp(x: Expr) -> Expr:
    """log(1 - exp(x)), for x below 0."""
    return log(-call("expm1", x))


def log_choose(n: Expr, k: Expr) -> Expr:
    return log_rising(n - k + 1, k) - lgamma(k + 1)
