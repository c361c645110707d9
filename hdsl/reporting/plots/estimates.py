"""Estimates in a column, to be read against a line: coefficients, and the studies of a meta-analysis."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from hdsl.analysis.studies import Studies
from hdsl.analysis.typical import coefficients
from hdsl.arrays import Floats
from hdsl.errors import UsageError, some_of
from hdsl.reporting.canvas import BLUE, GREY, INK, ORANGE, Picture
from hdsl.reporting.plots import frame
from hdsl.results import Grid, ModelDraws
from hdsl.results.summary import summarise


def _intervals(axes: Axes, table: Grid, heights: Floats, marker: str, colour: str, label: str = "") -> None:
    count, columns = len(table), table.columns
    width, raster = 1.8 if count <= frame.ALL_NAMED else max(0.15, min(1.2, 100 / count)), count > frame.MANY_MARKS
    axes.hlines(heights, columns["lower"], columns["upper"], color=colour, lw=width, rasterized=raster)
    dots = axes.plot(columns["median"], heights, marker, color=colour, label=label)[0]
    dots.set(ms=frame.mark_size(count), mew=0, rasterized=raster)


def coefficients_figure(draws: ModelDraws, names: Sequence[str], interval: float) -> Picture:
    note = f"Medians and central {frame.percent(interval)} intervals. Each is in its own predictor's units."
    if not names:
        chosen, many = coefficients(draws.binding)
        if not chosen:
            raise UsageError("this model has no coefficients to show", fix="name the values to show against 0")
        names = [quantity.name for quantity in chosen]
        note += " Intercepts, scales and group effects are shown only if they are named."
        note += f" So are the many levels of {some_of([quantity.name for quantity in many])}." if many else ""
    table = summarise(draws, interval, names)
    if table.labels:
        raise UsageError("a label cannot be shown against 0", fix="ask for its probabilities instead")
    labels = list(table.columns["name"])[::-1]
    figure = frame.new_figure("Coefficients, against 0", 0.8 + frame.levels_height(labels), note)
    (axes,) = frame.panels(figure, 1)
    axes.axvline(0, color=INK, lw=0.9, ls="--")
    _intervals(axes, table, np.arange(len(table), dtype=float)[::-1], "o", BLUE)
    frame.level_axis(axes, "", labels)
    frame.number_axis(axes, "x", "coefficient")
    return figure


def forest_figure(found: Studies, interval: float) -> Picture:
    overall = ["a new study"] * bool(found.new) + ["pooled"]
    note = f"Central {frame.percent(interval)} intervals. The diamond is the pooled effect"
    note += ", and the bar below it the true effect in a new study." if found.new else ", which all studies share."
    heights = [
        frame.levels_height(found.labels) * (1.3 if found.reported and found.shrunken else 1),
        0.3 * len(overall),
    ]
    figure = frame.new_figure(f"{found.name} in each study, and pooled", 1.1 + sum(heights), note)
    each, below = frame.panels(figure, 2, heights)
    each.sharex(below)
    places, gap = np.arange(len(found.labels), dtype=float)[::-1], 0.17 * bool(found.reported and found.shrunken)
    if found.reported:
        _intervals(each, found.reported, places + gap, "s", GREY, "the study alone")
    if found.shrunken:
        _intervals(each, found.shrunken, places - gap, "o", BLUE, "given all studies")
    (lower,), (middle,), (upper,) = (found.pooled.columns[key] for key in ("lower", "median", "upper"))
    below.fill([lower, middle, upper, middle], len(overall) - 1 + np.array([0, 0.35, 0, -0.35]), color=INK, lw=0)
    if found.new:
        _intervals(below, found.new, np.zeros(1), "o", ORANGE)
    low, high = below.get_xlim()
    for axes, labels in ((each, found.labels[::-1]), (below, overall)):
        axes.axvline(middle, color=INK, lw=0.8, ls=":")
        if low - (high - low) < 0 < high + (high - low):  # a distant 0 would squash the studies
            axes.axvline(0, color=INK, lw=0.9, ls="--")
        frame.level_axis(axes, "", labels)
    each.tick_params(labelbottom=False)
    frame.number_axis(below, "x", found.name)
    frame.key(figure, each)
    return figure
