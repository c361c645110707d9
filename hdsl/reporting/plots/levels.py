"""A group effect, level by level: its intervals and its ranks."""

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.ticker import PercentFormatter

from hdsl.analysis.rank import Ranking
from hdsl.reporting.canvas import BLUE, INK, SKY, Picture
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
