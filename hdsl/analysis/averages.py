"""Averages of the expected response, and how they change with a column."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import product
from math import prod
from typing import Any

import numpy as np

from hdsl.analysis.caveats import caveats
from hdsl.analysis.responses import chosen_responses
from hdsl.analysis.rowsets import RowSet, row_set
from hdsl.analysis.standardise import Fresh, Standardiser, category_labels, is_share, pooled_groupings
from hdsl.arrays import Floats
from hdsl.binding import (
    Binding,
    Changes,
    Nudge,
    Predictor,
    Value,
    bind_changes,
    names_read,
    predictor_named,
    predictors_of,
)
from hdsl.diagnostics import spread
from hdsl.errors import UsageError, some_of
from hdsl.expr import Expr, range_of
from hdsl.ir import Response, shown
from hdsl.results import Grid, ModelDraws
from hdsl.results.summary import DEFAULT_INTERVAL, check_interval
from hdsl.simulation import slices
from hdsl.simulation.reader import require_room
from hdsl.tables import TableSource

MOST_SCENARIOS = 2000
STEP = 1e-5  # of a column's sd, for a slope
CLEAR_OF_ZERO = 6  # sds, for a denominator that has no bound there
SUMMARIES = ("median", "lower", "upper", "mean", "sd", "p_positive")

type Pair = tuple[Value, Value]


@dataclass(frozen=True)
class Request:
    """An average, or with a `column` its effect."""

    column: str | None = None
    start: Any = None
    end: Any = None
    ratio: bool = False
    at: Mapping[str, Any] = field(default_factory=dict)  # a value, or several, for each column
    by: Sequence[str] = ()
    over: TableSource | None = None
    weights: str | None = None
    new_levels: bool = False
    population: bool = False
    response: str | None = None
    reading: Mapping[str, Any] = field(default_factory=dict)  # how to read `over`, where not as the fitted table was
    most_draws: int | None = None
    most_rows: int | None = None  # beyond this, a random sample of the rows


@dataclass(frozen=True)
class Part:
    """Some results: what each is for, and its draws, shaped (draw, result)."""

    keys: list[dict[str, Any]]
    order: Sequence[tuple[int, ...]]
    draws: Floats
    rises: Floats | None = None  # the chance that the change raises the average
    unbounded: Any = False  # where a ratio's denominator can be 0


@dataclass(frozen=True, eq=False)
class Averages:
    """The results are computed as they are asked for, a few at a time."""

    questions: Sequence[_Question]

    @property
    def notes(self) -> list[str]:
        """Complete once the results have been asked for."""
        return list(dict.fromkeys(note for question in self.questions for note in question.notes))

    def summary(self, interval: float = DEFAULT_INTERVAL) -> Grid:
        keys, order, grids = list[dict[str, Any]](), list[tuple[int, ...]](), []
        for part in self._parts():
            found: dict[str, Floats] = vars(spread(part.draws[None], check_interval(interval)))
            found = found | {name: np.where(part.unbounded, np.nan, found[name]) for name in ("mean", "sd")}
            grids.append(Grid(found if part.rises is None else found | {"p_positive": part.rises}))
            keys += part.keys
            order += part.order
        return Grid({**_described(keys), **Grid.stacked(grids).columns}, keyed=False).rows(_sorting(order))

    def draws(self) -> tuple[Grid, Floats]:
        """What each result is for, and the results, shaped (draw, result)."""
        keys, order, values = list[dict[str, Any]](), list[tuple[int, ...]](), []
        for part in self._parts():
            keys += part.keys
            order += part.order
            values.append(part.draws)
            require_room(len(part.draws), len(keys))
        sorting = _sorting(order)
        return Grid(_described(keys), keyed=False).rows(sorting), np.concatenate(values, axis=1)[:, sorting]

    def _parts(self) -> Iterator[Part]:
        for number, question in enumerate(self.questions):
            named = {"response": question.fitted.name} if len(self.questions) > 1 else {}
            yield from question.parts(named, number)


def _sorting(order: Sequence[tuple[int, ...]]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _described(keys: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    names = dict.fromkeys(name for row in keys for name in row)
    return {name + "_" * (name in SUMMARIES): [row.get(name, "") for row in keys] for name in names}


def averages(draws: ModelDraws, request: Request, rng: np.random.Generator) -> Averages:
    binding = draws.binding
    responses = responses_for(binding, request)
    lines = [binding.scope.observed[response.name] for response in responses]
    at: dict[Predictor, list[Value]] = {}
    for name, given in request.at.items():
        predictor = predictor_named(binding, name, lines)
        predictor = next((own for own in at if own.name == predictor.name), predictor)
        at.setdefault(predictor, []).extend(map(predictor.value, list(given) if np.ndim(given) else [given]))
        if not at[predictor]:
            raise UsageError(f"{name} is given no value", fix="give one, or leave the column out")
    column = None if request.column is None else predictor_named(binding, request.column, lines)
    if column:
        reading = [column.name in names_read(binding.scope, line.inputs) for line in lines]
        responses = [response for response, reads in zip(responses, reading, strict=True) if reads]
    return Averages([_Question(draws, response, request, at, column, rng) for response in responses])


def responses_for(binding: Binding, request: Request) -> list[Response]:
    """By default those of the first table that no other line reads; or else those that read the column."""
    scope, every = binding.scope, chosen_responses(binding, request.response)
    last = [line for line in every if not scope.is_predictor(line.name)] or every
    if request.column is not None:
        reading = [r for r in every if request.column in names_read(scope, scope.observed[r.name].inputs)]
        last = [line for line in last if line in reading] or reading or last
    return [line for line in last if line.dim is last[0].dim]


def _contrasts(column: Predictor, request: Request, at: Mapping[Predictor, Sequence[Value]]) -> list[Pair]:
    """The pairs of values to compare; none for a slope."""
    start, end = (None if given is None else column.value(given) for given in (request.start, request.end))
    if any(own.name == column.name for own in at) and (column.is_factor or start or end):
        raise UsageError(f"{column.name} is both set and changed", fix="give its two values with --from and --to")
    if not column.is_factor and not (start and end):
        if start or end or request.ratio:
            cause = (
                f"{column.name} is a number, so {'a ratio' if request.ratio else 'a change'} needs two of its values"
            )
            raise UsageError(
                cause, fix="give both --from and --to" + ", or neither for its slope" * (not request.ratio)
            )
        return []
    start = start or column.value(column.reference)
    ends = [end] if end else [column.value(label) for label in column.labels[: MOST_SCENARIOS + 2]]
    if not (pairs := [(start, own) for own in ends if own.label != start.label]):
        cause = f"{column.name} would go from {start.label} to {start.label}, which is no change"
        raise UsageError(cause, fix="give two different values with --from and --to")
    return pairs


def _nudge(column: Predictor, around: Value | None) -> Nudge:
    assert column.numbers is not None
    numbers = column.numbers[~np.isnan(column.numbers)]
    start = around.number if around else None
    size, least = STEP * float(numbers.std()), float(numbers.min()) if start is None else start
    if least > 0:  # it may be read through a log, so a step must stay well short of 0
        size = min(size, 100 * STEP * least)
    return Nudge(max(size, 1e-11 * np.abs(numbers).max(), 1e-11 * abs(least)) or STEP, start)


class _Question:
    """A request, for one response."""

    def __init__(
        self,
        draws: ModelDraws,
        fitted: Response,
        request: Request,
        at: Mapping[Predictor, Sequence[Value]],
        column: Predictor | None,
        rng: np.random.Generator,
    ) -> None:
        binding = draws.binding
        self.fitted, self.request, self.column = fitted, request, column
        self.pairs = _contrasts(column, request, at) if column else []
        if (count := prod(map(len, at.values())) * max(1, len(self.pairs))) > MOST_SCENARIOS:
            cause = (
                f"this asks for {count:,} or more changes to the table, which is past the limit of {MOST_SCENARIOS:,}"
            )
            raise UsageError(cause, fix="give fewer values, or two levels with --from and --to; --by has no limit")
        self.at, self.categories = list(at), category_labels(binding, fitted)
        self.settings = [dict(zip((p.name for p in at), values, strict=True)) for values in product(*at.values())]
        changed = [*at, *([column] if column else [])]
        self.rows = rows = row_set(binding, fitted, request, rng)
        fresh, self.unnamed = _fresh(binding, fitted, request, rows, [own.name for own in changed])
        arms = [{column.name: value} for value in dict.fromkeys(sum(self.pairs, ()))] if column and self.pairs else [{}]
        scenarios = [self.unnamed | setting | arm for setting in self.settings for arm in arms]

        def bound(*, new_levels: bool) -> Standardiser:
            names = [fitted.name]
            base = bind_changes(
                binding, names, fitted.dim, rows.table, scenarios, rows.positions, new_levels=new_levels
            )
            return Standardiser(draws, base, fitted, rows.positions, scenarios[0], fresh)

        self.source = source = bound(new_levels=request.new_levels or request.population)
        sizes = {unknown.name: unknown.size for unknown in binding.model.program.unknowns}
        kept = (u for u in source.base.declared if u.name not in source.integrated and u.dim and not u.dim.is_rows)
        if request.population and not request.new_levels and any(u.size > sizes.get(u.name, 0) for u in kept):
            bound(new_levels=False)  # only an effect that is integrated out may have unseen levels
        held = some_of(list(source.base.structures))
        if request.population and not source.integrated:
            cause = f"the model of {fitted.name} has no group effect left to integrate over"
            cause += f", since one with structure is always held as fitted: {held}" * bool(held)
            raise UsageError(cause, fix="leave out --population")
        source.start(rng, request.most_draws)
        values = {own: list(at.get(own, ())) for own in changed}
        if column:
            values[column] += [value for pair in self.pairs for value in pair]
        self.notes = [*rows.notes, *caveats(binding, fitted, values, rows, None if self.pairs else column)]
        self.notes += source.base.notes
        if request.population and held:
            self.notes.append(f"An effect with structure is held as fitted, and not integrated over: {held}.")
        if source.integrated:
            self.notes.append(f"Integrated over fresh values of {some_of(list(map(shown, source.integrated)))}.")

    def parts(self, named: Mapping[str, Any], number: int) -> Iterator[Part]:
        moves = False
        for place, setting in enumerate(self.settings):
            changes: Changes = self.unnamed | setting
            means, weights = lru_cache(2)(partial(self._means, changes)), self._weights(changes)
            for run in slices(len(self.rows.keys), self.source.reader.count):
                among, groups = self.rows.within(run, weights)
                average = partial(self.source.averages, among=among, weights=weights[among], groups=groups)
                before = average(means(self.pairs[0][0] if self.pairs else None))
                for turn, pair in enumerate(self.pairs or [None]):
                    keys = [{**named, **key} for key in self._keys(setting, pair, run)]
                    each = len(keys) // (run.stop - run.start)
                    order = [(number, place, run.start + at // each, turn, at) for at in range(len(keys))]
                    after = average(means(pair[1])) if pair else before
                    change = after - before if pair else before
                    moves = moves or bool(change.any())
                    part = Part(keys, order, change, (change > 0).mean(axis=0) if self.column else None)
                    yield self._ratio(part, after, before, means(pair[0])) if pair and self.request.ratio else part
        if self.column and not moves:
            self._say_why_still(self.column)

    def _keys(self, setting: Mapping[str, Value], pair: Pair | None, run: slice) -> Iterator[dict[str, Any]]:
        """What each result of a run of the groups is for."""
        lead: list[tuple[str, Any]] = []
        if column := self.column:
            lead = list(zip(("from", "to"), [_shown(column, v) for v in pair] if pair else [None, None], strict=True))
        lead += [(own.name, _shown(own, setting[own.name])) for own in self.at]
        categories = [[(self.fitted.name, value)] for value in self.categories] or [[]]
        for by, category in product(self.rows.keys[run], categories):
            found: dict[str, Any] = {}
            for name, label in (*lead, *by.items(), *category):
                found[name + "_" * (name in found)] = label
            yield found

    def _means(self, changes: Changes, value: Value | None) -> list[Expr]:
        if self.column is None:
            return self.source.means(changes)
        if value:
            return self.source.means({**changes, self.column.name: value})
        around = changes.get(self.column.name)
        assert not isinstance(around, Nudge)
        return self.source.slopes(changes, self.column.name, _nudge(self.column, around))

    def _weights(self, changes: Changes) -> Floats:
        weights = self.rows.weights if self.rows.weights is not None else self.source.weights(changes)
        if weights is None and (is_share(self.fitted) or self.fitted.weights):
            self.notes.append("The rows give no trials or weights, so each counts equally; --weights names a column.")
        return np.ones(len(self.rows.positions)) if weights is None else weights

    def _ratio(self, change: Part, above: Floats, below: Floats, means: Sequence[Expr]) -> Part:
        signed = any(range_of(mean).low < 0 for mean in means) and self.fitted.law.range().low < 0
        near = np.abs(below.mean(axis=0)) < CLEAR_OF_ZERO * below.std(axis=0)
        unbounded = (signed & near) | ((below.min(axis=0) <= 0) & (below.max(axis=0) >= 0))
        if (below == 0).all(axis=0).any():
            raise UsageError("the first average is 0, so there is no ratio", fix="leave out --ratio, or change --from")
        if unbounded.any():
            self.notes.append("The first average may be 0, so the ratio has no mean or sd; a difference is safer.")
        with np.errstate(all="ignore"):
            return replace(change, draws=above / below, unbounded=unbounded)

    def _say_why_still(self, column: Predictor) -> None:
        if not self.pairs and column.steps:
            cause = f"the mean of {self.fitted.name} only jumps with {column.name}, so it has no slope"
            raise UsageError(cause, column.steps[0].span, "give two values with --from and --to")
        self.notes.append(f"By the model's form, this change to {column.name} cannot move the average.")


def _shown(column: Predictor, value: Value) -> str | float | None:
    return value.label if column.is_factor else value.number


def _fresh(
    binding: Binding, fitted: Response, request: Request, rows: RowSet, changed: Sequence[str]
) -> tuple[Fresh, dict[str, Value]]:
    """What to integrate out; and any level, for each grouping that the rows need not name since it is integrated."""
    if not request.population:
        return Fresh(rows=rows.table is not None), {}
    scope, unnamed = binding.scope, dict[str, Value]()
    known, pooled = predictors_of(binding, scope.observed[fitted.name].inputs), pooled_groupings(binding)
    free = [name for name in known if name not in changed and not set(scope.reads(known[name].key)) & set(changed)]
    for name in free if rows.table else ():
        if name in pooled and scope.is_column(name) and not rows.has(name):
            lines = [line.inputs for line in known[name].indexed]
            others = [p for p in predictors_of(binding, *lines).values() if p.name not in {*pooled, *changed}]
            if others:
                cause = f"the rows have no {name}, whose effects depend on {others[0].name}"
                raise UsageError(cause, fix=f"add a column {name}, with a label for each group, or set it with --at")
            labels = known[name].labels
            unnamed[name] = known[name].value(labels[len(unnamed) % len(labels)])
    return Fresh(rows=True, groupings=free), unnamed
