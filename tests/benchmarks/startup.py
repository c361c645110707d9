"""A whole `hdsl run` of the hospitals model, beside importing the libraries that it cannot do without."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

COMMANDS = {
    "imports": [sys.executable, "-c", "import numpy, scipy.special, lark, jinja2"],
    "hdsl run": [Path(sys.executable).with_name("hdsl"), "run", Path(__file__).parents[2] / "specs/hospitals.hm"],
}


def seconds(command):
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


if __name__ == "__main__":
    rounds = [[seconds(command) for command in COMMANDS.values()] for _ in range(11)]
    imports, run = map(statistics.median, zip(*rounds, strict=True))
    print(f"imports {imports:.3f} s   hdsl run {run:.3f} s   ratio {run / imports:.2f}")
