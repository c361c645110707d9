"""The draws themselves: in the order made, and two values against each other."""

from collections.abc import Sequence

import numpy as np

from hdsl.arrays import Floats
from hdsl.reporting.canvas import BLUE, GREY, ORANGE, Picture, fitted_label
from hdsl.reporting.plots.densities import COLOURS, DASHES
from hdsl.reporting.plots.frame import key, new_figure, number_axis, panels, plain
from hdsl.reporting.plots.series import Series, wants_log
from hdsl.results import Posterior
from hdsl.simulation import spaced

LAGS = 30
MOST_DOTS = 8000


def autocorrelation(values: Floats) -> Floats:
    """Of each chain, at lags 0 to LAGS. NaN for a chain that never moved."""
    centred, length = values - values.mean(axis=1, keepdims=True), values.shape[1]
    sums = np.array([np.vecdot(centred[:, lag:], centred[:, : length - lag]) for lag in range(min(LAGS + 1, length))])
    with np.errstate(all="ignore"):
        return np.asarray(sums / sums[0]).T


def trace_figure(posterior: Posterior, chosen: Sequence[Series]) -> Picture:
    note = "Good chains overlap like one band of noise, and their autocorrelation soon falls to 0."
    diverged = np.nonzero(posterior.divergent)[1] if posterior.divergent is not None else ()
    note += " Ticks mark divergent draws." if len(diverged) else ""
    figure = new_figure("Each chain, draw by draw, and its autocorrelation", 0.7 + 1.15 * len(chosen), note)
    grid = figure.add_gridspec(len(chosen), 2, width_ratios=(2.4, 1))
    for row, series in enumerate(chosen):
        trace, lags = (plain(figure.add_subplot(grid[row, column])) for column in (0, 1))
        values, is_last = series.values(posterior.draws), row == len(chosen) - 1
        log = wants_log(values)
        for at, correlations in enumerate(autocorrelation(np.log(values) if log else values)):
            colour = COLOURS[at % len(COLOURS)]
            trace.plot(values[at], color=colour, lw=0.4, alpha=0.7, rasterized=True)
            lags.plot(correlations, color=colour, lw=1, linestyle=DASHES[at % len(DASHES)])
        trace.plot(diverged, np.zeros(len(diverged)), "k|", transform=trace.get_xaxis_transform(), ms=12)
        trace.margins(x=0)
        number_axis(trace, "y", "", log=log, ticks=3)
        trace.set_ylabel("")
        trace.set_title(fitted_label(series.label, 34, lines=1) + " (log scale)" * log, loc="left", size=9.5, pad=3)
        lags.axhline(0, color=GREY, lw=0.6)
        lags.set(ylim=(min(-0.2, lags.get_ylim()[0]), 1.05), yticks=[0, 1])
        for axes, label in ((trace, "draw"), (lags, "lag")):
            number_axis(axes, "x", label * is_last, whole=True, ticks=4)
            axes.tick_params(labelbottom=is_last)
    return figure


def pairs_figure(posterior: Posterior, first: Series, second: Series) -> Picture:
    x, y = (series.values(posterior.draws).ravel() for series in (first, second))
    shown = spaced(len(x), MOST_DOTS)
    note = f"Each dot is one of {len(x):,} draws" + (f"; {len(shown):,} are shown." if len(shown) < len(x) else ".")
    figure = new_figure(f"{first.label} and {second.label}, jointly", 3.7, note)
    (axes,) = panels(figure, 1)
    axes.plot(x[shown], y[shown], "o", color=BLUE, ms=3, mew=0, alpha=min(0.5, 700 / len(shown)), rasterized=True)
    if posterior.divergent is not None and (diverged := posterior.divergent.ravel()).any():
        axes.plot(x[diverged], y[diverged], "x", color=ORANGE, ms=5, label="divergent", rasterized=True)
    number_axis(axes, "x", first.label, log=wants_log(x))
    number_axis(axes, "y", second.label, log=wants_log(y))
    key(figure, axes)
    return figure
