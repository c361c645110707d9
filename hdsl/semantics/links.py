"""The transformations that a left side may apply to a name."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from hdsl.distributions.family import FRACTION, POSITIVE, REAL, Constraint
from hdsl.distributions.maths import exp, log, log1p, sqrt
from hdsl.expr import Expr, call


@dataclass(frozen=True)
class Link:
    prefix: str  # names the transformed value: log_eta
    forward: Callable[[Expr], Expr]
    inverse: Callable[[Expr], Expr]
    domain: Constraint = REAL  # of the name
    image: Constraint = REAL  # of the left side


def _cloglog(p: Expr) -> Expr:
    return log(-log1p(-p))


def _inv_cloglog(x: Expr) -> Expr:
    return -call("expm1", -exp(x))


IDENTITY = Link("", lambda x: x, lambda x: x)
RECIPROCAL = Link("inverse", lambda x: 1 / x, lambda x: 1 / x)
SQUARE = Link("variance", lambda x: x**2, sqrt, POSITIVE, POSITIVE)
RECIPROCAL_SQUARE = Link("precision", lambda x: 1 / x**2, lambda x: 1 / sqrt(x), POSITIVE, POSITIVE)
NAMED_LINKS = {
    "log": Link("log", log, exp, POSITIVE),
    "logit": Link("logit", partial(call, "logit"), partial(call, "inv_logit"), FRACTION),
    "probit": Link("probit", partial(call, "probit"), partial(call, "inv_probit"), FRACTION),
    "cloglog": Link("cloglog", _cloglog, _inv_cloglog, FRACTION),
}
