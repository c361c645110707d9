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


def in_pymc(program, point, compiled):
    density = Density(program)
    with pytensor.config.change_flags(cxx="", mode="FAST_COMPILE"):
        model = emit_pymc(program).build()
        parts = zip(model.value_vars, density.slices.values(), strict=True)
        return compiled(model)({value.name: point[part].squeeze() for value, part in parts})


def test_pymc():
    program, density, points = whitened("shared")
    found = in_pymc(program, points[0], lambda model: model.compile_logp())
    assert found == pytest.approx(density.log_density(points)[0], abs=1e-5)


def test_pymc_has_the_gradient_of_a_stack_of_factors():
    density = Density(regression("ragged")[0])
    point = np.random.default_rng(0).standard_normal(density.size)
    found = in_pymc(density.program, point, lambda model: model.compile_dlogp(model.free_RVs[2:3]))
    assert found == pytest.approx(density.gradient(point[None])[0, 2], rel=1e-5)
