"""A GP's predictions, slopes and limits, against Normal conditionals made from its definition."""

import numpy as np
import pandas as pd
import pytest
from support.surfaces import KERNELS, correlations

import hdsl

RNG = np.random.default_rng(2)
TABLE = pd.DataFrame(
    {"g": list("aabababaa"), "x": RNG.uniform(0, 3, 9).round(2), "y": RNG.uniform(0, 3, 9).round(2)}
).assign(z=RNG.normal(size=9))
NEW = pd.DataFrame({"g": list("abbca"), "x": [1, 1, 1.2, 0.5, TABLE.x[0]], "y": [2, 2, 2, 0.1, TABLE.y[0]]})


def fitted(kernel, length="1.5"):
    spec = f'z ~ Normal(f[g, x, y], 0.3); f[g, x, y] ~ GP(2, {length}, kernel="{kernel}", over=[x, y])'
    return hdsl.parse(spec).fit(TABLE, seed=1, draws=2000)


def conditional(rows, kernel, lengths=None):
    """The mean and covariance of f at these rows, given the table."""
    both = pd.concat([TABLE, rows])
    places = both[["x", "y"]].to_numpy() / np.c_[both.g.map(lengths) if lengths else 1.5]
    prior = 4 * correlations(places, both.g.to_numpy(), 1, kernel)
    gain = prior[9:, :9] @ np.linalg.inv(prior[:9, :9] + 0.09 * np.eye(9))
    return gain @ TABLE.z, prior[9:, 9:] - gain @ prior[:9, 9:]


def assert_normal(draws, mean, covariance):
    draws, sds = np.asarray(draws).reshape(-1, len(mean)), np.sqrt(np.diag(covariance))
    np.testing.assert_allclose((draws.mean(axis=0) - mean) / sds, 0, atol=0.05)
    np.testing.assert_allclose((np.cov(draws.T) - covariance) / np.outer(sds, sds), 0, atol=0.06)


@pytest.mark.parametrize("kernel", KERNELS)
def test_unseen_places_and_slopes_are_drawn_from_the_exact_conditional(kernel):
    fit = fitted(kernel)
    assert_normal(fit.predict(NEW, expected=True, draws=True, new_levels=True), *conditional(NEW, kernel))
    if kernel == "exponential":
        with pytest.raises(hdsl.UsageError, match="no slope along y"):
            fit.effect("y")
        return
    mean, covariance = conditional(pd.concat([TABLE.assign(y=TABLE.y + step) for step in (1e-3, -1e-3)]), kernel)
    averages = np.kron([1, -1], pd.get_dummies(TABLE.g).T / np.c_[TABLE.g.value_counts()]) / 2e-3
    assert_normal(fit.effect("y", by="g", draws=True), averages @ mean, averages @ covariance @ averages.T)


def test_each_copy_may_have_its_own_length_and_a_saved_fit_predicts_alike(tmp_path):
    fitted("matern52", 'if_else(g == "a", 0.7, 2)').save(tmp_path / "fit.nc")
    rows = NEW[NEW.g != "c"]
    found = hdsl.load_fit(tmp_path / "fit.nc").predict(rows, expected=True, draws=True)
    assert_normal(found, *conditional(rows, "matern52", {"a": 0.7, "b": 2}))


def test_dates_are_days_apart():
    days = np.array([0, 3, 4, 40])
    table = {"day": pd.Timestamp("2024-02-27") + pd.to_timedelta(days, "D"), "z": [0.0] * 4}
    fit = hdsl.parse("z ~ Normal(f[day], 1e4); f[day] ~ GP(1, 10)").fit(pd.DataFrame(table), seed=1, draws=2000)
    assert_normal(fit.draws().filter(like="f["), np.zeros(4), correlations(np.c_[days], np.zeros(4), 10))


def test_too_many_places_are_refused_with_another_prior_and_jags_refuses_by_name():
    model = hdsl.parse("z ~ Normal(f[x], 1); f[x] ~ GP(1, l); l ~ LogNormal(0, 1)")
    with pytest.raises(hdsl.SpecError, match=r"(?s)50,000 places, and the limit for an exact GP is 1,000.*Spline"):
        model.fit({"x": np.arange(50_000), "z": np.zeros(50_000)})
    with pytest.raises(hdsl.UnsupportedError, match="jags cannot sample the Gaussian process f"):
        model.fit(TABLE, backend="jags")
