"""A spec's statements as equations, in LaTeX or MathML. In both, a user's text can only ever be text."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from html import escape

from hdsl.errors import printable
from hdsl.expr.printer import ATOM, POWER, PRODUCT, SUM, Code, Printer
from hdsl.semantics import Spec
from hdsl.syntax import tree, unparse

_SIGNS = {
    "or": "∨", "and": "∧", "in": "∈", "lt": "<", "le": "≤", "gt": ">", "ge": "≥", "eq": "=", "ne": "≠", "add": "+",
    "sub": "−", "mul": "⋅",
}  # fmt: skip
_SUFFIXED = re.compile(r"([^\W\d_]+)(?:_([^\W_]+)|(\d+))")
GREEK = {
    "alpha": "α", "beta": "β", "gamma": "γ", "delta": "δ", "epsilon": "ϵ", "zeta": "ζ", "eta": "η", "theta": "θ",
    "iota": "ι", "kappa": "κ", "lambda": "λ", "mu": "μ", "nu": "ν", "xi": "ξ", "pi": "π", "rho": "ρ", "sigma": "σ",
    "tau": "τ", "upsilon": "υ", "phi": "ϕ", "chi": "χ", "psi": "ψ", "omega": "ω", "Gamma": "Γ", "Delta": "Δ",
    "Theta": "Θ", "Lambda": "Λ", "Sigma": "Σ", "Phi": "Φ", "Psi": "Ψ", "Omega": "Ω",
}  # fmt: skip
_COMMANDS = {letter: name for name, letter in GREEK.items()} | {
    "∼": "sim", "≤": "leq", "≥": "geq", "≠": "neq", "⋅": "cdot", "×": "times", "∈": "in", "∧": "wedge", "∨": "vee",
    "¬": "neg",
}  # fmt: skip
_IN_MATHS = {char: f"\\{char}" for char in "#$%&_{} "} | {
    "\\": r"\backslash{}", "^": r"{\wedge}", "~": r"{\sim}", "-": r"\text{-}", "'": r"\text{'}", '"': r"\text{''}",
}  # fmt: skip


def equations(spec: Spec, notation: Latex | MathMl, constants: Mapping[str, float] | None = None) -> str:
    """`constants` are overrides, which are shown in place of the spec's own values."""
    writer, lines = _Writer(notation, spec.mentioned), []
    for line in spec.lines:
        if isinstance(line, tree.StochasticLine):
            lines.append((writer.listed(line.left), notation.sign("∼"), writer.code(line.right).text))
        elif isinstance(line, tree.DefinitionLine):
            override = (constants or {}).get(getattr(line.left, "text", ""))
            right = line.right if override is None else tree.Number(line.span, f"{override:z.15g}")
            left = writer.listed(line.left.items if isinstance(line.left, tree.ListOf) else [line.left])
            lines.append((left, notation.sign("="), writer.code(right).text))
    return notation.aligned(lines)


def _symbol(name: str) -> tuple[str, ...]:
    """A letter and its subscript, where the name reads as one: mu, tau_a, b0."""
    found = _SUFFIXED.fullmatch(name)
    parts = (found[1], found[2] or found[3]) if found and (found[1] in GREEK or len(found[1]) == 1) else (name,)
    return tuple(GREEK.get(part, part) for part in parts)


class _Writer:
    def __init__(self, notation: Latex | MathMl, names: Iterable[str]) -> None:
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
            case tree.Call(function=tree.Name(text="terms"), args=(formula,)):  # its operators are not arithmetic
                return Code(write.row(write.word("terms"), write.fenced(write.word(unparse(formula)))))
            case tree.Operation(operator="matmul", operands=(left, right)):
                return Code(write.row(self.at_least(left, ATOM), write.sign("⋅"), self.at_least(right, ATOM)), PRODUCT)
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


class Latex:
    """Needs only amsmath, and suits MathJax and KaTeX too."""

    def word(self, text: str) -> str:
        """A name or a label: italic if it is one letter, and otherwise upright."""
        if text in GREEK.values():
            return f"\\{_COMMANDS[text]}"
        if len(text) == 1 and text.isascii() and text.isalnum():
            return text
        runs = re.findall(r"[ -~]|[^ -~]+", printable(text))
        return r"\mathrm{" + "".join(_IN_MATHS.get(r, r) if r.isascii() else rf"\text{{{r}}}" for r in runs) + "}"

    def number(self, digits: str) -> str:
        return digits

    def sign(self, symbol: str) -> str:
        return f"\\{_COMMANDS[symbol]}" if symbol in _COMMANDS else symbol.replace("−", "-")

    def row(self, *parts: str) -> str:
        return " ".join(parts).replace(" ,", ",")

    def fenced(self, inner: str, brackets: str = "()") -> str:
        left, right = brackets[0], brackets[1]
        return rf"\left{left}{inner}\right{right}" if r"\frac" in inner else f"{left}{inner}{right}"

    def stacked(self, how: str, *parts: str) -> str:
        """`how` is frac, sub, sup or sqrt."""
        if how in ("sub", "sup"):
            return f"{parts[0]}{'_' if how == 'sub' else '^'}{{{parts[1]}}}"
        return f"\\{how}" + "".join(f"{{{part}}}" for part in parts)

    def aligned(self, lines: Sequence[tuple[str, str, str]]) -> str:
        """Each line is a left side, a relation and a right side."""
        body = " \\\\\n".join(f"  {left} &{relation} {right}" for left, relation, right in lines)
        return f"\\begin{{aligned}}\n{body}\n\\end{{aligned}}\n"


class MathMl:
    """What browsers typeset by themselves, with no script and no download."""

    def word(self, text: str) -> str:
        return f"<mi>{escape(printable(text))}</mi>"

    def number(self, digits: str) -> str:
        return f"<mn>{digits}</mn>"

    def sign(self, symbol: str) -> str:
        return f"<mo>{escape(symbol)}</mo>"

    def row(self, *parts: str) -> str:
        return f"<mrow>{''.join(parts)}</mrow>"

    def fenced(self, inner: str, brackets: str = "()") -> str:
        left, right = (f'<mo stretchy="{str("<mfrac>" in inner).lower()}">{bracket}</mo>' for bracket in brackets)
        return self.row(left, inner, right)

    def stacked(self, how: str, *parts: str) -> str:
        return f"<m{how}>{''.join(parts)}</m{how}>"

    def aligned(self, lines: Sequence[tuple[str, str, str]]) -> str:
        cells = [f"<td><math>{a}</math></td><td><math>{self.row('<mi></mi>', b, c)}</math></td>" for a, b, c in lines]
        return f'<table class="equations" role="presentation">{"".join(f"<tr>{row}</tr>" for row in cells)}</table>'
