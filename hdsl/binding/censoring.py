"""What `censored=` and `censored_below=` say about the true value of each element.

A status says that it lies beyond the recorded one. A condition on the column itself says that it meets the condition.
To find where such a condition starts to hold, it is tried at other values of the column, so its form does not matter.
"""

from collections.abc import Container
from functools import cached_property

import numpy as np

from hdsl.arrays import Bools, Floats
from hdsl.binding.base import Limits, Replacement
from hdsl.binding.laws import argument, fail_at
from hdsl.binding.lowering import Lowering, nearest_whole
from hdsl.distributions.family import BINARY
from hdsl.errors import HdslError, SpecError
from hdsl.expr import ONE, ZERO, Apply, Dim, Expr, Tape, Var, call, evaluate, transform, walk
from hdsl.expr.bisection import first_where
from hdsl.expr.functions import COMPARISONS, TESTS
from hdsl.ir import Censored, suffixed
from hdsl.semantics import Stochastic
from hdsl.semantics.links import IDENTITY
from hdsl.semantics.saved import fitted_under
from hdsl.syntax import tree, unparse

SIDES = {"censored": Censored.ABOVE, "censored_below": Censored.BELOW}
STEPS = 4.0 ** np.arange(-15, 30)  # from a value to those that are tried, as multiples of its size


class _Probe(Lowering):
    """One column becomes a variable. All else means what it does in the fit."""

    def __init__(self, fitted: Lowering, name: str, dim: Dim) -> None:
        super().__init__(fitted.scope, {})
        self.fitted, self.levels, self.name, self.var = fitted, fitted.levels, name, Var(suffixed(name, "tried"), dim)

    def grain(self, node: tree.Node) -> Dim | None:
        return self.fitted.grain(node)

    def lower(self, node: tree.Node, context: Dim | None) -> Expr:
        if context is not self.var.dim or self.name not in self.scope.reads(node):
            return self.fitted.as_recorded(node, context)
        return self.var if isinstance(node, tree.Name) and node.text == self.name else super().lower(node, context)


class Condition:
    """One of a line's two options, over the `needed` elements of its column."""

    def __init__(self, lowering: Lowering, line: Stochastic, key: str, value: Expr, needed: Bools) -> None:
        assert value.dim and line.distribution.family
        self.lowering, self.line, self.key, self.dim, self.needed = lowering, line, key, value.dim, needed
        self.node, self.side, self.recorded = line.distribution.options[key], SIDES[key], evaluate(value)
        self.family, self.name = line.distribution.family, tree.Name(line.target.span, line.target.name)
        with lowering.reading(recorded=True):
            test = argument(lowering, line.distribution, key, self.node, BINARY, self.dim, needed)
        if test.vars or line.target.link.prefix in ("inverse", "precision"):
            cause = f"{key}= needs a condition on the data, and a left side that rises with the column"
            raise SpecError(cause, self.node.span, f"write {key}=status == 0")
        self.holds: Bools = needed & (evaluate(test) == 1)
        self.probe = self._probe()

    def _probe(self) -> _Probe | None:
        """For the response, or for the one column that it is made from, if the condition reads that."""
        scope = self.lowering.scope
        if fitted_under(scope.spec.source) < 2:  # every condition was a status then
            return None
        sources = scope.columns_in(self.name)
        for name in dict.fromkeys([self.name.text, *sources[: len(sources) == 1]]):
            probe = _Probe(self.lowering, name, self.dim)
            if name in scope.reads(self.node) and probe.lower(self.node, self.dim).vars:
                response = probe.lower(self.name, self.dim)
                return probe if response.vars and not _applying(response, TESTS) else None
        return None

    def _at(self, expr: Expr, values: Floats) -> Floats:
        assert self.probe
        return np.broadcast_to(evaluate(expr, {self.probe.var.name: values}), values.shape)

    @cached_property
    def _cells(self) -> Floats:
        assert self.probe
        return evaluate(self.lowering.as_recorded(tree.Name(self.node.span, self.probe.name), self.dim))

    def _response(self, values: Floats) -> Floats:
        assert self.probe
        return self._at(self.probe.lower(self.name, self.dim), values)

    @cached_property
    def _outward(self) -> int:
        """The way in which the probed column moves as the true value goes further beyond its limit."""
        cells = np.where(np.isnan(self._cells), 1, self._cells)
        step = np.maximum(np.abs(cells), 1e-100) / 2
        return -self.side if (self._response(cells + step) < self._response(cells - step)).any() else self.side

    @cached_property
    def _test(self) -> Expr:
        """The condition, with each `==` as the ceiling or floor that the other rows show it to be."""
        assert self.probe
        test, cells = self.probe.lower(self.node, self.dim), self._cells

        def with_(atom: Expr, other: Expr) -> Expr:
            return transform([test], lambda node: other if node is atom else node)[0]

        for atom in _applying(test, ("eq", "ne")):
            if any(_applying(part, TESTS) for part in atom.children):
                continue  # it compares truths, as in `top == 1`
            gap = atom.children[0] - atom.children[1]
            decides = self.needed & (self._at(with_(atom, ONE), cells) != self._at(with_(atom, ZERO), cells))
            signs = set(np.sign(self._at(gap, cells)[decides]).tolist()) & {-1, 1}
            start = np.nan_to_num(cells, nan=1)
            rises = not (
                self._at(gap, start + self._outward * np.abs(start) / 2 + self._outward) < self._at(gap, start)
            ).any()
            reached = call("ge" if (signs == {-1} if len(signs) == 1 else rises) else "le", *atom.children)
            test = with_(atom, reached if atom.function == "eq" else call("not", reached))
        return test

    @cached_property
    def _has_status(self) -> bool:
        """Whether other data must agree too, as in `status == 0 and t > 0`."""
        joints = ("and", "if_else", "mul", "min", *(["or"] if _applying(self._test, ["not"]) else []))
        return any(
            any(not part.vars for part in node.children) and any(_applying(part, TESTS) for part in node.children)
            for node in _applying(self._test, joints)
        )

    def _edges(self, values: Floats, rows: Bools) -> tuple[Floats, Bools]:
        """Going in from values that meet the condition, the last that does, or NaN; and where it fails going out."""
        assert self.probe
        name, outward, link = self.probe.var.name, self._outward, self.line.target.link
        sides = [part for node in _applying(self._test, COMPARISONS) for part in node.children if part.vars]
        tape, support = Tape([self._test, *sides]), (self.family.support if link is IDENTITY else link.domain).range
        was_defined = [~np.isnan(part) for part in tape({name: values})[1:]]

        def fails(tried: Floats) -> Bools:
            test, *parts = tape({name: tried})
            lost = [np.isnan(part) & was for part, was in zip(parts, was_defined, strict=True)]
            return np.asarray(rows & (test == 0) & ~np.any(lost, axis=0))

        size = np.abs(np.where(values == 0, np.nanmax(np.abs(values), initial=0) or 1, values))
        outside, wrong_way = np.full(len(values), np.nan), np.zeros(len(values), bool)
        for step in STEPS:
            beyond, within = values + outward * step * size, values - outward * step * size
            if self.family.discrete and self._is_own:
                beyond = outward * np.ceil(outward * beyond)
            is_possible = not self._is_own or (beyond > support.low) & (beyond < support.high)
            wrong_way |= fails(beyond) & is_possible
            outside = np.where(np.isnan(outside) & fails(within), within, outside)
        low, high = (outward * np.nan_to_num(end) for end in (np.where(np.isnan(outside), values, outside), values))
        found = first_where(lambda tried: tape({name: outward * tried})[0] == 1, low, high)
        return np.where(np.isnan(outside), np.nan, outward * found), wrong_way

    def _limits_at(self, edges: Floats) -> Floats:
        """On the response's scale: the true value is above the limit, or is at most the limit."""
        distinct, back = np.unique(edges, return_inverse=True)
        tidy = np.array([float(f"{edge:.14g}") if abs(edge) > 1e-300 else edge * 0 for edge in distinct])[back]
        limits = self._response(tidy)
        if not self.family.discrete:
            return limits
        limits = nearest_whole(limits)
        is_included = self._at(self._test, limits if self._is_own else tidy) == 1
        return np.asarray(np.floor(limits) - ((limits % 1 == 0) & (is_included == (self.side is Censored.ABOVE))))

    @property
    def _is_own(self) -> bool:
        return self.probe is not None and self.probe.name == self.name.text

    @cached_property
    def _own_limits(self) -> Floats:
        """Where the condition itself sets the limit of a censored element. NaN where it is only a status."""
        if self.probe is None:
            return np.full(self.dim.size, np.nan)
        edges, wrong_way = self._edges(self._cells, self.holds)
        if wrong_way.any():
            raise self._wrong_way()
        limits, above = self._limits_at(edges), self.side is Censored.ABOVE
        nearest = limits + (above and self.family.discrete)
        apart = ~np.isnan(limits) & ~np.isclose(nearest, self.recorded, rtol=1e-7, atol=0)
        if self._has_status and not self.family.discrete:
            return np.where(apart, np.nan, limits)
        if apart.any() and (self._has_status or not above):
            at, words = int(apart.argmax()), "at least" if above else "at most"
            cause = (
                f"{self.name.text} is {self.recorded[at]:.12g}, so {self.key}={unparse(self.node)} could mean that the "
                f"true value is {words} that, or {words} {nearest[at]:.12g}"
            )
            fix = "record the limit itself in each censored cell, and mark those rows by it or by a status column"
            raise fail_at(self.lowering, self.dim, at, self.node, cause, fix)
        return limits

    def _wrong_way(self) -> HdslError:
        kind, other = ("larger", "censored_below") if self.side is Censored.ABOVE else ("smaller", "censored")
        cause = f"{self.key}= is for true values that may be {kind}, but {unparse(self.node)} fails for {kind} ones"
        fix = f"give a {'floor' if self.side is Censored.ABOVE else 'ceiling'} as {other}=; a line may have one of each"
        return SpecError(cause, self.node.span, fix)

    @property
    def is_status(self) -> Bools:
        """The censored elements whose limit is their recorded value."""
        return self.holds & np.isnan(self._own_limits)

    @property
    def limits(self) -> Floats:
        return np.where(np.isnan(self._own_limits), self.recorded, self._own_limits)

    def applied_to(self, drawn: Floats) -> tuple[Bools, Floats, Floats]:
        """Which new true values are censored, and for those what is recorded and what the limit is."""
        beyond = drawn > self.limits if self.side is Censored.ABOVE else drawn <= self.limits
        if not self._is_own or (self._has_status and self.is_status.any()):
            return self.holds & beyond, self.recorded, self.limits
        edges, wrong_way = self._edges(drawn, self._at(self._test, drawn) == 1)
        if wrong_way.any():
            raise self._wrong_way()
        limits, is_cut = self._limits_at(edges), ~np.isnan(edges)
        cells = limits + (self.side is Censored.ABOVE) if self.family.discrete else edges
        cells, limits = (np.where(is_cut, part, self.recorded) for part in (cells, limits))
        return is_cut | (self.is_status & beyond), cells, limits


def _applying(expr: Expr, functions: Container[str]) -> list[Apply]:
    """The parts of an expression that apply one of these functions to the probed column."""
    return [node for node in walk([expr]) if isinstance(node, Apply) and node.vars and node.function in functions]


def conditions_of(lowering: Lowering, line: Stochastic, value: Expr, needed: Bools) -> list[Condition]:
    return [Condition(lowering, line, key, value, needed) for key in SIDES if key in line.distribution.options]


def limits_of(lowering: Lowering, line: Stochastic, value: Expr, needed: Bools) -> Limits:
    if replaced := lowering.replaced.get(line.target.name):
        return replaced.limits._replace(sides=replaced.limits.sides * needed)
    sides, limits = np.zeros(len(needed), np.intp), evaluate(value)
    for condition in conditions_of(lowering, line, value, needed & ~np.isnan(limits)):
        if (both := condition.holds & (sides != 0)).any():
            cause, fix = "censored= and censored_below= both hold", "change the conditions so that at most one does"
            raise fail_at(lowering, value.dim, int(both.argmax()), condition.node, cause, fix)
        sides[condition.holds], limits = condition.side, np.where(condition.holds, condition.limits, limits)
    return Limits(sides, limits)


def as_observed(conditions: list[Condition], true: Floats) -> Replacement:
    """What would be recorded of these true values."""
    sides, values, limits = np.zeros(len(true), np.intp), true.copy(), true.copy()
    for condition in conditions:
        rows, cells, own = condition.applied_to(true)
        sides[rows], values[rows], limits[rows] = condition.side, cells[rows], own[rows]
    return Replacement(values, Limits(sides, limits))
