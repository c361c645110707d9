"""Probabilities and summaries of any expression over a fit's names."""

from dataclasses import dataclass

import numpy as np

from hdsl.analysis.predict import carry_over
from hdsl.analysis.projection import Projection
from hdsl.analysis.rounding import in_exact_form, rounding_doubts, strict
from hdsl.arrays import Floats
from hdsl.binding import Forward, bind_question
from hdsl.diagnostics import ess_of_mean
from hdsl.distributions.categorical import level_codes
from hdsl.errors import SpecError
from hdsl.expr import Dim
from hdsl.results import Grid, ModelDraws
from hdsl.results.choosing import element_names
from hdsl.results.labels import level_names
from hdsl.results.summary import DEFAULT_INTERVAL, summary_rows
from hdsl.simulation import Draws, Reader
from hdsl.syntax import parse_question, tree

PLACES_SEED = 0x9E3779B9


@dataclass(frozen=True)
class Answer(Grid):
    doubts: tuple[str, ...] = ()  # reasons not to trust it, even if the fit is trusted
    notes: tuple[str, ...] = ()


def ask(draws: ModelDraws, question: str, interval: float = DEFAULT_INTERVAL) -> Answer:
    """One row for each element: `probability` and `mcse` for a label or `P(condition)`, and else a summary."""
    node = parse_question(question)
    condition = _condition(node)
    expr, dim, forward = bind_question(draws.binding, condition or node)
    source = _extended(draws, forward) if forward else draws
    names, reader = names_of(question, node, dim), Reader(source)
    expr, grids, levels = in_exact_form(expr), [], draws.binding.levels_of(node)
    for run, values in reader.runs(strict(expr), dim):
        _refuse_undefined(values, condition or node)
        if levels:
            shares = (values[..., None] == level_codes(levels)).reshape(len(values), -1) * 1.0
            grids.append(Grid({"name": level_names(names[run], levels), **probability(reader.by_chain(shares))}))
        elif condition is None:
            grids.append(summary_rows(names[run], reader.by_chain(values), interval))
        elif ((values == 0) | (values == 1)).all():
            grids.append(Grid({"name": names[run], **probability(reader.by_chain(values))}))
        else:
            fix = f"compare it with something, as in P({condition.span.text} > 0)"
            raise SpecError("P() needs a condition, which is true or false", condition.span, fix)
    doubts, notes = rounding_doubts(source, expr, dim, question), tuple(forward.notes if forward else ())
    return Answer(Grid.stacked(grids).columns, doubts=doubts, notes=notes)


def _extended(draws: ModelDraws, forward: Forward) -> Draws:
    """With values at the places that the fit lacks. The seed is fixed, so that a question has one answer."""
    projection = Projection(forward, [], draws.shape[0] * draws.shape[1], np.random.default_rng(PLACES_SEED))
    carry_over(draws, projection)
    by_chain = {name: values.reshape(*draws.shape, -1) for name, values in projection.values.items()}
    return Draws(by_chain, draws.shape, projection.deferred)


def names_of(question: str, node: tree.Node, dim: Dim | None) -> list[str]:
    return element_names(f"({question})" if dim and isinstance(node, tree.Operation) else question, dim)


def probability(happened: Floats) -> dict[str, Floats]:
    """Each column's share of ones, and its Monte Carlo error: never less than one effective draw's worth."""
    share, ess = happened.mean(axis=(0, 1)), ess_of_mean(happened)
    return {"probability": share, "mcse": np.sqrt(np.maximum(share * (1 - share), 1 / ess) / ess)}


def _condition(node: tree.Node) -> tree.Node | None:
    asks = isinstance(node, tree.Call) and node.function.text == "P" and len(node.args) == 1 and not node.keywords
    return node.children[0] if asks else None


def _refuse_undefined(values: Floats, node: tree.Node) -> None:
    if (share := np.isnan(values).mean(axis=0).max()) > 0:
        fix = "keep the arguments of log, sqrt and the like in range, with if_else or max"
        raise SpecError(f"this is not a number in {100 * share:.3g}% of the draws", node.span, fix)
