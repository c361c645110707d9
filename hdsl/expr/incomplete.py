"""The logs of the regularised incomplete gamma and beta functions, however far into a tail.

Each takes its point as a log or as log odds, which cannot underflow. A library's own function serves down to exp(FAR).
Beyond that a few terms of a continued fraction are good to nine digits: Legendre's and its counterpart for the lower
tail of the gamma, and DiDonato and Morris's (1992) for the beta.

The formulae apply functions through `call`, so they serve arrays and expressions alike.
"""

from collections.abc import Callable, Sequence
from typing import Any

FAR = -200.0
TERMS = 3
LARGEST_LOG = 700.0

type Call = Callable[..., Any]  # (a function's name, *its arguments)


def log_gamma_kernel(call: Call, a: Any, log_x: Any) -> Any:
    """The log of x^a exp(-x) / Gamma(a), which is the slope of P(a, x) in log(x)."""
    return a * log_x - call("exp", call("min", log_x, LARGEST_LOG)) - call("lgamma", a)


def log_beta_kernel(call: Call, a: Any, b: Any, log_odds: Any) -> Any:
    """The log of x^a (1 - x)^b / B(a, b), which is the slope of I(a, b, x) in logit(x)."""
    less, more = call("min", a, b), call("max", a, b)
    powers = a * call("softplus", -log_odds) + b * call("softplus", log_odds)
    return call("log_rising", more, less) - call("lgamma", less) - powers


def _log_fraction(call: Call, first: Any, terms: Sequence[tuple[Any, Any]]) -> Any:
    """The log of first + a1 / (b1 + a2 / (b2 + ...))."""
    rest: Any = 0.0
    for above, below in reversed(terms):
        rest = above / (below + rest)
    return call("log", call("max", first + rest, 0))


def _is_far(call: Call, estimate: Any, gap: Any, shape: Any) -> Any:
    """A tiny shape makes a tail small without making it far."""
    return call("and", call("gt", gap, 0), call("lt", estimate, FAR + call("log", call("min", shape, 1))))


def _log_complement(call: Call, log_p: Any) -> Any:
    return call("log", call("abs", call("expm1", call("min", log_p, 0))))


def log_gamma_p(call: Call, a: Any, log_x: Any) -> Any:
    x = call("exp", call("min", log_x, LARGEST_LOG))
    gap = call("max", a - call("min", x, a), 0)
    terms = [(n * call("min", x, a), gap + n) for n in range(1, TERMS + 1)]
    far = log_gamma_kernel(call, a, log_x) - _log_fraction(call, gap, terms)
    is_far = call("or", _is_far(call, far, gap, 1), call("lt", log_x, FAR))
    return call("if_else", is_far, far, call("log", call("gamma_p", a, x)))


def log_gamma_q(call: Call, a: Any, log_x: Any) -> Any:
    x, kernel = call("exp", call("min", log_x, LARGEST_LOG)), log_gamma_kernel(call, a, log_x)
    gap = call("max", x - a, 0)
    far = kernel - _log_fraction(call, gap + 1, [(n * (a - n), gap + (2 * n + 1)) for n in range(1, TERMS + 1)])
    near = call("if_else", _is_far(call, far, gap, a), far, call("log", call("gamma_q", a, x)))
    return call("if_else", call("lt", log_x, FAR), _log_complement(call, kernel - call("log", a)), near)


def log_inc_beta(call: Call, a: Any, b: Any, log_odds: Any) -> Any:
    x, kernel = call("inv_logit", log_odds), log_beta_kernel(call, a, b, log_odds)
    gap = call("max", a * call("inv_logit", -log_odds) - b * x, 0)

    def term(n: int) -> tuple[Any, Any]:
        share = n * (b - n) * x / (a + (2 * n - 1))
        above = share * x * (a + (n - 1)) * ((a + b + (n - 1)) / (a + (2 * n - 1)))
        return above, n + share + (a + n) / (a + (2 * n + 1)) * (gap + 1 + n * (2 - x))

    far = kernel - _log_fraction(call, a / (a + 1) * (gap + 1), [term(n) for n in range(1, TERMS + 1)])
    is_far = call("or", _is_far(call, far, gap, b), call("lt", log_odds, FAR))
    near = call("if_else", is_far, far, call("log", call("inc_beta", a, b, log_odds)))
    return call("if_else", call("gt", log_odds, -FAR), _log_complement(call, kernel - call("log", b)), near)


FORMULAE: dict[str, Callable[..., Any]] = {
    "log_gamma_p": log_gamma_p,
    "log_gamma_q": log_gamma_q,
    "log_inc_beta": log_inc_beta,
}
