"""`format_1.nc` was saved in format 1 and must never be made again: it stands for the files that users hold.

Its model is `log(y) ~ Normal(a[g] + b * scale(x), sigma)` on invented rows, with a `where`, an overridden constant, a
group-level table, a missing response, a derived value and a `new` line. `hdsl.load_fit(...).model` shows it.
"""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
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


def test_a_fit_stays_under_the_rules_of_its_format(gallery, tmp_path):
    for fit, rules in ((hdsl.load_fit(GOLDEN), 1), (gallery("ar1"), FORMAT)):
        fit.save(tmp_path / "again.nc")
        binding = hdsl.load_fit(tmp_path / "again.nc").posterior.binding
        assert fitted_under(binding.lowering.scope.spec.source) == rules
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
