"""What lowering keeps as it goes, and all that its parts for labels, subscripts and aggregates ask of it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from hdsl.arrays import Floats, Ints
from hdsl.binding.levels import Keys, Levels
from hdsl.binding.scope import Frame, Scope
from hdsl.errors import SpecError
from hdsl.expr import Dim, Expr, Var, evaluate
from hdsl.ir import Unknown
from hdsl.syntax import tree
from hdsl.tables import Labels


@dataclass(frozen=True)
class Frozen:
    """An aggregate of the fitted data: one value, or one for each label."""

    values: Floats
    labels: tuple[str, ...] | None = None


class Limits(NamedTuple):
    """For each element of a response: how it is `Censored`, and the value of its term on the column's scale."""

    sides: Ints
    values: Floats
    up_to: Floats | None = None  # read only where the true value lies between two limits


class Replacement(NamedTuple):
    """Values that stand in for an observed column's, as simulated data do."""

    values: Floats
    limits: Limits


class BaseLowering(ABC):
    judges_labels = False  # a filter sees every row, since it may be what removes the doubtful ones
    reads_model = False  # to a filter, a categorical response is a column like any other
    draws_lags = False  # otherwise a lag reads a response as it was recorded

    def __init__(self, scope: Scope, frozen: Mapping[str, Frozen]) -> None:
        self.scope, self.frozen = scope, dict(frozen)
        self.labels = cache(self._labels)
        self.levels = Levels(scope, self.labels, self._columns)
        self.replaced: Mapping[str, Replacement] = {}
        self.spellings: dict[str, dict[float, str]] = {}  # for each axis, the label of each place on it
        self.names: dict[Expr, str] = {}
        self.declared: list[Unknown] = []
        self.open: list[str] = []  # the names being worked out, innermost last
        self._recorded = False
        self._done: dict[tuple[object, ...], Expr] = {}
        self._grains: dict[str, Dim | None] = {}

    @abstractmethod
    def grain(self, node: tree.Node) -> Dim | None:
        """The coarsest dim over which an expression has one value for each element."""

    @abstractmethod
    def lower(self, node: tree.Node, context: Dim | None) -> Expr:
        """The expression's value for each element of `context`."""

    @abstractmethod
    def dim_of(self, keys: Keys) -> Dim | None:
        """What a left side with these brackets runs over."""

    @abstractmethod
    def _labels(self, node: tree.Node, frame: Frame) -> Labels | None: ...

    @abstractmethod
    def _columns(self, matrix: tree.Name) -> tuple[str, ...]: ...

    def completed(self, name: str) -> Expr | None:
        """A column with unknowns in its missing cells, if the model has them."""
        return None

    def counted(self, source: Expr, grain: Dim) -> Ints:
        """How many times an aggregate runs over each element."""
        return np.broadcast_to(bool(source.vars) or ~np.isnan(evaluate(source)), grain.size).astype(np.intp)

    @property
    def is_recorded(self) -> bool:
        return self._recorded

    @property
    def owner(self) -> str:
        return self.open[-1] if self.open else "a"

    @contextmanager
    def working_on(self, name: tree.Name) -> Iterator[None]:
        if name.text in self.open:
            cycle = " needs ".join([*self.open[self.open.index(name.text) :], name.text])
            raise SpecError(f"these form a cycle: {cycle}", name.span, "remove one of the links")
        self.open.append(name.text)
        try:
            yield
        finally:
            self.open.pop()

    @contextmanager
    def apart(self, *names: str) -> Iterator[None]:
        """With only these open. A loop of lags comes back to the names that led to it, and yet is no cycle."""
        before, self.open = self.open, list(names)
        try:
            yield
        finally:
            self.open = before

    def forget(self, *stand_ins: Var) -> None:
        """Drop all that was made from variables which only stood in for a value."""
        names = {var.name for var in stand_ins}
        self._done = {key: value for key, value in self._done.items() if value.vars.isdisjoint(names)}
        for value in [value for value in self.names if value.vars & names]:
            del self.names[value]

    @contextmanager
    def reading(self, *, recorded: bool) -> Iterator[None]:
        before, self._recorded = self._recorded, recorded
        try:
            yield
        finally:
            self._recorded = before

    def as_recorded(self, node: tree.Node, context: Dim | None) -> Expr:
        """As `lower`, but missing cells stay missing even where the model has unknowns for them."""
        with self.reading(recorded=True):
            return self.lower(node, context)

    def rows_holding(self, keys: Iterable[tree.Node]) -> Dim:
        """The rows of the first table that has all of these columns, or else that is joined to them."""
        columns = [column for key in keys for column in self.scope.columns_in(key)]
        frames = sorted(self.scope.frames, key=lambda frame: bool(frame.by))

        def held(frame: Frame) -> tuple[int, int]:
            offered = sum(self.scope.offers(frame, column) for column in columns)
            return offered, sum(bool(frame.column(column)) for column in columns)

        return max(frames, key=held).rows
