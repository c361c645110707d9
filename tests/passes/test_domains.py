"""Each domain's transform, against its definition and a numerical Jacobian."""

import numpy as np
import pytest
from scipy import stats

from hdsl.distributions import FAMILIES, Law
from hdsl.expr import Const, Data, Dim, Var, evaluate
from hdsl.ir.domains import Ordered, Whole, between

DIM = Dim("level", 4)
FREE, LOWS = Var("u", DIM), np.array([-3.0, 0, 2, 9])
LOW, HIGH = Data("low", LOWS, DIM), Const(10)


@pytest.mark.parametrize(
    ("domain", "holds"),
    [
        (between(None, None), np.isfinite),
        (between(LOW, None), lambda x: x > LOWS),
        (between(None, HIGH), lambda x: x < 10),
        (between(LOW, HIGH), lambda x: (x > LOWS) & (x < 10)),
        (Ordered(DIM), lambda x: np.diff(x) > 0),
    ],
)
def test_a_transform_has_its_inverse_and_its_jacobian(domain, holds):
    value, log_jacobian = domain.constrain(FREE)
    for point in np.random.default_rng(0).normal(0, 2, (10, 4)):
        at = {"u": point}
        assert holds(evaluate(value, at)).all()
        np.testing.assert_allclose(evaluate(domain.unconstrain(value), at), point, atol=1e-9)
        ahead, behind = (evaluate(value, {"u": point + step * np.eye(4)}) for step in (1e-5, -1e-5))
        expected = np.linalg.slogdet((ahead - behind) / 2e-5)[1]
        assert evaluate(log_jacobian, at).sum() == pytest.approx(expected, abs=1e-6)


def test_each_whole_number_keeps_its_chance():
    law, (grid, step) = Law(FAMILIES["Poisson"], (Const(3),), Const(2)), np.linspace(-4, 9, 130_001, retstep=True)
    value, log_jacobian = Whole(law).constrain(Var("u"))
    counts, heights = (evaluate(expr, {"u": grid}) for expr in (value, law.log_density(value) + log_jacobian))
    chances = [np.exp(heights[counts == count]).sum() * step for count in range(8)]
    expected = stats.poisson.pmf(range(8), 3) * (np.arange(8) >= 2) / stats.poisson.sf(1, 3)
    np.testing.assert_allclose(chances, expected, atol=1e-4)
