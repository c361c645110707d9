"""The conjugate integrals that LOO shares with the rewrites, against SciPy."""

import numpy as np
import pytest
from scipy import stats

import hdsl
from hdsl.expr import evaluate
from hdsl.passes.conjugate import row_marginal

Y, X = np.array([1, 4, 2]), np.array([0.5, 1.0, 3.0])
RATE, SHARE = "t[row] ~ Gamma(2, 3); k ~ Normal(1, 1)", "t[row] ~ Beta(2, 3); k ~ Poisson(5)"


@pytest.mark.parametrize(
    ("spec", "k", "meant"),
    [
        (f"y ~ Poisson(t * (k + k * k * x)); {RATE}", 1, stats.nbinom.logpmf(Y, 2, 3 / (4 + X))),
        (f"y ~ Poisson(t * (k + k * k * x)); {RATE}", -1, [-np.inf, -np.inf, stats.nbinom.logpmf(2, 2, 3 / 5)]),
        (f"y ~ Exponential(t * exp(k * x)); {RATE}", 1, stats.lomax.logpdf(Y, 2, scale=3 / np.exp(X))),
        (f"y ~ Binomial(k, t); {SHARE}", 6, stats.betabinom.logpmf(Y, 6, 2, 3)),
        (f"y ~ Binomial(k, t); {SHARE}", 3, stats.betabinom.logpmf(Y, 3, 2, 3)),
    ],
)
def test_a_row_with_its_effect_integrated_out(spec, k, meant):
    program = hdsl.parse(spec).bind({"y": Y, "x": X}).model.program
    effect = next(unknown for unknown in program.unknowns if unknown.name == "t")
    assert evaluate(row_marginal(program.observations[0], effect), {"k": np.array(float(k))}) == pytest.approx(meant)
