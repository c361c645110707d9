"""Expand the formula inside `terms(...)` by the rules of R (Wilkinson and Rogers, 1973; Chambers and Hastie, 1992)."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import chain

from hdsl.errors import SpecError, some_of
from hdsl.syntax import tree, unparse

MAX_TERMS = 10_000
MAX_PAIRS = 2_000_000  # tried in one product, most of which may be repeats
MAX_DEGREE = 20
ONLY_IN_TERMS = {"factor": '(column, ref="label")', "poly": "(x, 2)", "columns": '("x*")', "I": "(x^2)"}

type Term = frozenset[tree.Node]


@dataclass(frozen=True)
class Formula:
    """Main effects come first, then pairs, and so on. A term's variables are in the order first named."""

    terms: tuple[tuple[tree.Node, ...], ...]
    intercept: bool  # false after `0 +` or `- 1`

    @property
    def variables(self) -> tuple[tree.Node, ...]:
        return tuple(dict.fromkeys(chain.from_iterable(self.terms)))


def calls(node: tree.Node, *functions: str) -> bool:
    return isinstance(node, tree.Call) and node.function.text in functions


def patterns_in(node: tree.Node) -> list[str]:
    """Those of `columns(...)`, for `fnmatch`. Only * and ? are special, since headers hold brackets."""
    texts = (arg for part in node.descendants() if calls(part, "columns") for arg in part.children)
    return [text.text.replace("[", "[[]") for text in texts if isinstance(text, tree.String)]


def expand(node: tree.Node, headers: Sequence[str] | None = None) -> Formula:
    """With no `headers`, `columns(...)` stands for nothing."""
    expansion = _Expansion(headers)
    found = sorted(expansion.terms(node), key=len)
    terms = tuple(tuple(sorted(term, key=expansion.order.__getitem__)) for term in found)
    return Formula(terms, expansion.intercept)


class _Expansion:
    def __init__(self, headers: Sequence[str] | None) -> None:
        self.headers, self.intercept = headers, True
        self.order: dict[tree.Node, int] = {}

    def terms(self, node: tree.Node, *, removed: bool = False) -> list[Term]:
        match node:
            case tree.Number(value=0 | 1):
                self.intercept = bool(node.value) != removed
                return []
            case tree.Operation(operator="add", operands=parts):
                return _distinct(node, chain.from_iterable([self.terms(part, removed=removed) for part in parts]))
            case tree.Operation(operator="sub" | "neg", operands=(*kept, last)):
                left = self.terms(kept[0], removed=removed) if kept else []
                right = set(self.terms(last, removed=not removed))
                return [term for term in left if term not in right]
            case tree.Operation(operator="interact" | "mul" | "div" | "pow"):
                return self._crossed(node)
            case tree.Call(function=tree.Name(text="columns")):
                return _distinct(node, map(self._variable, self._matching(node)))
        _check_variable(node)
        return [self._variable(node)]

    def _variable(self, node: tree.Node) -> Term:
        self.order.setdefault(node, len(self.order))
        return frozenset([node])

    def _crossed(self, node: tree.Operation) -> list[Term]:
        first, last = node.operands
        for side in (first,) if node.operator == "pow" else node.operands:
            if tree.literal_number(side):
                raise _arithmetic(node)
        found = left = self.terms(first)
        if node.operator == "pow":
            if not _is_count(last):
                raise _arithmetic(node)
            if len(left) == 1 and not patterns_in(first):
                cause = f"in a formula, ^ crosses terms, so {unparse(node)} is only {unparse(first)}"
                raise SpecError(cause, node.span, f"write I({unparse(node)}) for the power")
            for _ in range(min(int(float(unparse(last))), len(left)) - 1):
                found = _distinct(node, _products(node, left, found))
            return found
        right = self.terms(last)
        if node.operator == "div":
            return _distinct(node, chain(left, _products(node, [frozenset().union(*left)], right)))
        return _distinct(node, chain(left + right if node.operator == "mul" else (), _products(node, left, right)))

    def _matching(self, node: tree.Call) -> Iterator[tree.Name]:
        if node.keywords or len(node.args) != 1 or not (patterns := patterns_in(node)):
            raise SpecError("columns takes one pattern, in quotes", node.span, 'write columns("x*")')
        names = [header for header in self.headers or () if fnmatchcase(header, patterns[0])]
        if self.headers is not None and not names:
            fix = f"* stands for any text and ? for one character; the columns are {some_of(self.headers, 12)}"
            raise SpecError(f"no column matches {unparse(node.args[0])}", node.span, fix)
        return (tree.Name(node.span, name) for name in names)


def _products(node: tree.Node, left: Sequence[Term], right: Sequence[Term]) -> Iterator[Term]:
    if len(left) * len(right) > MAX_PAIRS:
        raise _too_many(node)
    return (a | b for a in left for b in right)


def _distinct(node: tree.Node, terms: Iterable[Term]) -> list[Term]:
    found: dict[Term, None] = {}
    for term in terms:
        found[term] = None
        if len(found) > MAX_TERMS:
            raise _too_many(node)
    return list(found)


def _too_many(node: tree.Node) -> SpecError:
    cause = f"this expands to more than {MAX_TERMS:,} terms, which is the limit"
    return SpecError(cause, node.span, "cross fewer columns, or lower the power")


def _arithmetic(node: tree.Node) -> SpecError:
    cause = "in a formula, the operators join and cross terms, and the only numbers are 0 and 1, for the intercept"
    fix = "leave it out" if tree.literal_number(node) else f"for arithmetic, write I({unparse(node)})"
    return SpecError(cause, node.span, fix)


def _is_count(node: tree.Node) -> bool:
    return isinstance(node, tree.Number) and bool(re.fullmatch(r"[1-9]\d*(\.0*)?", node.text))


def _check_variable(node: tree.Node) -> None:
    match node:
        case tree.Number():
            raise _arithmetic(node)
        case tree.String() | tree.ListOf():
            raise SpecError("a term must be a column", node.span, "put a column's name in `backticks`, not quotes")
        case tree.Operation(operator="matmul") | tree.Subscript():
            raise SpecError("a term must be made from columns", node.span, "add this beside X @ b, outside terms(...)")
        case tree.Call(function=tree.Name(text="offset")):
            raise SpecError("an offset has no coefficient", node.span, "add it beside X @ b, outside terms(...)")
        case tree.Call(function=tree.Name(text=name)) if name in ONLY_IN_TERMS:
            fits = len(node.args) == (2 if name == "poly" else 1)
            if not fits or node.named.keys() - ({"ref"} if name == "factor" else set()):
                fix = f"write {name}{ONLY_IN_TERMS[name]}" + ("; for plain powers, x + I(x^2)" * (name == "poly"))
                raise SpecError(f"{name} does not take these arguments", node.span, fix)
            if name == "poly" and not (_is_count(degree := node.args[1]) and float(unparse(degree)) <= MAX_DEGREE):
                raise SpecError(
                    f"the degree must be a whole number from 1 to {MAX_DEGREE}", degree.span, "write it out"
                )


def inner(variable: tree.Node) -> tree.Node:
    """The ordinary expression that a variable codes."""
    return variable.children[0] if calls(variable, *ONLY_IN_TERMS) else variable
