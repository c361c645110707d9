"""How often `compare` raises a false alarm on the hospitals model, and the smallest shift that it catches.

python tests/benchmarks/agreement.py [SEEDS] [BACKEND,BACKEND...]
"""

import sys
from dataclasses import replace
from pathlib import Path

import hdsl
from hdsl.analysis.agreement import compare_runs
from hdsl.results import ModelDraws
from hdsl.simulation import Draws

SHIFTS = (0.05, 0.1, 0.15, 0.2, 0.25, 0.3)


def shifted(posterior, sds):
    """The same run with every draw of mu moved by so many posterior sds."""
    draws, mu = posterior.draws, posterior.draws.values["mu"]
    return replace(
        posterior, draws=ModelDraws(draws.binding, Draws({**draws.values, "mu": mu + sds * mu.std()}, draws.shape))
    )


def main(seeds="100", backends="native,jags,stanli"):
    model, backends = hdsl.load(Path(__file__).parents[2] / "specs/hospitals.hm"), backends.split(",")
    verdicts, caught = [], dict.fromkeys(SHIFTS, 0)
    for seed in range(int(seeds)):
        verdicts.append(model.compare(backends=backends, seed=seed).verdict)
        runs = {name: model.fit(backend=name, seed=1000 * seed + at).posterior for at, name in enumerate(backends)}
        for sds in SHIFTS:
            caught[sds] += compare_runs(runs | {backends[-1]: shifted(runs[backends[-1]], sds)}).verdict == "disagree"
    print({verdict: verdicts.count(verdict) for verdict in ("agree", "disagree", "inconclusive")})
    print("caught, by shift in posterior sds:", caught)


if __name__ == "__main__":
    main(*sys.argv[1:])
