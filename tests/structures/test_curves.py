"""Curves from a formula to their effects and pictures."""

import re

import numpy as np
import pandas as pd
import pytest

import hdsl

RNG = np.random.default_rng(0)
X, GROUP = RNG.uniform(1, 7, 160).round(1), np.repeat([1, 2], 80)
TABLE = pd.DataFrame({"x": X, "g": GROUP, "y": np.where(GROUP == 1, np.sin(X), 0.5 * X) + RNG.normal(0, 0.2, 160)})


@pytest.fixture(scope="module")
def fit():
    return hdsl.from_formula("y ~ factor(g) + s(x, by=g, k=8)", TABLE).fit(seed=1)


def test_changes_and_slopes_follow_each_groups_curve(fit):
    change = fit.effect("x", from_=1.55, to=4.75, by="g")
    np.testing.assert_allclose(change["median"], [np.sin(4.75) - np.sin(1.55), 1.6], atol=0.25)
    slope = fit.effect("x", at={"x": 3.05}, by="g")
    np.testing.assert_allclose(slope["median"], [np.cos(3.05), 0.5], atol=0.25)


def test_units_and_origins_change_nothing_but_the_scale(fit):
    other = hdsl.from_formula("y ~ factor(g) + s(x, by=g, k=8)", TABLE.assign(x=1990 + 10 * X, y=1000 * TABLE.y))
    before, after = (own.summary().loc[["sigma", "sd_s_x_g"]] for own in (fit, other.fit(seed=1)))
    np.testing.assert_allclose((after["median"] / 1000 - before["median"]) / before["sd"], 0, atol=0.2)


def test_a_curve_may_run_along_an_expression_and_lacks_a_mean_of_its_own():
    text = str(hdsl.from_formula("y ~ s(log(x), by=g)", TABLE))
    assert "log_x = log(x)" in text
    assert "s_log_x_g[g, log_x] ~ Spline(sd_s_log_x_g, slope=2.5 * spread, over=log_x)" in text
    assert "Add factor(g)" in text
    dated = TABLE.assign(day=(np.datetime64("2024-01-01") + np.arange(160)).astype(str))
    assert "s_day[day] ~ Spline(" in str(hdsl.from_formula("y ~ s(day)", dated))


def test_the_plots_draw_each_curve_with_its_band(fit):
    (axes,) = fit.plot("effect", "x", by="g").axes
    x, y = axes.lines[0].get_data()
    np.testing.assert_allclose(y, np.sin(x), atol=0.25)
    (axes,) = fit.plot("curve").axes
    (x, y), _ = (line.get_data() for line in axes.lines[1:])
    np.testing.assert_allclose(y - y.mean(), np.sin(x) - np.sin(x).mean(), atol=0.25)
    assert len({tuple(band.get_facecolor()[0]) for band in axes.collections}) == 2


def test_a_report_leads_with_a_series_and_its_band_stops_at_a_gap():
    days = np.r_[0:15, 25:40]
    table = {"day": np.datetime64("2024-01-01") + days, "y": 5 * np.sin(days / 12) + RNG.normal(0, 0.2, 30)}
    fit = hdsl.parse("y ~ Normal(m + f[day], 0.2); f[day] ~ RandomWalk(0.5); m ~ Normal(0, 9)").fit(table, seed=1)
    assert re.search(r'id="answer">Along day, the average y goes from \S+ at 2024-01-01, through a peak', fit.report())
    assert len(fit.plot("curve", "f").axes[0].collections) == 2
