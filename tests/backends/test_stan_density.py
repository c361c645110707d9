"""The log density of generated Stan programs, against SciPy and hdsl's own evaluator."""

import re
import subprocess
from contextlib import closing
from pathlib import Path

import cmdstanpy
import numpy as np
import pytest
import stanli
from support.spellings import CENSORED, CONVENTIONS, LINKED, PLAIN, SPELLINGS, TRUNCATED, ZERO_INFLATED
from support.tails import EXTREMES, FAR_TAILS, program_of_extremes, program_of_tails

import hdsl
from hdsl.backends.poles import exportable
from hdsl.backends.stan import STAN
from hdsl.backends.stan.emit import emit
from hdsl.backends.stan.parameters import Parameters
from hdsl.backends.stan.runner import CmdStanRunner
from hdsl.backends.stan.toolchain import find_cmdstan
from hdsl.codegen.protocol import no_progress
from hdsl.density import Density
from hdsl.expr import evaluate
from hdsl.passes import rewrite

pytestmark = pytest.mark.engines
GALLERY = sorted(path for path in (Path(__file__).parents[2] / "specs").glob("*.hm") if path.stem != "raftery")
TABLE = {
    "g": ["a", "a", "b", "c", "c", "c"],
    "x": [0.5, -1.0, 2.0, 0.0, 1.5, -0.3],
    "n": [3, 0, 7, 5, 2, 9],
    "k": [1, 0, 7, 0, 1, 4],
    "y": [1.2, 0.4, 3.3, 2.1, 0.9, 1.7],
}


def program_of(text, table):
    return hdsl.parse(text).bind(table).model.program


def assert_same_density(program, points):
    """Stan drops constants, so values are compared through their differences."""
    stan = emit(program)
    model = stanli.Model(stan_code=stan.source, data=stan.data, fast_math=True)
    values, slopes = map(np.array, zip(*map(model.log_prob_grad, points), strict=True))
    expected, expected_slopes = Density(program).with_gradient(points)
    assert np.isfinite(expected).all()
    assert np.ptp(values - expected) < 1e-7 + 1e-11 * np.abs(expected).max()
    # Stan approximates the slopes of some distribution functions.
    np.testing.assert_allclose(slopes, expected_slopes, rtol=1e-3, atol=1e-4 + 1e-9 * np.abs(slopes).max())


def near_zero(program, spread=0.3):
    return spread * np.random.default_rng(0).standard_normal((3, program.size))


def spelled_out(spellings, by_row):
    """One observed line for each spelling, with every argument an unknown that is right at 0."""
    lines, table = [], {"one": [1.0, 1.0]}
    for at, spelling in enumerate(spellings):
        shifts = [f"d{at}_{position}" for position in range(len(spelling.args))]
        args = [
            f"{arg} * 2 * inv_logit({shift}{' * one' * by_row})"
            for arg, shift in zip(spelling.args, shifts, strict=True)
        ]
        lines += [f"{', '.join(shifts)} ~ Normal(0, 1)", f"y{at} ~ {spelling.written(args, 'one == 1')}"]
        table[f"y{at}"] = [spelling.value] * 2
    return program_of("\n".join(lines), table)


@pytest.mark.parametrize("by_row", [False, True])
@pytest.mark.parametrize("spellings", [PLAIN, CONVENTIONS, LINKED, TRUNCATED, ZERO_INFLATED, CENSORED])
def test_every_spelling_means_what_scipy_says(spellings, by_row):
    program = spelled_out(spellings, by_row)
    at_reference = {unknown.name: np.zeros(1) for unknown in program.unknowns}
    observed = {observation.name: observation for observation in program.observations}
    for at, spelling in enumerate(spellings):
        found = evaluate(observed[f"y{at}"].log_density(), at_reference)
        assert found == pytest.approx(spelling.log_density), spelling.text
    assert_same_density(program, near_zero(program, 0.05) * np.arange(3)[:, None])


def test_every_continuous_spelling_as_a_prior_with_unknown_arguments():
    priors = [spelling for spelling in SPELLINGS if not (spelling.discrete or spelling.censored)]
    lines = ["d ~ Normal(0, 1)", f"y ~ Normal({' + '.join(f'u{at}[g]' for at in range(len(priors)))}, 50)"]
    for at, spelling in enumerate(priors):
        args = [f"{arg} * 2 * inv_logit(d / {position + 1})" for position, arg in enumerate(spelling.args)]
        lines.append(f"u{at}[g] ~ {spelling.written(args)}")
    program = program_of("\n".join(lines), TABLE)
    assert_same_density(program, near_zero(program))


@pytest.mark.parametrize("path", GALLERY, ids=lambda path: path.stem)
def test_the_gallery_as_written_and_rewritten(path):
    written, _, _ = exportable(hdsl.load(path).bind().model.program, (), ())
    for program in (written, rewrite(written, STAN.capabilities).program):
        if program.unknowns and not (program is written and any(u.var.discrete for u in written.unknowns)):
            assert_same_density(program, near_zero(program))


AWKWARD = {
    "whole numbers divide as reals": "y ~ Normal(a / 3 + (a > b) / ((a > b) + 2) + 1 / 3 + count(by=g) / 7, 1)",
    "big literals": "y ~ Normal(a * 3000000000 / 4000000000 + b, 1)",
    "a count that is also a predictor": "k ~ Binomial(n, inv_logit(a + b * n / (n + 1) + b^n))",
    "powers": "y ~ Normal(-a^2 + 2^b + (n + 1)^a + exp(b * x)^n - (-a)^3, 1)",
    "conditions": "y ~ Normal(if_else(a > x and not (b > 0 or x == 0), a, if_else(x > 0, b, 2)), 1)",
    "an undefined branch": "y ~ Normal(a + if_else(x > 0, b * log(x), 0), 1)",
    "aggregates of unknowns": "y ~ Normal(mean(a * x, by=g) + max(b * (n + x), by=g) + min(a + x) + sd(b * x), 1)",
    "one level": 'u[g] ~ Normal(a, 1); y ~ Normal(u[g] - u["b"] + b, 1)',
    "no exposure": "k ~ Poisson(n * (a^2 + b^2))",
    "no dose": "m = k * (x > 0); m ~ Binomial(n, max(x, 0) / 2 * inv_logit(a + b))",
    "no exposure, overdispersed": "k ~ NegBinomial(n * exp(a), exp(b))",
    "no exposure, with extra zeros": "k ~ Poisson(n * a^2, zero_inflated=inv_logit(b))",
    "bounds that are unknown": "u[g] ~ Uniform(a - 5, exp(b) + 5 + mean(x, by=g)); y ~ Normal(u[g], 1, lower=-exp(a))",
    "counts beyond an int": "big = k * 3000000000; big ~ Poisson(exp(a + b * x + 22))",
    "slopes": "k ~ Poisson(exp(a * x + b * log(y) - 1))",
    "a far probit tail": "hit = k > 0; hit ~ Bernoulli(inv_probit(a + b + 12))",
    "heavy-tailed degrees of freedom": "y ~ StudentT(exp(a + 40), b, 1)",
    "a huge beta-binomial": "k ~ BetaBinomial(n, exp(a + 40), exp(b + 41))",
}


@pytest.mark.parametrize("text", AWKWARD.values(), ids=AWKWARD)
def test_awkward_expressions(text):
    program = program_of(f"a, b ~ Normal(0, 1)\n{text}", TABLE)
    assert_same_density(program, near_zero(program))


def test_far_tails_and_extreme_arguments():
    for program in (*(program_of_tails([tail]) for tail in FAR_TAILS), *(program_of_extremes([e]) for e in EXTREMES)):
        assert_same_density(program, near_zero(program))


def test_large_values_keep_their_digits():
    table = {"y": [1e9 + y for y in TABLE["y"]], "x": TABLE["x"]}
    program = program_of("a ~ Normal(0, 1e10); b ~ Normal(0, 1); y ~ Normal(a + b * x, 1)", table)
    stan = emit(program)
    model = stanli.Model(stan_code=stan.source, data=stan.data, fast_math=True)
    points = near_zero(program) + [1e9 * (unknown.name == "a") for unknown in program.unknowns]
    gaps = Density(program).log_density(points) - [model.log_prob_grad(point)[0] for point in points]
    assert np.ptp(gaps) < 1e-5


def test_unconstraining_matches_stan():
    text = """
        top ~ Normal(0, 1, upper=2); s ~ HalfNormal(1); u[g] ~ Uniform(top - 1, top + s)
        cuts ~ Normal(0, 5); r = (k > 0) + (k > 1); r ~ OrderedLogistic(u[g], cuts)
    """
    program = program_of(text, TABLE)
    stan, points = emit(program), near_zero(program)
    parameters, model = Parameters(program, stan.names), stanli.Model(stan_code=stan.source, data=stan.data)
    rows = parameters.joined(Density(program).constrain(points))
    expected = [model.unconstrain(start) for start in parameters.starts(rows)]
    np.testing.assert_allclose(parameters.unconstrained(rows), expected, atol=1e-12)


def test_cmdstans_own_compiler_accepts_every_form(tmp_path):
    programs = [spelled_out(SPELLINGS, by_row) for by_row in (False, True)]
    programs += [program_of(f"a, b ~ Normal(0, 1)\n{text}", TABLE) for text in AWKWARD.values()]
    for program in programs:
        (tmp_path / "model.stan").write_text(emit(program).source)
        done = subprocess.run([find_cmdstan().folder / "bin/stanc", "model.stan"], cwd=tmp_path, capture_output=True)
        assert (done.returncode, done.stderr.decode()) == (0, "")


def assert_same_slopes_on_cmdstan(program):
    stan, point, density = emit(program, prefix="v_"), near_zero(program, 0.1)[:1], Density(program)
    parameters = Parameters(program, stan.names)
    (start,) = parameters.starts(parameters.joined(density.constrain(point)))
    with closing(CmdStanRunner(stan, find_cmdstan(), no_progress)) as runner:
        model = cmdstanpy.CmdStanModel(exe_file=runner.files["executable"])
        found = model.log_prob(start, runner.files["data"], sig_figs=17).to_numpy()
    np.testing.assert_allclose(found[:, 1:], density.gradient(point), rtol=1e-3, atol=1e-4)


def test_awkward_expressions_compile_and_agree_on_cmdstan():
    """All in one program, since a compile is slow."""
    lines, table = [], dict(TABLE)
    for at, text in enumerate(AWKWARD.values()):
        lines.append(re.sub(r'\b(a|b|u|y|k|m|hit|big)\b(?!")', rf"\g<1>{at}", f"a, b ~ Normal(0, 1)\n{text}"))
        table |= {f"y{at}": TABLE["y"], f"k{at}": TABLE["k"]}
    tails = {"Gamma(5000 + a^2, 1, censored=one)": 9000, "Poisson(exp(a), censored=one)": 400}
    tails |= {"Gamma(300 + a^2, 1, censored_below=one)": 299, "NegBinomial(3, exp(a), censored=one)": 5000}
    for at, (text, limit) in enumerate(tails.items()):
        lines.append(f"t{at} ~ {re.sub(r'\ba\b', 'a0', text)}")
        table |= {f"t{at}": [limit] * 6, "one": [1] * 6}
    assert_same_slopes_on_cmdstan(program_of("\n".join(lines), table))
