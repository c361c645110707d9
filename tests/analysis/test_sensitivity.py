import numpy as np
import pytest
from arviz_stats import psense_summary
from scipy import stats

import hdsl
from hdsl.analysis.sensitivity import _top_priors
from hdsl.expr import evaluate

RNG = np.random.default_rng(0)
X = RNG.normal(size=400)
LINE = {"x": X, "y": 1 + 2 * X + RNG.normal(size=400)}
REGRESSION = "y ~ Normal(a + b * x, s); a ~ Normal(0, 10); b ~ Normal(0, w); s ~ HalfNormal(10); w = 10"


def groups(count, each):
    rng, g = np.random.default_rng(1), np.arange(count * each) % count
    return {"g": g, "y": rng.normal(stats.norm.ppf((g + 0.5) / count))}


def test_weak_priors_and_ample_data_flag_nothing():
    assert not hdsl.parse(REGRESSION).fit(LINE, seed=1).sensitivity()["finding"].any()


@pytest.mark.filterwarnings("ignore:DataTree.ds is deprecated")
def test_a_tight_prior_in_conflict_is_flagged_as_arviz_flags_it():
    fit = hdsl.parse(REGRESSION).fit(LINE, seed=1, set={"w": 0.2})
    found, tree = fit.sensitivity(), fit.to_arviz(log_likelihood=True)
    assert tuple(found.loc["b", ["finding", "most"]]) == ("prior and data may conflict", "b")
    assert not found.loc["a", "finding"]
    tree["log_prior"] = (-0.5 * ((fit["a"] / 10) ** 2 + (fit["b"] / 0.2) ** 2 + (fit["s"] / 10) ** 2)).to_dataset(
        name="all"
    )
    theirs = psense_summary(tree, round_to=6)
    assert np.allclose(found[["prior", "likelihood"]], theirs.loc[found.index, ["prior", "likelihood"]], atol=0.003)


@pytest.mark.parametrize("effect", ["u[g], 1); u[g] ~ Normal(m, tau)", "m + tau * z[g], 1); z[g] ~ Normal(0, 1)"])
def test_three_groups_cannot_settle_their_sd_and_many_can(effect):
    model = hdsl.parse(f"y ~ Normal({effect}; m ~ Normal(0, 20); tau ~ HalfNormal(3)")
    few, many = (model.fit(groups(count, 30), seed=1, ess=2000).sensitivity() for count in (3, 60))
    assert tuple(few.loc["tau", ["finding", "most"]]) == ("leans on the prior", "tau")
    assert not many["finding"].any()


@pytest.mark.parametrize(
    ("spec", "table", "name", "width"),
    [
        (REGRESSION, {"x": X, "y": -LINE["y"]}, "b", 0.5),
        ("y ~ Normal(u[g], 1); u[g] ~ Normal(0, tau); tau ~ HalfNormal(w); w = 1", groups(3, 30), "tau", 1.0),
    ],
)
def test_the_shift_is_that_of_real_refits(spec, table, name, width):
    weaker, fit, stronger = (
        hdsl.parse(spec).fit(table, seed=1, ess=10_000, set={"w": width / power**0.5}) for power in (2**-0.5, 1, 2**0.5)
    )
    moved = float((stronger[name].mean() - weaker[name].mean()) / fit[name].std())
    assert abs(moved) > 0.15
    assert fit.sensitivity(name).loc[name, "shift"] == pytest.approx(moved, abs=0.08)


def test_only_fixed_priors_are_scaled(gallery):
    assert set(_top_priors(gallery("missing_x").posterior.binding)) == {
        "mu_a",
        "mu_m",
        "b",
        "sigma",
        "tau_a",
        "s",
        "tau_m",
    }
    assert list(_top_priors(gallery("rats").posterior.binding)) == ["a, b"]
    horseshoe = (
        "y ~ Normal(X @ b, 1); X = terms(x); b[X] ~ Normal(0, t * l[X]); l[X] ~ HalfCauchy(1); t ~ HalfCauchy(1)"
    )
    assert list(_top_priors(hdsl.parse(horseshoe).bind(LINE))) == ["t"]


def test_lkj_is_scaled_as_a_density_of_the_matrix():
    spec = "y ~ Normal(a[g] + b[g] + c[g], 1); a[g], b[g], c[g] ~ MvNormal([0, 0, 0], sd=[1, 1, 1], corr=R); R ~ LKJ(3)"
    binding = hdsl.parse(spec).bind(groups(3, 2))
    (expr,) = [quantity.expr for quantity in binding.model.quantities if quantity.name == "R"]
    values = {name: np.random.default_rng(at).random((5, 1)) for at, name in enumerate(sorted(expr.vars))}
    ab, ac, bc = evaluate(expr, values).T
    found = sum(evaluate(term, values)[:, 0] for term, _ in _top_priors(binding)["R"])
    assert np.ptp(found - 2 * np.log(1 + 2 * ab * ac * bc - ab**2 - ac**2 - bc**2)) < 1e-9


def test_a_flat_prior_is_named_as_unchecked():
    found = hdsl.parse("y ~ Normal(m, 1); m ~ Uniform(0, 0.1)").fit({"y": [3.0, 4.0]}, seed=1).sensitivity()
    assert found.loc["m", "prior"] == 0
    assert "bounds: m." in found.attrs["notes"][-1]
