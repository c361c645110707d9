"""An unknown whose law reads its own elements has the joint law that those conditionals make."""

import numpy as np
import pytest
from scipy import sparse, stats

from hdsl.density import Density
from hdsl.density.cholesky import Cholesky
from hdsl.distributions import Law
from hdsl.distributions.continuous import NORMAL
from hdsl.expr import Data, Dim, Index, Matrix, Var, matmul, take
from hdsl.ir import Program, Unknown
from hdsl.simulation import run_deferring

DIM = Dim("level", 12)
U = Var("u", DIM)


def on_a_graph():
    links = sparse.random_array((12, 12), density=0.15, rng=1)
    precision = links.T @ links + 0.5 * sparse.eye_array(12)
    factor = Cholesky.of(precision)
    mean, sd = matmul(Matrix("weights", factor.weights, DIM, DIM), U), Data("sd", factor.precisions**-0.5, DIM)
    return Unknown(U, Law(NORMAL, (mean, sd))), np.linalg.inv(precision.toarray())


def in_shuffled_time():
    times = np.random.default_rng(0).permutation(12)
    before, is_later = Index("before", np.argsort(times)[(times - 1).clip(0)], DIM, DIM), Data("later", times > 0, DIM)
    law = Law(NORMAL, (0.8 * is_later * take(U, before), 1 - 0.4 * is_later))
    return Unknown(U, law), 0.8 ** abs(times[:, None] - times)


@pytest.mark.parametrize("case", [on_a_graph, in_shuffled_time])
def test_the_density_and_the_draws_are_jointly_normal(case):
    (unknown, covariance), rng = case(), np.random.default_rng(0)
    points = rng.normal(size=(3, 12))
    expected = stats.multivariate_normal(cov=covariance).logpdf(points)
    assert Density(Program((unknown,))).log_density(points) == pytest.approx(expected)
    draws = run_deferring([unknown], {}, (2, 20_000), rng).values["u"].reshape(-1, 12)
    assert np.cov(draws.T) == pytest.approx(covariance, abs=0.06)
