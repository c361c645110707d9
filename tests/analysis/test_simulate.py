import io

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support.posteriors import SPECS

import hdsl
from hdsl.distributions import FAMILIES, Law
from hdsl.expr import Const
from hdsl.simulation import draw_from


def test_the_kidney_exercise_recovers_its_values(cli):
    status, out, _ = cli("simulate", SPECS / "kidney.hm", "--set", "alpha=27", "--set", "beta=58000", "--seed", 1)
    model = hdsl.load(SPECS / "kidney.hm")
    found = model.fit(pd.read_csv(io.StringIO(out)), seed=1).summary(interval=0.99)
    assert status == 0 and found.lower.alpha < 27 < found.upper.alpha and found.lower.beta < 58000 < found.upper.beta
    counties = {"County": np.arange(2000), "Population": np.full(2000, 500_000)}
    found = model.fit(model.simulate(counties, set={"alpha": 27, "beta": 58000}, seed=1), seed=1).summary()["median"]
    assert found.alpha == pytest.approx(27, rel=0.12) and found.beta == pytest.approx(58000, rel=0.12)


def test_values_are_set_on_the_scale_of_the_name_and_by_label():
    spec = "log(y) ~ Normal(a[g], s); a[g] ~ Normal(k, 1); 1/s^2 ~ Gamma(1, 1); k = 0"
    table = hdsl.parse(spec).simulate({"g": ["01", "02"] * 2000}, set={"s": 0.5, "a[01]": 3, "k": 40}, seed=1)
    assert stats.kstest(np.log(table.y[table.g == "01"]), stats.norm(3, 0.5).cdf).pvalue > 1e-3
    assert table.attrs["truth"]["s"] == pytest.approx(0.5) and 35 < table.attrs["truth"]["a[02]"] < 45


def test_a_response_reads_the_simulated_values_of_another():
    spec = "y ~ Normal(b * x, 0.001); x ~ Normal(m, 1); b, m ~ Normal(0, 5)"
    table = hdsl.parse(spec).simulate({"x": [50.0] * 99}, set={"b": 2, "m": 0}, seed=1)
    assert np.allclose(table.y, 2 * table.x, atol=0.01) and abs(table.x.mean()) < 0.5


def test_a_series_grows_from_its_first_value():
    model = hdsl.parse("y ~ Normal(b * lag(y, t), 0.0001); b ~ Normal(0, 5)")
    table = model.simulate({"t": [4, 3, 2, 1], "y": [None, None, 77, 1]}, set={"b": 2}, seed=1)
    assert np.allclose(table.y, [8, 4, 2, 1], atol=0.01)
    with pytest.raises(hdsl.DataError, match="first value"):
        model.simulate({"t": [1, 2]})


def test_censored_rows_keep_their_limits():
    model = hdsl.parse("t ~ Exponential(r, censored=status == 0); r ~ Gamma(1, 1)")
    table = model.simulate({"t": np.ones(3000), "status": [1] + [0] * 2999}, set={"r": 1}, seed=1)[1:]
    assert np.array_equal(table.status == 0, table.t == 1) and table.t.max() == 1
    assert (table.status == 0).mean() == pytest.approx(np.exp(-1), abs=0.04)


def test_no_table_is_needed_without_predictors_and_a_seed_repeats():
    model = hdsl.parse("y ~ Poisson(r); r ~ Gamma(50, 1)")
    first, again, other = (model.simulate(rows=20, seed=seed) for seed in (1, 1, 2))
    assert len(first) == 20 and first.equals(again) and not first.equals(other)


@pytest.mark.parametrize("name", ["two_tables", "football", "sleepstudy", "ordinal", "radon", "cbpp", "missing_x"])
def test_a_simulated_table_suits_its_spec(name):
    model = hdsl.load(SPECS / f"{name}.hm")
    found = model.simulate(seed=3)
    inputs = {"tables": found} if isinstance(found, dict) else {"table": found}
    assert len(model.bind(**inputs).model.responses) == len(model.bind().model.responses)


@pytest.mark.parametrize(
    ("spec", "settings", "words"),
    [
        ("y ~ Normal(m, 1); m ~ Flat()", {}, "--set"),
        ("y ~ Normal(0, s); s ~ HalfNormal(1)", {"s": -1}, "cannot be -1"),
        ("y ~ Normal(0, s); s ~ HalfNormal(1)", {"y": 1}, "response"),
        ("y ~ Normal(0, s); s ~ HalfNormal(1)", {"z": 1}, "cannot be set"),
        ("y ~ Normal(a[g], 1); g ~ Poisson(r); a[g], r ~ HalfNormal(1)", {}, "grouping"),
    ],
)
def test_refusals(spec, settings, words):
    with pytest.raises(hdsl.HdslError, match=words):
        hdsl.parse(spec).simulate({"g": [1, 2]}, set=settings)


def test_simulated_data_never_replace_a_file(cli, tmp_path):
    (target := tmp_path / "real.csv").write_text("precious")
    assert cli("simulate", SPECS / "kidney.hm", "--out", target)[0] == 2 and target.read_text() == "precious"


@pytest.mark.parametrize(
    ("name", "args", "lower", "upper", "reference"),
    [
        ("Normal", (0, 1), 9, None, stats.norm()),
        ("Normal", (0, 1), None, -12, stats.norm()),
        ("Normal", (3, 2), 3.001, 3.002, stats.norm(3, 2)),
        ("Cauchy", (0, 1), 500, None, stats.cauchy()),
        ("StudentT", (4, 0, 1), -40, -20, stats.t(4)),
        ("Gamma", (3, 2), 15, None, stats.gamma(3, scale=0.5)),
        ("Gamma", (3, 2), None, 1e-4, stats.gamma(3, scale=0.5)),
        ("Beta", (2, 9), 0.9, None, stats.beta(2, 9)),
        ("LogNormal", (0, 1), None, 0.01, stats.lognorm(1)),
        ("Weibull", (2, 1), 4, 5, stats.weibull_min(2)),
        ("Uniform", (0, 100), 3, 4, stats.uniform(0, 100)),
        ("Poisson", (0.01,), 1, None, stats.poisson(0.01)),
        ("Poisson", (30,), None, 6, stats.poisson(30)),
        ("Poisson", (2,), 10, 12, stats.poisson(2)),
        ("NegBinomial", (2, 3), 20, None, stats.nbinom(3, 0.6)),
        ("Binomial", (20, 0.2), 14, None, stats.binom(20, 0.2)),
        ("BetaBinomial", (20, 2, 12), 14, None, stats.betabinom(20, 2, 12)),
    ],
)
def test_draws_far_in_a_tail_follow_scipy(name, args, lower, upper, reference):
    ends = [None if end is None else Const(end) for end in (lower, upper)]
    law, rng = Law(FAMILIES[name], tuple(map(Const, args)), *ends), np.random.default_rng(0)
    values = draw_from(law, [np.asarray(part.value) for part in law.exprs], (1, 3000), rng)[0]
    step = law.family.discrete
    low, high = -np.inf if lower is None else lower - step, np.inf if upper is None else upper
    tail = reference.cdf if reference.cdf(high) < 0.5 else reference.sf
    jittered = tail(values) + rng.random(3000) * (tail(values - step) - tail(values))
    assert stats.kstest((jittered - tail(low)) / (tail(high) - tail(low)), "uniform").pvalue > 1e-3
