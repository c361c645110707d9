"""Fits with more levels than are held, against closed forms and against their own draws."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from scipy import stats

import hdsl
from hdsl import threads
from hdsl.cli import main
from hdsl.results import conditionals
from hdsl.simulation import Reader, reader

LEVELS = reader.MOST_LEVELS + 50
SOME = np.arange(0, LEVELS, 67)
SPECS = {
    "beta": "y ~ Binomial(n, p[g])\np[g] ~ Beta(mu * eta, (1 - mu) * eta)\nmu ~ Beta(1, 1)\neta ~ LogNormal(3, 1)",
    "gamma": "c ~ Poisson(e * p[g])\np[g] ~ Gamma(shape=a, rate=b)\na ~ LogNormal(0, 1); b ~ LogNormal(0, 1)",
    "normal": "z ~ Normal(p[g], e)\np[g] ~ Normal(mu, tau)\nmu ~ Normal(0, 5); tau ~ HalfNormal(5)",
    # With no spread between the groups, each posterior is a wide mixture of scales and far from Normal.
    "alike": "noise ~ Normal(p[g], 1)\np[g] ~ Normal(0, tau)\ntau ~ HalfNormal(0.02)",
    "nested": "z ~ Normal(p[g], e)\np[g] ~ Normal(m[s], 1)\nm[s] ~ Normal(0, tau)\ntau ~ HalfNormal(1)",
}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(1)
    n, e = rng.integers(1, 30, LEVELS), rng.integers(1, 6, LEVELS) / 2
    columns = {"y": rng.binomial(n, rng.beta(2, 8, LEVELS)), "c": rng.poisson(e * rng.gamma(0.7, 2, LEVELS))}
    columns |= {"z": rng.normal(0, np.hypot(1.5, e)).round(1), "noise": rng.normal(size=LEVELS).round(1)}
    return pd.DataFrame({"g": np.arange(LEVELS), "s": np.arange(LEVELS) // 100, "n": n, "e": e, **columns})


@pytest.fixture(scope="module")
def fits(table):
    return {name: hdsl.parse(text).fit(table, seed=1) for name, text in SPECS.items()}


def drawn(fit, levels=SOME, name="p"):
    draws = fit.posterior.draws
    return draws.of(draws.quantity(name), levels).reshape(-1, len(levels))


def conditional(name, fit, rows):
    """The textbook law of each level's effect in each draw."""

    def of(name):
        return fit[name].to_numpy().reshape(-1, *(fit[name].shape[2:] or [1]))

    rows = {name: column.to_numpy() for name, column in rows.items()}
    if name == "beta":
        return stats.beta(of("mu") * of("eta") + rows["y"], (1 - of("mu")) * of("eta") + rows["n"] - rows["y"])
    if name == "gamma":
        return stats.gamma(of("a") + rows["c"], scale=1 / (of("b") + rows["e"]))
    value, sd = (rows["noise"], 1) if name == "alike" else (rows["z"], rows["e"])
    mean = of("m")[:, rows["s"]] if name == "nested" else of("mu") if name == "normal" else 0
    tau = 1 if name == "nested" else of("tau")
    precision = 1 / tau**2 + 1 / sd**2
    return stats.norm((mean / tau**2 + value / sd**2) / precision, precision**-0.5)


@pytest.mark.parametrize("name", SPECS)
def test_redraws_follow_the_conditional_law_independently(name, fits, table):
    assert fits[name].converged and "p" not in fits[name].posterior.draws.values
    shares = conditional(name, fits[name], table.iloc[SOME]).cdf(drawn(fits[name]))
    assert stats.kstest(shares.ravel(), "uniform").pvalue > 1e-3
    assert np.abs(np.corrcoef(shares.T) - np.eye(len(SOME))).max() < 5.5 / np.sqrt(len(shares))


@pytest.mark.parametrize("name", SPECS)
def test_the_summary_is_that_of_the_exact_mixture(name, fits, table):
    summary, law = fits[name].summary("p").iloc[SOME], conditional(name, fits[name], table.iloc[SOME])
    limit = 0.004 if name in ("beta", "gamma", "normal") else 0.05  # matched, or else as good as draws
    for column, share in {"lower": 0.05, "median": 0.5, "upper": 0.95}.items():
        assert np.abs(law.cdf(summary[column].to_numpy()).mean(axis=0) - share).max() < limit
    sd = np.sqrt(law.var().mean(axis=0) + law.mean().var(axis=0))
    assert (np.abs(summary["mean"] - law.mean().mean(axis=0)) < 2.5 * limit * sd).all()
    assert (np.abs(summary["sd"] / sd - 1) < 3 * limit).all()


def test_a_wide_mixture_would_be_wrong_if_it_were_matched(fits, table, monkeypatch):
    monkeypatch.setattr(conditionals, "VARIANCE_STRAY", np.inf)
    monkeypatch.setattr(conditionals, "MEAN_STRAY", np.inf)
    law = conditional("alike", fits["alike"], table.iloc[SOME])
    upper = fits["alike"].summary("p", interval=0.5)["upper"].to_numpy()[SOME]
    assert np.abs(law.cdf(upper).mean(axis=0) - 0.75).min() > 0.05


def test_a_level_has_the_same_draws_however_it_is_read(fits, monkeypatch):
    fit, draws = fits["beta"], fits["beta"].posterior.draws
    together, p = drawn(fit), draws.quantity("p")
    monkeypatch.setattr(threads, "_quota", lambda: 1)
    assert np.array_equal(drawn(fit), together)
    assert np.array_equal(drawn(fit, SOME[[7, 2, 7]]), together[:, [7, 2, 7]])
    thinned = Reader(draws, 100)
    assert np.array_equal(thinned.at(p.expr, p.dim, SOME), together[thinned.chosen])
    answer = fit.ask('P(p["67"] > p["134"])')["probability"].item()
    assert answer == (together[:, 1] > together[:, 2]).mean()
    predicted = fit.predict({"g": [134, -1], "n": [10, 10]}, expected=True, draws=True, new_levels=True)
    assert np.array_equal(predicted.to_numpy()[..., 0].ravel(), 10 * together[:, 2])
    assert abs(predicted[..., 1].mean() - 10 * fit["mu"].mean()) < 0.15


def test_aggregates_and_derived_values_see_those_draws(table):
    lines = "\nodds[g] = p[g] / (1 - p[g])\nbest = max(p)\naverage[s] = mean(p[g], by=s)"
    fit = hdsl.parse(SPECS["beta"] + lines).fit(table, seed=2, draws=100)
    p = fit["p"].to_numpy()
    assert np.array_equal(fit["best"], p.max(axis=2))
    assert np.allclose(fit["average"][..., 3], p[..., 300:400].mean(axis=2))
    below = (p / (1 - p) < fit.summary("odds")["median"].to_numpy()).mean(axis=(0, 1))
    assert np.abs(below - 0.5).max() < 0.18
    assert np.allclose(fit.rank("p")["mean_rank"], np.sort(stats.rankdata(p, axis=2).mean(axis=(0, 1))))


@pytest.mark.parametrize("name", ["beta", "nested"])
def test_a_saved_fit_stores_the_laws_and_needs_no_rewrite(name, fits, tmp_path, monkeypatch):
    fits[name].save(tmp_path / "fit.nc")
    assert (tmp_path / "fit.nc").stat().st_size < 4e6
    assert xr.load_datatree(tmp_path / "fit.nc")["posterior"].attrs["left_to_redraw"] == "p"
    monkeypatch.setattr("hdsl.passes.PASSES", ())
    again = hdsl.load_fit(tmp_path / "fit.nc")
    assert np.array_equal(drawn(again), drawn(fits[name]))
    pd.testing.assert_frame_equal(again.summary(), fits[name].summary())


def test_a_fit_with_nothing_but_redraws_is_saved(table, tmp_path):
    fit = hdsl.parse("y ~ Binomial(n, p[g])\np[g] ~ Beta(1, 1)").fit(table, seed=1)
    fit.save(tmp_path / "fit.nc")
    found = hdsl.load_fit(tmp_path / "fit.nc").summary()
    assert np.allclose(found["upper"], stats.beta(1 + table.y, 1 + table.n - table.y).ppf(0.95))


def test_too_many_draws_at_once_are_refused(fits, monkeypatch):
    monkeypatch.setattr(reader, "MOST_VALUES", 10**6)
    with pytest.raises(hdsl.HdslError, match="would take more than"):
        fits["beta"]["p"]


def test_the_terminal_is_brief_and_files_hold_all(table, fits, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("hdsl.reporting.formats.LONG", 100)
    table.to_csv("data.csv", index=False)
    (tmp_path / "model.hm").write_text('data "data.csv"\n' + SPECS["beta"])
    run, expected = ["run", "model.hm", "--seed", "1"], fits["beta"].summary()
    assert main([*run, "--out", "all.parquet"]) == 0
    text = capsys.readouterr().out
    assert len(text.splitlines()) < 40 and "\neta " in text and f"{LEVELS - 20:,} rows are not shown" in text
    assert f" {expected['median'][2:].max():.3f} " in text
    assert main([*run, "--out", "all.csv", "--format", "json"]) == 0
    assert list(json.loads(capsys.readouterr().out)["summary"]) == list(expected.index)
    for found in (pl.read_parquet("all.parquet"), pl.read_csv("all.csv")):
        assert np.allclose(found.drop("name").to_numpy(), expected, equal_nan=True)
    assert main([*run, "--out", "data.csv"]) == 2
    assert pd.read_csv("data.csv").shape == table.shape


def test_a_middling_fit_does_not_depend_on_threads(table, monkeypatch):
    model = hdsl.parse(SPECS["beta"])
    threaded = model.fit(table[:500], seed=3)["p"]
    monkeypatch.setattr(threads, "_quota", lambda: 1)
    assert threaded.equals(model.fit(table[:500], seed=3)["p"])
