"""Each rewrite keeps the joint density exactly. Engines that share a faulty one would still agree with each other."""

from dataclasses import replace

import numpy as np
import pytest
from support.identity import identity_gap, jacobian_gap
from support.posteriors import GALLERY, SPECS

import hdsl
from hdsl.codegen import backend_names, find_backend
from hdsl.density import Density
from hdsl.ir import Assign, Capabilities
from hdsl.passes import rewrite

NOTHING_COLLAPSED = Capabilities(collapse_rates=False, collapse_normals=False)
ALL = {find_backend(name).capabilities for name in backend_names()} | {
    NOTHING_COLLAPSED,
    Capabilities(collapse_normals=False, crossed_normals=True),
    replace(find_backend("jags").capabilities, collapse_rates=False, collapse_normals=False),
}

HYPER = {
    "m": "m ~ Normal(0.5, 2)",
    "c": "c ~ Normal(-1, 3)",
    "s": "s ~ HalfNormal(1.5)",
    "t": "1/t^2 ~ Gamma(2, 1)",
    "k": "k ~ Gamma(3, 0.5)",
    "q": "q ~ Beta(2, 3)",
    "R": "R ~ LKJ(2)",
    "b": "b[outer] ~ Normal(m + c * level, s)",
    "f": 'f[crossed] ~ Normal(0, 2, ref="0")',
    "z": "z[crossed] ~ Normal(0, s, sum=0)",
    "v": "v[g] ~ LogNormal(0, s)",
    "w": "w[crossed] ~ Normal(0, t)",
    "r": "r ~ StudentT(4, 0, 1)",
}
NORMAL_EFFECTS = [
    "a[g] ~ Normal(m, t)",
    "a[g] ~ Normal(b[outer], t)",
    "a[g] ~ Normal(r * b[outer] + m, 0.7)",
    "a[g] ~ Normal(m + c * level, t * (1 + level))",
    "a[g], a2[g] ~ MvNormal([m, c], sd=[s, t], corr=R)",
]
ADDED = ["0", "c * x", "c * level", "b[outer]", "f[crossed]", "z[crossed]", "w[crossed]", "r * x", "exp(r * x)", "x"]
ADDED += ['w["1"] + w[crossed]', 'b["0"]', "m + r * (x + 9)"]
SDS = ["s", "1.3", "se", "s * se", "v[g]", "sqrt(s^2 + se^2)"]
OTHERS = [
    "hits ~ Binomial(n, p[g]); p[g] ~ Beta(mean=q, size=k)",
    "yes ~ Bernoulli(p[g]); hits ~ Binomial(n, p[g]); p[g] ~ Beta(k, 1 + level)",
    "hits ~ Binomial(n, p[row]); p[row] ~ Beta(k * u[outer], k); u[outer] ~ Gamma(k, 2)",
    "hits ~ Poisson(se * l[g]); l[g] ~ Gamma(k, s)",
    "hits ~ Poisson(l[g] * exp(c * x)); se ~ Exponential(2 * l[g]); l[g] ~ Gamma(k, scale=s)",
    "hits ~ Poisson(l[g] * u[crossed]); l[g] ~ Gamma(k, k); u[crossed] ~ Gamma(2, s)",
    "se ~ Exponential(exp(w[crossed]) * n)",
    "y ~ Normal(if_else(on[g], m, c * x), s); on[g] ~ Bernoulli(q)",
]


RECORDED = [
    "y ~ Normal({}, s, weights=n)",
    "y ~ Normal({}, v[g] * se, weights=se)",
    "y ~ Normal({}, se, weights=hits)",
    "y ~ Normal({}, s, up_to=y + yes, weights=n)",
    "hits ~ Binomial(n, inv_logit({}), weights=n)",
    "yes ~ Bernoulli(inv_logit({}), weights=se)",
    "yes ~ Bernoulli(inv_logit({}), weights=hits)",
    "hits ~ Poisson(se * exp({}), weights=n)",
    "hits ~ Poisson(exp({}), hurdle=q)",
    "hits ~ Gamma(k, exp({}), hurdle=q)",
    "y ~ Normal({}, s); hits ~ Poisson(l[g], weights=se); se ~ Exponential(l[g], weights=n); l[g] ~ Gamma(k, s)",
    "y ~ Normal({}, s); hits ~ Binomial(n, p[g], weights=se); p[g] ~ Beta(mean=q, size=k)",
    "y ~ Normal({}, s); hits ~ Poisson(l[g], hurdle=q); se ~ Exponential(l[g], up_to=2 * se); l[g] ~ Gamma(k, s)",
    "y ~ Normal(if_else(on[g], {}, c), s, weights=n); on[g] ~ Bernoulli(q)",
]


def random_case(seed, line=None):
    """An unbalanced table with gaps, and a model put together from parts."""
    rng = np.random.default_rng(seed)
    size = rng.integers(25, 70)
    g = np.r_[np.arange(9), rng.choice(9, size - 9, p=rng.dirichlet(np.ones(9)))]
    n = rng.integers(1, 12, size)
    table = {"g": g, "outer": g // 3, "level": g // 3 * 0.5, "crossed": np.arange(size) % 3, "n": n}
    table |= {"x": rng.choice([-1, 0, 0.5, 2], size), "se": rng.choice([0.5, 1, 2], size), "hits": rng.binomial(n, 0.3)}
    table |= {"yes": rng.integers(2, size=size), "y": np.where(g == 4, np.nan, rng.normal(g / 3, 1))}
    effect = rng.choice(NORMAL_EFFECTS)
    mean = " + ".join(["a[g] + a2[g] * x" if "a2" in effect else "a[g]", *rng.choice(ADDED, 2, replace=False)])
    observed = [f"y ~ Normal({mean}, {rng.choice(SDS)})"] * 4
    observed += [f"hits ~ Binomial(n, inv_logit({mean}))", f"hits ~ Poisson(se * exp({mean}))"]
    text = rng.choice(OTHERS) if seed % 4 == 0 else f"{rng.choice(observed)}; {effect}"
    text = f"{line.format(mean)}; {effect}" if line else text
    while missing := (hdsl.parse(text).spec.mentioned & HYPER.keys()) - hdsl.parse(text).spec.stochastics.keys():
        text = "; ".join([text, *(HYPER[name] for name in sorted(missing))])
    return hdsl.parse(text).bind(table).model.program


@pytest.mark.parametrize("seed", [*range(40), *(pytest.param(s, marks=pytest.mark.engines) for s in range(40, 120))])
def test_random_models(seed):
    program = random_case(seed)
    for capabilities in ALL:
        assert identity_gap(program, rewrite(program, capabilities), np.random.default_rng(seed)) < 1e-6


@pytest.mark.parametrize(("seed", "line"), list(enumerate(RECORDED)))
def test_random_models_of_other_observations(seed, line):
    program = random_case(seed, line)
    for capabilities in ALL:
        assert identity_gap(program, rewrite(program, capabilities), np.random.default_rng(seed)) < 1e-6


def test_weighted_rows_are_collapsed_as_plain_ones_are():
    report = hdsl.parse("y ~ Normal(p[g], s, weights=n + c); p[g] ~ Normal(0, 2); s ~ HalfNormal(1)").check(TABLE)
    assert report[-1] == "To sample: 1 of 4 unknown values"


@pytest.mark.parametrize("name", GALLERY)
def test_the_gallery(name):
    program = hdsl.load(SPECS / f"{name}.hm").bind().model.program
    for capabilities in ALL:
        assert identity_gap(program, rewrite(program, capabilities), np.random.default_rng(0)) < 1e-6


def test_a_model_that_is_non_centred_by_hand_costs_no_more_than_the_centred_one():
    rng = np.random.default_rng(0)
    table = {"g": np.arange(2000) % 20, "x": rng.normal(size=2000), "y": rng.normal(size=2000)}
    text = "y ~ Normal(m + s * a[g] + (c + t * b[g]) * x, 1); a[g] ~ Normal(0.5, 1); b[g] ~ Normal(0, 2)"
    program = hdsl.parse(f"{text}; m, c ~ Normal(0, 3); s, t ~ HalfNormal(1)").bind(table).model.program
    for capabilities in ALL:
        assert identity_gap(program, rewrite(program, capabilities), rng) < 1e-6
    assert Density(rewrite(program, find_backend("native").capabilities).program).cost < 2000


THREE_LEVELS = """Deaths ~ Binomial(Cases, inv_logit(m + a[Borough] + b[Borough, Type] + e[row])); m ~ Normal(0, 3)
a[Borough] ~ Normal(0, s); b[Borough, Type] ~ Normal(0, t); e[row] ~ Normal(0, t); s, t ~ HalfNormal(1)"""


@pytest.mark.parametrize(
    "name", ["borough_type", "football", "nested", "movies_varying_sd", "sleepstudy", "rasch", None]
)
def test_the_stated_jacobian_is_the_real_one(name):
    binding = (
        hdsl.load(SPECS / f"{name}.hm").bind()
        if name
        else hdsl.parse(THREE_LEVELS).bind(SPECS / "data/city_hospitals.csv")
    )
    program = binding.model.program
    plan = rewrite(program, NOTHING_COLLAPSED)
    assert plan.log_jacobian
    assert all(isinstance(step, Assign) for step in plan.recovery)
    assert jacobian_gap(program, plan) < 1e-4


TABLE = {"g": [1, 1, 2, 2, 3, 3], "y": [1, 2, 4, 3, 1, 5], "n": [6] * 6, "c": [0, 1, 0, 0, 1, 0]}


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("y ~ Binomial(n, p[g]); p[g] ~ Beta(2, 2, upper=0.9)", "kept p: it is truncated"),
        ("y ~ Binomial(n, p[g] / 2); p[g] ~ Beta(2, 2)", "kept p: it does not enter y in a conjugate way"),
        ("y ~ Poisson(p[g] + 1); p[g] ~ Gamma(2, 2)", "kept p: it does not enter y in a conjugate way"),
        ("y ~ Exponential(p[g], censored=c); p[g] ~ Gamma(2, 2)", "kept p: y is censored"),
        ("y ~ Poisson(p[g], zero_inflated=0.1); p[g] ~ Gamma(2, 2)", "kept p: y is censored, truncated or zero"),
        ("y ~ Poisson(p[g]); c ~ Normal(p[g], 1); p[g] ~ Gamma(2, 2)", "kept p: it does not enter c"),
        ("y ~ Normal(p[g], 1, censored=c); p[g] ~ Normal(0, 2)", "kept p: it enters more than the means"),
        ("y ~ Normal(p[g], exp(p[g])); p[g] ~ Normal(0, 2)", "kept p: it enters more than the means"),
        ("y ~ Normal(p[g], 1); p[g] ~ Normal(0, 2, lower=0)", "kept p: it is truncated"),
    ],
)
def test_a_rewrite_declines_where_it_would_be_wrong(text, reason):
    report = hdsl.parse(text).check(TABLE)
    assert any(reason in line for line in report)
    assert report[-1] == "To sample: 3 of 3 unknown values"
