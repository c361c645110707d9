"""Fits with labels and categories: their summaries, their verdicts, and the questions put to them."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import hdsl
from hdsl.cli import main

RNG = np.random.default_rng(1)
X = RNG.normal(size=120)
Y = np.where(RNG.random(120) < special.expit(X), 3, 0) + RNG.normal(0, 0.7, 120)
TABLE = pd.DataFrame(
    {"x": X, "y": Y, "vote": np.array(list("abc"))[(np.outer(X, [0, 1, -1]) + RNG.gumbel(size=(120, 3))).argmax(1)]}
)
ROWS = "k = levels(2); y ~ Normal(mu[z[row]], s[z[row]]); z[row] ~ Categorical(w[k]); "
SPREADS, ORDERED = "s[k] ~ LogNormal(0, 0.5); ", 'mu[k] ~ Normal(0, 5, order="rising"); '
EVEN = ROWS + "w[k] ~ Dirichlet(2); "


def flat(fit, *names):
    return [fit[name].values.reshape(-1, 1, fit[name].shape[-1]) for name in names]


@pytest.fixture(scope="module")
def mixture():
    spec = ROWS.replace("w[k]", "logit=b[k] * x") + SPREADS + ORDERED + "b[k] ~ Normal(0, 2, ref=1)"
    fit = hdsl.parse(spec).fit(TABLE, seed=1)
    assert fit.converged, fit.verdict
    return fit


def test_a_label_is_summarised_by_its_probabilities(mixture, tmp_path, capsys):
    b, mu, s = flat(mixture, "b", "mu", "s")
    wanted = special.softmax(b * X[:, None] + stats.norm.logpdf(Y[:, None], mu, s), axis=2).mean(axis=0)
    summary = mixture.summary()
    assert summary.probability.dropna().to_numpy() == pytest.approx(wanted.ravel(), abs=0.05)
    assert np.isnan(summary.loc["z[1]=2", "median"])
    asked = mixture.ask("z[7]", "P(z[7] == 2)").probability
    assert asked["z[7]=2"] == asked["P(z[7] == 2)"] == summary.probability["z[7]=2"]
    mixture.save(path := tmp_path / "fit.nc")
    assert main(["summary", str(path), "--format", "json"]) == 0
    assert json.loads(capsys.readouterr().out)["summary"]["z[7]=2"]["probability"] == asked["z[7]=2"]
    assert "P(1)   P(2)" in repr(mixture)


def test_a_rows_own_label_is_integrated_out(mixture):
    b, mu, s = flat(mixture, "b", "mu", "s")
    chances = special.softmax(b * X[:, None], axis=2)
    means, rows = (chances * mu).sum(axis=2), mixture.fitted()
    assert rows.fitted.to_numpy() == pytest.approx(np.median(means, axis=0))
    assert mixture.predict(TABLE[["x"]][:3], expected=True)["mean"].to_numpy() == pytest.approx(
        means[:, :3].mean(axis=0)
    )
    slopes = chances.prod(axis=2) * np.diff(b)[..., 0] * np.diff(mu)[..., 0]
    assert mixture.effect("x")["mean"].item() == pytest.approx(slopes.mean(), rel=1e-4)
    below = (chances * stats.norm.cdf(Y[:, None], mu, s)).sum(axis=2).mean(axis=0)
    assert rows.quantile_residual.to_numpy() == pytest.approx(below, abs=0.2)
    densities = (chances * stats.norm.pdf(Y[:, None], mu, s)).sum(axis=2)
    logs = mixture.to_arviz(log_likelihood=True)["log_likelihood"]["y"].values.reshape(densities.shape)
    assert logs == pytest.approx(np.log(densities))
    score = mixture.loo().table.iloc[0]
    assert score.elpd == pytest.approx(-np.log((1 / densities).mean(axis=0)).sum(), abs=0.3)
    assert 2 < score.p_loo < 8
    check = mixture.ppc("mean(y)").iloc[0]
    assert check.upper - check.lower > 2 * 1.645 * np.sqrt((Y.var() - means.var()) / 120)  # labels would narrow it


def test_a_categorical_response_gives_each_categorys_probability():
    fit = hdsl.from_formula("vote ~ x", TABLE.assign(vote=TABLE.vote.mask(TABLE.index < 2))).fit(seed=1)
    assert fit.converged, fit.verdict
    a, b = flat(fit, "Intercept", "b")
    drawn = special.softmax(a + b * X[:, None], axis=2)
    chances = drawn.mean(axis=0)
    missing = fit.predict()
    assert missing.vote.tolist() == list("abcabc")
    assert missing["mean"].to_numpy() == pytest.approx(chances[:2].ravel())
    average = fit.average(at={"x": X[5]})
    assert average["mean"].to_numpy() == pytest.approx(chances[5])
    assert fit.effect("x").attrs["notes"] == ("Left out, as in the fit: 2 rows with no term for vote.",)
    assert fit.fitted().fitted[6:].to_numpy() == pytest.approx(np.median(drawn, axis=0)[2:].ravel())
    assert fit.ppc().observed['mean(vote == "b")'] == pytest.approx((TABLE.vote[2:] == "b").mean())
    assert set(fit.model.simulate(seed=1).vote) <= set("abc")


def test_a_missing_category_is_told_by_the_lines_that_read_it():
    spec = (
        'k = levels(vote); vote ~ Categorical(w[k]); w[k] ~ Dirichlet(1); y ~ Normal(m[vote], 1); m[k] = 9 * (k == "b")'
    )
    fit = hdsl.parse(spec).fit({"vote": [*"aaab", None], "y": [0, 0, 0, 9, 9]}, seed=1)
    assert fit.predict()["mean"].tolist() == [0, 1]
    assert fit.summary("w")["mean"].to_numpy() == pytest.approx([4 / 7, 3 / 7], abs=0.02)


@pytest.mark.parametrize(
    ("spec", "swaps"),
    [
        (EVEN + SPREADS + "mu[k] ~ Normal(0, 5)", True),
        (EVEN + SPREADS + "mu[k] ~ Normal(k, 5)", True),
        (EVEN + SPREADS + "mu[k] ~ Normal(3 * (k - 1), 0.5)", False),
        (EVEN + SPREADS + "mu[k] ~ Normal(0, 5, ref=1)", False),
        ("k = levels(2); y ~ Normal(mu[z[row] + 1], 0.7); z[row] ~ Bernoulli(0.5); mu[k] ~ Normal(0, 5)", True),
    ],
)
def test_components_that_can_swap_are_not_trusted(spec, swaps):
    fit = hdsl.parse(spec).fit(TABLE, seed=1)
    assert fit.converged != swaps
    assert ("can swap" in str(fit.verdict) and 'order="rising" to the prior of mu' in str(fit.verdict)) == swaps


def test_two_components_for_three_clusters_have_two_modes():
    half = np.concatenate([RNG.normal(-4, 0.5, 1000), RNG.normal(0, 0.5, 500)])
    fit = hdsl.parse(EVEN + SPREADS + ORDERED).fit({"y": np.concatenate([half, -half])}, seed=1)
    assert "separate modes" in str(fit.verdict)
    assert fit.ask("P(w[1] > 0.5)").probability.item() == pytest.approx(0.5, abs=0.08)  # the data are symmetric


def test_a_component_can_collapse():
    model = hdsl.parse(EVEN + ORDERED + "s[k] ~ HalfNormal(1)")
    assert "could shrink onto" in str(model.fit({"y": Y.round(1)}, seed=1).verdict)
    assert "is improper" in model.fit({"y": np.append(Y, [1.5] * 20)}, seed=1).verdict.doubts[0]
    alone = model.fit({"y": np.append(RNG.normal(size=60), 15)}, seed=1)
    assert alone.summary("z[61]").probability.tolist() == [0, 1]
    assert "level 2 of k holds about 1 of the 61" in str(alone.verdict)


@pytest.mark.engines
def test_stan_agrees_on_an_order_with_a_bound():
    spec = EVEN + 's[k] ~ LogNormal(0, 0.5); mu[k] ~ Normal(0, 5, lower=-9, order="rising")'
    assert hdsl.parse(spec).compare(TABLE, backends=["native", "stanli"], seed=1).verdict == "agree"
