"""Two ways to write mathematics down. In both, a user's text can only ever be text."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from html import escape

from hdsl.errors import printable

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


class Notation(ABC):
    @abstractmethod
    def word(self, text: str) -> str:
        """A name or a label: italic if it is one letter, and otherwise upright."""

    @abstractmethod
    def number(self, digits: str) -> str: ...

    @abstractmethod
    def sign(self, symbol: str) -> str: ...

    @abstractmethod
    def row(self, *parts: str) -> str: ...

    @abstractmethod
    def fenced(self, inner: str, brackets: str = "()") -> str: ...

    @abstractmethod
    def stacked(self, how: str, *parts: str) -> str:
        """`how` is frac, sub, sup or sqrt."""

    @abstractmethod
    def aligned(self, lines: Sequence[tuple[str, str, str]]) -> str:
        """Each line is a left side, a relation and a right side."""


class Latex(Notation):
    """Needs only amsmath, and suits MathJax and KaTeX too."""

    def word(self, text: str) -> str:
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
        if how in ("sub", "sup"):
            return f"{parts[0]}{'_' if how == 'sub' else '^'}{{{parts[1]}}}"
        return f"\\{how}" + "".join(f"{{{part}}}" for part in parts)

    def aligned(self, lines: Sequence[tuple[str, str, str]]) -> str:
        body = " \\\\\n".join(f"  {left} &{relation} {right}" for left, relation, right in lines)
        return f"\\begin{{aligned}}\n{body}\n\\end{{aligned}}\n"


class MathMl(Notation):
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
