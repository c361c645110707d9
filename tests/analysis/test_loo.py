import json

import numpy as np
import pytest
from scipy import special, stats
from support.posteriors import SPECS

import hdsl

Y = np.array([0.3, 1.9, 0.8, 2.6, 1.1, 0.5, 1.4, 3.0])


def fitted(spec, table, **options):
    return hdsl.parse(spec).fit(table, **{"seed": 1, "ess": 4000} | options)


def conditional_scores(y, covariance, folds):
    """Each row's exact log density given the rows outside its fold, in a model whose rows are jointly Normal."""
    found = []
    for row in range(len(y)):
        rest = folds != folds[row]
        weights = np.linalg.solve(covariance[np.ix_(rest, rest)], covariance[rest, row])
        sd = np.sqrt(covariance[row, row] - weights @ covariance[rest, row])
        found.append(stats.norm(weights @ y[rest], sd).logpdf(y[row]))
    return np.array(found)


def test_psis_matches_exact_refitting_and_arviz():
    import arviz as az

    fit = fitted("y ~ Normal(m, 1); m ~ Normal(0, 3)", {"y": [*Y[:4], None, *Y[4:]]})
    found = fit.loo()
    assert found.trusted and np.allclose(
        found.details.elpd, conditional_scores(Y, 9 + np.eye(8), np.arange(8)), atol=0.04
    )
    tree = fit.to_arviz(log_likelihood=True, predictive=True, prior=True)
    theirs = az.loo(tree)
    assert np.allclose(found.table[["elpd", "se", "p_loo"]], [[theirs.elpd, theirs.se, theirs.p]], atol=0.01)
    assert az.loo_pit(tree)["y"].size == 8 and float(tree["prior_predictive"]["y"].std()) == pytest.approx(
        10**0.5, rel=0.1
    )


@pytest.mark.parametrize("option", ["", ", censored=over == 1"])
def test_a_transformed_response_scores_on_its_own_scale(option):
    lines = [f"log(y) ~ Normal(m, s{option})", f"y ~ LogNormal(m, s{option})"]
    fits = [
        fitted(f"{line}; m ~ Normal(0, 3); s ~ Uniform(0.7, 1.3)", {"y": 5 * Y, "over": (Y > 2) * 1}) for line in lines
    ]
    assert abs(hdsl.loo(fits).table.elpd_diff.iloc[1]) < 0.1


def test_rows_alone_in_their_groups_have_the_effect_integrated_out():
    groups = np.array([0, 0, 0, 1, 2, 3, 4, 5])
    found = fitted("y ~ Normal(m + 2 * a[g], 0.8); a[g] ~ Normal(1, 1); m ~ Normal(-2, 3)", {"y": Y, "g": groups}).loo()
    exact = conditional_scores(Y, 9 + 4 * np.equal.outer(groups, groups) + 0.64 * np.eye(8), np.arange(8))
    assert np.allclose(found.details.elpd, exact, atol=0.1) and not found.details.refitted[3:].any()


@pytest.mark.parametrize(
    ("lines", "marginal"),
    [
        ("y ~ Binomial(n, p[row]); p[row] ~ Beta(k, 4)", lambda y, n, k: stats.betabinom(n, k, 4).logpmf(y)),
        ("y ~ Poisson(n * r[row]); r[row] ~ Gamma(k, 4)", lambda y, n, k: stats.nbinom(k, 4 / (4 + n)).logpmf(y)),
        ("y ~ Exponential(r[row] / n); r[row] ~ Gamma(k, 4)", lambda y, n, k: stats.lomax(k, scale=4 * n).logpdf(y)),
    ],
)
def test_conjugate_rates_match_quadrature(lines, marginal):
    y, n, k = np.array([1, 9, 4, 20, 7]), np.array([20, 30, 25, 40, 20]), np.linspace(1, 5, 2001)[:, None]
    terms = marginal(y, n, k)
    whole = terms.sum(axis=1, keepdims=True)
    exact = special.logsumexp(whole) - special.logsumexp(whole - terms, axis=0)
    assert np.allclose(fitted(f"{lines}; k ~ Uniform(1, 5)", {"y": y, "n": n}).loo().details.elpd, exact, atol=0.05)


def test_a_missing_predictor_is_integrated_out_of_its_row():
    x = np.array([0.1, np.nan, 0.3, 1.2, np.nan, np.nan, 0.4, 1.1])
    fit = fitted("y ~ Normal(m + 2 * x, 0.8); x ~ Normal(0.5, 1); m ~ Normal(0, 3)", {"y": Y, "x": x})
    exact = conditional_scores(Y - 2 * np.nan_to_num(x, nan=0.5), 9 + np.diag(0.64 + 4 * np.isnan(x)), np.arange(8))
    found = fit.loo(response="y").details
    assert np.allclose(found.elpd, exact, atol=0.05) and not found.refitted.any()


def test_a_row_with_a_high_k_is_refitted_or_else_doubted():
    x = np.array([0.1] * 7 + [6])
    fit = fitted("y ~ Normal(b * x, 1); b ~ Normal(0, 3)", {"y": Y, "x": x})
    found, exact = fit.loo(), conditional_scores(Y, 9 * np.outer(x, x) + np.eye(8), np.arange(8))
    assert found.details.refitted.tolist() == [False] * 7 + [True] and np.allclose(found.details.elpd, exact, atol=0.25)
    assert found.trusted and "--refits 1" in fit.loo(refits=0).doubts[0]


def test_leaving_out_groups_matches_the_closed_form():
    groups = np.arange(8) // 2
    table = {"y": Y, "g": groups}
    plain = fitted("y ~ Normal(m, 1); m ~ Normal(0, 3)", table)
    grouped = fitted("y ~ Normal(a[g], 1); a[g] ~ Normal(m, 2); m ~ Normal(0, 3)", table)
    found = hdsl.loo({"plain": plain, "grouped": grouped}, leave_out="g").details.groupby("model").elpd
    for name, between in (("plain", 0), ("grouped", 4)):
        exact = conditional_scores(Y, 9 + between * np.equal.outer(groups, groups) + np.eye(8), groups)
        assert np.allclose(found.get_group(name), exact.reshape(4, 2).sum(axis=1), atol=0.12)


def test_fits_of_different_rows_or_measures_are_not_compared():
    normal, counts = "y ~ Normal(m, 1); m ~ Normal(0, 3)", {"y": [1, 2, 3]}
    for spec, table, words in (
        (normal, {"y": [1, 2, 4]}, "same rows"),
        (normal, {"y": [1, 2, None]}, "same rows"),
        ("y ~ Poisson(r); r ~ Gamma(1, 1)", counts, "density"),
    ):
        with pytest.raises(hdsl.UsageError, match=words):
            hdsl.loo([fitted(normal, counts), fitted(spec, table)])


def test_the_five_biomass_models_in_one_command(cli):
    status, out, _ = cli("loo", *(SPECS / f"biomass_{n}.hm" for n in range(1, 6)), "--seed", 1, "--format", "json")
    order = [name[-1] for name in json.loads(out)["models"]]
    assert status == 0 and set(order[:2]) == {"4", "5"} and order[2:] == ["3", "2", "1"]
