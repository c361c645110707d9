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
