"""Gaussian processes against dense matrices: covariances, gradients, and the rewrite that integrates them out."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from support.surfaces import KERNELS, LAYOUTS, LEVELS, ROWS, X, Y, correlations, process, regression

from hdsl.density import Density
from hdsl.distributions import Law
from hdsl.distributions.continuous import NORMAL
from hdsl.expr import Const, Index, Var, evaluate, take
from hdsl.ir import Assign, Capabilities
from hdsl.passes.processes import integrate_processes

AT = {"m": 0.4, "s": 1.3, "l": 0.8, "sigma": 0.3}
VALUES = {name: np.full((1, 1), value) for name, value in AT.items()}


def linear_map(plan, expr):
    """The offset and the matrix by which an expression follows from the plan's standard Normal noise."""
    noise = [u for u in (*plan.program.unknowns, *plan.recovery) if not isinstance(u, Assign) and u.dim]
    count = sum(u.size for u in noise)
    points = np.split(np.eye(count + 1, count, -1), np.cumsum([u.size for u in noise])[:-1], axis=1)
    values = VALUES | dict(zip((u.name for u in noise), points, strict=True))
    found = evaluate(expr, values | {s.name: evaluate(s.expr, values) for s in plan.recovery if isinstance(s, Assign)})
    return found[0], found[1:] - found[0]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kernel", KERNELS)
def test_the_covariance_is_the_kernel(layout, kernel):
    noise, f = process("z", *LAYOUTS[layout], Var("l"), kernel)
    columns = evaluate(f, VALUES | {"z": np.eye(noise.size)})
    np.testing.assert_allclose(columns.T @ columns, correlations(*LAYOUTS[layout], AT["l"], kernel), atol=1e-9)


def test_a_singular_kernel_has_a_factor_and_a_bad_length_spoils_only_its_own_point():
    places, copies = np.linspace(0, 1, 200)[:, None], np.zeros(200, int)
    _, f = process("z", places, copies, Var("l"), "gaussian")
    found = evaluate(f, {"l": np.array([0.3, 1e6, np.nan])[:, None, None], "z": np.eye(200)})
    for columns, length in zip(found, (0.3, 1e6), strict=False):
        np.testing.assert_allclose(columns.T @ columns, correlations(places, copies, length, "gaussian"), atol=1e-9)
    assert np.isnan(found[2]).all()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("batch", [1, 40])
def test_gradients_match_differences_even_from_single_precision(layout, batch):
    density = Density(integrate_processes(regression(layout, counts=True)[0], Capabilities()).program)
    points, way = 0.5 * np.random.default_rng(0).standard_normal((2, batch, density.size))
    change = (density.log_density(points + 1e-5 * way) - density.log_density(points - 1e-5 * way)) / 2e-5
    np.testing.assert_allclose(np.vecdot(density.gradient(points), way), change, atol=1e-5)
    np.testing.assert_allclose(density.rough_gradient(points), density.gradient(points), atol=1e-4)


def check_conditional(plan, f, prior, design):
    """The marginal density of the rows, and the mean and covariance of f given them."""
    rows = design @ prior @ design.T + AT["sigma"] ** 2 * np.eye(ROWS.size)
    factors = replace(plan.program, unknowns=()).log_density()
    assert evaluate(factors, VALUES).item() == pytest.approx(stats.multivariate_normal(cov=rows).logpdf(Y - AT["m"]))
    gain, (mean, columns) = prior @ design.T @ np.linalg.inv(rows), linear_map(plan, f)
    size = len(mean)
    np.testing.assert_allclose(mean, (gain @ (Y - AT["m"]))[:size], atol=1e-7)
    np.testing.assert_allclose(columns.T @ columns, (prior - gain @ design @ prior)[:size, :size], atol=1e-7)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_normal_rows_leave_the_exact_marginal_and_conditional(layout):
    program, f = regression(layout)
    prior = correlations(*LAYOUTS[layout], AT["l"])
    design = AT["s"] * X[:, None] * np.eye(len(prior))[LEVELS]
    check_conditional(integrate_processes(program, Capabilities()), f, prior, design)


def test_two_processes_and_a_difference_are_integrated_together():
    program, f = regression("ragged")
    noise, g = process("w", *LAYOUTS["shared"], Const(2), "gaussian")
    (rows,), other = program.observations, LEVELS[::-1]
    mean = rows.law.args[0] - take(f, Index("i", other, ROWS, f.dim)) + take(g, Index("j", other, ROWS, g.dim))
    rows = replace(rows, law=Law(NORMAL, (mean, rows.law.args[1])))
    plan = integrate_processes(
        replace(program, unknowns=(*program.unknowns, noise), observations=(rows,)), Capabilities()
    )
    prior = np.zeros((13, 13))
    prior[:7, :7], prior[7:, 7:] = (
        correlations(*LAYOUTS["ragged"], AT["l"]),
        correlations(*LAYOUTS["shared"], 2, "gaussian"),
    )
    design = np.c_[AT["s"] * X[:, None] * np.eye(7)[LEVELS] - np.eye(7)[other], np.eye(6)[other]]
    check_conditional(plan, f, prior, design)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_stand_ins_for_counts_leave_the_density_as_it_was(layout):
    """The noise makes z Normal, so the new density over the noise's own, times that of z, is the one as written."""
    program, _ = regression(layout, counts=True)
    plan = integrate_processes(program, Capabilities())
    mean, columns = linear_map(plan, program.unknowns[-1].var)
    noise = [u for u in plan.program.unknowns if u.dim]
    values = VALUES | {u.name: np.random.default_rng(u.size).standard_normal((5, u.size)) for u in noise}
    z = evaluate(plan.recovery[0].expr, values)
    found = evaluate(plan.program.log_density(), values)[:, 0] - sum(
        stats.norm.logpdf(values[u.name]).sum(1) for u in noise
    )
    found += stats.multivariate_normal(mean, columns.T @ columns).logpdf(z)
    np.testing.assert_allclose(found, evaluate(program.log_density(), VALUES | {"z": z})[:, 0], atol=1e-7)
