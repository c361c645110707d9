"""Draws, means and tails of each family, and the ordinal and whole-number laws, against SciPy."""

import numpy as np
import pytest
from scipy import integrate, special, stats
from support.identity import identity_gap, log_sum
from support.spellings import PLAIN, von_mises

import hdsl
from hdsl.codegen import backend_names, find_backend
from hdsl.distributions import FAMILIES, Law
from hdsl.distributions.integrals import log_scaled_bessel
from hdsl.expr import Const, Var, evaluate
from hdsl.passes import rewrite
from hdsl.simulation import draw_from
from hdsl.simulation.means import mean_of

CASES = [(s.text.partition("(")[0], s.args, s.scipy) for s in PLAIN if "12" not in s.template]
CASES += [("DiscreteUniform", (-3, 8), stats.randint(-3, 9)), ("VonMises", (9.0, 3.0), von_mises(9, 3))]


@pytest.mark.parametrize(("name", "args", "exact"), CASES, ids=[case[0] for case in CASES])
def test_draws_and_means(name, args, exact):
    law, rng = Law(FAMILIES[name], tuple(map(Const, args))), np.random.default_rng(1)
    drawn = draw_from(law, [np.asarray(float(arg)) for arg in args], (5000,), rng)
    shares = exact.cdf(drawn) - (rng.random(5000) * exact.pmf(drawn) if law.family.discrete else 0)
    assert stats.kstest(shares, "uniform").pvalue > 1e-3
    if mean := mean_of(law):
        assert evaluate(mean) == pytest.approx(exact.mean(), rel=1e-6)


@pytest.mark.parametrize(
    ("name", "args", "exact"),
    [
        *(("SkewNormal", (0, 1, a), stats.skewnorm(a)) for a in (-40, -1, 0, 0.2, 3)),
        *(("VonMises", (m, k), von_mises(m, k)) for m in (-7, -3.1, 0, 1, np.pi) for k in (0.01, 4, 13, 200)),
        ("InvGaussian", (0.5, 4), stats.invgauss(0.125, scale=4)),
    ],
)
def test_tails_that_are_integrals(name, args, exact):
    law, low, high = Law(FAMILIES[name], tuple(map(Const, args))), *np.clip(exact.support(), -12, 12)
    for x in np.array([-0.9, -0.05, 0, 0.4, 3])[[low < 0, low < 0, low < 0, True, True]]:
        for tail, ends in ((law.log_cdf, (low, x)), (law.log_sf, (x, high))):
            wanted = integrate.quad(exact.pdf, *ends, epsabs=0, epsrel=1e-10, limit=200)[0]
            assert np.exp(evaluate(tail(Const(x)))) == pytest.approx(wanted, rel=2e-7, abs=1e-200)


def test_the_bessel_function():
    k = np.geomspace(1e-6, 1e9, 300)
    assert evaluate(log_scaled_bessel(Var("k")), {"k": k}) == pytest.approx(np.log(special.i0e(k)), abs=1e-9)


@pytest.mark.parametrize("backend", ["native", pytest.param("jags", marks=pytest.mark.engines)])
def test_a_discrete_uniform_is_a_prior_and_a_wall(backend):
    text = "serial ~ DiscreteUniform(1, N); N ~ DiscreteUniform(5, 40)"
    fit = hdsl.parse(text).fit({"serial": [3, 14, 9, 11]}, backend=backend, seed=1, ess=1500)
    sizes = np.arange(14, 41)
    assert fit.converged, fit.verdict
    assert fit.summary().loc["N", "mean"] == pytest.approx(np.average(sizes, weights=sizes**-4.0), abs=0.6)


def test_a_discrete_uniform_has_tails_below_zero():
    law = Law(FAMILIES["DiscreteUniform"], (Const(-6), Const(-2)), lower=Const(-5))
    assert np.exp(evaluate(law.log_sf(Const(-4)))) == pytest.approx(0.5)
    assert evaluate(mean_of(law)) == -3.5


RATINGS = {"r": [1, 2, 3, 3, 1, 2, 2, 3, 1, 3], "item": list("aaaaabbbbb"), "x": np.linspace(-1, 1, 10)}
LINKS = {"OrderedLogistic": stats.logistic, "OrderedProbit": stats.norm}


@pytest.mark.parametrize("family", LINKS)
@pytest.mark.parametrize(("index", "cuts"), [("", [-1, 0.5]), ("[item]", [-1, 0.5, -0.3, 2])])
@pytest.mark.parametrize("slope", [0.7, 30])
def test_the_chance_of_each_category(family, index, cuts, slope):
    text = f"r ~ {family}(b * x, cuts{index}); b ~ Normal(0, 1); cuts{index} ~ Normal(0, 2)"
    program, link = hdsl.parse(text).bind(RATINGS).model.program, LINKS[family]
    edges = np.pad(np.reshape(cuts, (-1, 2)), ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
    rows, r = np.arange(10) // 5 * bool(index), np.array(RATINGS["r"])
    low, high = (edges[rows, at] - slope * RATINGS["x"] for at in (r - 1, r))
    wanted = np.log(np.where(low > 0, link.sf(low) - link.sf(high), link.cdf(high) - link.cdf(low))).sum()
    point = {"b": np.array([[slope]]), "cuts": np.array([cuts])}
    assert log_sum(program.observations, point).item() == pytest.approx(wanted)
    for capabilities in {find_backend(name).capabilities for name in backend_names()} if slope < 1 else ():
        assert identity_gap(program, rewrite(program, capabilities), np.random.default_rng(0)) < 1e-6


@pytest.mark.parametrize(
    ("family", "backend"),
    [
        *((family, "native") for family in LINKS),
        *(pytest.param("OrderedLogistic", name, marks=pytest.mark.engines) for name in ("jags", "stanli", "pymc")),
        pytest.param("OrderedProbit", "stanli", marks=pytest.mark.engines),
    ],
)
def test_cut_points_by_a_grouping_match_quadrature(family, backend):
    model = hdsl.parse(f"r ~ {family}(x, cuts[item]); cuts[item] ~ Normal(0, 2)")
    fit, grid = model.fit(RATINGS, backend=backend, seed=1, ess=1500), np.linspace(-8, 8, 321)
    assert fit.converged, fit.verdict
    first, second = (axis[grid[:, None] < grid] for axis in np.meshgrid(grid, grid, indexing="ij"))
    edges = np.array([first - np.inf, first, second, second + np.inf])
    for item, rows in (("a", range(5)), ("b", range(5, 10))):
        chances = [np.diff(LINKS[family].cdf(edges - RATINGS["x"][at]), axis=0)[RATINGS["r"][at] - 1] for at in rows]
        weights = np.prod(chances, axis=0) * stats.norm.pdf(edges[1:3], 0, 2).prod(axis=0)
        found = fit.summary().loc[[f"cuts[{item}, 1]", f"cuts[{item}, 2]"], "mean"]
        assert found.tolist() == pytest.approx(edges[1:3] @ weights / weights.sum(), abs=0.1)


def test_cut_points_by_a_grouping_in_questions(tmp_path):
    model = hdsl.parse("r ~ OrderedProbit(x, cuts[item]); cuts[item] ~ Normal(m, 2); m ~ Normal(0, 1)")
    model.fit(RATINGS, seed=1).save(tmp_path / "fit.nc")
    fit, rows = hdsl.load_fit(tmp_path / "fit.nc"), {"item": ["b", "new", "a"], "x": 0.5}
    drawn, means = (fit.predict(rows, new_levels=True, expected=how)["mean"] for how in (False, True))
    assert drawn.tolist() == pytest.approx(means.tolist(), abs=0.06)
    assert means.iloc[0] == pytest.approx(1 + stats.norm.cdf(0.5 - fit["cuts"].values[..., 2:]).sum(axis=-1).mean())
    assert np.isfinite(fit.loo(workers=1).table.elpd).all()
    assert fit.ppc(by="item").p_below.between(0.05, 0.95).all()
    assert set(model.simulate(RATINGS, seed=1).r) <= {1, 2, 3}
    for backend in ("stan", "jags", "pymc"):
        assert "cuts" in model.compile(backend, RATINGS)


@pytest.mark.parametrize(
    ("used", "prior"), [("cuts[item]", "cuts"), ("cuts[x]", "cuts[item]"), ('cuts["a"]', "cuts[item]")]
)
def test_cut_points_take_the_brackets_of_their_prior(used, prior):
    with pytest.raises(hdsl.SpecError, match="not those of the cut points"):
        hdsl.parse(f"r ~ OrderedProbit(x, {used}); {prior} ~ Normal(0, 2)").bind(RATINGS)
