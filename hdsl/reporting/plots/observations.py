"""The data by group, and the data beside what the model replicates."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from hdsl.analysis.ppc import Example, PredictiveCheck
from hdsl.analysis.responses import censoring_of, copies_of, upper_limits, values_or_limits
from hdsl.arrays import Array, Floats
from hdsl.binding import Binding
from hdsl.distributions.categorical import level_codes
from hdsl.distributions.discrete import BETA_BINOMIAL, BINOMIAL
from hdsl.expr import Dim, Index, evaluate
from hdsl.ir import Censored, Response
from hdsl.reporting.canvas import BLUE, INK, ORANGE, SKY, Picture, fitted_label
from hdsl.reporting.plots import frame
from hdsl.reporting.plots.series import MOST

STEPS = 300  # points on a cumulative curve
MARKS = {
    Censored.NO: ("o", BLUE, "observed"),
    Censored.ABOVE: (">", ORANGE, "at least this"),
    Censored.BELOW: ("<", ORANGE, "at most this"),
    Censored.BETWEEN: ("D", ORANGE, "middle of an interval"),
}
SELF_CONSISTENCY_ROUNDS = 200


def _grouping(binding: Binding, response: Response, name: str | None) -> Index | None:
    """Each element's level of the grouping named, or else of the first that the response's table has."""
    levels, table = binding.levels, binding.scope.frame_of(response.dim)
    if name:
        dims = {q.name: q.dim for q in binding.model.quantities}
        return levels.of(levels.keys(dims.get(name)) or (binding.grouping(name),), response.dim)
    used = [keys for quantity in binding.model.quantities if (keys := levels.keys(quantity.dim))]
    beside = (tuple(key for key in own if not levels.is_listed(key)) for own in used)  # as region is in u[k, region]
    for keys in (*used, *filter(None, beside), *((member,) for own in used for member in levels.members(own[0]))):
        if table and keys[0].text != response.name and levels.positions(table, levels.dim(keys)) is not None:
            return levels.of(keys, response.dim)
    return None


def data_figure(binding: Binding, response: Response, grouping: str | None) -> Picture:
    if response.levels:
        return _shares_figure(response, response.levels, _grouping(binding, response, grouping))
    values, what, law = evaluate(response.value), response.name, response.law
    if any(part.up_to or part.censored is Censored.BELOW for part, _ in response.parts):
        values = (values_or_limits(response) + upper_limits(response)) / 2
    weights = evaluate(response.weights) if response.weights else np.ones(len(values))
    if law.family in (BINOMIAL, BETA_BINOMIAL) and not law.args[0].vars:
        trials = evaluate(law.args[0])
        values, what = values / np.where(trials > 0, trials, np.nan), f"{what} per trial"
    censored, index = censoring_of(response), _grouping(binding, response, grouping)
    codes = index.values if index else np.zeros(len(values), int)
    kept = np.isfinite(values) & (codes >= 0) & (weights > 0)
    values, codes, censored, weights = values[kept], codes[kept], censored[kept], weights[kept]
    dim = index.into if index else Dim("", 1, ["all rows"])
    counts = np.bincount(codes, minlength=dim.size)
    means = np.bincount(codes, weights * values, dim.size) / np.where(
        counts, np.bincount(codes, weights, dim.size), np.nan
    )
    order = np.argsort(np.nan_to_num(means, nan=-np.inf), kind="stable")
    labels, several = [dim.labels[level] for level in order], counts.max() > 1
    note = f"{len(values):,} observed values" + ", with the levels sorted by their mean" * bool(index and several)
    note += ". A mark is a row, whatever its weight; means are weighted" * bool(response.weights)
    title = f"{what}, by {dim.name}" if index else what
    figure = frame.new_figure(title, 0.7 + 0.3 * several + frame.levels_height(labels), f"{note}.")
    (axes,) = frame.panels(figure, 1)
    heights = np.argsort(order)[codes] + several * np.random.default_rng(0).uniform(-0.25, 0.25, len(codes))
    dot, raster = max(2, frame.mark_size(len(values) // 4 if several else len(values))), len(values) > frame.MANY_MARKS
    for side, (marker, colour, label) in MARKS.items():
        if (own := censored == side).any():
            look = {"ms": dot, "mew": 0, "alpha": 0.55 if several else 1, "rasterized": raster}
            axes.plot(values[own], heights[own], marker, color=colour, label=label)[0].set(**look)
    if several and not censored.any():
        size = 2 * frame.mark_size(dim.size)
        axes.plot(means[order], np.arange(dim.size), "|", color=INK, ms=size, mew=1.6, label="mean", rasterized=raster)
    frame.level_axis(axes, dim.name, labels)
    frame.number_axis(axes, "x", what)
    if several or censored.any():
        frame.key(figure, axes)
    return figure


def _shares_figure(response: Response, categories: Dim, index: Index | None) -> Picture:
    values, dim = evaluate(response.value), index.into if index else Dim("", 1, ["all rows"])
    codes = index.values if index else np.zeros(len(values), int)
    weights = copies_of(response) * (codes >= 0)
    counts = np.array(
        [np.bincount(codes.clip(0), weights * (values == code), dim.size) for code in level_codes(categories)]
    )
    shares, title = (
        counts / counts.sum(axis=0).clip(1e-300),
        f"{response.name}, by {dim.name}" if index else response.name,
    )
    figure = frame.new_figure(title, 1.1 + frame.levels_height(dim.labels), f"{counts.sum():,.0f} observed values.")
    (axes,) = frame.panels(figure, 1)
    edges, colours = np.arange(dim.size + 1) - 0.5, colormaps["viridis"](np.linspace(0, 0.95, categories.size))
    for label, share, end, colour in zip(categories.labels, shares, shares.cumsum(axis=0), colours, strict=True):
        axes.stairs(end, edges, baseline=end - share, orientation="horizontal", fill=True, color=colour, label=label)
    frame.level_axis(axes, dim.name, dim.labels)
    frame.number_axis(axes, "x", "share of the rows")
    if categories.size <= MOST:
        frame.key(figure, axes)
    return figure


def ppc_figure(check: PredictiveCheck) -> Picture:
    count, curves = min(MOST, len(check.table)), len(check.examples)
    note = "Below are statistics of the replicates, with the data's as a line. A line far out in a tail is a misfit."
    note += f" The first {count} of {len(check.table):,} are shown." if count < len(check.table) else ""
    if sides := {side for example in check.examples for side in example.censored[example.censored != 0].tolist()}:
        note += (
            f" Censored data are shown by their {'Kaplan-Meier' if sides == {Censored.ABOVE} else 'Turnbull'} curve."
        )
    note = " ".join([note, *check.notes])
    heights = [2.0] * curves + [0.9] * -(-count // 2)
    figure = frame.new_figure("The data beside replicates from the model", sum(heights) + 0.5 * len(heights), note)
    grid = figure.add_gridspec(len(heights), 2, height_ratios=heights, wspace=0.1)
    for row, example in enumerate(check.examples):
        _cumulative(frame.plain(figure.add_subplot(grid[row, :])), example)
    for at in range(count):
        axes, observed = frame.plain(figure.add_subplot(grid[2 * curves + at])), check.table.columns["observed"][at]
        values = check.replicated[np.isfinite(check.replicated[:, at]), at]
        if values.size:
            axes.stairs(*np.histogram(values, _bins(values)), fill=True, color=SKY)
        axes.axvline(observed, color=INK, lw=1.8)
        if values.size and not np.ptp(values):
            axes.set_xlim(min(values[0], observed) - 1, max(values[0], observed) + 1)
        axes.set_yticks([])
        axes.spines["left"].set_visible(False)
        whole = bool((values == values.round()).all())
        frame.number_axis(axes, "x", check.table.columns["statistic"][at], whole=whole, ticks=3)
    frame.key(figure, figure.axes[0])
    return figure


def _bins(values: Floats) -> Array:
    """Values on a lattice get bins that hold equally many of its points, or the histogram would be a comb."""
    distinct = np.unique(values.clip(*np.quantile(values, [0.002, 0.998], method="nearest")).round(12))
    span = distinct[-1] - distinct[0]
    gap = max(np.diff(distinct).min(), span / 1e6) if span else 0.1
    width = gap * np.ceil((span + gap) / 30 / gap)
    return np.asarray(distinct[0] - gap / 2 + width * np.arange(np.ceil((span + gap) / width) + 1))


def censored_shares(example: Example, points: Floats) -> Floats:
    """The share at or below each point (Turnbull 1974): Kaplan-Meier, with each interval spread out over its ends."""
    sides, tops = example.censored, example.observed if example.up_to is None else example.up_to
    values = np.union1d(example.observed, tops)
    count, places = len(values), np.searchsorted(values, example.observed)
    exact, above = (np.bincount(places[sides == side], minlength=count) for side in (Censored.NO, Censored.ABOVE))
    spread = (sides == Censored.BELOW) | (sides == Censored.BETWEEN)
    firsts, ends = np.where(sides < 0, 0, places + 1)[spread], np.searchsorted(values, tops[spread]) + 1
    events = exact + np.bincount(ends - 1, minlength=count)
    for _ in range(SELF_CONSISTENCY_ROUNDS if spread.any() else 1):
        at_risk = np.cumsum((events + above)[::-1])[::-1]
        shares = np.append(0, 1 - np.cumprod(1 - events / np.maximum(at_risk, 1e-300)))
        pulls = 1 / np.maximum(shares[ends] - shares[firsts], 1e-300)
        covering = np.cumsum(np.bincount(firsts, pulls, count + 1) - np.bincount(ends, pulls, count + 1))
        events = exact + np.diff(shares) * covering[:-1]
    return np.asarray(shares[np.searchsorted(values, points, side="right")])


def _cumulative(axes: Axes, example: Example) -> None:
    pooled = np.concatenate([example.observed, example.replicated[np.isfinite(example.replicated)]])
    low, high = np.quantile(pooled, [0.002, 0.998], method="nearest")
    # The data say nothing of the curve beyond their outermost limits.
    top = (example.observed if example.up_to is None else example.up_to).max()
    high = top if Censored.ABOVE in example.censored else max(high, top)
    low = example.observed.min() if Censored.BELOW in example.censored else min(low, example.observed.min())
    points = np.linspace(low, high, STEPS)
    if example.discrete:
        before, after = (side not in example.censored for side in (Censored.BELOW, Censored.ABOVE))
        points = np.unique([low - before, *points.round(), high + after])

    def shares(values: Floats) -> Array:
        return np.searchsorted(np.sort(values), points, side="right") / len(values)

    observed = censored_shares(example, points) if example.censored.any() else shares(example.observed)
    for at, values in enumerate(example.replicated):
        axes.step(points, shares(values), where="post", color=SKY, lw=0.6, label="" if at else "replicates")
    axes.step(points, observed, where="post", color=INK, lw=1.8, label="data")
    axes.set_ylim(-0.04, 1.04)
    frame.number_axis(axes, "x", example.name, whole=example.discrete, ticks=6)
    if example.levels and example.levels.size <= MOST:
        axes.set_xticks(level_codes(example.levels), [fitted_label(label, 12) for label in example.levels.labels])
    frame.number_axis(axes, "y", "share at or below", ticks=4)
