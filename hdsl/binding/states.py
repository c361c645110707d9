"""Lags that are more than a shifted column: of unknowns, with `first=`, and of values that are made from their own."""

from functools import cache, cached_property

import numpy as np

from hdsl.arrays import Bools
from hdsl.binding import categories, lags, text
from hdsl.binding.base import BaseLowering
from hdsl.binding.loops import Loop, loops_of
from hdsl.distributions.categorical import level_codes, pick
from hdsl.errors import SpecError
from hdsl.expr import Const, Dim, Expr, Var, evaluate
from hdsl.expr.recursion import NotElementwiseError, lags_of
from hdsl.ir import suffixed
from hdsl.syntax import tree, unparse


def read_whole(name: str, node: tree.Node) -> SpecError:
    cause = f"{name} is made from its own lag, so the lines that make it cannot read all of it, or a fixed level"
    return SpecError(cause, node.span, "take that value of it on another line")


class States:
    def __init__(self, lowering: BaseLowering, steps: lags.Stepper) -> None:
        self.lowering, self.steps = lowering, cache(steps)
        self._solved: dict[object, dict[tree.Call, Expr]] = {}

    @cached_property
    def loops(self) -> list[Loop]:
        return loops_of(self.lowering.scope)

    def loop_of(self, lag: tree.Call) -> Loop | None:
        return next((loop for loop in self.loops if lag in loop.lags), None)

    def is_serial(self, name: str) -> bool:
        """Whether an unknown's line reads its own lag."""
        return any(loop.unknown == name for loop in self.loops)

    def holds(self, lag: tree.Call) -> bool:
        """Whether it is one of these lags. A lag in a loop always has `first=`."""
        return "first" in lag.named or self.lowering.scope.reads_unknown(lag.args[0])

    def grain(self, lag: tree.Call) -> Dim | None:
        """None unless the lag runs over the dim of what it reads, and not over the rows that hold its time."""
        lowering, scope = self.lowering, self.lowering.scope
        if loop := self.loop_of(lag):
            lines = [scope.unknowns.get(name) or scope.spec.definitions[name] for name in loop.names]
            if keyed := next((line.target.keys for line in lines if line.target.keys), None):
                with lowering.apart(loop.names[0]):
                    return lowering.dim_of(keyed)
            return lowering.rows_holding((*lag.args[1:], *(line.right for line in lines)))
        own = lowering.grain(lag.args[0]) if self.holds(lag) else None
        return own if lag.args[1] in lowering.levels.keys(own) else None

    def lower(self, lag: tree.Call, dim: Dim) -> Expr:
        lowering, loop = self.lowering, self.loop_of(lag)
        steps = self.steps(lag, dim)
        if loop:
            lags.require_unbroken(lowering, lag, steps)
            for other in loop.lags:
                if not np.array_equal(self.steps(other, dim).earlier.values, steps.earlier.values):
                    cause = f"{unparse(lag)} and {unparse(other)} feed one another, but step through different series"
                    raise SpecError(cause, other.span, "give both the same time and the same by=")
            if not loop.unknown:
                return self._recursion(loop, dim)[lag]
        value = (lowering.lower if lowering.draws_lags else lowering.as_recorded)(lag.args[0], dim)
        if not value.vars:
            text.require_defined(lowering, lag.args[0], np.broadcast_to(evaluate(value), dim.size), dim)
        elif not lowering.scope.unknowns.keys().isdisjoint(lowering.open):  # no level's own line is taken as given
            lags.require_first(lag)
            lags.require_unbroken(lowering, lag, steps)
        return lags.shifted(steps, value, self._first(lag, dim) if "first" in lag.named else None)

    def lacking(self, lag: tree.Call, dim: Dim) -> Bools:
        """The elements for which a lag has no value. In a loop, that is an error and no reason to leave a row out."""
        return np.broadcast_to(not self.loop_of(lag) and lags.lacking(self.lowering.lower(lag, dim)), dim.size)

    def _first(self, lag: tree.Call, dim: Dim) -> Expr:
        """For a label, it must be one of the levels."""
        lowering, node = self.lowering, lag.named["first"]
        levels = categories.levels_of(lowering, lag.args[0])
        if levels and (label := text.literal_label(lowering, node)) is not None:
            return Const(level_codes(levels)[categories.position(label, node, levels.labels, levels, lag.args[0])])
        value = lowering.as_recorded(node, dim)
        if levels and (into := categories.choices(lowering, node, value, levels)):
            codes = level_codes(levels)
            if any(code != codes[at] for code, at in into.items()):
                return pick(value, list(into), [Const(codes[at]) for at in into.values()])
        return value

    def _recursion(self, loop: Loop, dim: Dim) -> dict[tree.Call, Expr]:
        """The lags of a loop of definitions. While their steps are lowered, variables stand for them."""
        lowering = self.lowering
        with lowering.reading(recorded=lowering.is_recorded or not lowering.draws_lags):
            key = (loop, lowering.is_recorded, *lowering.levels.pinned.items())
            if key not in self._solved:
                states = [
                    Var(suffixed(loop.names[0], f"lag_{len(self._solved)}_{at}"), dim) for at in range(len(loop.lags))
                ]
                self._solved[key] = dict(zip(loop.lags, states, strict=True))
                try:
                    with lowering.apart():
                        self._solved[key] = dict(zip(loop.lags, self._closed(loop, states, dim), strict=True))
                except BaseException:
                    del self._solved[key]
                    raise
                finally:
                    lowering.forget(*states)
            return self._solved[key]

    def _closed(self, loop: Loop, states: list[Var], dim: Dim) -> list[Expr]:
        lowering, first = self.lowering, loop.lags[0]
        whole, values = self.steps(first, dim), [lowering.lower(lag.args[0], dim) for lag in loop.lags]
        for lag, value in zip(loop.lags, values, strict=True):
            self._require_present(lag, whole, value)
        try:
            return lags_of(whole.series, states, values, [self._first(lag, dim) for lag in loop.lags])
        except NotElementwiseError:
            raise read_whole(loop.names[0], first) from None

    def _require_present(self, lag: tree.Call, steps: lags.Steps, value: Expr) -> None:
        """A missing value would leave all later ones missing. That does no harm at the end of a series."""
        lowering, dim = self.lowering, steps.series.dim
        absent = np.broadcast_to(lags.lacking(value), dim.size)
        if (breaks := absent & steps.series.up_to(~absent)).any():
            cause = f"{unparse(lag.args[0])} has no value here, and {unparse(lag)} hands that on to every later step"
            fix = (
                "give first= to each lag() that it reads; at a missing cell, fill it in or start a new series with by="
            )
            raise lags.fail(lowering, lag, dim, int(breaks.argmax()), cause, fix)
