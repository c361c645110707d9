"""One model with a chain of labels, a state and a curved recursion has hdsl's own density in each engine."""

import numpy as np
import pytensor
import pytest
import stanli
from support.jags import jags_log_densities

import hdsl
from hdsl.backends.pymc.emit import emit as emit_pymc
from hdsl.backends.stan.emit import emit as emit_stan
from hdsl.density import Density
from hdsl.ir import Capabilities
from hdsl.passes.labels import sum_out_labels

pytestmark = pytest.mark.engines
TEXT = """
    n ~ Poisson(alive[g, t] * exp(h + x[g, t]))
    alive[g, t] ~ Bernoulli(inv_logit(a + h) * lag(alive, t, first=1))
    h[g, t] = b * tanh(lag(h, t, first=a)) + lag(n / (1 + n) - lag(h, t, first=a), t, first=0)
    x[g, t] ~ Normal(b * lag(x, t, first=0), 1)
    a, b ~ Normal(0, 1)
"""
TABLE = {"g": list("abacaba"), "t": [2, 1, 1, 1, 4, 2, 3], "n": [0, 2, 1, 0, 0, 0, 3]}


@pytest.fixture(scope="module")
def case():
    program = sum_out_labels(hdsl.parse(TEXT).bind(TABLE).model.program, Capabilities()).program
    density = Density(program)
    points = 0.5 * np.random.default_rng(0).normal(size=(3, density.size))
    return program, points, density.constrain(points), *density.with_gradient(points)


def test_stan(case):
    program, points, _, values, slopes = case
    emitted = emit_stan(program)
    found = list(map(stanli.Model(stan_code=emitted.source, data=emitted.data).log_prob_grad, points))
    assert np.ptp([value for value, _ in found] - values) < 1e-9
    np.testing.assert_allclose([slope for _, slope in found], slopes)


def test_pymc(case):
    program, _, named, values, slopes = case
    point = {name: held[0] if name == "x" else held[0, 0] for name, held in named.items()}
    with pytensor.config.change_flags(cxx="", mode="FAST_COMPILE"):
        model = emit_pymc(program).build()
        value, slope = model.compile_fn([model.logp(), model.dlogp()], inputs=model.value_vars)(point)
    assert value == pytest.approx(values[0])
    np.testing.assert_allclose(slope, slopes[0])


def test_jags(case):
    program, _, named, values, _ = case
    found = jags_log_densities(program, named)[1]
    assert np.ptp(found - values) < 1e-6
