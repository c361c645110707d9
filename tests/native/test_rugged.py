"""Posteriors that are not one smooth hill, against quadrature or enumeration: right, or else not trusted."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import special, stats
from support.posteriors import assert_follows, assert_share, draws_of, quadrature

import hdsl
from hdsl.codegen import Backend, Draws, Sampler
from hdsl.density.hazards import hazards_of
from hdsl.diagnostics import nested_r_hat
from hdsl.ir import Capabilities, Plan
from hdsl.results import oversight

NODES, WEIGHTS = special.roots_hermitenorm(41)


def trusted(text, table, **options):
    fit = hdsl.parse(text).fit(table, seed=2, **options)
    assert fit.converged, fit.verdict
    return fit


def share_below(grid, heights, value):
    return special.softmax(heights)[grid <= value].sum()


class Replay(Backend, Sampler):
    """A backend whose chains mix perfectly, within whatever part of the posterior `make` draws from."""

    name, capabilities = "replay", Capabilities(discrete_unknowns=True)

    def __init__(self, make, walker_length=None):
        self.make, self.walker_length = make, walker_length

    def engine(self):
        return "replay"

    def start(self, program, settings):
        return self

    def draw(self, count):
        return Draws(self.make(np.random.default_rng(0), (4, count)), walker_length=self.walker_length)


def replayed(text, table, make, **options):
    return hdsl.parse(text).fit(table, seed=1, rewrite=False, backend=Replay(make, **options), draws=640)


@pytest.mark.parametrize(
    ("line", "rugged"),
    [
        ("y ~ Poisson(n * exp(a + b * x + s * u[g]))", set()),
        ("y ~ Gamma(s, s / exp(a + b * x + u[g]))", set()),
        ("y ~ Normal(a + b * x + u[g], s * sqrt(n))", set()),
        ("y ~ StudentT(4, a + b * x + u[g], s)", {"a", "b", "u"}),
        ("y ~ Normal(exp(a + b * x + u[g]), s)", {"a", "b", "u"}),
        ("y ~ Normal(a^2 + b * x + u[g], s)", {"a", "b", "u"}),
        ("y ~ Normal(a * exp(-b * x) + u[g], s)", {"a", "b", "u"}),
        ("y ~ Normal(a + (x > b) + u[g], s)", {"a", "b", "u"}),
        ("y ~ Poisson(s + a + b * x + u[g])", {"a", "b", "u", "s"}),
    ],
)
def test_the_structure_says_when_to_search(line, rugged):
    table = {"y": [1, 2, 3], "x": [0.5, 1, 2], "n": [1, 2, 4], "g": list("aab")}
    model = hdsl.parse(f"{line}; a, b ~ Normal(0, 1); u[g] ~ Normal(0, 1); s ~ HalfNormal(1)")
    assert hazards_of(model.bind(table).model.program).rugged == rugged


@pytest.mark.parametrize(("groups", "rows"), [(30, 2), pytest.param(600, 8, marks=pytest.mark.engines)])
def test_a_second_mode_beside_group_effects_at_any_size(groups, rows):
    rng = np.random.default_rng(groups)
    g = np.repeat(np.arange(groups), rows)
    y = rng.poisson(np.exp(2 + 0.2 * rng.normal(size=groups)[g]))
    fit = trusted("y ~ Poisson(exp(abs(m - 4) + u[g])); u[g] ~ Normal(0, 0.2); m ~ Normal(5, 2)", {"g": g, "y": y})
    grid = np.linspace(1.5, 6.5, 1501)
    eta = np.abs(grid - 4)[:, None, None] + 0.2 * NODES
    each = special.logsumexp(np.bincount(g, y)[:, None] * eta - rows * np.exp(eta), axis=2, b=WEIGHTS)
    assert_share(draws_of(fit, "m"), 4, share_below(grid, each.sum(axis=1) - (grid - 5) ** 2 / 8, 4))
    assert "separate modes" in str(fit.verdict)


def test_each_level_may_have_two_modes():
    y = np.linspace(4, 16, 25)
    fit = trusted("y ~ Normal(a[row]^2, 0.5); a[row] ~ Normal(m, 2); m = 0.7", {"y": y})
    grid = np.linspace(-5, 5, 4001)
    for row in (0, 12, 24):
        heights = stats.norm.logpdf(y[row], grid**2, 0.5) + stats.norm.logpdf(grid, 0.7, 2)
        assert_share(draws_of(fit, f"a[{row + 1}]"), 0, share_below(grid, heights, 0))


def test_a_level_whose_second_mode_the_chains_miss_is_doubted():
    y = np.linspace(4, 16, 25)

    def positive(rng, shape):
        return {"a": np.sqrt(y + 0.5 * rng.standard_normal((*shape, 25)))}

    fit = replayed("y ~ Normal(a[row]^2, 0.5); a[row] ~ Normal(0.7, 2)", {"y": y}, positive)
    assert "lies beyond all its draws" in str(fit.verdict.doubts)


@pytest.mark.parametrize("groups", [25, pytest.param(500, marks=pytest.mark.engines)])
def test_heavy_tailed_groups_far_from_the_prior(groups):
    rng = np.random.default_rng(1)
    g = np.repeat(np.arange(groups), 3)
    y = -400 + 2 * rng.normal(size=groups)[g] + rng.standard_t(5, len(g))
    text = "y ~ StudentT(5, a[g], s); a[g] ~ Normal(m, t); m ~ Normal(0, 40); s, t ~ HalfCauchy(3)"
    assert np.median(trusted(text, {"g": g, "y": y})["m"]) == pytest.approx(y.mean(), abs=0.3)


@pytest.mark.parametrize("sd", [0.45, 0.6, 0.8])
def test_a_scale_may_take_the_blame_for_a_prior_that_the_data_contradict(sd):
    """With counts this large, the effects are known, and the rest is a sum over t."""
    a = 9 + 0.3 * np.random.default_rng(0).normal(size=20)
    text = f"y ~ Poisson(exp(a[row])); a[row] ~ Normal(m, t); m ~ Normal(0, {sd * 1.25}); t ~ HalfCauchy(2)"
    y = np.exp(a).round()
    fit = hdsl.parse(text).fit({"y": y}, seed=1)
    grid = np.linspace(-3, 4, 700)
    heights = [
        stats.multivariate_normal.logpdf(np.log(y), cov=np.diag(np.exp(2 * u) + 1 / y) + (sd * 1.25) ** 2) for u in grid
    ]
    share = share_below(grid, heights + stats.halfcauchy.logpdf(np.exp(grid), scale=2) + grid, 0.7)
    if fit.converged:
        assert_share(draws_of(fit, "t"), np.exp(0.7), share)
    else:
        assert 0.001 < share < 0.999


def test_a_crossed_normal_model_with_two_modes_is_not_trusted_in_one():
    rng = np.random.default_rng(0)
    g, h = np.divmod(np.arange(240), 12)
    y = 20 + rng.normal(size=20)[g] + rng.normal(size=12)[h] + rng.normal(size=240)
    grid = np.linspace(-1.5, 4.5, 120)
    for sd in (2.25, 2.35):
        text = f"y ~ Normal(m + a[g] + b[h], 1); a[g] ~ Normal(0, 1); b[h] ~ Normal(0, t); m ~ Normal(0, {sd})"
        fit = hdsl.parse(f"{text}; t ~ HalfCauchy(2)").fit({"y": y, "g": g, "h": h}, seed=1)
        rest = np.eye(240) + (g[:, None] == g) + sd**2
        heights = [stats.multivariate_normal.logpdf(y, cov=rest + np.exp(2 * u) * (h[:, None] == h)) for u in grid]
        share = share_below(grid, heights + stats.halfcauchy.logpdf(np.exp(grid), scale=2) + grid, 1.6)
        assert 0.02 < share < 0.98
        assert "separate modes" in str(fit.verdict.doubts)


def test_a_narrow_step_beside_group_effects():
    rng = np.random.default_rng(3)
    g, t = np.divmod(np.arange(150), 10)
    t = np.array([0, 10, 20, 30, 40, 50, 60, 80, 80.2, 100])[t]
    y = rng.normal(size=15)[g] + 1.5 * (t > 80.1) + rng.normal(size=150)
    text = "y ~ Normal(u[g] + b * (t > c), 1); u[g] ~ StudentT(1000, 0, 1); b ~ Normal(0, 3); c ~ Uniform(0, 100)"
    fit, edges = trusted(text, {"y": y, "g": g, "t": t}), np.unique(t)
    rest = np.eye(150) + (g[:, None] == g)
    heights = [stats.multivariate_normal.logpdf(y, cov=rest + 9 * np.outer(t > c, t > c)) for c in edges[:-1]]
    shares = special.softmax(heights + np.log(np.diff(edges))).cumsum()
    for edge, share in zip(edges[7:9], shares[6:8], strict=True):
        assert_share(draws_of(fit, "c"), edge, share)


def test_a_whole_number_with_two_modes_beside_group_effects():
    y = 8 + np.random.default_rng(0).normal(size=20)
    fit = trusted("y ~ Logistic(abs(N - 30) + u[row], 0.3); u[row] ~ Normal(0, 0.8); N ~ Poisson(31)", {"y": y})
    grid = np.arange(80)
    each = stats.logistic.pdf(y[:, None, None], np.abs(grid - 30)[:, None] + 0.8 * NODES, 0.3) @ WEIGHTS
    assert_share(
        draws_of(fit, "N"), 30, share_below(grid, np.log(each).sum(axis=0) + stats.poisson.logpmf(grid, 31), 30)
    )


PLATEAU = "y ~ Normal(a[row], 1); a[row] ~ Normal(0, t); log(t) ~ Normal(-40, 40)", {"y": [3.1, -2.6, 1.9, -2.4, 1.2]}


def test_a_plateau_gets_its_share():
    grid = np.linspace(-260, 8, 27_000)
    heights = stats.norm.logpdf(np.c_[PLATEAU[1]["y"]], 0, np.hypot(1, np.exp(grid))).sum(axis=0)
    ppf = quadrature(grid, heights + stats.norm.logpdf(grid, -40, 40))
    assert_follows(trusted(*PLATEAU), "t", lambda share: np.exp(ppf(share)))


def test_a_plateau_beside_effects_that_do_not_collapse():
    y = np.array([2, 11, 5, 1, 9, 14, 4, 6, 3, 10, 7, 2, 12, 5])
    text = "y ~ Poisson(exp(1.8 + a[row])); a[row] ~ Normal(0, t); log(t) ~ Normal(-40, 40)"
    fit, grid = trusted(text, {"y": y}), np.linspace(-260, 1, 5000)
    each = stats.poisson.pmf(y[:, None, None], np.exp(1.8 + np.exp(grid)[:, None] * NODES)) @ WEIGHTS
    share = share_below(grid, np.log(each).sum(axis=0) + stats.norm.logpdf(grid, -40, 40), -4)
    assert 0.05 < share < 0.95
    assert_share(draws_of(fit, "t"), np.exp(-4), share)


def test_chains_that_agree_on_part_of_the_posterior_are_doubted():
    def peak(rng, shape):
        return {"m": np.sqrt(rng.normal(9, 0.3, (*shape, 1)))}

    fit = replayed("y ~ Normal(m^2, 0.3); m ~ Normal(1, 3)", {"y": [9.0]}, peak)
    assert "miss part of the posterior" in fit.verdict.doubts[0]
    assert "do not move between them" in fit.verdict.doubts[1]


def test_chains_that_all_sit_in_a_slight_mode_of_a_larger_model_are_doubted():
    y = 90 + np.random.default_rng(0).normal(size=20)

    def blamed(rng, shape):
        noise = rng.standard_normal((*shape, 22))
        return {"a": y + 0.3 * noise[..., 2:], "m": 8 * noise[..., :1], "t": 90 * np.exp(0.17 * noise[..., 1:2])}

    text = "y ~ Logistic(a[row], 0.2); a[row] ~ Normal(m, t); m ~ Normal(0, 10); t ~ HalfCauchy(2)"
    assert "miss the weightiest mode" in str(replayed(text, {"y": y}, blamed).verdict.doubts)


def test_walkers_that_stay_apart_are_doubted_though_their_chains_look_alike():
    def stuck(rng, shape):
        return {"m": (rng.normal(size=shape) + np.arange(shape[1]) // 8 % 2 * 3)[..., None]}

    text, table = "y ~ Normal(m, 1); m ~ Normal(0, 10)", {"y": [1.5]}
    assert "nested R-hat" in str(replayed(text, table, stuck, walker_length=8).verdict.doubts)


def test_nested_r_hat_of_walkers_that_mix():
    draws = np.random.default_rng(0).normal(size=(4, 2010, 3))
    assert nested_r_hat(draws, 20) == pytest.approx(np.sqrt(1 + 1 / 20), abs=0.008)


@pytest.mark.parametrize(
    "lines",
    [
        "y ~ Weibull(k, exp(m)); k ~ HalfCauchy(2)",
        "y ~ Beta(mean=inv_logit(m), size=k); k ~ HalfCauchy(2)",
        "y ~ InvGamma(k, k * exp(m)); k ~ HalfCauchy(2)",
        "y ~ Uniform(m - k, m + k); k ~ HalfNormal(2)",
        "y ~ Laplace(m / 100 + 5, k); k ~ HalfNormal(2)",
        "w ~ LogNormal(m * x, k); k ~ HalfNormal(2)",
        "w ~ Gamma(k, k / exp(m * x)); k ~ HalfCauchy(2)",
        "v ~ LogNormal(m, k[g]); k[g] ~ HalfNormal(2)",
    ],
)
def test_an_exact_fit_is_improper_under_any_family(lines):
    x = np.arange(8) / 4
    table = {"y": np.full(8, 0.3), "x": x, "w": np.exp(0.7 * x), "v": [2, 2, 2, 2, 1, 3, 5, 2], "g": list("aaaabbbb")}
    assert "improper" in str(hdsl.parse(f"{lines}; m ~ Normal(0, 5)").fit(table, seed=1).verdict.doubts)


def test_equal_values_are_proper_under_a_prior_that_falls_fast_enough():
    fit = trusted("y ~ Gamma(k, k / 3); k ~ Gamma(2, 0.5)", {"y": np.full(6, 3.0)})
    grid = np.linspace(0.01, 60, 6000)
    heights = 6 * stats.gamma.logpdf(3, grid, scale=3 / grid) + stats.gamma.logpdf(grid, 2, scale=2)
    assert_follows(fit, "k", quadrature(grid, heights))


@pytest.mark.parametrize(
    "lines",
    [
        "y ~ Poisson(exp(a[row])); a[row] ~ Normal(m, t); m ~ Normal(0, 5); t ~ Density(1 / t, lower=0)",
        "y ~ Poisson(exp(a[row])); a[row] ~ Normal(3, precision=t); t ~ Flat(lower=0)",
        "y ~ Poisson(exp(a[row])); a[row] ~ StudentT(4, 3, t); log(t) ~ Flat()",
        "y ~ Poisson(exp(3 + t * a[row])); a[row] ~ Normal(0, 1); t ~ Density(1 / t, lower=0)",
        "y ~ Poisson(a[row]); a[row] ~ Normal(50, t, lower=0); t ~ Density(1 / t^2, lower=0)",
        "y ~ Binomial(900, p[row]); p[row] ~ Beta(mean=0.3, size=t); t ~ Flat(lower=0)",
        "y ~ NegBinomial(200, t); t ~ Density(1 / t, lower=0)",
        "y ~ Normal(a[row], 1); a[row] ~ Normal(0, t); log(t) ~ Flat()",
    ],
)
def test_a_group_scale_whose_prior_has_infinite_mass_at_no_spread(lines):
    with pytest.raises(hdsl.SpecError, match=r"improper.* t (grows|shrinks)"):
        hdsl.parse(lines).fit({"y": [3, 800, 41, 260, 9, 530]}, seed=1, draws=10)


def test_a_flat_prior_on_a_group_sd_is_proper_with_enough_groups():
    y = np.array([12, -9, 7, -14, 10, -3])
    fit = trusted("y ~ Normal(a[row], 1); a[row] ~ Normal(0, t); t ~ Flat(lower=0)", {"y": y})
    grid = np.linspace(0.01, 300, 30_000)
    assert_follows(fit, "t", quadrature(grid, stats.norm.logpdf(y[:, None], 0, np.hypot(1, grid)).sum(axis=0)))


@pytest.mark.parametrize(("levels", "prior"), [(6, "t = 1"), (40, "t = 1"), (12, "t ~ HalfNormal(1)")])
def test_crossed_effects_that_huge_counts_pin(levels, prior):
    rng = np.random.default_rng(0)
    g, h = np.divmod(np.arange(levels * 7), 7)
    y = rng.poisson(np.exp(18 + rng.normal(size=levels)[g] + rng.normal(size=7)[h]))
    text = f"y ~ Poisson(exp(m + u[g] + v[h])); m ~ Normal(15, 5); u[g] ~ Normal(0, t); v[h] ~ Normal(0, 1); {prior}"
    fit = trusted(text, {"y": y, "g": g, "h": h})
    gap = np.log(y[h == 1].sum() / y[h == 0].sum())
    spread = np.sqrt(1 / y[h == 1].sum() + 1 / y[h == 0].sum())
    assert_share(draws_of(fit, "v[1]") - draws_of(fit, "v[0]"), gap + spread, stats.norm.cdf(1))
    if "=" in prior:
        precision = 1 / (1 / levels + 1 / 7)
        mean = (np.log(y).mean() * precision + 15 / 25) / (precision + 1 / 25)
        assert_follows(fit, "m", stats.norm(mean, (precision + 1 / 25) ** -0.5).ppf)


@pytest.mark.parametrize("rest", [[np.nan] * 6, [0] * 6])
def test_levels_that_have_little_but_a_vague_prior(rest):
    y = np.array([3, 5, 8, 4, 6, 7, 2, 9, 5, 4, *rest])
    fit = trusted("y ~ NegBinomial(r[row], k); r[row] ~ Gamma(0.01, 0.01); k ~ Gamma(4000, 400)", {"y": y})
    grid = np.linspace(-700, 9, 70_000)
    for row in (0, 15):
        known = 0 if np.isnan(y[row]) else y[row] * grid - (y[row] + 10) * np.log(10 + np.exp(grid))
        ppf = quadrature(grid, known + 0.01 * (grid - np.exp(grid)))
        assert_follows(fit, f"r[{row + 1}]", lambda share, ppf=ppf: np.exp(ppf(share)))


def test_rates_against_their_walls_in_many_groups():
    y = np.array([0, 0, 1, 0, 3, 0, 0, 7, 0, 2, 0, 0, 0, 5, 0, 1])
    fit = trusted("y ~ Poisson(a + u[row]); u[row] ~ Normal(0, 3); a ~ Normal(1, 0.2)", {"y": y})
    grid, rates = np.linspace(0, 2.5, 500), np.linspace(0.002, 20, 5000)
    each = stats.norm.pdf(rates, grid[:, None], 3) @ stats.poisson.pmf(y, rates[:, None])
    assert_follows(fit, "a", quadrature(grid, np.log(each).sum(axis=1) + stats.norm.logpdf(grid, 1, 0.2)))


def test_fits_from_several_threads_match_those_from_one():
    def fit(number):
        text = f"y ~ Binomial(30, inv_logit(a + b * x)); a ~ Normal({number % 3}, 2); b ~ Normal(0, 1.5)"
        return hdsl.parse(text).fit({"y": [3, 9, 20], "x": [-1, 0, 1]}, seed=number, draws=50)["a"].values

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            together = list(pool.map(fit, range(32)))
    finally:
        sys.setswitchinterval(interval)
    assert np.array_equal(together, [fit(number) for number in range(32)])


def test_a_shape_that_carries_the_effects_away_with_it_is_proper():
    y = np.array([3, 8, 4, 12, 9, 5])
    fit = trusted("y ~ Poisson(r[row]); r[row] ~ Gamma(k, 1); k ~ Flat(lower=0)", {"y": y})
    grid = np.linspace(0.01, 30, 3000)
    assert_follows(fit, "k", quadrature(grid, stats.nbinom.logpmf(y[:, None], grid, 0.5).sum(axis=0)))


@pytest.mark.parametrize("loadings", ["Normal(0, 2)", "Normal(m, t); m ~ Normal(0, 1); t ~ HalfNormal(1)"])
def test_loadings_and_scores_that_can_change_sign_together_are_not_trusted_in_one(loadings):
    rng = np.random.default_rng(0)
    p, i = np.divmod(np.arange(320), 8)
    table = {"p": p, "i": i, "y": rng.normal(size=40)[p] * (1 + i / 8) + rng.logistic(0, 0.3, 320)}
    text = f"y ~ Logistic(a[i] * f[p], 0.3); f[p] ~ Normal(0, 1); a[i] ~ {loadings}"
    fit = hdsl.parse(text).fit(table, seed=1, draws=500)
    assert "change sign" in str(fit.verdict.doubts) or "do not move between" in str(fit.verdict.doubts)


def test_an_indicator_times_a_vague_effect_in_each_group():
    table = {"y": [1.9, 2.6, 1.2, 2.4] * 15, "g": np.arange(60) // 4}
    fit = trusted("y ~ Normal(z[g] * b[g], 1); z[g] ~ Bernoulli(0.5); b[g] ~ Normal(0, 1000)", table)
    off, on = (stats.norm.pdf(np.mean(table["y"]), 0, np.hypot(0.5, sd)) for sd in (0, 1000))
    assert_share(draws_of(fit, "z[9]"), 0, off / (off + on))


def test_a_retry_judges_its_own_search(monkeypatch):
    binding = hdsl.parse("y ~ Normal(mu, 1); mu ~ Normal(0, 1)").bind({"y": [0.3, 1.1]})
    model = binding.model
    watch = oversight.Oversight(binding, Plan(model.program))
    monkeypatch.setattr(oversight, "beyond_arithmetic", lambda found: found.searched)
    assert not watch.foregone
    watch.prepare(model.program, retry=True)
    assert "mu's posterior is too extreme" in watch.foregone[0]
