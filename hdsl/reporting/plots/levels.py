"""A group effect, level by level: its intervals, its ranks, and how far it was pulled in."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.ticker import PercentFormatter

from hdsl.analysis.pooling import Pooling
from hdsl.analysis.rank import Ranking
from hdsl.arrays import Floats
from hdsl.reporting.canvas import BLUE, GREY, INK, ORANGE, SKY, Picture
from hdsl.reporting.plots import frame
from hdsl.results import Grid

MOST_CELLS = 200  # along each side of the map of ranks


def intervals_figure(name: str, grouping: str, table: Grid, interval: float) -> Picture:
    """`table` has `level`, `median`, `lower` and `upper`."""
    order = np.argsort(table.columns["median"], kind="stable")
    labels, median, lower, upper = (table.rows(order).columns[key] for key in ("level", "median", "lower", "upper"))
    count, labels = len(order), list(labels)
    note = f"Medians and central {frame.percent(interval)} intervals, sorted by median."
    figure = frame.new_figure(f"{name} for each {grouping}", 0.7 + frame.levels_height(labels), note)
    (axes,) = frame.panels(figure, 1)
    few, raster = count <= frame.ALL_NAMED, count > frame.MANY_MARKS
    width = 2 if few else max(0.15, min(1.2, 150 / count))
    axes.hlines(np.arange(count), lower, upper, color=BLUE if few else SKY, lw=width, rasterized=raster)
    axes.plot(median, np.arange(count), "o", color=INK, ms=frame.mark_size(count), mew=0, rasterized=raster)
    frame.level_axis(axes, grouping, labels)
    frame.number_axis(axes, "x", name)
    return figure


def ranks_figure(ranking: Ranking) -> Picture:
    count = len(ranking.labels)
    step = -(-count // MOST_CELLS)
    cells = -(-count // step)
    chances = np.zeros((cells, cells))
    for level, ranks in enumerate(ranking.ranks.T):
        chances[level // step] += np.bincount((ranks - 1) // step, minlength=cells)
    chances /= chances.sum(axis=1, keepdims=True)
    note = "Rank 1 is the smallest. A certain order would be a thin dark diagonal."
    note += f" Each cell joins {step} levels and {step} ranks." if step > 1 else ""
    title = f"The chance of each rank of {ranking.name}"
    figure = frame.new_figure(title, 0.9 + frame.levels_height(ranking.labels), note)
    figure.doubts = ranking.doubts
    (axes,) = frame.panels(figure, 1)
    extent = (0.5, cells * step + 0.5, -0.5, cells * step - 0.5)
    # With many levels the extremes' chances dwarf the rest, which a linear scale would leave white.
    norm = PowerNorm(1 if count <= frame.ALL_NAMED else 0.5, 0, chances.max())
    image = axes.imshow(chances, "Blues", norm, aspect="auto", interpolation="nearest", origin="lower", extent=extent)
    frame.level_axis(axes, ranking.grouping, ranking.labels)
    frame.number_axis(axes, "x", "rank", whole=True, ticks=7)
    axes.set(xlim=(0.5, count + 0.5), ylim=(-0.5, count - 0.5))
    axes.grid(visible=False)
    bar = figure.colorbar(image, format=PercentFormatter(1), aspect=30)
    bar.ax.tick_params(labelsize=9)
    bar.ax.locator_params(nbins=5)
    return figure


def shrinkage_figure(found: Pooling) -> Picture:
    columns = found.table.rows(np.argsort(found.table.columns["partial"], kind="stable")).columns
    size, separate, pooled, partial = (np.asarray(columns[key]) for key in ("size", "separate", "pooled", "partial"))
    labels, notes = (
        list(columns["level"]),
        ["A separate estimate fits its level's data alone, with any shared unknowns at their medians."],
    )
    if absent := int(np.isnan(separate).sum()):
        notes.append(f"Levels with none: {absent:,}.")
    if endless := int(np.isinf(separate).sum()):
        notes.append(f"Those that are infinite ({endless:,}) are triangles at the edge.")
    heights = [frame.levels_height(labels), 2.0] if np.ptp(size) else [frame.levels_height(labels)]
    if len(heights) == 1:
        notes.append(f"Every level has the same size: {size[0]:,.6g} {found.size_unit}.")
    title = f"How far each {found.grouping}'s {found.name} was pulled in"
    figure = frame.new_figure(title, sum(heights) + 0.5 * len(heights) + 0.4, " ".join(notes))
    by_level, *by_size = frame.panels(figure, len(heights), heights=heights)
    _pulls(by_level, np.arange(len(labels), dtype=float), separate, partial, pooled, across=True)
    frame.level_axis(by_level, found.grouping, labels)
    frame.number_axis(by_level, "x", found.name)
    for axes in by_size:
        _pulls(axes, size, separate, partial, pooled, across=False)
        frame.number_axis(axes, "x", f"size, in {found.size_unit}", log=0 < 30 * size.min() < size.max())
        frame.number_axis(axes, "y", found.name, ticks=4)
    frame.key(figure, by_level)
    return figure


def _pulls(axes: Axes, at: Floats, separate: Floats, partial: Floats, pooled: Floats, *, across: bool) -> None:
    """Estimates run across the page, or up it."""

    def placed(where: Floats, values: Floats) -> tuple[Floats, Floats]:
        return (values, where) if across else (where, values)

    finite = np.concatenate([separate[np.isfinite(separate)], partial])
    margin, count = 0.08 * np.ptp(finite), len(at)
    starts, endless = separate.clip(finite.min() - margin, finite.max() + margin), np.isinf(separate)
    raster, dot = count > frame.MANY_MARKS, frame.mark_size(count)
    lines = axes.hlines if across else axes.vlines
    lines(at, starts, partial, color=GREY, lw=max(0.05, min(0.9, 40 / count)), rasterized=raster)
    for marker, own, label in (("o", ~endless, "separate"), ("^", endless, "")):
        axes.plot(*placed(at[own], starts[own]), marker, ms=dot, mfc="white", mew=dot / 5, color=ORANGE, label=label)
    axes.plot(*placed(at, partial), "o", ms=dot, mew=0, color=BLUE, label="partially pooled")
    for marks in axes.lines:
        marks.set_rasterized(raster)
    if np.isfinite(pooled).all() and np.ptp(pooled) == 0:
        (axes.axvline if across else axes.axhline)(pooled[0], color=INK, lw=0.9, ls="--", label="pooled", zorder=1)
