"""The parts that plots share: a titled figure, an axis of levels, and an axis of numbers."""

import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from hdsl.errors import printable
from hdsl.reporting.canvas import FAINT, GREY, INK, Picture, fitted_label
from hdsl.simulation import spaced

WIDTH = 6.0  # inches; narrow enough to read on a phone
ALL_NAMED = 40  # levels; beyond this, only some are labelled
SOME_NAMED = 13
MANY_MARKS = 600  # beyond this, marks are an image inside a vector file


def new_figure(title: str, height: float, note: str = "") -> Picture:
    title, note = textwrap.fill(printable(title), 62), textwrap.fill(printable(note), 88)
    figure = Picture(figsize=(WIDTH, height + 0.17 * len(f"{title}\n{note}".splitlines())), layout="constrained")
    figure.suptitle(title, x=0.01, ha="left", size=11, weight="bold", color=INK)
    if note:
        figure.supxlabel(note, x=0.01, ha="left", size=8.5, color=GREY)
    return figure


def panels(figure: Picture, count: int, heights: Sequence[float] | None = None) -> list[Axes]:
    grid = figure.add_gridspec(count, height_ratios=heights)
    return [plain(figure.add_subplot(grid[at])) for at in range(count)]


def paired_panels(figure: Picture, count: int) -> list[Axes]:
    """Two to a row, below a strip as wide as both, which carries the legend."""
    columns, rows = min(count, 2), -(-count // 2)
    grid = figure.add_gridspec(1 + rows, columns, height_ratios=[0.001, *[1] * rows], wspace=0.1)
    figure.add_subplot(grid[0, :]).set_axis_off()
    return [plain(figure.add_subplot(grid[columns + at])) for at in range(count)]


def plain(axes: Axes) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(GREY)
    axes.tick_params(labelsize=9, color=GREY)
    axes.set_axisbelow(True)
    return axes


def key(figure: Picture, axes: Axes) -> None:
    """A legend above the first panel, where it can hide nothing."""
    handles, labels = axes.get_legend_handles_labels()
    if labels:
        legend = figure.axes[0].legend(
            handles, labels, loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False, fontsize=9,
            borderaxespad=0.1, columnspacing=1, handletextpad=0.4, handlelength=1.8,
        )  # fmt: skip
        for sample in legend.get_lines():
            sample.set(markersize=5.5, markeredgewidth=1.1, alpha=1)


def number_axis(axes: Axes, which: str, label: str, *, log: bool = False, whole: bool = False, ticks: int = 5) -> None:
    axis = axes.xaxis if which == "x" else axes.yaxis
    axis.set_label_text(fitted_label(label, max(30, 8 * ticks)) + (" (log scale)" if log else ""), size=9.5)
    if log:
        axes.set(**{f"{which}scale": "log"})
        low, high = np.log10(axis.get_view_interval())
        steps = (1,) if high - low > ticks / 2.5 else (1, 2, 5) if high - low > 0.8 else range(1, 10)
        axis.set_major_locator(LogLocator(subs=steps, numticks=ticks + 2))
        axis.set_minor_locator(NullLocator())
    else:
        axis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 5, 10], integer=whole, min_n_ticks=2 if whole else 3))
    # Whole values, since an offset or a power of ten in the corner is easily missed.
    axis.set_major_formatter(FuncFormatter(lambda value, _: _tick(value, 6 if log else 12)))


def _tick(value: float, digits: int) -> str:
    return f"{value + 0.0:,.{digits}g}".replace("-", "−")


def levels_height(labels: Sequence[str]) -> float:
    """In inches, for an axis of these levels."""
    if len(labels) > ALL_NAMED:
        return 3.6
    return 0.3 + len(labels) * (0.33 if any("\n" in fitted_label(label, 26) for label in labels) else 0.21)


def level_axis(axes: Axes, grouping: str, labels: Sequence[str]) -> None:
    """The levels at heights 0, 1, 2, ..."""
    count = len(labels)
    named = spaced(count, count if count <= ALL_NAMED else SOME_NAMED)
    lines = 2 if count <= ALL_NAMED else 1
    axes.set_yticks(named, [fitted_label(labels[at], 26, lines) for at in named], size=9, linespacing=1)
    axes.set_ylim(-0.6 - count / 100, count - 0.4 + count / 100)
    shown = "" if len(named) == count else f" ({len(named)} of {count:,} are named)"
    axes.set_ylabel(fitted_label(grouping, 20 if count > 5 else 10, lines=1) + shown, size=9.5)
    axes.grid(axis="x", color=FAINT)


def mark_size(count: int) -> float:
    """A dot's diameter in points, when there are this many."""
    return 5.5 if count <= ALL_NAMED else 3 if count <= 200 else 1.6


def percent(share: float) -> str:
    return f"{100 * share:.4g}%"
