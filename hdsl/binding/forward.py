"""Bind a spec in order to draw its responses: for new rows after a fit, or for a table simulated from the prior."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from hdsl.arrays import Array, Bools, Floats, Ints
from hdsl.binding import lags, observed
from hdsl.binding.base import Frozen, Limits, Replacement
from hdsl.binding.categories import response_levels
from hdsl.binding.censoring import Condition, as_observed, conditions_of, limits_of
from hdsl.binding.intervals import as_inspected, upper_node, with_intervals
from hdsl.binding.ordering import response_order
from hdsl.binding.scope import Frame, Scope
from hdsl.binding.sources import Tables
from hdsl.binding.text import find_label
from hdsl.binding.unknowns import Unknowns
from hdsl.distributions import Law
from hdsl.distributions.categorical import level_codes
from hdsl.errors import SpecError, UsageError, raise_together
from hdsl.expr import Const, Data, Dim, Expr, Index, Var, call, evaluate, range_of, take, total
from hdsl.ir import Censored, Response, prefixed, suffixed
from hdsl.semantics import Spec, Stochastic
from hdsl.semantics.expressions import is_aggregate
from hdsl.semantics.formulas import calls
from hdsl.structures import Effect, Site
from hdsl.syntax import tree, unparse
from hdsl.tables import clean_label, positions_among
from hdsl.tables.spelling import PLAIN_NUMBER


@dataclass(frozen=True, eq=False)
class DrawnCells:
    """The cells of a response that other lines read and that have to be drawn. `var` has a spare element at its end."""

    var: Var
    positions: Ints  # in the response
    column: Expr  # the response, with these cells filled from `var`


class Forward(Unknowns):
    """A response's missing cells are variables wherever a line reads them, through `lag` too.

    With no `fitted` model, all of its cells are. With one, an aggregate of unknowns is over that model's levels.
    """

    draws_lags = True

    def __init__(self, scope: Scope, frozen: Mapping[str, Frozen], fitted: Unknowns | None = None) -> None:
        super().__init__(scope, frozen)
        self.fitted = fitted
        self.spellings = {name: dict(labels) for name, labels in fitted.spellings.items()} if fitted else {}
        self.cells: dict[str, DrawnCells] = {}
        self.carried: dict[Var, tuple[Expr, Dim | None]] = {}  # variables that stand for values of the fitted model
        self._conditions: dict[str, list[Condition]] = {}

    @classmethod
    def of(cls, spec: Spec, tables: Tables, constants: Mapping[str, float]) -> Forward:
        """With no fit behind it."""
        scope = Scope(spec, tables.kept, constants, tables.relations)
        raise_together(scope.problems())
        return cls(scope, {})

    @property
    def fitted_structures(self) -> Mapping[str, tuple[Site, Effect]]:
        return self.fitted.structures if self.fitted else {}

    @property
    def notes(self) -> list[str]:
        """What the reader of a prediction has to know about the effects that have been read so far."""
        return [note for _, effect in self.structures.values() for note in effect.notes]

    def carry(self, fitted: Expr) -> Expr:
        return self._carry(fitted, fitted.dim, fitted.dim) if fitted.vars else fitted

    def is_new_row(self, frame: Frame, row: int) -> bool:
        return self.fitted is not None and row >= self.fitted.scope.frames[self.scope.frames.index(frame)].table.size

    def response(self, name: str, needed: Bools | None = None, unread: Collection[str] = ()) -> Response:
        """An observed line, with no terms. Only the `needed` elements must have their predictors.

        The arguments that are `unread` need none, and stand at 1 in the law.
        """
        line = self.scope.observed[name]
        args = {key: tree.Number(a.span, "1") if key in unread else a for key, a in line.distribution.args.items()}
        line = replace(line, distribution=replace(line.distribution, args=args))
        value, dim = observed.column_of(self, line)
        with self.working_on(tree.Name(line.target.span, f"the line for {name}")):
            law = observed.law_of(self, line, dim, np.zeros(dim.size, bool) if needed is None else needed)
        return Response(name, dim, value, law, line.target.link.inverse, ())

    def recorded(self, response: Response, drawn: Floats, wanted: Bools) -> Replacement:
        """The column as it would be recorded, under the line's censoring, if its `wanted` cells were these."""
        cells, line = evaluate(response.value), self.scope.observed[response.name]
        self._conditions[response.name] = conditions_of(self, line, response.value, wanted & ~np.isnan(cells))
        found = as_observed(self._conditions[response.name], np.where(wanted, drawn, np.nan))
        if upper_node(line):
            marked = limits_of(self, line, response.value, wanted)
            design, _ = with_intervals(self, line, response.law, response.dim, marked, wanted)
            found = as_inspected(design._replace(sides=design.sides * (marked.sides == 0)), found)
        found.values[~wanted] = cells[~wanted]
        return found

    def levels_of(self, name: str) -> tuple[str, ...]:
        """Those of a categorical response, or of an ordinal one that is text, in order; none for any other."""
        levels = response_levels(self, name)
        return levels.labels if levels else response_order(self, name)

    def labelled_column(self, name: str, frame: Frame, values: Floats) -> dict[str, Array]:
        """For such a response, its column with the labels of these positions."""
        if not (order := self.levels_of(name)):
            return {}
        if levels := response_levels(self, name):
            if all(map(PLAIN_NUMBER.fullmatch, order)):
                return {}
            values = (values[:, None] == level_codes(levels)) @ np.arange(1, levels.size + 1)
        definition = self.scope.spec.definitions.get(name)
        is_relabelled = definition and calls(definition.right, "ordered")
        source = getattr(definition.right.children[0], "text", name) if definition and is_relabelled else name
        return {frame.column(source) or name: np.array(["", *order], object)[np.nan_to_num(values).astype(np.intp)]}

    def interval_columns(self, name: str, frame: Frame, limits: Limits) -> dict[str, Floats]:
        """For a line with `up_to=`, both of its columns as a table would hold them."""
        if (node := upper_node(self.scope.observed[name])) is None:
            return {}
        left, right = frame.column(name), frame.column(node.text) if isinstance(node, tree.Name) else None
        if not (left and right) or self._conditions[name]:
            fix = "give both ends as plain columns, and leave a cell empty where there is no limit"
            raise SpecError("hdsl cannot tell how to write these intervals in a table", node.span, fix)
        sides, values, ends = limits
        ends = np.select([sides == Censored.BETWEEN, sides == Censored.ABOVE], [np.asarray(ends), np.nan], values)
        return {left: np.where(sides == Censored.BELOW, np.nan, values), right: ends}

    def mark_uncensored(self, name: str, columns: dict[str, Array], frame: Frame, sides: Ints) -> None:
        """A row whose true value is now within its limit takes the status of a row that was not censored."""
        conditions = self._conditions[name]
        for condition in conditions:
            if (lifted := condition.is_status & (sides != condition.side)).any():
                read = [column for column in self.scope.columns_in(condition.node) if column != name]
                exact = condition.needed & ~np.any([other.holds for other in conditions], axis=0)
                if len(read) != 1 or not exact.any():
                    fix = "use one column of statuses, with at least one row that is not censored"
                    raise SpecError("hdsl cannot tell how to mark a row as not censored", condition.node.span, fix)
                status = frame.column(read[0]) or read[0]
                columns[status] = np.where(lifted, columns[status][exact.argmax()], columns[status])

    def fixed_values(self, fixed: Mapping[str, float]) -> dict[str, Floats]:
        """For each unknown that is set, its values on the scale of its left side, with NaN where one is not."""
        declared, found = {unknown.name: unknown for unknown in self.declared}, dict[str, Floats]()
        for setting, value in sorted(fixed.items(), key=lambda item: "[" in item[0]):
            name, bracket, label = setting.partition("[")
            line = self.scope.spec.stochastics[name]
            target = next(target for target in line.targets if target.name == name)
            if not isinstance(value, int | float | np.number):
                raise UsageError(f"'{setting}' can only be set to a number, not {value!r}", fix=f"write {setting}=5")
            own = prefixed(target.link.prefix, name) if target.link.prefix else name
            left = target.link.forward(Const(value))
            if line.distribution.name == "LKJ" and suffixed(name, "half_1_3") not in declared:
                own, left, bracket = suffixed(name, "half_1_2"), (left + 1) / 2, ""
            if own not in declared:
                cause = f"'{name}' is a response, is new, or has levels that constrain one another, so it cannot be set"
                raise UsageError(cause, fix="set the unknowns that it is drawn from")
            unknown, number = declared[own], evaluate(left)
            inside = target.link.domain.holds(np.asarray(value, float)) and unknown.law.family.support.holds(number)
            if not (inside and unknown.var.low <= number <= unknown.var.high):
                raise UsageError(
                    f"{setting} cannot be {value:g} under its prior", line.right.span, "choose another value"
                )
            values = found.setdefault(own, np.full((1, unknown.size), np.nan))
            labels, label = unknown.dim.labels if unknown.dim else (), clean_label(label.removesuffix("]").strip('"'))
            values[0, find_label(label, labels, name, line.right) if bracket else slice(None)] = number
        return found

    def completed(self, name: str) -> Expr | None:
        if name in self.scope.observed and name not in self.cells:
            line = self.scope.observed[name]
            value, dim = observed.column_of(self, line)
            drawn = np.isnan(evaluate(value)) | (self.fitted is None)
            own, family = Dim(f"{name}_cell", int(drawn.sum()) + 1), line.distribution.family
            var = Var(suffixed(name, "cells"), own, discrete=bool(family and family.discrete))
            slots = Index("cell", np.where(drawn, np.cumsum(drawn) - 1, own.size - 1), dim, own)
            recorded = Data(name, np.where(drawn, 0, evaluate(value)), dim)
            column = call("if_else", Data(f"{name}_is_drawn", drawn, dim), take(var, slots), recorded)
            self.cells[name] = DrawnCells(var, np.flatnonzero(drawn), column)
        return self.cells[name].column if name in self.cells else None

    def _call(self, node: tree.Call, context: Dim | None) -> Expr:
        if self.fitted and is_aggregate(node):
            own, fitted_dim = self.grain(node), self.fitted.grain(node)
            if (value := self.fitted.as_recorded(node, fitted_dim)).vars:
                return self.spread(self._carry(value, fitted_dim, own), own, context, node)
        return super()._call(node, context)

    def _is_state(self, lag: tree.Call) -> bool:
        names = (part.text for part in self.scope.reach(lag.args[0]) if isinstance(part, tree.Name))
        is_drawn = self.draws_lags and not self._recorded and not self.scope.observed.keys().isdisjoint(names)
        return super()._is_state(lag) or (is_drawn and bool(self.scope.frame_of(self.grain(lag))))

    def _steps(self, lag: tree.Call, dim: Dim) -> lags.Steps:
        steps = super()._steps(lag, dim)
        if self.fitted and "first" in lag.named and (fitted := self.fitted.grain(lag)) and fitted.size < dim.size:
            is_new = (
                np.arange(dim.size) >= fitted.size if dim.is_rows else positions_among(dim.labels, fitted.labels) < 0
            )
            if (early := is_new & steps.series.up_to(~is_new) & (steps.series.depths == 0)).any():
                cause = f"this comes before the start of its series, where {unparse(lag)} takes over"
                raise lags.fail(
                    self, lag, dim, int(early.argmax()), cause, "predict only from the first fitted time on"
                )
        return steps

    def _summing_to_zero(self, line: Stochastic, dim: Dim, law: Law) -> Expr:
        if self.fitted is None:
            return super()._summing_to_zero(line, dim, law)
        # The fitted levels keep their values, and a new one is measured from the same centre.
        name = suffixed(line.target.name, "raw")
        raw = next(unknown.var for unknown in self.fitted.declared if unknown.name == name)
        assert raw.dim
        return self.declare(line, name, dim, law) - self._carry(total(raw, raw.dim) / raw.dim.count, None, None)

    def _carry(self, value: Expr, fitted_dim: Dim | None, dim: Dim | None) -> Var:
        var = Var(suffixed("fitted", str(len(self.carried))), dim, *range_of(value))
        self.carried[var] = value, fitted_dim
        return var
