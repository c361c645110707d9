"""Predictive checks: statistics of the data, beside the same statistics of data replicated by the model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hdsl.analysis.ask import names_of
from hdsl.analysis.chains import with_fresh_chains
from hdsl.analysis.labels import with_fresh_labels
from hdsl.analysis.responses import (
    Replicator,
    beyond_censoring,
    censoring_of,
    chosen_responses,
    copies_of,
    upper_limits,
    values_or_limits,
)
from hdsl.analysis.rounding import strict
from hdsl.arrays import Floats, Ints
from hdsl.binding import Binding
from hdsl.distributions.discrete import BERNOULLI
from hdsl.errors import SpecError, UsageError
from hdsl.expr import Dim, Tape, Var, evaluate, walk
from hdsl.ir import Response, prefixed
from hdsl.results import Grid, ModelDraws
from hdsl.results.summary import DEFAULT_INTERVAL, check_interval
from hdsl.semantics import check_expression
from hdsl.semantics.expressions import is_aggregate
from hdsl.semantics.spec import names_in
from hdsl.simulation import Block, Reader, slices, spaced
from hdsl.syntax import parse_question, tree
from hdsl.syntax.unparse import quoted, spelled

REPLICATES = 1000
EXAMPLES = 30
MOST_COPIES = 100_000  # of weighted rows; beyond that, and beyond the rows' own number, a random sample is checked
SURPRISING = 0.005  # in either tail

type Statistic = str | Callable[[Floats], float]
type Columns = Mapping[str, Floats]  # each response, shaped (replicate, slot); NaN where an element gives no term
type Measure = Callable[[Columns, slice], Floats]


@dataclass(frozen=True, eq=False)
class Example:
    """A response at the elements that give a term, and a few replicates of it, shaped (replicate, element)."""

    name: str
    discrete: bool
    observed: Floats  # or the limit
    censored: Ints  # as `Censored`
    replicated: Floats
    up_to: Floats | None = None
    levels: Dim | None = None  # of a categorical response


@dataclass(frozen=True, eq=False)
class _Copies:
    """The values of a response that are checked: one for each time that an element counts."""

    line: Response
    counts: Ints

    @classmethod
    def of(cls, line: Response, rng: np.random.Generator) -> _Copies:
        weights = copies_of(line)
        counts = weights.astype(np.intp)
        if (weights != counts).any():  # rounded at random, after scaling up weights that would leave few rows
            weights = weights / min(1, weights[weights > 0].mean())
            counts = (weights + rng.random(len(weights))).astype(np.intp)
        most = max(MOST_COPIES, len(counts))
        return cls(line, rng.binomial(counts, most / counts.sum()) if counts.sum() > most else counts)

    @cached_property
    def elements(self) -> Ints:
        return np.repeat(np.arange(len(self.counts)), self.counts)

    @cached_property
    def slots(self) -> Ints:
        """Where a statistic reads each value."""
        return np.arange(len(self.elements)) if self.counts.max() > 1 else self.elements

    def laid_out(self, values: Floats) -> Floats:
        found = np.full((len(values), len(self.slots if self.counts.max() > 1 else self.counts)), np.nan)
        found[:, self.slots] = values
        return found


@dataclass(frozen=True, eq=False)
class PredictiveCheck:
    """table: `statistic`, `observed`, the replicates' `median`, `lower` and `upper`, `p_below` and `p_above`.

    The last two are the chances that a replicate's statistic is at most, and at least, the data's.
    replicated: shaped (replicate, statistic).
    """

    table: Grid
    replicated: Floats
    examples: tuple[Example, ...]
    notes: tuple[str, ...]

    @property
    def surprising(self) -> list[str]:
        names, below, above = (self.table.columns[key] for key in ("statistic", "p_below", "p_above"))
        return [name for name, tail in zip(names, np.minimum(below, above), strict=True) if tail < SURPRISING]


def ppc(
    draws: ModelDraws,
    rng: np.random.Generator,
    statistics: Sequence[Statistic] = (),
    *,
    by: str | None = None,
    response: str | None = None,
    interval: float = DEFAULT_INTERVAL,
) -> PredictiveCheck:
    """`draws` come from the posterior or from the prior. With no `statistics`, the standard ones."""
    binding, tail = draws.binding, (1 - check_interval(interval)) / 2
    # A statistic that reads an unknown must meet the same labels in the data and in their replicate.
    is_realised = any(isinstance(own, str) and binding.scope.reads_unknown(parse_question(own)) for own in statistics)
    afresh = Reader(
        draws if is_realised else with_fresh_labels(with_fresh_chains(draws, rng), binding.model, rng), REPLICATES
    )
    reader = afresh if afresh.draws is draws else Reader(draws, REPLICATES, afresh.chosen)
    responses = [line for line in chosen_responses(binding, response) if line.parts]
    checked = [_Copies.of(line, rng) for line in responses]
    wanted = statistics or [text for line in responses for text in _standard(line, grouped=by is not None)]
    measures = [_measure(statistic, binding, reader, checked, by) for statistic in wanted]
    names = [name for own, _ in measures for name in own]
    sources = [(own, Replicator(own.line, own.elements), beyond_censoring(own.line, own.elements)) for own in checked]
    observed, replicated = np.empty((2, reader.count, len(names)))
    shown_draws, kept = spaced(reader.count, EXAMPLES), {line.name: list[Floats]() for line in responses}
    for among in slices(reader.count, sum(max(own.line.dim.size, len(own.slots)) for own in checked)):
        data, copies, count = {}, {}, among.stop - among.start
        for own, fresh, completion in sources:
            name, known = (
                own.line.name,
                evaluate(own.line.value)[None, own.elements].repeat(count if completion else 1, 0),
            )
            for places, source in completion:
                known[:, places] = source.draw(reader, rng, among)
            values = fresh.draw(afresh, rng, among)
            data[name], copies[name] = own.laid_out(known), own.laid_out(values)
            kept[name].append(values[np.isin(np.arange(among.start, among.stop), shown_draws)])
        for found, columns in ((observed, data), (replicated, copies)):
            parts = [np.broadcast_to(measure(columns, among), (count, len(own))) for own, measure in measures]
            found[among] = np.concatenate(parts, axis=1)
    examples = tuple(
        Example(
            own.line.name,
            own.line.law.family.discrete,
            values_or_limits(own.line)[own.elements],
            censoring_of(own.line)[own.elements],
            np.concatenate(kept[own.line.name]),
            upper_limits(own.line)[own.elements],
            own.line.levels,
        )
        for own in checked
    )
    defined = np.isfinite(observed).any(axis=0)  # a group of one row has no sd
    table = _table(names, observed, replicated, tail).rows(np.flatnonzero(defined))
    undefined = np.isnan(replicated[:, defined]).any(axis=1).mean()
    notes = [f"{undefined:.1%} of the replicates overflow or are undefined, and are left out."] if undefined else []
    if reader.count < min(REPLICATES, draws.shape[0] * draws.shape[1]):
        notes.append(f"With so many levels, there are only {reader.count:,} replicates.")
    if any(completion for _, _, completion in sources):
        notes.append("Censored rows are completed from the model in each replicate, so `observed` is a median.")
    for own in (own for own in checked if own.line.weights):
        if np.array_equal(own.counts, copies_of(own.line)):
            notes.append(f"Each row of {own.line.name} counts, and is replicated, as many times as its weight.")
        else:
            notes.append(f"The check is of {len(own.slots):,} values of {own.line.name}, sampled by their weights.")
    return PredictiveCheck(table, replicated[:, defined], examples, tuple(notes))


def _table(names: list[str], observed: Floats, replicated: Floats, tail: float) -> Grid:
    valid = ~np.isnan(observed) & ~np.isnan(replicated)
    counts = valid.sum(axis=0)

    def quantile(values: Floats, share: float) -> Floats:
        ordered = np.sort(np.where(valid, values, np.nan), axis=0)
        return np.asarray(ordered[(share * np.maximum(counts - 1, 0)).round().astype(int), np.arange(len(names))])

    with np.errstate(all="ignore"):
        equal = np.isclose(replicated, observed, rtol=1e-13, atol=0)  # sums of the same counts differ by rounding
        below, above = ((side | equal).sum(axis=0) / counts for side in (replicated < observed, replicated > observed))
    shares = {"median": 0.5, "lower": tail, "upper": 1 - tail}
    columns = {"observed": quantile(observed, 0.5), **{key: quantile(replicated, at) for key, at in shares.items()}}
    return Grid({"statistic": names, **columns, "p_below": below, "p_above": above})


def _standard(response: Response, *, grouped: bool) -> list[str]:
    name, family = spelled(response.name), response.law.family
    if response.levels:
        return [f"mean({name} == {quoted(label)})" for label in response.levels.labels]
    if family is BERNOULLI:
        return [f"mean({name})"]
    has_zeros = response.law.is_hurdle or (family.discrete and not family.whole_vectors)
    zeros = [f"mean({name} == 0)"] if has_zeros and not grouped else []
    return [*(f"{how}({name})" for how in ("mean", "sd", "min", "max")[: 2 if grouped else 4]), *zeros]


def _measure(
    statistic: Statistic, binding: Binding, reader: Reader, checked: list[_Copies], by: str | None
) -> tuple[list[str], Measure]:
    """The names of a statistic's values, and how to compute them."""
    if not isinstance(statistic, str):
        return _of_function(statistic, binding, checked, by)
    responses = [own.line for own in checked]
    node, key = parse_question(statistic), binding.grouping(by) if by else None
    binding.scope.require_known(node, check_expression(node))
    variables = {line.name: Var(prefixed("replicate", line.name), line.dim) for line in responses}
    named = [own for own in checked if any(name.text == own.line.name for name in names_in(node))]
    if any(own.line.weights for own in named) and not all(np.array_equal(own.counts, named[0].counts) for own in named):
        raise SpecError("these responses are weighted differently", node.span, "check one of them at a time")
    columns = {own.line.name: (variables[own.line.name], own.counts) for own in named}
    expr, dim = binding.statistic(_grouped(node, key, set(variables)) if key else node, columns)
    if expr.vars.isdisjoint(var.name for var in variables.values()) or (dim and dim.is_rows):
        example = f"max({spelled(responses[0].name)})"
        raise SpecError("a statistic must sum up an observed column", node.span, f"write one such as {example}")
    tape = Tape([strict(expr)])
    read = [
        var for var in walk([expr]) if isinstance(var, Var) and var.name not in {v.name for v in variables.values()}
    ]
    unknowns = Block(read, None)

    def measure(columns: Columns, among: slice) -> Floats:
        values = dict(zip((var.name for var in read), unknowns.tape(reader.inputs(unknowns, among)), strict=True))
        return tape(values | {var.name: columns[name] for name, var in variables.items()})[0]

    return names_of(statistic, node, dim), measure


def _grouped(node: tree.Node, key: tree.Name, responses: set[str]) -> tree.Node:
    """The statistic within each level: every aggregate of a response gains `by=`."""
    if isinstance(node, tree.Operation):
        return replace(node, operands=tuple(_grouped(part, key, responses) for part in node.operands))
    if not isinstance(node, tree.Call) or responses.isdisjoint(name.text for name in names_in(node)):
        return node
    by = ((tree.Name(node.span, "by"), key),) if is_aggregate(node) and not node.keywords else node.keywords
    return replace(node, args=tuple(_grouped(part, key, responses) for part in node.args), keywords=by)


def _of_function(
    function: Callable[[Floats], float], binding: Binding, checked: list[_Copies], by: str | None
) -> tuple[list[str], Measure]:
    if len(checked) > 1:
        raise UsageError("a function checks one response", fix=f"choose it, as in response='{checked[0].line.name}'")
    own, line, title = checked[0], checked[0].line, getattr(function, "__name__", "statistic")
    groups = {f"{title}({line.name})": own.slots}
    if by:
        index, ((name, rows),) = binding.levels.of((binding.grouping(by),), line.dim), groups.items()
        dim, codes = index.into, index.values[own.elements]
        groups = {f"{name}[{dim.labels[code]}]": rows[codes == code] for code in np.unique(codes[codes >= 0])}

    def measure(columns: Columns, among: slice) -> Floats:
        return np.array([[function(values[rows]) for rows in groups.values()] for values in columns[line.name]], float)

    return list(groups), measure
