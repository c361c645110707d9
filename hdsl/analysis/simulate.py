"""Tables drawn from the model: from its prior, or from fixed values of some unknowns."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from hdsl.analysis.projection import Projection
from hdsl.analysis.tabulate import columns_of, grouping_names, whole_if_possible
from hdsl.arrays import Array, Bools, Floats
from hdsl.binding import Forward, Frozen, Replacement, Tables
from hdsl.errors import DataError, SpecError, UsageError
from hdsl.expr import evaluate
from hdsl.ir import Response
from hdsl.ir.domains import Ordered
from hdsl.results import Grid
from hdsl.results.choosing import element_names
from hdsl.semantics import Spec
from hdsl.semantics.spec import names_in
from hdsl.syntax import tree

MOST_ROWS = 10**7


@dataclass(frozen=True, eq=False)
class Simulation:
    """One draw of every unknown and of every response."""

    projection: Projection
    responses: Mapping[str, Replacement]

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
            written = self.projection.forward.interval_columns(name, frame, limits)
            self.projection.forward.mark_uncensored(name, found[number], frame, limits.sides)
            labelled = self.projection.forward.labelled_column(name, frame, values)
            written = written or ({} if labelled else {frame.column(name) or name: values})
            found[number] |= {column: whole_if_possible(cells) for column, cells in written.items()} | labelled
        return {number: Grid(columns, keyed=False) for number, columns in sorted(found.items())}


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
    forward = Forward.of(spec, tables, constants)
    scope = forward.scope
    categorical = {name for name, line in scope.observed.items() if line.distribution.is_categorical}
    for name in (grouping_names(spec) - (categorical - grouping_names(spec, members=False))) & scope.observed.keys():
        cause = f"'{name}' is both a response and a grouping, so its levels would change with each simulation"
        raise SpecError(cause, scope.observed[name].target.span, "use it as a number, or remove its line")
    for line in scope.observed.values():
        if weights := line.distribution.options.get("weights"):
            cause = "a simulated table has one value in each row, but weights= makes a row stand for several"
            raise SpecError(cause, weights.span, "simulate or calibrate without weights=, on a row for each value")
    projection = Projection(forward, list(scope.observed), 1, rng)
    given, wanted = {}, {}
    for name, response in projection.responses.items():
        recorded, given[name] = evaluate(response.value), projection.without_predecessor(name)
        wanted[name] = ~given[name] & (~np.isnan(recorded) | np.isnan(recorded).all() | (not keep_gaps))
        forward.response(name, wanted[name])
        projection.settle(name, np.flatnonzero(given[name]), recorded[given[name]])
    known = forward.fixed_values(fixed)
    for unknown in forward.declared:
        projection.draw_unknown(unknown, known.get(unknown.name))
        if (
            isinstance(unknown.joint, Ordered)
            and not np.diff(projection.values[unknown.name].reshape(unknown.joint.runs, -1)).all()
        ):
            raise UsageError(f"the values of {unknown.name} must rise", fix="set each one above the one before")
    projection.draw_cells()
    responses = {}
    for name, response in projection.responses.items():
        drawn = projection.draws_of(name, np.arange(response.dim.size))[0]
        _require_finite(forward, response, wanted[name] & ~np.isfinite(drawn))
        responses[name] = forward.recorded(response, drawn, wanted[name])
    return Simulation(projection, responses)


def _require_finite(forward: Forward, response: Response, bad: Bools) -> None:
    if bad.any():
        frame, fix = forward.scope.frame_of(response.dim), "tighten the priors, or fix some unknowns with --set"
        if forward.scope.lags(response.name):
            fix = f"give each series its first value of {response.name}; if the values explode, {fix}"
        place = frame.table.place(int(bad.argmax())) if frame else None
        raise DataError(f"the simulated {response.name} is not a finite number", place, fix)
