"""The `format_*.nc` files must never be made again: they stand for the files that users hold.

`format_1.nc` has `log(y) ~ Normal(a[g] + b * scale(x), sigma)` on invented rows, with a `where`, an overridden
constant, a group-level table, a missing response, a derived value and a `new` line. The other two of format 1 hold what
is now read otherwise or refused. `hdsl.load_fit(...).model` shows each.
"""

import json
import pickle
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from scipy import special, stats
from support.posteriors import ROOT, SPECS

import hdsl
from hdsl.analysis.refits import Recipe
from hdsl.semantics.saved import FORMAT, fitted_under

GOLDEN = Path(__file__).with_name("format_1.nc")


def test_a_format_1_file_keeps_its_meaning():
    fit, raw = hdsl.load_fit(GOLDEN), xr.load_dataset(GOLDEN, group="posterior")
    assert json.loads(xr.load_dataset(GOLDEN, group="hdsl").attrs["record"])["format"] == 1
    assert fit.converged and all(np.allclose(fit[name], raw[name]) for name in raw.data_vars)
    x = np.tile([1, 2, 3, 4], 3)
    mean = np.exp(raw.a.sel(g="Köln") + raw.b * (9 - x.mean()) / x.std(ddof=1) + raw.sigma**2 / 2)
    assert np.allclose(fit.predict({"g": "Köln", "x": 9}, expected=True, draws=True)[..., 0], mean)
    assert fit.ask("k")["median"].item() == 0.3 and fit.predict().row.tolist() == ["6"]


def opened(name, tmp_path):
    """The fit as it is opened, saved again, and copied."""
    fit = hdsl.load_fit(GOLDEN.with_name(name))
    fit.save(tmp_path / "again.nc")
    return fit, hdsl.load_fit(tmp_path / "again.nc"), pickle.loads(pickle.dumps(fit))


def test_format_1_keeps_its_readings_of_censoring_text_and_single_precision(tmp_path):
    k, y = np.array([0, 1, 3, 3, 2, 1]), np.array([0, 1.2, 2.1, 0, 0.7, 1.5])
    for fit in opened("format_1_readings.nc", tmp_path):
        found = fit.to_arviz(log_likelihood=True)["log_likelihood"]
        counts = stats.poisson(fit["r"].values[..., None])
        reals = stats.norm(fit["b"].values[..., None] * [1, 0, 0, 1, 0, 0] + 1)
        assert np.allclose(found["k"], np.where(k >= 3, counts.logsf(k), counts.logpmf(k)))
        assert np.allclose(found["y"], np.where(y <= 0, reals.logsf(y), reals.logpdf(y)))


def test_format_1_keeps_the_gaps_in_an_ordinal_scale(tmp_path):
    for fit in opened("format_1_ordinal.nc", tmp_path):
        lowest = fit.to_arviz(log_likelihood=True)["log_likelihood"]["r"][..., 0]
        assert fit["cuts"].shape[-1] == 8 and np.allclose(lowest, special.log_expit(fit["cuts"][..., 0]))


def test_damage_that_would_hang_the_reader_of_a_format_1_file_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("hdsl.results.sealing.TRIAL_SECONDS", 0.5)
    whole = bytearray(GOLDEN.with_name("format_1_readings.nc").read_bytes())
    whole[whole.index(b"GCOL") + 16 : whole.index(b"GCOL") + 32] = bytes(16)  # a heap entry with no length
    (tmp_path / "fit.nc").write_bytes(whole)
    with pytest.raises(hdsl.UsageError, match="damaged"):
        hdsl.load_fit(tmp_path / "fit.nc")


def test_a_new_table_is_read_by_the_rules_of_today():
    model = hdsl.load_fit(GOLDEN.with_name("format_1_ordinal.nc")).model
    assert fitted_under(model.bind().spec.source) == 1
    assert fitted_under(model.bind({"r": [1, 2, 3], "x": [0, 1, 2]}).spec.source) == FORMAT


def test_a_format_2_file_keeps_its_meaning(tmp_path):
    raw, x = xr.load_dataset(GOLDEN.with_name("format_2.nc"), group="posterior"), np.arange(1, 7)
    for fit in opened("format_2.nc", tmp_path):
        mean = np.exp(raw.a.sel(g="Bonn") + raw.b * (4 - x.mean()) / x.std(ddof=1))
        assert np.allclose(fit.predict(expected=True, draws=True).sel(prediction=1), mean)


def test_a_fit_stays_under_the_rules_of_its_format(gallery, tmp_path):
    for fit, rules in ((hdsl.load_fit(GOLDEN), 1), (gallery("ar1"), FORMAT)):
        fit.save(tmp_path / "again.nc")
        binding = hdsl.load_fit(tmp_path / "again.nc").posterior.binding
        assert fitted_under(binding.scope.spec.source) == rules
        assert fitted_under(Recipe.of(binding).spec().source) == rules


@pytest.mark.parametrize(
    "command",
    [
        "ask fit.nc 'P(a > 1)' tau",
        "rank fit.nc a --pairwise",
        "pooling fit.nc a",
        "predict fit.nc --at g=Bonn --at x=2 --at u=1 --new-levels",
        "predict fit.nc --as-draws",
        "simulate fit.nc --set b=1 --seed 1",
        "ppc fit.nc --by g",
        "ppc fit.nc --prior",
        "loo fit.nc",
        "loo fit.nc --leave-out g",
        "calibrate fit.nc --simulations 2 --seed 1",
    ],
)
def test_a_saved_fit_answers_alone_in_a_folder(cli, tmp_path, monkeypatch, command):
    shutil.copy(GOLDEN, tmp_path / "fit.nc")
    monkeypatch.chdir(tmp_path)
    status, out, err = cli(*shlex.split(command), "--format", "json")
    assert status == (3 if command.startswith("calibrate") else 0), err
    assert json.loads(out)


def test_a_reloaded_fit_gives_the_same_answers(gallery, tmp_path):
    gallery("ar1").save(tmp_path / "fit.nc")
    for question in (lambda fit: fit.predict(ahead=3), lambda fit: fit.ppc(), lambda fit: fit.loo().table):
        assert question(hdsl.load_fit(tmp_path / "fit.nc")).equals(question(gallery("ar1")))


@pytest.mark.engines
def test_the_examples_in_the_manual_run(cli, tmp_path, monkeypatch):
    shutil.copytree(SPECS, tmp_path / "specs")
    monkeypatch.chdir(tmp_path)
    blocks, names = (ROOT / "docs" / "questions.md").read_text(encoding="utf-8").split("```")[1::2], {}
    assert len(blocks) > 5
    for kind, _, text in (block.partition("\n") for block in blocks):
        if kind == "python":
            exec(text, names)
        for line in text.splitlines() if kind == "sh" else ():
            status, _, err = cli(*shlex.split(line, comments=True)[1:], "--seed", 1)
            assert status == 0, f"{line}\n{err}"
