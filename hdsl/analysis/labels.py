"""Integrate a row's own label out. Given its label, a row would be judged against the component that it chose."""

from collections.abc import Sequence

import numpy as np

from hdsl.analysis.population import drawn_afresh
from hdsl.distributions.categorical import CATEGORICAL, codes_of, log_sum_exp
from hdsl.expr import Dim, Expr, Index, restrict
from hdsl.ir import BoundModel, Response, Unknown
from hdsl.passes.labels import defined, table
from hdsl.simulation import Draws, Redraw


def own_labels(unknowns: Sequence[Unknown], dim: Dim) -> list[Unknown]:
    """The labels with a value for each element, in order. One that shapes an effect stays, as the effect does."""
    found, kept = list[Unknown](), set[str]()
    for unknown in reversed(unknowns):
        if unknown.law.family is CATEGORICAL and unknown.dim is dim and not (unknown.is_serial or unknown.name in kept):
            found.insert(0, unknown)
        else:
            kept |= unknown.vars
    return found


def over_own_labels(expr: Expr, unknowns: Sequence[Unknown], dim: Dim) -> Expr:
    """The expression's mean over them."""
    return drawn_afresh(expr, labels, dim) if (labels := own_labels(unknowns, dim)) else expr


def with_fresh_labels(draws: Draws, model: BoundModel, rng: np.random.Generator) -> Draws:
    """The same draws, but with every response's own labels drawn again from their lines, as they are read."""
    dims = dict.fromkeys(response.dim for response in model.responses)
    if not (labels := {u.name: u for dim in dims for u in own_labels(model.program.unknowns, dim)}):
        return draws
    deferred = dict(draws.deferred)
    fresh = Draws({name: own for name, own in draws.values.items() if name not in labels}, draws.shape, deferred)
    deferred |= {name: Redraw(label, fresh, int(rng.integers(2**53))) for name, label in labels.items()}
    return fresh


def marginal_term(term: Expr, model: BoundModel, response: Response, rows: Index | None) -> Expr:
    """A log density of some rows, summed over their own labels. One that another response reads too stays."""
    kept = {name for other in model.responses if other is not response for name in other.law.vars}
    for label in reversed(own_labels(model.program.unknowns, response.dim)):
        if label.name in kept:
            kept |= label.vars
        else:
            prior = restrict(label.log_density(), rows) if rows else label.log_density()
            term = log_sum_exp(list(map(defined, table(term + prior, label.name, codes_of(label.law)))))
    return term
