"""From a formula to a spec, against least squares and maximum likelihood."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats

import hdsl


def table(rows=300):
    rng = np.random.default_rng(3)
    t = pd.DataFrame({"x": rng.normal(3, 1, rows), "z": rng.normal(size=rows), "n": rng.integers(5, 12, rows)})
    t = t.assign(f=rng.choice(["a", "b", "c"], rows), g=rng.integers(1, 13, rows), s=rng.uniform(0.5, 1, rows))
    eta = 0.5 * t.x - 1 - 0.6 * (t.f == "b")
    t["y"] = eta + rng.normal(0, 0.5, 13)[t.g] + rng.normal(0, 0.3, 13)[t.g] * t.z + rng.normal(size=rows)
    t = t.assign(
        k=rng.binomial(t.n, special.expit(eta)), count=rng.poisson(t.n * np.exp(eta) * rng.gamma(6, 1 / 6, rows))
    )
    t = t.assign(
        time=np.exp(eta) * rng.weibull(2, rows), share=rng.beta(9 * special.expit(eta), 9 * special.expit(-eta))
    )
    t = t.assign(said=np.where(rng.logistic(size=rows) < eta, "yes", "no"), gone=rng.random(rows) < 0.2)
    return t.assign(failures=t.n - t.k, grade=np.digitize(eta + rng.logistic(size=rows), [0, 1]) + 1)


T = table()
DESIGN = np.column_stack([np.ones(len(T)), T.x, T.f == "b", T.f == "c"])
NAMES = ["Intercept", "b[x]", "b[f=b]", "b[f=c]"]


def censored(law, values):
    return np.where(T.gone, law.logsf(values), law.logpdf(values))


def assert_agrees(fit, names, estimates, errors):
    found = fit.summary().loc[names]
    assert fit.converged, fit.verdict
    np.testing.assert_allclose((found["median"] - estimates) / errors, 0, atol=0.3)
    np.testing.assert_allclose(found["sd"], errors, rtol=0.15)


def most_likely(log_likelihoods, size):
    def cost(point):
        return -log_likelihoods(point).sum()

    best, steps = optimize.minimize(cost, np.zeros(size)).x, 1e-3 * np.eye(size)
    bends = [
        [cost(best + a + b) - cost(best + a - b) - cost(best - a + b) + cost(best - a - b) for a in steps]
        for b in steps
    ]
    return best, np.sqrt(np.diag(np.linalg.pinv(np.array(bends) / 4e-6)))


@pytest.mark.parametrize(
    ("formula", "options", "log_likelihood"),
    [
        ("y ~ x + f", {}, lambda eta, a: stats.norm.logpdf(T.y, eta, a)),
        ("y | se(s) + weights(n) ~ x + f", {}, lambda eta, a: T.n * stats.norm.logpdf(T.y, eta, T.s)),
        ("log(time) ~ x + f + offset(z)", {}, lambda eta, a: stats.norm.logpdf(np.log(T.time), eta + T.z, a)),
        ("said ~ x + f", {}, lambda eta, a: stats.bernoulli.logpmf(T.said == "yes", special.expit(eta))),
        ("cbind(k, failures) ~ x + f", {}, lambda eta, a: stats.binom.logpmf(T.k, T.n, special.expit(eta))),
        ("k | trials(n) ~ x + f", {"link": "probit"}, lambda eta, a: stats.binom.logpmf(T.k, T.n, special.ndtr(eta))),
        (
            "count ~ x + offset(log(n)) + f",
            {"family": "poisson"},
            lambda eta, a: stats.poisson.logpmf(T["count"], T.n * np.exp(eta)),
        ),
        (
            "count ~ x + f",
            {"family": "negbinomial"},
            lambda eta, a: stats.nbinom.logpmf(T["count"], a, a / (a + np.exp(eta))),
        ),
        ("time ~ x + f", {"family": "gamma"}, lambda eta, a: stats.gamma.logpdf(T.time, a, scale=np.exp(eta) / a)),
        (
            "share ~ x + f",
            {"family": "beta"},
            lambda eta, a: stats.beta.logpdf(T.share, a * special.expit(eta), a * special.expit(-eta)),
        ),
        (
            "time | cens(gone) ~ x + f",
            {"family": "weibull"},
            lambda eta, a: censored(stats.weibull_min(a, scale=np.exp(eta)), T.time),
        ),
        (
            "time | trunc(ub = 15) ~ x + f",
            {"family": "lognormal"},
            lambda eta, a: (law := stats.lognorm(a, scale=np.exp(eta))).logpdf(T.time) - law.logcdf(15),
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_weak_priors_give_the_maximum_likelihood(formula, options, log_likelihood):
    estimates, errors = most_likely(lambda point: log_likelihood(DESIGN @ point[:4], np.exp(point[4])), 5)
    assert_agrees(hdsl.from_formula(formula, T, **options).fit(seed=1), NAMES, estimates[:4], errors[:4])


def test_ordinal_thresholds_are_reported_at_zero():
    def log_likelihood(point):
        cuts = np.array([-np.inf, point[0], point[0] + np.exp(point[1]), np.inf])
        return np.log(special.expit(cuts[T.grade] - point[2] * T.x) - special.expit(cuts[T.grade - 1] - point[2] * T.x))

    estimates, errors = most_likely(log_likelihood, 3)
    fit = hdsl.from_formula("grade ~ x", T, family="ordinal").fit(seed=1)
    assert_agrees(fit, ["Intercept[1]", "b[x]"], estimates[::2], errors[::2])
    words = T.assign(grade=T.grade.map({1: "low", 2: "mid", 3: "high"}))
    fit = hdsl.from_formula('ordered(grade, ["low", "mid", "high"]) ~ x', words).fit(seed=1)
    assert_agrees(fit, ["b[x]"], estimates[2], errors[2])


@pytest.mark.parametrize("formula", ["y ~ f * year + I(year^2)", "y ~ 0 + f + f:year + I(year^2)"])
def test_priors_stay_weak_where_columns_are_nearly_tied(formula):
    t = T.assign(year=2000 + 5 * T.x, y=T.y + T.x**2 + 3 * T.x * (T.f == "c") + 100)
    curve = np.column_stack([DESIGN[:, [0, 2, 3]], DESIGN[:, [0, 2, 3]] * T.x.to_numpy()[:, None], T.x**2])
    estimates, (squares,), *_ = np.linalg.lstsq(curve, t.y)
    error = np.sqrt(squares / (len(t) - 7) * np.linalg.inv(curve.T @ curve)[-1, -1])
    assert_agrees(hdsl.from_formula(formula, t).fit(seed=1), ["b[I(year^2)]"], estimates[-1] / 25, error / 25)


@pytest.mark.parametrize(
    ("effects", "blocks"),
    [
        ("(z | g)", ["u_g[g], u_g_z[g] ~ MvNormal"]),
        ("(z || g)", ["u_g[g] ~ Normal", "u_g_z[g] ~ Normal"]),
        ("(0 + z | g) + (1 | f:g)", ["u_g_z[g] ~ Normal", "u_f_g[f, g] ~ Normal"]),
        ("(1 | g/f)", ["u_g[g] ~ Normal", "u_g_f[g, f] ~ Normal"]),
        ("(f | g)", ["u_g[g], u_g_f_b[g], u_g_f_c[g] ~ MvNormal"]),
        ("(0 + poly(z, 2) | g)", ["u_g_poly_z_2_1[g], u_g_poly_z_2_2[g] ~ MvNormal"]),
    ],
)
def test_varying_effects(effects, blocks):
    lines = str(hdsl.from_formula(f"y ~ x + {effects}", T)).splitlines()
    assert [line.partition("(")[0] for line in lines if line.startswith("u_")] == blocks


def test_a_mixed_model_agrees_with_generalised_least_squares():
    fit = hdsl.from_formula("y ~ x + f + (z || g)", T).fit(seed=1)
    sigma, level, slope = fit.summary(["sigma", "sd_g", "sd_g_z"])["median"]
    same = np.equal.outer(T.g.to_numpy(), T.g.to_numpy())
    weighted = np.linalg.solve(sigma**2 * np.eye(len(T)) + same * (level**2 + slope**2 * np.outer(T.z, T.z)), DESIGN).T
    covariance = np.linalg.inv(weighted @ DESIGN)
    assert_agrees(fit, NAMES, covariance @ weighted @ T.y, np.sqrt(np.diag(covariance)))


MODELS = {
    "y ~ x + z + f + (x | g)": None,
    "y ~ x + z + factor(n) + (1 | g) + (1 | f)": None,
    "said ~ x + z + f": None,
    "count ~ x + z + (1 | g)": "poisson",
}


@pytest.mark.parametrize("formula", MODELS)
def test_a_unit_or_origin_moves_only_its_coefficient_and_the_intercept(formula):
    def fitted(t):
        fit = hdsl.from_formula(formula, t, family=MODELS[formula]).fit(seed=1)
        assert fit.converged, fit.verdict
        return fit

    usual = fitted(T)

    @settings(max_examples=3)
    @given(st.sampled_from([1e-6, -1e-2, 60, 1e7]), st.sampled_from([-1e6, 2000, 1e5]))
    def holds(unit, origin):
        moved = fitted(T.assign(x=(T.x + origin) * unit))
        before, after = usual.summary(), moved.summary()
        for name, factor in ((name, unit) for name in after.index if name.endswith("[x]") or "_x" in name):
            factor = abs(unit) if name.startswith("sd_") else np.sign(unit) if name.startswith("cor_") else factor
            after.loc[name, ["mean", "sd"]] *= np.array([factor, abs(factor)])
        after.loc["Intercept"] = moved.ask(f'Intercept + b["x"] * {origin * unit}').iloc[0]
        np.testing.assert_allclose((after["mean"] - before["mean"]) / before["sd"], 0, atol=0.2)
        np.testing.assert_allclose(after["sd"], before["sd"], rtol=0.2)
        assert moved.engine == usual.engine
        assert moved.posterior.run.method == usual.posterior.run.method
        assert moved.posterior.draws.shape[1] < 1.5 * usual.posterior.draws.shape[1]

    holds()


def test_new_writes_a_spec_beside_any_table_and_replaces_nothing(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    T.assign(x=T.x.mask(T.index < 3)).rename(columns={"z": "b", "f": "my f"}).to_csv("t.csv", index=False)
    (tmp_path / "specs").mkdir()
    command = ["new", "Y ~ x + b + `my f` + (1 | g)", "--data", "t.csv"]
    assert cli(*command, "--out", "specs/m.hm") == (0, "specs/m.hm\n", "Note: Left out: 3 rows with no x.\n")
    text = (tmp_path / "specs/m.hm").read_text()
    assert 'data "../t.csv" where not missing(x)' in text
    assert cli(*command)[1] == text.replace("../t.csv", "t.csv")
    assert "beta[my f=b]" in hdsl.load("specs/m.hm").fit(seed=1).summary().index
    for taken in "specs/m.hm", "t.csv":
        before = (tmp_path / taken).read_bytes()
        assert cli(*command, "--out", taken)[0] == 2
        assert (tmp_path / taken).read_bytes() == before


def test_a_model_keeps_its_table_and_takes_another():
    model = pickle.loads(pickle.dumps(hdsl.from_formula("y ~ . + (1 | g)", T[["x", "y", "f", "g"]])))
    assert "Terms: X has 3 columns: x, f=b, f=c; measured from f=a" in model.check()
    assert "Observed: y ~ Normal, 100 values" in model.check(T[["x", "y", "f", "g"]].head(100))


@pytest.mark.parametrize(
    ("column", "family", "named"),
    [
        (T.z > 0, None, "z"),
        (T.gone & (T.f != "c"), None, "f=c"),
        (T.k * (T.f != "b"), "poisson", "f=b"),
        (T.gone, None, ""),
    ],
)
def test_separation_is_named(column, family, named):
    text = str(hdsl.from_formula("y ~ x + z + f", T.assign(y=column), family=family))
    assert text.partition("no limit to the effect of ")[2].partition(",")[0] == named


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y x", {}, "formula:1:1: error: a formula needs a ~"),
        ("y ~ x + 1 | g", {}, "formula:1:11: error: '|' cannot stand here"),
        ("y ~ x + (1 | gg)", {}, "formula:1:14: error: the table has no column 'gg'"),
        ("y ~ gp(x)", {}, "formula:1:5: error: gp(...) is not supported"),
        ("y ~ s(x, z)", {}, "cannot be a surface"),
        ("y ~ s(x):f", {}, "formula:1:5: error: a curve can only be added"),
        ("y ~ s(x, bs='cr')", {}, "s does not take these arguments"),
        ("y ~ s(x, k=3)", {}, "formula:1:12: error: k must be a whole number from 4"),
        ("y ~ s(f)", {}, "formula:1:7: error: a curve needs numbers or dates"),
        ("y ~ s(grade)", {}, "grade has 3 distinct values"),
        ("y ~ s(x, by=z)", {}, "formula:1:13: error: by= takes a grouping"),
        ("y ~ s(x) + s(x, k=5)", {}, "this curve is given twice"),
        ("f ~ x", {"family": "multinomial"}, "the multinomial family is not supported"),
        ("f ~ x + (x | g)", {"family": "categorical"}, "has no correlated effects"),
        ("f ~ x", {"family": "ordinal"}, "needs their order"),
        ("y ~ x", {"family": "poison"}, "did you mean 'poisson'?"),
        ("y ~ x", {"family": "gamma"}, "a response of the gamma family must be"),
        ("y ~ x", {"link": "logit"}, "the normal family has no link 'logit'"),
        ("k ~ x", {"family": "binomial"}, "write cbind(k, n - k)"),
        ("y ~ x + I(0 * x + 1)", {}, "is the same in every row"),
        ("y ~ y + x", {}, "the response cannot be a predictor"),
        ("y ~ (1 | x)", {}, "has a level for each row"),
        ("y ~ (1 | g) + (x | g)", {}, "the intercept varies by g twice"),
        ("y | cens(n) ~ x", {}, "does not say how a row is censored"),
        ("y | mi() ~ x", {}, "mi(...) is not supported"),
    ],
)
def test_a_mistake_is_named(formula, options, message):
    with pytest.raises(hdsl.HdslError) as raised:
        hdsl.from_formula(formula, T, **options)
    assert message in str(raised.value)
    assert raised.value.problems[0].fix


def test_a_label_cannot_add_lines_to_the_spec():
    with pytest.raises(hdsl.DataError, match="cannot spell"):
        hdsl.from_formula("said ~ x", T.assign(said=T.said.replace("yes", 'yes"\ndata "other.csv')))
