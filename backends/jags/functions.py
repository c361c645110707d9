"""hdsl's functions in terms of JAGS's own. JAGS has no log1p, expm1 or upper tails, so those go by exact identities."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from hdsl.distributions.maths import exp, log
from hdsl.expr import ZERO, Apply, Const, Data, Dim, Expr, Index, Reduce, as_expr, call, range_of, take, walk
from hdsl.expr.build import argument_of, rebuild
from hdsl.expr.incomplete import FAR, FORMULAE

FAR_TAIL = -30.0  # below about -38 the Normal cdf underflows
# For each function that JAGS refuses outside its domain: the argument that must be above 0.
_PARTIAL = {"log": 0, "log2": 0, "log10": 0, "sqrt": 0, "pow": 0, "logit": 0, "probit": 0, "div": 1}


def _log1p(x: Expr) -> Expr:
    """The second term takes back what rounding 1 + x added."""
    return log(1 + x) - (1 + x - 1 - x) / (1 + x)


def _expm1(x: Expr) -> Expr:
    if (size := argument_of("neg", x)) and range_of(size).low >= 0:
        return -call("pexp", size, 1)
    return call("tanh", x / 2) * (exp(x) + 1)


def _log_add_exp(a: Expr, b: Expr) -> Expr:
    return call("max", a, b) + _log1p(exp(-call("abs", a - b)))


def _log_rising(a: Expr, k: Expr) -> Expr:
    """JAGS computes a Gamma density by Stirling's series, so no two huge log-gammas are ever subtracted."""
    return k * log(a) + (call("logdensity.gamma", a, a, 1) - call("logdensity.gamma", a, a + k, 1))


def _log_normal_cdf(z: Expr) -> Expr:
    far = call("min", z, FAR_TAIL)
    series = call("logdensity.norm", far, 0, 1) - log(-far) + log(1 - far**-2 + 3 * far**-4 - 15 * far**-6)
    return call("if_else", call("lt", z, FAR_TAIL), series, log(call("pnorm", z, 0, 1)))


def _gamma_q(shape: Expr, x: Expr) -> Expr:
    """shape / Gamma(shape) is F with infinite and 2 * shape degrees of freedom, which makes this a lower tail."""
    is_zero = call("eq", x, 0)
    return call("if_else", is_zero, 1, call("pf", shape / (x + is_zero), math.inf, 2 * shape))


def _inc_beta(a: Expr, b: Expr, log_odds: Expr) -> Expr:
    """The odds are a multiple of an F, whose distribution function keeps its digits at both ends."""
    return call("pf", exp(call("min", log_odds, -FAR)) * b / a, 2 * a, 2 * b)


def _spelled(function: str, *args: Expr | float) -> Expr:
    return _IDENTITIES.get(function, partial(call, function))(*map(as_expr, args))


_IDENTITIES: dict[str, Callable[..., Expr]] = {
    "log1p": _log1p,
    "expm1": _expm1,
    "log2": lambda x: log(x) / math.log(2),
    "log10": lambda x: log(x) / math.log(10),
    "softplus": lambda x: _log_add_exp(x, ZERO),
    "log_add_exp": _log_add_exp,
    "xlogy": lambda x, y: x * log(y),  # in JAGS, 0 times anything is 0
    "log_rising": _log_rising,
    "log_normal_cdf": _log_normal_cdf,
    "inv_probit": lambda x: call("pnorm", x, 0, 1),  # `phi` jumps to 2e-16 where it would underflow
    "gamma_p": lambda shape, x: call("pgamma", x, shape, 1),
    "gamma_q": _gamma_q,
    "inc_beta": _inc_beta,
    **{name: partial(formula, _spelled) for name, formula in FORMULAE.items()},
    "log_indicator": log,
    "floor": lambda x: call("trunc", x) - call("lt", x, call("trunc", x)),
}


def in_jags_functions(roots: Sequence[Expr]) -> dict[Expr, Expr]:
    """Each node that the roots reach, in functions that JAGS has, and with every sum by position over sorted ranges."""
    guarded: dict[Expr, Expr] = {}
    for node in walk(roots):
        guarded[node] = _with_safe_branches(rebuild(node, [guarded[child] for child in node.children]))
    done: dict[Expr, Expr] = {}
    for node in walk(guarded.values()):
        children = [done[child] for child in node.children]
        if isinstance(node, Apply) and node.function in _IDENTITIES:
            done[node] = _IDENTITIES[node.function](*children)
        else:
            done[node] = _over_ranges(rebuild(node, children))
    return {node: done[safe] for node, safe in guarded.items()}


def _with_safe_branches(node: Expr) -> Expr:
    """JAGS computes both branches of an if_else, and stops if even the unused one is undefined."""
    if not isinstance(node, Apply) or node.function != "if_else":
        return node
    condition, chosen, otherwise = node.children
    return call(
        "if_else",
        condition,
        _guarded(chosen, lambda x: call("if_else", condition, x, 0.5)),
        _guarded(otherwise, lambda x: call("if_else", condition, 0.5, x)),
    )


def _guarded(branch: Expr, guard: Callable[[Expr], Expr]) -> Expr:
    done: dict[Expr, Expr] = {}
    for node in walk([branch], lambda node: isinstance(node, Apply) and node.vars):
        done[node] = node
        if isinstance(node, Apply) and node.vars:
            children = [done[child] for child in node.children]
            at = _PARTIAL.get(node.function)
            if at is not None and _may_be_refused(node, node.children[at]):
                children[at] = guard(children[at])
            done[node] = rebuild(node, children)
    return done[branch]


def _may_be_refused(node: Apply, argument: Expr) -> bool:
    low, high = range_of(argument)
    if node.function in ("logit", "probit"):
        return low < 0 or high > 1
    return low < 0 if node.function in ("log", "sqrt") else low <= 0


def _over_ranges(node: Expr) -> Expr:
    """Each position's elements side by side, and at least one of them, since JAGS has no empty range."""
    if not isinstance(node, Reduce):
        return node
    index, neutral = node.index, {"sum": 0, "min": math.inf, "max": -math.inf}[node.how]
    assert node.source.dim
    if node.source.dim.size == 0:
        return Data("empty", np.full(node.dim.size if node.dim else (), neutral), node.dim)
    if index is None:
        return node
    unused = np.flatnonzero(index.counts.values == 0)
    positions = np.concatenate([index.values, unused])
    if not unused.size and (np.diff(positions) >= 0).all():
        return node
    if "ranges" not in index.derived:
        order, dim = np.argsort(positions, kind="stable"), Dim(f"sorted_{node.source.dim.name}", len(positions))
        is_real = order < len(index.values)
        index.derived["ranges"] = (
            Index(f"by_{index.name}", np.where(is_real, order, 0), dim, node.source.dim),
            Data("is_real", is_real, dim),
            Index(index.name, positions[order], dim, index.into),
        )
    gather, real, ranges = index.derived["ranges"]
    pad = partial(call, "if_else", real)
    source = take(node.source, gather)
    return Reduce(node.how, pad(source, Const(neutral)) if unused.size else source, ranges)
