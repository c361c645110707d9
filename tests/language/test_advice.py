"""Advice gets followed, so it must never lead to another model that runs."""

import re

import numpy as np
import pytest
from scipy import stats

import hdsl
from hdsl.errors import closest
from hdsl.expr import evaluate


def refusal(text, **table):
    with pytest.raises(hdsl.HdslError) as caught:
        hdsl.parse(text).bind(table)
    return str(caught.value)


@pytest.mark.parametrize(
    "name",
    ["s", "se", "sin", "sign", "median", "log10", "log1m", "expm1", "sqr", "iprobit", "loglog", "cumsum", "lead"],
)
def test_another_function_is_not_a_slip(name):
    assert "did you mean" not in refusal(f"y ~ Normal({name}(x), 1)")


@pytest.mark.parametrize(
    "name", ["LogLogistic", "Multinomial", "InvNormal", "SkewLogistic", "MvStudentT", "dweibull", "HalfLogistic"]
)
def test_another_distribution_is_not_a_slip(name):
    assert "did you mean" not in refusal(f"y ~ {name}(m, 1)")


@pytest.mark.parametrize(
    ("word", "known"),
    [
        *[("x3", "x1 x2"), ("mu_b", "mu_a"), ("height", "weight"), ("male", "female"), ("Iraq", "Iran")],
        *[("sigma2", "sigma"), ("A-", "A+ A"), ("III", "II"), ("1.5", "15"), ("data_b.csv", "data_a.csv")],
        ("rates", "rate ratesx"),
    ],
)
def test_a_likeness_is_not_a_slip(word, known):
    assert closest(word, known.split()) is None


@pytest.mark.parametrize(
    ("word", "meant"),
    [("sqtr", "sqrt"), ("invlogit", "inv_logit"), ("Poison", "Poisson"), ("Normel", "Normal"), ("Death", "Deaths")],
)
def test_a_slip_is_named(word, meant):
    assert closest(word, [meant, "logit", "HalfNormal"]) == meant


@pytest.mark.parametrize(
    ("cell", "advice"),
    [("<5", "censoring"), ("12 kg", "bare numbers"), ("2024-01-31", "days since"), ("#DIV/0!", "formula")],
)
def test_a_cell_that_holds_something_is_never_to_be_declared_missing(cell, advice):
    message = refusal("y ~ Normal(m, 1); m ~ Flat()", y=["1", cell])
    assert advice in message and "missing [" not in message


@pytest.mark.parametrize(
    ("right", "advice"),
    [("n // 2", "nothing rounds"), ("x^{a + b}", "x^(a + b)"), ("5%", "0.05"), ("n!", "factorial"), ("|x|", "abs(x)")],
)
def test_a_habit_is_not_mended_into_another_meaning(right, advice):
    assert advice in refusal(f"z = {right}")


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("neg_binomial(k + 1, k - 1.5)", stats.nbinom(3, 0.5 / 1.5).logpmf),
        ("neg_binomial_2(k, 5)", stats.nbinom(5, 5 / 7).logpmf),
        ("neg_binomial_2_log(k, 5)", stats.nbinom(5, 5 / (5 + np.exp(2))).logpmf),
        ("dnegbin(k / 2 - 0.7, k + 2)", stats.nbinom(4, 0.3).logpmf),
        ("binomial_logit(4, k)", stats.binom(4, stats.logistic.cdf(2)).logpmf),
        ("poisson_log(k)", stats.poisson(np.exp(2)).logpmf),
        ("dlogis(1, k + 2)", stats.logistic(1, 0.25).logpdf),
        ("dnorm(0, k, lower=0)", stats.halfnorm(scale=0.5**0.5).logpdf),
    ],
)
def test_a_name_from_another_language_is_given_with_its_own_meaning(written, meant):
    right = re.search(r"write (.*) \((if|BUGS)", refusal(f"y ~ {written}"))[1]
    (rows,) = hdsl.parse(f"y ~ {right}; k ~ Uniform(1.9, 2.1)").bind({"y": [1, 3]}).model.program.observations
    assert evaluate(rows.log_density(), {"k": np.array(2.0)}) == pytest.approx(meant([1, 3]))


@pytest.mark.parametrize(("name", "advice"), [("negbinomial", "NegBinomial(mean, shape)"), ("N", "variance=")])
def test_a_guess_says_what_the_arguments_mean(name, advice):
    assert advice in refusal(f"y ~ {name}(a, b)")
