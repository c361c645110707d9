"""Ordinal responses: a latent value about `eta`, cut into categories (McCullagh, 1980).

Users give `eta` and `cuts`, and binding adds the response's least value. Where the cut points vary by a grouping,
`cuts` holds one run of them for each level, and binding also adds where each row's run starts, and its length.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from hdsl.arrays import Array
from hdsl.distributions.family import REAL, WHOLE, Family
from hdsl.distributions.maths import log1m_exp, softplus
from hdsl.expr import ZERO, Data, Expr, Index, as_expr, call, evaluate, sum_of, take


def _count(cuts: Expr, runs: tuple[Expr, ...]) -> int:
    assert cuts.dim
    return int(evaluate(runs[1])) if runs else cuts.dim.size


def _cut(cuts: Expr, position: Expr, runs: tuple[Expr, ...]) -> Expr:
    """The cut point above the category at this position, or the nearest that there is."""
    assert cuts.dim
    at = (runs[0] if runs else ZERO) + call("min", call("max", position, 0), _count(cuts, runs) - 1)
    return take(cuts, Index("cut", np.nan_to_num(evaluate(at)).astype(np.intp), at.dim, cuts.dim))


def _log_density(chance: Callable[..., Expr], x: Expr, eta: Expr, cuts: Expr, least: Expr, *runs: Expr) -> Expr:
    position = np.nan_to_num(evaluate(x - least))
    capped, floored = Data("is_capped", position < _count(cuts, runs), x.dim), Data("is_floored", position > 0, x.dim)
    return chance(eta, _cut(cuts, x - least, runs), _cut(cuts, x - least - 1, runs), capped, floored)


def _logistic(eta: Expr, above: Expr, below: Expr, capped: Expr, floored: Expr) -> Expr:
    """inv_logit(u) - inv_logit(v) = inv_logit(u) inv_logit(-v) (1 - exp(v - u)), which is accurate in the tails."""
    between = capped * floored
    gap = between * log1m_exp(below - above - (1 - between))
    return gap - capped * softplus(eta - above) - floored * softplus(below - eta)


def _probit(eta: Expr, above: Expr, below: Expr, capped: Expr, floored: Expr) -> Expr:
    """The interval is mirrored into the lower tail, where Phi keeps its digits."""
    between, nearer = capped * floored, call("min", above - eta, eta - below)
    top = call("if_else", between, nearer, (2 * capped - 1) * (above - eta))
    high, low = (call("log_normal_cdf", end) for end in (top, top - (above - below)))
    return high + between * log1m_exp(low - high - (1 - between))


def _draws(
    quantile: Callable[..., Any], rng: Any, size: tuple[int, ...], eta: Array, cuts: Array, least: Array, *runs: Array
) -> Any:
    latent = eta + quantile(rng.random(size))
    starts, count = (
        (np.nan_to_num(np.ravel(runs[0])).astype(np.intp), runs[1]) if runs else (np.array([0]), cuts.shape[-1])
    )
    return least + sum(latent > cuts[..., starts + k] for k in range(int(np.max(count))))


def categories(cuts: Expr, least: Expr, *runs: Expr) -> range:
    """Every point of the scale, whether or not a row has it."""
    return range(int(evaluate(least)), int(evaluate(least)) + _count(cuts, runs) + 1)


def ordinal_mean(inverse_link: str, eta: Expr, cuts: Expr, least: Expr, *runs: Expr) -> Expr:
    return least + sum_of(call(inverse_link, eta - _cut(cuts, as_expr(k), runs)) for k in range(_count(cuts, runs)))


ORDERED_LOGISTIC, ORDERED_PROBIT = (
    Family(
        name,
        {"eta": REAL, "cuts": REAL},
        WHOLE,
        log_density=partial(_log_density, chance),
        draw=partial(_draws, quantile),
        whole_vectors=frozenset({1}),
    )
    for name, chance, quantile in (
        ("OrderedLogistic", _logistic, special.logit),
        ("OrderedProbit", _probit, special.ndtri),
    )
)
