"""The columns that a response depends on, and whether each is a factor or a number."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hdsl.arrays import Floats
from hdsl.binding import axes, text
from hdsl.binding.bound import Binding
from hdsl.binding.scope import Frame, Scope
from hdsl.errors import DataError, UsageError, did_you_mean, some_of
from hdsl.expr.functions import COMPARISONS
from hdsl.semantics import Stochastic
from hdsl.semantics.expressions import DATE_PARTS, is_aggregate, is_lag, keys_of
from hdsl.semantics.formulas import calls
from hdsl.syntax import tree
from hdsl.tables import Labels, clean_label, dates, labels_of_numbers, names_among
from hdsl.tables.spelling import folded, standard, text_of


def parts_of(scope: Scope, *roots: tree.Node) -> Iterator[tree.Node]:
    """All that moves with a row's cells, in reading order: through definitions, and the lines of group effects.

    That leaves out what the fit froze, the times of a lag, and the lines of other responses.
    """
    pending, seen = list(reversed(roots)), set()
    while pending:
        yield (node := pending.pop())
        below: Sequence[tree.Node] = node.children
        if isinstance(node, tree.Call) and is_aggregate(node):
            below = keys_of(node)
        elif is_lag(node):
            below = [node.args[0], *filter(None, [node.named.get("first")])]
        elif isinstance(node, tree.Name) and node.text not in seen:
            seen.add(node.text)
            if line := scope.unknowns.get(node.text):
                below = (*line.target.keys, line.inputs)
            elif definition := scope.spec.definitions.get(node.text):
                below = (*definition.target.keys, definition.right)
            else:
                below = [key for frame in scope.holders(node.text) for key in frame.by]
        pending += reversed(below)


def names_read(scope: Scope, *roots: tree.Node) -> list[str]:
    return list(dict.fromkeys(part.text for part in parts_of(scope, *roots) if isinstance(part, tree.Name)))


@dataclass(frozen=True)
class Value:
    """What a column is set to."""

    label: str
    number: float | None
    is_new: bool = False  # a level of a grouping that the fit never saw


@dataclass(frozen=True, eq=False)
class Predictor:
    """A column, of a table or derived from one, under the spec's name for it."""

    binding: Binding
    name: str
    parts: tuple[tree.Node, ...]  # of the lines that read it

    @cached_property
    def key(self) -> tree.Name:
        return self.binding.grouping(self.name)

    @cached_property
    def frames(self) -> list[Frame]:
        scope = self.binding.scope
        if self.name in scope.spec.definitions:
            return [frame for frame in scope.frames if scope.belongs_to(frame, [self.key])]
        return scope.holders(self.name)

    @cached_property
    def numbers(self) -> Floats | None:
        """Its fitted cells, in every table that has it. None if they are words."""
        lowering = self.binding._lowering
        if text.is_text(lowering, self.key):
            return None
        try:
            return np.concatenate([text.known_values(lowering, self.key, frame) for frame in self.frames])
        except DataError:
            return None

    @cached_property
    def _labels(self) -> list[Labels]:
        return [found for frame in self.frames if (found := self.binding._lowering.labels(self.key, frame))]

    @cached_property
    def _orderings(self) -> list[tree.Node]:
        return [part for part in self.parts if calls(part, "ordered") and part.children[0] == self.key]

    @cached_property
    def labels(self) -> tuple[str, ...]:
        shared = (d.members for d in self.binding.spec.definitions.values() if self.key in d.members)
        others = [self.binding._lowering.labels(m, frame) for own in shared for m in own for frame in self.frames]
        others += [self.binding._lowering.labels(node, frame) for node in self._orderings for frame in self.frames]
        return names_among([*filter(None, others), *self._labels])

    @property
    def order(self) -> tuple[str, ...]:
        """Its labels, if the spec gives their order."""
        return self.labels if self._orderings else ()

    @cached_property
    def indexed(self) -> list[Stochastic]:
        """The lines of the effects that have a value for each of its levels."""
        read, members = {p.text for p in self.parts if isinstance(p, tree.Name)}, self.binding.levels.members
        lines = (line for name, line in self.binding.scope.unknowns.items() if name in read)
        return [line for line in lines if any(self.key in members(key) for key in line.target.keys)]

    @cached_property
    def _comparisons(self) -> list[tree.Operation]:
        found = (p for p in self.parts if isinstance(p, tree.Operation) and p.operator in ("eq", "ne", "in"))
        return [comparison for comparison in found if self.key in comparison.operands]

    @property
    def _is_smooth(self) -> bool:
        """Whether all of those are curves along it, so that it is still a number."""
        spec = self.binding.spec
        curves = (
            (own := line.distribution.structure) and not (own.steps or own.file) and self.key in line.along
            for line in self.indexed
        )
        return all(curves) and not any(self.key in line.target.keys for line in spec.definitions.values())

    @cached_property
    def is_factor(self) -> bool:
        if self.numbers is None or (self.indexed and not self._is_smooth) or self.binding.factor_levels(self.name):
            return True
        by = [key for p in self.parts if isinstance(p, tree.Call) and is_aggregate(p) for key in keys_of(p)]
        if self.key in (*by, *(key for frame in self.binding.scope.frames for key in frame.by)):
            return True
        only_compared = len(self._comparisons) == sum(part == self.key for part in self.parts)
        is_truth = np.isin(self.numbers[~np.isnan(self.numbers)], (0, 1)).all() and not {*self.labels} <= {"0", "1"}
        return only_compared or bool(is_truth)

    @property
    def has_levels(self) -> bool:
        """Whether it is a factor, or a number with only two values."""
        return self.is_factor or (
            self.numbers is not None and len(np.unique(self.numbers[~np.isnan(self.numbers)])) == 2
        )

    @property
    def reference(self) -> str:
        """The level that the spec names with ref=; or else the first that no comparison picks out."""
        lowering = self.binding._lowering
        ordered = [name for name, line in self.binding.spec.definitions.items() if line.right in self._orderings]
        for coded in filter(None, map(self.binding.factor_levels, [self.name, *ordered])):
            return coded[0]
        for node in filter(None, (line.distribution.options.get("ref") for line in self.indexed)):
            if label := text.literal_label(lowering, node):
                return self.value(label).label
        picking = (node for node in self._comparisons if node.operator != "ne")
        sides = (part for node in picking for part in node.descendants())
        picked = {own for part in sides if (label := text.literal_label(lowering, part)) for own in _spellings(label)}
        return next((label for label in self.labels if label not in picked), self.labels[0])

    @property
    def steps(self) -> list[tree.Node]:
        """The comparisons and roundings through which a number is read, where the response may jump."""
        return [p for p in self.parts if is_step(p) and self.name in names_read(self.binding.scope, p)]

    @property
    def _is_date(self) -> bool:
        """Whether only its parts are read, so that any other date means something too."""
        uses = sum(part == self.key for part in self.parts)
        return uses == sum(calls(part, *DATE_PARTS) and part.children == (self.key,) for part in self.parts) > 0

    def value(self, given: object) -> Value:
        """A value as a caller gives it. Whether a new label is allowed is judged with the rows."""
        written = clean_label(text_of(given) or "")
        if not written:
            raise UsageError(f"{self.name} is given no value", fix=f"write {self.name}=VALUE")
        is_axis = self.name in self.binding.spec.axes
        if is_axis and (place := axes.label_of(self.binding._lowering, self.name, written, self.labels[0])):
            return Value(place, None if self.numbers is None else float(place), is_new=place not in self.labels)
        if self.has_levels and (known := [label for label in _spellings(written) if label in self.labels]):
            if self.numbers is None:
                return Value(known[0], None)
            rows = [own.codes == (own.names.index(known[0]) if known[0] in own.names else -2) for own in self._labels]
            return Value(known[0], float(self.numbers[np.concatenate(rows).argmax()]))
        try:
            number = float(written)
        except ValueError:
            number = np.nan
        if self.numbers is not None and np.isfinite(number):
            label = labels_of_numbers(np.array([number])).names[0]
            if not self.is_factor or label in self.labels:
                return Value(label, number)
        elif self.numbers is not None and not self.is_factor:
            fix = f"give a finite number, such as {np.nanmedian(self.numbers):g}"
            raise UsageError(f"{self.name} is a number, so it cannot be '{written}'", fix=fix)
        if self._is_date and any(dates.moment(written, day_first=way) for way in (True, False)):
            return Value(standard(written), None)
        if not self.indexed or not self.binding.scope.is_column(self.name):
            fix = did_you_mean(written, self.labels[:5000], f"use one of {some_of(self.labels)}")
            raise UsageError(f"the fit has no {self.name} '{written}'", fix=fix)
        return Value(written, None if self.numbers is None else number, is_new=True)


def _spellings(label: str) -> tuple[str, str]:
    return label, standard(label)


def is_step(node: tree.Node) -> bool:
    rounds = calls(node, "floor", "ceil", "round")
    return rounds or (isinstance(node, tree.Operation) and node.operator in (*COMPARISONS, "in"))


def predictors_of(binding: Binding, *roots: tree.Node) -> dict[str, Predictor]:
    """The columns that these expressions read, and the derived columns between, in reading order."""
    scope, parts = binding.scope, tuple(parts_of(binding.scope, *roots))

    def is_derived(name: str) -> bool:
        definition = scope.spec.definitions.get(name)
        if not definition or definition.is_levels or definition.target.keys or definition.formula:
            return False
        read = [part.text for part in scope.reach(definition.right) if isinstance(part, tree.Name)]
        return scope.unknowns.keys().isdisjoint(read) and bool(scope.columns_in(definition.right))

    names = names_read(scope, *roots)
    return {name: Predictor(binding, name, parts) for name in names if scope.is_column(name) or is_derived(name)}


def predictor_named(binding: Binding, name: str, lines: Sequence[Stochastic]) -> Predictor:
    """The column that a caller wants to change, for the responses of these lines."""
    scope, known = binding.scope, predictors_of(binding, *(line.inputs for line in lines))
    wanted, responses = clean_label(str(name)).strip("`"), " or ".join(line.target.name for line in lines)
    offer = f"it reads {some_of(list(known), 12)}" if known else "it reads no column"
    for line in lines:
        own = line.target.name
        if folded(wanted) in map(folded, names_read(scope, tree.Name(line.target.span, own))):
            cause = f"{wanted} is the response" if folded(wanted) == folded(own) else f"{wanted} defines the response"
            others = [other for other in known if folded(other) != folded(wanted)]
            fix = f"change a predictor: {some_of(others, 12)}" if others else "this model has no predictor to change"
            raise UsageError(f"{cause}, so it cannot be changed", line.target.span, fix)
    if found := [own for own in known if own == wanted] or [own for own in known if folded(own) == folded(wanted)]:
        return known[found[0]]
    if wanted in scope.unknowns:
        raise UsageError(f"'{wanted}' is an unknown, not a column", fix=f"{offer}; `hdsl ask` gives an unknown")
    if scope.holders(wanted):
        raise UsageError(f"the model of {responses} does not use the column '{wanted}'", fix=offer)
    raise UsageError(f"the model of {responses} has no column '{wanted}'", fix=did_you_mean(wanted, known, offer))
