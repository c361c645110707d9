"""Marginal distributions: beside their priors, or from several runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from scipy.ndimage import gaussian_filter1d

from hdsl.analysis.agreement import Comparison
from hdsl.arrays import Array, Floats
from hdsl.expr import range_of
from hdsl.ir import Program
from hdsl.passes.shifts import upstream
from hdsl.reporting.canvas import BLUE, GREEN, GREY, INK, ORANGE, PINK, SKY, YELLOW, Picture
from hdsl.reporting.plots.frame import key, new_figure, number_axis, paired_panels, percent
from hdsl.reporting.plots.series import Series, wants_log
from hdsl.results import Posterior
from hdsl.simulation import run_deferring

BINS = 200
MOST_BARS = 40
PRIOR_DRAWS, PRIOR_VALUES = 100_000, 4_000_000
COLOURS = (BLUE, ORANGE, GREEN, PINK, INK, YELLOW, SKY)
DASHES = ("-", "--", "-.", ":", (0, (6, 1, 1, 1, 1, 1)), (0, (8, 3)))


@dataclass(frozen=True)
class Window:
    """The stretch that a panel shows, cut into bins."""

    edges: Array
    log: bool = False
    whole: bool = False  # one bin for each whole number

    @classmethod
    def around(cls, values: Floats, series: Series) -> Window:
        low, high = np.quantile(values, [0.002, 0.998])
        if low == high:
            return cls(low + np.array([-1.5, -0.5, 0.5, 1.5]), whole=True)
        if high - low <= MOST_BARS and (values == values.round()).all():
            return cls(np.arange(np.floor(low) - 0.5, np.ceil(high) + 1), whole=True)
        least, most = range_of(series.expr)
        if log := wants_log(values):
            with np.errstate(divide="ignore"):
                low, high, least, most = np.log([low, high, max(least, 0), most])
        margin = 0.15 * (high - low)
        return cls(np.linspace(max(least, low - margin), min(most, high + margin), BINS + 1), log)

    @property
    def points(self) -> Array:
        centres = (self.edges[:-1] + self.edges[1:]) / 2
        return np.asarray(np.exp(centres) if self.log else centres)

    def heights(self, values: Floats) -> Array:
        """A kernel estimate on the axis's scale, reflected at the ends. Draws beyond them count in the total."""
        with np.errstate(all="ignore"):
            scaled = np.log(values) if self.log else values
        inside, step = scaled[(scaled >= self.edges[0]) & (scaled <= self.edges[-1])], self.edges[1] - self.edges[0]
        heights = np.histogram(inside, self.edges)[0] / (values.size * step)
        if self.whole or inside.size < 2:
            return np.asarray(heights)
        spread = min(inside.std(), np.ptp(np.quantile(inside, [0.25, 0.75])) / 1.34)
        return np.asarray(gaussian_filter1d(heights, max(0.5, 0.9 * spread * inside.size**-0.2 / step)))

    def label(self, axes: Axes, text: str, ticks: int) -> None:
        axes.set(yticks=[], ylim=(-0.07 * axes.get_ylim()[1], None))
        axes.spines["left"].set_visible(False)
        axes.margins(x=0)
        number_axis(axes, "x", text, log=self.log, whole=self.whole, ticks=ticks)


def prior_values(posterior: Posterior, series: Series) -> Floats | None:
    """Draws from the prior; None if it rests on an improper one."""
    model = posterior.binding.model
    unknowns = (*model.program.unknowns, *model.predictions)
    needed = upstream(Program(unknowns), set(series.expr.vars))
    steps = [unknown for unknown in unknowns if unknown.name in needed]
    if not steps or any(step.law.family.draw is None for step in steps):
        return None
    shape = (1, int(np.clip(PRIOR_VALUES // sum(step.size for step in steps), 500, PRIOR_DRAWS)))
    with np.errstate(all="ignore"):  # a vague prior overflows, far outside any window
        draws = run_deferring(steps, {}, shape, np.random.default_rng(0))
        return series.values(draws)


def _layout(title: str, note: str, count: int) -> tuple[Picture, list[Axes], int]:
    figure = new_figure(title, 2.8 if count == 1 else 0.7 + 1.55 * -(-count // 2), note)
    return figure, paired_panels(figure, count), 6 if count == 1 else 3


def density_figure(posterior: Posterior, chosen: Sequence[Series], interval: float) -> Picture:
    priors = [prior_values(posterior, series) for series in chosen]
    note = f"The dot is the median, and the bar the central {percent(interval)} interval."
    if improper := [s.label for s, prior in zip(chosen, priors, strict=True) if prior is None and s.expr.vars]:
        note += f" No prior is drawn where it is Flat or a Density: {', '.join(improper)}."
    figure, all_axes, ticks = _layout("Before and after the data", note, len(chosen))
    for axes, series, prior in zip(all_axes, chosen, priors, strict=True):
        values = series.values(posterior.draws)
        window = Window.around(values, series)
        heights = window.heights(values)
        if window.whole:
            axes.bar(window.points, heights, 0.7, color=(BLUE, 0.5), label="posterior")
        else:
            axes.fill_between(window.points, heights, color=BLUE, alpha=0.2, lw=0)
            axes.plot(window.points, heights, color=BLUE, label="posterior")
        if prior is not None:
            axes.plot(window.points, window.heights(prior), "x" if window.whole else "--", color=ORANGE, label="prior")
        low, middle, high = np.quantile(values, [(1 - interval) / 2, 0.5, (1 + interval) / 2])
        axes.plot([low, middle, high], [0, 0, 0], "-o", color=INK, lw=2.2, ms=5, markevery=[1])
        window.label(axes, series.label, ticks)
    key(figure, max(all_axes, key=lambda axes: len(axes.get_legend_handles_labels()[1])))
    return figure


def compare_figure(runs: Mapping[str, Mapping[str, Floats]], chosen: Sequence[Series], found: Comparison) -> Picture:
    """`runs` holds each run's draws of each series, by its label."""
    statuses = dict(zip(found.runs.columns["run"], found.runs.columns["status"], strict=True))
    notes = [*(f"{run}: {status}." for run, status in statuses.items() if status != "counted")]
    notes += [f"{difference}." for difference in found.differences[:3]]
    title = f"Backends compared: {found.verdict}"
    figure, all_axes, ticks = _layout(title, " ".join(notes), len(chosen))
    for axes, series in zip(all_axes, chosen, strict=True):
        window = Window.around(np.concatenate([run[series.label].ravel() for run in runs.values()]), series)
        for at, (name, run) in enumerate(runs.items()):
            colour = COLOURS[at % len(COLOURS)] if statuses[name] == "counted" else GREY
            look = {"color": colour, "linestyle": DASHES[at % len(DASHES)], "marker": "o" if window.whole else ""}
            axes.plot(window.points, window.heights(run[series.label]), label=name)[0].set(**look)
        window.label(axes, series.label, ticks)
    key(figure, all_axes[0])
    figure.trusted = found.verdict == "agree"
    return figure
