"""Inputs that invite a plausible wrong answer: each has the right density, or is refused."""

import numpy as np
import pytest
from scipy import stats
from support.identity import log_sum

import hdsl
from hdsl.ir import Capabilities
from hdsl.passes.conjugate import collapse_conjugates

TABLE = {"g": ["a", "a", "b"], "h": ["1", "1.0", "2"], "x": [0, -1, 2], "y": [2, 3, 10], "w": [1, 2, None]}
GROUPS = {"g": ["a", "b", "c", "d"], "u": [1, 2, 3, 4], "r": ["N", "N", "S", "S"], "s": ["p", "q", "p", "q"]}
JOINED = 'data "a.csv"; data "g.csv" by g; '


def program(text, table=TABLE, **inputs):
    return hdsl.parse(text).bind(table, **inputs).model.program


def at(statements, **values):
    return log_sum(statements, {name: np.reshape(value, (1, -1)) * 1.0 for name, value in values.items()}).item()


def test_censoring_may_depend_on_the_recorded_value():
    rows = program("y ~ Exponential(m, censored=y >= 10); m ~ Gamma(1, 1)", {"y": [2, 3, 10, None]}).observations
    assert at(rows, m=0.2) == pytest.approx(2 * np.log(0.2) - 15 * 0.2)


def test_zero_inflation_keeps_an_unknown_bound():
    rows = program("y ~ Poisson(3, upper=n, zero_inflated=0.3); n ~ Poisson(9)").observations
    assert at(rows, n=9) == -np.inf
    assert at(rows, n=10) == pytest.approx(
        np.log(0.7 * stats.poisson.pmf(TABLE["y"], 3) / stats.poisson.cdf(10, 3)).sum()
    )


def test_a_zero_inflated_unknown_skips_what_truncation_removed():
    unknowns = program("y ~ Normal(n, 1); n ~ Poisson(3, lower=4, zero_inflated=0.6)").unknowns
    assert [at(unknowns, n=0), at(unknowns, n=2)] == pytest.approx([np.log(0.6), -np.inf])


def test_beta_binomial_takes_an_unknown_bound():
    rows, law = program("y ~ BetaBinomial(20, 2, 3, upper=n); n ~ Poisson(9)").observations, stats.betabinom(20, 2, 3)
    assert at(rows, n=12) == pytest.approx((law.logpmf(TABLE["y"]) - law.logcdf(12)).sum())


def test_a_collapsed_effect_keeps_its_arguments_in_their_domain():
    written = program("y ~ Poisson(r[g]); r[g] ~ Gamma(a + b, 1); a, b ~ Normal(0, 1)", {"g": ["a"], "y": [2]})
    factors = collapse_conjugates(written, Capabilities(collapse_rates=True)).program.factors
    assert at(factors, a=1, b=-1.5) == -np.inf
    assert at(factors, a=1, b=0.5) == pytest.approx(stats.nbinom.logpmf(2, 1.5, 0.5))


@pytest.mark.parametrize(
    ("lines", "values", "means"),
    [
        ("mu = a[r] + b[s] + x; a[r], b[s] ~ Flat()", {"a": [1, 2], "b": [10, 20]}, [11, 10, 23]),
        ('mu = a[k]; k = r == "N" and u * x > 1; a[k] ~ Flat()', {"a": [1, 2]}, [1, 1, 2]),
    ],
)
def test_columns_of_a_group_table_combine_with_those_of_the_rows(lines, values, means):
    rows = program(f"{JOINED} y ~ Normal(mu, 1); {lines}", tables={"g.csv": GROUPS}).observations
    assert at(rows, **values) == pytest.approx(stats.norm.logpdf(TABLE["y"], means).sum())


def test_a_constant_that_is_set_is_the_label():
    text, table = 'k = 1; y ~ Normal(m * (g in ["x", k]), 1); m ~ Flat()', {"g": ["1", "2", "x"], "y": [0, 5, 5]}
    assert at(program(text, table, set={"k": 2}).observations, m=5) == pytest.approx(3 * stats.norm.logpdf(0))


@pytest.mark.parametrize(
    ("text", "inputs", "words"),
    [
        ("z = sqrt(x); z ~ Normal(m, 1)", {}, "row 2: error: z is not a number"),
        ("y ~ Normal(m + mean(x / x), 1)", {}, "row 1: error: x / x is not a number"),
        ("y ~ Normal(m * lag(sqrt(x), row), 1)", {}, "row 2: error: sqrt(x) is not a number"),
        ("y ~ Normal(m + sum(w, by=g), 1)", {}, "row 3: error: m + sum(w, by=g) is missing"),
        ("y ~ Poisson(m * abs(x))", {}, "row 1: error: m * abs(x) is 0 here"),
        ("y ~ Normal(0, m * abs(x))", {}, "row 1: error: Normal's sd must be above 0"),
        ("y ~ Normal(m, 1, censored=x > 0); x ~ Normal(m * y, 1)", {}, "another line reads it"),
        ('data "a.csv" where h == "1"; y ~ Normal(m, 1)', {}, "spellings of one number"),
        ("Y ~ Normal(W, 1); W ~ Normal(m, 1)", {}, "could be an unknown, or the column 'w'"),
        ("y ~ Normal(m * Y, 1)", {}, "both stand for the observed column"),
        ("log(k) = 0; y ~ Normal(m + k, 1)", {"set": {"k": 2}}, "cannot be set"),
        (JOINED + "y ~ Normal(m * x, 1)", {"tables": {"g.csv": {"g": ["a", "b"], "x": [5, 6]}}}, "different values"),
        ("y ~ BetaBinomial(1e8, m, 1, upper=9e7)", {}, "limit of 1,000"),
    ],
)
def test_a_doubtful_input_is_refused(text, inputs, words):
    with pytest.raises(hdsl.HdslError) as caught:
        program(f"{text}; m ~ Gamma(1, 1)", **inputs)
    assert words in str(caught.value)


def test_an_aggregate_must_know_its_table():
    text = 'data "a.csv"; data "b.csv"; y ~ Normal(m, 1); z ~ Normal(m * scale(x), 1); m ~ Flat()'
    with pytest.raises(hdsl.SpecError, match="could run over"):
        program(text, None, tables={"a.csv": TABLE, "b.csv": {"z": [1, 2], "x": [100, 200]}})


def test_specs_past_a_limit_are_refused():
    zeros, effects = ", ".join("0" * 31), ", ".join(f"a{n}" for n in range(31))
    for lines in (
        "; ".join(f"d{n} = 1" for n in range(1001)),
        "; ".join(f"d{n + 1} = d{n}" for n in range(101)),
        f"{effects} ~ MvNormal([{zeros}], sd=[{zeros}], corr=R)",
    ):
        with pytest.raises(hdsl.SpecError, match="limit"):
            hdsl.parse(f"y ~ Normal(d0, 1); {lines}")


@pytest.mark.parametrize(
    ("start", "step"),
    [
        ("d0 ~ Gamma(1, 1); y ~ Poisson(d50)", "{0} * {0}"),
        ("d0 ~ Poisson(1); y ~ Binomial(d50, 0.5)", "{0} + {0}"),
        ('d0 = "a"; y ~ Normal(m[d50], 1); m[d50] ~ Normal(0, 1)', "if_else(x > 1, {0}, {0})"),
    ],
)
def test_a_definition_used_twice_is_worked_out_once(start, step):
    steps = "; ".join(f"d{n + 1} = {step.format(f'd{n}')}" for n in range(50))
    assert hdsl.parse(f"{start}; {steps}").check(TABLE)[-1].startswith("To sample")


@pytest.mark.parametrize("lines", ["y ~ Normal(m * u, 1)", "y ~ Normal(a[g], 1); a[g] ~ Normal(m * u, 1)"])
def test_a_gap_in_a_group_table_is_shown_at_its_own_row(lines):
    with pytest.raises(hdsl.DataError, match="row 1: error: u is missing"):
        program(f"{JOINED} {lines}; m ~ Flat()", tables={"g.csv": {"g": ["b", "a"], "u": [None, 1]}})


def test_a_group_table_cannot_be_joined_by_row():
    with pytest.raises(hdsl.SpecError, match="joined by row"):
        program('data "a.csv"; data "g.csv" by row; y ~ Normal(m * u, 1); m ~ Flat()', tables={"g.csv": GROUPS})
