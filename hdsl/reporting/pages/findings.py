"""What a fit found, in plain words. Each sentence restates figures that the report's tables hold."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hdsl.analysis.pooling import Pooling
from hdsl.analysis.rank import Ranking
from hdsl.analysis.studies import Studies
from hdsl.arrays import Floats
from hdsl.reporting.formats import number, records, text_columns
from hdsl.results import Grid

SURE, LIKELY = 0.95, 0.75


def chance(share: float) -> str:
    """Draws cannot show that something is certain, or impossible."""
    return "over 99%" if share > 0.99 else "under 1%" if share < 0.01 else f"{share:.0%}"


def of_values(summary: Grid, interval: float) -> Iterator[str]:
    for row in records(Grid(text_columns(summary))):
        between = f"between {row['lower']} and {row['upper']} with {100 * interval:.4g}% probability"
        yield f"{row['name']} is about {row['median']}, and {between}."


def of_ranking(ranking: Ranking, meaning: str | None) -> Iterator[str]:
    columns, labels, name = ranking.table.columns, ranking.labels, f"{ranking.name}[{ranking.grouping}]"
    medians, order = text_columns(ranking.table)["median"], np.argsort(columns["median"])
    low, high = (f"{medians[at]} for “{labels[at]}”" for at in order[[0, -1]])
    what = f"the estimated {meaning}, {name}," if meaning else f"the estimate of {name}"
    yield f"Over its {len(labels):,} levels, {what} runs from {low} to {high}."
    if ranking.doubts:
        yield f"Its ranks are not to be trusted: {ranking.doubts[0]}."
        return
    for end in ("highest", "lowest")[: len(labels) - 1]:
        best = int(np.argmax(columns[f"p_{end}"]))
        share = columns[f"p_{end}"][best]
        which = f"“{labels[best]}”, with a chance of {chance(share)}"
        if share >= LIKELY:
            yield f"The {end} {name} is {'very ' * bool(share >= SURE)}probably that of {which}."
        else:
            yield f"The data do not settle which {name} is {end}. The likeliest is {which}."


def of_pooling(found: Pooling) -> Iterator[str]:
    weights = np.asarray(found.table.columns["shrinkage"])
    if (weights := weights[np.isfinite(weights)]).size:
        least, most = f"{weights.min():.0%}", f"{weights.max():.0%}"
        extent = least if least == most else f"{least} to {most}"
        name = f"{found.name}[{found.grouping}]"
        yield f"Each estimate of {name} gives {extent} of its weight to the prior that the levels share."


def of_checks(passed: Sequence[str], failed: Sequence[str]) -> str:
    if failed:
        return f"The model misfits: its replicates almost never match the data's {', '.join(failed)}."
    if passed:
        return f"Replicates from the model are consistent with the data's {', '.join(passed)}."
    return "These data allow no check of the model that could fail."


@dataclass(frozen=True)
class Measure:
    """What an average is, and how to say a figure of it. A chance comes in percent."""

    words: str
    is_chance: bool
    interval: float

    @property
    def unit(self) -> str:
        return " (%)" * self.is_chance

    def figures(self, draws: Floats, unit: str = "") -> list[str]:
        """The median and the interval's ends, with the digits that its width deserves."""
        values = np.quantile(draws, [0.5, (1 - self.interval) / 2, (1 + self.interval) / 2])
        return [text + unit for text in rounded(values, values[2] - values[1])]

    def values(self, draws: Floats) -> list[str]:
        """Each column's median, all with the same digits."""
        width = np.ptp(np.quantile(draws, [(1 - self.interval) / 2, (1 + self.interval) / 2], axis=0), axis=0).max()
        return [text + "%" * self.is_chance for text in rounded(np.median(draws, axis=0), width)]

    def _between(self, lower: str, upper: str) -> str:
        return f"({100 * self.interval:.4g}% interval: {lower} to {upper})"

    def level(self, draws: Floats) -> str:
        median, lower, upper = self.figures(draws, "%" * self.is_chance)
        return f"the {self.words} is {median} {self._between(lower, upper)}"

    def change(self, draws: Floats) -> str:
        sign, direction = (1, "higher") if np.median(draws) >= 0 else (-1, "lower")
        median, lower, upper = self.figures(sign * draws)
        size = f"{median}{' percentage points' * self.is_chance} {direction}"
        if not lower.startswith("−"):
            return f"{size} {self._between(lower, upper)}"
        opposite = "lower" if sign > 0 else "higher"
        return f"{size} {self._between(f'{lower[1:]} {opposite}', f'{upper} {direction}')}"


def rounded(values: Floats, width: float) -> list[str]:
    if not 1e-6 < width < 1e12:
        return [number(value).replace("-", "−") for value in values]
    places = 1 - math.floor(math.log10(width))
    return [f"{round(value, places):z,.{max(places, 0)}f}".replace("-", "−") for value in values]


def _direction(draws: Floats) -> str:
    rises = float((draws > 0).mean())
    share, word = (rises, "higher") if rises >= 0.5 else (float((draws < 0).mean()), "lower")
    if share >= SURE:
        return f"The probability that it is {word} at all is {chance(share)}."
    return f"The data do not settle the direction: the probability that it is {word} is {chance(share)}."


def of_contrast(measure: Measure, name: str, labels: tuple[str, str], means: Floats) -> str:
    """`means` has a column for each label, the reference first."""
    change, (before, after) = means[:, 1] - means[:, 0], measure.values(means)
    return (
        f"With {name} “{labels[1]}” rather than “{labels[0]}”, the {measure.words} is {measure.change(change)}: "
        f"{after} against {before}. {_direction(change)}"
    )


def of_slope(measure: Measure, name: str, step: float, draws: Floats) -> str:
    return (
        f"For each rise of {step:,.12g} in {name}, the {measure.words} is {measure.change(draws)}. {_direction(draws)}"
    )


def of_slopes(measure: Measure, name: str, labels: Sequence[str], draws: Floats) -> str:
    each = (f"“{label}”, {measure.change(own)}" for label, own in zip(labels, draws.T, strict=True))
    return f"For the same rise, by {name}: {'; '.join(each)}."


def of_curve(measure: Measure, name: str, labels: Sequence[str], means: Floats) -> str:
    """`means` has a column for each of the places, in order. A turn is named if it clearly passes both ends."""
    medians, texts, turns = np.median(means, axis=0), measure.values(means), []
    for word, sign in ("peak", 1), ("low", -1):
        at = int(np.argmax(sign * medians))
        if (sign * (means[:, [at]] - means[:, [0, -1]]) > 0).all(axis=1).mean() >= SURE:
            turns.append((at, f"a {word} of {texts[at]} near {labels[at]}"))
    through = f", through {' and '.join(text for _, text in sorted(turns))}," if turns else ""
    return (
        f"Along {name}, the {measure.words} goes from {texts[0]} at {labels[0]}{through} to {texts[-1]} at "
        f"{labels[-1]}. It ends {measure.change(means[:, -1] - means[:, 0])}."
    )


def of_extremes(measure: Measure, name: str, labels: Sequence[str], means: Floats) -> str:
    ends = np.argsort(np.median(means, axis=0))[[0, -1]]
    low, high = (f"{text} for “{labels[at]}”" for text, at in zip(measure.values(means[:, ends]), ends, strict=True))
    return f"Over the {len(labels):,} levels of {name}, the {measure.words} runs from {low} to {high}."


def of_studies(found: Studies, interval: float) -> Iterator[str]:
    def figures(table: Grid) -> list[str]:
        median, lower, upper = (table.columns[name][0] for name in ("median", "lower", "upper"))
        return rounded(np.array([median, lower, upper]), upper - lower)

    share, (median, lower, upper) = f"{100 * interval:.4g}%", figures(found.pooled)
    between = f"{share} interval: {lower} to {upper}"
    yield f"Pooled over its {len(found.labels):,} estimates, {found.name} is {median} ({between})."
    if found.new:
        _, lower, upper = figures(found.new)
        yield f"In a new study or group, its true value would lie between {lower} and {upper} with {share} probability."
