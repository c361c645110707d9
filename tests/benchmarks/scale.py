"""Wall time and peak memory as the input grows, as Markdown tables. Inputs are made in a scratch folder."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "scale.md"
HDSL = str(Path(sys.executable).with_name("hdsl"))
SIZES = (200, 2_000, 20_000)
SPECS = {
    "rows.hm": "y ~ Normal(a[g], sigma)\na[g] ~ Normal(mu, tau)\n"
    "mu ~ Normal(0, 10); sigma ~ HalfNormal(5); tau ~ HalfNormal(5)\n",
    "groups.hm": "y ~ Binomial(n, p[g])\np[g] ~ Beta(mu * eta, (1 - mu) * eta)\n"
    "mu ~ Beta(2, 10)\nlog(eta) ~ Normal(log(50), 1)\n",
}
PANDAS = "import pandas as pd; pd.read_csv('data.csv').groupby('g').y.agg(['mean', 'var'])"
FITTING = "groups.hm --data data.csv --seed 1"
# For each command, its arguments and its API call.
JOBS = {
    "check": ("groups.hm --data data.csv", "model.check('data.csv')"),
    "compile": ("groups.hm --data data.csv --backend stan --out stan", "model.compile('stan', 'data.csv', out='stan')"),
    "run": (f"{FITTING} --format csv", "model.fit('data.csv', seed=1).summary()"),
    "run --out": (f"out.nc {FITTING}", "model.fit('data.csv', seed=1).save('out.nc')"),
    "ask": ("""fit.nc P(p["g1"]>p["g2"])""", """fit.ask('P(p["g1"] > p["g2"])')"""),
    "rank": ("fit.nc p", "fit.rank('p')"),
    "pooling": ("fit.nc p", "fit.pooling('p')"),
    "predict": ("fit.nc --new new.csv", "fit.predict('new.csv')"),
    "simulate": (FITTING, "model.simulate('data.csv', seed=1)"),
    "ppc": ("fit.nc", "fit.ppc()"),
    "loo": ("fit.nc", "fit.loo()"),
    "calibrate": (
        f"{FITTING} --simulations 20 --workers 1",
        "model.calibrate('data.csv', seed=1, simulations=20, workers=1)",
    ),
    "compare": (f"{FITTING} --backends native", "model.compare('data.csv', seed=1, backends=['native'])"),
    "graph": ("groups.hm --data data.csv --out graph.svg", "model.graph('data.csv')"),
    "plot": ("fit.nc intervals --out plot.png", "fit.plot('intervals')"),
    "report": ("fit.nc --out report.html", "fit.report('report.html')"),
}
AS_WRITTEN = {"compare": 500}  # it also samples every level without rewrites, so it stops at this size
TIMED_CALL = """import time, hdsl
model, fit = hdsl.load('groups.hm'), {fit}
start = time.perf_counter()
{call}
open('seconds', 'w').write(str(time.perf_counter() - start))"""


def write_inputs(folder, kind, size):
    import numpy as np
    import polars as pl

    rng = np.random.default_rng(size)
    if kind == "rows":
        groups = rng.integers(1000, size=size)
        columns = {"g": groups, "y": rng.normal(rng.normal(size=1000)[groups], 2).round(4)}
    else:
        trials = rng.geometric(1 / 50, size)
        columns = {"g": np.arange(size), "n": trials, "y": rng.binomial(trials, rng.beta(4, 30, size))}
    table = pl.DataFrame(columns).with_columns(g="g" + pl.col("g").cast(pl.String))
    table.write_csv(folder / "data.csv")
    table.drop("y").sample(size // 10, seed=1).write_csv(folder / "new.csv")
    for name, text in SPECS.items():
        (folder / name).write_text(text)


def prepare(folder, kind, size):
    # In another process, because a child's peak memory starts from its parent's.
    with ProcessPoolExecutor(1) as pool:
        pool.submit(write_inputs, folder, kind, size).result()


def measure(folder, *command):
    """Seconds and megabytes. Status 3, an answer not to be trusted, still counts as an answer."""
    with (folder / "errors").open("w+") as errors:
        start = time.perf_counter()
        child = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(child.pid, 0)
        seconds, child.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
    if child.returncode not in (0, 3):
        sys.exit(f"{' '.join(command)} failed:\n{(folder / 'errors').read_text()}")
    return seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def best(folder, *command):
    return min(measure(folder, *command) for _ in range(3))


def cell(seconds, megabytes):
    return f"{seconds:.{2 if seconds < 1 else 1}f} s, {megabytes:,.0f} MB"


def table(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def rows_part(folder, options):
    found = []
    for size in (10**6, 10**7):
        prepare(folder, "rows", size)
        pandas = best(folder, sys.executable, "-c", PANDAS)
        ours = best(folder, HDSL, "run", "rows.hm", "--data", "data.csv", "--seed", "1")
        found.append([f"{size:,}", cell(*pandas), cell(*ours), f"{ours[0] / pandas[0]:.1f}"])
    return table(["rows", "pandas", "`hdsl run`", "ratio of times"], found)


def groups_part(folder, options):
    found = {}
    for size in (10**5, 10**6):
        prepare(folder, "groups", size)
        found[size] = best(folder, HDSL, "run", *FITTING.split(), "--out", "summary.csv")
    rows = [[f"{size:,}", cell(*cost), f"{cost[0] / found[10**5][0]:.1f}"] for size, cost in found.items()]
    return table(["groups", "`hdsl run --out summary.csv`", "ratio of times"], rows)


def command_cost(folder, name):
    return measure(folder, HDSL, *name.split(), *JOBS[name][0].split())


def call_cost(folder, name):
    call = JOBS[name][1]
    code = TIMED_CALL.format(call=call, fit="hdsl.load_fit('fit.nc')" if call.startswith("fit") else None)
    _, megabytes = measure(folder, sys.executable, "-c", code)
    return float((folder / "seconds").read_text()), megabytes


def width(folder, options, cost):
    found = {name: [f"`{name}`"] for name in options.only or JOBS}
    for size in options.sizes:
        prepare(folder, "groups", size)
        measure(folder, HDSL, "run", *FITTING.split(), "--out", "fit.nc")
        for name, row in found.items():
            row.append(cell(*cost(folder, name)) if size <= AS_WRITTEN.get(name, size) else "-")
            print(f"{name}, {size:,} groups: {row[-1]}", file=sys.stderr)
    return table(["", *(f"{size:,} groups" for size in options.sizes)], found.values())


PARTS = {
    "rows": rows_part,
    "groups": groups_part,
    "commands": lambda folder, options: width(folder, options, command_cost),
    "calls": lambda folder, options: width(folder, options, call_cost),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--only", nargs="+", choices=JOBS, metavar="COMMAND")
    parser.add_argument("--sizes", nargs="+", type=int, default=SIZES, metavar="GROUPS")
    parser.add_argument("--write", action="store_true", help=f"also replace these parts' tables in docs/{PAGE.name}")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for part in options.parts:
            text = PARTS[part](Path(scratch), options)
            print(f"{part}\n\n{text}\n", flush=True)
            if options.write:
                PAGE.write_text(re.sub(rf"(<!-- {part} -->\n)(\|.*\n)*", rf"\1{text}\n", PAGE.read_text()))


if __name__ == "__main__":
    main()
