"""A fitted model bound again with some columns changed in every row, so that all that is made from them follows."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import product
from typing import Any

import numpy as np

from hdsl.arrays import Floats, Ints
from hdsl.binding import lags, text
from hdsl.binding.bound import Binding
from hdsl.binding.forward import Forward
from hdsl.binding.levels import Keys, Levels
from hdsl.binding.new_rows import read_rows, with_rows
from hdsl.binding.places import cell_of
from hdsl.binding.predictors import Value, is_step, names_read
from hdsl.binding.scope import Frame
from hdsl.distributions import Law
from hdsl.errors import DataError, UsageError
from hdsl.expr import Data, Dim, Expr, Var, evaluate
from hdsl.ir import Unknown
from hdsl.ir.domains import Domain
from hdsl.semantics import Stochastic
from hdsl.semantics.expressions import is_aggregate
from hdsl.syntax import tree
from hdsl.tables import Labels, Table, labels_of_numbers, recode
from hdsl.tables.changed import ChangedTable, Column
from hdsl.tables.spelling import folded


@dataclass(frozen=True)
class Nudge:
    """A small step from each row's own number, for a slope."""

    size: float  # with its sign
    start: float | None = None  # in place of each row's own number

    def of(self, values: Floats) -> Floats:
        return (values if self.start is None else np.full(len(values), self.start)) + self.size


type Changes = Mapping[str, Value | Nudge]


class _SameLevels(Levels):
    """Rows may move between levels, but the levels stay those of the unchanged tables."""

    def __init__(self, scenario: Scenario) -> None:
        super().__init__(scenario.scope, scenario.labels, scenario._columns)
        self._unchanged = scenario.base.levels
        self.groupings = self._unchanged.groupings

    def dim(self, keys: Keys) -> Dim:
        return self._unchanged.dim(keys)


class Scenario(Forward):
    """Its expressions are over the variables and dims of `base`, so two scenarios can be compared draw by draw.

    A level keeps what belongs to it: when every row is moved to one county, each county still has its own soil.
    """

    judges_labels = False  # `base` has done so
    draws_lags = False

    def __init__(self, base: Forward, changes: Changes, whole: Scenario | None = None) -> None:
        """`whole` is the scenario of which this one has only some of the changes."""
        self.base, self.changes, self._whole = base, changes, whole
        scope = copy(base.scope)
        kept = {name: line for name, line in scope.spec.definitions.items() if name not in changes}
        scope.spec = replace(scope.spec, definitions=kept)  # a derived column that is set is read as a plain one
        scope.frames = [replace(frame, table=self._changed(frame)) for frame in scope.frames]
        super().__init__(scope, {}, base.fitted)
        self.frozen, self.declared, self._cholesky = base.frozen, base.declared, base._cholesky
        self.spellings = base.spellings
        self.levels = _SameLevels(self)
        self.moved: dict[str, Unknown] = {}  # the unknowns whose laws the changes reach, with those laws
        self._without = cache(self._fewer)

    def _changed(self, frame: Frame) -> Table:
        scope, columns = self.base.scope, {}
        for name, change in self.changes.items():
            key = self._key(name)
            derived = name in scope.spec.definitions and scope.belongs_to(frame, [key])
            header = name if derived else frame.column(name)
            if header is None or any(name in self._sources(by) for by in frame.by):
                continue
            if isinstance(change, Nudge):
                numbers: Floats | None = change.of(text.known_values(self.base, key, frame))
            else:
                numbers = None if change.number is None else np.full(frame.rows.size, change.number)
            columns[header] = Column(numbers, cache(partial(self._labels_after, key, frame, change)))
        return ChangedTable.of(frame.table, columns) if columns else frame.table

    def _key(self, name: str) -> tree.Name:
        return tree.Name(self.base.scope.spec.lines[0].span, name)

    def _labels_after(self, key: tree.Name, frame: Frame, change: Value | Nudge) -> Labels:
        before = self.base.labels(key, frame)
        assert before
        if isinstance(change, Nudge):
            return before
        names = before.names if change.label in before.names else (*before.names, change.label)
        return Labels(np.full(frame.rows.size, names.index(change.label)), names, before.order)

    def _sources(self, key: tree.Name) -> frozenset[str]:
        """The changed columns that a grouping is made from."""
        read = set(map(folded, self.base.scope.reads(key)))
        return frozenset(name for name in self.changes if folded(name) in read)

    def _fewer(self, names: frozenset[str]) -> Scenario:
        changes = {name: change for name, change in self.changes.items() if name not in names}
        return Scenario(self.base, changes, self._whole or self)

    @cached_property
    def _still(self) -> Scenario:
        """With no nudge. A step has no slope, so this is what comparisons and labels see."""
        changes: dict[str, Value | Nudge] = {}
        for name, change in self.changes.items():
            if isinstance(change, Value):
                changes[name] = change
            elif change.start is not None:
                changes[name] = Value(labels_of_numbers(np.array([change.start])).names[0], change.start)
        return Scenario(self.base, changes, self._whole or self)

    @cached_property
    def _nudged(self) -> bool:
        return any(isinstance(change, Nudge) for change in self.changes.values())

    def grain(self, node: tree.Node) -> Dim | None:
        return self.base.grain(node)

    def lower(self, node: tree.Node, context: Dim | None) -> Expr:
        held = frozenset().union(*map(self._sources, self.levels.keys(context)))
        if held or (self._nudged and is_step(node)):
            fewer = self._without(held) if held else self._still
            with fewer.reading(recorded=self._recorded), fewer.levels.pinning(self.levels.pinned):
                return fewer.lower(node, context)
        return super().lower(node, context)

    def _labels(self, node: tree.Node, frame: Frame) -> Labels | None:
        at = self.scope.frames.index(frame)
        if self._nudged:
            return self._still.labels(node, self._still.scope.frames[at])
        after = super()._labels(node, frame)
        if after is None or not isinstance(node, tree.Name) or not self._sources(node):
            return after
        before = self.base.labels(node, self.base.scope.frames[at]) or after
        names = tuple(dict.fromkeys([*before.names, *after.names]))
        return Labels(recode(after, names), names, before.order)

    def _call(self, node: tree.Call, context: Dim | None) -> Expr:
        if is_aggregate(node):
            own = self.grain(node)
            return self.spread(self.base.lower(node, own), own, context, node)
        return super()._call(node, context)

    def _lag(self, node: tree.Call, context: Dim | None) -> Expr:
        """An earlier error, such as `y - m`, stays as it was. With `y` as recorded, it would take back the change."""
        names = {part.text for part in self.base.scope.reach(node.args[0]) if isinstance(part, tree.Name)}
        responses = {name for name in self.scope.observed if not self.scope.is_predictor(name)}
        if names & responses and self.base.scope.reads_unknown(node.args[0]):
            return self.base.as_recorded(node, context)
        return super()._lag(node, context)

    def _steps(self, lag: tree.Call, dim: Dim) -> lags.Steps:
        """Each row keeps its predecessor, even if the times or the series are what is changed."""
        return self.base.states.steps(lag, dim)

    def completed(self, name: str) -> Expr | None:
        """Only the cells that the fit imputed are filled in."""
        assert self.fitted
        change = next((change for own, change in self.changes.items() if folded(own) == folded(name)), None)
        if name not in self.fitted.imputed or isinstance(change, Value) or (change and change.start is not None):
            return None
        fitted, column = self.fitted.completed(name), self.base.completed(name)
        assert fitted and fitted.dim and column and column.dim
        if column.dim.is_rows and column.dim.size > fitted.dim.size:  # a cell that a new row lacks stays missing
            is_fitted = np.arange(column.dim.size) < fitted.dim.size
            needs = ~is_fitted & np.isnan(evaluate(self.base.as_recorded(self._key(name), column.dim)))
            column = column + Data(name, np.where(needs, np.nan, 0), column.dim)
        if change is None and (sources := self._sources(self._key(name))):
            cause = f"{name} is made from {', '.join(sorted(sources))}, but its missing cells are imputed as they stand"
            raise UsageError(cause, fix=f"change {name} itself")
        return column + change.size if change else column

    def unknown(self, name: tree.Name) -> tuple[Expr, Dim | None]:
        if self._whole:
            return self._whole.unknown(name)
        found = self.base.unknown(name)
        if (line := self.scope.unknowns[name.text]).along:
            return line.target.link.inverse(self._with_structure(line)), found[1]
        return super().unknown(name) if self._reaches(line, line.inputs) else found

    def _with_structure(self, line: Stochastic) -> Expr:
        """The left side, which moves with its mean, and along its slope for a nudge."""
        site, effect = self.base.structures[line.target.name]
        value = effect.value
        for role in (role for role, node in line.distribution.args.items() if self._reaches(line, node)):
            if role != "mean":
                cause = f"the change reaches the {role} of {site.name}, but a fitted {line.distribution.title}"
                raise UsageError(f"{cause} cannot be moved with it", fix="change another column")
            value += self.lower(line.distribution.args[role], site.dim) - site.args[role]
        for axis, key in enumerate(line.along if self._nudged and not site.relation else ()):
            if (shift := self._shift(key, line.target.keys, site.dim)).any():
                if effect.slope is None:
                    cause = f"{site.name} has no slope along {key.text}, under its {line.distribution.name} prior"
                    raise UsageError(cause, line.right.span, "give two values with --from and --to")
                value += Data("shift", shift, site.dim) * effect.slope(axis)
        return value

    def _shift(self, key: tree.Name, keys: Keys, dim: Dim) -> Floats:
        """How far the nudge moves each level along an axis."""
        shift, still = np.zeros(dim.size), self._still
        for frame, unmoved in zip(self.scope.frames, still.scope.frames, strict=True):
            if self._sources(key) and self.scope.belongs_to(frame, keys):
                levels = still.levels.of(keys, frame.rows).values
                moved = text.known_values(self, key, frame) - text.known_values(still, key, unmoved)
                shift[levels[levels >= 0]] = moved[levels >= 0]
        return shift

    def _reaches(self, line: Stochastic, node: tree.Node) -> bool:
        read = set(map(folded, names_read(self.base.scope, node)))
        own = frozenset().union(*map(self._sources, line.target.keys))
        return bool(line.target.keys) and any(folded(name) in read for name in self.changes.keys() - own)

    def declare(self, line: Stochastic, name: str, dim: Dim | None, law: Law, joint: Domain | None = None) -> Expr:
        self.moved[name] = replace(next(own for own in self.declared if own.name == name), law=law)
        return self.moved[name].var

    def _carry(self, value: Expr, fitted_dim: Dim | None, dim: Dim | None) -> Var:
        return next(var for var, (carried, _) in self.base.carried.items() if carried is value)

    def unseen(self, names: Sequence[str], dim: Dim, rows: Ints) -> list[dict[str, str | None]]:
        """The cells of a row for each combination, or derived level, that `rows` are moved to and that `base` lacks."""
        frame, scope, found = self.scope.frame_of(dim), self.base.scope, []
        read = names_read(scope, *(scope.observed[name].inputs for name in names))
        for own in dict.fromkeys(line.target.keys for name in read if (line := scope.unknowns.get(name))):
            for keys in product(*map(self.levels.members, own)):
                is_plain = len(keys) == 1 and keys[0].text in self.changes
                if not frame or is_plain or not any(map(self._sources, keys)):
                    continue
                labels = [part for key in keys if (part := self.labels(key, frame))]
                if len(labels) < len(keys):
                    continue
                placed = np.all([part.codes[rows] >= 0 for part in labels], axis=0)
                lacking = rows[placed & (self.levels.index(keys, dim, self.levels.dim(own)).values[rows] < 0)]
                _, first = np.unique([part.codes[lacking] for part in labels], axis=1, return_index=True)
                columns = [name for key in keys for name in scope.columns_in(key)]
                found += [{name: self._cell(name, frame, row) for name in columns} for row in lacking[first]]
        return found

    def _cell(self, name: str, frame: Frame, row: int) -> str | None:
        labels = self.labels(self._key(name), frame)
        return labels.names[labels.codes[row]] if labels else None


def _places(binding: Binding, scenarios: Sequence[Changes]) -> dict[str, list[str]]:
    """What the scenarios set each axis to. It may be derived, or in a group-level table, so no row could add that.

    A surface is left to the rows, which add only the points that are needed.
    """
    lines, found = binding.scope.unknowns.values(), dict[str, list[str]]()
    for name, change in (item for changes in scenarios for item in changes.items()):
        if isinstance(change, Value) and name in binding.spec.axes:
            key = binding.grouping(name)
            if (own := [line for line in lines if key in line.target.keys]) and all(
                line.along == (key,) for line in own
            ):
                found.setdefault(name, []).append(change.label)
    return found


def bind_changes(
    binding: Binding,
    names: Sequence[str],
    dim: Dim,
    over: Table | None,
    scenarios: Sequence[Changes],
    rows: Ints,
    *,
    new_levels: bool,
) -> Forward:
    """The base of these scenarios: the fitted tables, then the rows of `over`, then a row for each unseen level."""
    frame, scope = binding.scope.frame_of(dim), binding.scope
    binding = replace(binding, places=_places(binding, scenarios))
    if frame is None:
        return binding.forward()
    base = with_rows(binding, frame, names, over, new_levels=new_levels) if over else binding.forward()
    own, further = base.scope.frames[scope.frames.index(frame)].rows, list[dict[str, Any]]()
    for changes in scenarios:
        values = {name: change for name, change in changes.items() if isinstance(change, Value)}
        if any(value.is_new for name, value in values.items() if name not in binding.places):
            further.append({name: value.label for name, value in values.items() if scope.is_column(name)})
        if values:
            further += Scenario(base, values).unseen(names, own, rows)
    if not further:
        return base
    columns = dict.fromkeys(name for row in further for name in row)
    cells = {name: [row.get(name) and cell_of(binding, name, row[name]) for row in further] for name in columns}
    try:
        more = read_rows(binding, frame, cells, {})
        base = with_rows(binding, frame, names, over.extended(more) if over else more, new_levels=new_levels)
    except DataError as error:  # these rows are in no file of the caller's
        raise UsageError(error.problems[0].cause, fix=error.problems[0].fix) from None
    try:
        for name in filter(scope.unknowns.get, names_read(scope, *(scope.observed[name].inputs for name in names))):
            base.unknown(binding.grouping(name))
    except DataError as error:
        raise UsageError(f"for a new level, {error.problems[0].cause}", fix="give that column too, with --at") from None
    return base
