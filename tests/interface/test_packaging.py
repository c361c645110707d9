"""The installed package has another shape than the checkout."""

import os
import shutil
import subprocess
import sys

import pytest
from support.posteriors import ROOT, SPECS


@pytest.mark.engines
def test_a_plain_install_runs_native_and_says_how_to_get_the_rest(tmp_path):
    uv = os.environ.get("UV") or shutil.which("uv")
    assert uv, "this test needs uv; `make test` supplies it"
    for name in ("hdsl", "grammar", "backends"):
        shutil.copytree(ROOT / name, tmp_path / "source" / name)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path / "source")
    subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, tmp_path / "env"], check=True)
    subprocess.run([uv, "pip", "install", "--quiet", "--python", tmp_path / "env", tmp_path / "source"], check=True)
    shutil.rmtree(tmp_path / "source")

    def hdsl(command, *options):
        arguments = [tmp_path / "env/bin/hdsl", command, SPECS / "hospitals.hm", *options]
        return subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)

    assert "p[Harlem Hospital Center]" in hdsl("run", "--out", "fit.nc").stdout
    assert hdsl("report", "--out", "report.html").returncode == 0
    for backend in ("jags", "stan", "pymc"):
        assert "Deaths" in hdsl("compile", "--backend", backend).stdout
        refused = hdsl("run", "--backend", backend)
        assert refused.returncode == 2
        assert f'pip install ".[{backend}]"' in refused.stderr
