"""Whitening is an exact change of variable, and leaves a posterior that is close to standard Normal."""

from dataclasses import replace

import numpy as np
import pytest
from support.identity import identity_gap, jacobian_gap

import hdsl
from hdsl.codegen import find_backend
from hdsl.density import survey
from hdsl.density.modes import is_whitened
from hdsl.expr import walk
from hdsl.passes import rewrite

NATIVE = find_backend("native").capabilities
NOTHING_COLLAPSED = replace(NATIVE, collapse_normals=False, crossed_normals=False)


def table(rows=240, groups=24, seed=0):
    rng = np.random.default_rng(seed)
    g, h, x = np.arange(rows) % groups, rng.integers(5, size=rows), rng.normal(size=rows)
    eta = 0.4 * x + rng.normal(0, 0.8, groups)[g] + rng.normal(0, 0.5, 5)[h]
    return {
        "g": g,
        "outer": g % 4,
        "h": h,
        "x": x,
        "year": 2000 + rng.integers(20, size=rows),
        "yes": 1 * (rng.logistic(size=rows) < eta),
        "count": rng.poisson(np.exp(eta) * rng.gamma(4, 0.25, rows)),
        "grade": np.digitize(eta + rng.logistic(size=rows), [-1, 0.3, 1.5]) + 1,
        "y": eta + rng.normal(size=rows),
        "se": rng.uniform(0.5, 2, groups)[g],
    }


EFFECT = "u[g] ~ Normal(0, s); s ~ HalfNormal(1); a, b ~ Normal(0, 3)"
MODELS = {
    "crossed": f"yes ~ Bernoulli(inv_logit(a + b * x + u[g] + v[h])); v[h] ~ Normal(0, s); {EFFECT}",
    "nested": f"count ~ Poisson(exp(a + b * x + u[g] + v[outer] + e[row])); {EFFECT}"
    "; v[outer] ~ Normal(0, t); e[row] ~ Normal(0, r); t ~ HalfCauchy(1); r ~ Uniform(0, 100)",
    "a mean of effects": "yes ~ Bernoulli(inv_logit(u[g] + b * x)); u[g] ~ Normal(v[outer], s * se)"
    "; v[outer] ~ StudentT(5, 0, t); b ~ Normal(0, 3); s, t ~ HalfNormal(1)",
    "correlated slopes": "count ~ Poisson(exp(u[g] + v[g] * x)); u[g], v[g] ~ MvNormal([a, b], sd=[s, t], corr=R)"
    "; R ~ LKJ(2); a, b ~ Normal(0, 3); s, t ~ HalfNormal(1)",
    "non-centred by hand": "yes ~ Bernoulli(inv_probit(a + b * x + s * z[g])); z[g] ~ Normal(0, 1)"
    "; s ~ Exponential(1); a, b ~ StudentT(3, 0, 3)",
    "a dispersion": f"count ~ NegBinomial(exp(a + b * x + u[g]), k); k ~ Gamma(2, 0.2); {EFFECT}",
    "cut points": "grade ~ OrderedLogistic(b * x + u[g], cuts); cuts ~ Normal(0, 5); b ~ Normal(0, 3)"
    "; u[g] ~ Normal(0, s); s ~ HalfNormal(1)",
    "a bounded slope, far from 0": "yes ~ Bernoulli(inv_logit(a + b * year + u[g])); b ~ Uniform(-1, 1)"
    "; a ~ Normal(0, 1000); u[g] ~ Normal(0, 1 / sqrt(tau)); tau ~ Gamma(1, 1)",
    "shrunk terms": "X = terms(x * factor(h) + scale(year)); yes ~ Bernoulli(inv_logit(a + X @ b + u[g]))"
    "; b[X] ~ Normal(0, t); u[g] ~ Normal(0, s); a ~ Normal(0, 3); s, t ~ HalfNormal(1)",
    "no hyperparameters": "X = terms(x * factor(h)); count ~ Poisson(exp(a + X @ b))"
    "; b[X] ~ Normal(0, 3); a ~ Normal(0, 3)",
    "two predictors": f"count ~ NegBinomial(exp(a + u[g]), exp(b * x + v[h])); v[h] ~ Normal(0, s); {EFFECT}",
    "a sum of 0": f"yes ~ Bernoulli(inv_logit(a + b * x + u[g] + v[h])); v[h] ~ Normal(0, s, sum=0); {EFFECT}",
    "weights": f"yes ~ Bernoulli(inv_logit(a + b * x + u[g]), weights=1 + h); {EFFECT}",
    "censored": f"y ~ Normal(a + b * x + u[g], t, censored=y > 1.5); t ~ HalfNormal(2); {EFFECT}",
}


def whitened(text, data, capabilities=NATIVE):
    program = hdsl.parse(text).bind(data).model.program
    plan = rewrite(program, capabilities)
    assert is_whitened(plan.program)
    return program, plan


@pytest.mark.parametrize("name", MODELS)
def test_it_keeps_the_density_and_states_the_real_jacobian(name):
    program, plan = whitened(MODELS[name], table())
    assert identity_gap(program, plan, np.random.default_rng(0)) < 1e-5  # as written, a tiny scale costs digits
    assert jacobian_gap(program, plan) < 1e-3


@pytest.mark.parametrize("groups", [24, 400])
def test_a_normal_field_becomes_standard_normal_at_any_scale(groups):
    text = f"y ~ Normal(a + b * x + u[g], 1); {EFFECT}"
    found = survey(whitened(text, table(10 * groups, groups), NOTHING_COLLAPSED)[1].program)
    density, mode = found.density, found.modes[0]
    noise = density.positions(unknown.name for unknown in density.unknowns if unknown.dim)
    points = mode.centre + mode.scale * np.random.default_rng(0).normal(size=(20, density.size))
    assert np.abs(density.gradient(points) + points)[:, noise].max() < 0.1


def test_large_crossed_groupings_make_no_dense_matrix():
    rng = np.random.default_rng(0)
    data = {"g": rng.integers(2000, size=12_000), "h": rng.integers(1000, size=12_000)}
    data["yes"] = 1 * (rng.logistic(size=12_000) < rng.normal(size=2000)[data["g"]] + rng.normal(size=1000)[data["h"]])
    text = "yes ~ Bernoulli(inv_logit(u[g] + v[h])); u[g] ~ Normal(0, s); v[h] ~ Normal(0, s); s ~ HalfNormal(1)"
    program, plan = whitened(text, data)
    assert identity_gap(program, plan, rng) < 1e-6
    matrices = [node.matrix for node in walk([plan.program.log_density()]) if hasattr(node, "matrix")]
    assert max(matrix.values.size for matrix in matrices) < 20_000


@pytest.mark.parametrize("matrix", ["X", "(X - mean(X))"])
def test_predictors_beside_a_large_factor_keep_their_correlations(matrix):
    data = table(4400, 1100)
    text = f"X = terms(x + year + factor(g)); y ~ Normal(a + {matrix} @ b, 1); b[X] ~ Normal(0, 2)"
    program, plan = whitened(f"{text}; a ~ Normal(0, 100)", data, NOTHING_COLLAPSED)
    assert identity_gap(program, plan, np.random.default_rng(0)) < 1e-6
    points = np.random.default_rng(0).normal(size=(3, program.size))
    assert np.abs(survey(plan.program).density.gradient(points) + points).max() < (1e-4 if matrix == "X" else 0.02)
    matrices = [node.matrix for node in walk([plan.program.log_density()]) if hasattr(node, "matrix")]
    assert max(matrix.values.size for matrix in matrices) < 20_000


@pytest.mark.parametrize(
    "text",
    [
        f"y ~ StudentT(2, a + b * x + u[g], 1); {EFFECT}",  # which may have several modes
        "count ~ Poisson(exp(a + u[g])); u[g] ~ Normal(0, s); s ~ LogNormal(-6, 0.1); a ~ Normal(0, 3)",
    ],
)
def test_it_declines_what_may_not_be_one_hill(text):
    data = table() | {"count": np.tile([0, 3000], 120)}
    assert not is_whitened(rewrite(hdsl.parse(text).bind(data).model.program, NATIVE).program)
