"""Probabilities and summaries of any expression over a fit's names."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hdsl.analysis.rounding import in_exact_form, rounding_doubts, strict
from hdsl.arrays import Floats
from hdsl.diagnostics import ess_of_mean
from hdsl.errors import SpecError
from hdsl.expr import Dim
from hdsl.results import Grid, ModelDraws
from hdsl.results.choosing import element_names
from hdsl.results.summary import DEFAULT_INTERVAL, summary_rows
from hdsl.simulation import Reader
from hdsl.syntax import parse_question, tree


@dataclass(frozen=True)
class Answer(Grid):
    doubts: tuple[str, ...] = ()  # reasons not to trust it, even if the fit is trusted


def ask(draws: ModelDraws, question: str, interval: float = DEFAULT_INTERVAL) -> Answer:
    """One row for each element: `probability` and `mcse` for `P(condition)`, and otherwise a summary."""
    node = parse_question(question)
    condition = _condition(node)
    expr, dim = draws.binding.expression(condition or node)
    names, reader = names_of(question, node, dim), Reader(draws)
    expr, grids = in_exact_form(expr), []
    for run, values in reader.runs(strict(expr), dim):
        _refuse_undefined(values, condition or node)
        if condition is None:
            grids.append(summary_rows(names[run], reader.by_chain(values), interval))
        elif ((values == 0) | (values == 1)).all():
            grids.append(Grid({"name": names[run], **probability(reader.by_chain(values))}))
        else:
            fix = f"compare it with something, as in P({condition.span.text} > 0)"
            raise SpecError("P() needs a condition, which is true or false", condition.span, fix)
    return Answer(Grid.stacked(grids).columns, doubts=rounding_doubts(draws, expr, dim, question))


def names_of(question: str, node: tree.Node, dim: Dim | None) -> list[str]:
    return element_names(f"({question})" if dim and isinstance(node, tree.Operation) else question, dim)


def probability(happened: Floats) -> dict[str, Floats]:
    """Each column's share of ones, and its Monte Carlo error: never less than one effective draw's worth."""
    share, ess = happened.mean(axis=(0, 1)), ess_of_mean(happened)
    return {"probability": share, "mcse": np.sqrt(np.maximum(share * (1 - share), 1 / ess) / ess)}


def side_by_side(answers: Sequence[Grid]) -> Grid:
    """Answers of both kinds in one grid, with NaN in the columns of the other kind."""
    names = dict.fromkeys(name for grid in answers for name in grid.columns)
    return Grid.stacked(
        [Grid({name: grid.columns.get(name, np.full(len(grid), np.nan)) for name in names}) for grid in answers]
    )


def _condition(node: tree.Node) -> tree.Node | None:
    asks = isinstance(node, tree.Call) and node.function.text == "P" and len(node.args) == 1 and not node.keywords
    return node.children[0] if asks else None


def _refuse_undefined(values: Floats, node: tree.Node) -> None:
    if (share := np.isnan(values).mean(axis=0).max()) > 0:
        fix = "keep the arguments of log, sqrt and the like in range, with if_else or max"
        raise SpecError(f"this is not a number in {100 * share:.3g}% of the draws", node.span, fix)
