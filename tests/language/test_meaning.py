"""What a spec means, judged by its log density against SciPy."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit
from support.identity import log_sum

import hdsl
from hdsl.expr import evaluate
from hdsl.syntax import parse_question

TABLE = {"g": ["b", "a", "b", "c"], "h": ["u", "u", "v", "v"], "x": [1.0, 2, 4, 9], "y": [0.5, 1.5, 2.5, 4]}
X, Y = np.array(TABLE["x"]), np.array(TABLE["y"])


def bound(text, table=TABLE, **inputs):
    return hdsl.parse(text).bind(table, **inputs)


def likelihood(text, *values, table=TABLE, **inputs):
    """Of the observed lines, with the unknowns at these values, in the order of their dependence."""
    program = bound(text, table, **inputs).model.program
    point = {u.name: np.reshape(value, (1, -1)) * 1.0 for u, value in zip(program.unknowns, values, strict=True)}
    return log_sum(program.observations, point).item()


def normal(y, mean):
    return pytest.approx(stats.norm.logpdf(y, mean).sum())


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("7/2", 3.5),
        ("-2^2", -4),
        ("2^3^2", 512),
        ("2**-1", 0.5),
        ("(x > 1) + (x > 2)", [0, 1, 2, 2]),
        ('g in ["a", "c"]', [0, 1, 0, 1]),
        ("x not in [2, 9]", [1, 0, 1, 0]),
        ('not g == "b" or h == "v"', [0, 1, 1, 1]),
        ("g != h", [1, 1, 1, 1]),
        ("if_else(x > 3, x, -y)", [-0.5, -1.5, 4, 9]),
        ("min(x, 3) + max(y)", [5, 6, 7, 7]),
        ("scale(x)", stats.zscore(X, ddof=1)),
        ("mean(x, by=g)", [2, 2.5, 9]),
        ("mean(mean(x, by=g))", 4.5),
        ("x - min(x, by=g)", [0, 0, 3, 0]),
        ("sd(x, by=h)", [0.5**0.5, 12.5**0.5]),
        ('count(by=g)["b"]', 2),
        ("inv_cloglog(cloglog(0.3)) + probit(inv_probit(2))", 2.3),
        ("row", [1, 2, 3, 4]),
    ],
)
def test_expressions(expression, expected):
    binding = bound("y ~ Normal(m, 1); m ~ Flat(); unused = x + (g == h)")
    assert evaluate(binding.expression(parse_question(expression))[0]) == pytest.approx(np.array(expected))


def test_levels_are_labels_in_numeric_order():
    table = {"g": ["10", "2", "007", " 2"], "y": [1, 2, 3, 4]}
    (effect,) = bound("y ~ Normal(a[g], 1); a[g] ~ Normal(0, 1)", table).model.quantities
    assert effect.dim.labels == ("2", "007", "10")


def test_a_reference_level_is_zero():
    assert likelihood('y ~ Normal(a[g], 1); a[g] ~ Normal(0, 1, ref="b")', [3, 5]) == normal(Y, [0, 3, 0, 5])


def test_summing_to_zero_subtracts_the_mean():
    assert likelihood("y ~ Normal(a[g], 1); a[g] ~ Normal(0, 1, sum=0)", [1, 2, 6]) == normal(Y, [-1, -2, -1, 3])


def test_combinations_that_occur_are_levels():
    assert likelihood("y ~ Normal(a[g, h], 1); a[g, h] ~ Normal(0, 1)", [1, 2, 3, 4]) == normal(Y, [2, 1, 3, 4])


def test_two_columns_share_levels():
    text = "t = levels(g, h); y ~ Normal(a[g] - a[h], 1); a[t] ~ Normal(0, 1)"
    assert likelihood(text, [1, 2, 3, 10, 20]) == normal(Y, [-8, -9, -18, -17])


def test_a_derived_text_is_a_grouping():
    text = 'k = if_else(x > 3, "high", "low"); y ~ Normal(a[k], 1); a[k] ~ Normal(0, 1)'
    assert likelihood(text, [7, 1]) == normal(Y, [1, 1, 7, 7])


def test_a_group_table_gives_columns_and_unobserved_levels():
    text = 'data "a.csv"; data "g.csv" by g; y ~ Normal(a[g] + z, 1); a[g] ~ Normal(z, 1)'
    groups = {"g": ["d", "c", "b", "a"], "z": [40, 30, 20, 10]}
    assert likelihood(text, [1, 2, 3, 4], tables={"g.csv": groups}) == normal(Y, [22, 11, 22, 33])
    with pytest.raises(hdsl.DataError, match="0 rows for g 'c'"):
        bound(text, tables={"g.csv": {"g": ["a", "b"], "z": [1, 2]}})


def test_where_keeps_row_numbers_and_aggregates_see_kept_rows():
    text = 'data "a.csv" where x > 1; y ~ Normal(e[row] + mean(x), 1); e[row] ~ Normal(0, 1)'
    assert bound(text).model.quantities[0].dim.labels == ("2", "3", "4")
    assert likelihood(text, [1, 2, 3]) == normal(Y[1:], [6, 7, 8])


def test_a_lag_steps_within_groups_and_takes_the_rest_as_given():
    table = {"g": [1, 2, 1, 1, 2], "t": [0.2, 0.1, 0.1, 0.4, 0.2], "y": [1, 2, 3, 4, 5]}
    text = "y ~ Normal(b * lag(y, t, by=g), 1); b ~ Flat()"
    assert likelihood(text, 2, table=table) == normal([1, 5], [6, 4])
    assert "3 taken as given" in bound(text, table).model.readback[1]


def test_missing_cells_matter_only_where_they_are_needed():
    table = {"x": [1, None, None, 4], "y": [1, 2, None, 4], "g": ["a", "b", None, "a"]}
    text = "y ~ Normal(if_else(missing(x), a[g], a[g] * x), 1); a[g] ~ Normal(0, 1)"
    assert likelihood(text, [2, 3], table=table) == normal([1, 2, 4], [2, 3, 8])


def test_a_modelled_predictor_has_unknowns_in_its_gaps():
    table = {"x": [1, None, 3], "y": [1, 2, 3]}
    expected = stats.norm.logpdf([1, 2, 3], [1, 5, 3]).sum() + stats.norm.logpdf([1, 3], 2).sum()
    assert likelihood("y ~ Normal(x, 1); x ~ Normal(m, 1); m ~ Flat()", 2, 5, table=table) == pytest.approx(expected)


def test_constants_can_be_set():
    assert likelihood("k = 2; y ~ Normal(m + k, 1); m ~ Flat()", 1, set={"k": -3}) == normal(Y, -2)


def test_ordinal_probabilities():
    table = {"r": [3, 5, 6, 4], "x": X}
    below = expit(np.array([-np.inf, -1, 0.5, 2, np.inf]) - 0.2 * X[:, None])
    expected = np.log(np.diff(below)[np.arange(4), [0, 2, 3, 1]]).sum()
    text = "r ~ OrderedLogistic(0.2 * x, cuts); cuts ~ Normal(0, 5)"
    assert likelihood(text, [-1, 0.5, 2], table=table) == pytest.approx(expected)


def test_three_correlated_effects_are_multivariate_normal_and_lkj():
    text = (
        "y ~ Normal(a[h] + b[h] + c[h], 1); a[h], b[h], c[h] ~ MvNormal([1, 2, 3], sd=[2, 3, 4], corr=R); R ~ LKJ(2.5)"
    )
    model = bound(text).model
    halves, effects = model.program.unknowns[:3], model.program.unknowns[3:]
    rng = np.random.default_rng(0)

    def pairs(values):
        return evaluate(
            model.quantities[3].expr, {u.name: np.array([[v]]) for u, v in zip(halves, values, strict=True)}
        )[0]

    gaps = []
    for _ in range(3):
        at, x = rng.uniform(0.2, 0.8, 3), rng.normal(size=(3, 2))
        point = {u.name: np.reshape(v, (1, -1)) for u, v in zip([*halves, *effects], [*at, *x], strict=True)}
        corr = np.eye(3)
        corr[np.triu_indices(3, 1)] = corr[np.tril_indices(3, -1)] = pairs(at)
        expected = stats.multivariate_normal([1, 2, 3], corr * np.outer([2, 3, 4], [2, 3, 4])).logpdf(x.T).sum()
        assert log_sum(effects, point).item() == pytest.approx(expected)
        slopes = np.array([pairs(at + step) - pairs(at - step) for step in 1e-6 * np.eye(3)]) / 2e-6
        gaps.append(log_sum(halves, point).item() - np.linalg.slogdet(slopes)[1] - 1.5 * np.linalg.slogdet(corr)[1])
    assert model.quantities[3].dim.labels == ("a, b", "a, c", "b, c")
    assert gaps == pytest.approx([gaps[0]] * 3)


def test_outside_an_arguments_domain_the_density_is_zero():
    text = "k ~ Poisson(a + b * x); a, b ~ Normal(0, 1)"
    assert likelihood(text, 1, -0.2, table={"k": [1, 1, 0, 0], "x": X}) == -np.inf


def test_a_weighted_mean_of_probabilities_is_a_probability():
    text = "k ~ Bernoulli(w * a + (1 - w) * b); w, a, b ~ Beta(2, 2)"
    assert likelihood(text, 0.25, 0.8, 0.4, table={"k": [1]}) == pytest.approx(np.log(0.5))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("y ~ Normal(m, 1); m ~ Normal(x, 1)", "'x' has many values"),
        (
            "y ~ Normal(a[g], 1); a[g] ~ Normal(x, 1)",
            "x varies within g 'b': see the table, row 1 and the table, row 3",
        ),
        ("y ~ Normal(a[h], 1); a[g] ~ Normal(0, 1)", "levels(...)"),
        ("y ~ Normal(m[g], 1); m ~ Flat()", "single value"),
        ('y ~ Normal(a["z"], 1); a[g] ~ Normal(0, 1)', "no label 'z'"),
        ("y ~ Normal(m, 1); m ~ Flat(); x = 2", "also a column"),
        ("y ~ Normal(m, 1); m ~ Flat(); z ~ Normal(m, 1)", "new z"),
        ("y ~ Normal(m, 1); new m ~ Normal(0, 1)", "remove 'new'"),
        ("y ~ Normal(m * log(x - 1), 1); m ~ Flat()", "row 1: error: m * log(x - 1) is missing or not a finite"),
        ("y ~ Normal(m, x - 2); m ~ Flat()", "row 1: error: Normal's sd must be above 0"),
        ("y ~ Normal(m, s); m ~ Flat(); s^2 ~ Normal(0, 1)", "lower=0"),
        ("y ~ Normal(m, 1, upper=3); m ~ Flat()", "row 4: error: y is 4, but it cannot be above 3"),
        ("log(y - 1) ~ Normal(m, 1); m ~ Flat()", "cannot be a left side"),
        ("logit(y) ~ Normal(m, 1); m ~ Flat()", "strictly between 0 and 1"),
        ("y ~ Normal(m, 1); m ~ Uniform(2, 1)", "no values"),
        ("y ~ Normal(m, 1, zero_inflated=0.1); m ~ Flat()", "not a count distribution"),
        ("y ~ Normal(m * lag(y, x > 2), 1); m ~ Flat()", "remove the repeat"),
        ("y ~ Normal(a + b, 1); a, b ~ Flat()", "improper"),
        ("y ~ Normal(a[row], s); a[row] ~ Flat(); s ~ Flat(lower=0)", "improper"),
        ("y ~ Normal(a[g], 1); a[g] ~ Normal(0, s); log(s) ~ Flat()", "does not fall off as s shrinks"),
        ('data "a.csv" where x > 99; y ~ Normal(m, 1); m ~ Flat()', "keeps none"),
    ],
)
def test_what_cannot_be_right_is_refused(text, words):
    with pytest.raises(hdsl.HdslError) as caught:
        hdsl.parse(text).check(TABLE)
    assert words in str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        "y ~ Normal(a + b * x, s); a, b, log(s) ~ Flat()",
        "y ~ Normal(a + b * x * 1e-6, 1e3); a, b ~ Flat()",
        "y ~ Normal(a[g], 1); a[g] ~ Normal(0, s); s ~ Flat(lower=0)",
        "y ~ Cauchy(m, 1); m ~ Flat()",
    ],
)
def test_an_improper_prior_with_a_proper_posterior_is_accepted(text):
    assert hdsl.parse(text).check(TABLE)[-1].startswith("To sample")


def test_definitions_that_double_at_each_step_stay_small():
    steps = "; ".join(f"d{n + 1} = d{n} * d{n} + d{n}" for n in range(60))
    assert hdsl.parse(f"d0 ~ Normal(0, 1); {steps}; y ~ Normal(d60, 1)").check(TABLE)[-1].startswith("To sample: 1 ")
