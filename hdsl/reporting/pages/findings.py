"""What a fit found, in plain words. Each sentence restates figures that the report's tables hold."""

from collections.abc import Iterator

import numpy as np

from hdsl.analysis.pooling import Pooling
from hdsl.analysis.ppc import PredictiveCheck
from hdsl.analysis.rank import Ranking
from hdsl.reporting.formats import records, text_columns
from hdsl.results import Grid

SURE, LIKELY = 0.95, 0.75


def chance(share: float) -> str:
    """Draws cannot show that something is certain, or impossible."""
    return "over 99%" if share > 0.99 else "under 1%" if share < 0.01 else f"{share:.0%}"


def of_values(summary: Grid, interval: float) -> Iterator[str]:
    for row in records(Grid(text_columns(summary))):
        between = f"between {row['lower']} and {row['upper']} with {100 * interval:.4g}% probability"
        yield f"{row['name']} is about {row['median']}, and {between}."


def of_ranking(ranking: Ranking) -> Iterator[str]:
    columns, labels, name = ranking.table.columns, ranking.labels, f"{ranking.name}[{ranking.grouping}]"
    medians, order = text_columns(ranking.table)["median"], np.argsort(columns["median"])
    low, high = (f"{medians[at]} for “{labels[at]}”" for at in order[[0, -1]])
    yield f"Over its {len(labels):,} levels, the estimate of {name} runs from {low} to {high}."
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


def of_check(check: PredictiveCheck) -> str:
    if surprising := check.surprising:
        return f"The model misfits: its replicates almost never match the data's {', '.join(surprising)}."
    return f"Replicates from the model are consistent with the data's {', '.join(check.table.columns['statistic'])}."
