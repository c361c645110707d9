"""From separate estimates to partially pooled ones, by level and against the levels' sizes."""

import numpy as np
from matplotlib.axes import Axes

from hdsl.analysis.pooling import Pooling
from hdsl.arrays import Floats
from hdsl.reporting.canvas import BLUE, GREY, INK, ORANGE, Picture
from hdsl.reporting.plots import frame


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
