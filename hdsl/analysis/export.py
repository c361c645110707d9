"""The further groups that ArviZ's own functions read: log-likelihoods, replicates and the prior."""

from collections import defaultdict

import numpy as np

from hdsl.analysis.chains import with_fresh_chains
from hdsl.analysis.labels import with_fresh_labels
from hdsl.analysis.projection import prior_draws
from hdsl.analysis.responses import log_likelihoods, replicates, scored
from hdsl.arrays import Array
from hdsl.errors import UsageError
from hdsl.expr import Dim, evaluate
from hdsl.results import ModelDraws
from hdsl.results.labelled import is_count, typed
from hdsl.simulation import Reader
from hdsl.simulation.reader import MOST_VALUES

PRIOR_DRAWS = 1000

type Group = list[tuple[str, Dim | None, Array]]


def further_groups(
    draws: ModelDraws, rng: np.random.Generator, *, log_likelihood: bool, predictive: bool, prior: bool
) -> dict[str, Group]:
    """Every group runs over the rows that give a term, so `observed_data` is among them."""
    model, reader = draws.binding.model, Reader(draws)
    lines = [(line, np.flatnonzero(scored(line))) for line in model.responses if line.parts]
    if reader.count * sum(len(rows) for _, rows in lines) > MOST_VALUES:
        cause = f"a value for every draw and row would take more than {MOST_VALUES * 8e-9:g} GB"
        raise UsageError(cause, fix="use fit.loo() and fit.ppc(), which work a few rows at a time")
    found: dict[str, Group] = defaultdict(list)
    before = prior_draws(draws.binding, PRIOR_DRAWS, rng) if prior else None
    if before:
        found["prior"] = [(q.name, q.dim, typed(before.of(q), counts=is_count(q))) for q in model.reported]
    fresh = Reader(with_fresh_labels(with_fresh_chains(draws, rng), model, rng))
    for line, rows in lines:
        dim = line.dim if len(rows) == line.dim.size else line.dim.subset(rows)
        cells = {"observed_data": evaluate(line.value)[rows]}
        if log_likelihood:
            terms = np.empty((reader.count, len(rows)))
            for positions, values in log_likelihoods(reader, line, model):
                terms[:, np.searchsorted(rows, positions)] = values
            found["log_likelihood"].append((line.name, dim, reader.by_chain(terms)))
        if predictive:
            cells["posterior_predictive"] = reader.by_chain(replicates(fresh, line, rows, rng))
        if before:
            cells["prior_predictive"] = replicates(Reader(before), line, rows, rng)[None]
        for group, values in cells.items():
            found[group].append((line.name, dim, typed(values, counts=line.law.family.discrete)))
    return found
