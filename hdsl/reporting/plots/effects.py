"""The average response against one predictor, with the data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter

from hdsl.analysis.averages import Request, averages, responses_for
from hdsl.analysis.expectation import trials_of
from hdsl.analysis.leading import is_axis
from hdsl.analysis.responses import censoring_of, copies_of, scored, values_or_limits
from hdsl.analysis.standardise import categories_of, category_labels
from hdsl.arrays import Floats, Ints
from hdsl.binding import Predictor, predictor_named
from hdsl.diagnostics import spread
from hdsl.distributions.discrete import BERNOULLI
from hdsl.errors import UsageError
from hdsl.expr import ONE, evaluate
from hdsl.ir import Response
from hdsl.reporting.canvas import FAINT, GREY, INK, LOOKS, ORANGE, Picture, fitted_label
from hdsl.reporting.plots import frame
from hdsl.reporting.plots.curves import band, place_axis, places_of
from hdsl.results import ModelDraws
from hdsl.simulation import spaced
from hdsl.tables.spelling import is_number

POINTS, CURVE_POINTS, BINS = 25, 60, 10
MOST_DRAWS, MOST_ROWS, MOST_MARKS = 1000, 5000, 5000
MOST_LEVELS, MOST_PANELS = 200, 12


def is_chance(response: Response) -> bool:
    """Whether an average is a probability."""
    return response.law.family is BERNOULLI or bool(trials_of(response) or categories_of(response))


def measure_of(draws: ModelDraws, response: Response) -> str:
    """What an average is, in words."""
    if trials_of(response):
        trials = draws.binding.scope.observed[response.name].distribution.args["n"]
        return f"share of {response.name} in {trials.span.text}"
    return f"{'chance of' if is_chance(response) else 'average'} {response.name}"


@dataclass(frozen=True)
class _Series:
    """One curve, or one mark for each level; and the rows that it is for."""

    label: str
    draws: Floats  # shaped (draw, point)
    x: Floats  # of each row: its number, or its level's position
    y: Floats
    weights: Floats
    censored: Ints


def effect_figure(
    draws: ModelDraws, name: str, by: str | None, response: str | None, rng: np.random.Generator, interval: float
) -> Picture:
    binding = draws.binding
    line = responses_for(binding, Request(name, response=response))[0]
    column = predictor_named(binding, name, [binding.scope.observed[line.name]])
    (points, x), by_level = _points(column, line), column.has_levels and not is_axis(column)
    request = Request(at={column.name: points}, by=[by] if by else [], response=line.name)
    found = averages(draws, replace(request, most_draws=MOST_DRAWS, most_rows=MOST_ROWS), rng)
    labels = [next(iter(key.values()), "") for key in found.questions[0].rows.keys]
    categories = categories_of(line)
    if len(labels) > (len(LOOKS) if by_level else MOST_LEVELS):
        cause = f"{by} has {len(labels):,} levels, which are too many to draw"
        raise UsageError(cause, fix=f"leave out --by, or read them with `hdsl effect --by {by}`")
    values = found.draws()[1].reshape(-1, len(points), len(labels), len(categories) or 1)
    panels = _panels(draws, line, values, x, by, labels)
    note = f"Medians and central {frame.percent(interval)} intervals, with {column.name} set in every row"
    note += f"{f' of each {by}' if by else ''} and all else as recorded. The data are not adjusted in that way."
    contrasted = by_level and len(panels) == len(panels[0][1]) == 1
    series = max(len(own) for _, own in panels)
    height = frame.levels_height(list(map(str, points))) * (1 + series) / 2 if by_level else 2.7
    heights = [height / (1.6 if len(panels) > 1 and not by_level else 1)] * (len(panels) + contrasted)
    title = f"The {measure_of(draws, line)}, by {column.name}" + (f" and {by}" if by else "")
    figure = frame.new_figure(title, sum(heights) + 0.6 * len(heights) + 0.3, " ".join([note, *found.notes]))
    axes = frame.panels(figure, len(heights))
    for own, (measure, drawn) in zip(axes, panels, strict=False):
        (_levels if by_level else _curves)(own, column.name, points, drawn, interval, is_chance(line))
        which = "x" if by_level else "y"
        frame.number_axis(own, which, measure, ticks=5)
        if is_chance(line):
            (own.xaxis if by_level else own.yaxis).set_major_formatter(
                FuncFormatter(lambda share, _: frame.percent(share))
            )
    if contrasted:
        _differences(axes[-1], column, points, values[:, :, 0, 0], interval, is_chance(line))
    frame.key(figure, axes[0])
    return figure


def curve_points(column: Predictor) -> Sequence[str | float]:
    """Where to draw the response along an axis, in order. A series or a date is drawn at its own levels."""
    for line in (line for line in column.indexed if len(line.along) > 1 and column.key in line.along):
        cause = f"{column.name} is one axis of the surface {line.target.name}, which has no single curve"
        raise UsageError(cause, fix=f"plot the surface, with: curve {line.target.name}")
    if column.numbers is not None and not column.has_levels:
        return np.linspace(np.nanmin(column.numbers), np.nanmax(column.numbers), CURVE_POINTS).tolist()
    labels = column.binding.levels.dim((column.key,)).labels
    return [labels[at] for at in np.argsort(places_of(labels)[0])[spaced(len(labels), MOST_LEVELS)]]


def _points(column: Predictor, line: Response) -> tuple[Sequence[str | float], Floats]:
    """The values at which to draw the response, and where each row lies."""
    binding = column.binding
    if is_axis(column):
        index = binding.levels.of((column.key,), line.dim)
        return curve_points(column), np.append(places_of(index.into.labels)[0], np.nan)[index.values]
    if column.has_levels:
        if len(column.labels) > MOST_LEVELS:
            cause = f"{column.name} has {len(column.labels):,} levels, which are too many to draw"
            raise UsageError(cause, fix="plot the intervals of its effect instead")
        index = binding.levels.of((column.key,), line.dim)
        places = np.array([*map(column.labels.index, index.into.labels), np.nan])
        return column.labels, places[index.values]
    assert column.numbers is not None
    x = np.broadcast_to(evaluate(binding.recorded(column.key, line.dim)), line.dim.size)
    taken = np.unique(column.numbers[~np.isnan(column.numbers)])
    is_whole = len(taken) <= POINTS and (taken == taken.round()).all()
    # Half of the points follow the data, which may crowd at one end.
    spread_out = np.union1d(np.linspace(taken[0], taken[-1], POINTS), taken[spaced(len(taken), POINTS // 2)])
    return (taken if is_whole and column.steps else spread_out).tolist(), x


def _panels(
    draws: ModelDraws, line: Response, values: Floats, x: Floats, by: str | None, labels: Sequence[str]
) -> list[tuple[str, list[_Series]]]:
    """`values` is shaped (draw, point, group, category). A category has a panel, unless it can be a series."""
    binding, categories = draws.binding, categories_of(line)
    trials = np.broadcast_to(evaluate(trials_of(line) or ONE), line.dim.size)
    kept, y = scored(line) & ~np.isnan(x) & (trials > 0), values_or_limits(line) / np.maximum(trials, 1)
    weights, sides = trials * copies_of(line), np.sign(censoring_of(line))  # an interval shows as its lower end
    index = binding.levels.of((binding.grouping(by),), line.dim) if by else None

    def series(label: str, group: int, category: int) -> _Series:
        rows = kept & (index.values == index.into.labels.index(labels[group])) if index else kept
        own = (y == categories[category]) * 1.0 if categories else y
        label = f"{by} {label}" if by and is_number(label) else label
        return _Series(label, values[:, :, group, category], x[rows], own[rows], weights[rows], sides[rows])

    if not categories:
        return [(measure_of(draws, line), [series(label, group, 0) for group, label in enumerate(labels)])]
    names = category_labels(binding, line)
    if not by and len(categories) <= len(LOOKS):
        return [(f"chance of each {line.name}", [series(str(k), 0, at) for at, k in enumerate(names)])]
    if len(categories) > MOST_PANELS:
        raise UsageError(f"{line.name} has too many values to draw", fix="read them with `hdsl average --at`")
    return [
        (f"chance of {k}", [series(label, group, at) for group, label in enumerate(labels)])
        for at, k in enumerate(names)
    ]


def _means(groups: Ints, values: Floats, weights: Floats) -> Floats:
    totals = np.bincount(groups, weights)
    return np.bincount(groups, weights * values)[totals > 0] / totals[totals > 0]


def _curves(
    axes: Axes, name: str, points: Sequence[str | float], drawn: Sequence[_Series], interval: float, binned: bool
) -> None:
    grid, is_date = places_of(list(map(str, points)))
    few, total = len(drawn) <= len(LOOKS), sum(len(series.x) for series in drawn)
    for at, series in enumerate(drawn):
        colour, marker, dashes = LOOKS[at if few else 0]
        x, y, found = series.x, series.y, spread(series.draws[None], interval)
        low, high = (x.min(), x.max()) if len(x) and np.ptp(x) else (grid[0], grid[-1])
        shown = slice(max(0, int(np.searchsorted(grid, low, "right")) - 1), int(np.searchsorted(grid, high)) + 1)
        label = fitted_label(series.label or "model", 22, 1) if few else ""
        axes.plot(grid[shown], found.median[shown], ls=dashes, color=colour, lw=2 if few else 0.7, label=label)
        if few:
            ends = found.lower[shown], found.upper[shown]
            band(axes, grid[shown], *ends, colour, at_levels=isinstance(points[0], str))
        look = {"color": colour if few and len(drawn) > 1 else GREY, "mew": 0, "zorder": 1.5}
        if binned and len(x):
            edges = np.unique(x if len(np.unique(x)) <= 2 * BINS else np.quantile(x, np.arange(BINS) / BINS))
            bins = np.searchsorted(edges, x, "right") - 1
            means = (_means(bins, own, series.weights) for own in (x, y))
            axes.plot(*means, marker, ms=5 if few else 2, label="data, in bins" * (len(drawn) == 1))[0].set(**look)
        for side, shape, words in () if binned else ((0, marker, "data"), (1, "^", "at least"), (-1, "v", "at most")):
            rows = np.flatnonzero(series.censored == side)
            if (rows := rows[spaced(len(rows), max(1, len(rows) * MOST_MARKS // max(1, total)))]).size:
                (marks,) = axes.plot(x[rows], y[rows], shape, label=words * (len(drawn) == 1))
                marks.set(**look, ms=frame.mark_size(total // 4) * 0.8, alpha=0.45, rasterized=total > frame.MANY_MARKS)
    axes.grid(axis="y", color=FAINT)
    place_axis(axes, "x", name, is_date=is_date)


def _levels(
    axes: Axes, name: str, points: Sequence[str | float], drawn: Sequence[_Series], interval: float, binned: bool
) -> None:
    size = frame.mark_size(len(points))
    for at, series in enumerate(drawn):
        colour, marker, _ = LOOKS[at]
        heights = np.arange(len(points)) + 0.8 * ((at + 0.5) / len(drawn) - 0.5)
        found, levels = spread(series.draws[None], interval), series.x.astype(np.intp)
        axes.hlines(heights, found.lower, found.upper, color=colour, lw=2)
        axes.plot(
            found.median, heights, marker, color=colour, ms=size, label=fitted_label(series.label or "model", 22, 1)
        )
        if len(levels) and not series.censored.any():  # a mean of limits would mislead
            seen, label = _means(levels, series.y, series.weights), "data" * (at == len(drawn) - 1)
            axes.plot(seen, heights[np.unique(levels)], "x", color=INK, ms=size, label=label)
    frame.level_axis(axes, name, list(map(str, points)))
    axes.invert_yaxis()


def _differences(
    axes: Axes, column: Predictor, points: Sequence[str | float], values: Floats, interval: float, in_points: bool
) -> None:
    reference = column.labels.index(column.reference)
    others = [at for at in range(len(points)) if at != reference]
    found = spread(((values[:, others] - values[:, [reference]]) * (100 if in_points else 1))[None], interval)
    axes.axvline(0, color=GREY, lw=1)
    axes.hlines(range(len(others)), found.lower, found.upper, color=ORANGE, lw=2)
    axes.plot(found.median, range(len(others)), "D", color=ORANGE, ms=frame.mark_size(len(points)))
    frame.level_axis(axes, "", [str(points[at]) for at in others])
    axes.invert_yaxis()
    start = f"{column.name} {column.reference}" if is_number(column.reference) else column.reference
    frame.number_axis(axes, "x", f"difference from {start}" + ", in points" * in_points, ticks=6)
