"""The latent Gaussian view, against the evaluator and against matrices written out by hand."""

import numpy as np
import pytest

import hdsl
from hdsl.density.latent import latent_gaussian, linear_model
from hdsl.expr import evaluate

TABLE = {
    "g": [0, 0, 1, 2, 2, 2],
    "h": [0, 1, 0, 1, 0, 1],
    "x": [0.5, -1.0, 2.0, 0.0, 1.5, -0.3],
    "n": [3, 1, 7, 5, 2, 9],
    "k": [1, 0, 7, 0, 1, 4],
    "y": [1.2, 0.4, 3.3, 2.1, 0.9, 1.7],
}
PRIORS = "; m, b ~ Normal(0, 2); a[g] ~ Normal(m, s); c[h] ~ Normal(0, 3); s ~ HalfNormal(1)"


def program_of(line):
    return hdsl.parse(line + PRIORS).bind(TABLE).model.program


def from_matrices(latent, form, dim, values):
    """The sum of weights times designs times the field."""
    coefficients = np.r_[*(values[unknown.name] for unknown in latent.coefficients), 1]
    found = 0
    for weight, design in latent.designs(form, dim).items():
        effects = sum(block @ values[latent.effects[at].name] for at, block in design.blocks.items())
        found = found + evaluate(weight, values) * (coefficients @ design.columns + effects)
    return found


@pytest.mark.parametrize(
    ("line", "predictors", "conjugate"),
    [
        ("y ~ Normal(a[g] + b * x + c[h], s)", 1, "m b a c"),
        ('y ~ Normal(s * a[g] + x * a[g] - a["1"] + b + exp(s * x) + c[h], s)', 1, "m b a c"),
        ("k ~ Binomial(n, inv_logit(a[g] + b * x + s * x * c[h] + 2))", 1, ""),
        ("k ~ Poisson(n * s * exp(a[g] + b * x + c[h]))", 1, ""),
        ("y ~ StudentT(4, a[g] + b * x, exp(c[h]))", 2, ""),
        ("y ~ Normal(a[g] + b * x, exp(c[h]))", 2, "m b a"),
        ("y ~ Normal(a[g] * c[h] + b * x, s)", 3, "m b a"),
    ],
)
def test_the_matrices_give_each_predictor(line, predictors, conjugate):
    program, rng = program_of(line), np.random.default_rng(0)
    latent = latent_gaussian(program)
    values = {unknown.name: rng.uniform(0.5, 2, unknown.size) for unknown in program.unknowns}
    assert latent.names == {"m", "b", "a", "c"}
    (rows,) = latent.lines
    assert len(latent.predictors(rows)) == predictors
    for expr, form in latent.predictors(rows).items():
        np.testing.assert_allclose(from_matrices(latent, form, expr.dim, values), evaluate(expr, values))
    # Nothing but the prior of `a` reads `m`, so it stays conjugate only along with `a`.
    assert latent.conjugate.names == set(conjugate.split())
    assert latent_gaussian(program) is latent


def test_the_priors_give_the_joint_precision():
    program = program_of("k ~ Poisson(exp(a[g] + b * x + c[h]))")
    latent, s = latent_gaussian(program), {"s": np.array([0.7])}
    sizes = {unknown.name: unknown.size for unknown in sorted(latent.unknowns, key=lambda unknown: unknown.name)}
    units = [dict(zip(sizes, np.split(unit, np.cumsum([*sizes.values()])[:-1]), strict=True)) for unit in np.eye(7)]
    root = np.array(
        [
            np.hstack([from_matrices(latent, p.form, p.statement.dim, x) / evaluate(p.sd, s) for p in latent.priors])
            for x in units
        ]
    )
    covariance = np.diag([0.49] * 3 + [4, 9, 9, 0])  # a, b, c, m
    covariance[np.ix_([0, 1, 2, 6], [0, 1, 2, 6])] += 4
    np.testing.assert_allclose(root @ root.T, np.linalg.inv(covariance), atol=1e-12)


def test_a_normal_unknown_in_a_prior_sd_is_a_hyperparameter():
    program = program_of("y ~ Normal(a[g] + c[h] + u[g], 1); u[g] ~ Normal(0, exp(b))")
    assert linear_model(program).names == {"m", "a", "c", "u"}
    assert {unknown.name for unknown in linear_model(program).others().unknowns} == {"b", "s"}


@pytest.mark.parametrize("mean", ['a[g] + a["1"] + c[h] + b', "a[g] * exp(s * x) + c[h] + b", "a[g] + exp(c[h]) + b"])
def test_models_that_cross_products_cannot_stand_in_for(mean):
    assert linear_model(program_of(f"y ~ Normal({mean}, 1)")) is None


def fitted(mean):
    rng, rows = np.random.default_rng(0), np.arange(60)
    text = f"y ~ Normal({mean}, 1); a[g] ~ Normal(0, s); c[h] ~ Normal(0, s); s ~ LogNormal(-1, 0.1)"
    return hdsl.parse(text).fit(
        {"g": rows % 6, "h": rows % 5, "x": rows % 4, "y": rng.normal(size=60)}, seed=1, ess=100
    )


def test_variance_shares_square_each_rows_coefficient():
    fit = fitted("if_else(x > 2 + s, 3 * a[g], x * c[h])")
    expected = np.median(fit["s"]) * np.sqrt([9 / 4, (1 + 4) / 4])
    np.testing.assert_allclose(fit.variance_shares().sd[["g", "h"]], expected, rtol=0.01)


def test_a_product_of_effects_has_no_variance_shares():
    with pytest.raises(hdsl.HdslError):
        fitted("(1 + a[g]) * (1 + c[h])").variance_shares()
