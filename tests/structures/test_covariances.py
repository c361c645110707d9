"""Each prior's covariance is that of its definition, and a prediction is the exact Normal conditional."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from support import covariances

import hdsl
from hdsl.density.cholesky import Cholesky
from hdsl.expr import evaluate
from hdsl.structures.variances import variances

TIMES = np.array([3.0, 0.5, 1.0, 7.5, 2.0, 4.5, 8.0])
COPIES = pd.DataFrame({"g": list("aaaaaaabbbc"), "t": [*TIMES, 1.0, 3.0, 8.0, 2.0], "y": np.sin(np.arange(11.0))})
PAIRS = [(0, 1), (1, 2), (2, 0), (2, 3), (3, 2), (3, 7), (5, 6)]  # two parts, and the island 4
NEIGHBOURS = pd.DataFrame(PAIRS, columns=["one", "other"])


def prior_covariance(spec, table, **files):
    """Of f, from the log density and the value that every backend is given; and the labels of its levels."""
    model = hdsl.parse(spec).bind(table, tables=files).model
    (f,), unknowns = (q for q in model.quantities if q.name == "f"), model.program.unknowns
    ends = np.cumsum([u.size for u in unknowns])

    def at(expr, points):
        values = dict(zip((u.name for u in unknowns), np.split(points, ends[:-1], axis=1), strict=True))
        return evaluate(expr, values)

    def log_density(points):
        return sum(at(u.log_density(), points).sum(axis=1) for u in unknowns)

    units = np.eye(ends[-1])
    singles, both = log_density(units), log_density((units[:, None] + units).reshape(-1, len(units)))
    precision = singles[:, None] + singles - both.reshape(units.shape) - log_density(0 * units[:1])
    rows = at(f.expr, units).T
    return rows @ np.linalg.solve(precision, rows.T), [label.split(", ") for label in f.dim.labels]


def along_time(prior, table, copies, times):
    fitted = np.unique(table.t)

    def of(copy, own):
        if prior.startswith("RandomWalk"):
            return 1.5**2 * covariances.walk(
                times[own], 0.5, table.t[table.g == copy] if copy in {*table.g} else fitted
            )
        if prior.startswith("AR1"):
            return 1.5**2 * covariances.ar1(times[own], 0.5, float(prior[4:].partition(",")[0]))
        return covariances.spline(times[own], fitted, 10 if "k=" not in prior else 5, 1.5, 0.7)

    return covariances.in_copies(copies, of)


IN_TIME = ["RandomWalk(1.5", "AR1(0.8, 1.5", "Spline(1.5, slope=0.7", "Spline(1.5, k=5, slope=0.7"]


@pytest.mark.parametrize("prior", [*IN_TIME, "AR1(-0.6, 1.5"])
def test_a_prior_in_time_has_its_covariance(prior):
    one = COPIES[COPIES.g == "a"]
    found, labels = prior_covariance(f"y ~ Normal(f[t], 1)\nf[t] ~ {prior})", one)
    assert found == pytest.approx(along_time(prior, one, one.g, np.array(labels, float)[:, 0]), abs=1e-9)
    found, labels = prior_covariance(f"y ~ Normal(f[t, g], 1)\nf[t, g] ~ {prior}, over=t)", COPIES)
    times, copies = zip(*labels, strict=True)
    assert found == pytest.approx(along_time(prior, COPIES, copies, np.array(times, float)), abs=1e-9)


@pytest.mark.parametrize("prior", ["ICAR(1.5", "BYM2(1.5, 0.3", "Normal(0, 1.5"])
@pytest.mark.parametrize("copies", [False, True])
def test_a_prior_from_a_file_has_its_covariance(prior, copies):
    unit, rng = covariances.icar(8, PAIRS), np.random.default_rng(0)
    table = pd.DataFrame({"place": [*rng.permutation(8), 1, 4, 7], "g": list("aaaaaaaabbb"), "y": 0.0})
    if prior.startswith("Normal"):
        unit, order = np.cov(rng.normal(size=(9, 30))), rng.permutation(9)  # one level has no rows
        file, argument = pd.DataFrame(unit).iloc[order, ::-1], "corr"
    else:
        unit = 0.3 * unit + 0.7 * np.eye(8) if prior.startswith("BYM2") else unit
        file, argument = NEIGHBOURS, "neighbours"
    f, over = ("f[g, place]", ", over=place") if copies else ("f[place]", "")
    found, labels = prior_covariance(f'y ~ Normal({f}, 1)\n{f} ~ {prior}, {argument}="file"{over})', table, file=file)
    places = np.array([int(label[-1]) for label in labels])
    owners = [label[0] if copies else "" for label in labels]
    assert len(places) == (11 if copies else len(unit))
    expected = covariances.in_copies(owners, lambda _, own: 1.5**2 * unit[np.ix_(places[own], places[own])])
    assert found == pytest.approx(expected, abs=1e-9)


def test_each_copy_may_have_its_own_sd():
    table = COPIES.assign(s=COPIES.g.map({"a": 1, "b": 2, "c": 3}))
    for prior in "RandomWalk({}", "AR1(0.8, {}", "Spline({0}, slope={0}":
        spec = "y ~ Normal(f[g, t], 1)\nf[g, t] ~ " + prior + ", over=t)"
        (found, labels), (unit, _) = (prior_covariance(spec.format(sd), table) for sd in ("s", "1"))
        assert found == pytest.approx(unit * np.array([" abc".index(g) for g, _ in labels]) ** 2, abs=1e-9)


@pytest.mark.parametrize("prior", IN_TIME[:3])
def test_a_prediction_is_the_normal_conditional(prior):
    """Before, between and after the fitted times, several in one gap, in a copy of one time, and in a new copy."""
    new = pd.DataFrame({"g": list("aaaaaaabbcczz"), "t": [-1, 0, 5, 5.2, 7, 3, 9.5, 2, 4, 1, 4, 2, 6.1]})
    fit = hdsl.parse(f"y ~ Normal(f[g, t], 0.5)\nf[g, t] ~ {prior}, over=t)").fit(COPIES, seed=1, draws=2500)
    draws = fit.predict(new, expected=True, draws=True, new_levels=True, seed=1).values.reshape(-1, len(new))
    both, size = pd.concat([COPIES, new]), len(COPIES)
    joint = along_time(prior, COPIES, both.g, both.t.to_numpy())
    gain = np.linalg.solve(joint[:size, :size] + 0.25 * np.eye(size), joint[:size, size:]).T
    covariance = joint[size:, size:] - gain @ joint[:size, size:]
    sds = np.sqrt(np.diag(covariance))
    assert (draws.mean(axis=0) - gain @ COPIES.y) / sds == pytest.approx(0, abs=0.06)
    assert (np.cov(draws.T) - covariance) / np.outer(sds, sds) == pytest.approx(0, abs=0.08)


def test_variances_are_the_diagonal_of_the_inverse():
    links = sparse.random_array((300, 300), density=0.01, rng=0)
    ring = sparse.eye_array(600, k=1) + sparse.eye_array(600, k=-599)
    # In the second, much of the factor underflows.
    for precision in links.T @ links + 0.1 * sparse.eye_array(300), 1e9 * sparse.eye_array(600) - ring - ring.T:
        expected = np.diag(np.linalg.inv(precision.toarray()))
        assert variances(Cholesky.of(precision)) == pytest.approx(expected, rel=1e-9, abs=0)
