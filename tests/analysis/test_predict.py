import json
import re
import tracemalloc

import numpy as np
import pytest
from scipy import stats
from support.posteriors import REFERENCES, SPECS, assert_share

import hdsl

NESTED = "y ~ Normal(a[c], 0.5); a[c] ~ Normal(b[g], 1); b[g] ~ Normal(m, 2); m ~ Normal(0, 5)"
CLASSES = {"g": list("AABB"), "c": list("pqrs"), "y": [1.0, 2, 7, 9]}


def fitted(spec, table, **options):
    return hdsl.parse(spec).fit(table, seed=1, **options)


def flat(values):
    return values.values.reshape(-1, *values.shape[2:])


def test_fire_calls_match_the_reference(gallery):
    fit = gallery("fire_calls", 4000)
    row = {"Zip": 19066, "Calls": 50}
    draws, answers = fit.predict(row, draws=True).values[..., 0], REFERENCES["fire_calls"]["answers"]
    for text, value in answers.items():
        if most := re.search(r"P\(Fires <= (\d)\)", text):
            assert_share(draws, int(most[1]), value, REFERENCES["fire_calls"]["reference_ess"], text)
        else:
            share = float(text.split()[1])
            assert (draws < value).mean() - 0.03 < share < (draws <= value).mean() + 0.03
    assert fit.predict(row)["median"].item() == 2


def test_two_steps_ahead_match_the_reference(gallery):
    fit = gallery("ar1", 4000)
    draws = fit.predict(ahead=2, draws=True).values[..., 1]
    for text, value in REFERENCES["ar1"]["answers"].items():
        assert_share(draws, value, float(text.split()[1]), what=text)
    assert fit.predict(ahead=2).t.tolist() == [81, 82]


def test_each_series_steps_ahead_from_its_own_end_and_two_lags_chain():
    table = {
        "g": list("aaaabbbbb"),
        "t": [0.1, 0.2, 0.3, 0.4, 0.1, 0.2, 0.3, 0.4, 0.5],
        "y": [1, 1, 2, 3, 2, 2, 4, 6, 10],
    }
    spec = "y ~ Normal(b * (lag(y, t, by=g) + lag(lag(y, t, by=g), t, by=g)), 0.001); b ~ Normal(0, 5)"
    found = fitted(spec, table).predict(ahead=3)
    assert found.t.tolist() == [0.5, 0.6, 0.7, 0.6, 0.7, 0.8] and found.g.tolist() == list("aaabbb")
    assert np.allclose(found["median"], [5, 8, 13, 16, 26, 42], atol=0.05)


def test_lags_read_given_values_and_refuse_gaps():
    fit = fitted("y ~ Normal(b * lag(y, t), 0.001); b ~ Normal(0, 5)", {"t": [1, 2, 3], "y": [1, 2, 4]})
    assert np.allclose(fit.predict({"t": [5, 4], "y": [None, 100]})["median"], [200, 8], atol=0.1)
    with pytest.raises(hdsl.DataError, match="no earlier value"):
        fit.predict({"t": 9})
    by_row = fitted("y ~ Normal(b * lag(y, row), 0.001); b ~ Normal(0, 5)", {"y": [1, 2, 4]})
    assert np.allclose(by_row.predict(ahead=2)["median"], [8, 16], atol=0.05)


def test_aggregates_of_the_data_and_of_unknowns_are_the_fits():
    spec = "y ~ Normal(a[g] - mean(a) + b * scale(x), 0.01); a[g], b ~ Normal(0, 50)"
    fit = fitted(spec, {"g": list("aabb"), "x": [1, 3, 1, 3], "y": [-6, -4, 4, 6]})
    found = fit.predict({"g": ["b", "new"], "x": [10, 2]}, new_levels=True)
    assert found["median"][0] == pytest.approx(13, abs=0.05) and found.sd[0] < 0.1


def test_unseen_levels_are_fresh_in_each_draw_and_shared_by_their_rows_at_every_depth():
    fit = fitted(NESTED, CLASSES, ess=8000)
    rows = {"g": ["N", "N", "N", "M", "A", None], "c": ["x", "x", "y", "z", "w", "p"]}
    means = flat(fit.predict(rows, new_levels=True, expected=True, draws=True))
    assert np.array_equal(means[:, 0], means[:, 1]) and np.array_equal(means[:, 5], flat(fit["a"])[:, 0])
    assert np.allclose(np.cov(means[:, 1:4].T - flat(fit["m"])), [[5, 4, 0], [4, 5, 0], [0, 0, 5]], atol=0.3)
    assert stats.kstest(means[:, 4] - flat(fit["b"])[:, 0], "norm").pvalue > 1e-3


@pytest.mark.parametrize(
    ("rows", "options", "words"),
    [
        ({"c": "pp"}, {}, "did you mean 'p'.*--new-levels"),
        ({"c": "x"}, {"new_levels": True}, "missing"),
        ({"c": "p", "g": "B"}, {}, "varies within"),
        ({"g": "A"}, {}, "c is missing"),
        ({"cc": "p"}, {}, "no column 'cc'"),
        (None, {}, "nothing to predict"),
        (None, {"ahead": 1}, "lag"),
        ({"c": "p"}, {"response": "z"}, "not observed"),
    ],
)
def test_refusals(rows, options, words):
    with pytest.raises(hdsl.HdslError, match=words):
        fitted(NESTED, CLASSES).predict(rows, **options)


def test_a_slip_in_a_compared_label_is_refused(gallery):
    with pytest.raises(hdsl.DataError, match="did you mean 'warm'"):
        gallery("ordinal").predict({"temp": "wram", "contact": "yes", "judge": 1})


def test_constrained_effects_keep_their_fitted_values():
    spec = "y ~ Normal(m + a[g] + b[h], 1); a[g] ~ Normal(0, 2, sum=0); b[h] ~ Normal(0, 3, ref=2); m ~ Normal(0, 9)"
    fit = fitted(spec, {"g": list("ppqq"), "h": [2, 3, 2, 3], "y": [1, 2, 4, 6]})
    means = flat(fit.predict({"g": ["q", "a", "q"], "h": [3, 2, 1]}, new_levels=True, expected=True, draws=True))
    base = flat(fit["m"]) + flat(fit["a"])[:, 1]
    assert np.allclose(means[:, 0], base + flat(fit["b"])[:, 1])
    assert np.std(means[:, 2] - base) == pytest.approx(3, rel=0.1)


def test_a_new_subject_has_correlated_effects(gallery):
    fit = gallery("sleepstudy")
    means = flat(fit.predict({"Subject": "new", "Days": [0, 1]}, new_levels=True, expected=True, draws=True))
    a = (means[:, 0] - flat(fit["mu_a"])) / flat(fit["tau_a"])
    b = (means[:, 1] - means[:, 0] - flat(fit["mu_b"])) / flat(fit["tau_b"])
    r = flat(fit["R"])[:, 0]
    assert min(stats.kstest(z, "norm").pvalue for z in (a, (b - r * a) / np.sqrt(1 - r**2))) > 1e-3


def test_group_level_predictors_come_with_a_new_level(gallery):
    fit = gallery("radon")
    known = fit["a"].county.values[0]
    rows = {"county": ["new", known], "floor": 0, "uranium": [3, None]}
    means = flat(fit.predict(rows, new_levels=True, expected=True, draws=True))
    z = (means[:, 0] - flat(fit["g0"]) - 3 * flat(fit["g1"])) / flat(fit["tau"])
    assert stats.kstest(z, "norm").pvalue > 1e-3 and np.allclose(means[:, 1], flat(fit["a"])[:, 0])
    with pytest.raises(hdsl.DataError, match="uranium is 3"):
        fit.predict({"county": known, "floor": 0, "uranium": 3})
    with pytest.raises(hdsl.HdslError, match="uranium"):
        fit.predict({"county": "new", "floor": 0}, new_levels=True)


def test_missing_responses_and_row_effects():
    spec = "y ~ Normal(m + b * x + e[row], 0.001); e[row] ~ Normal(0, 1); m ~ Normal(10, 0.001); b ~ Normal(1, 0.001)"
    fit = fitted(spec, {"y": [10, None, 12, None], "x": [0, 5, 1, None]})
    found = fit.predict()
    assert found.row.tolist() == ["2", "4"]
    assert found["median"][0] == pytest.approx(15, abs=0.15) and np.isnan(found["median"][1])
    assert fit.predict({"x": 0}).sd.item() == pytest.approx(1, rel=0.1)


def test_a_modelled_predictor_uses_its_posterior_in_the_table_and_its_line_in_new_rows(gallery):
    fit = gallery("missing_x")
    assert np.allclose(fit.predict(response="bmi")["median"], fit.summary("bmi")["median"])
    given, drawn = fit.predict({"clinic": "A", "bmi": [27, None]}).sd
    assert drawn**2 - given**2 == pytest.approx(np.mean((flat(fit["b"]) * flat(fit["s"])) ** 2), rel=0.3)


@pytest.mark.parametrize(
    "line",
    [
        "log(y) ~ Normal(m, 0.5)",
        "log(y) ~ Normal(m, 0.5, upper=1.2)",
        "y ~ Normal(m, 2, lower=0.5, upper=3)",
        "y ~ Gamma(2, m, lower=0.5)",
        "y ~ Poisson(m, lower=1, zero_inflated=0.2)",
        "y ~ Poisson(m, upper=2)",
        "y ~ NegBinomial(m, 3, lower=1)",
        "y ~ Binomial(6, m / 3, lower=1, upper=3)",
        "y ~ BetaBinomial(6, m, 2)",
        "y ~ Weibull(2, m)",
        "y ~ InvGamma(5, m)",
        "y ~ HalfStudentT(6, m)",
        "y ~ HalfNormal(m)",
        "y ~ Exponential(m)",
        "y ~ OrderedLogistic(m, cuts); cuts ~ Normal(0, 1)",
    ],
)
def test_the_expected_value_is_the_mean_of_new_observations(line):
    fit = fitted(f"{line}; m ~ Uniform(1, 1.2)", {"y": [1, 2, 2]}, draws=100)
    new, mean = (fit.predict({"y": [None] * 200}, expected=asked, draws=True).values for asked in (False, True))
    assert abs(new.mean() - mean.mean()) < 4.5 * new.std() / np.sqrt(new.size)


def test_memory_does_not_grow_with_draws_times_rows():
    fit = fitted("y ~ Normal(b * x, 1); b ~ Normal(0, 5)", {"x": [1, 2], "y": [1, 2]}, draws=250)
    fit.predict({"x": 1})
    tracemalloc.start()
    found = fit.predict({"x": np.arange(20_000.0)})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(found) == 20_000 and peak < 1000 * 20_000 * 8 / 4


def test_command(cli, tmp_path):
    (tmp_path / "new.csv").write_text("zip,Calls,note\n19066,50,x\n18054,0,y\n")
    status, out, _ = cli("predict", SPECS / "fire_calls.hm", "--new", tmp_path / "new.csv", "--format", "json")
    assert status == 0 and [row["upper"] > 0 for row in json.loads(out)["predictions"]] == [True, False]
    status, _, err = cli("predict", SPECS / "fire_calls.hm", "--at", "Zip=19066", "--at", "Calls=-5")
    assert status == 2 and "Calls" in err
