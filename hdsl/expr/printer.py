"""The one printer. It places brackets; a target language subclasses it and states only its differences."""

from collections.abc import Mapping
from typing import NamedTuple

from hdsl.expr.nodes import Apply, Const, Data, Expr, Index, Matrix, Operation, Product, Reduce, Take, Var

type Named = Expr | Index | Matrix

OR, AND, NOT, COMPARE, SUM, PRODUCT, UNARY, POWER, ATOM = range(9)


class Code(NamedTuple):
    """Printed text, and how tightly it binds."""

    text: str
    binding: int = ATOM

    def at_least(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


_INFIX = {
    "or": ("or", OR),
    "and": ("and", AND),
    "lt": ("<", COMPARE),
    "le": ("<=", COMPARE),
    "gt": (">", COMPARE),
    "ge": (">=", COMPARE),
    "eq": ("==", COMPARE),
    "ne": ("!=", COMPARE),
    "add": ("+", SUM),
    "sub": ("-", SUM),
    "mul": ("*", PRODUCT),
    "div": ("/", PRODUCT),
    "pow": ("^", POWER),
}


class Printer:
    """Prints .hm notation as it stands."""

    symbols: Mapping[str, str] = {}  # operators that the target spells differently
    functions: Mapping[str, str] = {}  # functions that the target names differently

    def __init__(self, names: Mapping[Named, str] | None = None) -> None:
        self.names = names or {}  # a node that has a name prints as that name

    def text(self, expr: Expr) -> str:
        return self.code(expr).text

    def code(self, expr: Expr) -> Code:
        return self.reference(expr) if expr in self.names else self.definition(expr)

    def definition(self, expr: Expr) -> Code:
        """The node itself, even if it has a name."""
        match expr:
            case Const():
                return self.number(expr.value)
            case Apply():
                return self.apply(expr)
            case Take():
                return self.take(expr)
            case Product():
                return self.product(expr)
            case Reduce():
                return self.reduce(expr)
            case Operation():
                return self.operation(expr)
        return self.reference(expr)

    def reference(self, expr: Expr) -> Code:
        return Code(self.names.get(expr) or (expr.name if isinstance(expr, Data | Var) else "?"))

    def number(self, value: float) -> Code:
        return Code(repr(value).removesuffix(".0"), UNARY if value < 0 else ATOM)

    def take(self, node: Take) -> Code:
        return Code(f"{self.code(node.source).at_least(ATOM)}[{self.names.get(node.index, node.index.name)}]")

    def product(self, node: Product) -> Code:
        return self.infix("mul", Code(self.names.get(node.matrix, node.matrix.name)), self.code(node.source), "@")

    def reduce(self, node: Reduce) -> Code:
        by = f", by={self.names.get(node.index, node.index.name)}" if node.index else ""
        return Code(f"{node.how}({self.text(node.source)}{by})")

    def operation(self, node: Operation) -> Code:
        return self.call(node.function, *map(self.code, node.children))

    def apply(self, node: Apply) -> Code:
        return self.combine(node.function, *map(self.code, node.children))

    def combine(self, function: str, *args: Code) -> Code:
        """A function over arguments that are printed already."""
        if function in self.functions:
            return self.call(self.functions[function], *args)
        if function in _INFIX:
            return self.infix(function, args[0], args[1])
        if function == "neg":
            return Code(f"-{args[0].at_least(POWER)}", UNARY)
        if function == "square":
            return self.infix("pow", args[0], Code("2"))
        if function == "not":
            return Code(f"{self.symbols.get('not', 'not ')}{args[0].at_least(ATOM)}", NOT)
        return self.call(function, *args)

    def call(self, name: str, *args: Code) -> Code:
        return Code(f"{name}({', '.join(arg.text for arg in args)})")

    def infix(self, function: str, left: Code, right: Code, symbol: str | None = None) -> Code:
        usual, binding = _INFIX[function]
        symbol = symbol or self.symbols.get(function, usual)
        # Targets disagree on how powers and comparisons chain, so those always get brackets.
        left_text = left.at_least(binding + 1 if binding in (POWER, COMPARE) else binding)
        space = "" if symbol in ("^", "**") else " "
        return Code(f"{left_text}{space}{symbol}{space}{right.at_least(binding + 1)}", binding)
