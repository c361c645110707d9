"""Whitening an effect with a serial prior is exact, leaves standard Normal noise, and makes no dense matrix."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support.identity import identity_gap, jacobian_gap

import hdsl
from hdsl.codegen import find_backend
from hdsl.density import survey
from hdsl.density.modes import is_whitened
from hdsl.expr import walk
from hdsl.passes import rewrite

PRIORS = "a, b ~ Normal(0, 3); s ~ HalfNormal(1)"
COUNTS = f"count ~ Poisson(exp(a + b * x + f[t])); {PRIORS}"
MAP = 'neighbours="pairs.csv"'
MODELS = {
    "a walk": f"{COUNTS}; f[t] ~ RandomWalk(s)",
    "a walk for each group": f"y ~ Normal(a + b * x + f[g, t], 1); f[g, t] ~ RandomWalk(s, over=t); {PRIORS}",
    "short walks": f"y ~ Normal(a + b * x + f[h, t], 1); f[h, t] ~ RandomWalk(s, over=t); {PRIORS}",
    "an AR1": f"{COUNTS}; f[t] ~ AR1(rho, s); rho ~ Uniform(-1, 1)",
    "a scale by hand": f"y ~ Normal(a + b * x + s * f[t], 1); f[t] ~ AR1(rho, 1); rho ~ Beta(2, 2); {PRIORS}",
    "a lag by hand": "count ~ Poisson(exp(b * x + f[i])); f[i] ~ Normal(a + rho * (lag(f, i, first=a) - a), s)"
    f"; rho ~ Beta(2, 2); {PRIORS}",
    "a map in parts": f"{COUNTS}; f[t] ~ BYM2(s, share, {MAP}); share ~ Beta(2, 2)",
    "heavy tails": f"y ~ StudentT(5, a + b * x + f[t], 1); f[t] ~ RandomWalk(s); {PRIORS}",
}


def table(size):
    """Times with gaps. As places, they lie in rows of ten, on two separate maps and one island."""
    rng = np.random.default_rng(0)
    t, x = np.sort(rng.choice(size + size // 5, size, replace=False)), rng.normal(size=size)
    pairs = [(i, j) for i in range(1, size) for j in (i + 1, i + 10) if j < size and (i < size / 2) == (j < size / 2)]
    pd.DataFrame(t[np.array(pairs)], columns=["one", "other"]).to_csv("pairs.csv", index=False)
    eta = 1 + 0.3 * x + np.sin(t / 6)
    columns = {"i": np.arange(size), "t": t, "x": x, "g": t % 2, "h": t // 8}
    return columns | {"count": rng.poisson(np.exp(eta)), "y": eta + rng.normal(size=size)}


def whitened(text, size):
    program = hdsl.parse(text).bind(table(size)).model.program
    plan = rewrite(program, find_backend("native").capabilities)
    assert is_whitened(plan.program)
    return program, plan


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("size", [40, 320])
@pytest.mark.parametrize("name", MODELS)
def test_it_keeps_the_density_and_states_the_real_jacobian(name, size):
    program, plan = whitened(MODELS[name], size)
    assert identity_gap(program, plan, np.random.default_rng(0)) < 1e-5
    assert jacobian_gap(program, plan) < 1e-3


@pytest.mark.parametrize("prior", ["RandomWalk(s)", "AR1(rho, s); rho ~ Beta(2, 2)", f"ICAR(s, {MAP})"])
def test_a_long_normal_field_becomes_standard_normal_on_a_sparse_basis(prior):
    size = 2000
    _, plan = whitened(f"y ~ Normal(a + b * x + f[t], 1); {PRIORS}; f[t] ~ {prior}", size)
    density, mode = survey(plan.program).density, survey(plan.program).modes[0]
    noise = density.positions(unknown.name for unknown in density.unknowns if unknown.dim)
    points = mode.centre + mode.scale * np.random.default_rng(0).normal(size=(20, density.size))
    assert np.sqrt(np.mean((density.gradient(points) + points)[:, noise] ** 2)) < 0.1
    matrices = [node.matrix for node in walk([plan.program.log_density()]) if hasattr(node, "matrix")]
    assert max(matrix.values.size for matrix in matrices) < 100 * size


def test_a_long_walk_has_the_posterior_that_quadrature_gives():
    data = table(320)
    fit = hdsl.parse("y ~ Normal(a + f[t], 1); f[t] ~ RandomWalk(s); a ~ Normal(0, 3); s ~ HalfNormal(1)").fit(
        data, seed=1
    )
    centring = np.eye(320) - 1 / 320
    sizes, axes = np.linalg.eigh(centring @ np.minimum.outer(data["t"], data["t"]) @ centring)
    # The first axis is the constant, which only the intercept has.
    s = np.linspace(0.05, 0.8, 300)
    heights = (
        stats.norm.logpdf((data["y"] @ axes)[1:], 0, np.sqrt(1 + np.outer(s**2, sizes[1:]))).sum(axis=1) - s**2 / 2
    )
    weights = np.exp(heights - heights.max())
    mean = np.average(s, weights=weights)
    sd = np.sqrt(np.average((s - mean) ** 2, weights=weights))
    found = fit.summary().loc["s"]
    assert fit.converged
    assert (found["mean"], found["sd"]) == pytest.approx((mean, sd), abs=0.12 * sd)
