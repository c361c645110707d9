"""What each way of writing censoring means, and that every question reads it so."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats
from support.identity import log_sum

import hdsl
from hdsl.analysis.ppc import Example, ppc
from hdsl.analysis.responses import beyond_censoring
from hdsl.analysis.simulate import simulate
from hdsl.binding import bind
from hdsl.reporting.plots.observations import censored_shares
from hdsl.semantics.saved import SavedSource
from hdsl.simulation import Reader

COUNT, SIZE = stats.poisson(2), stats.norm(2, 1)
TOP_CODED = COUNT.logpmf([0, 2]).sum() + 2 * COUNT.logsf(2)
BOTH = "y ~ Normal(m, 1, censored=y >= 2, censored_below=y <= 0); m ~ Normal(0, 2)"
BOTH_TABLE = {"y": [0, 0, 0.4, 1.1, 0, 0.7, 2, 2, 1.6]}


def bound(text, table):
    return hdsl.parse(f"{text}; m ~ Gamma(2, 1)").bind(table)


def log_likelihood(binding):
    return log_sum(binding.model.program.observations, {"m": np.array([[2.0]])}).item()


@pytest.mark.parametrize(
    "condition",
    [
        *("y >= 3", "y > 2", "y > 2.5", "3 <= y", "y == 3", "y != 0 and y != 2", "y in [3, 4]", "not y < 3", "top"),
        *("top == 1", "y >= cap", "y == cap", "y == max(y)", "y / cap >= 1", "log(y) > 1", 'g == "a" and y >= 3'),
    ],
)
def test_a_top_code_includes_its_own_count(condition):
    text = f"y ~ Poisson(m, censored={condition})" + "; top = y >= 3" * ("top" in condition)
    table = {"y": [0, 3, 2, 3], "cap": [3] * 4, "g": list("aaba")}
    assert log_likelihood(bound(text, table)) == pytest.approx(TOP_CODED)


@pytest.mark.parametrize(
    ("text", "table", "expected"),
    [
        ("y ~ Poisson(m, censored=y >= 3)", {"y": [0, 3, 2, 99]}, TOP_CODED),
        ("k = min(y, 3); k ~ Poisson(m, censored=y >= 3)", {"y": [0, 3, 2, 7]}, TOP_CODED),
        ("k = min(y, 3); k ~ Poisson(m, censored=y > 3)", {"y": [3, 7]}, COUNT.logpmf(3) + COUNT.logsf(3)),
        ("y ~ Poisson(m, censored=c or y >= 3)", {"y": [1, 3], "c": [1, 0]}, COUNT.logsf([1, 2]).sum()),
        ("y ~ Poisson(m, censored=y >= c)", {"y": [0, 4, 4], "c": [0, 4, 5]}, COUNT.logsf(3) + COUNT.logpmf(4)),
        ("y ~ Poisson(m, censored=y >= c, zero_inflated=0.5)", {"y": [0, 1], "c": [0, 1]}, COUNT.logsf(0) - np.log(2)),
        ("y ~ Poisson(m, lower=2, zero_inflated=0.2, censored_below=y <= 1)", {"y": [1]}, np.log(0.2)),
        ("y ~ Binomial(3, inv_logit(m - 2), censored=y >= 3)", {"y": [3]}, np.log(1 / 8)),
        ("y ~ Poisson(m, censored_below=y < 2)", {"y": [1, 2]}, COUNT.logcdf(1) + COUNT.logpmf(2)),
        ("y ~ Normal(m, 1, censored_below=c)", {"y": [1, -3], "c": [1, 1]}, SIZE.logcdf([1, -3]).sum()),
        ("y ~ Normal(m, 1, censored_below=y == 0)", {"y": [0, 1]}, SIZE.logcdf(0) + SIZE.logpdf(1)),
        ("y ~ Normal(m, 1, censored=y > 4)", {"y": [5, 4]}, SIZE.logsf(4) + SIZE.logpdf(4)),
        ("y ~ Normal(m, 1, censored=c and y > 0)", {"y": [5], "c": [1]}, SIZE.logsf(5)),
        ("y ~ Normal(m, 1, censored=y >= 3, censored_below=y <= 0)", {"y": [0, 3]}, SIZE.logcdf(0) + SIZE.logsf(3)),
        ("log(y) ~ Normal(m, 1, censored_below=y <= c)", {"y": [0.5], "c": [0.5]}, SIZE.logcdf(np.log(0.5))),
        ("z = -log(y); z ~ Normal(m, 1, censored=y <= 0.5)", {"y": [0.5]}, SIZE.logsf(np.log(2))),
    ],
)
def test_what_is_known_of_a_censored_row(text, table, expected):
    assert log_likelihood(bound(text, table)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        *(
            (f"y ~ Normal(m, 1, censored={floor})", "censored_below=")
            for floor in ("y <= 1", "1 >= y", "y == 1", "y == min(y)", "not y > 1", "y <= 1 or y >= 3", "c and y < 2")
        ),
        ("low = y <= 1; y ~ Normal(m, 1, censored=low)", "censored_below="),
        ("z = log(y); z ~ Normal(m, 1, censored=y <= 1)", "censored_below="),
        ("y ~ Poisson(m, censored_below=y >= 3)", "ceiling as censored="),
        ("y ~ Normal(m, 1, censored_below=y < 1.5)", "at most that, or at most 1.5"),
        ("y ~ Poisson(m, censored=c and y > 0)", "at least that, or at least 1"),
        ("y ~ Normal(m, 1, censored=c, censored_below=y <= 1)", "both hold"),
        ("y ~ Normal(m, 1, lower=1, censored_below=y <= 1)", "cannot be below 1"),
        ("y ~ Normal(u, 1); u ~ Normal(m, 1, censored_below=1)", "only an observed column"),
    ],
)
def test_what_is_refused(text, words):
    with pytest.raises(hdsl.HdslError, match=words):
        bound(text, {"y": [1, 2, 3], "c": [1, 1, 1]})


@pytest.mark.parametrize("condition", ["y <= 0", "y >= 3"])
def test_under_format_1_every_condition_is_a_status(condition):
    now = bound("y ~ Poisson(m)", {"y": [0, 3]})
    spec = hdsl.parse(f"y ~ Poisson(m, censored={condition}); m ~ Gamma(2, 1)").spec
    old = replace(spec, source=SavedSource(spec.source.name, spec.source.text, 1))
    censored, exact = (0, 3) if "<" in condition else (3, 0)
    assert log_likelihood(bind(old, now.tables, {})) == pytest.approx(COUNT.logsf(censored) + COUNT.logpmf(exact))


@pytest.fixture(scope="module")
def fit():
    return hdsl.parse(BOTH).fit(BOTH_TABLE, seed=1)


def test_the_fit_its_loo_and_its_saved_copy_match_quadrature(fit, tmp_path):
    m, y = np.linspace(-4, 5, 2001)[:, None], np.array(BOTH_TABLE["y"])
    terms = np.where(y <= 0, stats.norm.logcdf(-m), np.where(y >= 2, stats.norm.logcdf(m - 2), stats.norm.logpdf(y, m)))
    joint = terms.sum(axis=1, keepdims=True) + stats.norm.logpdf(m, 0, 2)
    elpd = (special.logsumexp(joint) - special.logsumexp(joint - terms, axis=0)).sum()
    fit.save(tmp_path / "fit.nc")
    for each in (fit, hdsl.load_fit(tmp_path / "fit.nc")):
        assert each.summary().loc["m", "mean"] == pytest.approx((special.softmax(joint) * m).sum(), abs=0.04)
        assert each.loo().table["elpd"].item() == pytest.approx(elpd, abs=0.15)
        assert "2 of them censored, 3 of them censored below" in "\n".join(each.posterior.readback)


def test_checks_complete_each_row_on_its_own_side(fit):
    table = ppc(fit.posterior.draws, np.random.default_rng(0), ["sum(y < 0)", "sum(y > 2)"]).table
    assert table.columns["observed"].tolist() == [3, 2]
    assert fit.plot("data") and fit.plot("ppc")


def test_a_count_censored_below_keeps_its_extra_zeros():
    fit = hdsl.parse("y ~ Poisson(m, zero_inflated=0.3, censored_below=y <= 1); m ~ Normal(2, 1e-6, lower=0)").fit(
        {"y": [1, 1, 1, 4]}, seed=1
    )
    ((_, source),) = beyond_censoring(fit.posterior.binding.model.responses[0], np.arange(3))
    drawn = source.draw(Reader(fit.posterior.draws), np.random.default_rng(0))
    assert drawn.mean() == pytest.approx(0.7 * COUNT.pmf(1) / (0.3 + 0.7 * COUNT.cdf(1)), abs=0.025)


@pytest.mark.parametrize(
    ("line", "table", "cells"),
    [
        ("Normal(m, 1, censored=y >= 2.5, censored_below=y <= 1)", {"y": [1.5] * 60}, (1, 2.5)),
        ("Poisson(m, censored=y > 2, censored_below=y < 2)", {"y": [2] * 60}, (1, 3)),
        ("Normal(m, 1, censored=c == 1, censored_below=c == 2)", {"y": [2.0] * 60, "c": [0, 1, 2] * 20}, None),
    ],
)
def test_a_simulated_table_is_read_back_as_it_was_censored(line, table, cells):
    now = bound(f"y ~ {line}", table)
    simulated = simulate(now.spec, now.tables, {}, {"m": 2.0}, np.random.default_rng(0))
    (values, limits), columns = simulated.responses["y"], simulated.tables()[0].columns
    assert set(limits.sides) == {-1, 0, 1}
    assert cells in (None, (values.min(), values.max()))
    in_calibration = bind(now.spec, now.tables, {}, simulated.frozen, simulated.responses)
    assert log_likelihood(bound(f"y ~ {line}", dict(columns))) == pytest.approx(log_likelihood(in_calibration))


@pytest.mark.parametrize("sides", [[0, 1, 0, 1, 0, 0], [0, -1, 0, -1, 0, 0], [0, -1, 0, 1, 0, 0]])
def test_the_curve_of_censored_data_is_turnbulls(sides):
    """Its defining property: each row, spread over where its true value may lie, gives the curve back."""
    values, sides = np.arange(6.0), np.array(sides)
    masses = np.diff(censored_shares(Example("y", False, values, sides, np.empty(0)), values), prepend=0)
    at, row = values, values[:, None]
    possible = np.where(sides[:, None] == 0, at == row, np.where(sides[:, None] > 0, at > row, at <= row)) * masses
    assert (possible / possible.sum(axis=1, keepdims=True)).mean(axis=0) == pytest.approx(masses, abs=1e-6)
