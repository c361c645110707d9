"""Build and rebuild expressions, with the simplifications that hold everywhere."""

from collections.abc import Callable, Iterable, Mapping
from functools import reduce

import numpy as np

from hdsl.arrays import Floats
from hdsl.expr.functions import FUNCTIONS, TESTS
from hdsl.expr.nodes import Apply, Const, Data, Dim, Expr, Index, Matrix, Operation, Product, Reduce, Take, Var, walk

ZERO, ONE, MINUS_ONE, TWO, HALF = Const(0), Const(1), Const(-1), Const(2), Const(0.5)
_FOLDED = frozenset({"add", "sub", "mul", "div", "neg", "square", *TESTS})  # `log(100)` reads better than 4.605...


def as_expr(value: Expr | float) -> Expr:
    return value if isinstance(value, Expr) else Const(value)


def argument_of(function: str, expr: Expr) -> Expr | None:
    """`x` if the expression is `function(x)`, looking through indexing."""
    if isinstance(expr, Take):
        inner = argument_of(function, expr.source)
        return None if inner is None else take(inner, expr.index)
    return expr.children[0] if isinstance(expr, Apply) and expr.function == function else None


def call(function: str, *arguments: Expr | float) -> Expr:
    """Apply an elementwise function."""
    args = [arg if isinstance(arg, Expr) else Const(arg) for arg in arguments]
    if function == "if_else" and isinstance(args[0], Const):
        return args[1] if args[0].value else args[2]
    if (simpler := _simplified(function, args[0], args[-1])) is not None:
        return simpler
    if function in _FOLDED and isinstance(args[0], Const) and isinstance(args[-1], Const):
        with np.errstate(all="ignore"):
            value = FUNCTIONS[function](*(arg.value for arg in args if isinstance(arg, Const)))
        if np.isfinite(value) and float(f"{value:.12g}") == value:
            return Const(value)
    return Apply(function, *args)


def _negated(expr: Expr) -> Expr | None:
    return expr.children[0] if isinstance(expr, Apply) and expr.function == "neg" else None


def _simplified(function: str, a: Expr, b: Expr) -> Expr | None:
    match function:
        case "add":
            if a is ZERO or b is ZERO:
                return b if a is ZERO else a
            return a - inner if (inner := _negated(b)) else None
        case "sub":
            if a is ZERO or b is ZERO:
                return -b if a is ZERO else a
            return a + inner if (inner := _negated(b)) else None
        case "mul":
            if a is ZERO or b is ZERO:
                return ZERO
            if a is ONE or b is ONE:
                return b if a is ONE else a
            return -b if a is MINUS_ONE else -a if b is MINUS_ONE else None
        case "div":
            return a if b is ONE else None
        case "neg":
            return _negated(a)
        case "pow":
            return a if b is ONE else call("square", a) if b is TWO else call("sqrt", a) if b is HALF else None
        case "square":
            return a.children[0] if isinstance(a, Apply) and a.function == "sqrt" and a.vars else None
        case "sqrt":
            return ONE if a is ONE else None
        case "log":
            return ZERO if a is ONE else None
        case "xlogy":
            return ZERO if a is ZERO or b is ONE else None
    return None


def sum_of(terms: Iterable[Expr]) -> Expr:
    return reduce(lambda left, right: left + right, terms, as_expr(ZERO))


def compose(outer: Index, inner: Index) -> Index:
    """The index that does `x[outer][inner]` in one step. A missing position (-1) stays missing."""
    if outer not in inner.derived:
        values = np.where(inner.values < 0, -1, outer.values[inner.values])
        inner.derived.setdefault(outer, Index(outer.name, values, inner.dim, outer.into))  # one, whichever thread wins
    composed: Index = inner.derived[outer]
    return composed


def take(expr: Expr, index: Index) -> Expr:
    """`expr[index]`, computed first and gathered after."""
    if expr.dim is None or index.is_identity:
        return expr
    if isinstance(expr, Take):
        return take(expr.source, compose(expr.index, index))
    if isinstance(expr, Data):
        if expr not in index.derived:
            values = expr.values[index.values]
            if index.values.min(initial=0) < 0:
                values = np.where(index.values < 0, np.nan, values)
            index.derived.setdefault(expr, Data(expr.name, values, index.dim))
        gathered: Data = index.derived[expr]
        return gathered
    return Take(expr, index)


def matmul(matrix: Matrix, expr: Expr) -> Expr:
    """`matrix @ expr`."""
    return Product(matrix, expr) if expr.dim else matrix.row_sums * expr


def dot(name: str, weights: Floats, expr: Expr) -> Expr:
    """The sum of a vector's elements times known weights, as a product, which the rewrites can read as linear."""
    assert expr.dim
    one = Dim("one", 1)
    return take(Product(Matrix(name, weights[None], one, expr.dim), expr), Index("only", np.asarray(0), None, one))


def restrict(expr: Expr, index: Index) -> Expr:
    """`expr[index]`, gathered first and computed after, so that the other elements play no part."""
    done: dict[Expr, Expr] = {}
    for node in walk([expr], lambda node: isinstance(node, Apply) and node.dim):
        if isinstance(node, Apply) and node.dim:
            done[node] = rebuild(node, [done[child] for child in node.children])
        elif isinstance(node, Product) and index.dim and not index.is_identity and index.values.min(initial=0) >= 0:
            whole = node.matrix
            if whole not in index.derived:
                index.derived.setdefault(whole, Matrix(whole.name, whole.values[index.values], index.dim, whole.into))
            done[node] = Product(index.derived[whole], node.source)
        else:
            done[node] = take(node, index)
    return done[expr]


def _scalar_factor(expr: Expr) -> tuple[Callable[[Expr], Expr], Expr] | None:
    """Split off a scalar that multiplies a whole vector, so that a sum applies it once."""
    if isinstance(expr, Apply):
        first, last = expr.children[0], expr.children[-1]
        if expr.function == "neg":
            return (lambda summed: -summed), first
        if expr.function == "mul" and first.dim is None:
            return (lambda summed: first * summed), last
        if expr.function in ("mul", "div") and last.dim is None:
            return (lambda summed: call(expr.function, summed, last)), first
    return None


def total(expr: Expr, dim: Dim | None) -> Expr:
    """The sum over every element of `dim`."""
    if dim is None:
        return expr
    if expr.dim is None:
        return dim.count * expr
    if split := _scalar_factor(expr):
        return split[0](total(split[1], dim))
    return Reduce("sum", expr)


def sum_by(expr: Expr, index: Index | None, dim: Dim | None = None) -> Expr:
    """For each position of `index.into`, the sum of the elements that point at it. With no index, `total`."""
    if index is None:
        return total(expr, dim)
    if expr.dim is None:
        return index.counts * expr
    if split := _scalar_factor(expr):
        return split[0](sum_by(split[1], index))
    return Reduce("sum", expr, index)


def rebuild(node: Expr, children: list[Expr]) -> Expr:
    """The same node over other children."""
    if tuple(children) == node.children:
        return node
    if isinstance(node, Take):
        return take(children[0], node.index)
    if isinstance(node, Product):
        return matmul(node.matrix, children[0])
    if isinstance(node, Reduce):
        if node.how == "sum":
            return sum_by(children[0], node.index, node.source.dim)
        return Reduce(node.how, children[0], node.index) if children[0].dim else children[0]
    if isinstance(node, Operation):
        return node.over(children)
    assert isinstance(node, Apply)
    return call(node.function, *children)


def transform(roots: Iterable[Expr], change: Callable[[Expr], Expr]) -> list[Expr]:
    """Rebuild the roots from the leaves up, passing each rebuilt node through `change`."""
    roots = list(roots)
    done: dict[Expr, Expr] = {}
    for node in walk(roots):
        done[node] = change(rebuild(node, [done[child] for child in node.children]))
    return [done[root] for root in roots]


def map_known(roots: Iterable[Expr], change: Callable[[Expr], Expr]) -> dict[Expr, Expr]:
    """Each node down to the largest known parts, rebuilt with those parts passed through `change`."""
    done: dict[Expr, Expr] = {}
    for node in walk(roots, lambda node: node.vars):
        done[node] = rebuild(node, [done[child] for child in node.children]) if node.vars else change(node)
    return done


def replace_parts(expr: Expr, parts: Mapping[Expr, Expr]) -> Expr:
    """The expression with these parts of it replaced. Each holds an unknown."""
    done = dict(parts)
    for node in walk([expr], lambda node: node.vars and node not in parts):
        if node not in parts:
            done[node] = rebuild(node, [done[child] for child in node.children]) if node.vars else node
    return done[expr]


def substitute(expr: Expr, values: Mapping[str, Expr]) -> Expr:
    """The expression with the named unknowns replaced."""
    done: dict[Expr, Expr] = {}
    for node in walk([expr], lambda node: not node.vars.isdisjoint(values)):
        if node.vars.isdisjoint(values):
            done[node] = node
        else:
            done[node] = values[node.name] if isinstance(node, Var) else rebuild(node, [done[c] for c in node.children])
    return done[expr]
