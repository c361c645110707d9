"""Exported JAGS programs: how they read, and that they run without hdsl."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from scipy import stats

import hdsl

SPECS = Path(__file__).parents[2] / "specs"
WITHOUT_HDSL = "import runpy, sys; sys.modules['hdsl'] = None; runpy.run_path(sys.argv[1], run_name='__main__')"


def test_the_hospitals_model():
    expected = """\
model {
  for (i in 1:n_row) {
    Deaths[i] ~ dbin(p[Hospital[i]], Cases[i])
  }
  for (j in 1:n_Hospital) {
    p[j] ~ dbeta(mu * eta, (1 - mu) * eta)
  }
  eta <- exp(log_eta)
  log_eta ~ dlogis(log(100), 1)
  mu ~ dbeta(1, 1)
}
"""
    assert hdsl.load(SPECS / "hospitals.hm").compile("jags") == expected


def test_precisions_and_links_are_written_as_jags_expects():
    text = "y ~ Bernoulli(p); logit(p) = a[g] + b * x; a[g] ~ Normal(0, s); 1/s^2 ~ Gamma(1, 1); b ~ HalfNormal(5)"
    expected = """\
model {
  for (i in 1:n_row) {
    y[i] ~ dbern(p[i])
    logit(p[i]) <- a[g[i]] + b * x[i]
  }
  for (j in 1:n_g) {
    a[j] ~ dnorm(0, precision_s)
  }
  b ~ dnorm(0, 1 / 5^2) T(0, )
  precision_s ~ dgamma(1, 1)
  s <- 1 / sqrt(precision_s)
}
"""
    assert hdsl.parse(text).compile("jags", {"y": [0, 1], "g": ["a", "b"], "x": [1, 2]}) == expected


def test_importing_the_backend_leaves_the_engine_alone():
    code = "import sys, hdsl.backends.jags; sys.exit('pyjags' in sys.modules or 'arviz' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def medians_from(folder):
    done = subprocess.run([sys.executable, "-c", WITHOUT_HDSL, folder / "run.py"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    rows = [line.rsplit(maxsplit=3) for line in done.stdout.splitlines()[1:]]
    return {name: float(median) for name, median, _, _ in rows}


@pytest.mark.engines
def test_hostile_and_reserved_names_stay_text(tmp_path):
    text = """
        data ~ Normal(model[`g } x`] + 0 * i, 1)
        model[`g } x`] ~ Flat()
        i ~ Normal(0, 1)  # } injected <- 1
        `var) <- 1 #` = 2 * model["1"] + 1
        T = i
        known[`g } x`] = count(by=`g } x`) + 0 * i
        new μ ~ Poisson(20, zero_inflated=0.1)
    """
    folder = tmp_path / "déjà vu (1)"
    source = hdsl.parse(text).compile("jags", {"data": [3.0, 5, 9], "g } x": ["1", "1", '"; 2']}, out=folder)
    assert "injected" not in source
    assert source.isascii()
    expected = {"model[1]": 4, 'model["; 2]': 9, "i": 0, "T": 0, "var) <- 1 #": 9, "μ": stats.poisson.ppf(4 / 9, 20)}
    medians = medians_from(folder)
    assert {name: medians[name] for name in expected} == pytest.approx(expected, abs=0.1)
    assert json.loads((folder / "labels.json").read_text())["model"]["node"] != "model"


@pytest.mark.engines
def test_an_exported_folder_gives_hdsls_answer(tmp_path):
    model = hdsl.load(SPECS / "cbpp.hm")
    model.compile("jags", out=tmp_path)
    tau = model.fit(backend="jags", seed=1, ess=400)["tau"]
    assert medians_from(tmp_path)["tau"] == pytest.approx(float(tau.median()), abs=0.25 * float(tau.std()))
