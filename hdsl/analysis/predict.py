"""Predictions for new rows, for the steps ahead, and for the responses that the fitted table lacks."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from hdsl.analysis.expectation import expected, unread_by_mean
from hdsl.analysis.labels import over_own_labels
from hdsl.analysis.projection import Projection
from hdsl.analysis.responses import chosen_responses, scored
from hdsl.analysis.tabulate import columns_of, with_categories
from hdsl.arrays import Floats, Ints
from hdsl.binding import Binding, Forward, bind_rows
from hdsl.diagnostics import spread
from hdsl.distributions.categorical import CATEGORICAL, chances_of, codes_of, is_numbered
from hdsl.errors import DataError, UsageError
from hdsl.expr import Dim, Expr, call, evaluate
from hdsl.results import Grid, ModelDraws
from hdsl.results.indexes import index_at, index_of, joined
from hdsl.results.summary import DEFAULT_INTERVAL, check_interval
from hdsl.simulation import Block, Reader, slices
from hdsl.simulation.reader import MOST_VALUES
from hdsl.syntax import unparse
from hdsl.tables import TableSource, positions_among

MOST_HELD = 1000  # new levels of one effect; more are drawn as they are read


@dataclass(frozen=True)
class Request:
    """What to predict. With neither `rows` nor `ahead`, the missing responses."""

    rows: TableSource | None = None
    ahead: int | None = None
    response: str | None = None
    new_levels: bool = False
    expected: bool = False  # the mean of a new observation, and not the observation itself
    reading: Mapping[str, Any] = field(default_factory=dict)  # how to read `rows`, where not as the fitted table was
    as_draws: bool = False  # otherwise a categorical response is given by its chances, which a summary can show


@dataclass(frozen=True, eq=False)
class Prediction:
    """The predictions are drawn as they are asked for, a few rows at a time. `rows` says what each is for."""

    rows: Grid
    _projection: Projection
    _targets: Mapping[str, Ints]
    _means: Mapping[str, Sequence[Expr]]  # one, or a chance for each category
    _must_exist: bool

    @property
    def notes(self) -> list[str]:
        return self._projection.forward.notes

    def summary(self, interval: float = DEFAULT_INTERVAL) -> Grid:
        parts = Grid.stacked([Grid(vars(spread(values[None], check_interval(interval)))) for values in self._runs()])
        described = {name + "_" * (name in parts.columns): cells for name, cells in self.rows.columns.items()}
        return Grid({**described, **parts.columns}, keyed=False, index=self.rows.index)

    def draws(self) -> Floats:
        """Shaped (draw, prediction). One draw's predictions share its unknowns, so they can be added up."""
        if (count := self._projection.shape[1]) * len(self.rows) > MOST_VALUES:
            cause = f"{count:,} draws of {len(self.rows):,} rows would take more than {MOST_VALUES * 8e-9:g} GB"
            raise UsageError(cause, fix="ask for summaries, or for fewer rows")
        return np.concatenate(list(self._runs()), axis=1)

    def _runs(self) -> Iterator[Floats]:
        projection = self._projection
        for name, positions in self._targets.items():
            response = projection.responses[name]
            each = len(self._means.get(name, [name]))
            for run in slices(len(positions), projection.shape[1] * each):
                if name in self._means:
                    undefined = projection.undefined(Block(response.law.exprs, response.dim, positions[run]))
                    means = [projection.reader.at(mean, response.dim, positions[run]) for mean in self._means[name]]
                    values = np.where(undefined[..., None], np.nan, np.stack(means, axis=2)).reshape(len(undefined), -1)
                else:
                    values = projection.draws_of(name, positions[run])
                frame = projection.forward.scope.frame_of(response.dim)
                if frame and self._must_exist and (shares := np.isnan(values).mean(axis=0)).any():
                    cause = f"the prediction of {name} is undefined in {100 * shares.max():.3g}% of the draws"
                    fix = "an argument leaves its range here, or an earlier value that this one needs is missing"
                    raise DataError(cause, frame.table.place(int(positions[run][shares.argmax() // each])), fix)
                yield values


def predict(draws: ModelDraws, request: Request, rng: np.random.Generator) -> Prediction:
    binding, are_new = draws.binding, request.rows is not None or request.ahead is not None
    forward, targets, rows = (_for_new_rows if are_new else _for_missing)(binding, request)
    for name in targets.keys() & binding.imputed.keys():
        forward.completed(name)
    for line in (line for line in binding.model.responses if line.levels):
        if unseen := set(forward.levels_of(line.name)).difference(line.levels.labels if line.levels else ()):
            cause = f"the fit has no category '{min(unseen)}' of {line.name}, and cannot give it a probability"
            raise UsageError(cause, fix=f"leave {line.name} out of the new rows, or fit again with that category")
    projection = Projection(forward, list(targets), draws.shape[0] * draws.shape[1], rng)
    for name, positions in targets.items() if are_new else ():
        _require_inputs(projection, name, positions, request.expected)
    carry_over(draws, projection)
    projection.draw_cells()
    lines = {line.name: line for line in binding.model.responses}
    wanted = [name for name in targets if request.expected or (lines[name].levels and not request.as_draws)]
    means = {name: _means(projection, name, are_new) for name in wanted}
    if len(targets) > 1:
        responses = [name for name, positions in targets.items() for _ in positions]
        rows = replace(rows, columns={"response": responses, **rows.columns})
    if means:
        rows = with_categories(rows, [(lines[name], len(positions)) for name, positions in targets.items()])
    for name, line in lines.items():
        if name in targets and name not in means and line.levels and not is_numbered(line.levels):
            codes = ", ".join(f"{at} is {label}" for at, label in enumerate(line.levels.labels, 1))
            forward.notes.append(f"In the draws of {name}, {codes}.")
    return Prediction(rows, projection, targets, means, are_new)


def _means(projection: Projection, name: str, are_new: bool) -> list[Expr]:
    """A fitted row keeps a label that another of its responses has told something about."""
    response, scope = projection.responses[name], projection.forward.scope
    law, unknowns = response.law, projection.forward.declared
    if not are_new and law.family is CATEGORICAL and (cells := projection.forward.cells.get(name)):
        projection.forward.notes.append(f"Other lines tell about the missing {name}; `mean` is each one's probability.")
        return [call("eq", cells.column, code) for code in codes_of(law)]
    if not are_new:
        told = scope.ancestors([line for other, line in scope.observed.items() if other != name])
        unknowns = [unknown for unknown in unknowns if unknown.name not in told]
    means = chances_of(law) if law.family is CATEGORICAL else [expected(scope.observed[name], response)]
    return [over_own_labels(mean, unknowns, response.dim) for mean in means]


def _for_missing(binding: Binding, request: Request) -> tuple[Forward, dict[str, Ints], Grid]:
    lines = chosen_responses(binding, request.response)
    missing = {
        line.name: at for line in lines if (at := np.flatnonzero(np.isnan(evaluate(line.value)) & ~scored(line))).size
    }
    if not missing:
        fix = "give new rows with --new FILE or --at COLUMN=VALUE, or steps with --ahead"
        raise UsageError("no response is missing, so there is nothing to predict", fix=fix)
    labels = [line.dim.labels[at] for line in lines for at in missing.get(line.name, ())]
    index = index_at(binding, [(line.dim, missing[line.name]) for line in lines if line.name in missing])
    return binding.forward(), missing, Grid({"row": labels}, index=index)


def _for_new_rows(binding: Binding, request: Request) -> tuple[Forward, dict[str, Ints], Grid]:
    scope, lines = binding.scope, chosen_responses(binding, request.response)
    lines = [line for line in lines if not scope.is_predictor(line.name)] or lines
    if (frame := scope.frame_of(lines[0].dim)) is None:
        raise UsageError(f"{lines[0].name} has a value for each level, not for each row", fix="use a `new` line")
    names = [line.name for line in lines if line.dim is frame.rows]
    forward, new = bind_rows(
        binding, frame, names, request.rows, ahead=request.ahead, reading=request.reading, new_levels=request.new_levels
    )
    positions = frame.table.size + np.arange(new.size)
    described = {name: cells for name, cells in columns_of(new, binding.spec).items() if name not in names}
    index = index_of(request.rows) if request.ahead is None else None
    if index is not None:  # a row of totals is not predicted
        index = joined([index[new.row_numbers - 1]] * len(names))
    rows = Grid.stacked([Grid(described or {"row": positions + 1})] * len(names))
    return forward, dict.fromkeys(names, positions), replace(rows, index=index)


def _require_inputs(projection: Projection, name: str, positions: Ints, of_mean: bool) -> None:
    forward, dim = projection.forward, projection.responses[name].dim
    frame = forward.scope.frame_of(dim)
    if frame and (lacking := projection.without_predecessor(name)[positions]).any():
        cause = f"there is no earlier value for {unparse(forward.scope.lags(name)[0])}"
        fix = "add rows for the times in between, or use --ahead"
        raise DataError(cause, frame.table.place(int(positions[lacking.argmax()])), fix)
    only_mean = of_mean and name not in forward.cells
    unread = unread_by_mean(forward.scope.observed[name], projection.responses[name]) if only_mean else ()
    forward.response(name, np.isin(np.arange(dim.size), positions), unread)


def carry_over(draws: ModelDraws, projection: Projection, unread: Collection[str] = ()) -> None:
    """Give each element that the fit has its posterior draws, and draw each other one from its own line."""
    forward, fitted, reader = projection.forward, draws.binding, Reader(draws)

    def matched(expr: Expr, fitted_dim: Dim | None, dim: Dim | None) -> Floats:
        same = dim is None or fitted_dim is None or dim.size == fitted_dim.size
        return np.array(reader.at(expr, fitted_dim, None if same else _among(dim, fitted_dim)))

    for var, (expr, dim) in forward.carried.items():
        projection.values[var.name] = matched(expr, dim, var.dim)[None]
    unknowns = {unknown.name: unknown for unknown in fitted.model.program.unknowns}
    for unknown in (unknown for unknown in forward.declared if unknown.name not in unread):
        if (own := unknowns.get(unknown.name)) is None:  # what a structure adds for unseen places
            projection.draw_unknown(unknown)
        elif own.name in draws.deferred or (unknown.size - own.size > MOST_HELD and not unknown.is_tied):
            among = np.arange(own.size) if own.size == unknown.size else _among(unknown.dim, own.dim)
            projection.defer_unknown(unknown, draws.deferred.get(own.name) or partial(_held, draws, own.name), among)
        else:
            projection.draw_unknown(unknown, matched(own.var, own.dim, unknown.dim))
    for name, (expr, dim) in fitted.imputed.items():
        if name in forward.cells:
            projection.settle(name, forward.cells[name].positions[: dim.size], reader.at(expr, dim))


def _held(draws: ModelDraws, name: str, levels: Ints, chosen: Ints) -> Floats:
    values = draws.values[name]
    return values.reshape(-1, values.shape[-1])[np.ix_(chosen, levels)]


def _among(dim: Dim | None, fitted: Dim | None) -> Ints:
    assert dim and fitted
    return positions_among(dim.labels, fitted.labels)
