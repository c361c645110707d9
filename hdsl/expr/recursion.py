"""Values that are made from their own lags, such as a GARCH variance or the errors of a moving average.

The node holds the lags: s[t] = step(s[t - 1], inputs[t - 1]), from s = first at the start of each series. A step that
is linear in s is a banded triangular system. So is the gradient of any step, with time reversed (the adjoint method).
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from hdsl.arrays import Array, Bools, Ints
from hdsl.expr.build import ZERO, call, rebuild, substitute, sum_of, take, total
from hdsl.expr.derivatives import gradient
from hdsl.expr.evaluate import Tape
from hdsl.expr.functions import WHOLE_VECTOR
from hdsl.expr.nodes import Apply, Const, Dim, Expr, Index, Operation, Var, walk
from hdsl.expr.ranges import range_of
from hdsl.expr.series import Series


class NotElementwiseError(Exception):
    """A step reads a state at other elements than its own."""


def lags_of(series: Series, states: Sequence[Var], steps: Sequence[Expr], firsts: Sequence[Expr]) -> list[Expr]:
    """What each of the `states` stands for, if it is its step's value at the element before, or else its first."""
    names, inputs = {state.name for state in states}, list[Expr]()
    done: dict[Expr, Expr] = dict(zip(states, _placeholders("state", len(states)), strict=True))
    for node in walk(steps, lambda node: node.vars & names):
        if isinstance(node, Const):
            done[node] = node
        elif node.vars.isdisjoint(names):
            inputs.append(node)
            done[node] = _placeholders("input", len(inputs))[-1]
        elif isinstance(node, Apply) and node.function not in WHOLE_VECTOR:
            done[node] = rebuild(node, [done[child] for child in node.children])
        elif node not in done:
            raise NotElementwiseError
    return Recursion(series, tuple(done[step] for step in steps), *firsts, *inputs).lags


def _placeholders(kind: str, count: int) -> list[Var]:
    return [Var(f"{kind}{number + 1}") for number in range(count)]


class Recursion(Operation):
    """The lags of several states, laid end to end. Its children are each state's first value, and then the inputs.

    The `steps` are scalar expressions of their own variables, which are `states` and `inputs`.
    """

    function = "recursion"
    series: Series
    steps: tuple[Expr, ...]

    def __new__(cls, series: Series, steps: tuple[Expr, ...], *children: Expr) -> Self:
        return cls._intern(series, steps, *children)

    def _build(self, *key: Any) -> None:
        self.series, self.steps, *children = key
        count, self.indices = len(self.steps), (self.series.order, self.series.earlier)
        self.states, self.inputs = _placeholders("state", count), _placeholders("input", len(children) - count)
        self.blocks = _blocks(self.series, count)
        self._attach(self.blocks[0].into, *children)

    @property
    def firsts(self) -> tuple[Expr, ...]:
        return self.children[: len(self.steps)]

    @property
    def lags(self) -> list[Expr]:
        """Each state, over the dim of the series."""
        return [take(self, block) for block in self.blocks]

    def over(self, children: Sequence[Expr]) -> Expr:
        return Recursion(self.series, self.steps, *children)

    def at(self, expr: Expr, states: Sequence[Expr]) -> Expr:
        """An expression of the steps' variables, with the inputs and these states in their place."""
        values = (*states, *self.children[len(self.steps) :])
        return substitute(expr, {v.name: value for v, value in zip((*self.states, *self.inputs), values, strict=True)})

    def needs(self, needed: Bools) -> list[Bools]:
        """For each child, the elements that these elements of the node read."""
        series = self.series
        lags = series.up_to(needed.reshape(len(self.steps), -1).any(axis=0))
        is_first, inputs = series.is_first.values > 0, np.zeros(series.dim.size, bool)
        inputs[series.earlier.values[lags & ~is_first]] = True
        return [lags & is_first] * len(self.steps) + [inputs] * len(self.inputs)

    @cached_property
    def _slopes(self) -> list[list[Expr]]:
        """Of each step, in each state and input."""
        return [gradient(step, [*self.states, *self.inputs]) for step in self.steps]

    def kernel(self) -> Callable[..., Array]:
        count, names = len(self.steps), {state.name for state in self.states}
        slopes = [slope for row in self._slopes for slope in row[:count]]
        if all(_has_no_jump(node, names) for node in walk(self.steps)) and all(
            s.vars.isdisjoint(names) for s in slopes
        ):
            offsets = [substitute(step, dict.fromkeys(names, ZERO)) for step in self.steps]
            return _Banded(self, Tape([*offsets, *slopes]))
        return _Stepwise(self, Tape(self.steps))

    def adjoint(self, position: int, up: Expr) -> Expr:
        series, count, lags = self.series, len(self.steps), self.lags
        slopes = [[self.at(slope, lags) for slope in row] for row in self._slopes]
        ahead = [Var(f"`ahead{number}", series.dim) for number in range(count)]  # the gradient in each step's value

        def passed(at: int, later: Sequence[Expr]) -> Expr:
            return sum_of(row[at] * weight for row, weight in zip(slopes, later, strict=True))

        own = [take(up, block) for block in self.blocks]
        later = lags_of(series.reversed, ahead, [own[at] + passed(at, ahead) for at in range(count)], [ZERO] * count)
        share = passed(position, later)
        if position < count:
            share = call("if_else", series.is_first, own[position] + share, 0)
        return share if self.children[position].dim else total(share, series.dim)

    def bounds(self, children: Sequence[tuple[float, float]]) -> tuple[float, float]:
        """The first range that holds the first values and that no step leaves, with ends widened to 0 or beyond."""
        count = len(self.steps)
        lows, highs = zip(*children[:count], strict=True)
        for low in (0.0, -math.inf):
            for high in (1.0, math.inf):
                ranges = zip((*self.states, *self.inputs), [(low, high)] * count + [*children[count:]], strict=True)
                bounded = {var.name: Var(var.name, None, *ends) for var, ends in ranges}
                found = [range_of(substitute(step, bounded)) for step in self.steps]
                if low <= min(*lows, *(r.low for r in found)) and max(*highs, *(r.high for r in found)) <= high:
                    return low, high
        return -math.inf, math.inf


def _has_no_jump(node: Expr, states: set[str]) -> bool:
    """Where none has, steps whose slopes hold no state are linear."""
    if not isinstance(node, Apply) or node.vars.isdisjoint(states):
        return True
    if node.function == "if_else":
        return node.children[0].vars.isdisjoint(states)
    return node.function in ("add", "sub", "neg", "mul", "div")


def _blocks(series: Series, count: int) -> list[Index]:
    """Where each of so many states lies, when they are laid end to end."""
    if count not in series.derived:
        dim = series.dim
        whole = Dim(f"{dim.name}_states", count * dim.size) if count > 1 else dim
        blocks = [Index(f"state{at + 1}_at", at * dim.size + np.arange(dim.size), dim, whole) for at in range(count)]
        series.derived.setdefault(count, blocks)
    found: list[Index] = series.derived[count]
    return found


class _Kernel:
    def __init__(self, node: Recursion, tape: Tape) -> None:
        self.series, self.tape, self.count = node.series, tape, len(node.steps)
        self.states, self.inputs = ([var.name for var in part] for part in (node.states, node.inputs))


class _Stepwise(_Kernel):
    """One step at a time, in every series and point at once."""

    def __call__(self, *children: Array) -> Array:
        shape = np.broadcast_shapes((self.series.dim.size,), *(child.shape for child in children))
        by_element = [np.ascontiguousarray(np.moveaxis(np.broadcast_to(child, shape), -1, 0)) for child in children]
        found = np.array(by_element[: self.count], float)
        named = [*zip(self.states, found, strict=True), *zip(self.inputs, by_element[self.count :], strict=True)]
        earlier = self.series.earlier.values
        for wave in self.series.waves[1:]:
            now, before = (wave, earlier[wave]) if len(wave) > 1 else (wave[0], earlier[wave[0]])
            for state, values in zip(found, self.tape({name: held[before] for name, held in named}), strict=True):
                state[now] = values
        return np.ascontiguousarray(np.moveaxis(found.reshape(-1, *shape[:-1]), 0, -1))


class _Banded(_Kernel):
    """All series of all points as one system, whose unknowns are ordered by point, then time, then state."""

    def __call__(self, *children: Array) -> Array:
        series, count, order = self.series, self.count, self.series.order
        shape = np.broadcast_shapes((series.dim.size,), *(child.shape for child in children))
        if not order.is_identity:
            children = tuple(c.take(order.values, axis=-1) if c.shape[-1:] == shape[-1:] else c for c in children)
        parts = self.tape(dict(zip(self.inputs, children[count:], strict=True)))
        sides, bands = np.empty((*shape, count)), np.zeros((*shape, count, 2 * count))
        for state in range(count):
            sides[..., 1:, state] = np.broadcast_to(parts[state], shape)[..., :-1]
            sides[..., series.starts, state] = np.broadcast_to(children[state], shape)[..., series.starts]
            for read in range(count):
                bands[..., read, count + state - read] = -parts[count * (state + 1) + read]
        bands[..., series.starts - 1, :, :] = 0
        cuts = np.append(np.arange(0, math.prod(shape), shape[-1])[:, None] + series.starts, math.prod(shape))
        found = _solved(bands.reshape(-1, 2 * count), sides.ravel(), cuts * count).reshape(sides.shape)
        found = np.swapaxes(found, -1, -2)
        return (found if order.is_identity else found.take(series.places, axis=-1)).reshape(*shape[:-1], -1)


def _solved(bands: Array, sides: Array, cuts: Ints) -> Array:
    """The part from the first cut to the last. The series between cuts are independent, but 0 * inf is not 0."""
    from scipy.linalg.lapack import dtbtrs

    part = slice(cuts[0], cuts[-1])
    found: Array = dtbtrs(bands[part].T, sides[part], uplo="L", diag="U")[0]
    if len(cuts) <= 2 or np.isfinite(found).all():
        return found
    middle = len(cuts) // 2
    return np.concatenate([_solved(bands, sides, cuts[: middle + 1]), _solved(bands, sides, cuts[middle:])])
