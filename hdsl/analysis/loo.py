"""Cross-validation: by row with Pareto-smoothed importance sampling, and by group with refits."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import logsumexp

from hdsl.analysis.marginal import as_sampled, held_out_term
from hdsl.analysis.refits import FitFunction, Recipe, Runner
from hdsl.analysis.responses import chosen_responses, on_column_scale, positions_of, scored, subset
from hdsl.arrays import Bools, Floats, Ints
from hdsl.binding import Binding, bind
from hdsl.errors import HdslError, UsageError
from hdsl.expr import Index, evaluate, restrict
from hdsl.ir import Observation, Response
from hdsl.results import ModelDraws, Options, Posterior
from hdsl.simulation import Reader, slices

REFITS = 30
FEWEST_DRAWS = 100
FEWEST_EFFECTIVE = 10  # draws behind a held-out row's predictive density


@dataclass(frozen=True, eq=False)
class Terms:
    """The elements that are scored: those of each response in turn, in the table's order."""

    responses: tuple[Response, ...]

    @classmethod
    def of(cls, binding: Binding, response: str | None) -> Terms:
        lines = [line for line in chosen_responses(binding, response) if line.parts]
        return cls(tuple(sorted(lines, key=lambda line: line.name.casefold())))

    @property
    def size(self) -> int:
        return sum(int(scored(line).sum()) for line in self.responses)

    def labels(self) -> list[str]:
        return [f"{line.name}[{line.dim.labels[at]}]" for line in self.responses for at in np.flatnonzero(scored(line))]

    def parts(self) -> Iterator[tuple[Response, Observation, Index | None, Ints]]:
        """Each observation, with the number of each of its terms."""
        start = 0
        for line in self.responses:
            numbers = start + np.cumsum(scored(line)) - 1
            yield from ((line, part, rows, numbers[positions_of(line, rows)]) for part, rows in line.parts)
            start = numbers[-1] + 1

    def same_data(self, other: Terms) -> bool:
        def cells(line: Response) -> Floats:
            return np.array([evaluate(line.value), scored(line, censored=True)])[:, scored(line)]

        pairs = zip(self.responses, other.responses, strict=False)
        return len(self.responses) == len(other.responses) and all(np.array_equal(cells(a), cells(b)) for a, b in pairs)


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


def by_row(posterior: Posterior, response: str | None, fit: FitFunction, run: Runner, refits: int = REFITS) -> Score:
    """PSIS-LOO. The rows with the highest unreliable Pareto k, up to `refits` of them, are left out and refitted."""
    terms, reader = Terms.of(posterior.binding, response), Reader(posterior.draws)
    if reader.count < FEWEST_DRAWS:
        raise UsageError(f"{reader.count} draws are too few for LOO", fix=f"fit with at least {FEWEST_DRAWS}")
    elpd, shapes, integrated = np.empty(terms.size), np.empty(terms.size), 0
    efficiency = float(np.clip(np.nan_to_num(posterior.verdict.least_ess / reader.count, nan=1), 0.01, 1))
    for line, part, rows, numbers in terms.parts():
        term, count = held_out_term(posterior.binding.model, part)
        integrated += count
        for some, values in reader.runs(on_column_scale(term, line, part, rows), part.dim):
            elpd[numbers[some]], shapes[numbers[some]] = _smoothed(values, efficiency)
    limit, labels = min(0.7, 1 - 1 / np.log10(reader.count)), terms.labels()
    unreliable = np.argsort(-shapes, kind="stable")[: int((shapes > limit).sum())]
    refitted, doubts = np.zeros(terms.size, bool), list[str]()
    folds = [np.array([number]) for number in unreliable[: max(0, refits)]]
    for (number,), outcome in zip(folds, _refits(posterior, response, folds, fit, run), strict=True):
        if isinstance(outcome, str):
            doubts.append(f"without {labels[number]}, {outcome}")
        else:
            elpd[number], refitted[number] = outcome[0], True
    if left := len(unreliable) - len(folds):
        fix = f"allow more refits, with --refits {len(unreliable)}"
        doubts.append(f"{_rows(left)} with a Pareto k above {limit:.2f} went without a refit; {fix}")
    notes = [f"integrated out the effect of {_rows(integrated)} that had one alone"] if integrated else []
    notes += [f"refitted {_rows(refitted.sum())} with a Pareto k above {limit:.2f}"] if refitted.any() else []
    return Score(labels, elpd, _fitted(reader, terms), shapes, refitted, tuple(notes), tuple(doubts))


def by_group(
    posterior: Posterior, response: str | None, groups: Ints, labels: Sequence[str], fit: FitFunction, run: Runner
) -> Score:
    """One refit without each group. Its rows are scored one by one, with its own effects drawn from their priors."""
    present = np.unique(groups)
    folds = [np.flatnonzero(groups == group) for group in present]
    outcomes, labels = _refits(posterior, response, folds, fit, run), [labels[group] for group in present]
    elpd = np.array([np.nan if isinstance(outcome, str) else outcome.sum() for outcome in outcomes])
    doubts = [f"without {label}, {why}" for label, why in zip(labels, outcomes, strict=True) if isinstance(why, str)]
    fitted = _fitted(Reader(posterior.draws), Terms.of(posterior.binding, response))
    return Score(labels, elpd, fitted, None, ~np.isnan(elpd), (), tuple(doubts))


def _rows(count: int | np.integer) -> str:
    return f"{count:,} row{'s' if count != 1 else ''}"


def _smoothed(log_likelihood: Floats, efficiency: float) -> tuple[Floats, Floats]:
    """Each column's leave-one-out log density and Pareto k."""
    from arviz_stats.base import array_stats

    columns = np.ascontiguousarray(log_likelihood.T)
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


def _fitted(reader: Reader, terms: Terms) -> float:
    return sum(
        float(_log_mean(values).sum())
        for line, part, rows, _ in terms.parts()
        for _, values in reader.runs(on_column_scale(part.log_density(), line, part, rows), part.dim)
    )


def _refits(
    posterior: Posterior, response: str | None, folds: Sequence[Ints], fit: FitFunction, run: Runner
) -> list[Floats | str]:
    """For each fold, the log predictive density of its terms, or why that cannot be trusted."""
    options = posterior.run.options
    jobs = [(fold, replace(options, seed=int(options.rng(7, int(fold[0])).integers(2**31)))) for fold in folds]
    outcomes = run(partial(_held_out, Recipe.of(posterior.binding), response, fit), jobs)
    return [f"the refit failed: {o.problems[0].cause}" if isinstance(o, HdslError) else o for o in outcomes]


def _held_out(recipe: Recipe, response: str | None, fit: FitFunction, job: tuple[Ints, Options]) -> Floats | str:
    (fold, options), binding = job, bind(recipe.spec(), recipe.tables, recipe.constants, recipe.frozen)
    terms = Terms.of(binding, response)
    refit = fit(_without(binding, terms, fold), options)
    if not refit.verdict.trusted:
        return f"the refit is not to be trusted: {refit.verdict.doubts[0]}"
    elpd, effective = _predictive(refit.draws, binding, terms, fold)
    if not effective >= FEWEST_EFFECTIVE:
        return f"a row is so surprising that its score rests on about {effective:.0f} draws; raise --ess"
    return elpd


def _without(binding: Binding, terms: Terms, fold: Ints) -> Binding:
    """Only the terms go. Levels, aggregates and the values that a lag reads stay as they were."""
    model = binding.model
    held = {id(as_sampled(model, part)): np.isin(numbers, fold) for _, part, _, numbers in terms.parts()}
    kept = []
    for rows in model.program.observations:
        if id(rows) not in held or not held[id(rows)].any():
            kept.append(rows)
        elif rows.dim and (positions := np.flatnonzero(~held[id(rows)])).size:
            rest = Index("kept", positions, subset(rows.dim, positions), rows.dim)
            kept.append(replace(rows, value=restrict(rows.value, rest), law=rows.law.restrict(rest), dim=rest.dim))
    return replace(binding, model=replace(model, program=replace(model.program, observations=tuple(kept))))


def _predictive(draws: ModelDraws, binding: Binding, terms: Terms, fold: Ints) -> tuple[Floats, float]:
    """The log predictive density of each held-out term, and the fewest effective draws behind any of them."""
    reader, found, fewest = Reader(draws), [], np.inf
    for line, part, rows, numbers in terms.parts():
        held = np.isin(numbers, fold)
        term = on_column_scale(held_out_term(binding.model, part, held)[0], line, part, rows)
        positions = np.flatnonzero(held)
        for some in slices(len(positions), reader.count):
            values = reader.at(term, part.dim, positions[some])
            found.append(_log_mean(values))
            with np.errstate(all="ignore"):
                effective = np.exp(2 * logsumexp(values, axis=0) - logsumexp(2 * values, axis=0))
            fewest = min(fewest, np.nan_to_num(effective).min())
    return np.concatenate(found), fewest
