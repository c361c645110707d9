"""The rewrites that a Gibbs engine asks for are listed, exact, and absent from a model that is run as written."""

from dataclasses import replace

import numpy as np
import pytest
from support.identity import identity_gap, jacobian_gap
from support.spellings import SPELLINGS

import hdsl
from hdsl.backends.jags import BACKEND, driver, glm
from hdsl.codegen import Backend, find_backend
from hdsl.passes import rewrite
from hdsl.passes.units import in_units

UNCOLLAPSED = replace(BACKEND.capabilities, collapse_rates=False, collapse_normals=False)
rng = np.random.default_rng(0)
G, H = np.arange(120) % 20, np.arange(120) // 30
TABLE = {"g": G, "h": H, "x": rng.normal(size=120), "y": G + rng.normal(size=120), "k": rng.poisson(3, 120)}
TABLE |= {"yes": rng.random(120) < G / 20, "r": rng.integers(1, 5, 120)}
EVERY_KIND = """
    y ~ Normal(a[g] + b * x / 1e6, 1); a[g] ~ Normal(m, 3); m ~ Normal(0, 9); b ~ Normal(0, 1e7)
    k ~ NegBinomial(exp(c + d * x), 5); c, d ~ Normal(0, 2)
"""
CROSSED = "y ~ Normal(m + a[g] + b[h], 1); a[g], b[h] ~ Normal(0, 1); m ~ Normal(2, 3)"


def program_of(text, table=TABLE):
    return hdsl.parse(text).bind(table).model.program


def assert_exact(program, plan):
    assert identity_gap(program, plan, np.random.default_rng(0)) < 1e-6
    assert jacobian_gap(program, plan) < 1e-4


@pytest.mark.parametrize(
    ("text", "notes"),
    [
        (EVERY_KIND, ["a as a deviation from its mean", "c, d along axes", "b in units of"]),
        ("r ~ OrderedLogistic(b * x, cuts); cuts ~ Normal(0, 5); b ~ StudentT(3, 0, 1)", ["cuts, b along axes"]),
        ("k ~ NegBinomial(u, v); v ~ Gamma(0.1, 0.1); u ~ Uniform(v / 99, 9 + v)", ["v, u along axes"]),
        ("y ~ Normal(b * x / 1e6, 1); b ~ Flat()", ["b in units of"]),
    ],
)
def test_each_is_noted_and_exact(text, notes):
    program = program_of(text)
    plan = rewrite(program, UNCOLLAPSED)
    assert all(note in "\n".join(plan.notes) for note in notes), plan.notes
    assert_exact(program, plan)


def test_out_of_a_block_the_intercept_is_an_effects_mean(monkeypatch):
    monkeypatch.setattr(glm, "MOST_CROSSED", 1)
    program = program_of(CROSSED)
    plan = rewrite(program, UNCOLLAPSED)
    assert "made m the mean of b" in plan.notes[-1]
    assert "m" not in plan.program.observations[0].vars
    assert_exact(program, plan)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("yes ~ Bernoulli(inv_logit(m + a[g])); a[g] ~ Normal(0, 1); m ~ Flat()", "am"),
        ("y ~ Normal(a[g] * b[h], 1); a[g], b[h] ~ Normal(1, 1)", "ab"),
        ("y ~ Normal(m + exp(b * x), exp(s)); m, b, s ~ Normal(0, 1)", "m"),
        ("k ~ Poisson(exp(m + a[g])); m, a[g] ~ Normal(0, 1)", ""),
    ],
)
def test_what_jags_takes_in_blocks(text, names):
    assert glm.in_blocks(program_of(text)) == set(names)


def test_every_continuous_prior_keeps_its_shape_in_other_units():
    for spelling in (spelling for spelling in SPELLINGS if not (spelling.discrete or spelling.censored)):
        program = program_of(f"u ~ {spelling.text}; y ~ Normal(u, 1)", {"y": [0.5]})
        if not spelling.template.startswith(("Beta", "VonMises")):  # which never spread wide
            assert identity_gap(program, in_units(program, "u", 128), np.random.default_rng(0)) < 1e-6, spelling.text


def test_check_lists_them():
    model = hdsl.parse(EVERY_KIND)
    assert any(line.startswith("Rewrite: sampled") and "axes" in line for line in model.check(TABLE, backend="jags"))
    assert not any("Rewrite" in line for line in model.check(TABLE, backend="jags", rewrite=False))


@pytest.mark.engines
def test_jags_is_given_the_model_as_written(monkeypatch):
    sources, emit = [], driver.emit
    monkeypatch.setattr(driver, "emit", lambda graph: sources.append(emit(graph)) or sources[-1])
    model = hdsl.parse(EVERY_KIND)
    model.fit(TABLE, backend="jags", rewrite=False, draws=20, seed=1)
    model.compare(TABLE, backends=["jags"], draws=20, seed=1)
    unrewritten, rewritten, control = sources
    assert set(unrewritten.inits) == set(control.inits) == set("abcdm") != set(rewritten.inits)
    assert "a[j] ~ dnorm(m, " in control.text


class NeedsRewrites(Backend):
    """Native, but in doubt of every run that has an unknown of the spec's own."""

    name, capabilities = "native", find_backend("native").capabilities

    def engine(self):
        return "doubter 1.0"

    def start(self, program, settings):
        sampler = find_backend("native").start(program, settings)
        if any(unknown.name == "a" for unknown in program.unknowns):
            draw = sampler.draw
            sampler.draw = lambda count: replace(draw(count), doubts=("it is as written",))
        return sampler


@pytest.mark.engines
def test_the_control_goes_on_to_an_engine_that_can_run_it():
    model = hdsl.parse("y ~ Normal(a[h], s); a[h] ~ Normal(9, 5); s ~ HalfNormal(9)")
    found = model.compare(TABLE, backends=["jags", NeedsRewrites()], seed=1)
    assert found.verdict == "agree"
    assert found.runs.to_pandas()["status"].to_dict() == {
        **dict.fromkeys(["jags", "native", "jags as written"], "counted"),
        "native as written": "not trusted: it is as written",
    }


@pytest.mark.engines
def test_a_count_moves_with_its_mean_and_stops_at_0():
    text, table = "y ~ Normal(n, 1); n ~ Poisson(r); r ~ Density(exp(-r / 3), lower=0)", {"y": [0.6]}
    program = program_of(text, table)
    plan = rewrite(program, BACKEND.capabilities)
    assert not any(unknown.var.discrete for unknown in plan.program.unknowns)
    assert identity_gap(program, plan, np.random.default_rng(0)) < 1e-6
    counts = np.arange(20)
    weights = 0.75**counts * np.exp(-0.5 * (counts - 0.6) ** 2)  # a Poisson with an Exponential mean is geometric
    found = hdsl.parse(text).fit(table, backend="jags", seed=1, ess=4000).ask("P(n == 0)", "P(n == 1)")["probability"]
    assert found.tolist() == pytest.approx(weights[:2] / weights.sum(), abs=0.03)
