import json
import re

import numpy as np
import pytest
from markdown_it import MarkdownIt
from support.posteriors import SPECS

import hdsl
from hdsl.cli import main
from hdsl.reporting.papers import as_latex, as_markdown
from hdsl.results import Grid

LABELS = ["a|b", "*c* _d_ `e`", "<b>&amp;</b>", "[f](http://g.h)", r"\input{x} $y^2$ 5% #1 ~", "back\\", "two\nlines"]


@pytest.fixture(scope="module")
def fit():
    rng = np.random.default_rng(0)
    table = {"y": rng.normal(size=60), "age": rng.normal(size=60), "sex": ["f", "m"] * 30, "g": list("abc") * 20}
    spec = "y ~ Normal(mu, 1); mu = u[g] + X @ b; u[g] ~ Normal(b0, tau); X = terms(age + sex)"
    return hdsl.parse(spec + "; b[X] ~ Normal(0, tau); b0 ~ Normal(0, 1); tau ~ HalfNormal(1)").fit(table, seed=1)


def test_group_effects_come_last(fit):
    assert list(fit.summary().index) == list(fit.draws()) == ["b0", "tau", "b[age]", "b[sex=m]", "u[a]", "u[b]", "u[c]"]


@pytest.mark.parametrize(
    ("patterns", "names"),
    [
        ("b*", ["b0", "b[age]", "b[sex=m]"]),
        ("b", ["b[age]", "b[sex=m]"]),
        ("*sex*", ["b[sex=m]"]),
        (["u[c]", 'u["a"]', "ta?", "u[c]"], ["u[c]", "u[a]", "tau"]),
        ("mu[2]", ["mu[2]"]),
    ],
)
def test_patterns(fit, patterns, names):
    summary, draws = fit.summary(patterns), fit.draws(patterns)
    assert list(summary.index) == list(draws) == names
    assert np.allclose(summary["median"], draws.median())


@pytest.mark.parametrize("pattern", ["c*", "u[ab]", "tua", "["])
def test_a_pattern_must_match(fit, pattern):
    with pytest.raises(hdsl.UsageError, match="nothing called"):
        fit.summary(pattern)


def test_draws_keep_their_chains(fit):
    assert fit.draws().loc[(2, 7), "u[b]"] == fit["u"].sel(chain=2, draw=7, g="b")


@pytest.mark.parametrize(("command", "key"), [("summary", "summary"), ("fitted", "rows"), ("sensitivity", "results")])
def test_commands(fit, command, key, tmp_path, capsys):
    fit.save(path := tmp_path / "fit.nc")
    assert main([command, str(path), "--format", "json"]) == 0
    count = len(json.loads(capsys.readouterr().out)[key])
    assert count == len(getattr(fit, command)())
    for format, others in (("csv", 1), ("markdown", 2), ("latex", 6)):
        assert main([command, str(path), "--format", format]) == 0
        assert len(capsys.readouterr().out.splitlines()) == count + others
    assert main([command, str(SPECS / "hospitals.hm"), "--draws", "30", "--seed", "1"]) == 3


def test_markdown_keeps_text_as_text():
    text = as_markdown(Grid({"<i>": LABELS, "x": np.arange(7.0) - 1}), {})
    cells = [token.children for token in MarkdownIt("commonmark").enable("table").parse(text) if token.type == "inline"]
    assert all(part.type == "text" for cell in cells for part in cell)
    assert ["".join(part.content for part in cell) for cell in cells[::2]] == ["<i>", *LABELS[:-1], r"two\nlines"]


def test_latex_keeps_text_as_text():
    rows = as_latex(Grid({"5%": LABELS, "x": np.array([-1.5, 2e-9, np.nan, np.inf, 0, 1, 2])}), {}).splitlines()
    cells = [row.removesuffix(r" \\").split(" & ") for row in (rows[2], *rows[4:-2])]
    assert [number for _, number in cells[1:5]] == ["$-1.50$", r"$2 \times 10^{-9}$", "--", r"$\infty$"]
    for text, _ in cells:
        assert not set(re.sub(r"\\[#$%&_{}]|\\text[a-z]+\{\}|\{.\}", "", text)) & set("\\#$%&_{}^~[<>|")
