"""The two operations over time against plain loops: recursions, and sums over the paths of a chain."""

import numpy as np
import pytest
from scipy.special import logsumexp

from hdsl.expr import ONE, Data, Dim, Index, Tape, Var, call, evaluate, range_of, total
from hdsl.expr.chains import ChainSum
from hdsl.expr.derivatives import gradient
from hdsl.expr.recursion import lags_of
from hdsl.expr.series import Series

DIM, RNG = Dim("row", 12), np.random.default_rng(0)
SERIES = Series.of(DIM, RNG.permutation(12), ~np.isin(np.arange(12), [0, 7, 8]))
A, FIRST, X, U, V = Var("a"), Var("first"), Var("x", DIM), Var("u", DIM), Var("v", DIM)
STEPS = {
    "linear": (X * V + A * U + 1, U - X),
    "curved": (call("tanh", U * V) + A * X, call("abs", U - X)),
    "switching": (call("if_else", call("gt", U, 0), A, X) * V, U + X),
}
POINTS = {"a": RNG.normal(size=(3, 1)), "first": RNG.normal(size=(3, 1)), "x": RNG.normal(size=(3, 12))}


def assert_gradient(scalar, variables, points):
    for var, slope in zip(variables, Tape(gradient(scalar, variables))(points), strict=True):
        step = 1e-6 * np.random.default_rng(1).normal(size=points[var.name].shape)
        above, below = (evaluate(scalar, points | {var.name: points[var.name] + way * step}) for way in (1, -1))
        assert (slope * step).sum(axis=1) * 1e6 == pytest.approx((above - below)[:, 0] * 5e5, rel=1e-5, abs=1e-7)


@pytest.mark.parametrize("kind", STEPS)
def test_a_recursion_is_its_loop(kind):
    lags = lags_of(SERIES, [U, V], STEPS[kind], [FIRST, 2 * X])
    u, v = np.repeat(POINTS["first"], 12, axis=1), 2 * POINTS["x"]
    for now in SERIES.order.values[SERIES.follows]:
        steps = Tape(STEPS[kind])(POINTS | {"u": u, "v": v})
        u[:, now], v[:, now] = (step[:, SERIES.earlier.values[now]] for step in steps)
    np.testing.assert_allclose(Tape(lags)(POINTS), [u, v])
    assert_gradient(total(call("sin", lags[0]) + lags[1], DIM), [A, FIRST, X], POINTS)


def test_an_overflow_stays_within_its_series_and_point():
    (lag,) = lags_of(SERIES, [U], [A * U], [ONE])
    found = evaluate(lag, {"a": np.array([[2.0], [1e200], [3.0]])})
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(found, np.array([[2.0], [1e200], [3.0]]) ** SERIES.depths)


def test_a_recursion_of_positive_parts_is_known_to_be_positive():
    positive = Var("c", None, 0)
    assert range_of(lags_of(SERIES, [U], [X**2 + positive * U], [ONE])[0]) == (0, np.inf)
    assert range_of(lags_of(SERIES, [U], [X**2 - positive * U], [ONE])[0]) == (-np.inf, np.inf)


@pytest.mark.parametrize("single", [False, True])
def test_a_long_chain_with_a_label_that_is_never_left_does_not_underflow(single):
    """The early steps call for label 2, and the later ones, by less, for the label 1 that it cannot go back to."""
    steps, rng = Dim("step", 10_000), np.random.default_rng(2)
    y = np.where(np.arange(steps.size) < 6000, 2.0, -2.0) + rng.normal(size=steps.size)
    own = [-0.5 * (Data("y", y, steps) - sign * A) ** 2 for sign in (-1, 1)]
    moves = [FIRST, call("log", 0.01), call("log", 0), 0 * ONE]
    summed = total(ChainSum(Index("series", np.zeros(steps.size, int), steps, one := Dim("one", 1)), *own, *moves), one)

    def by_change_point(a):
        first, second = (np.cumsum(np.append(0, -0.5 * (y - sign * a) ** 2)) for sign in (-1, 1))
        stays = np.arange(steps.size + 1)
        moved = -0.01 * (stays - 1).clip(0) + np.log(0.01) * ((stays > 0) & (stays < steps.size))
        return logsumexp(first + second[-1] - second + moved)

    point = {
        name: np.array([[value]], np.float32 if single else float) for name, value in (("a", 1.5), ("first", -0.01))
    }
    value, slope = Tape([summed, *gradient(summed, [A])], single=single)(point)
    assert value.item() == pytest.approx(by_change_point(1.5), rel=1e-5 if single else 1e-12)
    assert slope.item() == pytest.approx((by_change_point(1.5001) - by_change_point(1.4999)) / 2e-4, rel=1e-4)
