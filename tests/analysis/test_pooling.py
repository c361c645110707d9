import numpy as np
import pandas as pd
import pytest
from support.posteriors import SPECS

import hdsl


def data(name):
    return pd.read_csv(SPECS / "data" / f"{name}.csv")


def column(fit, name):
    return fit[name].values.reshape(-1, 1)


def test_beta_binomial(gallery):
    fit, rows = gallery("hospitals"), data("hospitals").set_index("Hospital")
    found, eta = fit.pooling("p").loc[rows.index], column(fit, "eta")
    assert np.array_equal(found["size"], rows.Cases)
    assert np.allclose(found.separate, rows.Deaths / rows.Cases, rtol=1e-4)
    assert np.allclose(found.pooled, rows.Deaths.sum() / rows.Cases.sum(), rtol=1e-4)
    assert np.allclose(found.shrinkage, (eta / (eta + rows.Cases.values)).mean(axis=0), atol=0.02)


def test_gamma_poisson_with_a_count_of_zero(gallery):
    fit, rows = gallery("fire_calls"), data("fire_calls").sort_values("Zip")
    found, beta = fit.pooling("rate"), column(fit, "beta")
    assert np.array_equal(found["size"], rows.Calls)
    assert np.allclose(found.separate, rows.Fires / rows.Calls, rtol=1e-4)
    assert np.allclose(found.shrinkage, (beta / (beta + rows.Calls.values)).mean(axis=0), atol=0.02)


def test_normal_normal_and_its_shares_of_variance(gallery):
    fit, rows = gallery("movies"), data("movies")
    groups, found = rows.groupby("title").rating, fit.pooling("theta")
    sigma, tau = column(fit, "sigma"), column(fit, "tau")
    assert np.allclose(found.separate, groups.mean()[found.index], rtol=1e-4)
    assert np.allclose(found.pooled, rows.rating.mean(), rtol=1e-4)
    weights = sigma**2 / (sigma**2 + groups.size()[found.index].values * tau**2)
    assert np.allclose(found.shrinkage, weights.mean(axis=0), atol=0.02)
    assert fit.variance_shares().share["title"] == pytest.approx(np.median(fit["R"]), abs=0.01)


def test_shares_of_nested_levels():
    rng, rows = np.random.default_rng(0), np.arange(240)
    y = rng.normal(size=6)[rows // 40] + rng.normal(size=24)[rows // 10] + rng.normal(size=240)
    spec = "y ~ Normal(a[c], s); a[c] ~ Normal(b[g], t); b[g] ~ Normal(0, u); s, t, u ~ HalfNormal(2)"
    fit = hdsl.parse(spec).fit({"y": y, "c": rows // 10, "g": rows // 40}, seed=1)
    known = fit.ask(*(f"{name}^2 / (s^2 + t^2 + u^2)" for name in "tus"))["median"]
    assert np.allclose(fit.variance_shares().share[["c", "g", "residual"]], known, atol=0.01)


def test_a_level_with_no_data_is_fully_pooled(gallery):
    empty = gallery("radon").pooling("a").query("size == 0")
    assert len(empty) == 2 and empty.separate.isna().all() and np.allclose(empty.shrinkage, 1)


def test_the_separate_estimate_is_on_the_scale_of_the_name():
    spec = "k ~ Binomial(n, p[g]); logit(p[g]) ~ Normal(m, 1); m ~ Normal(0, 2)"
    found = hdsl.parse(spec).fit({"g": list("abc"), "k": [0, 5, 9], "n": [8, 20, 9]}, seed=1).pooling("p")
    assert np.allclose(found.separate, [0, 0.25, 1], atol=1e-4) and np.allclose(found.pooled, 14 / 37, atol=1e-4)


def test_refusals(gallery):
    with pytest.raises(hdsl.UsageError, match="try p"):
        gallery("hospitals").pooling("mu")
    with pytest.raises(hdsl.UsageError, match="Normal response"):
        gallery("hospitals").variance_shares()


def test_an_intercept_and_its_slope_are_fitted_together():
    rows = data("sleepstudy")
    rows = rows[(rows.Subject != rows.Subject[0]) | (rows.Days == 4)]  # one row cannot settle a line
    fit = hdsl.load(SPECS / "sleepstudy.hm").fit(rows, seed=1)
    groups = {str(label): own for label, own in rows.groupby("Subject") if len(own) > 1}
    for name, position in (("b", 0), ("a", 1)):
        found = fit.pooling(name)
        lines = [np.polyfit(own.Days, own.Reaction, 1)[position] for own in groups.values()]
        assert np.allclose(found.separate[list(groups)], lines, atol=1e-3)
        assert np.allclose(found.pooled, np.polyfit(rows.Days, rows.Reaction, 1)[position], atol=1e-3)
        assert np.isnan(found.separate[str(rows.Subject.iloc[0])])
    error = column(fit, "sigma") ** 2 * np.mean(np.arange(10) ** 2) / (10 * np.var(np.arange(10)))
    assert np.allclose(found.shrinkage[list(groups)], np.mean(error / (error + column(fit, "tau_a") ** 2)), atol=0.02)
