"""Rounding never decides an answer in silence, and an undefined value is never taken for false."""

import pytest
from scipy import stats

import hdsl
from hdsl.analysis.ask import ask
from hdsl.analysis.rank import rank

SPEC = """
    y ~ Poisson(r[g]); r[g] ~ Gamma(0.001, 0.001)
    k ~ Binomial(5, p[g]); p[g] ~ Beta(0.01, 0.01)
    x ~ Normal(m + b[g], 1); m ~ Normal(0, 1); b[g] ~ Normal(0, 1, ref="a")
    new u[g] ~ Normal(-900, 1); new n[g] ~ Poisson(1)
    tiny[g] = exp(u[g]); sure[g] = inv_logit(-u[g]); positive = log(m) > 0
"""


@pytest.fixture(scope="module")
def draws():
    return hdsl.parse(SPEC).fit({"g": ["a", "b"], "y": [0, 0], "k": [5, 5], "x": [0, 0]}, seed=1).posterior.draws


@pytest.mark.parametrize(
    ("condition", "chance"),
    [
        ('r["a"] > r["b"]', 0.5),
        ('r["a"] == min(r)', 0.5),
        ('r["a"] > 0', 1),
        ('r["a"] < 1e-100', stats.gamma.cdf(1e-100, 0.001, scale=1 / 1.001)),
        ('rank(r)["a"] == 1', 0.5),
        ('tiny["a"] > tiny["b"]', 0.5),
        ('tiny["a"] == max(tiny)', 0.5),
        ('tiny["a"] > 0 and sure["a"] < 1', 1),
        ('log(tiny["a"]) < -900', 0.5),
        ('logit(sure["a"]) > 900', 0.5),
        ('rank(sure)["a"] == 2', 0.5),
        ('p["a"] > 0.5', 1),
        ('b["a"] == 0', 1),
        ('m + b["a"] == m', 1),
        ("max(m, 0) == max(2 * m, 0)", 0.5),
        ('n["a"] == n["b"]', (stats.poisson.pmf(range(20), 1) ** 2).sum()),
        ("if_else(m > 0, log(m), 0) < 9", 1),
    ],
)
def test_answers_that_are_right(draws, condition, chance):
    answer = ask(draws, f"P({condition})")
    assert answer.columns["probability"][0] == pytest.approx(chance, abs=0.05)
    assert not answer.doubts


@pytest.mark.parametrize(
    "question",
    [
        'P(p["a"] > p["b"])',
        'P(p["a"] == max(p))',
        'P(rank(p)["a"] == 1)',
        'P(logit(p["a"]) > 50)',
        'P(r["a"] > 2 * r["b"])',
        'P(1 + r["a"] > 1 + r["b"])',
        'P(log(r["a"]) < -1000)',
        'P(2 * tiny["a"] > tiny["b"])',
        'log(r["a"])',
    ],
)
def test_answers_that_rounding_decides_say_so(draws, question):
    assert "rounding decides" in ask(draws, question).doubts[0]


@pytest.mark.parametrize("name", ["r", "tiny", "sure", "n", "b", "max(b, 0)", "p", "1 - exp(-r)"])
def test_a_ranking_is_right_or_says_so(draws, name):
    found = rank(draws, name)
    assert bool(found.doubts) == (name in ("p", "1 - exp(-r)"))
    if name in ("r", "tiny", "sure"):
        assert found.pairwise()[[0, 1], [1, 0]] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    "question",
    [
        "P(not (log(m) > 0))",
        "P(m > 9 or sqrt(m) > 1)",
        "P(if_else(log(m) > 0, 1, 2) > 1)",
        "P(max(log(m), 0) > 1)",
        "P(sum(log(m + b) > 0) > 1)",
        "P(rank(log(m + b)) == 1)",
        "P(positive)",
        "positive",
        "1^log(m)",
    ],
)
def test_an_undefined_part_is_an_error(draws, question):
    with pytest.raises(hdsl.SpecError, match="not a number"):
        ask(draws, question)


def test_an_undefined_part_cannot_be_ranked(draws):
    with pytest.raises(hdsl.SpecError, match="not a number"):
        rank(draws, "b + positive")
