"""The log density of generated JAGS programs, against SciPy and hdsl's own evaluator."""

from pathlib import Path

import numpy as np
import pyjags
import pytest
from support.spellings import SPELLINGS
from support.tails import EXTREMES, FAR_TAILS, program_of_extremes, program_of_tails

import hdsl
from hdsl.backends.jags import BACKEND
from hdsl.backends.jags.emit import emit
from hdsl.backends.jags.graph import Graph, Relation
from hdsl.backends.poles import exportable
from hdsl.density import Density, starting_points
from hdsl.distributions import Law
from hdsl.distributions.continuous import FLAT, INV_GAMMA
from hdsl.expr import Data, Dim, Index, Reduce, Var, call, evaluate
from hdsl.expr.stabilise import stabilise
from hdsl.ir import Program, Unknown
from hdsl.passes import rewrite

pytestmark = pytest.mark.engines
GALLERY = sorted((Path(__file__).parents[2] / "specs").glob("*.hm"))
TABLE = {
    "g": ["c", "a", "b", "c", "a", "c"],
    "x": [0.5, -1.0, 2.0, 0.0, 1.5, -0.3],
    "w": [0.5, None, 2.0, 1.0, None, 3.0],
    "n": [3, 0, 7, 5, 2, 9],
    "k": [1, 0, 7, 0, 1, 4],
    "y": [1.2, 0.4, 3.3, 2.1, 0.9, 1.7],
}


def program_of(text, table=TABLE):
    return hdsl.parse(text).bind(table).model.program


def compiled(source, data, inits=None):
    for module in ("basemod", "bugs", "glm", "dic"):
        pyjags.load_module(module)
    return pyjags.Model(source.text, {**source.data, **data}, inits, chains=1, adapt=0, progress_bar=False)


def jags_log_density(program, values, idiomatic):
    source = emit(Graph(program, values, idiomatic=idiomatic), readable=idiomatic)
    points = [dict(zip(source.inits, point, strict=True)) for point in zip(*source.inits.values(), strict=True)]
    found = -0.5 * np.array([compiled(source, point).sample(1, ["deviance"])["deviance"].item() for point in points])
    inverted = [u.name for u in program.unknowns if u.law.family is INV_GAMMA and u.law.plain]
    return found - 2 * sum(np.log(values[name]).sum(axis=1) for name in inverted)  # JAGS samples their inverses


def exact_log_density(program, values):
    return evaluate(stabilise([program.log_density()])[0], values).ravel()


def assert_same_density(program, values=None):
    """Stand-ins and the zeros trick add constants, so values are compared through their differences."""
    values = values or starting_points(program, 3, seed=0)[0]
    expected = exact_log_density(program, values)
    assert np.isfinite(expected).all()
    for idiomatic in (False, True):
        assert np.ptp(jags_log_density(program, values, idiomatic) - expected) < 1e-5 + 1e-11 * np.abs(expected).max()


def near_zero(program, spread=0.3):
    return Density(program).constrain(spread * np.random.default_rng(0).standard_normal((3, program.size)))


@pytest.mark.parametrize("idiomatic", [False, True])
def test_every_spelling_means_what_scipy_says(idiomatic):
    for spelling in SPELLINGS:
        args = [f"{arg} * d^{position + 1}" for position, arg in enumerate(spelling.args)]
        text = f"d ~ Uniform(0.5, 1.5); y ~ {spelling.written(args, 'one == 1')}"
        program = program_of(text, {"y": [spelling.value], "one": [1]})
        values = {"d": np.array([[1.0], [0.9]])}
        graph = Graph(program, values, idiomatic=idiomatic)
        ceilings = [relation.args[0] for relation in graph.relations if relation.comment]
        found = jags_log_density(program, values, idiomatic)
        exact = exact_log_density(program, values)
        assert found[1] - found[0] == pytest.approx(exact[1] - exact[0], abs=1e-7), spelling.text
        # A Poisson mean of `ceiling - term` leaves the ceiling in the log density, and it is a whole number.
        gap = spelling.log_density - found[0]
        assert gap == pytest.approx(round(gap) if ceilings else 0, abs=1e-7), spelling.text


def test_every_spelling_as_a_prior_with_unknown_arguments():
    priors = [spelling for spelling in SPELLINGS if not (spelling.censored or spelling.zero_inflated)]
    for start in range(0, len(priors), 20):
        lines, values = ["d ~ Uniform(0.5, 1.5)"], {"d": np.array([[1.0], [0.9], [1.1]])}
        for at, spelling in enumerate(priors[start : start + 20]):
            args = [f"{arg} * d^{position + 1}" for position, arg in enumerate(spelling.args)]
            lines += [f"u{at}[g] ~ {spelling.written(args)}", f"y{at} = y; y{at} ~ Normal(u{at}[g], 5)"]
            spread = 1 if spelling.discrete else np.array([[1.0], [0.95], [1.05]])
            values[f"u{at}"] = np.full((3, 3), float(spelling.value)) * spread
        assert_same_density(program_of("\n".join(lines)), values)


@pytest.mark.parametrize("path", GALLERY, ids=lambda path: path.stem)
def test_the_gallery_as_written_and_as_run(path):
    written, _, _ = exportable(hdsl.load(path).bind().model.program, (), ())
    assert_same_density(written)
    rewritten = rewrite(written, BACKEND.capabilities).program
    if rewritten.unknowns:
        assert_same_density(rewritten)


@pytest.mark.parametrize(
    "text",
    [
        "y ~ Normal(-a^2 + 2^b + (n + 1)^a + exp(b * x)^n - (-a)^3 + a / 3 / (b + 9), 1)",
        "y ~ Normal(if_else(a > x and not (b > 0 or x == 0), a, if_else(x > 0, b, 2)), 1)",
        "y ~ Normal(a + if_else(x > 0, b * log(x), 0), 1)",
        "y ~ Normal(a + if_else(x > 0, log(x * exp(b)) + 1 / (x * exp(a)), 0), 1)",
        "y ~ Normal(if_else(missing(w), a, b * sqrt(w * exp(a))), 1)",
        "y ~ Normal(mean(a * x, by=g) + max(b * (n + x), by=g) + min(a + x) + sd(b * x), 1)",
        'u[g] ~ Normal(a, 1); y ~ Normal(u[g] - u["b"] + b, 1)',
        "y ~ Normal(a, sqrt(n + 1) * abs(a) / exp(b)); k ~ Poisson(exp(a * y))",
        "y ~ Normal(a, exp(b) + a^2 - a^2 / 2)",
        "k ~ Poisson(n * a^2 + n * b^2, zero_inflated=inv_logit(b))",
        "k ~ NegBinomial(n * exp(a), exp(b))",
        "hit = k > 0; hit ~ Bernoulli(inv_cloglog(a + b * x))",
        "u[g] ~ Flat(lower=a - 5, upper=exp(b) + 5); y ~ Normal(u[g], 1, lower=-exp(a))",
        "u ~ Flat(upper=a); y ~ Normal(u + b, 1)",
        "r = (k > 0) + 3; cuts ~ Normal(0, 5); r ~ OrderedLogistic(a * x + b, cuts)",
        "k ~ BetaBinomial(n, exp(a + 40), exp(b + 41))",
        "log(y) ~ Normal(a, exp(b))",
    ],
)
def test_awkward_expressions(text):
    program = program_of(f"a, b ~ Normal(0, 1)\n{text}")
    assert_same_density(program, near_zero(program))


def test_far_tails_and_extreme_arguments():
    """These tests give the unknowns as data, so JAGS would merge the tiny values that a shape of 1e17 leads to."""
    programs = [program_of_tails([tail]) for tail in FAR_TAILS if max(tail.args) < 1e17]
    programs += [program_of_extremes([extreme]) for extreme in EXTREMES if "1e17" not in extreme[0]]
    for program in programs:
        values = near_zero(program)
        expected = exact_log_density(program, values)
        assert np.ptp(jags_log_density(program, values, False) - expected) < 1e-5 + 1e-11 * np.abs(expected).max()


def computed(expr, var, values):
    """An expression of one vector unknown, in JAGS and in the evaluator."""
    at = {var.name: np.array([values], dtype=float)}
    graph, result = Graph(Program((Unknown(var, Law(FLAT)),)), at, idiomatic=False), Var("result", expr.dim)
    graph.relations.append(Relation(result, None, (expr,)))
    return compiled(emit(graph), {}, {var.name: values}).state[0]["result"], evaluate(expr, at)[0]


WIDE = [1e-300, 1e-20, 1e-9, 0.3, 1, 7.5, 200, 9e3, 2e4, 1e9, 1e18, 1e100]
SIGNED = [-800, -100, -31, -29, -3, -1e-12, 0, 1e-12, 3, 40, 700]


@pytest.mark.parametrize(
    ("formula", "values", "absolute"),
    [
        *[(lambda x, k=k: call("log_rising", x, k), WIDE, 1e-10) for k in (0, 0.5, 3, 1000)],
        (lambda x: call("log1p", x), [-0.999, -1e-18, *WIDE], 0),
        (lambda x: call("expm1", x), SIGNED, 0),
        (lambda x: call("expm1", -call("abs", x)), SIGNED, 0),
        (lambda x: call("softplus", x), SIGNED, 1e-15),
        (lambda x: call("log_add_exp", x, -90), SIGNED, 1e-15),
        (lambda x: call("log_normal_cdf", x), SIGNED, 1e-15),
        (lambda x: call("inv_probit", x), SIGNED, 0),
        (lambda x: call("gamma_p", 2.5, x), [0, *WIDE], 0),
        (lambda x: call("gamma_q", 2.5, x), [0, *WIDE], 0),
        (lambda x: call("xlogy", x, x), [0, 0.5], 0),
    ],
)
def test_functions_keep_their_digits(formula, values, absolute):
    x = Var("x", Dim("point", len(values)))
    found, expected = computed(formula(x), x, values)
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=absolute)


@pytest.mark.parametrize("how", ["sum", "min", "max"])
def test_reductions_by_position_with_unsorted_and_empty_groups(how):
    rows, groups = Dim("row", 5), Dim("g", 4)
    x = Var("x", rows)
    expr = Reduce(how, x * Data("w", [1, 2, 3, 4, 5], rows), Index("g", np.array([3, 0, 3, 1, 0]), rows, groups))
    found, expected = computed(expr, x, [0.5, -1, 2, 3, 7])
    np.testing.assert_allclose(found, expected)
