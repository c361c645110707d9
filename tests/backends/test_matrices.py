"""Dense and sparse matrix products in the real engines, against SciPy's log density and a closed form."""

from contextlib import closing

import numpy as np
import pytensor
import pytest
import stanli
from scipy import stats
from support.jags import jags_log_densities
from support.matrices import ROWS, STORAGES, TERMS, X, Y, log_density, regression

from hdsl.backends.pymc.emit import emit as emit_pymc
from hdsl.backends.stan.emit import emit as emit_stan
from hdsl.codegen import Settings, find_backend
from hdsl.distributions import Law
from hdsl.distributions.continuous import NORMAL
from hdsl.expr import ONE, ZERO, Const, Data, Matrix, matmul
from hdsl.ir import Observation, Program, Unknown

pytestmark = [pytest.mark.engines, pytest.mark.parametrize("storage", STORAGES, ids=["dense", "sparse"])]
POINTS = 0.3 * np.random.default_rng(0).standard_normal((3, 6))  # log s, m and b
EXPECTED = np.array([log_density(np.exp(point[0]), point[1], point[2:], counts=True) for point in POINTS])


def known_scale(storage, unit=1.0):
    b = Unknown.of("b", TERMS, Law(NORMAL, (ZERO, Const(1 / unit))))
    mean = matmul(Matrix("X", storage(X * unit), ROWS, TERMS), b.var)
    return Program((b,), (Observation("y", Data("y", Y, ROWS), Law(NORMAL, (mean, ONE)), ROWS),))


def test_jags(storage):
    values = {"s": np.exp(POINTS[:, :1]), "m": POINTS[:, 1:2], "b": POINTS[:, 2:]}
    text, found = jags_log_densities(regression(storage, counts=True), values)
    assert np.ptp(found - EXPECTED) < 1e-7
    assert ("inprod(X[i, ], b[])" in text) == (storage is np.asarray)


def test_jags_tells_rows_of_tiny_numbers_apart(storage):
    b = POINTS[:, 2:]
    _, found = jags_log_densities(known_scale(storage, 1e-18), {"b": b * 1e18})
    assert np.ptp(found - stats.norm.logpdf(np.c_[b, Y - b @ X.T]).sum(axis=1)) < 1e-7


def test_stan(storage):
    emitted = emit_stan(regression(storage, counts=True))
    model = stanli.Model(stan_code=emitted.source, data=emitted.data)
    assert np.ptp([model.log_prob_grad(point)[0] - point[0] for point in POINTS] - EXPECTED) < 1e-9
    assert ("X * b" if storage is np.asarray else "csr_matrix_times_vector(") in emitted.source


def test_pymc(storage):
    with pytensor.config.change_flags(cxx="", mode="FAST_COMPILE"):
        function = emit_pymc(regression(storage, counts=True)).build().compile_logp(jacobian=False)
        found = [function({"s_log__": point[0], "m": point[1], "b": point[2:]}) for point in POINTS]
    np.testing.assert_allclose(found, EXPECTED, atol=1e-5)


@pytest.mark.parametrize("backend", ["native", "jags", "stanli", "pymc"])
def test_draws_follow_the_closed_form(storage, backend):
    with closing(find_backend(backend).start(known_scale(storage), Settings(chains=2, seed=1))) as sampler:
        draws = sampler.draw(2000).values["b"].reshape(-1, 4)
    covariance = np.linalg.inv(X.T @ X + np.eye(4))
    sds = np.sqrt(np.diag(covariance))
    np.testing.assert_allclose((draws.mean(axis=0) - covariance @ X.T @ Y) / sds, 0, atol=0.15)
    np.testing.assert_allclose(draws.std(axis=0), sds, rtol=0.1)
