"""Logistic and Poisson mixed models, against quadrature. Levels with few rows are the furthest from Normal."""

import numpy as np
import pytest
from scipy import special, stats

import hdsl
from hdsl.backends.native import hamiltonian

PRIORS = "u[g] ~ Normal(0, s); a ~ Normal(0, 2); s ~ HalfNormal(3)"
LINES = {"logistic": "y ~ Bernoulli(inv_logit(a + u[g]))", "poisson": "y ~ Poisson(exp(a + u[g]))"}
SHARES = np.array([0.025, 0.25, 0.5, 0.75, 0.975])


def simulated(family, groups, rows, a, s):
    rng = np.random.default_rng(1)
    eta = np.repeat(rng.normal(a, s, groups), rows)
    y = rng.binomial(1, special.expit(eta)) if family == "logistic" else rng.poisson(np.exp(eta))
    return {"g": np.repeat(np.arange(groups), rows), "y": y}


def exact(family, data, rows, true_a):
    """The grids of a and s with their marginal distribution functions, by summing each effect over a fine grid."""
    totals, counts = np.unique(np.bincount(data["g"], data["y"]), return_counts=True)
    steps, roots, z = np.linspace(-4.5, 4.5, 200), np.arange(0.015, 3.3, 0.03), np.linspace(-7, 7, 141)
    a, s = true_a + 0.2 * np.sinh(steps), roots**2  # closer together where the posterior can be narrow
    eta = a[:, None, None] + s[:, None] * z
    cumulant = rows * (np.logaddexp(0, eta) if family == "logistic" else np.exp(eta))
    logs = (stats.norm.logpdf(a, 0, 2) + np.log(np.cosh(steps)))[:, None] + stats.norm.logpdf(s, 0, 3) + np.log(roots)
    for total, count in zip(totals, counts, strict=True):
        logs = logs + count * special.logsumexp(total * eta - cumulant - z**2 / 2, axis=2)
    mass = special.softmax(logs)
    return {"a": (a, mass.sum(axis=1)), "s": (s, mass.sum(axis=0))}


def assert_exact(fit, family, data, rows, true_a):
    assert fit.converged
    assert any("whitened" in note for note in fit.posterior.run.rewrites)
    for name, (grid, mass) in exact(family, data, rows, true_a).items():
        draws = fit.to_arviz()["posterior"][name].values.ravel()
        shares = np.interp(np.quantile(draws, SHARES), grid, np.cumsum(mass) - mass / 2)
        assert (np.abs(shares - SHARES) < 4 * np.sqrt(SHARES * (1 - SHARES) / 4000)).all()


@pytest.mark.parametrize(
    ("family", "groups", "rows", "a", "s"),
    [
        ("logistic", 150, 2, -0.5, 2.5),
        ("logistic", 40, 20, -1, 0),
        ("logistic", 60, 40, -5, 1),
        ("poisson", 80, 1, -1, 1),
        ("poisson", 9, 3, 0, 0.7),
    ],
)
def test_the_hyperparameters_are_exact(family, groups, rows, a, s):
    data = simulated(family, groups, rows, a, s)
    fit = hdsl.parse(f"{LINES[family]}; {PRIORS}").fit(data, seed=1, ess=4000, progress=False)
    assert_exact(fit, family, data, rows, a)
    assert np.prod(fit.posterior.draws.shape) < 10 * 4000


def test_trajectories_that_are_tried_again_keep_the_posterior(monkeypatch):
    monkeypatch.setattr(hamiltonian, "STIFF", 0.15)  # so that about half of them are
    data = simulated("poisson", 20, 1, -1, 1.5)
    fit = hdsl.parse(f"{LINES['poisson']}; {PRIORS}").fit(data, seed=1, ess=4000, progress=False)
    assert_exact(fit, "poisson", data, 1, -1)


def test_separation_under_a_flat_prior_is_still_refused():
    data = simulated("logistic", 12, 5, 0, 1)
    model = hdsl.parse(f"y ~ Bernoulli(inv_logit(a + b * x + u[g])); b ~ Flat(); {PRIORS}")
    with pytest.raises(hdsl.SpecError, match="improper"):
        model.fit(data | {"x": data["y"] - 0.5}, seed=1, progress=False)


@pytest.mark.parametrize(("outers", "method"), [(6, "Gibbs"), (40, "Hamiltonian")])
def test_a_grouping_that_nests_in_a_third_mixes_beside_a_crossed_one(outers, method):
    rng = np.random.default_rng(0)
    g, h = rng.integers(120, size=3000), rng.integers(50, size=3000)
    sds, levels = {"g": 0.8, "h": 0.5, "o": 1.0}, {"g": g, "h": h, "o": g % outers}
    designs = [np.eye(own.max() + 1)[own] * sds[name] for name, own in levels.items()]
    design = np.hstack([*designs, np.full((3000, 1), 5.0)])
    y = design @ rng.normal(size=design.shape[1]) + rng.normal(0, 0.5, 3000)
    text = "y ~ Normal(a + u[g] + v[h] + w[o], 0.5); u[g] ~ Normal(0, 0.8); v[h] ~ Normal(0, 0.5)"
    fit = hdsl.parse(f"{text}; w[o] ~ Normal(0, 1); a ~ Normal(0, 5)").fit(levels | {"y": y}, seed=1, progress=False)
    assert fit.converged
    assert fit.posterior.run.method.startswith(method)
    assert np.prod(fit.posterior.draws.shape) < 4000
    covariance = np.linalg.inv(design.T @ design / 0.25 + np.eye(design.shape[1]))
    mean, sd = (covariance @ design.T @ y / 0.25)[170:-1], np.sqrt(np.diag(covariance))[170:-1]
    draws = fit.to_arviz()["posterior"]["w"].values.reshape(-1, outers)
    assert np.abs((draws.mean(axis=0) - mean) / sd).max() < 0.12
    assert np.abs(draws.std(axis=0) / sd - 1).max() < 0.1


def test_noise_that_is_held_in_single_precision_gives_the_same_draws(monkeypatch):
    model, data = hdsl.parse(f"{LINES['poisson']}; {PRIORS}"), simulated("poisson", 30, 3, 0, 1)
    usual = model.fit(data, seed=1, draws=200, progress=False).to_arviz()["posterior"]
    monkeypatch.setattr(hamiltonian, "VAST", 20)
    single = model.fit(data, seed=1, draws=200, progress=False).to_arviz()["posterior"]
    assert np.array_equal(usual["s"], single["s"])
    assert 0 < np.abs(usual["u"] - single["u"]).max() < 1e-6
