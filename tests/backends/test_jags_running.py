"""Runs on JAGS: posteriors that are known exactly, the checks on its stand-ins, and its processes."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from support.processes import assert_cores_change_nothing, assert_stops_cleanly

import hdsl
from hdsl.backends.jags import BACKEND, glm, graph
from hdsl.codegen import Settings
from hdsl.diagnostics import mixing
from hdsl.errors import EngineError
from hdsl.passes import rewrite
from hdsl.simulation import run_deferring

pytestmark = pytest.mark.engines
CROSSED = "y ~ Normal(a[g] + b[h], s); a[g] ~ Normal(m, 1); b[h] ~ Normal(0, 1); m ~ Normal(0, 9); 1/s^2 ~ Gamma(2, 2)"
TABLE = {"g": list("aabbcc"), "h": list("xyxyxy"), "y": [1.2, 0.4, 3.3, 2.1, 0.9, 1.7]}


def start(text, table, **settings):
    program = hdsl.parse(text).bind(table).model.program
    return closing(BACKEND.start(program, Settings(**{"chains": 4, "seed": 1} | settings)))


def drawn(text, table, count=1000, **settings):
    with start(text, table, **settings) as sampler:
        return sampler.draw(count)


def rewritten(text, table, count=1000):
    """With the rewrites that JAGS asks for, but nothing collapsed, so that the engine has work to do."""
    capabilities = replace(BACKEND.capabilities, collapse_rates=False, collapse_normals=False)
    plan = rewrite(hdsl.parse(text).bind(table).model.program, capabilities)
    with closing(BACKEND.start(plan.program, Settings(4, 1))) as sampler:
        draws = sampler.draw(count)
    return replace(draws, values=run_deferring(plan.recovery, draws.values, (4, count), None).values)


def assert_follows(draws, grid, log_density):
    """The share of draws below each of three quantiles, against the density summed over a grid."""
    weights = np.exp(log_density - log_density.max())
    below, ess = np.cumsum(weights) / weights.sum(), mixing(draws).ess_bulk[0]
    assert ess > 300
    for at in np.searchsorted(below, [0.1, 0.5, 0.9]):
        assert abs(np.mean(draws <= grid[at]) - below[at]) < 4.5 * np.sqrt(below[at] * (1 - below[at]) / ess)


def test_overdispersed_counts_are_kept_from_the_glm_modules_approximation():
    y, grid = np.array([0, 0, 1, 500]), np.linspace(-4, 8, 40001)
    prior = "; b[g] ~ Normal(0, 5); c ~ Normal(0, 0.00001)"
    table = {"y": y, "g": ["a"] * 4}
    for line, law in [
        ("y ~ Poisson(exp(b[g] + c))", stats.poisson(np.exp(grid)[:, None])),
        ("y ~ Binomial(1000, inv_logit(b[g] + c))", stats.binom(1000, stats.logistic.cdf(grid)[:, None])),
    ]:
        draws = drawn(line + prior, table).values["b"]
        assert_follows(draws, grid, law.logpmf(y).sum(axis=1) + stats.norm.logpdf(grid, 0, 5))


@pytest.mark.parametrize("fewest", [0, 1])
def test_block_updates_are_used_where_they_are_exact(fewest):
    n, y, grid = np.array([19, 19, 1, fewest, 19]), np.array([0, 19, 1, 0, 1]), np.linspace(-5, 5, 20001)
    draws = drawn("y ~ Binomial(n, inv_logit(b + c)); b ~ Normal(0, 5); c ~ Normal(0, 0.00001)", {"n": n, "y": y})
    assert ("block" in draws.method) == (fewest > 0)
    likelihood = stats.binom.logpmf(y, n, stats.logistic.cdf(grid)[:, None]).sum(axis=1)
    assert_follows(draws.values["b"], grid, likelihood + stats.norm.logpdf(grid, 0, 5))


def test_normal_models_get_block_and_conjugate_updates_only():
    for text in (CROSSED, CROSSED.replace("1/s^2 ~ Gamma", "s^2 ~ InvGamma")):
        assert rewritten(text, TABLE, 10).method == "Gibbs sampling (block updates, conjugate updates)"


@pytest.mark.parametrize(
    ("prior", "chances"),
    [
        ("BetaBinomial(12, 2, 3)", stats.betabinom.pmf(np.arange(13), 12, 2, 3)),
        ("Binomial(12, 0.3, lower=2, upper=5)", stats.binom.pmf(np.arange(6), 12, 0.3) * (np.arange(6) >= 2)),
        ("Poisson(3, lower=2)", stats.poisson.pmf(np.arange(30), 3) * (np.arange(30) >= 2)),
        ("Poisson(3, zero_inflated=0.4)", 0.6 * stats.poisson.pmf(np.arange(30), 3) + 0.4 * (np.arange(30) == 0)),
    ],
)
def test_discrete_unknowns(prior, chances):
    grid = np.arange(len(chances))
    posterior = chances * stats.norm.pdf(2.5, grid, 2)
    draws = drawn(f"n ~ {prior}; y ~ Normal(n, 2)", {"y": [2.5]}, 2000).values["n"]
    shares = np.bincount(draws.astype(int).ravel(), minlength=len(grid)) / draws.size
    np.testing.assert_allclose(shares, posterior / posterior.sum(), atol=0.035)


def test_a_flat_prior_with_a_huge_mean():
    draws = drawn("m ~ Flat(); y ~ Normal(m, 2)", {"y": 1e9 + np.array([1.0, -1, 2, -2])})
    grid = np.linspace(-6, 6, 4001)
    assert not draws.doubts
    assert_follows(draws.values["m"] - 1e9, grid, stats.norm.logpdf(grid))


def test_tiny_predictors_stay_distinct():
    x, y = np.array([1.0, 2, 3, 0]), np.array([2.1, 3.9, 6.2, 0.3])
    text, table = "y ~ Normal(b * x, 1); b ~ Normal(0, 1e22)", {"x": x * 1e-18, "y": y}
    assert "b is beyond 1e+13" in drawn(text, table, 100).doubts[0]  # as written, JAGS would leave the data out
    draws = rewritten(text, table)
    assert not draws.doubts
    grid = np.linspace(0, 4, 4001)
    assert_follows(draws.values["b"] / 1e18, grid, stats.norm.logpdf(y, grid[:, None] * x).sum(axis=1))


def test_a_huge_scale():
    y, grid = np.array([1.0, -2, 0.5, 3]), np.linspace(0.01, 20, 4001)
    draws = rewritten("y ~ Normal(0, s); s ~ HalfNormal(3e20)", {"y": y * 1e20})
    expected = stats.norm.logpdf(y, 0, grid[:, None]).sum(axis=1) + stats.norm.logpdf(grid, 0, 3)
    assert_follows(draws.values["s"] / 1e20, grid, expected)


def test_a_ceiling_that_is_too_low_raises_a_doubt(monkeypatch):
    text, table = "m ~ Density(exp(3 - m^2)); y ~ Normal(m, 1)", {"y": [0.5]}
    assert not drawn(text, table, 100).doubts
    monkeypatch.setattr(graph, "HEADROOM", 4)
    monkeypatch.setattr(graph, "HEADROOM_PER_UNIT", 0)
    assert "ceiling" in drawn(text, table, 100).doubts[0]


def test_a_flat_prior_that_is_too_narrow_raises_a_doubt(monkeypatch):
    monkeypatch.setattr(graph, "FLAT_REACH", 10)
    assert "m went so far out" in drawn("m ~ Flat(); y ~ Normal(m, 1)", {"y": [50]}, 100).doubts[0]


@pytest.mark.parametrize("text", [CROSSED, CROSSED.replace("Normal(a[g] + b[h], s)", "Laplace(a[g] + b[h], s)")])
def test_draws_depend_on_the_seed_alone(text):
    with start(text, TABLE, chains=3) as sampler:
        early, later = sampler.draw(50).values["a"], sampler.draw(400).values["a"]
    assert later.shape == (3, 400, 3)
    assert np.array_equal(early, later[:, :50])
    assert np.array_equal(later, drawn(text, TABLE, 400, chains=3).values["a"])
    assert len(np.unique(later[:, 0, 0])) == 3
    assert not np.array_equal(early, drawn(text, TABLE, 50, chains=3, seed=2).values["a"])


def test_a_failure_is_told_in_the_specs_names(capfd):
    text = "`ρ 1` ~ Normal(0, 1e170 * s); s ~ LogNormal(0, 1)"  # the precision underflows to 0
    with pytest.raises(EngineError, match=r"JAGS failed: .*ρ 1\[\d\]"):
        drawn(text, {"ρ 1": [1e170, -2e170]})
    assert capfd.readouterr() == ("", "")


def test_draws_are_the_same_on_one_core_and_on_two():
    options = {"backend": "jags", "chains": 3, "draws": 100}
    sloped = "y ~ Normal(a + b * x, s); a ~ Normal(b, 3); b ~ Normal(0, 3); 1/s^2 ~ Gamma(2, 2)"  # conjugate updates
    fits = [(text, TABLE | {"x": np.sqrt(np.arange(6))}) for text in (CROSSED, sloped)]
    assert_cores_change_nothing(*((*fit, options | {"rewrite": rewrite}) for fit in fits for rewrite in (True, False)))


def test_a_stopped_run_leaves_no_process():
    assert_stops_cleanly(CROSSED, TABLE, during="warming up", processes=2, backend="jags", warmup=10**7)


def test_large_crossed_effects_are_updated_singly_and_exactly(monkeypatch):
    monkeypatch.setattr(glm, "MOST_CROSSED", 1)
    found = rewritten("y ~ Normal(m + a[g] + b[h], 1); a[g], b[h] ~ Normal(0, 1); m ~ Normal(2, 3)", TABLE, 4000)
    assert "block" not in found.method
    design = np.column_stack([np.ones(6), np.eye(3).repeat(2, axis=0), np.tile(np.eye(2), (3, 1))])
    covariance = np.linalg.inv(design.T @ design + np.diag([1 / 9, 1, 1, 1, 1, 1]))
    draws = np.concatenate([found.values[name] for name in "mab"], axis=2).reshape(-1, 6)
    assert np.allclose(draws.mean(axis=0), covariance @ (design.T @ TABLE["y"] + np.eye(6)[0] * 2 / 9), atol=0.06)
    assert np.allclose(np.cov(draws.T), covariance, atol=0.07)
