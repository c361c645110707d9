"""Averages and effects, against direct sums over the same draws."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats
from scipy.special import expit
from support.posteriors import SPECS

import hdsl
from hdsl.cli import main
from hdsl.errors import HdslError

NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(80)
WEIGHTS /= WEIGHTS.sum()
EFFECTS = "u[g] ~ Normal(0, tau); tau ~ HalfNormal(1); a, b ~ Normal(0, 1)"


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(1)
    g = np.repeat(np.arange(8), 10)
    x, arm, w = rng.uniform(1, 4, 80), rng.choice(["active", "placebo"], 80), rng.normal(size=8)[g]
    eta = 0.4 * x - 1 + 0.5 * w + rng.normal(0, 0.5, 8)[g]
    columns = {"g": [f"g{k}" for k in g], "t": np.tile(np.arange(10), 8), "x": x, "arm": arm, "w": w}
    columns |= {"site": np.where(g < 4, "north", "south"), "n": rng.integers(5, 30, 80)}
    columns |= {"y": eta + rng.normal(0, 0.5, 80), "count": rng.poisson(np.exp(eta))}
    return pd.DataFrame(columns).assign(k=lambda t: rng.binomial(t.n, expit(eta)), share=lambda t: expit(t.y))


def fitted(spec, table, **options):
    return hdsl.parse(spec).fit(table, seed=1, draws=150, chains=2, **options)


def reader(fit):
    def d(name, labels=None):
        values = fit[name].stack(each=("chain", "draw")).transpose("each", ...)
        return values.values[:, None] if labels is None else values.sel({values.dims[1]: list(map(str, labels))}).values

    return d


def same(found, *wanted, room=1e-5):
    found, wanted = found.values.reshape(-1, found.shape[2]), np.column_stack(wanted)
    assert found.shape == wanted.shape
    assert (np.quantile(np.abs(found - wanted), 0.9, axis=0) <= room * wanted.std(axis=0)).all()


def weibull_mean(k, scale):
    return scale * special.gamma(1 + 1 / k)


def hurdle_mean(rate, zeros):
    return (1 - zeros) * rate / -np.expm1(-rate)


def over_normal(function, sd):
    return sum(weight * function(z * sd) for z, weight in zip(NODES, WEIGHTS, strict=True))


@pytest.fixture(scope="module")
def logistic(table):
    spec = 'treated = arm == "active"; k ~ Binomial(n, inv_logit(a + b * scale(x) + c * treated * x^2 + u[g]))'
    return fitted(f"{spec}\nc ~ Normal(0, 1); {EFFECTS}", table, keep=["site"])


def test_what_is_made_from_a_column_follows_it(logistic, table):
    d = reader(logistic)

    def chances(t, u=None):
        eta = d("a") + d("b") * (t.x.values - table.x.mean()) / table.x.std()
        return expit(eta + d("c") * ((t.arm == "active") * t.x**2).values + (d("u", t.g) if u is None else u))

    def share(t, u=None):
        return np.average(chances(t, u), axis=1, weights=t.n)

    active, placebo = share(table.assign(arm="active")), share(table.assign(arm="placebo"))
    same(logistic.average(draws=True), share(table))
    same(logistic.effect("arm", draws=True), active - placebo)
    same(logistic.effect("treated", from_=0, to=1, ratio=True, draws=True), active / placebo)
    same(logistic.average(at={"x": [1, 3]}, draws=True), share(table.assign(x=1)), share(table.assign(x=3)))
    same(logistic.average(by="site", draws=True), *(share(rows) for _, rows in table.groupby("site")))
    same(logistic.average(at={"g": "g3"}, draws=True), share(table.assign(g="g3")))
    same(logistic.average(weights="x", draws=True), np.average(chances(table), axis=1, weights=table.x))
    for rows, at in ((table, {}), (table.assign(x=2), {"x": 2})):
        p, steepness = chances(rows), d("b") / table.x.std() + 2 * d("c") * ((rows.arm == "active") * rows.x).values
        same(logistic.effect("x", at=at, draws=True), np.average(p * (1 - p) * steepness, axis=1, weights=rows.n))
    cells = pd.DataFrame({"x": [1, 2, 2], "arm": "active", "n": [5, 0, 20], "people": [1, 2, 3]})
    fresh = over_normal(lambda u: chances(cells, u), d("tau"))
    same(logistic.average(over=cells, population=True, draws=True), fresh @ cells.n / 25, room=0.01)
    same(
        logistic.average(over=cells, weights="people", population=True, draws=True), fresh @ cells.people / 6, room=0.01
    )
    assert list(logistic.effect("arm").loc[0, ["from", "to"]]) == ["placebo", "active"]


def test_a_formula_is_coded_as_it_was_in_the_fit(table):
    terms = "X = terms(arm * scale(x) + I(x^2) + factor(t, ref=3)); c[X] ~ Normal(0, 1)"
    fit = fitted(f"{terms}; count ~ Poisson(exp(a + b * w + (X - mean(X)) @ c + u[g])); {EFFECTS}", table)
    d = reader(fit)

    def matrix(t):
        z, placebo = (t.x - table.x.mean()) / table.x.std(), t.arm == "placebo"
        columns = {"arm=placebo": placebo, "scale(x)": z, "I(x^2)": t.x**2, "arm=placebo:scale(x)": placebo * z}
        return pd.DataFrame(columns | {f"t={k}": t.t == k for k in range(10) if k != 3}).astype(float)

    def mean(t):
        centred = matrix(t) - matrix(table).mean()
        return np.exp(d("a") + d("b") * t.w.values + d("c", centred) @ centred.values.T + d("u", t.g)).mean(axis=1)

    same(fit.effect("arm", draws=True), mean(table.assign(arm="placebo")) - mean(table.assign(arm="active")))
    others = [mean(table.assign(t=k)) - mean(table.assign(t=3)) for k in range(10) if k != 3]
    same(fit.effect("t", draws=True), *others)
    same(
        fit.effect("x", draws=True),
        (mean(table.assign(x=table.x + 1e-4)) - mean(table.assign(x=table.x - 1e-4))) / 2e-4,
    )
    cells = table[:5].drop(columns="arm")
    same(fit.average(over=cells, at={"arm": "placebo"}, draws=True), mean(cells.assign(arm="placebo")))


@pytest.mark.parametrize("two_tables", [False, True])
def test_a_group_level_predictor_moves_its_groups_effects(table, two_tables):
    spec = (
        "count ~ Poisson(exp(u[g] + c * w)); u[g] ~ Normal(a + b * w, tau); a, b, c ~ Normal(0, 1); tau ~ HalfNormal(1)"
    )
    groups = table[["g", "w"]].drop_duplicates()
    if two_tables:
        spec = f'data "rows"\ndata "groups" by g\n{spec}'
    fit = fitted(spec, table.drop(columns="w"), tables={"groups": groups}) if two_tables else fitted(spec, table)
    d, w = reader(fit), table.w.values
    same(fit.average(at={"w": 1}, draws=True), np.exp(d("u", table.g) + d("b") * (1 - w) + d("c")).mean(axis=1))
    same(fit.effect("w", draws=True), ((d("b") + d("c")) * np.exp(d("u", table.g) + d("c") * w)).mean(axis=1))
    fresh = np.exp(d("a") + d("b") + d("c") + d("tau") ** 2 / 2)
    same(fit.average(at={"w": 1}, population=True, draws=True), fresh, room=0.01)
    own = groups.w.iloc[2] if two_tables else w
    same(fit.average(at={"g": "g2"}, draws=True), np.exp(d("u", ["g2"]) + d("c") * own).mean(axis=1))


def test_lags_follow_and_aggregates_stay(table):
    fit = fitted(
        "y ~ Normal(a * x + b * lag(x, t, by=g) + c * mean(x, by=g) + e * t, 1); a, b, c, e ~ Normal(0, 1)", table
    )
    d = reader(fit)
    same(fit.effect("x", draws=True), d("a") + d("b"))
    same(fit.effect("t", from_=1, to=3, draws=True), 2 * d("e"))
    assert "8 rows" in fit.average().attrs["notes"][0]


def test_imputed_cells_and_several_responses(table):
    gappy = table.assign(x=table.x.where(np.arange(80) % 7 > 0))
    fit = fitted("count ~ Poisson(exp(a + b * x + c * w)); x ~ Normal(2 + e * w, 1); a, b, c, e ~ Normal(0, 1)", gappy)
    d, x = reader(fit), np.tile(gappy.x, (300, 1))
    x[:, gappy.x.isna()] = d("x", np.flatnonzero(gappy.x.isna()) + 1)
    mean = np.exp(d("a") + d("b") * x + d("c") * table.w.values)
    same(fit.average(draws=True), mean.mean(axis=1))
    same(fit.effect("x", draws=True), (d("b") * mean).mean(axis=1))
    same(fit.average(at={"x": 2}, draws=True), (mean * np.exp(d("b") * (2 - x))).mean(axis=1))
    same(fit.effect("w", response="x", draws=True), d("e"))
    same(fit.average(over={"x": [1], "w": [0]}, draws=True), np.exp(d("a") + d("b")))
    assert "x is held as recorded" in fit.effect("w").attrs["notes"][0]
    with pytest.raises(HdslError, match="x is missing"):
        fit.average(over={"w": [0]})


def test_shared_levels_and_two_responses(gallery):
    fit = gallery("football")
    d, t = reader(fit), pd.read_csv(SPECS / "data" / "football.csv")
    home = np.exp(d("base") + d("advantage") + d("attack", ["Dunmore"]) - d("defence", t.away)).mean(axis=1)
    away = np.exp(d("base") + d("attack", t.away) - d("defence", ["Dunmore"])).mean(axis=1)
    same(fit.average(at={"home": "Dunmore"}, draws=True), home, away)
    assert list(fit.average().response) == ["home_goals", "away_goals"]


def test_derived_groupings_and_combinations(table):
    fit = fitted(
        "late = t >= 5; y ~ Normal(m[late] + v[site, g], 1);"
        "m[late] ~ Normal(0, 2); v[site, g] ~ Normal(0, s); s ~ HalfNormal(1)",
        table,
    )
    change = np.diff(reader(fit)("m", [0, 1]))
    same(fit.effect("late", draws=True), change)
    same(fit.effect("t", from_=2, to=8, draws=True), change)
    with pytest.raises(HdslError, match="only jumps with t"):
        fit.effect("t")
    with pytest.raises(HdslError, match="the fit has no site, g"):
        fit.effect("site")
    assert fit.effect("site", new_levels=True).sd[0] > 0


def test_fresh_effects_that_are_correlated_nested_or_not_normal(table, gallery):
    spec = """k ~ Binomial(n, inv_logit(a[g] + b[g] * x))
    a[g], b[g] ~ MvNormal([m[site], 0.4], sd=[s, s / 4], corr=0.5)
    m[site] ~ Normal(-1, r); s, r ~ HalfNormal(1)"""
    d, x = reader(fit := fitted(spec, table)), table.x.values
    sd = np.sqrt(d("r") ** 2 + d("s") ** 2 * (1 + x / 4 + x**2 / 16))
    wanted = np.average(over_normal(lambda u: expit(0.4 * x - 1 + u), sd), axis=1, weights=table.n)
    same(fit.average(population=True, draws=True), wanted, room=0.01)
    same(gallery("nested").average(population=True, draws=True), reader(gallery("nested"))("mu0"))
    same(gallery("hospitals").average(population=True, draws=True), reader(gallery("hospitals"))("mu"))
    fit = fitted(
        "k ~ Binomial(n, inv_logit(a + s * z[g])); z[g] ~ StudentT(3, 0, 1); a ~ Normal(0, 1); s ~ HalfNormal(1)", table
    )
    d = reader(fit)
    wanted = integrate.quad_vec(lambda z: expit(d("a") + d("s") * z) * stats.t.pdf(z, 3), -np.inf, np.inf)[0]
    same(fit.average(population=True, draws=True), wanted, room=0.01)


def test_an_effect_for_each_row_is_kept_in_the_fitted_rows_and_integrated_in_others(table):
    fit = fitted(
        "count ~ Poisson(exp(a + e[row])); e[row] ~ Normal(b * x, s); a, b ~ Normal(0, 1); s ~ HalfNormal(1)", table
    )
    d = reader(fit)
    same(fit.effect("x", draws=True), (d("b") * np.exp(d("a") + d("e", range(1, 81)))).mean(axis=1))
    same(fit.average(over={"x": [2]}, draws=True), np.exp(d("a") + 2 * d("b") + d("s") ** 2 / 2), room=0.01)


@pytest.mark.parametrize(
    ("line", "mean"),
    [
        ("log(share) ~ Normal(eta, s)", lambda eta, s: np.exp(eta + s**2 / 2)),
        ("logit(share) ~ Normal(eta, s)", lambda eta, s: over_normal(lambda e: expit(eta + e), s)),
        ("share ~ Normal(eta, s, lower=0)", lambda eta, s: eta + s * stats.norm.pdf(eta / s) / special.ndtr(eta / s)),
        ("share ~ Weibull(1 + s, exp(eta), censored=t == 3)", lambda eta, s: weibull_mean(1 + s, np.exp(eta))),
        ("count ~ Poisson(exp(eta), hurdle=0.5 * exp(-s))", lambda eta, s: hurdle_mean(np.exp(eta), np.exp(-s) / 2)),
        ("count ~ Gamma(s, s / exp(eta), hurdle=inv_logit(eta))", lambda eta, s: np.exp(eta) * expit(-eta)),
        ("count ~ Poisson(exp(eta), zero_inflated=s / (1 + s))", lambda eta, s: np.exp(eta) / (1 + s)),
    ],
)  # fmt: skip
def test_the_mean_is_that_of_the_whole_line(table, line, mean):
    d = reader(fit := fitted(f"{line}; eta = a + b * x; a, b ~ Normal(0, 1); s ~ HalfNormal(1)", table))
    one, two = (mean(d("a") + d("b") * x, d("s")) for x in (1, 2))
    same(fit.effect("x", from_=1, to=2, draws=True), two - one, room=0.01)


def test_a_weighted_row_counts_as_that_many_rows(table):
    d = reader(fit := fitted("k ~ Binomial(n, inv_logit(a + b * x), weights=t); a, b ~ Normal(0, 1)", table))
    chances = expit(d("a") + d("b") * table.x.values)
    same(fit.average(draws=True), np.average(chances, axis=1, weights=table.n * table.t))
    same(fit.average(over=table[["x", "n"]], draws=True), np.average(chances, axis=1, weights=table.n))
    assert "each counts equally" in fit.average(over=table[["x"]]).attrs["notes"][0]
    with pytest.raises(HdslError, match="does not use the column 't'"):
        fit.effect("t")


def test_ordered_words_keep_their_order_as_a_response_and_as_a_factor(table):
    words = np.array(["poor", "fair", "good"])
    worded = table.assign(answer=words[np.digitize(table.y, [-0.4, 0.4])], start=words[table.t % 3])
    spec = """grade = ordered(answer, ["poor", "fair", "good"]); before = ordered(start, ["poor", "fair", "good"])
    grade ~ OrderedProbit(b * (before >= "fair") + u[g], cuts[site]); cuts[site] ~ Normal(0, 2)
    u[g] ~ Normal(0, tau); tau ~ HalfNormal(1); b ~ Normal(0, 1)"""
    d = reader(fit := fitted(spec, worded))
    cuts = fit["cuts"].values.reshape(300, 2, 2)[:, 1]

    def chances(eta):
        return np.diff(special.ndtr((cuts - eta) / np.sqrt(1 + d("tau") ** 2)), prepend=0, append=1)

    for column in ("start", "before"):
        found = fit.effect(column, at={"site": "south"}, population=True, draws=True)
        same(found, *[chances(d("b")) - chances(0)] * 2, room=0.01)
        assert list(found.grade) == [*words, *words] and list(found.to[::3]) == ["fair", "good"]
    legend = fit.plot("effect", "site").axes[0].get_legend()
    assert [text.get_text() for text in legend.get_texts()] == [*words, "data"]


def test_an_ordinal_response_gives_each_categorys_chance(gallery):
    d, t = reader(fit := gallery("ordinal")), pd.read_csv(SPECS / "data" / "ordinal.csv")
    eta = d("b_warm") * (t.temp == "warm").values + d("b_contact")
    below = [over_normal(lambda u, k=k: expit(d("cuts", [k]) - eta - u), d("tau")).mean(axis=1) for k in range(1, 5)]
    found = fit.average(at={"contact": "yes"}, population=True, draws=True)
    same(found, *np.diff(below, axis=0, prepend=0, append=1), room=0.01)
    assert list(found.rating) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("spec", "options", "words"),
    [
        ("y ~ Cauchy(a, 1)", {}, "no formula for the mean"),
        ("y ~ StudentT(0.5, a, 1)", {}, "undefined here in 100% of the draws"),
        ("count ~ Poisson(exp(a) * (x - exp(a) / 100))", {"at": {"x": 0}}, "undefined here"),
        ("count ~ Poisson(exp(u[g])); u[g] ~ StudentT(3, a, 1)", {"population": True}, "does not settle"),
        (
            "share ~ Exponential(r[g]); r[g] ~ Gamma(2, exp(a))",
            {"population": True},
            "cannot integrate over r, a Gamma",
        ),
        ("count ~ Poisson(r[g]); r[g] ~ Gamma(2, exp(a * w))", {"at": {"w": 0}}, "cannot be moved"),
        ("y ~ Normal(a * log(x), 1)", {"at": {"x": 0}}, "with x = 0, .* not a finite number\n.*choose other values"),
        ("y ~ Normal(u[g], 1); u[g] ~ Normal(a * w, 1)", {"at": {"g": "new"}, "new_levels": True}, "new level, w is"),
        ("y ~ Normal(a, 1)", {"population": True}, "no group effect"),
        ("z = y > x; z ~ Bernoulli(inv_logit(a * x))", {"at": {"x": 1}}, "x defines the response"),
    ],
)
def test_what_has_no_answer_is_refused_by_name(table, spec, options, words):
    with pytest.raises(HdslError, match=words):
        fitted(f"{spec}; a ~ Normal(0, 1)", table).average(**options)


CELLS = {"g": ["g1", "g2"], "x": [1, 2], "arm": "active"}


@pytest.mark.parametrize(
    ("column", "options", "words"),
    [
        ("w", {}, "does not use the column 'w'"),
        ("amr", {}, "did you mean 'arm'"),
        ("k", {}, "k is the response"),
        ("tau", {}, "is an unknown"),
        ("arm", {"to": "activ"}, "no arm 'activ'(.|\n)*did you mean 'active'"),
        ("arm", {"at": {"g": "elsewhere"}}, "no g 'elsewhere'(.|\n)*--new-levels"),
        ("arm", {"at": {"x": "high"}}, "x is a number"),
        ("arm", {"at": {"arm": "active"}}, "both set and changed"),
        ("x", {"ratio": True}, "needs two of its values"),
        ("x", {"from_": 1, "to": 1.0}, "no change"),
        ("x", {"by": "t"}, "--keep t"),
        ("x", {"over": CELLS | {"m": [1, -2]}, "weights": "m"}, "row 2: error: the weight m is -2"),
        ("x", {"over": CELLS | {"m": [None, 2]}, "weights": "m"}, "row 1: error: the weight m is missing"),
        ("x", {"over": CELLS | {"m": [0, 0]}, "weights": "m"}, "every row has a weight of 0"),
        ("x", {"over": CELLS | {"m": [0, 1]}, "weights": "m", "by": "g"}, "with g 'g1' has a weight of 0"),
        ("x", {"over": CELLS, "weights": "m"}, "there is no column 'm'"),
        ("x", {"over": {"x": [1], "g": ["g1"]}}, "arm is missing"),
        ("x", {"over": CELLS | {"arm": "other"}, "population": True}, "no arm 'other'"),
        ("x", {"wieghts": "n"}, "did you mean 'weights'"),
    ],
)
def test_bad_input(logistic, column, options, words):
    with pytest.raises(HdslError, match=words):
        logistic.effect(column, **options)


def test_an_unseen_level_has_one_fresh_effect_on_both_sides(table):
    fit = fitted(f"y ~ Normal(a + b * x + u[g], 1); {EFFECTS}", table)
    same(fit.effect("x", from_=1, to=2, at={"g": "new"}, new_levels=True, draws=True), reader(fit)("b"))
    known, fresh = (fit.average(at={"g": g}, new_levels=True).sd[0] for g in ("g1", "new"))
    assert fresh > 1.5 * known


def test_many_new_levels_are_drawn_as_they_are_read(table):
    d = reader(fit := fitted(f"y ~ Normal(a + b * x + u[g], 1); {EFFECTS}", table))
    cells = {"g": ["g1", *(f"new {k}" for k in range(2000))], "x": 1, "site": ["known"] + ["new"] * 2000}
    known, new = fit.average(over=cells, by="site", new_levels=True, draws=True).values.reshape(-1, 2).T[:, :, None]
    assert known == pytest.approx(d("a") + d("b") + d("u", ["g1"]))
    assert stats.kstest(((new - d("a") - d("b")) / d("tau") * np.sqrt(2000)).ravel(), "norm").pvalue > 0.001
    same(fit.effect("x", over=cells, new_levels=True, draws=True), d("b"))


def test_extrapolations_and_unbounded_ratios_say_so(table):
    fit = fitted("y ~ Normal(a + b * x, 0.7); a, b ~ Normal(0, 2)", table)
    assert not fit.average(at={"x": 4.2}).attrs["notes"]
    for options in ({"at": {"x": 40}}, {"over": {"x": [2, 40]}}):
        assert "x = 40 is far outside" in fit.average(**options).attrs["notes"][0]
    zero = float(-(fit["a"] / fit["b"]).median())
    ratio = fit.effect("x", from_=zero, to=4, ratio=True)
    assert ratio[["mean", "sd"]].isna().all(axis=None) and np.isfinite(ratio["median"][0])
    assert np.isfinite(fit.effect("x", from_=400, to=800, ratio=True)["median"][0])


def test_the_commands(logistic, tmp_path, capsys):
    logistic.save(saved := tmp_path / "fit.nc")
    status = 0 if logistic.converged else 3
    assert main(["effect", str(saved), "x", "--by", "site", "--format", "json"]) == status
    rows = json.loads(capsys.readouterr().out)["effects"]
    assert [(row["from"], row["to"], row["site"]) for row in rows] == [(None, None, "north"), (None, None, "south")]
    assert [row["median"] for row in rows] == pytest.approx(list(logistic.effect("x", by="site")["median"]))
    assert main(["average", str(saved), "--at", "x=1", "--at", "x=90", "--as-draws", "--format", "csv"]) == status
    out, err = capsys.readouterr()
    assert out.splitlines()[0] == "draw,1,2" and len(out.splitlines()) == 301 and "far outside" in err
    assert main(["average", str(saved), "--as-draws", "--format", "json"]) == status
    assert len(json.loads(capsys.readouterr().out)["averages"][0]["draws"]) == 300
