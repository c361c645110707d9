"""The report's content, notebooks, and the commands."""

import html
import re
import runpy
import shlex
import subprocess
import sys

import numpy as np
import pytest

import hdsl
from hdsl.cli import main

pytestmark = pytest.mark.engines


def words(page):
    return html.unescape(re.sub(r"<[^>]+>", "", page.partition("<body>")[2]))


def test_the_hospitals_report(fitted):
    fit = fitted("hospitals")
    page = fit.report()
    text, chances = words(page), (fit["p"] == fit["p"].max("Hospital")).mean(("chain", "draw"))
    assert len(page.encode()) < 2_000_000
    landmarks = [
        str(fit.verdict),
        f"The likeliest is “{chances.idxmax().item()}”, with a chance of {chances.max().item():.0%}",
        "p[Hospital] ~ Beta(mu * eta",
        "13 rows read",
        "Does the model reproduce the data?",
        "dbin(",
        "parameters {",
        "--seed 1",
    ]
    places = [text.index(landmark) for landmark in landmarks]
    assert places == sorted(places)


@pytest.mark.parametrize(
    "name",
    ["ar1", "birds_pooled", "censored", "football", "missing_x", "ordinal", "radon", "raftery", "tennis_separate"],
)
def test_other_kinds_of_model_have_reports(fitted, name):
    text = words(fitted(name).report())
    assert all(quantity.name in text for quantity in fitted(name).posterior.binding.model.reported)


@pytest.fixture
def undrawn(monkeypatch):
    """Drawing takes most of a report's time, and its words do not need it."""
    monkeypatch.setattr("hdsl.reporting.pages.report.rendered", lambda figure, format: b"")


def answer(page):
    return html.unescape(re.search(r'id="answer">(.*?)<', page)[1])


@pytest.fixture(scope="module")
def trial():
    rng = np.random.default_rng(0)
    patient, month = np.repeat(np.arange(40), 4), np.tile(np.arange(4), 40)
    eta = 0.8 * month * (patient % 2) - 0.5 + rng.normal(size=40)[patient]
    table = {"id": patient, "month": month, "<b>arm": np.array(["control", "<i>drug"])[patient % 2]}
    spec = """X = terms(factor(`<b>arm`, ref="control") * month); well ~ Bernoulli(inv_logit(a + X @ b + s * z[id]))
    z[id] ~ Normal(0, 1); s ~ HalfNormal(2); a ~ Normal(0, 2); b[X] ~ Normal(0, 2)"""
    return hdsl.parse(spec).fit(table | {"well": rng.random(160) < 1 / (1 + np.exp(-eta))}, seed=1, ess=400)


def test_a_trial_leads_with_its_treatment_in_points(trial, undrawn):
    page, (row,) = trial.report(), trial.effect("<b>arm").itertuples()
    median, lower, upper = (round(100 * value) for value in (row.median, row.lower, row.upper))
    said = f"is {median} percentage points higher (90% interval: {lower} to {upper})"
    assert answer(page).startswith(f"With <b>arm “<i>drug” rather than “control”, the chance of well {said}")
    assert re.search(r'alt="(.*?)"', page)[1] == "The chance of well, by &lt;b&gt;arm" and "<i>" not in page
    text = words(page)
    assert text.index("z[id] runs from") > text.index("Estimates\n") and "With id" not in text
    assert "the data's sd(mean(well, by=id)), calibration of well." in text


def test_a_report_can_lead_with_another_effect_or_with_an_average(trial, tmp_path, undrawn):
    assert answer(trial.report(effect="month")).startswith("For each rise of 1 in month")
    (cells := tmp_path / "cells.html").write_text("id,month,<b>arm,people\n1,0,control,3\n2,3,control,1\n")
    rows = {"over": str(cells), "weights": "people"}
    with pytest.raises(hdsl.HdslError):
        trial.report(cells, **rows)
    said = answer(trial.report(**rows, by="month"))
    assert f"weighted by people, the chance of well is {100 * trial.average(**rows)['median'][0]:.0f}%" in said


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("hospitals", "Over its 13 levels, the estimated share of Deaths in Cases"),
        ("kidney", "Over its 10 levels"),  # an exposure is no predictor
        ("birds", "Pooled over its 28 estimates"),
        ("radon", "With floor “1” rather than “0”"),
    ],
)
def test_what_leads_follows_from_the_model(fitted, name, start, undrawn):
    assert answer(fitted(name).report()).startswith(start)


def test_the_checks_of_a_yes_or_no_response_can_fail(undrawn):
    rng = np.random.default_rng(0)
    x, ward = rng.uniform(-2, 2, 600), np.arange(600) % 20
    table = {"x": x, "ward": ward, "y": rng.random(600) < 1 / (1 + np.exp(2 - 1.5 * x**2 - 2 * (ward % 2)))}
    fit = hdsl.parse("y ~ Bernoulli(inv_logit(a + b * x)); a ~ Normal(0, 2); b ~ Normal(2, 0.05)").fit(
        table, seed=1, keep=["ward"]
    )
    text = words(fit.report())
    assert re.search(r"misfits: .*sd\(mean\(y, by=ward\)\), calibration of y", text)
    assert re.search(r"depend on the priors as well as on the data: .*b", text)


def test_a_doubtful_fit_opens_with_the_doubt(untrusted):
    assert "Do not rely on this report" in words(untrusted.report())[:100]
    assert "NOT TO BE TRUSTED" in untrusted._repr_html_()


def test_a_misfit_is_named():
    fit = hdsl.parse("y ~ Poisson(m); m ~ Gamma(1, 0.1)").fit({"y": [0] * 20 + [30] * 20}, seed=1)
    assert re.search(r"The model misfits: .*sd\(y\)", words(fit.report()))


def test_the_reports_command_repeats_the_run(specs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my data.csv").write_text("school;mathscore\n" + "".join(f"{n % 4};{40 + n},5\n" for n in range(20)))
    first = hdsl.load(specs / "schools.hm").fit("my data.csv", set={"nu0": 2.5}, decimal="comma", ess=500)
    first.save("first.nc")
    assert main(["report", "first.nc"]) == 0
    page = (tmp_path / "first.html").read_text(encoding="utf-8")
    command = shlex.split(html.unescape(re.search(r'id="command">(.*?)<', page)[1]))
    assert main([*command[1:], "--out", "second.nc"]) == 0
    assert np.array_equal(hdsl.load_fit("second.nc")["mu"], first["mu"])


def test_notebooks(awkward, fitted):
    for page in (awkward._repr_html_(), hdsl.Model(awkward.posterior.binding.spec)._repr_html_()):
        assert not re.search(r"<(script|img|i>)", page) and "&lt;script&gt;" in page
    assert "522 more rows" in fitted("batting")._repr_html_()
    assert "<svg" in awkward.plot("pairs")._repr_svg_()


@pytest.mark.parametrize(
    ("command", "name", "start"),
    [
        ("graph", "hospitals-graph.svg", b"<?xml"),
        ("graph --format png", "hospitals-graph.png", b"\x89PNG"),
        ("graph --out m.dot", "m.dot", b"digraph"),
        ("graph --out m.tex", "m.tex", b"\\begin{aligned}"),
        ("plot ranks", "hospitals-ranks.png", b"\x89PNG"),
        ("plot pairs mu log(eta) --out m.pdf", "m.pdf", b"%PDF"),
    ],
)
def test_commands_write_one_file(specs, tmp_path, monkeypatch, capsys, command, name, start):
    monkeypatch.chdir(tmp_path)
    verb, *rest = command.split()
    assert main([verb, str(specs / "hospitals.hm"), *rest]) == 0
    assert capsys.readouterr() == (f"{name}\n", "")
    assert [path.name for path in tmp_path.iterdir()] == [name] and (tmp_path / name).read_bytes().startswith(start)


def test_exit_statuses(specs, tmp_path):
    spec, table = str(specs / "hospitals.hm"), tmp_path / "table.csv"
    table.write_text("kept")
    assert main(["report", spec, "--out", str(table)]) == 2 and table.read_text() == "kept"
    assert main(["graph", spec, "--out", str(tmp_path / "absent" / "m.svg")]) == 2
    assert main(["plot", spec, "trace", "--draws", "20", "--out", str(tmp_path / "m.svg")]) == 3
    assert main(["plot", spec, "compare", "--backends", "native", "--out", str(tmp_path / "m.svg")]) == 3


def test_matplotlib_is_imported_late_and_pyplot_never(specs):
    script = (
        "import sys, hdsl.cli; assert hdsl.cli.main(['run', sys.argv[1]]) == 0; assert 'matplotlib' not in sys.modules;"
        "hdsl.load(sys.argv[1]).fit().report(); assert 'matplotlib.pyplot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, specs / "hospitals.hm"], check=True, capture_output=True)


def test_one_command_makes_every_picture_in_the_docs(specs, tmp_path):
    images = specs.parent / "docs" / "images"
    runpy.run_path(str(images / "regenerate.py"))["regenerate"](tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {path.name for path in images.glob("*.png")}
