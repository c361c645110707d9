"""Where a model misses: quantile residuals, and predicted against observed shares."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from matplotlib.axes import Axes

from hdsl.analysis.expectation import trials_of
from hdsl.analysis.fitted import centre_of
from hdsl.analysis.residuals import in_words, is_weighted, quantiles, uniform_chance
from hdsl.analysis.responses import copies_of, scored
from hdsl.analysis.tabulate import columns_of
from hdsl.arrays import Array, Floats
from hdsl.binding import Binding
from hdsl.errors import HdslError, UsageError, did_you_mean, some_of
from hdsl.expr import ONE, evaluate
from hdsl.ir import Response
from hdsl.reporting.canvas import BLUE, GREY, INK, ORANGE, SKY, Picture, fitted_label
from hdsl.reporting.plots import frame
from hdsl.reporting.plots.series import MOST, wants_log
from hdsl.results import Grid, ModelDraws
from hdsl.simulation import spaced

MOST_DOTS, MOST_COPIES = 3000, 100_000
FEW_LEVELS = 12  # a grouping with more is shown only if it is named
BINS, ROWS_TO_A_BIN = 8, 25
QUARTILES = (0.25, 0.5, 0.75)


def _predictors(binding: Binding, line: Response, names: Sequence[str]) -> tuple[dict[str, Array], list[str]]:
    """The columns that are named, or else those that the line and its effects read; and those left out."""
    scope, table = binding.scope, binding.scope.frame_of(line.dim)
    own = columns_of(table.table, scope.spec) if table else {}
    above = scope.ancestors([scope.observed[line.name]])
    lines = [scope.observed[line.name], *(own for name, own in scope.unknowns.items() if name in above)]
    read = list(dict.fromkeys(name for own in lines for name in scope.columns_in(own.inputs) if name != line.name))
    found: dict[str, Array] = {}
    for name in names or read:
        if (header := table.column(name) if table else None) in own:
            found[name] = own[header]
        elif table and header:
            with suppress(HdslError):  # a kept column is read as labels, and then as numbers if it has only those
                found[name] = columns_of(table.table, scope.spec, [header])[header]
                found[name] = table.table.numbers(header)
        else:
            with suppress(HdslError):  # a group-level table's numbers, or a derived column
                forward = binding.forward()
                values = forward.lower(binding.grouping(name), forward.response(line.name).dim)
                if values.dim and not values.vars:
                    found[name] = evaluate(values)
        if names and name not in found:
            fix = did_you_mean(name, read, f"its line reads {some_of(read) or 'none'}; --keep keeps another at fitting")
            raise UsageError(f"the fit has no column '{name}' beside {line.name}", fix=fix)
    if not names:
        counts = {name: len(set(values.tolist())) for name, values in found.items()}
        found = {n: v for n, v in found.items() if counts[n] > 1 and (v.dtype != object or counts[n] <= FEW_LEVELS)}
    shown = dict(list(found.items())[: MOST - 2])
    return shown, [name for name in names or read if name not in shown]


def residuals_figure(draws: ModelDraws, line: Response, names: Sequence[str], rng: np.random.Generator) -> Picture:
    columns, left_out = _predictors(draws.binding, line, names)
    found, (centre, remarks) = quantiles(draws, line, rng), centre_of(draws.binding, line)
    residuals = found.drawn(rng)
    notes = [in_words(line.name, uniform_chance(line, residuals)), *remarks]
    rows = np.flatnonzero(scored(line))
    if is_weighted(line):  # each copy of a row has a residual of its own
        ends = np.cumsum(copies_of(line)[rows])
        count = int(np.clip(ends[-1], len(rows), max(len(rows), MOST_COPIES)))
        rows = rows[np.searchsorted(ends, (np.arange(count) + 0.5) * ends[-1] / count)]
        notes.append("Rows are repeated by their weights.")
    residuals = found.drawn(rng, rows) if is_weighted(line) else residuals[rows]
    trials = np.broadcast_to(evaluate(trials_of(line) or ONE), line.dim.size)
    # In the same draw, since a fitted value that follows its own row would show a trend under the right model.
    fitted = found.reader.whole(centre, line.dim)[0] / np.where(trials > 0, trials, np.nan)
    against = [(f"fitted {line.name}" + " per trial" * bool(trials_of(line)), fitted)] * bool(centre.vars)
    against += columns.items()
    notes.append("If the model is right, the orange quartiles stay near the grey lines.")
    notes += [f"Not shown, unless named: {some_of(left_out)}."] if left_out else []
    height = 0.5 + 2.0 * -(-(1 + len(against)) // 2)
    figure = frame.new_figure(f"Quantile residuals of {line.name}", height, " ".join(notes))
    overall, *others = frame.paired_panels(figure, 1 + len(against))
    shown = spaced(len(residuals), MOST_DOTS)
    overall.plot([0, 1], [0, 1], color=GREY, lw=0.8)
    overall.plot((shown + 0.5) / len(residuals), np.sort(residuals)[shown], color=BLUE, lw=1.8)
    frame.number_axis(overall, "x", "if the model is right", ticks=3)
    for axes, (name, values) in zip(others, against, strict=True):
        _against(axes, name, values[rows], residuals, rng)
    for at, axes in enumerate((overall, *others)):
        axes.set(ylim=(-0.03, 1.03), yticks=[0, 0.5, 1])
        axes.set_ylabel("" if at % 2 else "residual", size=9.5)
    return figure


def _against(axes: Axes, name: str, values: Array, residuals: Floats, rng: np.random.Generator) -> None:
    labels = None
    if values.dtype == object:
        labels, codes = np.unique(values.astype(str), return_inverse=True)
        values = codes.astype(float)
    present = np.isfinite(values)
    values, residuals = values[present], residuals[present]
    if not len(values):
        return
    distinct, bins = np.unique(values, return_inverse=True)
    jitter = 0.25 * np.diff(distinct).min() if 1 < len(distinct) <= FEW_LEVELS else 0
    log = labels is None and not jitter and wants_log(values)
    if labels is None and len(distinct) > FEW_LEVELS:
        shares = np.linspace(0, 1, 1 + int(np.clip(len(values) // ROWS_TO_A_BIN, 1, BINS)))[1:-1]
        bins = np.unique(np.searchsorted(np.quantile(values, shares), values), return_inverse=True)[1]
    shown = rng.permutation(len(values))[:MOST_DOTS]
    dots = axes.plot(values[shown] + jitter * rng.uniform(-1, 1, len(shown)), residuals[shown], "o", color=SKY)[0]
    dots.set(ms=frame.mark_size(len(shown) // 3) * 0.8, mew=0, alpha=0.7, rasterized=len(shown) > frame.MANY_MARKS)
    groups = np.split(np.argsort(bins, kind="stable"), np.cumsum(np.bincount(bins))[:-1])
    places = [np.median(values[own]) for own in groups]
    for share, heights in zip(
        QUARTILES, np.transpose([np.quantile(residuals[own], QUARTILES) for own in groups]), strict=True
    ):
        axes.axhline(share, color=GREY, lw=0.6)
        axes.plot(
            places,
            heights,
            "_" if labels is not None else ".-",
            color=ORANGE,
            lw=1.2,
            ms=12 if labels is not None else 4,
            mew=1.6,
        )
    frame.number_axis(axes, "x", name, log=log, ticks=3)
    if labels is not None:
        named = spaced(len(labels), FEW_LEVELS)
        texts = [fitted_label(labels[at], 10, lines=1) for at in named]
        axes.set_xticks(named, texts, rotation=90 * (len(texts) * max(map(len, texts)) > 22), size=8)


def calibration_figure(name: str, table: Grid, interval: float) -> Picture:
    columns = table.columns
    note = "The rows are sorted into bins by their predicted chance. If the model is right, a bin's observed share"
    note += f" lies on its bar at least {frame.percent(interval)} of the time."
    figure = frame.new_figure(f"Predicted and observed shares of {name}", 3.9, note)
    (axes,) = frame.panels(figure, 1)
    axes.vlines(
        columns["predicted"], columns["lower"], columns["upper"], color=SKY, lw=5, label="if the model is right"
    )
    axes.plot(columns["predicted"], columns["observed"], "o", color=INK, ms=5, label="data")
    ends = np.concatenate([columns[key] for key in ("lower", "upper", "observed")])
    axes.plot([ends.min(), ends.max()], [ends.min(), ends.max()], color=GREY, lw=0.8, zorder=1)
    frame.number_axis(axes, "x", "predicted share")
    frame.number_axis(axes, "y", "observed share")
    frame.key(figure, axes)
    return figure
