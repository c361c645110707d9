"""Cholesky factors in the real engines, against hdsl's own density, which is held to dense matrices elsewhere."""

import numpy as np
import pytensor
import pytest
import stanli
from support.surfaces import LAYOUTS, regression

from hdsl.backends.pymc.emit import emit as emit_pymc
from hdsl.backends.stan.emit import emit as emit_stan
from hdsl.density import Density
from hdsl.ir import Capabilities
from hdsl.passes.processes import integrate_processes

pytestmark = pytest.mark.engines


def whitened(layout):
    """A program that uses every operation on a factor, its density, and some points."""
    program = integrate_processes(regression(layout, counts=True)[0], Capabilities()).program
    density = Density(program)
    return program, density, 0.5 * np.random.default_rng(0).standard_normal((3, density.size))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_stan(layout):
    program, density, points = whitened(layout)
    emitted = emit_stan(program)
    model = stanli.Model(stan_code=emitted.source, data=emitted.data)
    values, slopes = zip(*map(model.log_prob_grad, points), strict=True)
    assert np.ptp(values - density.log_density(points)) < 1e-9
    np.testing.assert_allclose(slopes, density.gradient(points), atol=1e-7)


@pytest.mark.parametrize("layout", ["shared", "ragged"])
def test_pymc(layout):
    program, density, points = whitened(layout)
    with pytensor.config.change_flags(cxx="", mode="FAST_COMPILE"):
        model = emit_pymc(program).build()
        function, names = model.compile_logp(), [value.name for value in model.value_vars]
        parts = [[point[part].squeeze() for part in density.slices.values()] for point in points]
        found = [function(dict(zip(names, values, strict=True))) for values in parts]
    assert np.ptp(found - density.log_density(points)) < 1e-5
