"""Results keep a frame's index, models and fits can be copied, counts are integers, and zero has no sign."""

import copy
import pickle
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from support.posteriors import SPECS

import hdsl

MEANS = hdsl.parse("y ~ Normal(a[g], 0.1); a[g] ~ Normal(0, 1000); mu[row] = a[g]")
LEVELS = {"east": 2, "west": 7}
INDEXES = {
    "shuffled": pd.Index([5, 0, 3, 1, 4, 2]),
    "filtered": pd.Index([1, 2, 4, 8, 9, 11]),
    "repeated": pd.Index(list("aabbcc"), name="name"),
    "dates": pd.date_range("2025-03-01", periods=6, tz="UTC"),
    "multi": pd.MultiIndex.from_product([["v", "u"], [3, 1, 2]], names=["draw", None]),
}
COPIES = [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]


def frame_with(index):
    return pd.DataFrame({"g": ["east", "west"] * 3, "y": [2, 7, np.nan, 7, 2, np.nan]}, index=index)


@pytest.mark.parametrize("kind", INDEXES)
def test_results_for_rows_keep_the_index(kind):
    frame = frame_with(INDEXES[kind])
    fit, wanted, gaps = MEANS.fit(frame, seed=1), frame.g.map(LEVELS), frame.y.isna().to_numpy()
    for found, rows in (
        (fit.predict(frame)["median"], wanted),
        (fit.predict({"g": frame.g})["median"], wanted),
        (fit.predict(frame, draws=True).mean(["chain", "draw"]).to_series(), wanted),
        (copy.deepcopy(fit).predict()["median"], wanted[gaps]),
        (fit.model.simulate(set={"a[east]": 2, "a[west]": 7}, seed=1).y, wanted),
    ):
        assert found.index.equals(rows.index) and np.allclose(found, rows, atol=0.4)
    assert fit.loo().details.index.equals(frame.index[~gaps])
    assert list(fit["mu"]["index"].values) == list(frame.index)


def test_the_index_follows_a_filter_and_each_response():
    frame = frame_with(INDEXES["shuffled"]).assign(w=[1, 2, 3, 4, 5, 6])
    model = hdsl.parse('data "t.csv" where w > 1\ny ~ Normal(m, 3); w ~ Normal(m, 3); m ~ Normal(0, 9)')
    fit = model.fit(tables={"t.csv": frame}, seed=1)
    assert list(model.simulate(frame).index) == [0, 3, 1, 4, 2] and list(fit.predict().index) == [3, 2]
    assert list(fit.predict(frame).index) == [*frame.index] * 2
    assert list(hdsl.loo([fit, fit]).details.index) == [0, 3, 1, 4, 2, 0, 1, 4] * 2


def test_a_saved_fit_keeps_positions_but_no_names_that_the_spec_does_not_read(tmp_path):
    for index, wanted in ((INDEXES["filtered"], [4, 11]), (pd.Index([f"Person {n}" for n in range(6)]), [0, 1])):
        MEANS.fit(frame_with(index), seed=1).save(tmp_path / "fit.nc")
        assert list(hdsl.load_fit(tmp_path / "fit.nc").predict().index) == wanted
        assert b"Person" not in (tmp_path / "fit.nc").read_bytes()


@pytest.mark.parametrize("duplicate", COPIES)
@pytest.mark.parametrize("name", ["hospitals", "sleepstudy", "missing_x", "ordinal", "radon", "birds_new"])
def test_models_and_fits_survive_copying(name, duplicate):
    model = hdsl.load(SPECS / f"{name}.hm")
    fit = model.fit(seed=1, draws=50)
    assert repr(duplicate(fit)) == repr(fit) and duplicate(fit).ppc().equals(fit.ppc())
    for again in (duplicate(model), duplicate(fit.model)):
        assert again.fit(seed=1, draws=50).summary().equals(fit.summary())


@pytest.mark.parametrize("duplicate", COPIES)
def test_segments_and_findings_survive_copying(duplicate):
    frame = pd.DataFrame({"g": list("aabbc"), "y": [1, 2, 3, 4, None]})
    model = hdsl.parse("y ~ Normal(m, 1); m ~ Normal(0, 3)")
    for result in (model.fit_by("g", frame, seed=1), model.fit(frame, seed=1).loo()):
        assert repr(duplicate(result)) == repr(result) and duplicate(result).table.equals(result.table)


def test_a_fit_with_deferred_draws_travels_to_another_process():
    table = {"g": np.arange(10_100), "k": np.random.default_rng(1).binomial(20, 0.3, 10_100)}
    fit = hdsl.parse("k ~ Binomial(20, p[g]); p[g] ~ Beta(a, 14); a ~ Gamma(2, 0.3)").fit(table, seed=1, draws=50)
    assert fit.posterior.draws.deferred
    script = "import pickle, sys; pickle.dump(pickle.load(sys.stdin.buffer), sys.stdout.buffer)"
    done = subprocess.run([sys.executable, "-c", script], input=pickle.dumps(fit), capture_output=True, check=True)
    assert pickle.loads(done.stdout)["p"].equals(fit["p"])


def test_arviz_gets_counts_as_integers(tmp_path):
    model = hdsl.parse("k ~ Poisson(r + z); y ~ Normal(r, 1); r ~ Gamma(1, 1); z ~ Bernoulli(0.5)")
    fit = model.fit({"k": [2, None, 5], "y": [1, 2, 3]}, seed=1)
    observed, whole = fit.to_arviz()["observed_data"], fit.to_arviz(predictive=True, prior=True)
    assert observed["k"].to_series().to_dict() == {"1": 2, "3": 5} and observed["y"].dtype.kind == "f"
    names = ["observed_data/k", "posterior_predictive/k", "prior_predictive/k", "posterior/z", "prior/z"]
    assert {observed["k"].dtype.kind, *(whole[name].dtype.kind for name in names)} == {"i"}
    fit.save(tmp_path / "fit.nc")
    assert hdsl.load_fit(tmp_path / "fit.nc").ask("z ^ -r").equals(fit.ask("z ^ -r"))


def test_zero_is_never_negative(cli, tmp_path):
    fit = hdsl.parse('y ~ Normal(b[g], 1); b[g] ~ Normal(0, 5, ref="p"); loss[g] = -b[g]').fit(
        {"g": ["p", "q"], "y": [0.3, 4]}, seed=1
    )
    fit.save(saved := tmp_path / "fit.nc")
    shown = [fit.summary().to_csv(), fit.ask("-b").to_csv(), str(fit["loss"].values[0, 0, 0]), fit._repr_html_()]
    for format in ("table", "json", "csv"):
        shown += [cli(*words, "--format", format)[1] for words in (("run", saved), ("rank", saved, "loss"))]
    assert all(shown) and not re.findall(r"(?<![\w.])-0(?:\.0*)?(?![\w.])", "\n".join(shown))
