"""What each elementwise function computes. Arguments and results are float64; a truth value is 0 or 1."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from hdsl.arrays import Array
from hdsl.expr.incomplete import FAR, FORMULAE

STIRLING_FROM = 1e4  # above this, a difference of two log-gammas starts to lose digits


def _by_series_if_large(direct: Any, series: Callable[[Array, Array], Any], a: Array, k: Array) -> Any:
    if not np.any(large := a > STIRLING_FROM):
        return direct
    found, (a, k, large) = np.asarray(direct), np.broadcast_arrays(a, k, large)
    found[large] = series(a[large], k[large])
    return found


def log_rising(a: Array, k: Array) -> Any:
    """lgamma(a + k) - lgamma(a), accurate however large `a` is."""

    def series(a: Array, k: Array) -> Any:
        return k * np.log(a + k) + (a - 0.5) * np.log1p(k / a) - k - k / (12 * a * (a + k))

    return _by_series_if_large(special.gammaln(a + k) - special.gammaln(a), series, a, k)


def log_rising_slope(a: Array, k: Array) -> Any:
    """The derivative of `log_rising` in `a`."""
    direct = special.digamma(a + k) - special.digamma(a)
    return _by_series_if_large(direct, lambda a, k: np.log1p(k / a) + k / (2 * a * (a + k)), a, k)


def _inv_logit(x: Array) -> Any:
    # NumPy's vectorised exp is several times quicker than SciPy's expit, once the array repays the extra calls.
    return special.expit(x) if np.size(x) < 500 else 1 / (1 + np.exp(-x))


def _softplus(x: Array) -> Any:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _inc_beta(a: Array, b: Array, log_odds: Array) -> Any:
    """From the other end where x is so near 1 that it has lost digits."""
    a, b, log_odds = np.broadcast_arrays(a, b, log_odds)
    found = np.asarray(special.betainc(a, b, special.expit(log_odds)))
    if (high := log_odds > 10).any():
        found[high] = special.betaincc(b[high], a[high], special.expit(-log_odds[high]))
    return found


def _in_logs(name: str, plain: Callable[..., Any]) -> Callable[..., Any]:
    """An incomplete function's log. Only the elements that are far out pay for the whole formula."""

    def function(*args: Array) -> Any:
        parts = np.broadcast_arrays(*(np.asarray(arg, np.float64) for arg in args))
        found = np.asarray(np.log(plain(*parts)))
        if (far := (found < FAR) | (np.abs(parts[-1]) > -FAR)).any():
            found[far] = FORMULAE[name](lambda key, *rest: FUNCTIONS[key](*rest), *(part[far] for part in parts))
        return found

    return function


def _rank(x: Array) -> Any:
    """1 for the smallest element along the last axis. Ties share the mean of their ranks."""
    from scipy.stats import rankdata

    return rankdata(x, axis=-1)


def _sorted(x: Array, groups: Array) -> Any:
    """Along the last axis, by group and then by value. One undefined element leaves the order undefined."""
    x, groups = np.broadcast_arrays(x, groups)
    found = np.take_along_axis(x, np.lexsort((x, groups)), axis=-1) if groups.any() else np.sort(x, axis=-1)
    return np.where(np.isnan(x).any(axis=-1, keepdims=True), np.nan, found)


def _truth(test: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: test(*args) * 1.0


COMPARISONS: dict[str, Callable[..., Any]] = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}
TESTS = COMPARISONS | {"and": np.logical_and, "or": np.logical_or, "not": np.logical_not}

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _truth(test) for name, test in TESTS.items()},
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "pow": np.power,
    "neg": np.negative,
    "square": np.square,
    "if_else": np.where,
    "min": np.minimum,
    "max": np.maximum,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "log2": np.log2,
    "log10": np.log10,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "floor": np.floor,
    "logit": special.logit,
    "inv_logit": _inv_logit,
    "probit": special.ndtri,
    "inv_probit": special.ndtr,
    # These come from log densities, so every backend spells them too.
    "softplus": _softplus,  # log(1 + exp(x))
    "log_add_exp": np.logaddexp,
    "xlogy": special.xlogy,  # x * log(y), and 0 where x is 0
    "lgamma": special.gammaln,
    "log_rising": log_rising,
    "log_normal_cdf": special.log_ndtr,
    "log_gamma_p": _in_logs("log_gamma_p", lambda a, log_x: special.gammainc(a, np.exp(log_x))),
    "log_gamma_q": _in_logs("log_gamma_q", lambda a, log_x: special.gammaincc(a, np.exp(log_x))),
    "log_inc_beta": _in_logs("log_inc_beta", _inc_beta),
    "atan": np.arctan,
    "log_indicator": lambda holds: np.where(holds, 0.0, -np.inf),
    # The formulae of those logs use these.
    "gamma_p": special.gammainc,  # the regularised incomplete gamma functions of (shape, x)
    "gamma_q": special.gammaincc,
    "inc_beta": _inc_beta,  # the regularised incomplete beta function of (a, b, logit(x))
    "round": np.rint,  # only JAGS's programs have it, to mark a count
    # Only hdsl's own evaluator meets these.
    "digamma": special.digamma,
    "log_rising_slope": log_rising_slope,
    "rank": _rank,
    "sorted": _sorted,
}
WHOLE_VECTOR = frozenset({"rank", "sorted"})  # each element of the result depends on all of the argument's
