"""Read an expression as a linear combination, or as a product of an unknown part and a known part."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import replace

import numpy as np

from hdsl.arrays import Floats, Sparse
from hdsl.expr.build import ONE, ZERO, call, matmul, rebuild, sum_by, take
from hdsl.expr.evaluate import evaluate
from hdsl.expr.nodes import Apply, Expr, Matrix, Product, Reduce, Take, Var, walk

type Form = dict[Expr, Expr]  # atom -> coefficient; the atom ONE carries what is left over


class NotLinearError(Exception):
    """The expression is not linear in these unknowns."""

    def __init__(self, names: Set[str]) -> None:
        self.names = frozenset(names)


def variable_of(atom: Expr) -> Var | None:
    """The unknown that an atom is, or indexes."""
    source = atom.source if isinstance(atom, Take) else atom
    return source if isinstance(source, Var) else None


def matrix_of(atom: Expr, factors: Floats) -> Sparse:
    """The sparse A for which `factors * atom` is A times the atom's unknown, whether it indexes or multiplies it."""
    from scipy import sparse

    rows, source = len(factors), atom.source if isinstance(atom, Take) else atom
    assert source.dim
    size = source.dim.size
    columns = np.broadcast_to(atom.index.values, rows) % size if isinstance(atom, Take) else np.arange(rows)
    matrix = sparse.csr_array((factors.copy(), columns, np.arange(rows + 1)), (rows, size))
    if isinstance(source, Product):
        inner = matrix_of(source.source, np.ones(source.matrix.into.size))
        return matrix @ sparse.csr_array(source.matrix.values) @ inner
    return matrix


def combined(a: Form, b: Form) -> Form:
    return a | {atom: a.get(atom, ZERO) + coefficient for atom, coefficient in b.items()}


def scaled(form: Form, factor: Expr) -> Form:
    return {atom: factor * coefficient for atom, coefficient in form.items()}


def linear_form(expr: Expr, names: Set[str]) -> Form:
    """The expression as a sum of coefficients times atoms, where no coefficient holds a named unknown.

    A named unknown appears in atoms of its own: alone, indexed, or times known matrices. Other unknowns are kept in
    atoms too where that leaves the coefficients known, since known coefficients can be summed once and for all.
    """
    forms: dict[Expr, Form] = {}
    for node in walk([expr], lambda node: node.vars):
        if not node.vars:
            forms[node] = {ONE: node}
        elif (form := _opened(node, [forms[child] for child in node.children], names)) is not None:
            forms[node] = form
        elif isinstance(node, Var) or node.vars.isdisjoint(names):
            forms[node] = {node: ONE}
        else:
            raise NotLinearError(_culprits(node, names))
    return forms[expr]


def linear_parts(roots: Sequence[Expr], names: Set[str]) -> Iterator[tuple[Expr, Form]]:
    """The largest parts of the roots that are linear in the named unknowns, each with its form."""
    pending, seen = list(reversed(roots)), set()
    while pending:
        if (node := pending.pop()) in seen or node.vars.isdisjoint(names):
            continue
        seen.add(node)
        try:
            yield node, linear_form(node, names)
        except NotLinearError:
            pending += node.children


def _multiplied(matrix: Matrix, form: Form) -> Form | None:
    """`matrix @ form`. None if an unknown scales the columns one by one, which leaves no known matrix."""
    found: Form = {}
    for atom, coefficient in form.items():
        weight, known = factorise(coefficient)
        if atom.dim is None:
            term = {atom: matmul(matrix, coefficient)}
        elif weight.dim:
            return None
        elif known.dim is None:
            term = {matmul(matrix, atom): coefficient}
        else:
            if known not in matrix.derived:
                values = matrix.values * evaluate(known)
                scaled = replace(matrix, values=values.tocsr() if matrix.is_sparse else values, derived={})
                matrix.derived.setdefault(known, scaled)
            term = {matmul(matrix.derived[known], atom): weight}
        found = combined(found, term)
    return found


def _opened(node: Expr, forms: list[Form], names: Set[str]) -> Form | None:
    if isinstance(node, Take):
        return {take(atom, node.index): take(coefficient, node.index) for atom, coefficient in forms[0].items()}
    if isinstance(node, Product):
        return _multiplied(node.matrix, forms[0])
    if isinstance(node, Reduce) and node.how == "sum" and not any(atom.dim for atom in forms[0]):
        return {atom: sum_by(coefficient, node.index, node.source.dim) for atom, coefficient in forms[0].items()}
    if not isinstance(node, Apply):
        return None
    first, last = node.children[0], node.children[-1]

    def is_coefficient(part: Expr, other: Expr) -> bool:
        return not part.vars or (part.vars.isdisjoint(names) and not other.vars.isdisjoint(names))

    match node.function:
        case "add":
            return combined(*forms)
        case "sub":
            return combined(forms[0], scaled(forms[1], -ONE))
        case "neg":
            return scaled(forms[0], -ONE)
        case "mul" if is_coefficient(first, last):
            return scaled(forms[1], first)
        case "mul" | "div" if is_coefficient(last, first):
            return {atom: call(node.function, coefficient, last) for atom, coefficient in forms[0].items()}
        case "if_else" if not first.vars:
            return combined(scaled(forms[1], call("ne", first, 0)), scaled(forms[2], call("eq", first, 0)))
    return None


def _culprits(node: Expr, names: Set[str]) -> Set[str]:
    """The unknowns to give up on. A product becomes linear without one side: the one with fewer elements."""
    if isinstance(node, Apply) and node.function in ("mul", "div"):
        sides = [[v for v in walk([child]) if isinstance(v, Var) and v.name in names] for child in node.children]
        smaller = min(sides, key=lambda side: sum(v.dim.size if v.dim else 1 for v in side))
        return {variable.name for variable in (smaller if node.function == "mul" else sides[1])}
    return node.vars & names


def factorise(expr: Expr) -> tuple[Expr, Expr]:
    """An unknown part and a known part, whose product is the expression."""

    def is_product(node: Expr) -> bool:
        multiplies = isinstance(node, Apply) and node.function in ("mul", "div", "square", "neg")
        return bool(node.vars) and (multiplies or isinstance(node, Take))

    done: dict[Expr, tuple[Expr, Expr]] = {}
    for node in walk([expr], is_product):
        if not is_product(node):
            done[node] = (node, ONE) if node.vars else (ONE, node)
            continue
        unknowns, knowns = zip(*(done[child] for child in node.children), strict=True)
        negates = isinstance(node, Apply) and node.function == "neg"
        done[node] = unknowns[0] if negates else rebuild(node, list(unknowns)), rebuild(node, list(knowns))
    return done[expr]


def summands(expr: Expr) -> Iterator[Expr]:
    """The signed terms of a sum. One that is met again stays whole, so shared sums cannot multiply the work."""
    stack, opened = [(expr, False)], set()
    while stack:
        node, negative = stack.pop()
        if isinstance(node, Apply) and node.vars and node.function in ("add", "sub", "neg") and node not in opened:
            opened.add(node)
            stack.append((node.children[-1], negative != (node.function != "add")))
            stack.extend((child, negative) for child in node.children[:-1])
        else:
            yield -node if negative else node
