"""`up_to=` and `hurdle=`, against SciPy and quadrature."""

import numpy as np
import pytest
from scipy import special, stats
from support.identity import log_sum

import hdsl
from hdsl.analysis.ppc import Example
from hdsl.density import Density
from hdsl.reporting.plots.observations import censored_shares

BACKENDS = ["native", *(pytest.param(name, marks=pytest.mark.engines) for name in ("jags", "stanli", "pymc"))]
NAN = np.nan
VISITS = {"left": [0, 2, 3, 4, NAN, 1, 0, NAN], "right": [3, 5, 3, NAN, 2, 1.5, NAN, NAN]}
AMOUNTS = np.array([0, 0, 1, 3, 2, 0, 6, 1, 1, 4])


def visits_log_likelihood(law):
    return np.log(law.cdf(3) * (law.cdf(5) - law.cdf(2)) * law.pdf(3) * law.sf(4) * law.cdf(2)) + np.log(
        law.cdf(1.5) - law.cdf(1)
    )


def log_likelihood(line, table, m=1.2):
    program = hdsl.parse(f"{line}; m ~ Normal(0, 1)").bind(table).model.program
    density = Density(program)
    ahead, behind = density.log_density(np.array([[m + 1e-5], [m - 1e-5]]))
    assert density.gradient(np.array([[m]])).item() == pytest.approx((ahead - behind) / 2e-5, rel=1e-4)
    return log_sum(program.observations, {"m": np.array([[m]])}).item()


def test_each_kind_of_interval():
    found = log_likelihood("left ~ Weibull(1.5, exp(m), up_to=right)", VISITS)
    assert found == pytest.approx(visits_log_likelihood(stats.weibull_min(1.5, scale=np.exp(1.2))))


@pytest.mark.parametrize("end", ["right", "log(right)"])
def test_under_a_link_the_ends_are_on_the_columns_scale(end):
    found = log_likelihood(f"log(left) ~ Normal(m, 0.8, up_to={end})", VISITS) - np.log(3)
    assert found == pytest.approx(visits_log_likelihood(stats.lognorm(0.8, scale=np.exp(1.2))))


COUNTS, SIZES = stats.poisson(np.exp(1.2)), stats.gamma(2, scale=np.exp(1.2))


@pytest.mark.parametrize(
    ("line", "y", "chance"),
    [
        ("Poisson(exp(m), up_to=4)", 0, COUNTS.cdf(4) - COUNTS.cdf(0)),
        ("Poisson(exp(m), up_to=4)", -1, COUNTS.cdf(4)),
        ("Poisson(exp(m), up_to=9, lower=3, upper=6)", 3, 1 - COUNTS.pmf(3) / (COUNTS.cdf(6) - COUNTS.cdf(2))),
        ("Poisson(exp(m), up_to=4, zero_inflated=0.2)", 0, 0.8 * (COUNTS.cdf(4) - COUNTS.cdf(0))),
        ("Normal(m, 1, up_to=32)", 31.2, stats.norm.sf(30) - stats.norm.sf(30.8)),
        ("Poisson(exp(m), hurdle=0.2)", 0, 0.2),
        ("Poisson(exp(m), hurdle=0.2)", 2, 0.8 * COUNTS.pmf(2) / COUNTS.sf(0)),
        ("Poisson(exp(m), hurdle=0.2, upper=5)", 2, 0.8 * COUNTS.pmf(2) / (COUNTS.cdf(5) - COUNTS.cdf(0))),
        ("Poisson(exp(m), hurdle=0.2, censored=y >= 3)", 3, 0.8 * COUNTS.sf(2) / COUNTS.sf(0)),
        ("Poisson(exp(m), hurdle=0.2, censored=1)", 0, 0.8),
        ("Gamma(2, scale=exp(m), hurdle=0.2)", 0, 0.2),
        ("Gamma(2, scale=exp(m), hurdle=0.2)", 1.5, 0.8 * SIZES.pdf(1.5)),
        ("Gamma(2, scale=exp(m), hurdle=0.2, censored=1)", 0, 0.8),
        ("Gamma(2, scale=exp(m), hurdle=0.2, censored_below=1)", 0, 0.2),
        ("Gamma(2, scale=exp(m), hurdle=0.2, censored_below=1)", 2, 0.2 + 0.8 * SIZES.cdf(2)),
        ("Gamma(2, scale=exp(m), hurdle=0.2, up_to=2)", 0, 0.8 * SIZES.cdf(2)),
        ("Beta(exp(m), 2, hurdle=0.2)", 0, 0.2),
        ("Beta(exp(m), 2, hurdle=0.2, censored_below=1)", 0, 0.2),
    ],
)
def test_the_chance_of_one_row(line, y, chance):
    assert log_likelihood(f"y ~ {line}", {"y": [y]}) == pytest.approx(np.log(chance))


def test_conditions_can_mark_the_rows_that_have_no_interval():
    line = 'y ~ Normal(m, 1, up_to=if_else(how == "in", z, y), censored=how == "over", censored_below=how == "under")'
    table, law = {"y": [1, 2, 0, 3], "z": [2, NAN, NAN, NAN], "how": ["in", "over", "under", "at"]}, stats.norm(1.2)
    chance = (law.cdf(2) - law.cdf(1)) * law.sf(2) * law.cdf(0) * law.pdf(3)
    assert log_likelihood(line, table) == pytest.approx(np.log(chance))


@pytest.mark.parametrize("backend", BACKENDS)
def test_each_backend_matches_quadrature(backend):
    text = """left ~ Weibull(1.5, exp(a), up_to=right); a, b, c ~ Normal(0, 2); z ~ Beta(1, 1)
    k ~ Poisson(exp(b), hurdle=z); v ~ LogNormal(c, 1, hurdle=z)"""
    table = {name: [*cells, NAN, NAN] for name, cells in VISITS.items()} | {"k": AMOUNTS, "v": AMOUNTS / 2}
    found = hdsl.parse(text).fit(table, backend=backend, seed=1, ess=1500).summary()
    grid, some = np.linspace(-1, 3, 2001), AMOUNTS[AMOUNTS > 0][:, None]
    for name, terms in {
        "a": visits_log_likelihood(stats.weibull_min(1.5, scale=np.exp(grid))),
        "b": (stats.poisson.logpmf(some, np.exp(grid)) - stats.poisson.logsf(0, np.exp(grid))).sum(axis=0),
        "c": stats.norm.logpdf(np.log(some / 2), grid).sum(axis=0),
    }.items():
        mean = special.softmax(terms + stats.norm.logpdf(grid, 0, 2)) @ grid
        assert found.loc[name, "mean"] == pytest.approx(mean, abs=0.15 * found.loc[name, "sd"])
    assert found.loc["z", "mean"] == pytest.approx(7 / 22, abs=0.015)


@pytest.mark.parametrize(
    ("law", "mean"), [("Poisson(exp(m)", COUNTS.mean() / COUNTS.sf(0)), ("Gamma(2, scale=exp(m)", SIZES.mean())]
)
def test_a_hurdle_is_drawn_and_predicted(law, mean):
    model = hdsl.parse(f"y ~ {law}, hurdle=0.3); m ~ Normal(1.2, 1e-6)")
    drawn = model.simulate(rows=20000, seed=1).y
    assert (drawn == 0).mean() == pytest.approx(0.3, abs=0.012)
    assert drawn.mean() == pytest.approx(0.7 * mean, rel=0.03)
    fit = model.fit({"y": [*AMOUNTS, NAN]}, seed=1)
    assert fit.predict(expected=True)["mean"].item() == pytest.approx(0.7 * mean, rel=1e-4)
    assert fit.ppc().observed["mean(y == 0)"] == 0.3


WEIBULL = "left ~ Weibull(1.5, exp(m), up_to=right); m ~ Normal(1, 0.5)"


def test_checks_complete_a_row_within_its_interval(tmp_path):
    hdsl.parse(WEIBULL).fit({"left": [2, 2.5], "right": [2.1, 2.6]}, seed=1).save(tmp_path / "fit.nc")
    fit = hdsl.load_fit(tmp_path / "fit.nc")
    assert fit.ppc().observed[["min(left)", "max(left)"]].tolist() == pytest.approx([2.05, 2.55], abs=0.01)
    assert np.isfinite(fit.loo().table.elpd).all()
    fit.plot("ppc")
    fit.plot("data")


def test_a_row_with_only_an_upper_end_is_not_missing():
    fit = hdsl.parse("y ~ Poisson(m, up_to=z); m ~ Gamma(2, 1)").fit({"y": [NAN, 1, NAN], "z": [2, 3, NAN]}, seed=1)
    assert fit.predict()["row"].astype(int).tolist() == [3]
    assert fit.to_arviz(log_likelihood=True).log_likelihood["y"].shape[-1] == 2


def test_a_simulated_row_is_looked_at_where_the_real_one_was():
    table = hdsl.parse(WEIBULL).simulate({"left": [2.0] * 4000, "right": [4.0] * 4000}, set={"m": 1}, seed=1)
    shares = table.fillna(-1).value_counts(["left", "right"], normalize=True)[[(-1, 2), (2, 4), (4, -1)]]
    assert np.allclose(shares, np.diff(stats.weibull_min.cdf([0, 2, 4, np.inf], 1.5, scale=np.e)), atol=0.025)


@pytest.mark.engines
def test_intervals_are_calibrated():
    assert hdsl.parse(WEIBULL).calibrate(VISITS, simulations=60, seed=1, workers=1).verdict == "calibrated"


def test_the_curve_of_intervals_is_turnbulls():
    """(0, 2], (1, 3] and twice (2, 4] put masses p and 1 - p at 2 and 3, and p (1 - p)^2 is greatest at a third."""
    example = Example("y", False, np.array([0, 1, 2, 2.0]), np.full(4, 2), np.empty(0), np.array([2, 3, 4, 4.0]))
    assert censored_shares(example, np.arange(5.0)) == pytest.approx([0, 0, 1 / 3, 1, 1], abs=1e-3)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("right ~ Normal(m, 1, up_to=left)", "right is 3 and left is 0, but an interval cannot end before it starts"),
        ("left ~ Normal(m, 1, up_to=m)", "up_to= needs known values"),
        ("y = left - 9; y ~ Gamma(2, exp(m), up_to=right)", "no limit can be below 0"),
        ("left ~ Poisson(exp(m), up_to=right)", "right is 1.5"),
        ("left ~ Gamma(2, exp(m), up_to=right, lower=2.5)", "cannot be below 2.5"),
        ("left ~ Normal(m, 1, up_to=right, censored=1)", "a censoring condition holds too"),
        ("left ~ Normal(m, 1, hurdle=0.2)", "this Normal can be below 0"),
        ("log(right) ~ HalfNormal(exp(m), hurdle=0.2)", "needs the column itself"),
        ("left ~ Poisson(exp(m), hurdle=0.2, zero_inflated=0.1)", "both say where the zeros come from"),
        ("left ~ Normal(u, 1); u ~ Gamma(2, exp(m), hurdle=0.2)", "either 0 or continuous"),
    ],
)
def test_what_is_refused(line, words):
    with pytest.raises(hdsl.HdslError, match=words):
        hdsl.parse(f"{line}; m ~ Normal(0, 1)").bind(VISITS)
