"""Tails far beyond what a float can hold, against quadrature and sums in logs."""

import numpy as np
import pytest
from scipy import special, stats
from support.tails import FAR_TAILS, program_of_tails

import hdsl
from hdsl.density import Density
from hdsl.distributions import FAMILIES, Law
from hdsl.expr import Const, evaluate
from hdsl.simulation import draw_from
from hdsl.simulation.means import mean_of


def law_of(name, *args, lower=None, upper=None):
    return Law(
        FAMILIES[name], tuple(map(Const, args)), *(None if end is None else Const(end) for end in (lower, upper))
    )


def drawn(law, count=4000):
    return draw_from(law, [evaluate(expr) for expr in law.exprs], (count,), np.random.default_rng(0))


@pytest.mark.parametrize("tail", FAR_TAILS, ids=str)
def test_each_tail_keeps_its_log_and_its_gradient(tail):
    density = Density(program_of_tails([tail]))
    origin, steps = np.zeros((1, density.size)), 1e-3 * np.eye(density.size)
    found = density.log_density(origin).item() - density.size * stats.norm.logpdf(0)
    assert found == pytest.approx(tail.log_chance(), rel=1e-7)
    differences = (density.log_density(steps) - density.log_density(-steps)) / 2e-3
    assert density.gradient(origin)[0] == pytest.approx(differences, rel=1e-3, abs=1e-4)


def test_the_tails_cover_the_catalogue():
    without_far_tails = {"Flat", "OrderedLogistic", "OrderedProbit", "DiscreteUniform", "Categorical"}
    assert {tail.family for tail in FAR_TAILS} | without_far_tails == set(FAMILIES)


@pytest.mark.parametrize(
    ("line", "y", "log_density"),
    [
        ("Poisson(exp(m), lower=1)", 1, 0),
        ("Poisson(exp(m), lower=3)", 3, 0),
        ("NegBinomial(exp(m), 2, lower=1)", 1, 0),
        ("NegBinomial(exp(m), 2, lower=2)", 2, 0),
        ("Binomial(9, inv_logit(m), lower=2)", 2, 0),
        ("Binomial(9, inv_logit(-m), upper=2)", 2, 0),
        ("Exponential(exp(m), upper=2)", 1, -np.log(2)),
        ("Gamma(2, exp(m), upper=2)", 1, -np.log(2)),
        ("Weibull(2, exp(-m), upper=2)", 1, -np.log(2)),
        ("Normal(0, exp(-m / 20), lower=0, upper=2)", 1, -np.log(2)),
        ("HalfCauchy(exp(-m / 20), upper=2)", 1, -np.log(2)),
        ("LogNormal(0, exp(m + 2000), lower=0)", 1, stats.norm.logpdf(0)),
    ],
)
def test_a_truncated_law_keeps_its_limit_where_an_argument_underflows(line, y, log_density):
    density = Density(hdsl.parse(f"y ~ {line}; m ~ Flat()").bind({"y": [y]}).model.program)
    value, slope = density.with_gradient(np.array([[-2000.0]]))
    assert value.item() == pytest.approx(log_density, abs=1e-8)
    assert np.isfinite(slope).all()


def test_a_count_with_no_exposure_keeps_its_gradient_under_truncation():
    model = hdsl.parse("y ~ Poisson(n * r, upper=3); r ~ Exponential(1)").bind({"y": [0, 2], "n": [0, 1]}).model
    value, slope = Density(model.program).with_gradient(np.zeros((1, 1)))
    assert value.item() == pytest.approx(stats.poisson.logpmf(2, 1) - stats.poisson.logcdf(3, 1) - 1)
    assert np.isfinite(slope).all()


@pytest.mark.parametrize(
    ("law", "exact", "low", "high"),
    [
        (law_of("Gamma", 2, 1, lower=1e4), stats.gamma(2), 1e4, 1e4 + 40),
        (law_of("Gamma", 300, 1, upper=1e-30), stats.gamma(300), 0.8e-30, 1e-30),
        (law_of("Beta", 900, 900, upper=0.05), stats.beta(900, 900), 0.045, 0.05),
        (law_of("Normal", 0, 1, lower=200, upper=200.01), stats.norm(), 200, 200.01),
        (law_of("Poisson", 300, upper=3), stats.poisson(300), 0, 3),
        (law_of("Poisson", 100, lower=2000), stats.poisson(100), 2000, 2040),
        (law_of("Binomial", 5000, 0.1, lower=3000), stats.binom(5000, 0.1), 3000, 3040),
        (law_of("NegBinomial", 2, 3, lower=3000), stats.nbinom(3, 0.6), 3000, 3080),
    ],
    ids=lambda part: getattr(getattr(part, "family", None), "name", ""),
)
def test_draws_and_means_from_a_far_tail(law, exact, low, high):
    discrete = law.family.discrete
    points = np.arange(low, high + 1) if discrete else low + (high - low) * (np.arange(20000) + 0.5) / 20000
    weights = special.softmax(exact.logpmf(points) if discrete else exact.logpdf(points))
    mean = weights @ points
    sd = np.sqrt(weights @ (points - mean) ** 2)
    assert abs(evaluate(mean_of(law)) - mean) < 1e-3 * sd
    assert abs(drawn(law).mean() - mean) < 4 * sd / np.sqrt(4000)


@pytest.mark.parametrize(("name", "sign"), [("Gamma", 1), ("Beta", 1), ("InvGamma", -1)])
def test_draws_that_underflow_keep_their_order(name, sign):
    """For tiny shapes a and b, log(x) is nearly exponential, so the first is the larger with chance a / (a + b)."""
    law, rng = law_of(name, 1, 1), np.random.default_rng(0)
    values = sign * draw_from(law, [np.array([3e-4, 1e-4]), np.ones(2)], (20000, 2), rng)
    assert (values[:, 0] > values[:, 1]).mean() == pytest.approx(0.75, abs=0.012)
    assert (values[:, 0] != values[:, 1]).all()
