"""The answers that a report opens with: an average over other rows, the predictors' effects, or a pooled effect."""

import math
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hdsl.analysis.averages import Request, averages, responses_for
from hdsl.analysis.expectation import expected, trials_of
from hdsl.analysis.leading import is_axis, partner_of, roles_of
from hdsl.analysis.responses import copies_of
from hdsl.analysis.standardise import categories_of, category_labels, pooled_groupings
from hdsl.analysis.studies import studies
from hdsl.arrays import Floats
from hdsl.binding import Predictor, predictor_named
from hdsl.diagnostics import spread
from hdsl.errors import HdslError, counted, some_of
from hdsl.expr import ONE, Take, evaluate
from hdsl.ir import Quantity, Response
from hdsl.reporting.canvas import Picture
from hdsl.reporting.formats import records
from hdsl.reporting.pages import findings
from hdsl.reporting.pages.findings import Measure
from hdsl.reporting.plots import estimates, levels
from hdsl.reporting.plots.effects import MOST_ROWS, curve_points, effect_figure, is_chance, measure_of
from hdsl.results import Grid, Posterior
from hdsl.results.options import ANSWERS

MOST_PREDICTORS, IN_WORDS, PLOTTED = 20, 6, 4
MOST_LEVELS, LEVELS_IN_WORDS = 50, 4
MOST_DRAWS = 4000


@dataclass
class Lead:
    """The first sentence and the first figure are the answer."""

    sentences: list[str] = field(default_factory=list)
    figures: list[Picture] = field(default_factory=list)
    tables: list[tuple[str, Grid]] = field(default_factory=list)  # each under its title
    notes: list[str] = field(default_factory=list)


class _Asker:
    """Puts questions about one response, and gives the draws of the answers in a reader's units."""

    def __init__(self, posterior: Posterior, response: Response, lead: Lead, interval: float) -> None:
        self.draws, self.options, self.response, self.lead = posterior.draws, posterior.run.options, response, lead
        self.categories, words = np.array(categories_of(response)), measure_of(self.draws, response)
        if self.categories.size:  # one chance is easier to read than all; it is the one nearest to a half
            values, copies = evaluate(response.value), copies_of(response)
            shares = [np.average(values >= value, weights=copies) for value in self.categories[1:]]
            at = 1 + int(np.abs(np.subtract(shares, 0.5)).argmin())
            self.least, labels = self.categories[at], category_labels(self.draws.binding, response)
            words = f"chance that {response.name} is {labels[at]}" + " or higher" * (at + 1 < len(labels))
        self.measure = Measure(words, is_chance(response), interval)

    def __call__(self, request: Request) -> tuple[list[dict[str, Any]], Floats]:
        request = replace(request, response=self.response.name, most_draws=MOST_DRAWS)
        found = averages(self.draws, request, self.options.rng(ANSWERS))
        grid, values = found.draws()
        self.lead.notes += found.notes
        keys = records(grid) or [{}]
        if count := self.categories.size:
            keys, values = keys[::count], values.reshape(len(values), -1, count) @ (self.categories >= self.least)
        return keys, values * (100 if self.measure.is_chance else 1)


def lead_of(posterior: Posterior, rows: Request | None, first: str | None, interval: float) -> Lead:
    """`rows` are to be averaged over, and `first` is the predictor to lead with. Empty if the groups are the point."""
    lead, binding = Lead(), posterior.binding
    for response in responses_for(binding, Request(first)):
        ask = _Asker(posterior, response, lead, interval)
        if rows:
            _add_averages(ask, rows)
        _add_effects(ask, first)
    if not lead.sentences:
        with suppress(HdslError):  # it is no meta-analysis
            found = studies(posterior.draws, posterior.run.options.rng(ANSWERS), None, interval)
            lead.sentences += findings.of_studies(found, interval)
            lead.figures.append(estimates.forest_figure(found, interval))
    lead.notes = list(dict.fromkeys(lead.notes))
    return lead


def meaning_of(posterior: Posterior, effect: Quantity) -> str | None:
    """In words, if a group effect is itself a response's average."""
    for response in posterior.binding.model.responses:
        line = posterior.binding.scope.observed[response.name]
        law = response.law
        per_trial = replace(law, args=(ONE, *law.args[1:])) if trials_of(response) else law
        with suppress(HdslError):
            mean = expected(line, replace(response, law=per_trial))
            if isinstance(mean, Take) and mean.source is effect.expr:
                return measure_of(posterior.draws, response)
    return None


def _summary(values: Floats, interval: float) -> dict[str, Floats]:
    return {name: own for name, own in vars(spread(values[None], interval)).items() if name not in ("mean", "sd")}


def _add_averages(ask: _Asker, rows: Request) -> None:
    lead, measure = ask.lead, ask.measure
    source = "the fitted rows" if rows.over is None else rows.over if isinstance(rows.over, str) else "the given rows"
    weighted = f", weighted by {rows.weights}" if rows.weights else ""
    lead.sentences.append(f"Over {source}{weighted}, {measure.level(ask(replace(rows, by=()))[1][:, 0])}.")
    if rows.by:
        keys, values = ask(rows)
        labels, by = [", ".join(list(map(str, key.values()))[: len(rows.by)]) for key in keys], ", ".join(rows.by)
        table, title = Grid({"level": labels, **_summary(values, measure.interval)}), measure.words + measure.unit
        lead.sentences.append(findings.of_extremes(measure, by, labels, values))
        lead.figures.append(levels.intervals_figure(title, by, table, measure.interval))
        lead.tables.append((f"The {title}, by {by}", table))


def _add_effects(ask: _Asker, first: str | None) -> None:
    lead, binding, name = ask.lead, ask.draws.binding, ask.response.name
    roles, table = roles_of(ask.draws, ask.response), list[Grid]()
    columns = roles.predictors
    if first is not None:
        chosen = predictor_named(binding, first, [binding.scope.observed[name]])
        columns = [chosen, *(column for column in columns if column.name != chosen.name)]
    for at, column in enumerate(columns[:MOST_PREDICTORS]):
        command = f"the command hdsl effect FIT {shlex.quote(column.name)}"
        by_level = column.has_levels and not is_axis(column)
        if by_level and len(column.labels) > MOST_LEVELS:
            lead.notes.append(f"{column.name} has {len(column.labels):,} levels, so it is left to {command}.")
            continue
        try:
            partner = partner_of(column, columns)
            sentences, rows = (_curve if is_axis(column) else _effect)(ask, column, partner)
        except HdslError as error:
            lead.notes.append(f"No effect of {column.name} is given: {error.problems[0].cause}.")
            continue
        table.append(rows)
        lead.sentences += sentences if at < IN_WORDS else []
        if at < PLOTTED:
            by, rng = partner.name if partner and not by_level else None, ask.options.rng(ANSWERS)
            try:
                lead.figures.append(effect_figure(ask.draws, column.name, by, name, rng, ask.measure.interval))
            except HdslError as error:
                lead.notes.append(f"There is no plot of {column.name}: {error.problems[0].cause}.")
    if rest := [column.name for column in columns[MOST_PREDICTORS:]]:
        lead.notes.append(
            f"The command hdsl effect gives the other {counted(len(rest), 'predictor')}: {some_of(rest)}."
        )
    if len(table) > PLOTTED:
        lead.notes.append(
            f"The first {PLOTTED} predictors have plots; the command hdsl plot FIT effect COLUMN draws any."
        )
    if table:
        if groups := sorted(pooled_groupings(binding)):
            wider = "hdsl effect --population is for new ones, and may be less sure"
            lead.notes.append(f"These changes are for the fitted levels of {some_of(groups)}; {wider}.")
        lead.notes += [f"{own} is an exposure: {name} is in proportion to it." for own in roles.exposures]
        lead.tables.append(
            (f"Changes in the {ask.measure.words}{', in points' * ask.measure.is_chance}", Grid.stacked(table))
        )


def _effect(ask: _Asker, column: Predictor, partner: Predictor | None) -> tuple[list[str], Grid]:
    measure, name, request = ask.measure, column.name, Request(column.name, most_rows=MOST_ROWS)
    if column.has_levels:
        reference = column.labels.index(column.reference)
        means = ask(Request(at={name: column.labels}, most_rows=MOST_ROWS))[1]
        others = [at for at in range(len(column.labels)) if at != reference]
        values, changes = means[:, others] - means[:, [reference]], [column.labels[at] for at in others]
        sentences = [
            findings.of_contrast(measure, name, (column.reference, column.labels[at]), means[:, [reference, at]])
            for at in others
        ]
        if len(column.labels) > LEVELS_IN_WORDS:
            sentences = [findings.of_extremes(measure, name, column.labels, means)]
        titles = [f"{name}: {label} against {column.reference}" for label in changes]
    else:
        step = _step(column)
        values, titles = step * ask(request)[1], [f"{name}: {step:,.12g} more"]
        sentences = [findings.of_slope(measure, name, step, values[:, 0])]
        if partner:
            keys, slopes = ask(replace(request, by=[partner.name]))
            labels = [key[partner.name] for key in keys]
            sentences.append(findings.of_slopes(measure, partner.name, labels, step * slopes))
            values, titles = np.hstack([values, step * slopes]), [*titles, *_within(titles[0], partner.name, labels)]
    return sentences, _changes(titles, values, measure)


def _curve(ask: _Asker, column: Predictor, partner: Predictor | None) -> tuple[list[str], Grid]:
    """One slope would say little of a curve, so this tells its course: for each level of a partner, if it has one."""
    measure, name, points = ask.measure, column.name, curve_points(column)
    keys, means = ask(Request(at={name: points}, by=[partner.name] if partner else [], most_rows=MOST_ROWS))
    means = means.reshape(len(means), len(points), -1).transpose(2, 0, 1)
    labels = list(map(str, points))
    if not column.has_levels:
        places = np.array(points, float)
        digits = 2 - math.floor(math.log10(np.ptp(places)))
        labels = [f"{place:z.12g}" for place in places.round(max(digits, 0))]
    titles, sentences = [f"{name}: {labels[-1]} against {labels[0]}"], []
    if partner:
        groups = [key[partner.name] for key in keys[: len(means)]]
        titles = list(_within(titles[0], partner.name, groups))
    for at, own in enumerate(means):
        where = f"{name}, where {partner.name} is “{groups[at]}”" if partner else name
        sentences.append(findings.of_curve(measure, where, labels, own))
    return sentences, _changes(titles, (means[..., -1] - means[..., 0]).T, measure)


def _changes(titles: list[str], values: Floats, measure: Measure) -> Grid:
    return Grid({"change": titles, **_summary(values, measure.interval), "p_positive": (values > 0).mean(0)})


def _within(title: str, name: str, labels: list[str]) -> Iterator[str]:
    return (f"{title}, where {name} is {label}" for label in labels)


def _step(column: Predictor) -> float:
    """A round amount, near the column's own spread."""
    assert column.numbers is not None
    numbers = column.numbers[~np.isnan(column.numbers)]
    step = 10.0 ** math.floor(math.log10(numbers.std() or 1))
    return max(step, 1) if (numbers == numbers.round()).all() else step
