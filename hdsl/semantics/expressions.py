"""The functions that a spec may call, and a check that each call is well formed."""

from collections.abc import Iterator
from typing import TypeGuard

from hdsl.distributions import FAMILIES
from hdsl.errors import SpecError, closest
from hdsl.semantics.formulas import ONLY_IN_TERMS
from hdsl.semantics.structures import SIGNATURES
from hdsl.syntax import tree

ELEMENTWISE = dict.fromkeys(
    ["exp", "log", "log1p", "sqrt", "abs", "logit", "inv_logit", "probit", "inv_probit", "cloglog", "inv_cloglog"],
    "(x)",
) | {"if_else": "(condition, a, b)", "pi": "()"}
ELEMENTWISE |= dict.fromkeys(["sin", "cos", "tanh", "floor", "ceil", "round", "expm1", "log2", "log10"], "(x)")
DATE_PARTS = ("days", "year", "month", "weekday")
AGGREGATES = frozenset({"mean", "sd", "sum", "min", "max", "count", "partial_sd", "var", "median", "quantile"})
_USAGE = ELEMENTWISE | {"missing": "(x)", "scale": "(x)", "lag": "(y, t)", "count": "()"}
_USAGE |= dict.fromkeys(sorted(AGGREGATES - {"count"}), "(x)")
_USAGE |= dict.fromkeys(DATE_PARTS, "(date)") | {"quantile": "(x, p)", "ordered": '(x, ["low", "high"])'}
_LAG_OPTIONS = {"by": "by=group", "first": "first=value"}
_QUESTIONS = {"P": "(condition)", "rank": "(p)"}
_ELSEWHERE = {"ilogit": "inv_logit", "plogis": "inv_logit", "expit": "inv_logit", "sigmoid": "inv_logit"}
_ELSEWHERE |= {
    "ifelse": "if_else",
    "ln": "log",
    "phi": "inv_probit",
    "Phi": "inv_probit",
    "is.na": "missing",
    "as.factor": "factor",
    "ceiling": "ceil",
}
_WRITTEN_OUT = {"pow": "a^b", "tan": "sin(x) / cos(x)"}


def _is_pairwise(node: tree.Call) -> bool:
    return node.function.text in ("min", "max") and len(node.args) > 1


def is_aggregate(node: tree.Node) -> bool:
    return isinstance(node, tree.Call) and node.function.text in AGGREGATES and not _is_pairwise(node)


def is_lag(node: tree.Node) -> TypeGuard[tree.Call]:
    return isinstance(node, tree.Call) and node.function.text == "lag"


def reads_as_recorded(node: tree.Node) -> bool:
    """Whether this is a call that sees a column's cells, whatever the model says of that column."""
    return is_aggregate(node) or (isinstance(node, tree.Call) and node.function.text in ("lag", "missing"))


def check_expression(root: tree.Node, *, question: bool = False) -> Iterator[SpecError]:
    usage = _USAGE | _QUESTIONS if question else _USAGE
    for node in root.descendants():
        match node:
            case tree.Call():
                yield from _check_call(node, usage)
            case tree.Operation(operator="interact"):
                fix = "write * to multiply; interactions belong in a line such as X = terms(a * b)"
                yield SpecError("':' has a meaning only between the terms of a formula", node.span, fix)
            case tree.Operation(operator="in", operands=(_, choices)) if not isinstance(choices, tree.ListOf):
                yield SpecError("'in' needs a list", choices.span, 'write x in ["a", "b"]')


def _check_call(node: tree.Call, usage: dict[str, str]) -> Iterator[SpecError]:
    name, place = node.function.text, node.function.span
    if name in FAMILIES or name in SIGNATURES:
        yield SpecError(f"{name} is a distribution, not a function", place, f"give it a line: x ~ {name}(...)")
    elif name == "levels":
        yield SpecError("levels(...) needs a line of its own", place, "write team = levels(home, away)")
    elif name == "terms":
        yield SpecError("terms(...) needs a line of its own", place, "write X = terms(a + b), and use X @ b")
    elif name in ONLY_IN_TERMS:
        fix = f"write X = terms({name}{ONLY_IN_TERMS[name]}), and use X @ b"
        yield SpecError(f"{name}(...) can only be a whole term of a formula", place, fix)
    elif name not in usage:
        yield SpecError(f"unknown function '{name}'", place, _instead_of(name, usage))
    elif name not in ("min", "max") or len(node.args) != 2 or node.keywords:
        options = _LAG_OPTIONS if name == "lag" else {"by": "by=group"} if name in AGGREGATES else {}
        count = len(usage[name].partition("[")[0].split(",")) if usage[name] != "()" else 0
        if len(node.args) != count or node.named.keys() - options.keys():
            fix = f"write {name}{usage[name]}" + (
                f", with {' and '.join(options.values())} if needed" if options else ""
            )
            yield SpecError(f"{name} does not take these arguments", node.span, fix)
        elif (by := node.named.get("by")) and not all(isinstance(key, tree.Name) for key in by_keys(node)):
            yield SpecError("by= takes a column, or a list of columns", by.span, "write by=group")
        elif name == "quantile" and not ((share := tree.literal_number(node.args[1])) and 0 <= share.value <= 1):
            yield SpecError("quantile needs a number from 0 to 1", node.args[1].span, "write quantile(x, 0.9)")


def _instead_of(name: str, usage: dict[str, str]) -> str:
    if name in _WRITTEN_OUT:
        return f"write {_WRITTEN_OUT[name]}"
    if name in _QUESTIONS:
        return "it is only for a question put to a fit, as with `hdsl ask`"
    if guess := _ELSEWHERE.get(name) or closest(name, usage):
        return f"did you mean {guess}?"
    return f"if it needs only data, work it out as a column of the table; the functions are {', '.join(usage)}"


def by_keys(node: tree.Call) -> tuple[tree.Node, ...]:
    by = node.named.get("by")
    return () if by is None else by.items if isinstance(by, tree.ListOf) and by.items else (by,)


def keys_of(node: tree.Call) -> tuple[tree.Name, ...]:
    return tuple(key for key in by_keys(node) if isinstance(key, tree.Name))
