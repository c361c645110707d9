"""Ordered labels, dates, and the functions and aggregates of columns, against NumPy and pandas."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import special, stats

import hdsl
from hdsl.density import Density
from hdsl.expr import evaluate
from hdsl.syntax import parse_question

X = np.array([0.5, 1.5, 2.5, 1000, 8, 0.3, 7.25])
G = np.array(list("aabbbab"))


def values(expression, **columns):
    table = columns | {"y": np.zeros(len(next(iter(columns.values()))))}
    binding = hdsl.parse(f"y ~ Normal(m, 1); m ~ Normal(0, 1); z = {expression}").bind(table)
    return evaluate(binding._lowering.lower(node := parse_question("z"), binding.grain(node)))


@pytest.mark.parametrize("name", ["sin", "cos", "tanh", "floor", "ceil", "round", "expm1", "log2", "log10"])
def test_each_function(name):
    x = np.r_[X, -X] / (100 if name == "expm1" else 1) if "log" not in name else X
    assert np.array_equal(values(f"{name}(x)", x=x), getattr(np, name)(x))


def test_new_words_are_still_free_as_names():
    text = "month = round + floor * pi(); var ~ Normal(pi * month + median, 1); pi, median ~ Normal(0, 1)"
    assert hdsl.parse(text).fit({"var": X, "round": X, "floor": X > 1}, seed=1).converged


@pytest.mark.parametrize(
    ("written", "exact"),
    [
        ("var(x{})", lambda x: x.var()),
        ("median(x{})", lambda x: x.median()),
        ("quantile(x, 0.9{})", lambda x: x.quantile(0.9)),
    ],
)
def test_each_aggregate(written, exact):
    x = pd.Series([*X[:-1], np.nan])
    assert values(written.format(""), x=x) == pytest.approx(exact(x))
    assert values(written.format(", by=g"), x=x, g=G) == pytest.approx(exact(x.groupby(G)).values)


def test_quantiles_of_unknowns_are_reported_and_checked_but_not_sampled():
    text = "x ~ Normal(u[row], 1); u[row] ~ Normal(0, 9); mid = median(u); top[g] = quantile(u, 0.8, by=g)"
    fit = hdsl.parse(text).fit({"x": X, "g": G}, seed=1)
    assert np.allclose(fit["mid"], np.median(fit["u"], axis=-1))
    assert np.allclose(fit["top"][..., 1], np.quantile(fit["u"][..., G == "b"], 0.8, axis=-1))
    checks = fit.ppc("median(x)", np.median)
    assert np.allclose(checks.iloc[0], checks.iloc[1])
    with pytest.raises(hdsl.UnsupportedError, match="mid is a quantile"):
        hdsl.parse(text).compile("stan", {"x": X, "g": G})
    with pytest.raises(hdsl.SpecError, match="cannot read a median"):
        hdsl.parse(f"{text}; w = x; w ~ Normal(mid, 1)").bind({"x": X, "g": G})


SMOOTH = "y ~ Normal(sin(a * x) + cos(a) + tanh(a * x) + expm1(a) + log2(a) + log10(a * x), 2); a ~ Uniform(0.1, 1)"


def test_the_functions_gradients():
    density = Density(hdsl.parse(SMOOTH).bind({"y": [1, 2], "x": [1, 3]}).model.program)
    ahead, behind = density.log_density(np.array([[1e-5], [-1e-5]]))
    assert density.gradient(np.zeros((1, 1))).item() == pytest.approx((ahead - behind) / 2e-5)


@pytest.mark.parametrize("backend", ["native", pytest.param("jags", marks=pytest.mark.engines)])
def test_a_fit_through_the_functions(backend):
    text = f"{SMOOTH}; k ~ Normal(floor(b) + ceil(b * x) + round(b), 3); b ~ Normal(0, 1)"
    x, y = np.array([1, 3]), np.array([1, 2])
    found = hdsl.parse(text).fit({"y": y, "x": x, "k": y}, backend=backend, seed=1, ess=1000).summary()
    a, b = np.linspace(0.1, 1, 2000)[:, None], np.linspace(-5, 5, 20000)[:, None]
    smooth = np.sin(a * x) + np.cos(a) + np.tanh(a * x) + np.expm1(a) + np.log2(a) + np.log10(a * x)
    steps = stats.norm.logpdf(y, np.floor(b) + np.ceil(b * x) + np.round(b), 3) - b**2 / 4
    for name, grid, terms in (("a", a, stats.norm.logpdf(y, smooth, 2)), ("b", b, steps)):
        mean = special.softmax(terms.sum(axis=1)) @ grid.ravel()
        assert found.loc[name, "mean"] == pytest.approx(mean, abs=0.15 * found.loc[name, "sd"])


LEVELS = ["poor", "fair", "good", "great"]
ANSWERS = ["good", "poor", "fair", "good", None, "poor", "good"]
GRADE = 'grade = ordered(answer, ["poor", "fair", "good", "great"])'


def test_an_order_is_that_of_results_and_of_a_formulas_reference():
    table = {"answer": ANSWERS[:4], "x": X[:4]}
    names = hdsl.parse(f"{GRADE}; x ~ Normal(u[grade], 1); u[grade] ~ Normal(0, 9)").fit(table, seed=1).summary().index
    assert names.tolist() == ["u[poor]", "u[fair]", "u[good]"]
    text = f"{GRADE}; X = terms(grade); x ~ Normal(X @ b, 1); b[X] ~ Normal(0, 9)"
    assert hdsl.parse(text).fit(table, seed=1).summary().index.tolist() == ["b[grade=fair]", "b[grade=good]"]


def test_ordered_labels_compare_by_their_order():
    found = values(f'(grade >= "fair") + 2 * ("good" > grade) + 4 * (grade == "poor"); {GRADE}', answer=ANSWERS)
    assert np.array_equal(found, [1, 6, 3, 1, np.nan, 6, 1], equal_nan=True)


@pytest.mark.parametrize(
    ("line", "table"),
    [
        (GRADE, {"answer": ANSWERS, "x": X / 1000}),
        ("", pd.DataFrame({"grade": pd.Categorical(ANSWERS, LEVELS, ordered=True), "x": X / 1000})),
        ("", pl.DataFrame({"grade": pl.Series(ANSWERS, dtype=pl.Enum(LEVELS)), "x": X / 1000})),
    ],
    ids=["listed", "pandas", "polars"],
)
def test_an_ordinal_response_of_text(line, table, tmp_path):
    model = hdsl.parse(f"{line}\ngrade ~ OrderedLogistic(b * x, cuts); b, cuts ~ Normal(0, 2)")
    model.fit(table, seed=1).save(tmp_path / "fit.nc")
    fit = hdsl.load_fit(tmp_path / "fit.nc")
    assert fit.summary().index.tolist() == ["b", "cuts[poor]", "cuts[fair]", "cuts[good]"]
    assert evaluate(fit.posterior.binding.model.responses[0].value)[:4].tolist() == [3, 1, 2, 3]
    assert fit.ppc('mean(grade == "good")').observed.item() == 0.5
    assert 1 < fit.predict({"x": 0})["mean"].item() < 4
    simulated = model.simulate(table, seed=1)
    assert set(simulated["answer" if line else "grade"]) <= set(LEVELS)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            'grade = ordered(answer, ["poor", "Good", "fair"])',
            "answer is 'good', which is not among.*if it means 'Good'",
        ),
        ('grade = ordered(answer, ["poor", "poor"])', "'poor' is listed twice"),
        (f"{GRADE}; answer ~ OrderedProbit(0, c); c ~ Normal(0, 1)", "the labels of answer have no order"),
        ('grade = ordered(answer, "poor")', "needs a list"),
        (f"{GRADE}; w = x; w ~ Normal(grade, exp(u[grade]))", "gives labels, and a number is needed"),
        (f'{GRADE}; w = x; w ~ Normal(grade > "far", exp(u[grade]))', "grade has no label 'far'"),
    ],
)
def test_a_bad_order_is_refused(text, words):
    with pytest.raises(hdsl.HdslError, match=f"(?s){words}"):
        hdsl.parse(f"{text}; x ~ Normal(u[grade], 1); u[grade] ~ Normal(0, 1)").bind(
            {"answer": ANSWERS[:4], "x": X[:4]}
        )


DATES = pd.to_datetime(["2024-02-29", "1969-12-31", "2023-03-04", None])


@pytest.mark.parametrize(
    "form",
    [None, "%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%b-%Y", "%B %d, %Y", "%Y-%m-%dT%H:%M:%SZ"],
)
def test_the_parts_of_dates(form):
    column = DATES if form is None else [*DATES[:3].strftime(form), None]
    wanted = {
        "days": (DATES - pd.Timestamp(0)).days,
        "year": DATES.year,
        "month": DATES.month,
        "weekday": DATES.day_of_week + 1,
    }
    for name, parts in wanted.items():
        assert np.array_equal(values(f"{name}(d)", d=column), parts, equal_nan=True)


def test_times_of_day_and_quoted_dates():
    column = ["2024-03-04 18:00", "2024-03-04T23:00:00-07:00", "4 Mar 2024 6:00 PM"]
    assert values('days(d) - days("2024-03-04")', d=column).tolist() == [0.75, 1.25, 0.75]
    assert values('weekday(d) + 10 * (d >= "2024-03-05")', d=column).tolist() == [1, 11, 1]


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (["03/04/2024", "05/06/2024"], "'03/04/2024' in column 'd' could have the day or the month first"),
        (["13/04/2024", "04/13/2024"], "has the month first, but '13/04/2024'"),
        (["2024-01-01", "2023-02-29"], "'2023-02-29' in column 'd' is not a date"),
        (["13/04/24"], "is not a date"),
        ([45000], "is not a date"),
    ],
)
def test_a_doubtful_date_is_refused(cells, words):
    with pytest.raises(hdsl.DataError, match=words):
        values("month(d)", d=cells)


def test_new_rows_are_read_as_the_fitted_dates_were(tmp_path):
    model = hdsl.parse("y ~ Normal(b * month(d), 0.001); b ~ Normal(0, 9)")
    model.fit({"d": ["25/01/2024", "03/02/2024"], "y": [1, 2]}, seed=1).save(tmp_path / "fit.nc")
    fit, rows = hdsl.load_fit(tmp_path / "fit.nc"), {"d": ["03/04/2024", "2024-07-01"]}
    for found in (fit.predict(rows), fit.average(at=rows)):
        assert found["mean"].tolist() == pytest.approx([4, 7], abs=0.01)


@pytest.mark.parametrize("frequency", ["D", "W", "MS", "ME", "QE", "YS", "15min"])
def test_dates_are_the_time_of_a_lag(frequency):
    times, y = pd.date_range("2023-01-01", periods=16, freq=frequency), np.sin(np.arange(14.0))
    table = pd.DataFrame({"t": times[:14], "y": y}).drop(5).sample(frac=1, random_state=0)
    model = hdsl.parse("y ~ Normal(r * lag(y, t), 1); r ~ Normal(0, 1)")
    assert "Observed: y ~ Normal, 11 values, 2 taken as given for lag" in model.check(table)
    assert pd.to_datetime(model.fit(table, seed=1).predict(ahead=2)["t"], format="mixed").tolist() == [*times[14:]]
