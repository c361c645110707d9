"""Randomised quantile residuals (Dunn and Smyth, 1996): where each value falls among replicates of its own row.

All replicates come from one draw of the posterior. If the model is right, that draw could have made the data, so the
residuals are independent and uniform however few rows each group has (Johnson, 2007). An average over the draws would
bunch them in the middle. Ranks need no distribution function, so they serve every law.
"""

import math
from dataclasses import dataclass

import numpy as np

from hdsl.analysis.calibrate import uniformity
from hdsl.analysis.labels import own_labels, with_fresh_labels
from hdsl.analysis.responses import copies_of, positions_of, to_column
from hdsl.arrays import Floats, Ints
from hdsl.ir import BoundModel, Censored, Response
from hdsl.results import ModelDraws
from hdsl.simulation import Block, Draws, Reader, draw_from, slices
from hdsl.simulation.reader import scattered

MOST_REPLICATES, FEWEST_REPLICATES, WORK = 1000, 100, 50_000_000
EARLY = 8  # draws
FEWEST_TESTED = 8  # rows


@dataclass(frozen=True, eq=False)
class Quantiles:
    """For each element, the shares between which its residual is uniform: wide for a count or a censored value."""

    low: Floats  # NaN where an element gives no term
    high: Floats
    reader: Reader  # of the one draw

    def drawn(self, rng: np.random.Generator, elements: Ints | slice = slice(None)) -> Floats:
        low = self.low[elements]
        return low + rng.random(len(low)) * (self.high[elements] - low)


def quantiles(draws: ModelDraws, response: Response, rng: np.random.Generator) -> Quantiles:
    count = int(np.clip(WORK // response.dim.size, FEWEST_REPLICATES, MOST_REPLICATES))
    order = scattered(math.prod(draws.shape))
    # A level that is not held is drawn in this order, so a late draw would cost all those before it.
    reader = Reader(draws, chosen=rng.choice(order[:EARLY] if draws.deferred else order, 1))
    source = _over_labels(reader, draws.binding.model, response, count, rng)
    ranks = np.full((2, response.dim.size), np.nan)
    for part, rows in response.parts:
        positions = positions_of(response, rows)
        for run in slices(len(positions), count):
            block = Block(
                [part.value, part.up_to or part.value, *part.law.exprs], part.dim, np.arange(run.start, run.stop)
            )
            value, top, *args = block.tape(source.inputs(block))
            fresh = draw_from(part.law, args, (count, block.size), rng)
            under, at_most = (fresh < value).sum(axis=0), (fresh <= value).sum(axis=0)
            ends = {
                Censored.NO: (under, at_most),
                Censored.ABOVE: (at_most, count),
                Censored.BELOW: (0, at_most),
                Censored.BETWEEN: (at_most, (fresh <= top).sum(axis=0)),
            }
            ranks[0, positions[run]], ranks[1, positions[run]] = ends[part.censored]
    low, high = ranks[0] / (count + 1), (ranks[1] + 1) / (count + 1)
    falls = np.diff(to_column(response, np.array([0.3, 0.6])))[0] < 0  # as with `1 / y ~`
    return Quantiles(1 - high, 1 - low, reader) if falls else Quantiles(low, high, reader)


def _over_labels(one: Reader, model: BoundModel, response: Response, count: int, rng: np.random.Generator) -> Reader:
    """The one draw, repeated with fresh labels for each replicate if the rows have their own."""
    if not (labels := own_labels(model.program.unknowns, response.dim)):
        return one
    read = response.law.vars.union(*(label.vars for label in labels))
    unknowns = (unknown for unknown in model.program.unknowns if unknown.name in read)
    values = {u.name: np.broadcast_to(one.whole(u.var, u.dim), (1, count, u.size)) for u in unknowns}
    return Reader(with_fresh_labels(Draws(values, (1, count)), model, rng))


def is_weighted(response: Response) -> bool:
    return not np.isin(copies_of(response), (0, 1)).all()


def uniform_chance(response: Response, residuals: Floats) -> float:
    """The p-value of a test for a shift or a wrong spread. NaN for few rows, or rows that stand for several."""
    present = residuals[~np.isnan(residuals)]
    if len(present) < FEWEST_TESTED or is_weighted(response):
        return np.nan
    return float(uniformity([response.name], present[:, None]).columns["p_value"][0])


def in_words(name: str, chance: float) -> str:
    if np.isnan(chance):
        return f"The quantile residuals of {name} are not tested, since its rows are few or weighted."
    if chance < 0.01:
        size = "< 0.001" if chance < 0.001 else f"= {chance:.3f}"
        return f"The quantile residuals of {name} are not uniform (p {size}), which suggests a misfit."
    return f"The quantile residuals of {name} are consistent with being uniform (p = {chance:.2f})."
