"""Values and unknowns that read their own lags, against plain loops and closed forms."""

import numpy as np
import pytest
from scipy import stats

import hdsl
from hdsl.density import Density
from hdsl.reporting.diagram.structure import diagram_of

RNG = np.random.default_rng(0)
LENGTHS = {"a": 9, "b": 1, "c": 6}
TABLE = {
    "g": np.repeat(list(LENGTHS), list(LENGTHS.values())),
    "t": np.concatenate([2000 + 5 * np.arange(length) for length in LENGTHS.values()]),
    "y": RNG.normal(size=16).round(2),
}
SHUFFLED = {name: cells[np.random.default_rng(1).permutation(16)] for name, cells in TABLE.items()}
GARCH = """
    y ~ Normal(0, sqrt(v))
    v = exp(a) + exp(b) * lag(y, t, by=g, first=0)^2 + inv_logit(c) * lag(v, t, by=g, first=exp(d))
"""
ARMA = """
    y ~ Normal(m, 1)
    e = y - m
    y1 = lag(y, t, by=g, first=0); e1 = lag(e, t, by=g, first=0)
    m = a * y1 + b * lag(y1, t, by=g, first=0) + c * e1 + d * lag(e1, t, by=g, first=0)
"""
EGARCH = """
    y ~ Normal(0, exp(h / 2))
    shock = lag(y / exp(h / 2), t, by=g, first=0)
    h = a + b * abs(shock) + c * shock + d * lag(h, t, by=g, first=0)
"""
PRIORS = "a, b, c, d ~ Normal(0, 1)"


def garch(ys, a, b, c, d):
    v, before = np.exp(d), 0
    for y in ys:
        v, before = np.exp(a) + np.exp(b) * before**2 + v / (1 + np.exp(-c)), y
        yield 0, np.sqrt(v)


def arma(ys, a, b, c, d):
    past, errors = [0, 0], [0, 0]
    for y in ys:
        yield (m := a * past[-1] + b * past[-2] + c * errors[-1] + d * errors[-2]), 1
        past, errors = [*past, y], [*errors, y - m]


def egarch(ys, a, b, c, d):
    h = shock = 0
    for y in ys:
        h = a + b * abs(shock) + c * shock + d * h
        yield 0, np.exp(h / 2)
        shock = y / np.exp(h / 2)


LOOPS = pytest.mark.parametrize(("text", "loop"), [(GARCH, garch), (ARMA, arma), (EGARCH, egarch)], ids=["v", "e", "h"])


@LOOPS
def test_the_density_and_its_gradient_are_a_plain_loop_s(text, loop):
    def by_loop(point):
        series = [TABLE["y"][TABLE["g"] == name] for name in LENGTHS]
        rows = sum(stats.norm.logpdf(ys, *np.transpose([*loop(ys, *point)])).sum() for ys in series)
        return rows + stats.norm.logpdf(point).sum()

    density, point = Density(hdsl.parse(text + PRIORS).bind(SHUFFLED).model.program), np.array([-0.4, 0.3, 0.2, 0.5])
    value, slopes = density.with_gradient(point[None])
    assert value[0] == pytest.approx(by_loop(point))
    assert slopes[0] == pytest.approx([(by_loop(point + h) - by_loop(point - h)) / 2e-6 for h in 1e-6 * np.eye(4)])


@LOOPS
def test_a_simulation_feeds_its_own_draws_back(text, loop):
    """One seed gives the same standard Normal noise whatever the coefficients, and the loop must find it again."""
    model, noises = hdsl.parse(text + PRIORS), []
    for point in ([-0.4, 0.3, 0.2, 0.5], [0.3, -0.5, -0.6, 0.1]):
        design = {"g": ["a"] * 12, "t": np.arange(12)}
        ys = np.array(model.simulate(design, set=dict(zip("abcd", point, strict=True)), seed=1)["y"])
        means, sds = np.transpose([*loop(ys, *point)])
        noises.append((ys - means) / sds)
    assert noises[0] == pytest.approx(noises[1])


def test_a_forecast_of_a_moving_average_has_its_closed_form():
    fit = hdsl.parse(ARMA + PRIORS).fit(SHUFFLED, seed=1)
    points = np.transpose([fit[name].values.ravel() for name in "abcd"])
    drawn, ys = fit.predict(ahead=2, draws=True).values.reshape(len(points), -1), TABLE["y"][TABLE["g"] == "c"]
    laws = [[*arma([*ys, *later], *point)][-2:] for point, later in zip(points, drawn[:, -2:], strict=True)]
    noise = drawn[:, -2:] - np.array(laws)[..., 0]
    assert np.cov(noise.T) == pytest.approx(np.eye(2), abs=0.12)


def test_an_effect_keeps_earlier_errors_and_carries_on_through_a_stock():
    text = "y ~ Normal(m, 1); stock = x + 0.5 * lag(stock, row, first=0); b ~ Normal(0, 1)"
    text += "; m = b * stock + 0.7 * lag(y - m, row, first=0)"
    fit = hdsl.parse(text).fit({"x": TABLE["y"] ** 2, "y": TABLE["y"]}, seed=1)
    assert fit.effect("x")["mean"].item() == pytest.approx(fit["b"].mean().item() * np.mean(2 - 0.5 ** np.arange(16)))


def test_the_diagram_links_a_state_to_its_first_value_and_to_what_it_indexes():
    text = "k = levels(2); y ~ Normal(mu[z[g, t] + 1], 1); z[g, t] ~ Bernoulli(0.1 + 0.8 * lag(z, t, first=z0))"
    drawn = diagram_of(hdsl.parse(text + "; z0 ~ Bernoulli(0.5); mu[k] ~ Normal(0, 1)").bind(TABLE))
    edges = {tuple(drawn.nodes[at].names[0] for at in edge) for edge in drawn.edges}
    lag = "lag(z, t, first=z0)"
    assert edges == {("mu[k]", "y"), ("z[g, t]", "y"), (lag, "z[g, t]"), ("z0", lag)}


def test_a_state_steps_within_its_other_indices_from_a_first_value_that_is_unknown():
    text = "y ~ Normal(x[g, t], 1); before[g, t] = lag(x, t, first=x0[g]); x[g, t] ~ Normal(0.8 * before, 2)"
    program = hdsl.parse(text + "; x0[g] ~ Normal(0, 1)").bind(SHUFFLED).model.program
    density, x, x0 = Density(program), RNG.normal(size=16), RNG.normal(size=3)
    before = np.roll(x, 1)
    before[[0, 9, 10]] = x0
    expected = stats.norm.logpdf([TABLE["y"], x], [x, 0.8 * before], [[1], [2]]).sum() + stats.norm.logpdf(x0).sum()
    assert density.log_density(density.unconstrain({"x": x[None], "x0": x0[None]}))[0] == pytest.approx(expected)


def test_a_state_may_read_the_lag_of_the_response_in_a_simulation():
    text = "y ~ Normal(x[t], 0.001); x[t] ~ Normal(lag(x, t, first=0) + lag(y, t, first=1), 0.001)"
    assert list(hdsl.parse(text).simulate({"t": range(5)}, seed=1)["y"]) == pytest.approx([1, 2, 4, 8, 16], 0.01)


def test_an_observed_chain_counts_its_moves():
    text = "j, k = levels(sky); sky ~ Categorical(move[lag(sky, row), k]); move[j, k] ~ Dirichlet(1, over=k)"
    fit = hdsl.parse(text).fit({"sky": ["dry"] * 8 + ["wet", "dry", "wet"]}, seed=1)
    assert fit["move"].values[..., 1].mean() == pytest.approx(3 / 11, abs=0.015)
    assert (fit.predict(ahead=1, draws=True).values == 1).mean() == pytest.approx(2 / 3, abs=0.04)


STATE = "y ~ Normal(x[g, t], 1); x[g, t] ~ "
GAP = TABLE | {"t": TABLE["t"] + 5 * (np.arange(16) > 12)}
BLANK = TABLE | {"y": np.where(np.arange(16) == 3, np.nan, TABLE["y"])}


@pytest.mark.parametrize(
    ("text", "table", "words"),
    [
        (STATE + "Normal(lag(x, t), 1)", TABLE, "no value at the start"),
        (STATE + "Normal(lag(x, t, first=0), 1)", GAP, "row 14: .* add a row for each absent time"),
        (STATE + "Normal(lag(x, t, first=x), 1)", TABLE, "cannot be made from that series"),
        (STATE + "Normal(lag(x, t, first=0) - mean(x), 1)", TABLE, "cannot read all of it"),
        (STATE + "Binomial(lag(x, t, first=9), 0.5)", TABLE, "greatest value of x depends on its own lag"),
        (STATE + "Normal(lag(w, t, first=0), 1); w[g, t] ~ Normal(lag(x, t, first=0), 1)", TABLE, "the other's past"),
        (STATE + "Normal(m, 1); m[g, t] = lag(x - m, t, first=0)", TABLE, "m reads its own lag and that of x"),
        (GARCH + PRIORS, GAP, "row 14: .* use a column that numbers them"),
        (ARMA + PRIORS, BLANK, "row 4: .* e has no value here"),
        (ARMA.replace("e1, t, by=g", "e1, row") + PRIORS, TABLE, "step through different series"),
    ],
)
def test_what_cannot_be_followed_is_refused(text, table, words):
    with pytest.raises(hdsl.HdslError, match=f"(?s){words}"):
        hdsl.parse(text).bind(table)


def test_a_new_row_cannot_come_before_its_series():
    fit = hdsl.parse(STATE + "Normal(lag(x, t, first=0), 1)").fit(TABLE, seed=1)
    with pytest.raises(hdsl.DataError, match="before the start of its series"):
        fit.predict({"g": ["a"], "t": [1995]})
