"""From a formula to its findings, with the features combined."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import hdsl

LEVELS = ["low", "mid", "high"]
rng = np.random.default_rng(5)
T = pd.DataFrame({"x": rng.normal(size=60), "dose": LEVELS * 20, "g": np.repeat(list("abcde"), 12)})
T = T.assign(wins=rng.binomial(8, special.expit(T.x)), losses=rng.integers(1, 6, 60), said=rng.choice(LEVELS, 60))
T = T.assign(y=T.x + rng.standard_cauchy(60) ** 3, time=rng.exponential(size=60), died=np.arange(60) < 50)


@pytest.fixture(scope="module")
def fit():
    return hdsl.from_formula('cbind(wins, losses) ~ x + ordered(dose, ["low", "mid", "high"])', T).fit(seed=1)


def test_computed_trials_have_a_report_with_a_jags_program(fit, tmp_path):
    fit.report(tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert "dbin" in page
    assert "With dose “mid” rather than “low”" in page
    assert "b, by X" not in page


@pytest.mark.parametrize("over", [None, T[T.dose != "mid"]])
def test_by_keeps_the_order_that_the_spec_gives(fit, over):
    rows, draws = T if over is None else over, fit.draws()
    levels = [level for level in LEVELS if level in set(rows.dose)]
    found = fit.average(by="dose", over=over).reset_index()
    assert list(found.dose) == levels
    for level, mean in zip(levels, found["mean"], strict=True):
        own, start = rows[rows.dose == level], draws["Intercept"] + draws.get(f"b[dose={level}]", 0)
        chances = special.expit(start.to_numpy()[:, None] + np.outer(draws["b[x]"], own.x))
        assert mean == pytest.approx(np.average(chances.mean(axis=0), weights=own.wins + own.losses))


@pytest.mark.parametrize("rows", [T.drop(columns="x"), T.assign(x=T.x.mask(T.index == 3))])
def test_a_gap_in_new_rows_is_not_blamed_on_the_data_line(fit, rows):
    for ask in (lambda: fit.average(over=rows), lambda: fit.predict(rows)):
        with pytest.raises(hdsl.HdslError, match="give x a value in each new row"):
            ask()


@pytest.mark.parametrize("kind", ["ranks", "shrinkage"])
def test_coefficients_are_no_group_effect(fit, kind):
    with pytest.raises(hdsl.HdslError, match="no group effect"):
        fit.plot(kind)
    grouped = hdsl.from_formula("time ~ x + dose + (1 | g)", T).fit(seed=1)
    assert "u_g" in grouped.plot(kind).get_suptitle()


def test_the_heaviest_tails_still_have_an_effect():
    fit = hdsl.from_formula("y ~ x", T, family="student").fit(seed=1)
    draws = fit.draws()
    assert 1 < draws["nu"].min() < 1.01
    assert fit.effect("x")["mean"].item() == pytest.approx(draws["b[x]"].mean(), rel=1e-5)


@pytest.mark.parametrize(
    ("response", "name"),
    [
        ("sqrt(time)", "sqrt_time"),
        ("log(time + 1)", "transformed_time"),
        ('ordered(said, ["low", "mid", "high"])', "said_level"),
    ],
)
def test_a_derived_response_is_named_for_its_column(response, name):
    assert f"\n{name} ~ " in str(hdsl.from_formula(f"{response} ~ x", T))


@pytest.mark.parametrize("kind", [bool, int])
def test_a_status_column_is_read_back(kind):
    table = T.astype({"died": kind})
    as_given = str(hdsl.from_formula("time | cens(died) ~ x", table, family="weibull"))
    assert "died marks 50 of the 60 rows as censored. If it marks the events, write cens(died == 0)." in as_given
    advised = hdsl.from_formula("time | cens(died == 0) ~ x", table, family="weibull")
    assert "Observed: time ~ Weibull, 60 values, 10 of them censored" in advised.check()
    assert "marks" not in str(advised)
