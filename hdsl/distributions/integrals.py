"""The integrals that SkewNormal and VonMises need and that some engine lacks, in elementary functions.

Each tail is a fixed Gauss-Legendre rule over the stretch in which its integrand falls by exp(-DEPTH), taken in logs.
That is good to about nine digits however far out it starts.
"""

import math
from functools import cache, reduce

import numpy as np

from hdsl.distributions.maths import exp, log, log1m_exp, log1p, sqrt
from hdsl.expr import ONE, Expr, as_expr, call, sum_of

NODES, DEPTH = 16, 23.0
SERIES_BELOW, SERIES_TERMS, ASYMPTOTIC_TERMS = 12.0, 22, 12


@cache
def _rule() -> list[tuple[float, float]]:
    """Nodes and weights on (0, 1)."""
    nodes, weights = np.polynomial.legendre.leggauss(NODES)
    return list(zip(((nodes + 1) / 2).tolist(), (weights / 2).tolist(), strict=True))


def _sign(x: Expr) -> Expr:
    return 1 - 2 * call("lt", x, 0)


def skew_normal_log_cdf(z: Expr, shape: Expr) -> Expr:
    """From the thin tail G, the integral of 2 phi(t) Phi(-|shape| t) over t > |z|, and the Normal's own tail."""
    h, a = _sign(z) * z, _sign(shape) * shape
    reach = 2 * DEPTH / (1 + a**2)
    width, first = reach / (h + sqrt(h**2 + reach)), call("log_normal_cdf", -a * h)

    def height(step: Expr) -> Expr:
        return exp(call("log_normal_cdf", -a * (h + step)) - first - step * (h + step / 2))

    area = width * sum_of(weight * height(node * width) for node, weight in _rule())
    thin = log(area) + first - 0.5 * h**2 + 0.5 * math.log(2 / math.pi)
    both = call("log_normal_cdf", -h) + math.log(2)
    thick = both + log1m_exp(call("min", thin - both, -0.5))  # G is at most half of both tails
    is_left = call("lt", z, 0)
    beyond = call("if_else", call("eq", is_left, call("lt", shape, 0)), thick, thin)
    return call("if_else", is_left, beyond, log1m_exp(call("min", beyond, -1e-300)))


def log_scaled_bessel(k: Expr) -> Expr:
    """log(I0(k)) - k, by the power series or the asymptotic one (Abramowitz and Stegun, 9.6.12 and 9.7.1)."""
    small, large = call("min", k, SERIES_BELOW), call("max", k, SERIES_BELOW)
    power = reduce(lambda rest, n: 1 + small**2 / (4 * n * n) * rest, range(SERIES_TERMS, 0, -1), as_expr(ONE))
    terms = range(ASYMPTOTIC_TERMS, 0, -1)
    far = reduce(lambda rest, n: (2 * n - 1) ** 2 / (8 * n) / large * (1 + rest), terms, as_expr(0))
    return call("if_else", call("lt", k, SERIES_BELOW), log(power) - small, log1p(far) - 0.5 * log(2 * math.pi * large))


def von_mises_log_density(x: Expr, loc: Expr, k: Expr) -> Expr:
    return -2 * k * _half_sine(x - loc) - log_scaled_bessel(k) - math.log(2 * math.pi)


def _half_sine(angle: Expr) -> Expr:
    """(1 - cos) / 2, which keeps its digits near 0."""
    return call("sin", angle / 2) ** 2


def von_mises_log_cdf(x: Expr, loc: Expr, k: Expr) -> Expr:
    """The arc from -pi to x, in three pieces: on each, the distance from `loc` only rises or only falls."""
    centre = 2 * call("atan", call("sin", loc / 2) / call("cos", loc / 2))
    start, end, turn = -math.pi - centre, x - centre, 2 * math.pi
    wraps_first = call("gt", centre, 0)
    wrapped = tuple(call("if_else", wraps_first, turn + a, turn - b) for a, b in ((start, end), (end, start)))
    pieces = [
        [call("min", call("max", distance, 0), math.pi) for distance in piece]
        for piece in ((start, end), (-end, -start), wrapped)
    ]
    depths = [call("if_else", call("lt", near, far), _half_sine(near), 1) for near, far in pieces]
    least = call("min", call("min", depths[0], depths[1]), depths[2])

    def area(near: Expr, far: Expr) -> Expr:
        last = _half_sine(near) + DEPTH / (2 * k)
        inside = call("min", last, 1 - 1e-12)
        reach = call("if_else", call("lt", last, 1 - 1e-12), 2 * call("atan", sqrt(inside / (1 - inside))), math.pi)
        width = call("min", far, reach) - near
        heights = (exp(2 * k * call("min", least - _half_sine(near + node * width), 0)) for node, _ in _rule())
        return width * sum_of(weight * height for (_, weight), height in zip(_rule(), heights, strict=True))

    return log(sum_of(area(*piece) for piece in pieces)) - 2 * k * least - log_scaled_bessel(k) - math.log(turn)
