"""Keep an undefined value undefined, where a test or a power would turn it into a number."""

import math
from functools import reduce

from hdsl.expr.build import call, transform
from hdsl.expr.functions import TESTS
from hdsl.expr.nodes import Apply, Expr


def strict(expr: Expr) -> Expr:
    """The same expression, but NaN wherever a part that it uses is. A branch that is not taken is not used."""
    return transform([expr], _strict)[0]


def _strict(node: Expr) -> Expr:
    if not isinstance(node, Apply) or node.function not in (*TESTS, "if_else", "pow"):
        return node
    used = node.children[:1] if node.function == "if_else" else node.children
    if not (gaps := [call("ne", part, part) for part in used if part.vars]):
        return node
    return call("if_else", reduce(lambda a, b: call("or", a, b), gaps), math.nan, node)
