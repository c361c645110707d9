"""League tables: where each level stands, and how sure that is."""

from dataclasses import dataclass

import numpy as np

from hdsl.analysis.rounding import in_exact_form, order_of, rounding_doubts, strict
from hdsl.arrays import Array, Floats
from hdsl.diagnostics import spread
from hdsl.errors import SpecError, UsageError
from hdsl.expr import call
from hdsl.results import Grid, ModelDraws
from hdsl.results.summary import DEFAULT_INTERVAL, check_interval
from hdsl.simulation import Reader, slices
from hdsl.simulation.reader import FEWEST_DRAWS, THINNED_VALUES, scattered
from hdsl.syntax import parse_question

MOST_SQUARED = 5000  # levels, for a table that has a column for each


@dataclass(frozen=True, eq=False)
class Ranking:
    """Levels in order of their mean rank. Rank 1 is the smallest value.

    table: the level, `median`, `lower`, `upper`, `mean_rank`, `rank`, `rank_lower`, `rank_upper`, `p_lowest` and
        `p_highest`.
    values, ranks: shaped (draw, level), in the table's order. The values are on a scale that keeps them apart.
    doubts: reasons not to trust it, even if the fit is trusted.
    """

    name: str
    grouping: str
    labels: tuple[str, ...]
    table: Grid
    values: Floats
    ranks: Array
    notes: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()

    def distribution(self) -> Floats:
        """For each level, its chance of each rank."""
        size = self._few_enough()
        return np.array([np.bincount(ranks - 1, minlength=size) for ranks in self.ranks.T]) / len(self.ranks)

    def pairwise(self) -> Floats:
        """The chance that the row's level is above the column's."""
        self._few_enough()
        return np.array([(column[:, None] > self.values).mean(axis=0) for column in self.values.T])

    def grid(self, kind: str) -> Grid:
        if kind == "table":
            return self.table
        if kind == "distribution":
            titles, chances = [str(rank + 1) for rank in range(len(self.labels))], self.distribution()
        elif kind == "pairwise":
            titles, chances = [f"> {label}" for label in self.labels], self.pairwise()
        else:
            raise UsageError(f"a ranking has no {kind!r}", fix="show its table, distribution or pairwise")
        return Grid({"level": self.labels, **dict(zip(titles, chances.T, strict=True))})

    def _few_enough(self) -> int:
        if (size := len(self.labels)) > MOST_SQUARED:
            fix = f'ask about some of them, as in P(rank({self.name})["{self.labels[0]}"] <= 10)'
            raise UsageError(f"a table of {size:,} by {size:,} levels is too large", fix=fix)
        return size


def rank(draws: ModelDraws, name: str, interval: float = DEFAULT_INTERVAL) -> Ranking:
    """`name` is anything with levels, an expression included. Levels that tie in a draw share its ranks evenly."""
    node = parse_question(name)
    expr, dim = draws.binding.expression(node)
    if dim is None or not expr.vars:
        known = [quantity.name for quantity in draws.binding.model.reported if quantity.dim]
        fix = f"rank one of {', '.join(known)}" if known else "this model has no group effects"
        raise SpecError("only an estimate with levels can be ranked", node.span, fix)
    if draws.binding.levels_of(node):
        raise SpecError("a label has no size to be ranked by", node.span, "ask for its probabilities instead")
    total, room = draws.shape[0] * draws.shape[1], max(FEWEST_DRAWS, THINNED_VALUES // dim.size)
    reader = Reader(draws, chosen=np.sort(scattered(total)[:room]) if room < total else None)
    expr = in_exact_form(expr)
    key = order_of(expr)
    values, rng = reader.whole(strict(key), dim), np.random.default_rng(0)
    ranks = np.empty(values.shape, np.int32)
    for run in slices(reader.count, dim.size):
        if np.isnan(values[run]).any():
            raise SpecError("this is not a number in some draws", node.span, "rank something that is always defined")
        ascending = np.argsort(values[run])
        if (np.diff(np.take_along_axis(values[run], ascending, axis=1)) > 0).sum() < ascending.size - len(ascending):
            ascending = np.lexsort((rng.random(values[run].shape), values[run]))
        np.put_along_axis(ranks[run], ascending, np.arange(1, dim.size + 1, dtype=np.int32), axis=1)
    order = np.argsort(ranks.mean(axis=0), kind="stable")
    for run in slices(reader.count, dim.size):
        values[run], ranks[run] = values[run][:, order], ranks[run][:, order]
    labels = tuple(dim.labels[level] for level in order)
    own = values if key is expr else reader.at(expr, dim, order)
    found, tail = spread(own[None], check_interval(interval)), (1 - interval) / 2
    places = np.quantile(np.arange(reader.count), [0.5, tail, 1 - tail], method="inverted_cdf").astype(np.intp)
    runs = slices(dim.size, reader.count)
    middle, lower, upper = np.concatenate([np.sort(ranks[:, run].T.copy())[:, places] for run in runs]).T
    columns = {
        **{"median": found.median, "lower": found.lower, "upper": found.upper},
        **{"mean_rank": ranks.mean(axis=0), "rank": middle, "rank_lower": lower, "rank_upper": upper},
        **{"p_lowest": (ranks == 1).mean(axis=0), "p_highest": (ranks == dim.size).mean(axis=0)},
    }
    notes = (f"With {dim.size:,} levels, the ranks rest on {room:,} of the {total:,} draws.",) * (room < total)
    doubts = rounding_doubts(draws, call("rank", key), dim, f"the order of {name}")
    return Ranking(name, dim.name, labels, Grid({"level": labels, **columns}), values, ranks, notes, doubts)
