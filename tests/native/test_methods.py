"""Each of the native engine's methods against quadrature or a closed form, and the guards between them."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logsumexp
from support.posteriors import assert_follows, assert_share, draws_of, quadrature

import hdsl
from hdsl.backends.native import independence
from hdsl.backends.native.hamiltonian import Hamiltonian
from hdsl.codegen import Backend
from hdsl.density import survey
from hdsl.ir import Capabilities


class OnlyGeneral(Backend):
    name, capabilities = "general", Capabilities(discrete_unknowns=True)

    def engine(self):
        return "general"

    def start(self, program, settings):
        return Hamiltonian(survey(program), settings)


def fitted(text, table, method, **options):
    fit = hdsl.parse(text).fit(table, seed=3, ess=2000, **options)
    assert fit.converged, fit.verdict
    assert method in fit.posterior.run.method
    return fit


def test_gibbs_on_unbalanced_crossed_effects_far_from_zero():
    rng = np.random.default_rng(0)
    g, h, x = rng.integers(25, size=150), rng.zipf(1.4, 150) % 15, rng.normal(size=150)
    y = 0.3 * rng.normal(size=25)[g] + rng.normal(size=15)[h] + x + rng.normal(size=150)
    text = """y ~ Normal(a[g] + b[h] + c * x, 1); a[g] ~ Normal(m, tau); b[h] ~ Normal(0, 0.8)
              m ~ Normal(1e9, 5); c ~ Normal(0, 2); tau ~ HalfNormal(1)"""
    fit = fitted(text, {"g": g, "h": h, "x": x, "y": y + 1e9}, "Gibbs")
    rest = np.eye(150) + 0.64 * (h[:, None] == h) + 25 + 4 * np.outer(x, x)
    grid = np.linspace(0.002, 1.4, 350)
    covariances = [rest + tau**2 * (g[:, None] == g) for tau in grid]
    heights = np.array([stats.multivariate_normal.logpdf(y, cov=cov) for cov in covariances]) - grid**2 / 2
    assert_follows(fit, "tau", quadrature(grid, heights))
    means, variances = np.array([4 * x @ np.linalg.solve(cov, np.c_[y, 4 * x]) for cov in covariances]).T
    for value in (0.9, 1.0, 1.1):
        share = np.exp(heights - logsumexp(heights)) @ stats.norm.cdf(value, means, np.sqrt(4 - variances))
        assert_share(draws_of(fit, "c"), value, share)


def test_gibbs_moves_the_small_scale_of_an_outer_grouping():
    rng = np.random.default_rng(0)
    g, h = rng.integers(72, size=400), rng.integers(20, size=400)
    y = rng.normal(size=72)[g] + 0.5 * rng.normal(size=20)[h] + rng.normal(2, 0.3, 400)
    text = """y ~ Normal(m + a[g] + b[h] + c[o], 0.3); a[g] ~ Normal(0, 1); b[h] ~ Normal(0, 0.5)
              c[o] ~ Normal(0, tau); m ~ Normal(0, 5); tau ~ HalfNormal(1)"""
    fit = fitted(text, {"g": g, "h": h, "o": g % 12, "y": y}, "Gibbs")
    assert fit.summary().loc["tau", "ess_bulk"] > 0.2 * draws_of(fit, "tau").size
    rest, outer = 0.09 * np.eye(400) + (g[:, None] == g) + 0.25 * (h[:, None] == h) + 25, np.eye(12)[g % 12]
    values, vectors = np.linalg.eigh(outer.T @ np.linalg.solve(rest, outer))
    scores, grid = vectors.T @ outer.T @ np.linalg.solve(rest, y), np.linspace(0.001, 1.5, 750)
    ratios = 1 + grid[:, None] ** 2 * values
    heights = (grid[:, None] ** 2 * scores**2 / ratios - np.log(ratios)).sum(axis=1) / 2 - grid**2 / 2
    assert_follows(fit, "tau", quadrature(grid, heights))


def logit_groups(groups, tau):
    rng = np.random.default_rng(groups)
    return {
        "g": np.arange(groups),
        "n": np.full(groups, 40),
        "y": rng.binomial(40, expit(tau * rng.normal(size=groups))),
    }


@pytest.mark.engines
@pytest.mark.parametrize(("groups", "tau"), [(4, 0.8), (30, 0.0), (30, 1.5)])
def test_the_general_sampler_survives_funnels(groups, tau):
    table = logit_groups(groups, tau)
    text = "y ~ Binomial(n, inv_logit(m + u[g])); u[g] ~ Normal(0, tau); m ~ Normal(0, 2); tau ~ HalfNormal(1)"
    fit = fitted(text, table, "Hamiltonian", backend=OnlyGeneral())
    taus, ms, z = np.linspace(0.005, 3.995, 400), np.linspace(-4, 4, 161), np.linspace(-5, 5, 101)
    heights = []
    for value in taus:
        eta = (ms[:, None] + value * z)[..., None]
        each = logsumexp(table["y"] * eta - 40 * np.logaddexp(0, eta) - z[:, None] ** 2 / 2, axis=1)
        heights.append(logsumexp(each.sum(axis=1) - ms**2 / 8) - value**2 / 2)
    assert_follows(fit, "tau", quadrature(taus, np.array(heights)))
    assert fit.verdict.divergences == 0


def test_discrete_unknowns_in_the_general_sampler():
    counts = np.array([3, 0, 7, 2, 5, 1, 4, 4, 9, 2])
    text = "y ~ Binomial(N[row], 0.6); N[row] ~ Poisson(rate); rate ~ Gamma(2, 0.5)"
    fit = fitted(text, {"y": counts}, "Hamiltonian", backend=OnlyGeneral())
    shape, rate = 2 + counts.sum(), 0.5 + 0.6 * len(counts)
    assert_follows(fit, "rate", stats.gamma(shape, scale=1 / rate).ppf)
    assert_share(draws_of(fit, "N[3]"), 7 + 2, stats.nbinom.cdf(2, shape, rate / (rate + 0.4)))


@pytest.mark.parametrize("backend", ["native", OnlyGeneral()])
def test_a_change_point(backend):
    y, t = np.array([5, 4, 6, 3, 2, 3, 1, 0, 2, 1]), np.arange(1, 11)
    text = "y ~ Poisson(if_else(t <= k, 4.5, 1.5)); k ~ Binomial(10, 0.5)"
    fit = fitted(text, {"y": y, "t": t}, "", backend=backend)
    mass = np.array(
        [stats.poisson.pmf(y, np.where(t <= k, 4.5, 1.5)).prod() * stats.binom.pmf(k, 10, 0.5) for k in range(11)]
    )
    for k in (3, 4, 5, 6):
        assert_share(draws_of(fit, "k"), k, mass[: k + 1].sum() / mass.sum())


TWO_MODES = hdsl.parse("y ~ Normal(m^2, 0.5); m ~ Normal(1, 3)"), {"y": [9.0, 8.5, 9.4]}


@pytest.mark.parametrize("backend", ["native", OnlyGeneral()])
def test_separate_modes_get_their_true_weights(backend):
    fit = TWO_MODES[0].fit(TWO_MODES[1], seed=1, backend=backend)
    grid = np.linspace(-4, 4, 8000)
    mass = stats.norm.pdf(grid, 1, 3) * stats.norm.pdf(np.c_[TWO_MODES[1]["y"]], grid**2, 0.5).prod(axis=0)
    assert_share(draws_of(fit, "m"), 0, mass[grid < 0].sum() / mass.sum())
    assert fit.converged
    assert "separate modes" in str(fit.verdict)


def test_a_proposal_that_misses_the_tails_loses_the_fast_path(monkeypatch):
    def too_narrow(self, points, weights, rounds):
        return type(self)(self.shares, self.centres, self.roots / 6)

    monkeypatch.setattr(independence.Mixture, "refitted", too_narrow)
    fit = fitted("y ~ Poisson(exp(a)); exp_a = exp(a); a ~ Flat()", {"y": [3, 5]}, "Hamiltonian")
    assert_follows(fit, "exp_a", stats.gamma(8, scale=0.5).ppf)


def test_a_sieve_that_lets_too_much_through_is_corrected(monkeypatch):
    def off_centre(self, points, weights, rounds):
        return type(self)(self.shares, self.centres + 0.25, self.roots)

    monkeypatch.setattr(independence.Mixture, "refitted", off_centre)
    monkeypatch.setattr(independence, "CEILINGS", np.array([1.0]))
    fit = fitted("y ~ Poisson(exp(a)); exp_a = exp(a); a ~ Flat()", {"y": [3, 5]}, "independence")
    assert_follows(fit, "exp_a", stats.gamma(8, scale=0.5).ppf)


def test_divergences_are_retried_and_then_reported():
    text = "y ~ Normal(a, 1); a ~ Normal(0, exp(3 * s)); s ~ Normal(0, 3)"
    fit = hdsl.parse(text).fit({"y": [0.0]}, seed=1, rewrite=False, backend=OnlyGeneral(), draws=400, warmup=30)
    assert "safer settings" in fit.posterior.run.method
    assert not fit.converged


def test_a_model_that_collapses_wholly_is_drawn_exactly():
    fit = fitted(
        "y ~ Binomial(n, p); p ~ Beta(2, 3); new next ~ Binomial(4, p)", {"y": [3, 9], "n": [10, 20]}, "exactly"
    )
    assert_follows(fit, "p", stats.beta(14, 21).ppf)
    assert_share(draws_of(fit, "next"), 1, stats.betabinom.cdf(1, 4, 14, 21))


def test_a_centred_funnel_is_not_left_to_the_fast_path():
    text = "y ~ Normal(a[g], 1); a[g] ~ Normal(0, tau); tau ~ HalfNormal(1)"
    fit = hdsl.parse(text).fit({"g": range(5), "y": [0.1, -0.3, 0.2, 0, 0.4]}, seed=1, rewrite=False, draws=100)
    assert "independence" not in fit.posterior.run.method


@pytest.mark.parametrize(
    ("line", "y"),
    [
        ("y ~ Normal(m, s); s ~ HalfNormal(2)", np.zeros(8)),
        ("y ~ Normal(m * x, s); s ~ HalfNormal(2)", 0.3 * np.arange(8)),
        ("y ~ Normal(m, s[g]); s[g] ~ HalfNormal(2)", [5, 5, 5, 5, 1, 4, 2, 8]),
    ],
)
def test_a_response_that_is_fitted_exactly_is_not_trusted(line, y):
    table = {"y": y, "x": np.arange(8), "g": list("aaaabbbb")}
    assert "exactly" in str(hdsl.parse(f"{line}; m ~ Normal(0, 5)").fit(table, seed=1).verdict.doubts)
    proper = hdsl.parse(f"{line.replace('HalfNormal(2)', 'LogNormal(0, 1)')}; m ~ Normal(0, 5)")
    assert proper.fit(table, seed=1).converged


@pytest.mark.parametrize(
    "lines", ["exp(m + a[g] + b * x)); a[g] ~ Normal(0, 1)", "exp(a[g] + b * x)); a[g] ~ Normal(m, 1)"]
)
def test_a_predictor_far_from_zero_gives_the_centred_answer(lines):
    rng = np.random.default_rng(0)
    g, x = rng.integers(30, size=300), rng.normal(size=300)
    table = {"g": g, "x": x, "y": rng.poisson(np.exp(rng.normal(size=30)[g] + 0.3 * x))}
    text = f"y ~ Poisson({lines}; m ~ Flat(); b ~ Normal(0, 1)"
    near, far = (fitted(text, table | {"x": x + year}, "Hamiltonian") for year in (-x.mean(), 2000))
    assert far.posterior.draws.shape[1] < 5000
    intercepts = near["m"].values, (far["m"] + far["b"] * (2000 + x.mean())).values
    for one, other in (intercepts, (near["b"].values, far["b"].values)):
        assert other.mean() == pytest.approx(one.mean(), abs=0.12 * one.std())
        assert other.std() == pytest.approx(one.std(), rel=0.1)


@pytest.mark.parametrize("rest", ["b * x)); b ~ Normal(0, 1)", "a[g])); a[g] ~ Normal(0, t); t ~ HalfNormal(1)"])
def test_a_flat_intercept_is_probed_though_it_was_shifted(rest):
    table = {"g": np.arange(40) % 8, "x": np.arange(40) / 10, "y": np.zeros(40)}
    with pytest.raises(hdsl.SpecError, match=r"improper.* m shrinks"):
        hdsl.parse(f"m ~ Flat(); y ~ Poisson(exp(m + {rest}").fit(table, seed=1, draws=10)
