"""Numbered levels, shares, orders and categorical lines, against SciPy and closed forms."""

import numpy as np
import pytest
from scipy import special, stats

import hdsl
from hdsl.analysis.projection import prior_draws
from hdsl.density import Density
from hdsl.expr import evaluate

VOTES = {"vote": [*"abcacc", None], "x": [0.1, -1, 2, 0.5, 1, -0.3, 0], "g": list("pqpqpqp"), "y": range(7)}
MIXTURE = "k = levels(3); y ~ Normal(mu[z[row]], 1); z[row] ~ Categorical(w[k]); w[k] ~ Dirichlet(1); "


def prior(spec, name):
    draws = prior_draws(hdsl.parse(spec).bind(VOTES), 4000, np.random.default_rng(0))
    return draws.of(draws.quantity(name))[0]


def test_a_categorical_line_is_a_softmax_over_crossed_levels():
    spec = """k = levels(vote); X = terms(x); vote ~ Categorical(logit=eta)
    eta = u[k, g] + X @ b + s * (k == "b"); u[k, g] ~ Normal(0, 1, ref="a"); b[X, k], s ~ Normal(0, 1)
    shift[k] = sum(mean(X) * b, by=k)"""
    model, rng = hdsl.parse(spec).bind(VOTES).model, np.random.default_rng(0)
    point = {unknown.name: rng.normal(size=unknown.size) for unknown in model.program.unknowns}
    u, b, s, shift = (evaluate(quantity.expr, point) for quantity in model.quantities)
    assert model.quantities[0].dim.labels == ("a, p", "a, q", "b, p", "b, q", "c, p", "c, q")
    assert u[:2].tolist() == [0, 0]
    assert shift == pytest.approx(np.mean(VOTES["x"]) * b)
    logits = u.reshape(3, 2).T[[0, 1] * 3] + np.outer(VOTES["x"][:6], b) + s * [0, 1, 0]
    wanted = special.log_softmax(logits, axis=1)[range(6), [0, 1, 2, 0, 2, 2]]
    assert evaluate(model.program.observations[0].log_density(), point) == pytest.approx(wanted)


@pytest.mark.parametrize("mean", ["b['x', z[row]] * x", "X @ b[X, z[row]]", "m[z[row]]", "if_else(z == 1, m[1], m[2])"])
def test_a_label_chooses_among_regressions(mean):
    spec = f"""k = levels(2); X = terms(x); m = X @ b; y ~ Normal({mean}, 1)
    z[row] ~ Categorical(w[k]); w[k] ~ Dirichlet(1); b[X, k] ~ Normal(0, 1)"""
    (line,), z = hdsl.parse(spec).bind(VOTES).model.program.observations, np.array([1.0, 2, 2, 1, 2, 1, 1])
    found = evaluate(line.law.args[0], {"z": z, "b": np.array([3.0, -5])})
    assert found == pytest.approx(np.where(z == 1, 3, -5) * VOTES["x"])


@pytest.mark.parametrize("size", [2, 3, 7])
def test_shares_have_the_dirichlet_density(size):
    spec = f"k = levels({size}); y ~ Normal(w[1], 1); w[k] ~ Dirichlet(c * k); c ~ Gamma(2, 1)"
    model = hdsl.parse(spec).bind(VOTES).model
    splits, steps = model.program.unknowns[1], 1e-6 * np.eye(size - 1)
    centre = np.random.default_rng(size).uniform(0.2, 0.8, size - 1)
    point = {"c": np.array([0.7]), splits.name: np.vstack([centre, centre + steps, centre - steps])}
    shares = evaluate(model.quantities[0].expr, point)
    volume = np.linalg.slogdet(np.subtract(*np.split(shares[1:, :-1], 2)) / 2e-6)[1]
    wanted = stats.dirichlet.logpdf(shares[0], 0.7 * np.arange(1, size + 1))
    assert evaluate(splits.log_density(), point)[0].sum() - volume == pytest.approx(wanted, abs=1e-6)


def test_shares_sum_to_one_along_the_grouping_that_over_names():
    moves = prior("j, k = levels(3); y ~ Normal(m[1, 2], 1); m[j, k] ~ Dirichlet(1 + 6 * (j == k), over=j)", "m")
    assert moves.reshape(-1, 3, 3).sum(axis=1) == pytest.approx(1)
    assert moves.mean(axis=0) == pytest.approx((1 + 6 * np.eye(3).ravel()) / 9, abs=0.01)


def test_ordered_shares_are_sorted_dirichlet_shares():
    shares = prior('k = levels(3); y ~ Normal(w[1], 1); w[k] ~ Dirichlet(1, order="falling")', "w")
    assert shares.mean(axis=0) == pytest.approx([11 / 18, 5 / 18, 2 / 18], abs=0.01)


@pytest.mark.parametrize(
    ("law", "reference"),
    [("Normal(1, 2", stats.norm(1, 2)), ("Gamma(3, 1", stats.gamma(3)), ("Beta(2, 2", stats.beta(2, 2)),
     ("Normal(0, 1, upper=1", stats.truncnorm(-np.inf, 1))],
)  # fmt: skip
def test_an_order_keeps_the_prior_within_its_bounds(law, reference):
    spec = f'k = levels(2); y ~ Normal(0 * m[1, g] + s, 1); s ~ Flat(); m[k, g] ~ {law}, order="rising")'
    model = hdsl.parse(spec).bind(VOTES).model
    density = Density(hdsl.ir.Program(model.program.unknowns[1:]))
    centre, steps = np.array([-0.3, 0.2, 0.1, -1]), 1e-6 * np.eye(4)
    values = evaluate(model.quantities[1].expr, density.constrain(np.vstack([centre, centre + steps, centre - steps])))
    volume = np.linalg.slogdet(np.subtract(*np.split(values[1:], 2)) / 2e-6)[1]
    assert (values[0, :2] < values[0, 2:]).all()
    assert density.log_density(centre[None]) == pytest.approx(reference.logpdf(values[0]).sum() + volume, abs=1e-6)
    assert density.unconstrain(density.constrain(centre[None]))[0] == pytest.approx(centre)


def test_numbered_levels_keep_their_numbers_and_a_constant_counts_them():
    model = hdsl.parse("k = levels(y); y ~ Categorical(w[k]); w[k] ~ Dirichlet(1)")
    assert set(model.simulate({"y": [2, 5, 7] * 20}, seed=1).y) <= {2, 5, 7}
    model = hdsl.parse("K = 2; k = levels(K); y ~ Normal(w[1], 1); w[k] ~ Dirichlet(1)")
    assert model.bind(VOTES, set={"K": 4}).model.quantities[0].dim.labels == ("1", "2", "3", "4")


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("k = levels(2.5); y ~ Normal(a[1], 1); a[k] ~ Normal(0, 1)", "a whole number from 1"),
        ("k = levels(1e9); y ~ Normal(a[1], 1); a[k] ~ Normal(0, 1)", "a whole number from 1"),
        ("a, b = 2; y ~ Normal(a, s); s ~ HalfNormal(1)", "only levels"),
        ("k = levels(2); y ~ Normal(a[k], 1); a[k] ~ Normal(0, 1)", "nothing here says which"),
        ("y ~ Categorical(p); p ~ Beta(1, 1)", "has none that the left lacks"),
        ("j, k = levels(7); y ~ Categorical(m[j, k]); m[j, k] ~ Dirichlet(1, over=k)", "levels of j or of k"),
        ("j, k = levels(2); y ~ Normal(m[1, 1], 1); m[j, k] ~ Dirichlet(1)", "over= must say"),
        ("k = levels(3); y ~ Categorical(w[k]); w[k] ~ Dirichlet(1)", "y is 0, which is not among the levels"),
        ("k = levels(300); y ~ Categorical(w[k]); w[k] ~ Dirichlet(1)", "the limit is 200"),
        ("k = levels(vote); vote ~ Categorical(w[k]); w[k] ~ Normal(0, 1)", "must be 0 or more"),
        ("y ~ Normal(w, 1); w ~ Dirichlet(1)", "needs a grouping"),
        ("k = levels(2); y ~ Normal(w[1], 1); w[k] ~ Dirichlet(0)", "must be above 0"),
        ("k = levels(2); y ~ Normal(a[z], 1); z ~ Bernoulli(0.5); a[k] ~ Normal(0, 1)", r"write z \+ 1"),
        ("k = levels(2); y ~ Normal(a[z], 1); z, a[k] ~ Normal(0, 1)", "need not be"),
        (MIXTURE + "j = levels(2); mu[j] ~ Normal(0, 1)", "can be 3, but the levels of j are"),
        (MIXTURE + 'mu[k] ~ Normal(0, 1, order="up")', "rising or falling"),
        (MIXTURE + 'mu[k] ~ Normal(k, 1, order="rising")', "one prior for all"),
        (MIXTURE + 'mu[k] ~ Poisson(1, order="rising")', "a continuous distribution"),
        (MIXTURE + "mu[k] ~ Normal(0, 1); d = z[1] == 4", "has no label '4'"),
    ],
)
def test_mistakes_are_named(spec, words):
    with pytest.raises(hdsl.HdslError, match=words):
        hdsl.parse(spec).bind(VOTES)
