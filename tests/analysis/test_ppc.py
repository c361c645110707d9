import json

import numpy as np
import pytest
from scipy import stats

import hdsl

KNOWN = "y ~ Normal(m, 1); m ~ Normal(0, 2)"


def test_tail_probabilities_match_closed_forms():
    fit = hdsl.parse(KNOWN).fit({"y": [1.0, None, 2.0, 6.0]}, seed=1)
    variance = 1 / (3 + 0.25)
    for found, mean, spread in ((fit.ppc(), 9 * variance, variance), (fit.ppc(prior=True), 0, 4)):
        assert found.observed["mean(y)"] == pytest.approx(3)
        assert found.p_above["mean(y)"] == pytest.approx(stats.norm(mean, np.sqrt(spread + 1 / 3)).sf(3), abs=0.05)
        assert found.p_above["sd(y)"] < 0.01


def test_groups_functions_and_discrepancies():
    rng = np.random.default_rng(0)
    table = {"g": ["a", "b"] * 30, "y": rng.normal(size=60) + np.tile([0, 1.5], 30)}
    fit = hdsl.parse(KNOWN).fit(table, seed=1, keep=["g"])
    found = fit.ppc("mean(y)", np.mean, by="g")
    assert np.allclose(found.iloc[:2], found.iloc[2:]) and found.p_above.iloc[1] < 0.01 < found.p_above.iloc[0]
    assert found.observed.iloc[0] == pytest.approx(table["y"][::2].mean())
    assert fit.ppc("sum((y - m)^2)")["median"].item() == pytest.approx(stats.chi2(60).median(), rel=0.04)
    assert fit.ppc("sd(mean(y, by=g))").p_above.item() < 0.01


def test_censoring_is_not_mistaken_for_misfit():
    times = np.random.default_rng(0).exponential(size=400)
    model = hdsl.parse("t ~ Exponential(r, censored=over == 1); r ~ Gamma(1, 1)")
    found = model.fit({"t": np.minimum(times, 1), "over": (times > 1) * 1}, seed=1).ppc()
    assert found.p_above.between(0.02, 0.98).all() and found.observed["max(t)"] > 3


@pytest.mark.parametrize("statistic", ["y", "m", "mean(z)"])
def test_a_statistic_must_sum_up_the_response(statistic):
    with pytest.raises(hdsl.SpecError):
        hdsl.parse(KNOWN).fit({"y": [1, 2]}, seed=1).ppc(statistic)


def test_the_command_names_misfit_and_loads_its_grouping(cli, tmp_path):
    (tmp_path / "m.hm").write_text('data "d.csv"\ny ~ Poisson(r); r ~ Gamma(1, 0.1)')
    (tmp_path / "d.csv").write_text("g,y\n" + "a,0\nb,9\n" * 20)
    status, out, _ = cli("ppc", tmp_path / "m.hm", "--format", "json", "--seed", 1)
    assert status == 0 and {"sd(y)", "mean(y == 0)"} <= set(json.loads(out)["surprising"])
    out = cli("ppc", tmp_path / "m.hm", "--prior", "--by", "g", "--format", "json", "--seed", 1)[1]
    assert json.loads(out)["checks"]["mean(y)[b]"]["p_above"] == pytest.approx(np.exp(-0.9), abs=0.06)
