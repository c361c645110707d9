"""Unknowns whose density is infinite at an end of their support, on each engine, against quadrature."""

import numpy as np
import pytest
from scipy import special, stats

import hdsl
from hdsl.backends.poles import without_poles

SPEC = """
    y ~ Binomial(10, 0.05 + 0.9 * p); p ~ Beta(0.05, 0.05)
    k ~ Poisson(0.5 + r + w); r ~ Gamma(0.02, 1); w ~ Weibull(0.1, 1)
"""


@pytest.mark.engines
@pytest.mark.parametrize("backend", ["jags", "stanli"])
def test_small_shapes_keep_their_mass_at_the_ends(backend):
    fit = hdsl.parse(SPEC).fit({"y": [10], "k": [0]}, backend=backend, seed=1)
    logits = np.linspace(-600, 600, 240001)
    prior = 0.05 * (special.log_expit(logits) + special.log_expit(-logits))
    weights = special.softmax(prior + stats.binom.logpmf(10, 10, 0.05 + 0.9 * special.expit(logits)))
    found = fit.ask("P(p > 0.999999999999)", "P(r < 1e-30)")["probability"]
    assert fit.converged
    exact = [weights[logits > np.log(1e12)].sum(), stats.gamma.cdf(1e-30, 0.02, scale=0.5)]
    assert found.tolist() == pytest.approx(exact, abs=0.06)


@pytest.mark.parametrize(
    ("text", "moved"),
    [
        ("y ~ Normal(0, precision=t); t ~ Gamma(0.001, 0.001)", False),
        ("y ~ Normal(0, variance=t); t ~ InvGamma(0.001, 0.001)", False),
        ("y ~ Normal(t, 1); t ~ Gamma(0.1, 1, lower=0.5)", False),
        ("y ~ Normal(t, 1); t ~ Gamma(2, 1)", False),
        ("y ~ Normal(t, 1); t ~ Gamma(0.1, 1, lower=0)", True),
        ("y ~ Normal(t, 1); t ~ Beta(2, 0.1, lower=0.5)", True),
        ("y ~ Normal(t, 1); t ~ Gamma(a, 1); a ~ Exponential(1)", True),
    ],
)
def test_only_an_unknown_that_can_reach_a_pole_is_moved(text, moved):
    assert ("t" in without_poles(hdsl.parse(text).bind({"y": [1, 2]}).model.program)[1]) == moved
