"""The logs of the incomplete gamma and beta functions, which PyTensor lacks.

Its gradients of the plain functions fail in the tails too. So each is computed at arguments that are held fixed, and
gains terms whose values are 0 and whose gradients are hdsl's own.
"""

from hdsl.expr import Apply, Expr, call, sum_of, transform
from hdsl.expr.derivatives import incomplete_slope
from hdsl.expr.incomplete import FORMULAE


def with_tails_written_out(term: Expr) -> Expr:
    return transform(transform([term], _with_own_slopes), _written_out)[0]


def _is_tail(node: Expr) -> bool:
    return isinstance(node, Apply) and node.function in FORMULAE and bool(node.vars)


def _with_own_slopes(node: Expr) -> Expr:
    if not isinstance(node, Apply) or not _is_tail(node):
        return node
    held = Apply(node.function, *(call("held", arg) if arg.vars else arg for arg in node.children))
    pairs = enumerate(zip(node.children, held.children, strict=True))
    return held + sum_of(incomplete_slope(held, at) * (arg - fixed) for at, (arg, fixed) in pairs if arg.vars)


def _written_out(node: Expr) -> Expr:
    return FORMULAE[node.function](call, *node.children) if isinstance(node, Apply) and _is_tail(node) else node
