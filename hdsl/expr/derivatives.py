"""Reverse-mode derivatives, as expressions. Each density is written once and its gradient follows from it."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from hdsl.expr.build import ONE, ZERO, call, matmul, sum_by, take, total
from hdsl.expr.functions import TESTS
from hdsl.expr.incomplete import FORMULAE, log_beta_kernel, log_gamma_kernel
from hdsl.expr.nodes import Apply, Data, Expr, Operation, Product, Reduce, Take, Var, walk

_LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)
_STEP = 1e-5


def gradient(scalar: Expr, variables: Sequence[Var]) -> list[Expr]:
    """The derivative of a scalar in each variable."""
    wanted = frozenset(variable.name for variable in variables)
    adjoints: dict[Expr, Expr] = {scalar: ONE}
    for node in reversed(walk([scalar], lambda node: node.vars & wanted)):
        adjoint = adjoints.get(node, ZERO)
        if adjoint is ZERO or node.vars.isdisjoint(wanted):
            continue
        for position, child in enumerate(node.children):
            if not child.vars.isdisjoint(wanted):
                adjoints[child] = adjoints.get(child, ZERO) + _passed_down(node, position, adjoint)
    return [adjoints.get(variable, ZERO) for variable in variables]


def _passed_down(node: Expr, position: int, adjoint: Expr) -> Expr:
    if isinstance(node, Take):
        index = node.index
        if index.dim is None:
            return adjoint * Data("picked", np.arange(index.into.size) == index.values, index.into)
        return sum_by(adjoint, index)
    if isinstance(node, Product):
        return matmul(node.matrix.transposed, adjoint)
    if isinstance(node, Reduce):
        spread, value = (take(part, node.index) if node.index else part for part in (adjoint, node))
        return spread if node.how == "sum" else spread * call("eq", node.source, value)
    if isinstance(node, Operation):
        return node.adjoint(position, adjoint)
    assert isinstance(node, Apply)
    share = _chain(node, position, adjoint)
    return share if node.children[position].dim else total(share, node.dim)


def _chain(node: Apply, position: int, up: Expr) -> Expr:
    """`up` times the node's derivative in one argument."""
    a, b = node.children[0], node.children[-1]
    if node.function in TESTS:
        return ZERO
    if node.function in FORMULAE:
        return up * incomplete_slope(node, position)
    match node.function, position:
        case ("add", _) | ("sub", 0) | ("floor", _):  # a staircase is given its average slope
            return up
        case ("sub", 1) | ("neg", _):
            return -up
        case "mul", _:
            return up * node.children[1 - position]
        case "div", 0:
            return up / b
        case "div", 1:
            return -(up * node / b)
        case "pow", 0:
            return up * b * a ** (b - 1)
        case "pow", 1:
            return up * call("xlogy", node, a)
        case "square", _:
            return (2 * up) * a
        case "sqrt", _:
            return (0.5 * up) / node
        case "exp", _:
            return up * node
        case "expm1", _:
            return up * call("exp", a)
        case "log", _:
            return up / a
        case "log2" | "log10", _:
            return up / (a * math.log(int(node.function.removeprefix("log"))))
        case "sin", _:
            return up * call("cos", a)
        case "cos", _:
            return -(up * call("sin", a))
        case "tanh", _:
            return up * (1 - node**2)
        case "log1p", _:
            return up / (1 + a)
        case "abs", _:
            return call("if_else", call("lt", a, 0), -up, up)
        case "min" | "max", _:
            first_wins = call("eq", node, a)
            return up * (1 - first_wins if position else first_wins)
        case ("if_else", 0) | ("log_indicator", _):
            return ZERO
        case "if_else", _:
            return call("if_else", a, up, 0) if position == 1 else call("if_else", a, 0, up)
        case "logit", _:
            return up / (a * (1 - a))
        case "inv_logit", _:
            return up * (node * (1 - node))
        case "probit", _:
            return up * call("exp", 0.5 * node**2 + _LOG_ROOT_2PI)
        case "inv_probit", _:
            return up * call("exp", -0.5 * a**2 - _LOG_ROOT_2PI)
        case "log_normal_cdf", _:
            return up * call("exp", -0.5 * a**2 - _LOG_ROOT_2PI - node)
        case "softplus", _:
            return up * call("inv_logit", a)
        case "log_add_exp", _:
            return up * call("exp", node.children[position] - node)
        case "xlogy", 0:
            return up * call("log", b)
        case "xlogy", 1:
            return up * a / (b + call("eq", a, 0))
        case "lgamma", _:
            return up * call("digamma", a)
        case "log_rising", 0:
            return up * call("log_rising_slope", a, b)
        case "log_rising", 1:
            return up * call("digamma", a + b)
        case "atan", _:
            return up / (1 + a**2)
    raise AssertionError(f"{node.function} has no derivative")


def incomplete_slope(node: Apply, position: int) -> Expr:
    """The derivative of the log of an incomplete gamma or beta function in one argument."""
    if position < len(node.children) - 1:
        return _central_difference(node, position)
    kernel: Callable[..., Expr] = log_beta_kernel if node.function == "log_inc_beta" else log_gamma_kernel
    slope = call("exp", kernel(call, *node.children) - node)
    return -slope if node.function == "log_gamma_q" else slope


def _central_difference(node: Apply, position: int) -> Expr:
    """For shapes, which have no closed form. A slightly inexact gradient leaves a Metropolis-adjusted sampler exact."""
    shape = node.children[position]
    above, below = (
        call(node.function, *node.children[:position], shape * factor, *node.children[position + 1 :])
        for factor in (1 + _STEP, 1 - _STEP)
    )
    return (above - below) / (2 * _STEP * shape)
