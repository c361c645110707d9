"""The continuous distributions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hdsl.distributions.family import ANGLE, FRACTION, NON_NEGATIVE, POSITIVE, REAL, Constraint, Convention, Family
from hdsl.distributions.integrals import skew_normal_log_cdf, von_mises_log_cdf, von_mises_log_density
from hdsl.distributions.maths import (
    exp,
    lgamma,
    log,
    log1m_exp,
    log1p,
    log_gamma_p,
    log_gamma_q,
    log_inc_beta,
    log_inv_cloglog,
    log_rising,
    softplus,
    sqrt,
    xlogy,
)
from hdsl.distributions.underflow import beta_draws, gamma_draws
from hdsl.expr import ONE, ZERO, Expr, call

LOG_2 = math.log(2)
HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
NEAR_CENTRE = 1e-6  # within this many scales of its centre, a symmetric density is flat


def _symmetric(
    name: str,
    params: dict[str, Constraint],
    log_density: Callable[..., Expr],
    log_cdf: Callable[..., Expr],
    draw: Callable[..., Any],
    conventions: tuple[Convention, ...] = (),
) -> Family:
    """A family whose last two parameters shift and scale a standard form that is symmetric about 0."""
    return Family(
        name,
        params,
        REAL,
        log_density=lambda x, *p: log_density((x - p[-2]) / p[-1], *p[:-2]) - log(p[-1]),
        log_cdf=lambda x, *p: log_cdf((x - p[-2]) / p[-1], *p[:-2]),
        log_sf=lambda x, *p: log_cdf((p[-2] - x) / p[-1], *p[:-2]),
        draw=lambda rng, size, *p: p[-2] + p[-1] * draw(rng, size, *p[:-2]),
        conventions=conventions,
        standard=lambda *p: (p[-2], p[-1]),
        location=len(params) - 2,
        divided=lambda c, *p: (*p[:-2], p[-2] / c, p[-1] / c),
    )


def _half(name: str, params: dict[str, Constraint], full: Family, conventions: tuple[Convention, ...] = ()) -> Family:
    """The size of a symmetric distribution that is centred on 0."""
    full_sf, full_draw = full.log_sf, full.draw
    assert full_sf and full_draw

    def log_sf(x: Expr, *p: Expr) -> Expr:
        return full_sf(x, *p[:-1], ZERO, p[-1]) + LOG_2

    def log_cdf(x: Expr, *p: Expr) -> Expr:
        """Near 0, where 1 - sf would lose its digits, the chance is in proportion to x."""
        log_z, least = log(x) - log(p[-1]), math.log(NEAR_CENTRE)
        return log1m_exp(log_sf(exp(call("max", log_z, least)), *p[:-1], ONE)) + call("min", log_z - least, 0)

    return Family(
        name,
        params,
        NON_NEGATIVE,
        log_density=lambda x, *p: full.log_density(x, *p[:-1], ZERO, p[-1]) + LOG_2,
        log_cdf=log_cdf,
        log_sf=log_sf,
        draw=lambda rng, size, *p: np.abs(full_draw(rng, size, *p[:-1], 0.0, p[-1])),
        conventions=conventions,
        standard=lambda *p: (log(p[-1]), ONE),
        divided=lambda c, *p: (*p[:-1], p[-1] / c),
        link="log",
    )


def _spreads(*before: str) -> tuple[Convention, ...]:
    others = dict.fromkeys(before, REAL)
    return (
        Convention(others | {"variance": POSITIVE}, lambda *p: (*p[:-1], sqrt(p[-1]))),
        Convention(others | {"precision": POSITIVE}, lambda *p: (*p[:-1], 1 / sqrt(p[-1]))),
    )


def _student_log_cdf(z: Expr, df: Expr) -> Expr:
    tail = log_inc_beta(df / 2, 0.5, log(df) - 2 * log(call("abs", z) + 1e-30)) - LOG_2
    return call("if_else", call("lt", z, 0), tail, log1p(-exp(tail)))


def _cauchy_log_cdf(z: Expr) -> Expr:
    far, near = call("atan", -1 / call("min", z, -1)), math.pi / 2 + call("atan", z)
    return log(call("if_else", call("lt", z, -1), far, near) / math.pi)


def _skew_normal_draws(rng: np.random.Generator, size: tuple[int, ...], loc: Any, scale: Any, shape: Any) -> Any:
    folded, plain = np.abs(rng.standard_normal(size)), rng.standard_normal(size)
    return loc + scale * (shape * folded + plain) / np.hypot(1, shape)


def _inv_gaussian_tail(x: Expr, mean: Expr, shape: Expr, *, above: bool) -> Expr:
    root = sqrt(shape / x)
    near = call("log_normal_cdf", root * (1 - x / mean if above else x / mean - 1))
    far = 2 * shape / mean + call("log_normal_cdf", -root * (x / mean + 1))
    return near + log1m_exp(call("min", far - near, -1e-300)) if above else call("log_add_exp", near, far)


def _inv_gaussian_draws(rng: np.random.Generator, size: tuple[int, ...], mean: Any, shape: Any) -> Any:
    """Michael, Schucany and Haas (1976), with the root in a form that does not cancel."""
    half = mean * rng.standard_normal(size) ** 2 / (2 * shape)
    ratio = 1 + half + np.sqrt(half) * np.sqrt(half + 2)
    return np.where(rng.random(size) * (1 + ratio) < 1, mean * ratio, mean / ratio)


_SHIFTED = {"loc": REAL, "scale": POSITIVE}

NORMAL = _symmetric(
    "Normal",
    {"mean": REAL, "sd": POSITIVE},
    lambda z: -0.5 * z**2 - HALF_LOG_2PI,
    lambda z: call("log_normal_cdf", z),
    lambda rng, size: rng.standard_normal(size),
    _spreads("mean"),
)
STUDENT_T = _symmetric(
    "StudentT",
    {"df": POSITIVE} | _SHIFTED,
    lambda z, df: log_rising(df / 2, 0.5) - 0.5 * log(math.pi * df) - (df + 1) / 2 * log1p(z**2 / df),
    _student_log_cdf,
    lambda rng, size, df: rng.standard_t(df, size),
)
CAUCHY = _symmetric(
    "Cauchy",
    _SHIFTED,
    lambda z: -log1p(z**2) - math.log(math.pi),
    _cauchy_log_cdf,
    lambda rng, size: rng.standard_cauchy(size),
)
LOGISTIC = _symmetric(
    "Logistic",
    _SHIFTED,
    lambda z: z - 2 * softplus(z),
    lambda z: -softplus(-z),
    lambda rng, size: rng.logistic(size=size),
)
LAPLACE = _symmetric(
    "Laplace",
    _SHIFTED,
    lambda z: -call("abs", z) - LOG_2,
    lambda z: call("if_else", call("lt", z, 0), z - LOG_2, log1p(-0.5 * exp(-call("abs", z)))),
    lambda rng, size: rng.laplace(size=size),
)
HALF_NORMAL = _half("HalfNormal", {"sd": POSITIVE}, NORMAL, _spreads())
HALF_CAUCHY = _half("HalfCauchy", {"scale": POSITIVE}, CAUCHY)
HALF_STUDENT_T = _half("HalfStudentT", {"df": POSITIVE, "scale": POSITIVE}, STUDENT_T)

LOG_NORMAL = Family(
    "LogNormal",
    {"meanlog": REAL, "sdlog": POSITIVE},
    POSITIVE,
    log_density=lambda x, mean, sd: NORMAL.log_density(log(x), mean, sd) - log(x),
    log_cdf=lambda x, mean, sd: call("log_normal_cdf", (log(x) - mean) / sd),
    log_sf=lambda x, mean, sd: call("log_normal_cdf", (mean - log(x)) / sd),
    draw=lambda rng, size, mean, sd: rng.lognormal(mean, sd, size),
    conventions=_spreads("meanlog"),
    standard=lambda mean, sd: (mean, sd),
    divided=lambda c, mean, sd: (mean - math.log(c), sd),
    link="log",
)
UNIFORM = Family(
    "Uniform",
    {"lower": REAL, "upper": REAL},
    REAL,
    log_density=lambda x, lower, upper: -log(upper - lower),
    log_cdf=lambda x, lower, upper: log((x - lower) / (upper - lower)),
    log_sf=lambda x, lower, upper: log((upper - x) / (upper - lower)),
    draw=lambda rng, size, lower, upper: lower + (upper - lower) * rng.random(size),
    ends=lambda lower, upper: (lower, upper),
    divided=lambda c, lower, upper: (lower / c, upper / c),
)
FLAT = Family("Flat", {}, REAL, log_density=lambda x: ZERO, draw=None, divided=lambda c: ())
GAMMA = Family(
    "Gamma",
    {"shape": POSITIVE, "rate": POSITIVE},
    POSITIVE,
    log_density=lambda x, shape, rate: shape * log(rate) - lgamma(shape) + (shape - 1) * log(x) - rate * x,
    log_cdf=lambda x, shape, rate: log_gamma_p(shape, log(rate) + log(x)),
    log_sf=lambda x, shape, rate: log_gamma_q(shape, log(rate) + log(x)),
    draw=gamma_draws,
    conventions=(Convention({"shape": POSITIVE, "scale": POSITIVE}, lambda shape, scale: (shape, 1 / scale)),),
    standard=lambda shape, rate: (log(shape / rate), 1 / sqrt(1 + shape)),
    divided=lambda c, shape, rate: (shape, rate * c),
    poles=(0, None),
    link="log",
)
EXPONENTIAL = Family(
    "Exponential",
    {"rate": POSITIVE},
    NON_NEGATIVE,
    log_density=lambda x, rate: log(rate) - rate * x,
    log_cdf=lambda x, rate: log_inv_cloglog(log(rate) + log(x)),
    log_sf=lambda x, rate: -rate * x,
    draw=lambda rng, size, rate: rng.standard_exponential(size) / rate,
    conventions=(Convention({"scale": POSITIVE}, lambda scale: (1 / scale,)),),
    standard=lambda rate: (-log(rate), ONE),
    divided=lambda c, rate: (rate * c,),
    link="log",
)
INV_GAMMA = Family(
    "InvGamma",
    {"shape": POSITIVE, "scale": POSITIVE},
    POSITIVE,
    log_density=lambda x, shape, scale: shape * log(scale) - lgamma(shape) - (shape + 1) * log(x) - scale / x,
    log_cdf=lambda x, shape, scale: log_gamma_q(shape, log(scale) - log(x)),
    log_sf=lambda x, shape, scale: log_gamma_p(shape, log(scale) - log(x)),
    draw=lambda rng, size, shape, scale: 1 / gamma_draws(rng, size, shape, scale),
    standard=lambda shape, scale: (log(scale / shape), 1 / sqrt(1 + shape)),
    divided=lambda c, shape, scale: (shape, scale / c),
    poles=(None, 0),
    link="log",
)
WEIBULL = Family(
    "Weibull",
    {"shape": POSITIVE, "scale": POSITIVE},
    POSITIVE,
    log_density=lambda x, k, scale: log(k) - log(x) + k * (log(x) - log(scale)) - exp(k * (log(x) - log(scale))),
    log_cdf=lambda x, k, scale: log_inv_cloglog(k * (log(x) - log(scale))),
    log_sf=lambda x, k, scale: -exp(k * (log(x) - log(scale))),
    draw=lambda rng, size, k, scale: scale * rng.weibull(k, size),
    standard=lambda k, scale: (log(scale), 1 / k),
    divided=lambda c, k, scale: (k, scale / c),
    poles=(0, None),
    link="log",
)
BETA = Family(
    "Beta",
    {"a": POSITIVE, "b": POSITIVE},
    FRACTION,
    log_density=lambda x, a, b: xlogy(a - 1, x) + xlogy(b - 1, 1 - x) + (log_rising(b, a) - lgamma(a)),
    log_cdf=lambda x, a, b: log_inc_beta(a, b, call("logit", x)),
    log_sf=lambda x, a, b: log_inc_beta(b, a, -call("logit", x)),
    draw=beta_draws,
    conventions=(
        Convention({"mean": FRACTION, "size": POSITIVE}, lambda mean, size: (mean * size, (1 - mean) * size)),
    ),
    standard=lambda a, b: (log(a / b), 1 / sqrt(1 + a * b / (a + b))),
    poles=(0, 1),
    link="logit",
)
GUMBEL = Family(
    "Gumbel",
    _SHIFTED,
    REAL,
    log_density=lambda x, loc, scale: (loc - x) / scale - exp((loc - x) / scale) - log(scale),
    log_cdf=lambda x, loc, scale: -exp((loc - x) / scale),
    log_sf=lambda x, loc, scale: log_inv_cloglog((loc - x) / scale),
    draw=lambda rng, size, loc, scale: loc + scale * rng.gumbel(size=size),
    standard=lambda loc, scale: (loc, scale),
    location=0,
    divided=lambda c, loc, scale: (loc / c, scale / c),
)
SKEW_NORMAL = Family(
    "SkewNormal",
    _SHIFTED | {"shape": REAL},
    REAL,
    log_density=lambda x, loc, scale, shape: (
        NORMAL.log_density(x, loc, scale) + call("log_normal_cdf", shape * ((x - loc) / scale)) + LOG_2
    ),
    log_cdf=lambda x, loc, scale, shape: skew_normal_log_cdf((x - loc) / scale, shape),
    log_sf=lambda x, loc, scale, shape: skew_normal_log_cdf((loc - x) / scale, -shape),
    draw=_skew_normal_draws,
    standard=lambda loc, scale, shape: (loc, scale),
    divided=lambda c, loc, scale, shape: (loc / c, scale / c, shape),
)
INV_GAUSSIAN = Family(
    "InvGaussian",
    {"mean": POSITIVE, "shape": POSITIVE},
    POSITIVE,
    log_density=lambda x, mean, k: 0.5 * log(k) - 1.5 * log(x) - HALF_LOG_2PI - k * (x / mean - 1) ** 2 / (2 * x),
    log_cdf=lambda x, mean, k: _inv_gaussian_tail(x, mean, k, above=False),
    log_sf=lambda x, mean, k: _inv_gaussian_tail(x, mean, k, above=True),
    draw=_inv_gaussian_draws,
    standard=lambda mean, k: (log(mean) - 0.5 * log1p(mean / k), sqrt(log1p(mean / k))),
    divided=lambda c, mean, k: (mean / c, k / c),
    link="log",
)
PARETO = Family(
    "Pareto",
    {"minimum": POSITIVE, "shape": POSITIVE},
    POSITIVE,
    log_density=lambda x, least, k: log(k) + k * (log(least) - log(x)) - log(x),
    log_cdf=lambda x, least, k: log1m_exp(k * (log(least) - log(x))),
    log_sf=lambda x, least, k: k * (log(least) - log(x)),
    draw=lambda rng, size, least, k: least * np.exp(rng.standard_exponential(size) / k),
    ends=lambda least, k: (least, None),
    divided=lambda c, least, k: (least / c, k),
)
VON_MISES = Family(
    "VonMises",
    {"loc": REAL, "concentration": POSITIVE},
    ANGLE,
    log_density=von_mises_log_density,
    log_cdf=von_mises_log_cdf,
    log_sf=lambda x, loc, k: von_mises_log_cdf(-x, -loc, k),
    draw=lambda rng, size, loc, k: (rng.vonmises(loc, k, size) + np.pi) % (2 * np.pi) - np.pi,
)
