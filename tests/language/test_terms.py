"""Design matrices, against columns built by hand and posteriors in closed form."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import hdsl
from hdsl.expr import evaluate
from hdsl.syntax import parse_question, unparse

PRIORS = "\ny ~ Normal(a + X @ b, 1); b[X] ~ Normal(0, 3); a ~ Normal(0, 3)"
ENGINES = [pytest.param(name, marks=pytest.mark.engines) for name in ("jags", "stanli", "pymc")]


def table(rows=60, seed=0):
    rng = np.random.default_rng(seed)
    t = pd.DataFrame({"x": rng.normal(5, 2, rows), "z": rng.normal(size=rows), "n": rng.integers(1, 4, rows)})
    t = t.assign(f=rng.choice(["a", "b", "c"], rows), g=rng.choice(["u", "v"], rows), t=rng.random(rows) < 0.5)
    return t.assign(y=t.x / 2 + (t.f == "b") + rng.normal(size=rows))


T = table()
fa, fb, fc, gu, gv = (T.f == "a", T.f == "b", T.f == "c", T.g == "u", T.g == "v")


def columns(formula, t=T, product="X @ b"):
    """The matrix, read off the product with each unit vector."""
    binding = hdsl.parse(f"X = terms({formula}){PRIORS}").bind(t)
    expr, _ = binding.expression(parse_question(product))
    labels = binding.model.quantities[0].dim.labels
    return pd.DataFrame(evaluate(expr, {"b": np.eye(len(labels))}).T, columns=labels)


def refusal(text, t=T):
    with pytest.raises(hdsl.HdslError) as raised:
        hdsl.parse(text).bind(t)
    assert all(problem.place and problem.fix for problem in raised.value.problems)
    return str(raised.value)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("f * x", {"f=b": fb, "f=c": fc, "x": T.x, "f=b:x": fb * T.x, "f=c:x": fc * T.x}),
        ("x:g + z", {"z": T.z, "x:g=u": T.x * gu, "x:g=v": T.x * gv}),
        ("g:f + f + g", {"f=b": fb, "f=c": fc, "g=v": gv, "g=v:f=b": gv & fb, "g=v:f=c": gv & fc}),
        ("g / f", {"g=v": gv, "g=u:f=b": gu & fb, "g=v:f=b": gv & fb, "g=u:f=c": gu & fc, "g=v:f=c": gv & fc}),
        ("0 + x + g + f", {"x": T.x, "g=u": gu, "g=v": gv, "f=b": fb, "f=c": fc}),
        ("g - 1", {"g=u": gu, "g=v": gv}),
        ("(x + z + t)^2 - x:t", {"x": T.x, "z": T.z, "t=True": T.t, "x:z": T.x * T.z, "z:t=True": T.z * T.t}),
        ('factor(n, ref=2) + factor(f, ref="c")', {"n=1": T.n == 1, "n=3": T.n == 3, "f=a": fa, "f=b": fb}),
        ("I(x^2) + log(n)", {"I(x^2)": T.x**2, "log(n)": np.log(T.n)}),
        ("scale(z)", {"scale(z)": (T.z - T.z.mean()) / T.z.std()}),
        ('columns("?") - y - f - t', {"x": T.x, "z": T.z, "n": T.n, "g=v": gv}),
    ],
)  # fmt: skip
def test_columns_are_those_of_r(formula, expected):
    pd.testing.assert_frame_equal(columns(formula), pd.DataFrame(expected).astype(float))
    node = parse_question(formula)
    assert parse_question(unparse(node)) == node


@pytest.mark.parametrize("origin", [0, 1e6])
def test_polynomials_are_orthonormal(origin):
    q, r = np.linalg.qr(np.vander(T.x - T.x.mean(), 5, increasing=True))
    found = columns("poly(x, 4)", T.assign(x=T.x + origin))
    assert list(found) == [f"poly(x, 4)={degree}" for degree in range(1, 5)]
    np.testing.assert_allclose(found, (q * np.sign(np.diag(r)))[:, 1:], atol=1e-8)


@pytest.mark.parametrize("levels", [3, 150])  # dense and sparse
def test_statistics_and_centring(levels):
    t = table(900).assign(k=np.arange(900) % levels)
    formula, binding = "x + z + factor(k)", hdsl.parse(f"X = terms(x + z + factor(k)){PRIORS}").bind(t)
    plain = pd.concat([t[["x", "z"]], pd.get_dummies(t.k, drop_first=True)], axis=1).to_numpy(float)
    centred, sds = plain - plain.mean(axis=0), plain.std(axis=0, ddof=1)
    partial = np.diag(np.linalg.inv(centred.T @ centred / 899)) ** -0.5
    for question, expected in {"mean(X)": plain.mean(axis=0), "sd(X)": sds, "partial_sd(X)": partial}.items():
        np.testing.assert_allclose(evaluate(binding.expression(parse_question(question))[0]), expected)
    np.testing.assert_allclose(columns(formula, t, "(X - mean(X)) @ b"), centred, atol=1e-12)
    np.testing.assert_allclose(columns(formula, t, "scale(X) @ b"), centred / sds, atol=1e-12)


def test_the_source_says_what_is_a_factor():
    t = T.assign(n=pd.Categorical(T.n, [3, 1, 2], ordered=True), k=T.n.map({1: "0", 2: "1", 3: "2+"}))
    assert list(columns("n + k", t)) == ["n=1", "n=2", "k=1", "k=2+"]
    unordered = T.assign(n=T.n.astype("category"))
    assert list(columns('n + ordered(f, ["c", "b", "a"])', unordered)) == ["n=2", "n=3", "f=b", "f=a"]


def test_a_label_picks_a_column():
    np.testing.assert_allclose(columns("f * x", product='X["f=c:x"] * b["x"]')["x"], fc * T.x)


@pytest.mark.parametrize("backend", ["native", *ENGINES])
def test_the_posterior_is_the_closed_form(backend):
    design = np.column_stack([np.ones(len(T)), fb, fc, T.z, fb * T.z, fc * T.z])
    covariance = np.linalg.inv(design.T @ design + np.eye(6) / 9)
    fit = hdsl.parse(f"X = terms(f * z){PRIORS}").fit(T, backend=backend, seed=1, rewrite=backend == "native")
    found, sds = fit.summary(["a", "b"]), np.sqrt(np.diag(covariance))
    np.testing.assert_allclose((found["mean"] - covariance @ design.T @ T.y) / sds, 0, atol=0.15)
    np.testing.assert_allclose(found["sd"], sds, rtol=0.1)


def test_new_rows_are_coded_as_the_fit_was(tmp_path):
    fit = hdsl.parse(f'X = terms(poly(x, 2) + scale(z) * f + columns("g")){PRIORS}').fit(T, seed=1)
    fit.save(tmp_path / "fit.nc")
    opened, rows = hdsl.load_fit(tmp_path / "fit.nc"), T.index[T.f == "c"][:3]
    expected = fit.ask("a + X @ b")["mean"].to_numpy()[rows]
    for source in fit, opened:
        new = pd.concat([T.loc[rows], T.head(1).assign(x=90, z=-40)]).drop(columns="y")
        np.testing.assert_allclose(source.predict(new, expected=True)["mean"][:3], expected)
    assert opened.readback == fit.readback
    with pytest.raises(hdsl.DataError, match="the fit has no f 'd'"):
        opened.predict(T.head(1).assign(f="d"), new_levels=True)


def test_empty_cells_and_aliases_are_named():
    t = T[~(fc & gv)].assign(w=2 * T.x - T.z)
    fit = hdsl.parse(f"X = terms(f * g + x + z + w + n){PRIORS}").fit(t, seed=1)
    notes = [line for line in fit.readback if line.startswith("Note")]
    assert [note.rpartition(": ")[2] for note in notes] == ["f=c:g=v", "x, z, w"]
    with pytest.raises(hdsl.DataError, match="no fitted row has f=c:g=v"):
        fit.predict(t.head(1).assign(f="c", g="v"))


def test_a_missing_predictor_matters_only_where_it_is_needed():
    t = T.assign(x=T.x.mask(T.index == 2), f=T.f.mask(T.index == 4))
    assert "row 3: error: x is missing" in refusal(f"X = terms(x + f){PRIORS}", t)
    assert "where not missing(f)" in refusal(f"X = terms(z * f){PRIORS}", t)
    model = hdsl.parse(f"X = terms(x + f){PRIORS}")
    fits = [model.fit(rows, seed=1) for rows in (t.assign(y=t.y.mask(t.index.isin([2, 4]))), t.dropna())]
    np.testing.assert_allclose(*(fit.summary()["mean"] for fit in fits), atol=0.05)


def test_a_modelled_predictor_is_imputed_as_it_is_elsewhere():
    t, x = T.assign(x=T.x.mask(T.index < 5)), "; x ~ Normal(m, 2); m ~ Normal(0, 9)"
    by_hand = 'y ~ Normal(a + b1 * x + (b2 + b3 * x) * (g == "v"), 1); a, b1, b2, b3 ~ Normal(0, 3)'
    point = {"a": np.array([0.3]), "m": np.array([4.0]), "x_`missing": np.arange(5.0), "b": np.array([0.5, -1, 0.2])}
    point |= {f"b{at + 1}": point["b"][[at]] for at in range(3)}
    programs = [hdsl.parse(text + x).bind(t).model.program for text in (f"X = terms(x * g){PRIORS}", by_hand)]
    np.testing.assert_allclose(*(evaluate(program.log_density(), point) for program in programs))


def test_simulated_predictors_reach_the_matrix():
    model = hdsl.parse("X = terms(x); y ~ Normal(X @ b, 1e-6); b[X] ~ Normal(0, 1); x ~ Normal(m, 1); m ~ Normal(0, 1)")
    found = model.simulate(T, set={"b[x]": 2, "m": 100}, seed=1)
    assert found.x.min() > 90
    np.testing.assert_allclose(found.y, 2 * found.x, atol=1e-4)


def test_a_matrix_may_describe_groups():
    t = T.assign(w=T.n**2, kind=np.where(T.n == 2, "even", "odd"))
    text = "W = terms(w + kind); y ~ Normal(u[n], 1); u[n] ~ Normal(W @ c, 1); c[W] ~ Normal(0, 1)"
    mean = hdsl.parse(text).bind(t).model.program.unknowns[-1].law.args[0]
    np.testing.assert_allclose(evaluate(mean, {"c": np.array([1.0, 10])}), [11, 4, 19])


@pytest.mark.parametrize(
    ("formula", "cells", "message"),
    [
        ("x + zz", {}, "unknown name 'zz'"),
        ("x + x^2", {}, "write I(x^2)"),
        ("x / 10", {}, "write I(x / 10)"),
        ("1", {}, "has no terms"),
        ('columns("q*")', {}, "no column matches"),
        ('columns("*")', {}, "'y' gives the response"),
        ("x + a", {}, "'a' is not one"),
        ("poly(n, 3)", {}, "needs 4 distinct values"),
        ("log(n - 1)", {}, "is infinite here"),
        ("factor(f, ref=1)", {}, "f has no label '1'"),
        ("log(factor(n))", {}, "only be a whole term"),
        ("f + factor(f)", {}, "both called 'f=b'"),
        ("f", {"f": "a"}, "f is 'a' in every row"),
        ("f", {"f": [f"p{row}" for row in range(60)]}, "is an id and not a predictor"),
        ("n", {"n": ["1", "2", "3"] * 19 + ["2", "two", "refused"]}, "'two' in column 'n' is not a number"),
        ("n", {"n": [f"{row % 30} kg" for row in range(60)]}, "bare numbers"),
    ],
)
def test_a_mistake_in_a_formula_is_named(formula, cells, message):
    assert message in refusal(f"X = terms({formula}){PRIORS}", T.assign(**cells))


@pytest.mark.parametrize(
    ("mean", "message"),
    [
        ("X * b", "write X @ b"),
        ("b[X] * x", "write X @ b"),
        ("b @ X", "the left of @ must be a matrix"),
        ("X @ b + X @ a", "a[X] ~ Normal"),
        ("X @ b + x:z", "':' has a meaning only"),
        ("terms(x) @ b", "needs a line of its own"),
    ],
)
def test_a_mistake_in_a_product_is_named(mean, message):
    assert message in refusal(f"X = terms(x + f){PRIORS}".replace("X @ b", mean))


def test_a_large_expansion_is_refused_unbuilt():
    wide = {f"x{at}": [0.0, 1.0] for at in range(100)} | {"y": [0.0, 1.0]}
    assert "more than 10,000 terms" in refusal(f'X = terms(columns("x*")^5){PRIORS}', wide)
    long = {f"x{at}": np.arange(30_000.0) for at in range(100)} | {"y": np.zeros(30_000)}
    assert "limit of 100,000,000 entries" in refusal(f'X = terms(columns("x*")^2){PRIORS}', long)


def test_a_large_factor_stays_sparse():
    rng, rows = np.random.default_rng(0), 60_000
    t = {"k": np.arange(rows) // 2, "x": rng.normal(size=rows), "y": rng.normal(size=rows)}
    model = hdsl.parse(f"X = terms(x + factor(k)){PRIORS}".replace("X @ b", "(X - mean(X)) @ b"))
    tracemalloc.start()
    size, peak = model.bind(t).model.program.size, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert size == 30_001
    assert peak < 100e6


def test_coefficients_are_levels_but_not_groups(cli, tmp_path):
    text = "X = terms(x + f); y ~ Normal(X @ b + u[n], 1); b[X] ~ Normal(0, s); u[n] ~ Normal(0, s); s ~ HalfNormal(1)"
    fit = hdsl.parse(text).fit(T, seed=1)
    assert len(fit.rank("b")) == 3
    assert list(fit.variance_shares().index) == ["n", "residual"]
    with pytest.raises(hdsl.UsageError, match="no rows of their own"):
        fit.pooling("b")
    assert r"X \cdot b" in fit.model.latex()
    assert "f=b" in fit.report()
    (tmp_path / "m.hm").write_text(text)
    T.to_csv(tmp_path / "t.csv", index=False)
    assert cli("simulate", tmp_path / "m.hm", "--data", tmp_path / "t.csv", "--set", "b[f=b]=3")[0] == 0
