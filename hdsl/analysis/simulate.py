"""Tables drawn from the model: from its prior, or from fixed values of some unknowns."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from hdsl.analysis.projection import Projection
from hdsl.analysis.tabulate import columns_of, grouping_names, whole_if_possible
from hdsl.arrays import Array, Bools, Floats, Ints
from hdsl.binding import Frozen, Tables
from hdsl.binding.censoring import Condition, as_observed, conditions_of
from hdsl.binding.forward import Forward
from hdsl.binding.lowering import Lowering, Replacement
from hdsl.binding.scope import Frame, Scope
from hdsl.binding.text import find_label
from hdsl.errors import DataError, SpecError, UsageError, raise_together
from hdsl.expr import Const, evaluate
from hdsl.ir import Response, prefixed, suffixed
from hdsl.ir.domains import Ordered
from hdsl.results import Grid
from hdsl.results.summary import element_names
from hdsl.semantics import Spec
from hdsl.semantics.spec import names_in
from hdsl.syntax import tree
from hdsl.tables import clean_label, read_table

MOST_ROWS = 10**7


@dataclass(frozen=True, eq=False)
class Simulation:
    """One draw of every unknown and of every response."""

    projection: Projection
    responses: Mapping[str, Replacement]
    conditions: Mapping[str, list[Condition]]

    @property
    def frozen(self) -> Mapping[str, Frozen]:
        return self.projection.forward.frozen

    def truth(self) -> Grid:
        """The unknowns' values, named as in a fit's summary."""
        forward, parts = self.projection.forward, []
        for name, line in forward.scope.unknowns.items():
            if not line.new:
                expr, dim = forward.unknown(tree.Name(line.target.span, name))
                parts.append(
                    Grid({"name": element_names(name, dim), "value": self.projection.evaluate(expr, dim)[0, 0]})
                )
        return Grid.stacked(parts)

    def tables(self, keep: Collection[str] = ()) -> dict[int, Grid]:
        """Each table that holds a response, by the position of its `data` line."""
        scope = self.projection.forward.scope
        found: dict[int, dict[str, Array]] = {}
        for name, (values, limits) in self.responses.items():
            line = scope.observed[name]
            if (frame := scope.frame_of(self.projection.responses[name].dim)) is None:
                raise SpecError(f"{name} is not a column, so no table can hold it", line.target.span, "make it one")
            if (number := scope.frames.index(frame)) not in found:
                found[number] = columns_of(frame.table, scope.spec, keep)
            _mark_uncensored(found[number], frame, self.conditions[name], limits.sides)
            found[number][frame.column(name) or name] = whole_if_possible(values)
        return {number: Grid(columns, keyed=False) for number, columns in sorted(found.items())}


def _mark_uncensored(columns: dict[str, Array], frame: Frame, conditions: list[Condition], sides: Ints) -> None:
    """A row whose true value is now within its limit takes the status of a row that was not censored."""
    for condition in conditions:
        if (lifted := condition.is_status & (sides != condition.side)).any():
            read = [name for name in condition.lowering.scope.columns_in(condition.node) if name != condition.name.text]
            exact = condition.needed & ~np.any([other.holds for other in conditions], axis=0)
            if len(read) != 1 or not exact.any():
                fix = "use one column of statuses, with at least one row that is not censored"
                raise SpecError("hdsl cannot tell how to mark a row as not censored", condition.node.span, fix)
            status = frame.column(read[0]) or read[0]
            columns[status] = np.where(lifted, columns[status][exact.argmax()], columns[status])


def split_settings(spec: Spec, settings: Mapping[str, float]) -> tuple[dict[str, float], dict[str, float]]:
    """The overrides of constants, and the values of unknowns."""
    fixed = {name: value for name, value in settings.items() if name.partition("[")[0] in spec.stochastics}
    return {name: value for name, value in settings.items() if name not in fixed}, fixed


def blank_table(spec: Spec, rows: int) -> dict[str, Floats]:
    """Empty columns for the lines that no other line reads."""
    if not isinstance(rows, int | np.integer) or not 1 <= rows <= MOST_ROWS:
        raise UsageError(f"there cannot be {rows!r} rows", fix=f"give a whole number from 1 to {MOST_ROWS:,}")
    lines = {name: line for name, line in spec.stochastics.items() if not line.new}
    rights = [line.inputs for line in lines.values()] + [line.right for line in spec.definitions.values()]
    read = {name.text for right in rights for name in names_in(right)}
    return {name: np.full(rows, np.nan) for name in lines if name not in read}


def with_responses(spec: Spec, tables: Tables, constants: Mapping[str, float]) -> Tables:
    """The tables, with an empty column for each line that can only be a response and has none."""
    scope, kept = Scope(spec, tables.kept, constants), list(tables.kept)
    for name, line in scope.unknowns.items():
        read = scope.ancestors([other for other in spec.stochastics.values() if not other.new and other is not line])
        columns = scope.columns_in(line.right)
        if not (line.new or line.target.keys) and line.distribution.family and (columns or name not in read):
            rows = Lowering(scope, {}).rows_holding(tuple(tree.Name(line.target.span, column) for column in columns))
            number = [frame.rows for frame in scope.frames].index(rows)
            kept[number] = kept[number].extended(read_table({name: [np.nan]}, [name])).keep(np.arange(rows.size))
    return Tables(tuple(kept), tables.rows_read)


def simulate(
    spec: Spec,
    tables: Tables,
    constants: Mapping[str, float],
    fixed: Mapping[str, float],
    rng: np.random.Generator,
    *,
    keep_gaps: bool = False,
) -> Simulation:
    """With `keep_gaps`, a response that is missing stays missing, unless all of its column is."""
    scope = Scope(spec, tables.kept, constants)
    raise_together(scope.problems())
    for name in grouping_names(spec) & scope.observed.keys():
        cause = f"'{name}' is both a response and a grouping, so its levels would change with each simulation"
        raise SpecError(cause, scope.observed[name].target.span, "use it as a number, or remove its line")
    forward = Forward(scope, {})
    projection = Projection(forward, list(scope.observed), 1, rng)
    given, wanted = {}, {}
    for name, response in projection.responses.items():
        recorded, given[name] = evaluate(response.value), projection.without_predecessor(name)
        wanted[name] = ~given[name] & (~np.isnan(recorded) | np.isnan(recorded).all() | (not keep_gaps))
        forward.response(name, wanted[name])
        projection.settle(name, np.flatnonzero(given[name]), recorded[given[name]])
    known = _fixed_values(forward, fixed)
    for unknown in forward.declared:
        projection.draw_unknown(unknown, known.get(unknown.name))
        if isinstance(unknown.joint, Ordered) and (np.diff(projection.values[unknown.name]) <= 0).any():
            raise UsageError(f"the values of {unknown.name} must rise", fix="set each cut point above the one before")
    projection.draw_cells()
    responses, conditions = {}, {}
    for name, response in projection.responses.items():
        drawn, recorded = projection.draws_of(name, np.arange(response.dim.size))[0], evaluate(response.value)
        _require_finite(forward, response, wanted[name] & ~np.isfinite(drawn))
        present = wanted[name] & ~np.isnan(recorded)
        conditions[name] = conditions_of(forward, scope.observed[name], response.value, present)
        responses[name] = as_observed(conditions[name], np.where(wanted[name], drawn, np.nan))
        responses[name].values[~wanted[name]] = recorded[~wanted[name]]
    return Simulation(projection, responses, conditions)


def _require_finite(forward: Forward, response: Response, bad: Bools) -> None:
    if bad.any():
        frame, fix = forward.scope.frame_of(response.dim), "tighten the priors, or fix some unknowns with --set"
        if forward.lags(response.name):
            fix = f"give each series its first value of {response.name}; if the values explode, {fix}"
        place = frame.table.place(int(bad.argmax())) if frame else None
        raise DataError(f"the simulated {response.name} is not a finite number", place, fix)


def _fixed_values(forward: Forward, fixed: Mapping[str, float]) -> dict[str, Floats]:
    """For each unknown that is set, its values on the scale of its left side, with NaN where one is not."""
    declared, found = {unknown.name: unknown for unknown in forward.declared}, dict[str, Floats]()
    for setting, value in sorted(fixed.items(), key=lambda item: "[" in item[0]):
        name, bracket, label = setting.partition("[")
        line = forward.scope.spec.stochastics[name]
        target = next(target for target in line.targets if target.name == name)
        if not isinstance(value, int | float | np.number):
            raise UsageError(f"'{setting}' can only be set to a number, not {value!r}", fix=f"write {setting}=5")
        own, left = (
            prefixed(target.link.prefix, name) if target.link.prefix else name,
            target.link.forward(Const(value)),
        )
        if line.distribution.name == "LKJ" and suffixed(name, "half_1_3") not in declared:
            own, left, bracket = suffixed(name, "half_1_2"), (left + 1) / 2, ""
        if own not in declared:
            cause = f"'{name}' is a response, is new, or has levels that constrain one another, so it cannot be set"
            raise UsageError(cause, fix="set the unknowns that it is drawn from")
        unknown, number = declared[own], evaluate(left)
        inside = target.link.domain.holds(np.asarray(value, float)) and unknown.law.family.support.holds(number)
        if not (inside and unknown.var.low <= number <= unknown.var.high):
            raise UsageError(f"{setting} cannot be {value:g} under its prior", line.right.span, "choose another value")
        values = found.setdefault(own, np.full((1, unknown.size), np.nan))
        labels, label = unknown.dim.labels if unknown.dim else (), clean_label(label.removesuffix("]").strip('"'))
        values[0, find_label(label, labels, name, line.right) if bracket else slice(None)] = number
    return found
