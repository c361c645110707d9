import json
from dataclasses import replace

import numpy as np
import pytest
from support.faulty_backends import Faulty, sd_as_precision

import hdsl
from hdsl.analysis.calibrate import uniformity

ROWS = np.arange(144)
METHODS = {
    "exactly": ("y ~ Binomial(9, p[g]); p[g] ~ Beta(2, 3)", {"g": ROWS[:6] % 3}),
    "independence": (
        "y ~ Binomial(20, p[g]); p[g] ~ Beta(mu * eta, (1 - mu) * eta); mu ~ Beta(4, 4); log(eta) ~ Normal(3, 0.5)",
        {"g": ROWS[:6]},
    ),
    "Gibbs": (
        "y ~ Normal(a[g] + b[h], s); a[g] ~ Normal(0, t); b[h] ~ Normal(0, u); s, t, u ~ LogNormal(0, 0.3)",
        {"g": ROWS % 12, "h": ROWS // 12},
    ),
    "Hamiltonian": ("y ~ Poisson(exp(2 + a[g])); a[g] ~ StudentT(8, 0, t); t ~ LogNormal(-1, 0.2)", {"g": ROWS % 48}),
}


@pytest.mark.parametrize("method", ["exactly", *(pytest.param(m, marks=pytest.mark.engines) for m in [*METHODS][1:])])
def test_each_native_method_is_calibrated(method):
    model, table = hdsl.parse(METHODS[method][0]), METHODS[method][1]
    assert method in model.fit(model.simulate(table, seed=1), seed=1).posterior.run.method
    found = model.calibrate(table, simulations=60, seed=1, workers=1)
    assert found.verdict == "calibrated" and found.trusted, found


@pytest.mark.parametrize(
    ("spec", "table"),
    [
        ("y ~ Exponential(r, censored=c == 1); r ~ Gamma(4, 4)", {"y": [0.5] * 8, "c": [1] * 7 + [0]}),
        ("y ~ Normal(b * lag(y, t), 1); b ~ Normal(0, 0.5)", {"t": ROWS[:8], "y": [3] + [0] * 7}),
        ("y ~ Normal(2 * x, 1); x ~ Normal(m, 1); m ~ Normal(0, 1)", {"x": [1, None, 2], "y": [1, 1, 1]}),
        ("yes ~ Bernoulli(p); yes = a == 1; p ~ Beta(2, 2)", {"a": [1] * 8}),
    ],
)
def test_simulation_and_fitting_mean_the_same_model(spec, table):
    assert hdsl.parse(spec).calibrate(table, simulations=60, seed=1, workers=1).verdict == "calibrated"


def test_a_wrong_sampler_is_caught():
    model = hdsl.parse("y ~ Normal(m, 3); m ~ Normal(0, 3)")
    found = model.calibrate(rows=5, backend=sd_as_precision, simulations=50, seed=1, rewrite=False)
    assert found.verdict == "miscalibrated" and "the posterior of m is too narrow" in found.doubts


def test_a_sampler_that_ignores_the_data_is_caught():
    deaf = Faulty(lambda program: replace(program, observations=()))
    found = hdsl.parse("y ~ Normal(m, 1); m ~ Normal(0, 3)").calibrate(rows=9, backend=deaf, simulations=50, seed=1)
    assert found.verdict == "miscalibrated" and found.table.finding["m"] == ""


def test_false_alarms_are_rare():
    rng, names = np.random.default_rng(0), list("abc")
    assert sum(any(uniformity(names, rng.random((60, 3))).columns["finding"]) for _ in range(150)) <= 4


def test_too_few_fits_are_inconclusive_and_improper_priors_are_refused(cli, tmp_path):
    (spec := tmp_path / "m.hm").write_text("y ~ Poisson(r); r ~ Gamma(2, 1)")
    status, out, _ = cli("calibrate", spec, "--rows", 4, "--simulations", 5, "--seed", 1, "--format", "json")
    assert status == 3 and json.loads(out)["verdict"] == "inconclusive"
    spec.write_text("y ~ Normal(m, 1); m ~ Flat()")
    assert cli("calibrate", spec, "--rows", 4)[0] == 2


def test_the_result_depends_on_the_seed_alone():
    model = hdsl.parse("y ~ Poisson(r); r ~ Gamma(2, 1)")
    here, spread = (model.calibrate(rows=4, simulations=6, seed=1, workers=count).details for count in (1, 2))
    assert len(here) == 6 and here.equals(spread)
