"""LOO where a row sets a latent value or a bound by itself, against sums over fine grids."""

import numpy as np
import pytest
from scipy import special, stats

import hdsl

NAN = np.nan
COUNTS = np.array([0, 0, 1, 30, 3, 5, 140, 0])
REALS = np.array([0.3, 1.9, -2.8, 2.6, 1.1, 6.5, 1.4, -0.2])
M = np.linspace(0, 2, 101)[1::2, None]  # the midpoints of m ~ Uniform(0, 2), the one unknown that the rows share
U = np.linspace(-12, 12, 4801)[:, None, None]
N = stats.norm.pdf


def loo(lines, table, **options):
    return hdsl.parse(f"{lines}; m ~ Uniform(0, 2)").fit(table, seed=1).loo(**options)


def over_u(integrand):
    return integrand.sum(axis=0) * (U[1] - U[0])


def exact(terms, rest=1.0):
    """From each row's density at each m, and whatever else weighs m."""
    whole = terms.prod(axis=1, keepdims=True) * rest
    others = [np.delete(terms, row, axis=1).prod(axis=1, keepdims=True) * rest for row in range(terms.shape[1])]
    return np.log(whole.sum() / np.sum(others, axis=(1, 2)))


def assert_scores(found, wanted, *, refits=0, tolerance=0.08):
    assert found.trusted, found.doubts
    assert np.allclose(found.details.elpd, wanted, atol=tolerance), found.details.elpd.to_numpy() - wanted
    assert found.details.refitted.sum() <= refits


OWN = {
    "a log link": (
        "y ~ Poisson(exp(m + u[row])); u[row] ~ Normal(0, 2)",
        COUNTS,
        lambda y: over_u(stats.poisson.pmf(y, np.exp(M + U)) * N(U, 0, 2)),
    ),
    "two effects": (
        "y ~ Poisson(exp(m + u[row] + v[row])); u[row] ~ Normal(0, 1.6); v[row] ~ Normal(0, 1.2)",
        COUNTS,
        lambda y: over_u(stats.poisson.pmf(y, np.exp(M + U)) * N(U, 0, 2)),
    ),
    "nested effects": (
        "y ~ Normal(u[row], 0.1); u[row] ~ Normal(v[row], 0.3); v[row] ~ Normal(m, 3)",
        REALS,
        lambda y: N(y, M, 9.1**0.5),
    ),
    "correlated effects": (
        "y ~ Normal(u[row] + 2 * v[row], 0.1); u[row], v[row] ~ MvNormal([m, 0], sd=[2, 1], corr=0.5)",
        REALS,
        lambda y: N(y, M, 12.01**0.5),
    ),
    "heavy tails and a kink": (
        "y ~ Laplace(u[row], 0.2); u[row] ~ StudentT(3, m, 1)",
        REALS,
        lambda y: over_u(stats.laplace.pdf(y, U, 0.2) * stats.t.pdf(U, 3, M)),
    ),
    "a scale": (
        "y ~ Normal(m, precision=u[row]); u[row] ~ Gamma(1.5, 1.5)",
        REALS,
        lambda y: stats.t.pdf(y, 3, M),
    ),
    "a share": (
        "y ~ Poisson(150 * u[row]); u[row] ~ Beta(m + 0.5, 2)",
        COUNTS,
        lambda y: over_u(
            stats.poisson.pmf(y, 150 * (p := special.expit(U))) * stats.beta.pdf(p, M + 0.5, 2) * p * (1 - p)
        ),
    ),
    "walls": (
        "y ~ Normal(u[row], 1); u[row] ~ Uniform(m - 4, m + 4)",
        REALS,
        lambda y: (stats.norm.cdf(y, M - 4) - stats.norm.cdf(y, M + 4)) / 8,
    ),
    "a label": (
        "y ~ Poisson(4 * m * (1 - z[row])); z[row] ~ Bernoulli(0.4)",
        np.array([0, 0, 0, 3, 5, 4, 0, 6]),
        lambda y: 0.4 * (y == 0) + 0.6 * stats.poisson.pmf(y, 4 * M),
    ),
    "a label and an effect": (
        "y ~ Normal(u[row], 0.5); u[row] ~ Normal(m + 4 * z[row], 1.5); z[row] ~ Bernoulli(0.3)",
        REALS,
        lambda y: 0.7 * N(y, M, 2.5**0.5) + 0.3 * N(y, M + 4, 2.5**0.5),
    ),
    "a count": (
        "y ~ Binomial(n[row], 0.8); n[row] ~ Poisson(5 * m)",
        np.array([2, 0, 7, 3, 5, 4, 1, 6]),
        lambda y: stats.poisson.pmf(y, 4 * M),
    ),
}


@pytest.mark.parametrize("kind", OWN)
def test_own_values_are_integrated_out(kind):
    lines, y, density = OWN[kind]
    assert_scores(loo(lines, {"y": y}), exact(density(y)), refits=1)


@pytest.mark.parametrize(("option", "tail"), [("censored", stats.norm.sf), ("censored_below", stats.norm.cdf)])
def test_a_censored_row_has_its_effect_integrated_out(option, tail):
    beyond = np.abs(REALS) > 2
    found = loo(f"y ~ Normal(u[row], 0.5, {option}=c); u[row] ~ Normal(m, 3)", {"y": REALS, "c": beyond * 1})
    assert_scores(found, exact(np.where(beyond, tail(REALS, M, 9.25**0.5), N(REALS, M, 9.25**0.5))))


def test_counts_censored_on_both_sides_have_their_effects_integrated_out():
    y, wide = np.array([2, 3, 9, 5, 9, 2]), stats.nbinom(2, 1 / (2 + M))
    lines = "y ~ Poisson(u[row], censored=y >= 9, censored_below=y <= 2); u[row] ~ Gamma(2, 1 / (1 + m))"
    assert_scores(loo(lines, {"y": y}), exact(np.select([y == 9, y == 2], [wide.sf(8), wide.cdf(2)], wide.pmf(y))))


def test_fits_that_censor_on_different_sides_are_not_compared():
    table, lines = {"y": REALS, "c": REALS > 2}, "y ~ Normal(m, 3, {}=c); m ~ Normal(0, 3)"
    with pytest.raises(hdsl.UsageError, match="censored alike"):
        hdsl.loo([hdsl.parse(lines.format(option)).fit(table, seed=1) for option in ("censored", "censored_below")])


def test_a_missing_label_is_summed_out_given_the_other_column_that_reads_it():
    x, y = np.array([0, NAN, NAN, 1, NAN, NAN]), np.array([0.8, 1.4, 0.2, 11.3, 10.1, 11.9])
    w = np.array([0.2, 0.9, -0.4, 1.1, 0.1, 1.6])
    found = loo(
        "y ~ Normal(m + 10 * x, 1); w ~ Normal(x, 1); x ~ Bernoulli(0.3)", {"x": x, "y": y, "w": w}, response="y"
    )
    yes = np.where(np.isnan(x), 0.3 * N(w, 1) / (0.3 * N(w, 1) + 0.7 * N(w)), x)
    assert_scores(found, exact(yes * N(y, M + 10) + (1 - yes) * N(y, M)))


def test_a_missing_measurement_is_integrated_out_given_the_other_column_that_reads_it():
    x, y, w = np.array([0.1, NAN, NAN, 1.0, NAN]), np.array([4, 0, 25, 11, 9]), np.array([0.2, -0.9, 1.4, 1.1, 0.1])
    found = loo("y ~ Poisson(exp(m + x)); w ~ Normal(x, 1); x ~ Normal(0, 1)", {"x": x, "y": y, "w": w}, response="y")
    filled = over_u(stats.poisson.pmf(y, np.exp(M + U)) * N(U, w / 2, 0.5**0.5))
    assert_scores(found, exact(np.where(np.isnan(x), filled, stats.poisson.pmf(y, np.exp(M + np.nan_to_num(x))))))


def test_a_label_that_one_of_its_rows_settles_is_summed_out():
    y = np.array([[1, 0, 0], [0, 0, 0], [1, 1, 0], [0, 1, 0]])
    found = loo("y ~ Bernoulli(z[g] * m / 2); z[g] ~ Bernoulli(0.5)", {"y": y.ravel(), "g": np.arange(12) // 3})

    def evidence(sites):
        return np.prod([stats.bernoulli.pmf(s, M / 2).prod(axis=1) + (not s.any()) for s in sites], axis=0).sum()

    without = [evidence([np.delete(s, j) if g == i else s for g, s in enumerate(y)]) for i, j in np.ndindex(y.shape)]
    assert_scores(found, np.log(evidence(y) / np.array(without)))


def test_a_single_value_that_only_one_row_reads_is_its_own():
    x = np.arange(8) == 5
    found = loo("y ~ Normal(m + 6 * z * x, 2); z ~ Bernoulli(0.1)", {"y": REALS + 8 * x, "x": x * 1})
    assert_scores(found, exact(0.9 * N(REALS + 8 * x, M, 2) + 0.1 * N(REALS + 8 * x, M + 6 * x, 2)), tolerance=0.12)


def test_a_label_that_is_also_read_through_a_sum_is_refitted():
    y, labels = np.array([0.4, 7.1, 1.3, 6.6]), np.array(list(np.ndindex(2, 2, 2, 2)))[:, None]
    found = loo("y ~ Normal(m + 6 * z[row] + sum(z) / 9, 1); z[row] ~ Bernoulli(0.5)", {"y": y})
    terms = N(y, M + 6 * labels + labels.sum(axis=2, keepdims=True) / 9).reshape(-1, 4)
    assert_scores(found, exact(terms), refits=4, tolerance=0.15)


def test_a_held_out_group_has_a_narrow_likelihood_integrated_over_a_wide_prior():
    y = np.array([20, 22, 3000, 3050, 400, 380])
    found = loo("y ~ Poisson(exp(u[g])); u[g] ~ Normal(m, 5)", {"y": y, "g": np.arange(6) // 2}, leave_out="g")
    each = stats.poisson.pmf(y, np.exp(U))
    rows, groups = over_u(each * N(U, M, 5)), over_u(each[..., ::2] * each[..., 1::2] * N(U, M, 5))
    weights = np.array([np.delete(groups, g // 2, axis=1).prod(axis=1) for g in range(6)]).T
    assert_scores(found, np.log(np.average(rows, axis=0, weights=weights)).reshape(3, 2).sum(axis=1), refits=3)


FINE = np.linspace(0, 2, 8001)[1::2, None]
BOUNDED = {
    "a uniform": ("y ~ Uniform(0, 3 * m)", [0.3, 0.5, 0.9, 1.1, 1.6, 2.7], lambda y: stats.uniform.pdf(y, 0, 3 * FINE)),
    "a tie": ("y ~ Uniform(0, 3 * m)", [0.3, 0.5, 0.9, 1.1, 2.7, 2.7], lambda y: stats.uniform.pdf(y, 0, 3 * FINE)),
    "a truncation": ("y ~ Exponential(1, lower=m)", [0.7, 1.3, 1.9, 1.5, 2.7], lambda y: stats.expon.pdf(y, FINE)),
    "trials": (
        "y ~ Binomial(4 + n, m / 2); n ~ Binomial(1, 0.2)",
        [3, 4, 2, 4, 5, 3],
        lambda y: np.concatenate([stats.binom.pmf(y, n, M / 2) for n in (4, 4, 4, 4, 5)]),
    ),
}


@pytest.mark.parametrize("kind", BOUNDED)
def test_a_row_that_bounds_an_unknown_is_scored_beyond_the_bound(kind):
    lines, y, density = BOUNDED[kind]
    assert_scores(loo(lines, {"y": y}), exact(density(np.array(y))), refits=1, tolerance=0.2)


def test_each_group_has_its_bound_and_without_a_refit_the_score_is_doubted():
    table = {"y": [0.3, 0.5, 0.9, 1.6, 4, 5, 9, 3], "g": np.arange(8) // 4}
    found = loo("y ~ Uniform(0, b[g]); b[g] ~ Exponential(m)", table, refits=0)
    assert np.flatnonzero(np.isinf(found.details.pareto_k)).tolist() == [3, 6] and not found.trusted
