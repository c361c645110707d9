"""Interval arithmetic: bounds that an expression is sure to keep."""

import math
from itertools import product
from typing import NamedTuple

import numpy as np

from hdsl.arrays import Floats
from hdsl.expr.evaluate import evaluate
from hdsl.expr.functions import FUNCTIONS, TESTS
from hdsl.expr.nodes import Apply, Expr, Operation, Product, Reduce, Take, Var, walk


class Range(NamedTuple):
    low: float = -math.inf
    high: float = math.inf

    def within(self, other: Range) -> bool:
        return other.low <= self.low and self.high <= other.high


REAL, POSITIVE, UNIT = Range(), Range(0), Range(0, 1)

# Functions that rise with each argument, and where they are defined.
_RISING = dict.fromkeys(["add", "min", "max", "exp", "expm1", "inv_logit", "inv_probit", "softplus", "atan"], REAL)
_RISING |= {"log_normal_cdf": REAL, "tanh": REAL, "log2": POSITIVE, "log10": POSITIVE}
_RISING |= {"sqrt": POSITIVE, "log": POSITIVE, "log1p": Range(-1), "logit": UNIT, "probit": UNIT, "floor": REAL}


def range_of(expr: Expr) -> Range:
    """Bounds on the expression wherever it is defined. Missing data is ignored."""
    if expr.known_range is None:
        with np.errstate(all="ignore"):
            for node in walk([expr], lambda node: node.known_range is None and node.vars):
                if node.known_range is None:
                    low, high = _range(node)
                    node.known_range = Range(low if low == low else -math.inf, high if high == high else math.inf)
    found: Range = expr.known_range
    return found


def may_vanish(expr: Expr) -> bool:
    """Whether data or a condition can make the expression exactly 0, as an exposure can."""

    def is_opened(node: Expr) -> bool:
        return bool(node.vars) and getattr(node, "function", "") not in ("exp", "inv_logit", "inv_probit")

    def vanishes(node: Expr) -> bool:
        if isinstance(node, Product) and node.vars:
            return not abs(node.matrix.values).sum(axis=1).all()
        return getattr(node, "function", "") in TESTS if node.vars else not evaluate(node).all()

    return any(map(vanishes, walk([expr], is_opened)))


def is_whole(expr: Expr) -> bool:
    def follows_its_parts(node: Expr) -> bool:
        closed = ("add", "sub", "mul", "neg", "min", "max", "abs", "if_else")
        return bool(node.vars and node.children) and (not isinstance(node, Apply) or node.function in closed)

    def is_whole_itself(node: Expr) -> bool:
        if node.vars:
            return (
                node.function in (*TESTS, "floor")
                if isinstance(node, Apply)
                else isinstance(node, Var) and node.discrete
            )
        values = evaluate(node)
        return bool(np.all(np.isnan(values) | (values == np.floor(values))))

    return all(follows_its_parts(node) or is_whole_itself(node) for node in walk([expr], follows_its_parts))


def _extent(values: Floats) -> Range:
    return Range(float(np.fmin.reduce(values)), float(np.fmax.reduce(values))) if values.size else REAL


def _range(node: Expr) -> tuple[float, float]:
    if not node.vars:
        return _extent(np.ravel(evaluate(node)))
    if isinstance(node, Var):
        return node.low, node.high
    parts: list[Range] = [child.known_range for child in node.children]
    if isinstance(node, Reduce) and node.how == "sum":
        return (0 if parts[0].low >= 0 else -math.inf), (0 if parts[0].high <= 0 else math.inf)
    if isinstance(node, Product) and parts[0] == REAL:
        return REAL
    if isinstance(node, Product):  # each row's positive entries times one element, and its negative ones times another
        values = node.matrix.values
        sums = (_extent((values + sign * abs(values)).sum(axis=1) / 2) for sign in (1, -1))
        return _applied("add", [Range(*_applied("mul", [side, parts[0]])) for side in sums])
    if isinstance(node, Take | Reduce):
        return parts[0]
    if isinstance(node, Operation):
        return node.bounds(parts)
    assert isinstance(node, Apply)
    return _applied(node.function, parts)


def _applied(function: str, parts: list[Range]) -> tuple[float, float]:
    a, b = parts[0], parts[-1]
    if domain := _RISING.get(function):
        lows, highs = [max(part.low, domain.low) for part in parts], [min(part.high, domain.high) for part in parts]
        return float(FUNCTIONS[function](*lows)), float(FUNCTIONS[function](*highs))
    if function in TESTS:
        return UNIT
    match function:
        case "neg":
            return -a.high, -a.low
        case "sub":
            return a.low - b.high, a.high - b.low
        case "mul":
            corners = [x * y if x and y else 0.0 for x, y in product(a, b)]
            return min(corners), max(corners)
        case "div" if b.low >= 0 or b.high <= 0:
            inverse = Range(1 / b.high if b.high else -math.inf, 1 / b.low if b.low else math.inf)
            return _applied("mul", [a, inverse])
        case "sin" | "cos":
            return -1, 1
        case "sorted":
            return a
        case "abs":
            return max(a.low, -a.high, 0), max(-a.low, a.high)
        case "square":
            low, high = _applied("abs", parts)
            return low * low, high * high
        case "pow" if a.low >= 0:
            corners = [float(np.power(x, y)) for x, y in product(a, b)]
            return min(corners), max(corners)
        case "if_else":
            return min(parts[1].low, b.low), max(parts[1].high, b.high)
    return REAL
