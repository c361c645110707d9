import math

import numpy as np
import pytest
from support.identity import log_sum, points_near
from support.posteriors import GALLERY, SPECS
from support.spellings import SPELLINGS

import hdsl
from hdsl.density import Density, approximate
from hdsl.distributions import FAMILIES
from hdsl.expr.functions import log_rising, log_rising_slope
from hdsl.ir import Capabilities
from hdsl.passes.labels import sum_out_labels


def with_unknown_arguments(spelling):
    names = [f"a{position}" for position in range(len(spelling.args))]
    priors = [
        f"{name} ~ Uniform({value - 0.01}, {value + 0.01})" for name, value in zip(names, spelling.args, strict=True)
    ]
    text = "\n".join([f"y ~ {spelling.written(names)}", *priors])
    return hdsl.parse(text).bind({"y": [spelling.value]}).model.program, names


def assert_gradient_matches_differences(density, point, steps):
    differences = (density.log_density(point + np.diag(steps)) - density.log_density(point - np.diag(steps))) / 2
    assert density.gradient(point)[0] * steps == pytest.approx(differences, rel=1e-4, abs=1e-9)


@pytest.mark.parametrize("spelling", SPELLINGS, ids=lambda spelling: spelling.text)
def test_each_spelling_has_scipys_density_and_its_gradient(spelling):
    program, names = with_unknown_arguments(spelling)
    point = {name: np.array([[value]]) for name, value in zip(names, spelling.args, strict=True)}
    assert log_sum(program.observations, point).item() == pytest.approx(spelling.log_density, rel=1e-9)
    density = Density(program)
    assert_gradient_matches_differences(density, np.zeros((1, density.size)), np.full(density.size, 1e-2))


def test_the_spellings_cover_the_catalogue():
    assert {spelling.text.partition("(")[0] for spelling in SPELLINGS} | {
        "Categorical",
        "Flat",
        "OrderedLogistic",
        "OrderedProbit",
        "DiscreteUniform",
    } == set(FAMILIES)


@pytest.mark.parametrize("name", sorted(set(GALLERY) - {"raftery", "batting"}))
def test_gallery_gradients(name):
    program = sum_out_labels(hdsl.load(SPECS / f"{name}.hm").bind().model.program, Capabilities()).program
    density, rng = Density(program), np.random.default_rng(0)
    rough = approximate(density, rng)
    assert_gradient_matches_differences(density, points_near(rough, density, 1, rng), 1e-3 * rough.scale)


def test_each_function_has_the_right_gradient():
    mean = "abs(a) + min(a, b) + max(a * x) + p^b + log1p(p) + logit(p) + probit(p) + cloglog(p) + sd(a * x + b / x)"
    text = f"y ~ Normal({mean} + if_else(a > b, a, b^3) + inv_probit(a), 3); a, b ~ Normal(0, 1); p ~ Beta(2, 2)"
    density = Density(hdsl.parse(text).bind({"y": [1, 2], "x": [3, 5]}).model.program)
    assert_gradient_matches_differences(density, np.array([[-0.4, 0.7, 0.3]]), np.full(3, 1e-4))


@pytest.mark.parametrize("a", [0.01, 3.0, 9999.0, 10001.0, 1e9, 1e18])
def test_the_rising_factorial_keeps_its_digits(a):
    assert log_rising(np.array(a), np.array(40.0)) == pytest.approx(
        math.fsum(math.log(a + k) for k in range(40)), rel=1e-12
    )
    assert log_rising_slope(np.array(a), np.array(40.0)) == pytest.approx(
        math.fsum(1 / (a + k) for k in range(40)), rel=1e-8
    )
