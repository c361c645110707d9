"""Powers of a product, multiplied out. JAGS sees conjugacy in `tau`, and none in `1 / (1 / sqrt(tau))^2`."""

from collections.abc import Mapping

from hdsl.expr import ONE, Apply, Const, Expr, Take, range_of, take, walk

type Powers = dict[Expr, float]  # each base, and its exponent


def power(expr: Expr, exponent: int, definitions: Mapping[Expr, Expr]) -> Expr:
    """`expr` to the exponent, as one product over another. An unknown in `definitions` is read as its definition."""
    powers = _raised(_powers(expr, definitions), exponent)
    if any(amount % 1 for base, amount in powers.items() if base.vars):
        powers = {expr: exponent}
    above: Expr = ONE
    below: Expr = ONE
    for base, amount in powers.items():
        if amount > 0:
            above = above * base**amount
        elif amount < 0:
            below = below * _kept_as_written(base, -amount)
    return above / below


def _kept_as_written(base: Expr, amount: float) -> Expr:
    """`1 / 5^2` shows the sd that was meant, and `0.04` does not."""
    return Apply("square", base) if isinstance(base, Const) and amount == 2 else base**amount


def _raised(powers: Powers, exponent: float) -> Powers:
    return {base: amount * exponent for base, amount in powers.items()}


def _powers(expr: Expr, definitions: Mapping[Expr, Expr]) -> Powers:
    found: dict[Expr, Powers] = {}
    for node in walk([expr]):
        parts = [found[child] for child in node.children]
        found[node] = {} if node is ONE else {node: 1}
        if node in definitions:
            found[node] = _powers(definitions[node], {})
        elif isinstance(node, Take):
            found[node] = {take(base, node.index): amount for base, amount in parts[0].items()}
        elif isinstance(node, Apply) and (opened := _opened(node, parts)) is not None:
            found[node] = opened
    return found[expr]


def _opened(node: Apply, parts: list[Powers]) -> Powers | None:
    last = node.children[-1]
    if node.function in ("mul", "div"):
        right = _raised(parts[1], 1 if node.function == "mul" else -1)
        return parts[0] | {base: parts[0].get(base, 0) + amount for base, amount in right.items()}
    if any(range_of(base).low < 0 for part in parts[:1] for base in part):
        return None  # a root of a square would lose the sign
    if node.function == "pow" and isinstance(last, Const):
        return _raised(parts[0], last.value)
    return _raised(parts[0], {"sqrt": 0.5, "square": 2}[node.function]) if node.function in ("sqrt", "square") else None
