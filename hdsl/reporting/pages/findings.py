"""What a fit found, in plain words. Each sentence restates figures that the report's tables hold."""

from collections.abc import Iterator

import numpy as np

from hdsl.analysis.pooling import Pooling
from hdsl.analysis.ppc import PredictiveCheck
from hdsl.analysis.rank import Ranking
from hdsl.reporting.formats import records, text_columns
from hdsl.results import Grid

SURE, LIKELY = 0.9, 0.5


def chance(share: float) -> str:
    """Draws cannot show that something is certain, or impossible."""
    return "over 99%" if share > 0.99 else "under 1%" if share < 0.01 else f"{share:.0%}"


def of_values(summary: Grid, interval: float) -> Iterator[str]:
    for row in records(Grid(text_columns(summary))):
        between = f"between {row['lower']} and {row['upper']} with {100 * interval:.4g}% probability"
        yield f"{row['name']} is about {row['median']}, and {between}."


def of_ranking(ranking: Ranking) -> Iterator[str]:
    columns, labels = ranking.table.columns, ranking.labels
    medians, low, high = (
        text_columns(ranking.table)["median"],
        np.argmin(columns["median"]),
        np.argmax(columns["median"]),
    )
    yield (
        f"Over the {len(labels):,} levels of {ranking.grouping}, the estimate of {ranking.name} runs from "
        f"{medians[low]} ({labels[low]}) to {medians[high]} ({labels[high]})."
    )
    for end in ("highest", "lowest")[: len(labels) - 1]:
        best = int(np.argmax(columns[f"p_{end}"]))
        share, which = columns[f"p_{end}"][best], f"{ranking.grouping} “{labels[best]}”"
        if share >= LIKELY:
            sureness = "very probably" if share >= SURE else "probably"
            yield f"{which} {sureness} has the {end} {ranking.name}: the chance is {chance(share)}."
        else:
            likeliest = f"The likeliest is {which}, with a chance of {chance(share)}."
            yield f"The data do not settle which has the {end} {ranking.name}. {likeliest}"


def of_pooling(found: Pooling) -> Iterator[str]:
    weights = np.asarray(found.table.columns["shrinkage"])
    if (weights := weights[np.isfinite(weights)]).size:
        least, most = f"{weights.min():.0%}", f"{weights.max():.0%}"
        extent = least if least == most else f"{least} to {most}"
        yield f"Each estimate of {found.name} gives {extent} of its weight to the prior that the levels share."


def of_check(check: PredictiveCheck) -> str:
    if surprising := check.surprising:
        return f"The model misfits: its replicates almost never match the data's {', '.join(surprising)}."
    return f"Replicates from the model are consistent with the data's {', '.join(check.table.columns['statistic'])}."
