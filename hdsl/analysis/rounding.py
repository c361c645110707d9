"""Keep rounding, or an undefined value, from deciding the answer to a question.

exp(-900) and exp(-800) are both 0 as floats. `in_exact_form` compares what they were made from. What it cannot mend,
`rounding_doubts` finds, by asking again with rounding's choices made the other way.
"""

import math
from functools import reduce

import numpy as np

from hdsl.distributions.underflow import FLOOR
from hdsl.expr import (
    ZERO,
    Apply,
    Const,
    Data,
    Dim,
    Expr,
    Operation,
    Product,
    Reduce,
    Take,
    Var,
    call,
    evaluate,
    range_of,
    sum_by,
    take,
    transform,
    walk,
)
from hdsl.expr.build import argument_of, rebuild
from hdsl.expr.functions import COMPARISONS, TESTS
from hdsl.expr.stabilise import stabilise
from hdsl.ir import suffixed
from hdsl.simulation import Block, Draws, Reader, slices
from hdsl.simulation.reader import FEWEST_DRAWS, scattered

TOLERATED = 0.002  # of the draws; that is below any probability's Monte Carlo error but a rare event's
CHECKED_VALUES = 400_000
_SATURATING = {"exp": (0, math.inf), "inv_logit": (0, 1), "inv_probit": (0, 1)}  # each rises between these limits
_INVERSES = {"logit": "inv_logit", "probit": "inv_probit"}
_COIN = Var(suffixed("coin", ""))


def strict(expr: Expr) -> Expr:
    """The same expression, but NaN wherever a part that it uses is. A branch that is not taken is not used."""
    return transform([expr], _strict)[0]


def _strict(node: Expr) -> Expr:
    """A test or a power would turn NaN into a number."""
    if not isinstance(node, Apply) or node.function not in (*TESTS, "if_else", "pow"):
        return node
    used = node.children[:1] if node.function == "if_else" else node.children
    if not (gaps := [call("ne", part, part) for part in used if part.vars]):
        return node
    return call("if_else", reduce(lambda a, b: call("or", a, b), gaps), math.nan, node)


def in_exact_form(expr: Expr) -> Expr:
    """The same expression, with comparisons and ranks made before any function that saturates."""
    return transform(stabilise([expr]), _exact)[0]


def order_of(expr: Expr) -> Expr:
    """An expression whose elements are in the same order, before any function that saturates."""
    while inner := next(filter(None, (argument_of(function, expr) for function in _SATURATING)), None):
        expr = inner
    return expr


def _exact(node: Expr) -> Expr:
    function = node.function if isinstance(node, Apply) else node.how if isinstance(node, Reduce) else ""
    if not node.vars:
        return node
    if function == "rank":
        return call("rank", order_of(node.children[0]))
    if function in _INVERSES:
        return argument_of(_INVERSES[function], node.children[0]) or node
    for rising, limits in _SATURATING.items() if function in (*COMPARISONS, "min", "max") else ():
        inner = [found for part in node.children if (found := _before(rising, limits, part))]
        if len(inner) == len(node.children):
            moved = _exact(rebuild(node, inner))
            return moved if function in COMPARISONS else call(rising, moved)
    return node


def _before(function: str, limits: tuple[float, float], expr: Expr) -> Expr | None:
    if expr.vars:
        return argument_of(function, expr)
    for limit, end in zip(limits, (-math.inf, math.inf), strict=True):
        if not expr.dim and evaluate(expr) == limit:
            return Const(end)
    return None


def rounding_doubts(draws: Draws, expr: Expr, dim: Dim | None, question: str) -> tuple[str, ...]:
    """A reason not to trust the expression's draws, if rounding decides more than a few of them."""
    rng, size = np.random.default_rng(0), dim.size if dim else 1
    if (shaken := _Shaker(rng).shaken(expr)) is expr:
        return ()
    with_coin = Draws({**draws.values, _COIN.name: rng.random((*draws.shape, 1))}, draws.shape, draws.deferred)
    chosen = scattered(math.prod(draws.shape))[: max(FEWEST_DRAWS, CHECKED_VALUES // size)]
    reader, share = Reader(with_coin, chosen=np.sort(chosen)), 0.0
    for run in slices(size, reader.count):
        block = Block([expr, shaken], dim, np.arange(run.start, run.stop))
        before, after = block.tape(reader.inputs(block))
        with np.errstate(all="ignore"):
            same = np.isclose(before, after, rtol=1e-9, atol=1e-200)
        share = max(share, 1 - float(np.atleast_2d(same).mean(axis=0).min()))
    if share <= TOLERATED:
        return ()
    return (
        f"rounding decides {question} in at least {100 * share:.2g}% of the draws, whose values are too near a limit "
        "to be told apart; use a prior with less mass there, or write the model in logs or log odds",
    )


class _Shaker:
    """Tells a tie of rounding from a true one by marks, which are equal only for values made in the same way.

    Each element of a continuous unknown has a random mark. Counts, data and truths have none.
    """

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng, self.marks = rng, dict[Expr, Expr]()

    def shaken(self, expr: Expr) -> Expr:
        """With each tie of rounding broken the other way, and each saturated value moved as far as it may be off."""
        done: dict[Expr, Expr] = {}
        for node in walk([expr], lambda node: node.vars):
            self.marks[node] = self._mark(node) if node.vars else ZERO
            if not node.vars or all(self.marks[part] is ZERO for part in (node, *node.children)):
                done[node] = rebuild(node, [done[part] for part in node.children]) if node.vars else node
            elif isinstance(node, Apply) and node.function in (*COMPARISONS, "rank"):
                parts = node.children if all(map(_keeps_order, node.children)) else [done[c] for c in node.children]
                done[node] = self._untied(node, rebuild(node, list(parts)))
            else:
                done[node] = self._moved(node, rebuild(node, [done[part] for part in node.children]))
        return done[expr]

    def _noise(self, dim: Dim | None) -> Expr:
        return Data("noise", 1 + self.rng.random(dim.size if dim else ()), dim)

    def _untied(self, node: Apply, value: Expr) -> Expr:
        marks = [self.marks[part] for part in node.children]
        if node.function == "rank":
            return call("rank", value + _scrambled(marks[0]) / 4)
        is_false_tie = call("and", call("eq", *node.children), call("gt", call("abs", marks[0] - marks[1]), 1e-10))
        return call("if_else", is_false_tie, call("not", node), value)

    def _moved(self, node: Expr, value: Expr) -> Expr:
        low, high = range_of(node)
        if low != 0 or not (isinstance(node, Var) or (isinstance(node, Apply) and node.function in _SATURATING)):
            return value
        heads = call("lt", _scrambled(self._noise(node.dim)), 0.5)
        if high == 1:
            top = call("if_else", call("eq", value, 1), 1 - heads * 2.0**-53, value)
        else:
            top = call("if_else", call("gt", value, 1 / FLOOR), call("if_else", heads, 1 / FLOOR, math.inf), value)
        return call("if_else", call("lt", value, FLOOR), heads * FLOOR, top)

    def _mark(self, node: Expr) -> Expr:
        if isinstance(node, Var):
            return ZERO if node.discrete else self._noise(node.dim)
        marks = [self.marks[part] for part in node.children]
        if all(mark is ZERO for mark in marks):
            return ZERO
        if isinstance(node, Take | Product):
            return rebuild(node, marks)
        if isinstance(node, Reduce):
            if node.how == "sum":
                return sum_by(marks[0], node.index, node.source.dim)
            wins = call("eq", node.source, take(node, node.index) if node.index else node)
            return sum_by(wins * marks[0], node.index, wins.dim) / sum_by(wins, node.index, wins.dim)
        if isinstance(node, Operation):
            return self._noise(node.dim)
        assert isinstance(node, Apply)
        match node.function:
            case function if function in (*TESTS, "rank"):
                return ZERO
            case "if_else":
                return call("if_else", node.children[0], *marks[1:])
            case "add" | "sub" | "neg":
                return call(node.function, *marks)
            case "min" | "max":
                first, second = (call("eq", part, node) for part in node.children)
                return (first * marks[0] + second * marks[1]) / (first + second)
            case "mul" | "div" | "pow":  # a true 0, such as a reference level, leaves nothing of the other side
                pairs = zip(node.children, marks, strict=True)
                zeros = (call("and", call("eq", part, 0), call("eq", mark, 0)) for part, mark in pairs)
                return call("if_else", call("or", *zeros), 0, call("sub" if node.function == "div" else "add", *marks))
        return marks[0]


def _scrambled(mark: Expr) -> Expr:
    """A number between 0 and 1 that is new in each draw, and is the same for equal marks."""
    turns = 1e4 * _COIN * mark
    return turns - call("floor", turns)


def _keeps_order(expr: Expr) -> bool:
    """Whether it is an unknown's own draw, which is in order even below the floor, or a number clear of the floor."""
    if not expr.vars:
        size = np.abs(evaluate(expr))
        return bool(((size == 0) | (size == math.inf) | ((size > FLOOR) & (size < 1 / FLOOR))).all())
    picks = isinstance(expr, Take) or getattr(expr, "how", getattr(expr, "function", "")) in ("min", "max")
    return isinstance(expr, Var) or (picks and all(map(_keeps_order, expr.children)))
