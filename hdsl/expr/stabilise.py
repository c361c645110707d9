"""Rewrite a log density to keep its digits: log(exp(x)) is x, and log(1 - inv_logit(x)) never rounds to -inf."""

from collections.abc import Iterable

from hdsl.expr.build import ONE, argument_of, call, take, transform
from hdsl.expr.nodes import Apply, Const, Expr, Take
from hdsl.expr.ranges import range_of


def stabilise(exprs: Iterable[Expr]) -> list[Expr]:
    return transform(exprs, _stable)


def _stable(node: Expr) -> Expr:
    if not isinstance(node, Apply) or not node.vars:
        return node
    first, last = node.children[0], node.children[-1]
    if node.function == "sub" and first is ONE:
        return _complement(last) or node
    if node.function == "log":
        return _log(first) or node
    if node.function == "xlogy":
        return _xlogy(first, last)
    return node


def _complement(p: Expr) -> Expr | None:
    """A form of 1 - p that is accurate near p = 1, if there is one."""
    if isinstance(p, Take):
        inner = _complement(p.source)
        return inner and take(inner, p.index)
    for link in ("inv_logit", "inv_probit"):
        if x := argument_of(link, p):
            return call(link, -x)
    if (negated := argument_of("neg", p)) and (x := argument_of("expm1", negated)):
        return call("exp", x)
    return None


def _log(x: Expr) -> Expr | None:
    """A form of log(x) that never builds x, if there is one."""
    if isinstance(x, Take):
        inner = _log(x.source)
        return inner and take(inner, x.index)
    if not isinstance(x, Apply) or not x.vars:
        return None
    first, last = x.children[0], x.children[-1]
    match x.function:
        case "exp":
            return first
        case "inv_logit":
            return -call("softplus", -first)
        case "inv_probit":
            return call("log_normal_cdf", first)
        case "sqrt" | "square" | "pow" if range_of(first).low >= 0:
            power = {"sqrt": 0.5, "square": 2.0}.get(x.function, last)
            return (_log(first) or call("log", first)) * power
        case "mul" | "div" if _both_positive(x):
            logs = _log(first), _log(last)
            if any(logs):
                left, right = logs[0] or call("log", first), logs[1] or call("log", last)
                return left + right if x.function == "mul" else left - right
    return None


def _both_positive(x: Apply) -> bool:
    return all(range_of(child).low >= 0 for child in x.children)


def _xlogy(weight: Expr, x: Expr) -> Expr:
    if isinstance(x, Apply) and x.function == "mul" and x.vars and _both_positive(x):
        # One factor may be exactly 0, as an exposure can, so each keeps its own guard.
        return _xlogy(weight, x.children[0]) + _xlogy(weight, x.children[1])
    if isinstance(x, Apply) and x.function == "div" and x.vars and _both_positive(x):
        return _xlogy(weight, x.children[0]) - _xlogy(weight, x.children[1])
    logarithm = _log(x)
    if _never_zero(x) or (isinstance(weight, Const) and weight.value > 0):
        return weight * (logarithm or call("log", x))
    return call("xlogy", weight, x)


def _never_zero(x: Expr) -> bool:
    return any(argument_of(function, x) for function in ("exp", "inv_logit", "inv_probit"))
