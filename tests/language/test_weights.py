"""A row with `weights=n` means what n copies of it mean."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from support.identity import log_sum

import hdsl
from hdsl.analysis.loo import ScoredRows, _without

BACKENDS = ["native", *(pytest.param(name, marks=pytest.mark.engines) for name in ("jags", "stanli", "pymc"))]
TABLE = pd.DataFrame(
    {
        "y": [1, 2, 3, 1, 4, 2, 0, 3],
        "g": list("aaabbbcc"),
        "x": [0.1, 0.5, 0.9, -0.3, 1.2, 0.2, -1, 0.4],
        "n": [3, 1, 6, 2, 4, 0, 5, 2],
        "gone": [0, 0, 1, 0, 1, 0, 0, 0],
    }
)
REPEATED = TABLE.loc[TABLE.index.repeat(TABLE.n)].reset_index(drop=True)
LINES = [
    "y ~ Normal(a + b * x, exp(b){})",
    "y ~ Poisson(exp(a + b * x){})",
    "y ~ Poisson(exp(a), censored=gone, zero_inflated=inv_logit(b){})",
    "y ~ Gamma(2, exp(a), hurdle=inv_logit(b){})",
    "y ~ Normal(a, exp(b), up_to=y + gone{})",
    "z = y + 1; log(z) ~ StudentT(4, a, exp(b){})",
]


def both(text, **options):
    weighted = hdsl.parse(text.format(", weights=n")).fit(TABLE, seed=1, **options)
    return weighted, hdsl.parse(text.format("")).fit(REPEATED, seed=1, ess=options.get("ess"))


@pytest.mark.parametrize("line", LINES)
def test_the_density_is_that_of_repeated_rows(line):
    point = {"a": np.array([[0.3], [1.1]]), "b": np.array([[-0.2], [0.4]])}
    found, wanted = (
        log_sum(hdsl.parse(f"{line.format(option)}; a, b ~ Normal(0, 1)").bind(table).model.program.observations, point)
        for option, table in ((", weights=n", TABLE), ("", REPEATED))
    )
    assert found == pytest.approx(wanted)


@pytest.mark.parametrize("backend", BACKENDS)
def test_each_backend_counts_the_copies(backend):
    text = """y ~ Normal(u[g], s{0}); u[g] ~ Normal(2, 2); s ~ HalfNormal(2)
    k = y; k ~ Poisson(l[g]{0}); l[g] ~ Gamma(2, 1)
    r = y; r ~ OrderedLogistic(b * x, cuts{0}); cuts, b ~ Normal(0, 2)
    gone ~ Bernoulli(inv_logit(c){0}); x ~ Logistic(c, 1{0}); c ~ Normal(0, 2)"""
    weighted, repeated = (fit.summary() for fit in both(text, backend=backend, ess=1500))
    assert np.allclose(weighted["mean"], repeated["mean"], atol=0.2 * repeated["sd"])
    assert np.allclose(weighted["sd"], repeated["sd"], rtol=0.15)


def test_a_weight_need_not_be_whole():
    fit = hdsl.parse("y ~ Poisson(l, weights=n / 4); l ~ Gamma(2, 1)").fit(TABLE, seed=1, ess=4000)
    exact = stats.gamma(2 + TABLE.y @ TABLE.n / 4, scale=1 / (1 + TABLE.n.sum() / 4))
    assert fit.summary().loc["l", ["mean", "sd"]].tolist() == pytest.approx([exact.mean(), exact.std()], rel=0.05)
    assert np.isfinite(fit.loo().table.elpd).all()
    assert "sampled by their weights" in str(fit.ppc().attrs)


@pytest.fixture(scope="module")
def fits():
    return both("z = y + 1; log(z) ~ Normal(u[g], s{}); u[g] ~ Normal(1, 1); s ~ LogNormal(-1, 0.5)", ess=4000)


@pytest.mark.parametrize("leave_out", [None, "g"])
def test_loo_is_that_of_repeated_rows(fits, leave_out):
    found, wanted = (fit.loo(leave_out=leave_out, workers=1).table for fit in fits)
    columns = ["elpd", "se"] if leave_out else ["elpd", "se", "p_loo"]
    assert np.allclose(found[columns], wanted[columns], rtol=0.03, atol=0.35)


@pytest.mark.parametrize(("whole", "left"), [(False, [2, 0, 6, 2, 4, 0, 5, 2]), (True, [0, 0, 6, 2, 4, 0, 5, 2])])
def test_a_refit_leaves_out_one_copy_or_all(whole, left):
    model = hdsl.parse("y ~ Poisson(exp(a), weights=n); a ~ Normal(0, 1)")
    binding, point = model.bind(TABLE), {"a": np.array([[0.3]])}
    refit = _without(binding, ScoredRows.of(binding, None), np.array([0, 1]), whole).model.program
    wanted = stats.poisson.logpmf(TABLE.y, np.exp(0.3)) @ left
    assert log_sum(refit.observations, point).item() == pytest.approx(wanted)


def test_loo_leaves_out_one_copy():
    y, n = np.array([0.0, 0.3, 60]), np.array([3, 2, 2])
    text = "y ~ Normal(m, 10, weights=n); m ~ Normal(0, 100)"
    found = hdsl.parse(text).fit({"y": y, "n": n}, seed=1, ess=8000).loo(workers=1).details
    precision = (n.sum() - 1) / 100 + 1e-4
    exact = stats.norm.logpdf(y, (y @ n - y) / 100 / precision, np.sqrt(100 + 1 / precision))
    assert np.allclose(found.elpd, exact, atol=0.4)
    assert found.weight.tolist() == [3, 2, 2]


@pytest.mark.parametrize("by", [None, "g"])
def test_checks_replicate_each_copy(fits, by):
    statistics = ["mean(z)", "sd(z - mean(z))", "sum(z > 2) / count()", np.median]
    found, wanted = (fit.ppc(*statistics, by=by) for fit in fits)
    assert np.allclose(found.observed, wanted.observed)
    assert np.allclose(found[["lower", "upper"]], wanted[["lower", "upper"]], rtol=0.2, atol=0.1)


def test_a_saved_fit_keeps_its_weights_and_new_rows_need_none(fits, tmp_path):
    fits[0].save(tmp_path / "fit.nc")
    opened = hdsl.load_fit(tmp_path / "fit.nc")
    assert opened.loo(workers=1).details.weight.sum() == TABLE.n.sum()
    assert len(opened.predict({"g": ["a", "c"]})) == 2
    opened.plot("data")


def test_the_read_back_gives_the_total():
    report = hdsl.parse("y ~ Poisson(l, weights=n); l ~ Gamma(2, 1)").check(TABLE)
    assert "Observed: y ~ Poisson, 7 values, 1 left out for a weight of 0; the weights total 23" in report


def test_a_mixture_label_is_summed_out_with_its_weights():
    text = "y ~ Poisson(if_else(on[g], 3, 1), weights=n); on[g] ~ Bernoulli(0.5)"
    odds = (TABLE.n * (stats.poisson.logpmf(TABLE.y, 3) - stats.poisson.logpmf(TABLE.y, 1))).groupby(TABLE.g).sum()
    assert np.allclose(hdsl.parse(text).fit(TABLE, seed=1).summary()["mean"], special.expit(odds), atol=0.04)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("y ~ Normal(m, 1, weights=x)", "weights must be 0 or more, but x is -0.3"),
        ("y ~ Normal(m, 1, weights=m)", "weights= must be known"),
        ("y ~ Normal(m, 1, weights=0 * n)", "no row has an observed value"),
        ("y ~ Normal(e[row], 1, weights=n); e[row] ~ Normal(m, 1)", "may or may not share it"),
        ("y ~ Normal(u[g], 1); u[g] ~ Normal(m, 1, weights=2)", "only an observed column can be weighted"),
    ],
)
def test_what_is_refused(text, words):
    with pytest.raises(hdsl.HdslError, match=words):
        hdsl.parse(f"{text}; m ~ Normal(0, 1)").bind(TABLE)


@pytest.mark.parametrize("verb", ["simulate", "calibrate"])
def test_a_weighted_table_is_not_simulated(verb):
    with pytest.raises(hdsl.SpecError, match="weights= makes a row stand for several"):
        getattr(hdsl.parse("y ~ Normal(m, 1, weights=n); m ~ Normal(0, 1)"), verb)(TABLE)
