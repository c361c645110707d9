"""Print an expression as text that parses to the same tree."""

import re

from hdsl.expr.printer import ATOM, COMPARE, PRODUCT, SUM, UNARY, Code, Printer
from hdsl.syntax import tree

_PLAIN_NAME = re.compile(r"[^\W\d][\w.]*")
_PRINTER = Printer()


def unparse(node: tree.Node) -> str:
    return _code(node).text


def spelled(name: str) -> str:
    """A name as a spec must write it."""
    return name if _PLAIN_NAME.fullmatch(name) and name != "not" else f"`{name}`"


def quoted(text: str) -> str:
    return f"'{text}'" if "\\" in text and "'" not in text else '"' + text.replace('"', '\\"') + '"'


def _joined(nodes: tuple[tree.Node, ...]) -> str:
    return ", ".join(map(unparse, nodes))


def _code(node: tree.Node) -> Code:
    match node:
        case tree.Number():
            return Code(node.text)
        case tree.String():
            return Code(quoted(node.text))
        case tree.Name():
            return Code(spelled(node.text))
        case tree.ListOf():
            return Code(f"[{_joined(node.items)}]")
        case tree.Subscript():
            return Code(f"{_code(node.base).at_least(ATOM)}[{_joined(node.indices)}]")
        case tree.Call():
            named = [f"{unparse(name)}={unparse(value)}" for name, value in node.keywords]
            return Code(f"{unparse(node.function)}({', '.join([*map(unparse, node.args), *named])})")
        case tree.Operation(operator="in"):
            return Code(" in ".join(_code(operand).at_least(SUM) for operand in node.operands), COMPARE)
        case tree.Operation(operator="not", operands=(inner,)) if (text := unparse(inner)).startswith("["):
            return _PRINTER.combine("not", Code(f"({text})"))  # `not [a]` would be a subscript
        case tree.Operation(operator="matmul", operands=(left, right)):
            return Code(f"{_code(left).at_least(ATOM)} @ {_code(right).at_least(ATOM)}", UNARY)
        case tree.Operation(operator="interact", operands=(left, right)):
            chained = isinstance(left, tree.Operation) and left.operator == "interact"
            return Code(
                f"{_code(left).at_least(PRODUCT if chained else UNARY)}:{_code(right).at_least(UNARY)}", PRODUCT
            )
    assert isinstance(node, tree.Operation)
    return _PRINTER.combine(node.operator, *map(_code, node.operands))
