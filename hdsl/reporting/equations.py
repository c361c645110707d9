"""A spec as typeset equations, one for each of its statements."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from hdsl.expr.printer import ATOM, POWER, PRODUCT, SUM, Code, Printer
from hdsl.reporting.notations import GREEK, Notation
from hdsl.semantics import Spec
from hdsl.syntax import tree

_SIGNS = {
    "or": "∨", "and": "∧", "in": "∈", "lt": "<", "le": "≤", "gt": ">", "ge": "≥", "eq": "=", "ne": "≠", "add": "+",
    "sub": "−", "mul": "⋅",
}  # fmt: skip
_SUFFIXED = re.compile(r"([^\W\d_]+)(?:_([^\W_]+)|(\d+))")


def equations(spec: Spec, notation: Notation, constants: Mapping[str, float] | None = None) -> str:
    """`constants` are overrides, which are shown in place of the spec's own values."""
    writer, lines = _Writer(notation, spec.mentioned), []
    for line in spec.lines:
        if isinstance(line, tree.StochasticLine):
            lines.append((writer.listed(line.left), notation.sign("∼"), writer.code(line.right).text))
        elif isinstance(line, tree.DefinitionLine):
            override = (constants or {}).get(getattr(line.left, "text", ""))
            right = line.right if override is None else tree.Number(line.span, f"{override:z.15g}")
            lines.append((writer.code(line.left).text, notation.sign("="), writer.code(right).text))
    return notation.aligned(lines)


def _symbol(name: str) -> tuple[str, ...]:
    """A letter and its subscript, where the name reads as one: mu, tau_a, b0."""
    found = _SUFFIXED.fullmatch(name)
    parts = (found[1], found[2] or found[3]) if found and (found[1] in GREEK or len(found[1]) == 1) else (name,)
    return tuple(GREEK.get(part, part) for part in parts)


class _Writer:
    def __init__(self, notation: Notation, names: Iterable[str]) -> None:
        self.write = notation
        symbols = {name: _symbol(name) for name in names}
        uses = Counter(symbols.values())
        # Two names never share a symbol, as mu0 and mu_0 would.
        self.symbols = {name: symbol if uses[symbol] == 1 else (name,) for name, symbol in symbols.items()}

    def listed(self, nodes: Iterable[tree.Node], *more: str) -> str:
        items = [*(self.code(node).text for node in nodes), *more]
        return self.write.row(*[part for item in items for part in (self.write.sign(","), item)][1:])

    def at_least(self, node: tree.Node, binding: int) -> str:
        code = self.code(node)
        return code.text if code.binding >= binding else self.write.fenced(code.text)

    def code(self, node: tree.Node) -> Code:
        write = self.write
        match node:
            case tree.Number():
                digits, _, exponent = node.text.lower().partition("e")
                if not exponent:
                    return Code(write.number(digits))
                power = write.stacked("sup", write.number("10"), write.number(str(int(exponent))))
                return Code(write.row(write.number(digits), write.sign("×"), power), PRODUCT)
            case tree.String():
                return Code(write.word(f"“{node.text}”"))
            case tree.Name():
                parts = [write.word(part) for part in self.symbols[node.text]]
                return Code(write.stacked("sub", *parts) if len(parts) > 1 else parts[0])
            case tree.ListOf():
                return Code(write.fenced(self.listed(node.items), "[]"))
            case tree.Subscript():
                base, indices = self.at_least(node.base, ATOM), self.listed(node.indices)
                return Code(write.row(base, write.fenced(indices, "[]")))
            case tree.Call(function=tree.Name(text="sqrt"), args=(inner,)):
                return Code(write.stacked("sqrt", self.code(inner).text))
            case tree.Call():
                named = [
                    write.row(write.word(name), write.sign("="), self.at_least(value, SUM))
                    for name, value in node.named.items()
                ]
                return Code(write.row(write.word(node.function.text), write.fenced(self.listed(node.args, *named))))
        assert isinstance(node, tree.Operation)
        return self.operation(node.operator, *node.operands)

    def operation(self, operator: str, *operands: tree.Node) -> Code:
        write, first, last = self.write, operands[0], operands[-1]
        if operator == "div":
            return Code(write.stacked("frac", self.code(first).text, self.code(last).text), POWER)
        if operator == "pow":
            return Code(write.stacked("sup", self.at_least(first, ATOM), self.code(last).text), POWER)
        binding = Printer().combine("eq" if operator == "in" else operator, *[Code("")] * len(operands)).binding
        if operator in ("neg", "not"):
            return Code(write.row(write.sign("−" if operator == "neg" else "¬"), self.at_least(first, POWER)), binding)
        left = self.at_least(first, binding if binding >= SUM else SUM)
        return Code(write.row(left, write.sign(_SIGNS[operator]), self.at_least(last, max(binding + 1, SUM))), binding)
