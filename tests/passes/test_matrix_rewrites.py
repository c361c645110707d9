"""A design matrix takes the fast paths that its coefficients would take one by one, and each keeps the posterior."""

import numpy as np
import pytest
from support.identity import identity_gap

import hdsl
from hdsl.codegen import find_backend
from hdsl.passes import rewrite

RNG, ROWS = np.random.default_rng(5), 400
X = RNG.normal(1, 1, (ROWS, 12))
T = {f"x{at:02}": column for at, column in enumerate(X.T)}
T |= {"g": RNG.integers(0, 15, ROWS), "h": RNG.integers(0, 14, ROWS), "f": RNG.choice(list("abc"), ROWS)}
T |= {"s": RNG.uniform(0.5, 2, ROWS), "k": RNG.integers(0, 2, ROWS), "many": np.arange(ROWS) % 110}
T["y"] = 3 + X @ RNG.normal(0, 0.1, 12) + RNG.normal(size=15)[T["g"]] + RNG.normal(size=ROWS)
WIDE, PRIORS = 'X = terms(columns("x*"))', "a ~ Normal(0, 5); b[X] ~ Normal(0, 1); sigma ~ HalfNormal(2)"
GROUPS = "u[g] ~ Normal(0, tau); tau ~ HalfNormal(1)"
SHRUNK = "a ~ Normal(0, 5); b[X] ~ StudentT(3, 0, r * local[X]); local[X], r, sigma ~ HalfNormal(1)"


@pytest.mark.parametrize(
    ("text", "backend", "note", "most"),
    [
        (f"{WIDE}; y ~ Normal(a + s + X @ b, sigma * s); {PRIORS}", "native", "400 rows of y into 13 and a sum", 30),
        (f"{WIDE}; y ~ Normal(a + X @ b, sigma); {SHRUNK}", "jags", "400 rows of y into 13 and a sum", None),
        (f"{WIDE}; y ~ Normal(a + X @ b + u[g], sigma); {PRIORS}; {GROUPS}", "stanli", "collapsed a, u", 150),
        (f"{WIDE}; y ~ Normal(a + X @ b + u[g], sigma); {SHRUNK}; {GROUPS}", "native", "collapsed a, u", 200),
        (f"X = terms(f); y ~ Normal(a - sum(mean(X) * b) + X @ b, sigma); {PRIORS}", "native", "collapsed", 30),
        ("X = terms(f); k ~ Bernoulli(inv_logit(X @ b)); b[X] ~ Normal(0, 1)", "native", "into 3 that share", 10),
        ("X = terms(factor(many)); k ~ Poisson(exp(X @ b)); b[X] ~ Normal(0, 1)", "stanli", "into 110 that", 250),
        (f"{WIDE}; k ~ Poisson(exp(a - X @ b)); a, b[X] ~ Normal(0, 0.1)", "jags", "at the predictors' means", None),
        (f"{WIDE}; k ~ Poisson(exp(a - X @ b)); a, b[X] ~ Normal(0, 0.1)", "stanli", "whitened", None),
    ],
)
def test_a_rewrite_sees_through_the_product(text, backend, note, most):
    program = hdsl.parse(text).bind(T).model.program
    plan = rewrite(program, find_backend(backend).capabilities)
    assert note in " ".join(plan.notes)
    assert most is None or max(line.dim.size for line in plan.program.statements if line.dim) <= most < ROWS
    assert identity_gap(program, plan, np.random.default_rng(0)) < 1e-7


@pytest.mark.parametrize(("rows", "is_projected"), [(400, False), (10_000, True)])
def test_a_sparse_matrix_is_projected_where_that_shrinks_it(rows, is_projected):
    table = {"x": np.resize(X, rows), "many": np.arange(rows) % 110, "y": np.resize(T["y"], rows)}
    model = hdsl.parse(f"X = terms(x + factor(many)); y ~ Normal(a + scale(X) @ b, sigma); {PRIORS}")
    program = model.bind(table).model.program
    plan = rewrite(program, find_backend("stanli").capabilities)
    assert ("by QR" in " ".join(plan.notes)) == is_projected
    assert identity_gap(program, plan, np.random.default_rng(0)) < 1e-6


@pytest.mark.parametrize("crossed", [False, True])
def test_gibbs_sampling_gives_the_posterior_of_a_ridge(crossed):
    """Given the ridge's sd all is Normal, so quadrature over that sd is exact."""
    effects, priors = (" + u[g] + v[h]", "; u[g], v[h] ~ Normal(0, 1)") if crossed else ("", "")
    text = (
        f"{WIDE}; y ~ Normal(a + X @ b{effects}, 1); a ~ Normal(0, 5); b[X] ~ Normal(0, r); r ~ HalfNormal(1){priors}"
    )
    fit = hdsl.parse(text).fit(T, seed=1, ess=4000)
    assert fit.converged
    assert fit.posterior.run.method == "Gibbs sampling by whole groupings"
    design = np.column_stack([np.ones(ROWS), X, *[np.eye(15)[T["g"]], np.eye(14)[T["h"]]] * crossed])
    grid, heights, means, squares = np.arange(0.0005, 0.5, 0.001), [], [], []
    for r in grid:
        sds = np.r_[5, np.full(12, r), np.ones(29 * crossed)]
        covariance = np.linalg.inv(design.T @ design + np.diag(sds**-2))
        mean = covariance @ design.T @ T["y"]
        heights.append((mean @ design.T @ T["y"] + np.linalg.slogdet(covariance)[1] - r**2) / 2 - np.log(sds).sum())
        means.append([*mean[:13], r])
        squares.append([*(mean**2 + np.diag(covariance))[:13], r**2])
    weights = np.exp(heights - np.max(heights))
    mean, square = (np.average(moments, axis=0, weights=weights) for moments in (means, squares))
    found, sd = fit.summary().loc[["a", *(f"b[x{at:02}]" for at in range(12)), "r"]], np.sqrt(square - mean**2)
    np.testing.assert_allclose((found["mean"] - mean) / sd, 0, atol=0.07)
    np.testing.assert_allclose(found["sd"], sd, rtol=0.06)
