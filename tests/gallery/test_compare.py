"""`compare` can fail: each planted fault is a disagreement."""

import json
import os
import subprocess
import sys

import pytest
from support.posteriors import ROOT, SPECS

SPEC = """
y ~ Normal(a[g] + k, 3); a[g] ~ Normal(0, 5)
k ~ Poisson(rate, lower=1); rate ~ Gamma(2, 1)
"""
FAULTS = ["no_fault", "sd_as_precision", "lost_jacobian", "lost_truncation_constant", "index_off_by_one"]


@pytest.fixture(scope="module")
def compare(tmp_path_factory):
    """The command, in an environment where an outside package has registered the faulty backends."""
    folder = tmp_path_factory.mktemp("plugin")
    (info := folder / "faulty_backends-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: faulty-backends\nVersion: 1.0\n")
    points = [f"{name} = support.faulty_backends:{name}" for name in FAULTS]
    (info / "entry_points.txt").write_text("\n".join(["[hdsl.backends]", *points]))
    (folder / "m.hm").write_text(SPEC)
    (folder / "d.csv").write_text("g,y,k\na,1,1\nb,6,2\nc,-4,1\nb,4,1\n")

    def run(backends):
        command = [
            sys.executable,
            "-m",
            "hdsl",
            "compare",
            "m.hm",
            "--data",
            "d.csv",
            "--seed",
            "1",
            "--format",
            "json",
        ]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), str(ROOT / "tests")])}
        done = subprocess.run([*command, "--backends", backends], cwd=folder, env=environment, capture_output=True)
        return done.returncode, json.loads(done.stdout)

    return run


def test_a_sound_outside_backend_agrees(compare):
    status, found = compare("native,no_fault")
    assert (status, found["verdict"], found["backends"]) == (0, "agree", ["native", "no_fault"])


@pytest.mark.parametrize(("fault", "quantity"), list(zip(FAULTS[1:], ["a[", "rate", "rate", "a["], strict=True)))
def test_a_planted_fault_is_a_disagreement(compare, fault, quantity):
    status, found = compare(f"native,{fault}")
    assert (status, found["verdict"]) == (3, "disagree")
    assert found["differences"][0]["quantity"].startswith(quantity)
    assert fault in found["differences"][0]["runs"]


def test_one_engine_is_inconclusive(compare):
    assert compare("native")[1]["verdict"] == "inconclusive"


@pytest.mark.engines
def test_too_few_draws_are_inconclusive(cli):
    status, out, _ = cli(
        "compare", SPECS / "hospitals.hm", "--backends", "native,jags,stanli", "--draws", 15, "--seed", 1
    )
    assert status == 3
    assert "Verdict: inconclusive" in out
    assert out.count("not trusted") == 4
