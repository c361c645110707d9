"""How a fit grows with the length of a series, the size of a map or the steps of a chain.

python tests/benchmarks/series.py

Each fit has 4 chains of 250 draws, sampled in one fresh process. The time includes fitting the rewrites, the warm-up
and the diagnostics, and leaves out imports.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import hard
import numpy as np
from scipy.signal import lfilter

import hdsl


def series(size):
    rng = np.random.default_rng(hard.SEED)
    trend = lfilter([0.2], [1, -0.9], rng.normal(size=size))
    text = "y ~ Poisson(exp(m + f[t])); f[t] ~ AR1(rho, s); m ~ Normal(0, 5); s ~ HalfNormal(1); rho ~ Beta(2, 2)"
    return text, {"t": np.arange(size), "y": rng.poisson(np.exp(1 + trend))}


def districts(size):
    return (Path(__file__).parent / "models" / "districts.hm").read_text(), hard.districts(round(size**0.5))[0]


def chain(size):
    rng = np.random.default_rng(hard.SEED)
    text = """j, k = levels(2); y ~ Normal(mu[z[t]], s); z[t] ~ Categorical(move[lag(z, t, first=1), k])
    move[j, k] ~ Dirichlet(2, over=k); mu[k] ~ Normal(0, 3, order="rising"); s ~ LogNormal(0, 0.5)"""
    return text, {"t": np.arange(size), "y": rng.normal(2 * (np.cumsum(rng.random(size) < 0.1) % 2), 0.8)}


SIZES = {series: (2000, 20_000), districts: (2025, 20_164), chain: (1000, 10_000)}


def measure(name, size):
    text, table = globals()[name](size)
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    hdsl.parse(text).fit(table, seed=1, draws=250, progress=False)
    grown = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
    print(f"| {name} | {size:,} | {time.perf_counter() - start:.1f} s | {grown:.0f} MB |")


def main():
    for case, sizes in SIZES.items():
        for size in sizes:
            with tempfile.TemporaryDirectory() as folder:
                command = [sys.executable, Path(__file__).resolve(), case.__name__, str(size)]
                subprocess.run(command, cwd=folder, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True)


if __name__ == "__main__":
    measure(sys.argv[1], int(sys.argv[2])) if sys.argv[1:] else main()
