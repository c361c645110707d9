"""The race on mixed models that no rewrite collapses. It takes race.py's arguments and scores in the same way.

python tests/benchmarks/hard.py [CASE ...] [--only stanli,pymc,hdsl] [--json FILE]
"""

import numpy as np
import pandas as pd
import race
from race import crossing, public_table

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


def humps():
    rng = np.random.default_rng(SEED)
    k = rng.choice(3, 3000, p=[0.45, 0.35, 0.2])
    t = pd.DataFrame({"y": rng.normal(np.array([-1.2, 0.2, 1.8])[k], np.array([0.45, 0.35, 0.55])[k])})
    return t, "humps", {"N": len(t), "y": t.y}, ["w", "mu", "s"]


race.CASES = {case.__name__: case for case in (immunised, fruits, voters, wide, humps)}
race.PEERS = {name: race.PEERS[name] for name in ("stanli", "pymc")}

if __name__ == "__main__":
    race.main()
