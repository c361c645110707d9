import numpy as np
import pandas as pd
import pytest
from scipy import stats

import hdsl

X = np.random.default_rng(0).normal(size=600)
PRIORS = "; a ~ Normal(0, 5); b ~ Normal(0, 5)"


def p_value(rows):
    residuals = rows["quantile_residual"].dropna()
    return min(stats.kstest(values, "uniform").pvalue for values in (residuals, 2 * abs(residuals - 0.5)))


def test_a_regression_matches_least_squares_and_keeps_the_index(tmp_path):
    y = 1e6 + 2 * X + np.random.default_rng(1).normal(size=600)
    table = pd.DataFrame({"x": X, "y": y}, index=np.arange(600)[::-1])
    table.loc[5, "y"] = np.nan
    fit = hdsl.parse("y ~ Normal(a + b * x, s); a ~ Normal(1e6, 50); b ~ Normal(0, 50); s ~ HalfNormal(5)").fit(
        table, seed=1
    )
    rows, known = fit.fitted(), table.dropna()
    line = stats.linregress(known["x"], known["y"])
    assert rows.index.equals(table.index)
    assert rows.loc[5, ["fitted", "residual", "quantile_residual"]].isna().all()
    rows = rows.drop(5)
    assert np.abs(rows["fitted"] - line.intercept - line.slope * known["x"]).max() < 0.02
    assert np.allclose(rows["residual"], known["y"] - rows["fitted"])
    assert np.abs(rows["quantile_residual"] - stats.norm.cdf(rows["residual"])).mean() < 0.04
    assert rows.attrs["r2"]["y"]["median"] == pytest.approx(line.rvalue**2, abs=0.005)
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(hdsl.load_fit(tmp_path / "fit.nc").fitted(), fit.fitted())


def censored(rng):
    true, limit = np.exp(0.5 * X) * rng.weibull(2, 600), rng.uniform(0.3, 2, 600)
    return {"y": np.minimum(true, limit), "c": 1 * (true > limit)}


SIMULATED = {
    "y ~ Poisson(exp(a + b * x))": lambda rng: {"y": rng.poisson(np.exp(0.5 * X))},
    "y ~ Poisson(exp(a + b * x), zero_inflated=0.3)": lambda rng: {
        "y": rng.poisson(np.exp(1 + 0.5 * X)) * (rng.random(600) > 0.3)
    },
    "y ~ Normal(a + b * x, 1, lower=0)": lambda rng: {"y": stats.truncnorm.rvs(-X, np.inf, X, random_state=rng)},
    "y ~ Normal(a + b * x, 1, censored_below=y <= 0)": lambda rng: {"y": np.maximum(rng.normal(X), 0)},
    "y ~ Weibull(2, exp(a + b * x), censored=c)": censored,
    "y ~ OrderedLogistic(b * x, a)": lambda rng: {"y": 1 + np.digitize(rng.logistic(X), [-1, 0.5])},
    "y ~ BetaBinomial(9, exp(a + b * x), 2)": lambda rng: {"y": rng.binomial(9, rng.beta(np.exp(0.5 * X), 2))},
    "y ~ Weibull(2, exp(a + b * x), up_to=r)": lambda rng: {
        "y": (y := np.floor(2 * np.exp(0.5 * X) * rng.weibull(2, 600)) / 2),
        "r": y + 0.5,
    },
    "y ~ LogNormal(a + b * x, 1, hurdle=0.3)": lambda rng: {"y": rng.lognormal(X) * (rng.random(600) > 0.3)},
    "y ~ Poisson(exp(a + b * x), hurdle=0.3)": lambda rng: {
        "y": stats.poisson.isf(rng.random(600) * stats.poisson.sf(0, np.exp(X)), np.exp(X)) * (rng.random(600) > 0.3)
    },
    "y ~ Cauchy(a + b * x, 1)": lambda rng: {"y": X + rng.standard_cauchy(600)},
    "y ~ Normal(a + b * x + u[row], 1); u[row] ~ Normal(0, t); t ~ HalfNormal(3)": lambda rng: {"y": rng.normal(X, 2)},
}


@pytest.mark.parametrize("line", SIMULATED)
def test_quantile_residuals_are_uniform_under_the_model(line):
    fit = hdsl.parse(line + PRIORS).fit({"x": X, **SIMULATED[line](np.random.default_rng(2))}, seed=1, ess=400)
    rows, is_censored = fit.fitted(), "censored" in line or "up_to" in line
    assert rows["quantile_residual"].between(0, 1).all()
    assert p_value(rows) > 0.005
    assert stats.pearsonr(rows["quantile_residual"], X).pvalue > 0.005
    assert bool(rows.attrs["r2"]) == (not is_censored)
    assert rows["residual"].isna().any() == is_censored


def test_quantile_residuals_show_overdispersion():
    rng = np.random.default_rng(3)
    table = {"x": X, "y": rng.poisson(np.exp(1.5 + 0.5 * X) * rng.gamma(2, 0.5, 600))}
    wrong = hdsl.parse("y ~ Poisson(exp(a + b * x))" + PRIORS).fit(table, seed=1).fitted()
    right = hdsl.parse("y ~ NegBinomial(exp(a + b * x), k); k ~ Gamma(2, 0.1)" + PRIORS).fit(table, seed=1).fitted()
    assert p_value(wrong) < 1e-6 < 0.005 < p_value(right)
    assert "not uniform" in wrong.attrs["notes"][0]
    assert "consistent" in right.attrs["notes"][0]


def test_a_falling_link_keeps_large_values_high():
    y = 1 / np.random.default_rng(4).gamma(5, 0.2, 600)
    rows = hdsl.parse("1 / y^2 ~ Gamma(2, r); r ~ Gamma(1, 1)").fit({"y": y}, seed=1).fitted()
    assert stats.spearmanr(y, rows["quantile_residual"]).statistic > 0.99
    assert rows["fitted"].isna().all()
    assert "no formula for the mean" in rows.attrs["notes"][0]


@pytest.mark.parametrize(
    "mean",
    [
        "u[g] + b * x, 1); u[g] ~ Normal(a, t)",
        "a + t * z[g] + b * x, 1); z[g] ~ Normal(0, 1)",
        "a + u[g] + b * x, 1); u[g] ~ Normal(0, t, sum=0)",
    ],
)
def test_r2_with_and_without_group_effects(mean):
    rng, g = np.random.default_rng(5), np.arange(600) % 40
    u = rng.normal(0, 1.5, 40)[g]
    y = 3 + X + u + rng.normal(size=600)
    fit = hdsl.parse(f"y ~ Normal({mean}; t ~ HalfNormal(3)" + PRIORS).fit({"x": X, "g": g, "y": y}, seed=1)
    r2 = {name: row["median"] for name, row in fit.fitted().attrs["r2"].items()}
    assert r2 == pytest.approx(
        {"y": np.var(X + u) / np.var(y), "y without group effects": np.var(X) / np.var(y)}, abs=0.05
    )


def test_several_responses_follow_one_another(gallery):
    fit = gallery("missing_x")
    both, one = fit.fitted(), fit.fitted(response="bmi")
    assert list(both["response"].unique()) == ["pressure", "bmi"]
    assert np.allclose(both["fitted"][both["response"] == "bmi"], one["fitted"], equal_nan=True)
    assert one["fitted"].isna().equals(one["observed"].isna())
    assert both["fitted"][both["response"] == "pressure"].notna().all()


def test_weighted_rows_count_as_their_copies():
    rng, x = np.random.default_rng(6), np.arange(1500) % 5 - 2
    long = pd.DataFrame({"x": x, "y": 1 * (rng.logistic(x) > 0)})
    spec = "y ~ Bernoulli(inv_logit(a + b * x){}); a ~ Normal(0, 5); b ~ Normal(0, 0.2)"
    plain = hdsl.parse(spec.format("")).fit(long, seed=1, ess=4000)
    short = hdsl.parse(spec.format(", weights=count")).fit(long.value_counts().reset_index(), seed=1, ess=4000)
    assert short.fitted().attrs["r2"]["y"] == pytest.approx(plain.fitted().attrs["r2"]["y"], abs=0.005)
    assert "not tested" in short.fitted().attrs["notes"][0]
    assert short.sensitivity().loc["b", "prior"] == pytest.approx(plain.sensitivity().loc["b", "prior"], rel=0.15)
    bars = [fit.plot("calibration").axes[0].collections[0].get_segments() for fit in (plain, short)]
    assert np.allclose(*bars, atol=0.02)
    curves = [fit.plot("residuals").axes[1].lines[-1].get_ydata() for fit in (plain, short)]
    assert np.allclose(*curves, atol=0.06)
