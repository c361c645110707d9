"""Cross-validation: by row with Pareto-smoothed importance sampling, and by group with refits."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import logsumexp, softmax

from hdsl.analysis.chains import given_other_rows
from hdsl.analysis.labels import marginal_term
from hdsl.analysis.marginal import as_sampled, can_integrate, exact_term, marginals, term_of
from hdsl.analysis.neighbours import with_own_values
from hdsl.analysis.ownership import Batch, Ownership
from hdsl.analysis.refits import FitFunction, Recipe, Runner
from hdsl.analysis.responses import (
    censoring_of,
    chosen_responses,
    copies_of,
    on_column_scale,
    positions_of,
    scored,
    upper_limits,
    values_or_limits,
)
from hdsl.analysis.walls import bounding_rows
from hdsl.arrays import Bools, Floats, Ints
from hdsl.binding import Binding
from hdsl.errors import HdslError, UsageError, counted
from hdsl.expr import ZERO, Data, Dim, Index, call, evaluate, fold
from hdsl.ir import BoundModel, Observation, Response
from hdsl.results import ModelDraws, Options, Posterior
from hdsl.simulation import Reader, spaced

REFITS = 30
FEWEST_DRAWS = 100
FEWEST_EFFECTIVE = 10  # draws behind a held-out row's predictive density
AMPLE_EFFECTIVE = 200  # such draws, at which integrating would gain little
INTEGRATED_DRAWS = 2000  # or twice the ESS, if that is more
COARSEST = 0.5  # the share of an integral that may rest on one node
_NODES = 8  # the random stream that shifts the nodes and the probes


@dataclass(frozen=True, eq=False)
class ScoredRows:
    """The elements that are scored: those of each response in turn, in the table's order."""

    responses: tuple[Response, ...]

    @classmethod
    def of(cls, binding: Binding, response: str | None) -> ScoredRows:
        lines = [line for line in chosen_responses(binding, response) if line.parts]
        return cls(tuple(sorted(lines, key=lambda line: line.name.casefold())))

    @property
    def size(self) -> int:
        return sum(int(scored(line).sum()) for line in self.responses)

    def places(self) -> list[tuple[Dim, Ints]]:
        return [(line.dim, np.flatnonzero(scored(line))) for line in self.responses]

    def labels(self) -> list[str]:
        return [f"{line.name}[{line.dim.labels[at]}]" for line in self.responses for at in np.flatnonzero(scored(line))]

    def parts(self) -> Iterator[tuple[Response, Observation, Index | None, Ints]]:
        """Each observation, with the number of each of its terms."""
        start = 0
        for line in self.responses:
            numbers = start + np.cumsum(scored(line)) - 1
            yield from ((line, part, rows, numbers[positions_of(line, rows)]) for part, rows in line.parts)
            start = numbers[-1] + 1

    def counts(self) -> Floats:
        """How many times each term's score counts. One of a row's copies is scored, or all of a weight below 1."""
        return np.concatenate([np.maximum(copies_of(line)[scored(line)], 1) for line in self.responses])

    def same_data(self, other: ScoredRows) -> bool:
        def cells(line: Response) -> Floats:
            return np.array([values_or_limits(line), upper_limits(line), censoring_of(line), copies_of(line)])[
                :, scored(line)
            ]

        def same(a: Floats, b: Floats) -> bool:
            """But for rounding, since a limit comes back through the line's link."""
            return a.shape == b.shape and np.allclose(a, b, rtol=1e-13, atol=0)

        pairs = zip(self.responses, other.responses, strict=False)
        return len(self.responses) == len(other.responses) and all(same(cells(a), cells(b)) for a, b in pairs)


@dataclass(frozen=True, eq=False)
class Score:
    """One model's log predictive density for each held-out row or group."""

    labels: Sequence[str]
    elpd: Floats
    fitted: float  # the log density of the same terms under the full fit; its excess over `elpd` is the effective size
    pareto_k: Floats | None
    refitted: Bools
    notes: tuple[str, ...]
    doubts: tuple[str, ...]
    counts: Floats  # how many times each `elpd` counts

    @property
    def total(self) -> float:
        return float(self.counts @ self.elpd)


def _one_copy(part: Observation) -> Observation:
    return replace(part, weights=fold(call("min", part.weights, 1), "weight")) if part.weights else part


def _only_copies(part: Observation) -> Bools:
    """The rows of which nothing stays when one copy is left out. Only they can own a value or be a bound."""
    return evaluate(part.weights) <= 1 if part.weights else np.ones(part.dim.size if part.dim else 1, bool)


def by_row(posterior: Posterior, response: str | None, fit: FitFunction, run: Runner, refits: int = REFITS) -> Score:
    """PSIS-LOO. Up to `refits` rows whose weights are unreliable are left out and refitted, the worst first."""
    terms, count = ScoredRows.of(posterior.binding, response), Reader(posterior.draws).count
    if count < FEWEST_DRAWS:
        raise UsageError(f"{count} draws are too few for LOO", fix=f"fit with at least {FEWEST_DRAWS}")
    program, draws = with_own_values(posterior.binding.model.program, posterior.draws)
    model, reader = replace(posterior.binding.model, program=program), Reader(draws)
    rng = posterior.run.options.rng(_NODES)
    ownership, observations = Ownership(model), program.observations
    chained = {id(part): given_other_rows(program, part) for part in observations}
    batches = {
        id(part): [] if chained[id(part)] else list(ownership.batches(part, np.flatnonzero(_only_copies(part))))
        for part in observations
    }
    scores = [chained[id(part)] or term_of(part) for part in observations]
    walls = zip(observations, bounding_rows(draws, program, scores, [*batches.values()], rng), strict=True)
    bounds = {id(part): rows[_only_copies(part)[rows]] for part, rows in walls}
    (elpd, shapes), integrated = np.empty((2, terms.size)), 0
    for line, part, rows, numbers in terms.parts():
        sampled = as_sampled(model, part)
        if term := chained[id(sampled)]:
            found, shapes[numbers] = _smoothed(
                draws.evaluate(term, part.dim).reshape(count, -1), _ess(posterior, count)
            )
            integrated += len(numbers)
        else:
            found, shapes[numbers] = _weighted(posterior, reader, _one_copy(sampled), batches[id(sampled)], rng)
        elpd[numbers] = found + evaluate(on_column_scale(ZERO, line, _one_copy(part), rows))
        shapes[numbers[bounds[id(sampled)]]] = np.inf  # some weights are infinite, though no draw shows it
        integrated += sum(len(batch.rows) for batch in batches[id(sampled)] if can_integrate(sampled, batch))
    limit, labels = min(0.7, 1 - 1 / np.log10(reader.count)), terms.labels()
    unreliable = np.argsort(-shapes, kind="stable")[: int((shapes > limit).sum())]
    refitted, doubts = np.zeros(terms.size, bool), list[str]()
    folds = [np.array([number]) for number in unreliable[: max(0, refits)]]
    for (number,), outcome in zip(folds, _refits(posterior, response, folds, fit, run, whole=False), strict=True):
        if isinstance(outcome, str):
            doubts.append(f"without {labels[number]}, {outcome}")
        else:
            elpd[number], refitted[number] = outcome[0], True
    if left := len(unreliable) - len(folds):
        fix = f"allow more refits, with --refits {len(unreliable)}"
        doubts.append(f"{counted(left, 'row')} with a Pareto k above {limit:.2f} went without a refit; {fix}")
    notes = [f"integrated out the latent values of {counted(integrated, 'row')}"] if integrated else []
    notes += [f"refitted {counted(refitted.sum(), 'row')} with a Pareto k above {limit:.2f}"] if refitted.any() else []
    if count := sum(len(bounds[id(as_sampled(model, part))]) for _, part, _, _ in terms.parts()):
        which = counted(count, "row")
        notes.append(f"Pareto k is infinite for {which} without which an unknown could take other values")
    if any(line.weights for line in terms.responses):
        notes.append("left out one copy of each weighted row, whose score counts once for each copy")
    fitted = _fitted(reader, model, terms)
    return Score(labels, elpd, fitted, shapes, refitted, tuple(notes), tuple(doubts), terms.counts())


def by_group(
    posterior: Posterior, response: str | None, groups: Ints, labels: Sequence[str], fit: FitFunction, run: Runner
) -> Score:
    """One refit without each group. Its rows are scored one by one, with its own effects drawn from their priors."""
    present = np.unique(groups)
    folds = [np.flatnonzero(groups == group) for group in present]
    outcomes, labels = _refits(posterior, response, folds, fit, run, whole=True), [labels[group] for group in present]
    terms = ScoredRows.of(posterior.binding, response)
    counts = terms.counts()
    elpd = np.array([np.nan if isinstance(o, str) else o @ counts[at] for o, at in zip(outcomes, folds, strict=True)])
    doubts = [f"without {label}, {why}" for label, why in zip(labels, outcomes, strict=True) if isinstance(why, str)]
    fitted = _fitted(Reader(posterior.draws), posterior.binding.model, terms)
    return Score(labels, elpd, fitted, None, ~np.isnan(elpd), (), tuple(doubts), np.ones(len(elpd)))


def _ess(posterior: Posterior, count: int) -> float:
    return float(np.nan_to_num(posterior.verdict.least_ess, nan=count, posinf=count))


def _weighted(
    posterior: Posterior, reader: Reader, part: Observation, batches: Sequence[Batch], rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Each row's leave-one-out log density and Pareto k, which is infinite if its own values defy integration."""
    ess = _ess(posterior, reader.count)
    thinned = Reader(reader.draws, chosen=spaced(reader.count, max(INTEGRATED_DRAWS, int(2 * ess))))
    size = part.dim.size if part.dim else 1
    elpd, shapes, plain, failed = np.empty(size), np.empty(size), np.ones(size, bool), np.zeros(size, bool)
    for batch in batches:
        if not can_integrate(part, batch):
            failed[batch.rows] = True
            continue
        plain[batch.rows], source = False, reader if exact_term(part, batch) else thinned
        for some in marginals(source, part, batch, rng, fitted_with=True):
            elpd[some.rows], found = _smoothed(some.log_likelihood, ess)
            with np.errstate(all="ignore"):
                weights = softmax(-some.log_likelihood, axis=0)
            # Weights this even are safe, and their tail is only the noise of the nodes.
            shapes[some.rows] = np.where(weights.max(axis=0) * source.count < 2, np.minimum(found, 0), found)
            failed[some.rows] = ~((weights * some.coarseness).sum(axis=0) < COARSEST)
    positions = np.flatnonzero(plain)
    for run, values in reader.runs(term_of(part), part.dim, positions):
        elpd[positions[run]], shapes[positions[run]] = _smoothed(values, ess)
    return elpd, np.where(failed, np.inf, shapes)


def _smoothed(log_likelihood: Floats, ess: float) -> tuple[Floats, Floats]:
    """Each column's leave-one-out log density and Pareto k."""
    from arviz_stats.base import array_stats

    columns, efficiency = np.ascontiguousarray(log_likelihood.T), float(np.clip(ess / len(log_likelihood), 0.01, 1))
    weights, shapes = np.full(columns.shape, -np.log(columns.shape[1])), np.zeros(len(columns))
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        for at, column in enumerate(columns):
            if not np.isfinite(column).all():
                shapes[at] = np.inf
            elif np.ptp(column) > 1e-8:
                try:
                    weights[at], shapes[at] = array_stats.psislw(column, r_eff=efficiency)
                except ValueError:  # the largest weights tie, so they have no tail to smooth
                    weights[at] = -column - logsumexp(-column)
        return logsumexp(columns + weights, axis=1), np.nan_to_num(shapes, nan=np.inf, posinf=np.inf)


def _log_mean(log_values: Floats) -> Floats:
    return np.asarray(logsumexp(log_values, axis=0) - np.log(len(log_values)))


def _fitted(reader: Reader, model: BoundModel, terms: ScoredRows) -> float:
    found, counts = 0.0, terms.counts()
    for line, part, rows, numbers in terms.parts():
        one = _one_copy(part)
        term = marginal_term(one.log_density(), model, line, rows)
        for run, values in reader.runs(on_column_scale(term, line, one, rows), part.dim):
            found += float((_log_mean(values) * counts[numbers[run]]).sum())
    return found


def _refits(
    posterior: Posterior, response: str | None, folds: Sequence[Ints], fit: FitFunction, run: Runner, *, whole: bool
) -> list[Floats | str]:
    """For each fold, the log predictive density of its terms, or why that cannot be trusted.

    A weighted row is left out `whole`, or else only one of its copies is.
    """
    options = posterior.run.options
    jobs = [(fold, replace(options, seed=int(options.rng(7, int(fold[0])).integers(2**31)))) for fold in folds]
    outcomes = run(partial(_held_out, Recipe.of(posterior.binding), response, fit, whole), jobs)
    return [f"the refit failed: {o.problems[0].cause}" if isinstance(o, HdslError) else o for o in outcomes]


def _held_out(
    recipe: Recipe, response: str | None, fit: FitFunction, whole: bool, job: tuple[Ints, Options]
) -> Floats | str:
    (fold, options), binding = job, recipe.bind()
    terms = ScoredRows.of(binding, response)
    refit = fit(_without(binding, terms, fold, whole), options)
    if not refit.verdict.trusted:
        return f"the refit is not to be trusted: {refit.verdict.doubts[0]}"
    elpd, effective = _predictive(refit.draws, binding, terms, fold, options.rng(_NODES))
    if not effective >= FEWEST_EFFECTIVE:
        return f"a row is so surprising that its score rests on about {effective:.0f} draws; raise --ess"
    return elpd


def _without(binding: Binding, terms: ScoredRows, fold: Ints, whole: bool) -> Binding:
    """Only the terms go. Levels, aggregates and the values that a lag reads stay as they were."""
    model = binding.model
    held = {id(as_sampled(model, part)): np.isin(numbers, fold) for _, part, _, numbers in terms.parts()}
    kept = []
    for rows in model.program.observations:
        if id(rows) not in held or not held[id(rows)].any():
            kept.append(rows)
            continue
        gone = held[id(rows)] & (whole | _only_copies(rows))
        if rows.dim and (positions := np.flatnonzero(~gone)).size:
            fewer = rows.weights and Data("weight", evaluate(rows.weights) - held[id(rows)], rows.dim)
            rest = Index("kept", positions, rows.dim.subset(positions), rows.dim)
            kept.append(replace(rows, weights=fewer).restrict(rest))
    return replace(binding, model=replace(model, program=replace(model.program, observations=tuple(kept))))


def _predictive(
    draws: ModelDraws, binding: Binding, terms: ScoredRows, fold: Ints, rng: np.random.Generator
) -> tuple[Floats, float]:
    """The log predictive density of each held-out term, and the fewest effective draws behind any of them.

    The refit never saw these rows, so it drew their own values fairly. Integrating them out only lessens the noise.
    """
    reader, ownership, found, fewest = Reader(draws), Ownership(binding.model), np.empty(terms.size), np.inf
    parts = [(line, part, rows, np.flatnonzero(np.isin(numbers, fold))) for line, part, rows, numbers in terms.parts()]
    held = np.concatenate([ownership.span(as_sampled(binding.model, part))[at] for _, part, _, at in parts])
    for (line, part, rows, positions), (*_, numbers) in zip(parts, terms.parts(), strict=True):
        sampled = as_sampled(binding.model, part)
        elpd, effective = np.zeros((2, len(ownership.span(sampled))))
        for run, values in reader.runs(term_of(_one_copy(sampled)), part.dim, positions):
            elpd[positions[run]], effective[positions[run]] = _averaged(values)
        noisy = (effective[positions] < AMPLE_EFFECTIVE) & _only_copies(sampled)[positions]
        batches = [b for b in ownership.batches(sampled, positions[noisy], held) if can_integrate(sampled, b)]
        batches += [b for b in ownership.batches(sampled, positions[~noisy], held) if exact_term(sampled, b)]
        for batch in batches:
            for some in marginals(reader, sampled, batch, rng, fitted_with=False):
                elpd[some.rows], effective[some.rows] = _averaged(some.log_likelihood)
        found[numbers[positions]] = (elpd + evaluate(on_column_scale(ZERO, line, _one_copy(part), rows)))[positions]
        fewest = effective[positions].min(initial=fewest)
    return found[fold], fewest


def _averaged(log_values: Floats) -> tuple[Floats, Floats]:
    """Each column's log mean, and the effective draws behind it. A law whose arguments are invalid gives nothing."""
    values = np.where(np.isnan(log_values), -np.inf, log_values)
    with np.errstate(all="ignore"):
        return _log_mean(values), np.nan_to_num(np.exp(2 * logsumexp(values, axis=0) - logsumexp(2 * values, axis=0)))
