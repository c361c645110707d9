"""Predicted against observed shares of a yes-or-no response.

Each draw sorts the rows into bins by its own chances. Bins by the fitted chances would flatter or slander a model with
group effects, since a group's fitted chance follows its own outcomes.
"""

import numpy as np

from hdsl.analysis.expectation import expected, trials_of
from hdsl.analysis.responses import Replicator, censoring_of, chosen_responses, copies_of, scored
from hdsl.binding import Binding
from hdsl.distributions.discrete import BERNOULLI
from hdsl.errors import UsageError
from hdsl.expr import ONE, evaluate
from hdsl.ir import Response
from hdsl.results import Grid, ModelDraws
from hdsl.simulation import Block, Reader, slices

MOST_BINS, TRIALS_TO_A_BIN = 10, 20
MOST_COPIES = 30  # of a weighted row, that are replicated; their error is scaled up to that of all
MOST_DRAWS, FEWEST_DRAWS, WORK = 1000, 100, 20_000_000


def yes_or_no(binding: Binding, name: str | None) -> Response:
    """The response of this name, or the first of its kind."""
    lines = [line for line in chosen_responses(binding, name) if line.parts]
    for line in (line for line in lines if line.law.family is BERNOULLI or trials_of(line)):
        if censoring_of(line).any():
            raise UsageError(f"{line.name} is censored, so its shares are not known", fix="plot its residuals instead")
        return line
    cause = "this plot needs a yes-or-no response, or successes among known trials"
    raise UsageError(cause, fix="plot the residuals instead")


def reliability(draws: ModelDraws, line: Response, rng: np.random.Generator, interval: float) -> Grid:
    """For each bin: its `trials`, `predicted` and `observed` shares, and the `lower` and `upper` that chance allows."""
    trials = np.broadcast_to(evaluate(trials_of(line) or ONE), line.dim.size)
    rows = np.flatnonzero(scored(line) & (trials > 0))
    trials, observed, copies = trials[rows], evaluate(line.value)[rows], copies_of(line)[rows]
    reader = Reader(draws, int(np.clip(WORK // max(1, len(rows)), FEWEST_DRAWS, MOST_DRAWS)))
    mean, source = (
        Block([expected(draws.binding.scope.observed[line.name], line)], line.dim, rows),
        Replicator(line, rows),
    )
    sizes, sums = copies * trials, []
    drawn = np.ceil(copies).clip(1, MOST_COPIES)
    bins = int(np.clip(sizes.sum() // TRIALS_TO_A_BIN, 2, MOST_BINS))
    for among in slices(reader.count, max(1, len(rows))):
        expecteds = np.broadcast_to(mean.tape(reader.inputs(mean, among))[0], (among.stop - among.start, len(rows)))
        errors = sum((turn < drawn) * (source.draw(reader, rng, among) - expecteds) for turn in range(int(drawn.max())))
        for means, noise in zip(expecteds, np.sqrt(copies / drawn) * errors, strict=True):
            _, ties = np.unique((means / trials).round(12), return_inverse=True)  # equal chances stay together
            mass = np.bincount(ties, sizes)
            places = (bins * (np.cumsum(mass) - mass / 2) / mass.sum()).astype(int)[ties]
            sums.append([np.bincount(places, part, bins) for part in (sizes, copies * means, copies * observed, noise)])
    counts, *totals = np.moveaxis(np.reshape(sums, (-1, 4, bins)), 1, 0)
    kept = (counts > 0).mean(axis=0) >= min(0.25, (counts > 0).mean(axis=0).max())
    predicted, seen, noise = np.array(totals)[..., kept] / np.where(counts > 0, counts, np.nan)[:, kept]
    centre, ends = (
        np.nanmean(predicted, axis=0),
        np.nanquantile(noise, [(1 - interval) / 2, (1 + interval) / 2], axis=0),
    )
    lower, upper = (centre + ends).clip(0, 1)
    columns = {"trials": counts[:, kept].mean(axis=0), "predicted": centre, "observed": np.nanmean(seen, axis=0)}
    return Grid(columns | {"lower": lower, "upper": upper}, keyed=False)
