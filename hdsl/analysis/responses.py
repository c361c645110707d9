"""The observed lines: which of their elements count, their log-likelihoods, and replicates of them."""

from collections.abc import Iterator

import numpy as np

from hdsl.analysis.chains import given_other_rows
from hdsl.analysis.labels import marginal_term
from hdsl.analysis.marginal import as_sampled
from hdsl.arrays import Bools, Floats, Ints
from hdsl.binding import Binding
from hdsl.distributions import Law
from hdsl.errors import UsageError, did_you_mean
from hdsl.expr import ONE, Data, Expr, Index, Var, evaluate, restrict
from hdsl.expr.stabilise import stabilise
from hdsl.ir import BoundModel, Censored, Observation, Response
from hdsl.simulation import Block, Reader, draw_from, slices


def chosen_responses(binding: Binding, name: str | None) -> list[Response]:
    """The one of this name, or all of them."""
    known = {response.name: response for response in binding.model.responses}
    if name is not None and name not in known:
        fix = did_you_mean(name, known, f"the observed columns are {', '.join(known)}")
        raise UsageError(f"'{name}' is not observed in {binding.spec.source.name}", fix=fix)
    return [known[name]] if name else list(known.values())


def positions_of(response: Response, rows: Index | None) -> Ints:
    return rows.values if rows else np.arange(response.dim.size)


def censoring_of(response: Response) -> Ints:
    """How each element is `Censored`."""
    found = np.zeros(response.dim.size, np.intp)
    for part, rows in response.parts:
        found[positions_of(response, rows)] = part.censored
    return found


def values_or_limits(response: Response) -> Floats:
    """The column, with its limit in each censored element."""
    found = evaluate(response.value).copy()
    for part, rows in response.parts:
        if part.censored:
            found[positions_of(response, rows)] = to_column(response, evaluate(part.value))
    return found


def upper_limits(response: Response) -> Floats:
    """As `values_or_limits`, but with the upper end of each interval."""
    found = values_or_limits(response)
    for part, rows in response.parts:
        if part.up_to:
            found[positions_of(response, rows)] = to_column(response, evaluate(part.up_to))
    return found


def copies_of(response: Response) -> Floats:
    """How many times each element counts."""
    return evaluate(response.weights) if response.weights else scored(response).astype(float)


def scored(response: Response) -> Bools:
    """The elements that give a term."""
    found = np.zeros(response.dim.size, bool)
    for _, rows in response.parts:
        found[positions_of(response, rows)] = True
    return found


def on_column_scale(term: Expr, response: Response, part: Observation, rows: Index | None) -> Expr:
    """A log density of the left side as one of the column. A censored row's is a probability, on any scale."""
    (term,) = stabilise([term]) if part.censored or part.law.truncated else (term,)
    log_jacobian = restrict(response.log_jacobian, rows) if rows else response.log_jacobian
    return term if part.censored else term + (part.weights or ONE) * log_jacobian


def log_likelihoods(
    reader: Reader, response: Response, model: BoundModel | None = None
) -> Iterator[tuple[Ints, Floats]]:
    """Some elements at a time, with their normalised log-likelihood in every draw. A `model` sums out their labels."""
    for part, rows in response.parts:
        term = part.log_density()
        if model:
            term = given_other_rows(model.program, as_sampled(model, part)) or marginal_term(
                term, model, response, rows
            )
        for run, values in reader.runs(on_column_scale(term, response, part, rows), part.dim):
            yield positions_of(response, rows)[run], values


def to_column(response: Response, values: Floats) -> Floats:
    return evaluate(response.to_column(Var("left")), {"left": values})


class Replicator:
    """New values of a response at some elements, on its column's scale."""

    def __init__(self, response: Response, positions: Ints, law: Law | None = None) -> None:
        self.response, self.law = response, law or response.law
        self.block = Block(self.law.exprs, response.dim, positions)

    def draw(self, reader: Reader, rng: np.random.Generator, among: slice = slice(None)) -> Floats:
        shape = (len(range(reader.count)[among]), self.block.size)
        parts = self.block.tape(reader.inputs(self.block, among))
        return to_column(self.response, draw_from(self.law, parts, shape, rng))


def replicates(reader: Reader, response: Response, positions: Ints, rng: np.random.Generator) -> Floats:
    found = np.empty((reader.count, len(positions)))
    for run in slices(len(positions), reader.count):
        found[:, run] = Replicator(response, positions[run]).draw(reader, rng)
    return found


def beyond_censoring(response: Response, elements: Ints) -> list[tuple[Ints, Replicator]]:
    """For each kind of censored element: its places among these, and a source of true values within their limits."""

    def limit(expr: Expr, positions: Ints) -> Expr:
        limits = np.zeros(response.dim.size)
        limits[positions] = evaluate(expr)
        return Data("limit", limits, response.dim)

    found = []
    for part, rows in response.parts:
        positions, law = positions_of(response, rows), response.law
        if part.censored and (places := np.flatnonzero(np.isin(elements, positions))).size:
            if part.censored is Censored.BELOW or part.up_to:
                law = law.given_at_most(limit(part.up_to or part.value, positions))
            if part.censored is not Censored.BELOW:
                law = law.given_above(limit(part.value, positions))
            found.append((places, Replicator(response, elements[places], law)))
    return found
