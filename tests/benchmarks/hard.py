"""The race on models that no rewrite collapses. It takes race.py's arguments and scores in the same way.

python tests/benchmarks/hard.py [CASE ...] [--only stanli,pymc,hdsl] [--json FILE]
"""

import numpy as np
import pandas as pd
import race
from race import codes, crossing, public_table
from scipy.interpolate import BSpline

SEED = 2027


def regression(t, g, h, predictors):
    return crossing(t[g], t[h]) | {"X": t[predictors.split()].to_numpy(float), "y": t.y}


def immunised():
    t = public_table("mlmRev", "guImmun")
    t = t.assign(y=(t.immun == "Y") * 1, older=(t.kid2p == "Y") * 1, rural=(t.rural == "Y") * 1, indigenous=t.pcInd81)
    return t, "immunised", regression(t, "mom", "comm", "older rural indigenous"), ["b0", "b", "s_u", "s_v", "u", "v"]


def fruits():
    t = public_table("lme4", "Arabidopsis")
    t = t.assign(y=t["total.fruits"], fed=(t.nutrient == 8) * 1, clipped=(t.amd == "clipped") * 1)
    return t, "fruits", regression(t, "popu", "gen", "fed clipped"), ["b0", "b", "s_u", "s_v", "s_e", "u", "v"]


def voters():
    t = public_table("stevedata", "TV16").dropna(subset=["votetrump", "lrelig", "racef"])
    jitter = np.random.default_rng(SEED).uniform(0, 1, len(t))
    t = t.assign(
        y=t.votetrump.astype(int), age=(t.age + jitter - 50) / 15, religion=t.lrelig, college=t.collegeed, race=t.racef
    )
    return (
        t,
        "voters",
        regression(t, "state", "race", "age religion college"),
        ["b0", "b", "s_u", "s_v", "s_r", "u", "v"],
    )


def wide():
    rng = np.random.default_rng(SEED)
    X, g = (
        0.6 * rng.normal(size=(3000, 100)) + rng.normal(size=(3000, 5)) @ rng.normal(0, 0.35, (5, 100)),
        rng.integers(0, 40, 3000),
    )
    y = (rng.logistic(size=3000) < X @ rng.normal(0, 0.15, 100) + rng.normal(-0.5, 0.7, 40)[g]) * 1
    t = pd.DataFrame(X, columns=[f"x{i:03}" for i in range(100)]).assign(g=g, y=y)
    return t, "wide", {"N": 3000, "J": 40, "P": 100, "g": g + 1, "X": X, "y": y}, ["b0", "b", "s_b", "s_u"]


def districts(side=45):
    """Also writes neighbours.csv in the current folder, where the spec looks for it."""
    rng, n = np.random.default_rng(SEED), side * side
    grid = np.arange(n).reshape(side, side)
    one, other = np.r_[grid[:-1].ravel(), grid[:, :-1].ravel()], np.r_[grid[1:].ravel(), grid[:, 1:].ravel()]
    pd.DataFrame({"one": one, "other": other}).to_csv("neighbours.csv", index=False)
    steps = np.diff(np.eye(side), axis=0)
    sizes, waves = np.linalg.eigh(steps.T @ steps)
    variances = np.r_[0, 1 / np.add.outer(sizes, sizes).ravel()[1:]].reshape(side, side)
    factor = np.exp(np.log(waves**2 @ variances @ (waves**2).T).mean())
    field = (waves @ (np.sqrt(variances / factor) * rng.normal(size=(side, side))) @ waves.T).ravel()
    t = pd.DataFrame({"district": range(n), "x": rng.normal(size=n), "expected": rng.gamma(3, 3, n)})
    t["y"] = rng.poisson(
        t.expected * np.exp(0.2 * t.x + 0.5 * (np.sqrt(0.7) * field + np.sqrt(0.3) * rng.normal(size=n)))
    )
    data = {
        "N": n,
        "E": len(one),
        "one": one + 1,
        "other": other + 1,
        "factor": factor,
        "log_expected": np.log(t.expected),
    }
    return t, "districts", data | {"x": t.x, "y": t.y}, ["b0", "b1", "s", "share", "u"]


def spline(column, k=10):
    """The line and the wiggles of a Spline, at the column's distinct values."""
    x = np.unique(column)
    knots = x[0] + (x[-1] - x[0]) / (k - 3) * np.arange(-3, k + 1)
    wiggles = BSpline.design_matrix(x, knots, 3, extrapolate=True) @ np.linalg.pinv(np.diff(np.eye(k), 2, axis=0))
    line = np.column_stack([np.ones(len(x)), (x - x.mean()) / x.std(ddof=1)])
    wiggles -= line @ np.linalg.lstsq(line, wiggles)[0]
    left, sizes, _ = np.linalg.svd(wiggles / np.sqrt((wiggles**2).sum(axis=1).mean()), full_matrices=False)
    return np.column_stack([line[:, 1], left * sizes])


def curves():
    rng = np.random.default_rng(SEED)
    t = pd.DataFrame(
        {"age": rng.integers(18, 90, 5000), "week": rng.integers(1, 53, 5000), "g": rng.integers(0, 200, 5000)}
    )
    t["y"] = rng.poisson(np.exp(0.5 * np.sin(t.age / 12) + 0.3 * np.cos(t.week / 8) + rng.normal(0.3, 0.5, 200)[t.g]))
    data = {
        "N": 5000,
        "J": t.g.nunique(),
        "A": t.age.nunique(),
        "W": t.week.nunique(),
        "F": spline(t.age),
        "H": spline(t.week),
    }
    data |= {"g": codes(t.g), "age": codes(t.age), "week": codes(t.week), "y": t.y}
    return t, "curves", data, ["b0", "s_f", "s_h", "s_u", "f", "h"]


def returns():
    y = public_table("MASS", "SP500").dat
    t = pd.DataFrame({"day": range(len(y)), "y": y - y.mean()})
    return t, "returns", {"N": len(t), "y": t.y}, ["m", "rho", "s", "h"]


def humps():
    rng = np.random.default_rng(SEED)
    k = rng.choice(3, 3000, p=[0.45, 0.35, 0.2])
    t = pd.DataFrame({"y": rng.normal(np.array([-1.2, 0.2, 1.8])[k], np.array([0.45, 0.35, 0.55])[k])})
    return t, "humps", {"N": len(t), "y": t.y}, ["w", "mu", "s"]


race.CASES = {case.__name__: case for case in (immunised, fruits, voters, wide, districts, curves, returns, humps)}
race.PEERS = {name: race.PEERS[name] for name in ("stanli", "pymc")}

if __name__ == "__main__":
    race.main()
