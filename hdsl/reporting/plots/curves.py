"""An effect with structure in its own order: a curve or a series with its band, or a surface at its places."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.ticker import FuncFormatter

from hdsl.arrays import Floats
from hdsl.binding import Binding, dates_of
from hdsl.diagnostics import Spread
from hdsl.reporting.canvas import FAINT, GREY, LOOKS, Picture, fitted_label
from hdsl.reporting.plots import frame
from hdsl.simulation import spaced
from hdsl.structures import Site
from hdsl.tables.spelling import is_number

MOST_COPIES = 200


def has_curve(binding: Binding, name: str) -> bool:
    """Whether its levels have places to draw them at. A map or a matrix gives none, and a page has two axes."""
    site = binding.structures[name][0] if name in binding.structures else None
    return site is not None and not site.relation and (len(site.axes) == 1 or (len(site.axes), site.count) == (2, 1))


def places_of(labels: Sequence[str]) -> tuple[Floats, bool]:
    """Numbers or dates as Matplotlib places them, and whether they are dates."""
    if not all(map(is_number, labels)) and (found := dates_of(labels)):
        return date2num(np.datetime64(0, "s")) + found.local / 86400, True
    return np.array(labels, float), False


def place_axis(axes: Axes, which: str, name: str, *, is_date: bool) -> None:
    frame.number_axis(axes, which, name, ticks=7)
    axis = axes.xaxis if which == "x" else axes.yaxis
    if is_date:
        axis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
        axis.set_major_formatter(ConciseDateFormatter(locator))
    elif np.abs(axis.get_view_interval()).max() < 10_000:  # a year has no comma
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value + 0.0:.12g}".replace("-", "−")))


def band(axes: Axes, x: Floats, lower: Floats, upper: Floats, colour: str, *, at_levels: bool) -> None:
    """Between fitted levels that are far apart there is none, since the ends would understate its width."""
    gaps = np.diff(x)
    longest = max(4 * np.median(gaps), np.ptp(x) / 15) if at_levels and gaps.size else np.inf
    for run in np.split(np.arange(len(x)), np.flatnonzero(gaps > longest) + 1):
        raster, edge = len(x) > frame.MANY_MARKS, 2 * (len(run) == 1)
        axes.fill_between(x[run], lower[run], upper[run], color=colour, alpha=0.18, lw=edge, rasterized=raster)


def curve_figure(site: Site, found: Spread, interval: float) -> Picture:
    return (_curves if len(site.axes) == 1 else _surface)(site, found, interval)


def _along(site: Site, axis: int) -> tuple[Floats, bool]:
    places, is_date = places_of(site.levels[axis].into.labels)
    return places[site.levels[axis].values], is_date


def _curves(site: Site, found: Spread, interval: float) -> Picture:
    copies, few, (x, is_date) = spaced(site.count, MOST_COPIES), site.count <= len(LOOKS), _along(site, 0)
    by = site.copies.into if site.copies else None
    note = f"Medians and central {frame.percent(interval)} intervals at the fitted values of {site.axes[0]}."
    if by and not few:
        note = f"The median for each of {f'{len(copies)} of the ' * (len(copies) < by.size)}{by.size:,} levels of "
        note += f"{by.name}. The table has their intervals."
    figure = frame.new_figure(f"{site.name} along {site.axes[0]}" + (f", by {by.name}" if by else ""), 3.4, note)
    (axes,) = frame.panels(figure, 1)
    axes.axhline(0, color=GREY, lw=0.8)
    for copy in copies:
        own = np.flatnonzero(site.copy == copy)
        own, (colour, _, dashes) = own[np.argsort(x[own])], LOOKS[copy if few else 0]
        label, raster = fitted_label(by.labels[copy], 22, 1) if by and few else "", site.dim.size > frame.MANY_MARKS
        (line,) = axes.plot(x[own], found.median[own], color=colour, label=label, marker="." * (len(own) == 1))
        line.set(ls=dashes, lw=1.8 if few and not raster else 0.7, alpha=1 if few else 0.6, rasterized=raster)
        if few:
            band(axes, x[own], found.lower[own], found.upper[own], colour, at_levels=True)
    axes.grid(axis="y", color=FAINT)
    place_axis(axes, "x", site.axes[0], is_date=is_date)
    frame.number_axis(axes, "y", site.name)
    frame.key(figure, axes)
    return figure


def _surface(site: Site, found: Spread, interval: float) -> Picture:
    (x, x_is_date), (y, y_is_date) = _along(site, 0), _along(site, 1)
    note = "Each dot is a fitted place. The command hdsl predict gives the places between them."
    figure = frame.new_figure(f"{site.name} over {site.axes[0]} and {site.axes[1]}", 6.2, note)
    looks = [
        (found.median, f"median of {site.name}", "RdBu_r", CenteredNorm()),
        (found.upper - found.lower, f"width of its {frame.percent(interval)} interval", "YlGn", Normalize(0)),
    ]
    for axes, (values, label, colours, norm) in zip(frame.panels(figure, 2), looks, strict=True):
        size = float(np.clip(6000 / len(x), 12, 90))
        dots = axes.scatter(x, y, size, values, cmap=colours, norm=norm, edgecolors=GREY, linewidths=0.4)
        bar = figure.colorbar(dots, ax=axes)
        bar.set_label(fitted_label(label, 30), size=9.5)
        bar.ax.tick_params(labelsize=9)
        place_axis(axes, "x", site.axes[0], is_date=x_is_date)
        place_axis(axes, "y", site.axes[1], is_date=y_is_date)
    return figure
