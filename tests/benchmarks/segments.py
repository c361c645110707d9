"""Many small segments through `hdsl run --by`: against the ideal for the cores used, and on a Dask cluster."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from distributed import LocalCluster

from hdsl import threads

SPEC = """data "sales.csv"
sold ~ Binomial(visits, p[product])
p[product] ~ Beta(mu * eta, (1 - mu) * eta)
mu ~ Beta(1, 1)
log(eta) ~ Logistic(log(100), 1)
"""
PRODUCTS = 10
LIMIT = 1.5


def write_inputs(folder, shops):
    rng = np.random.default_rng(1)
    visits = rng.integers(20, 200, (shops, PRODUCTS))
    sold = rng.binomial(visits, rng.beta(4, 16, visits.shape))
    rows = (f"shop {s},{p},{visits[s, p]},{sold[s, p]}\n" for s, p in np.ndindex(visits.shape))
    (folder / "sales.csv").write_text("shop,product,visits,sold\n" + "".join(rows))
    (folder / "sales.hm").write_text(SPEC)


def timed(folder, *options):
    command = [sys.executable, "-m", "hdsl", "run", "sales.hm", "--by", "shop", "--seed", "1", "--format", "csv"]
    start = time.perf_counter()
    done = subprocess.run([*command, *options], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start, done.stdout


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--segments", type=int, default=1000)
    count, cores = parser.parse_args().segments, threads.cores()
    with tempfile.TemporaryDirectory() as name:
        write_inputs(folder := Path(name), count)
        (serial, expected), (local, table) = timed(folder, "--workers", "1"), timed(folder)
        where = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard": False}}
        where["scheduler_kwargs"]["dashboard_address"] = "127.0.0.1:0"
        with LocalCluster(n_workers=cores, threads_per_worker=1, **where) as cluster:
            dask, remote = timed(folder, "--cluster", cluster.scheduler_address)
    ratio, same = local / (serial / cores), expected == table == remote
    print(f"{count:,} segments, {cores} cores: serial {serial:.1f} s   local {local:.1f} s   Dask {dask:.1f} s")
    print(f"local / ideal {ratio:.2f} (limit {LIMIT})   tables {'identical' if same else 'DIFFER'}")
    sys.exit(not same or ratio > LIMIT)
