"""The log density of generated PyMC models, against SciPy and hdsl's own evaluator. Nothing is compiled."""

from pathlib import Path

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pytensor.compile.mode import Mode
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.rewriting.utils import rewrite_graph
from scipy import special, stats
from support.identity import points_near
from support.spellings import SPELLINGS
from support.tails import EXTREMES, Tail, program_of_extremes, program_of_tails

import hdsl
from hdsl.backends.poles import exportable
from hdsl.backends.pymc import BACKEND
from hdsl.backends.pymc.emit import emit
from hdsl.density import Density, approximate
from hdsl.expr import evaluate
from hdsl.passes import rewrite

pytestmark = [pytest.mark.engines, pytest.mark.filterwarnings("ignore::RuntimeWarning")]
GALLERY = sorted((Path(__file__).parents[2] / "specs").glob("*.hm"))
TABLE = {
    "g": ["a", "a", "b", "c", "c", "c"],
    "x": [0.5, -1.0, 2.0, 0.0, 1.5, -0.3],
    "n": [3, 0, 7, 5, 2, 9],
    "k": [1, 0, 7, 0, 1, 4],
    "y": [1.2, 0.4, 3.3, 2.1, 0.9, 1.7],
}


@pytest.fixture(autouse=True)
def no_c_compiler():
    with pytensor.config.change_flags(cxx="", mode="FAST_COMPILE"):
        yield


def program_of(text, table=TABLE):
    return hdsl.parse(text).bind(table).model.program


def interpreted(program, *, slopes=False, jacobian=True, stabilised=False):
    """The model's log density, and perhaps its gradient, as a function of each unknown's values."""
    emitted = emit(program)
    model = emitted.build()
    free = [model.rvs_to_values[model[name]] for name in emitted.sampled.values()]
    value = model.logp(jacobian=jacobian)
    value = rewrite_graph(
        value,
        include=("canonicalize", "stabilize") * stabilised,
        custom_rewrite=in2out(local_check_parameter_to_ninf_switch),
    )
    outputs = [value, *(pt.grad(value, free, disconnected_inputs="ignore") if slopes else ())]
    function = pytensor.function(free, outputs, mode=Mode("py", None), on_unused_input="ignore")
    return lambda parts: function(
        *(np.reshape(part, (-1,) * var.ndim).astype(var.dtype) for part, var in zip(parts, free, strict=True))
    )


def assert_same_density(program, points, stabilised=False):
    """Constants and Jacobians included, on the unconstrained space that the two share."""
    density, function = Density(program), interpreted(program, slopes=True, stabilised=stabilised)
    for point, expected, expected_slopes in zip(points, *density.with_gradient(points), strict=True):
        value, *slopes = function([point[part] for part in density.slices.values()])
        assert np.isfinite(expected)
        # PyTensor computes some constants in single precision.
        assert value == pytest.approx(expected, rel=1e-7, abs=1e-5)
        np.testing.assert_allclose(np.hstack(slopes), expected_slopes, rtol=1e-4, atol=1e-5)


def near_zero(program):
    return 0.3 * np.random.default_rng(0).standard_normal((2, program.size))


@pytest.mark.parametrize("batch", range(6))
def test_every_observed_spelling_matches_scipy(batch):
    """Each argument is an unknown that is right at 0, so that nothing is computed before PyMC sees it."""
    spellings, lines, table = SPELLINGS[batch::6], ["d ~ Normal(0, 1)"], {"one": [1.0, 1.0]}
    for at, spelling in enumerate(spellings):
        args = [f"{arg} * 2 * inv_logit({position + 1} * d)" for position, arg in enumerate(spelling.args)]
        lines.append(f"y{at} ~ {spelling.written(args, 'one == 1')}")
        table[f"y{at}"] = [spelling.value] * 2
    program = program_of("\n".join(lines), table)
    expected = stats.norm.logpdf(0) + 2 * sum(spelling.log_density for spelling in spellings)
    assert interpreted(program)([0.0])[0] == pytest.approx(expected, abs=1e-5)
    assert_same_density(program, np.array([[0.05]]))


def with_priors(spellings):
    lines = [f"u{at} ~ {spelling.text}" for at, spelling in enumerate(spellings)]
    reads = " + ".join(f"u{at}" for at in range(len(spellings)))
    return program_of("\n".join([*lines, f"y ~ Normal(0.01 * ({reads}), 1)"]), {"y": [0.4]})


@pytest.mark.parametrize("batch", range(6))
def test_every_continuous_prior_has_the_shared_transform(batch):
    program = with_priors([s for s in SPELLINGS if not s.censored and not s.discrete][batch::6])
    assert_same_density(program, near_zero(program))


@pytest.mark.parametrize("batch", range(3))
def test_every_discrete_prior_matches_scipy(batch):
    spellings = [spelling for spelling in SPELLINGS if spelling.discrete and not spelling.censored][batch::3]
    program = with_priors(spellings)
    values = [spellings[int(unknown.name[1:])].value for unknown in program.unknowns]
    expected = sum(spelling.log_density for spelling in spellings) + stats.norm.logpdf(0.4, 0.01 * sum(values))
    assert interpreted(program)(values)[0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("value", "possible"), [(-1, False), (0, True), (1, False), (2, True), (7, True), (8, False)])
def test_a_discrete_unknown_keeps_to_its_support(value, possible):
    program = program_of("u ~ Poisson(3, lower=2, upper=7, zero_inflated=0.2); y ~ Normal(u, 1)")
    assert np.isfinite(interpreted(program)([value])[0]) == possible


@pytest.mark.parametrize("path", GALLERY, ids=lambda path: path.stem)
def test_gallery_as_written_and_rewritten(path):
    written, rng = exportable(hdsl.load(path).bind().model.program, (), ())[0], np.random.default_rng(0)
    for program in (written, rewrite(written, BACKEND.capabilities).program):
        if not program.unknowns:
            continue
        density = Density(program)
        points = points_near(approximate(density, rng), density, 2, rng)
        if discrete := [unknown.name for unknown in program.unknowns if unknown.var.discrete]:
            values = density.constrain(points[0])
            parts = [values[name] if name in discrete else points[0, part] for name, part in density.slices.items()]
            expected = evaluate(program.log_density(), values).item()
            assert interpreted(program, jacobian=False)(parts)[0] == pytest.approx(expected, rel=1e-7)
        else:
            assert_same_density(program, points)


@pytest.mark.parametrize(
    "mean",
    [
        "(a > 0) + (b > -1) + (a > 0 and not b > 5) - (a < -9 or b != 0)",
        "log(if_else(a > 0, 3, 7)) + if_else(x > 0, a, b) + 7 / 2 * log(100) * a",
        "-a^2 + 2^b + exp(a)^-1.5 - (a - (b - x)) + abs(b) / (2 * sqrt(3))",
        "min(a, b) + max(a, 0.1) + min(e) * max(e) + sum(e) + mean(e[g] * x, by=g) + e['b']".replace("'", '"'),
        "sin(a * x) + cos(b) + tanh(a) + expm1(b) + log2(exp(a) + 1) + log10(exp(b) + 1) + sin(3) * pi()",
        "max(a * x, by=g) + min(b * x, by=g) + sd(e)",
        "probit(inv_logit(a)) + logit(inv_probit(b)) + cloglog(inv_logit(a)) + inv_cloglog(b) + log1p(a^2)",
    ],
)
def test_expressions(mean):
    program = program_of(f"a, b ~ Normal(0, 1); e[g] ~ Normal(0, 1); y ~ Normal({mean} + a + b + e[g], 1)")
    assert_same_density(program, near_zero(program))


@pytest.mark.parametrize("bounds", ["lower=a", "upper=a", "lower=a, upper=a + 2", "upper=0"])
@pytest.mark.parametrize("family", ["Normal(0, 2, {})", "Cauchy(0, 2, {})"])
def test_bounds_that_follow_an_unknown(family, bounds):
    program = program_of(f"a ~ Normal(0, 1); e[g] ~ {family.format(bounds)}; y ~ Normal(a + e[g], 1)")
    assert_same_density(program, near_zero(program))


def test_far_tails_and_extreme_arguments():
    """After the rewrites that PyMC makes before it differentiates."""
    tails = [Tail("Gamma", (5000.5, 1.7), ">", 5000), Tail("NegBinomial", (900.0, 1e18), "<=", 700)]
    extremes = [e for e in EXTREMES if e[0].startswith(("Logistic", "Bernoulli", "Binomial", "NegBinomial", "Normal"))]
    for program in (program_of_tails(tails), program_of_extremes(extremes[::2])):
        assert_same_density(program, near_zero(program)[:1], stabilised=True)


def test_the_density_is_zero_outside_an_arguments_domain():
    function = interpreted(program_of("a, b ~ Beta(2, 2); k ~ Binomial(n, a + b)"))
    assert np.isfinite(function([-1.0, -1.0])[0])
    assert function([1.0, 1.0])[0] == -np.inf


def test_a_beta_binomial_of_huge_size_is_a_binomial():
    program = program_of("log(s) ~ Normal(0, 50); k ~ BetaBinomial(n, 0.3 * s, 0.7 * s)")
    value, slope = interpreted(program, slopes=True)([42.0])
    expected = stats.norm.logpdf(42, 0, 50) + stats.binom.logpmf(TABLE["k"], TABLE["n"], 0.3).sum()
    assert value == pytest.approx(expected, abs=1e-6)
    assert slope == pytest.approx(-42 / 50**2, abs=1e-8)


def test_an_ordinal_response_counts_from_its_least_value():
    program = program_of("cuts ~ Normal(0, 5); r ~ OrderedLogistic(x, cuts)", {"r": [3, 4, 5], "x": [0.5, -1.0, 2.0]})
    below = special.expit(np.array([[-0.5], [0.5]]) - [0.5, -1.0, 2.0])
    chances = [below[0, 0], below[1, 1] - below[0, 1], 1 - below[1, 2]]
    expected = np.log(chances).sum() + stats.norm.logpdf([-0.5, 0.5], 0, 5).sum()
    assert interpreted(program)([[-0.5, 0.0]])[0] == pytest.approx(expected, abs=1e-6)
