"""Each row's fitted value and residuals, and the Bayesian R² (Gelman, Goodrich, Gabry and Vehtari, 2019)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hdsl.analysis.expectation import expected, trials_of
from hdsl.analysis.labels import over_own_labels
from hdsl.analysis.residuals import in_words, quantiles, uniform_chance
from hdsl.analysis.responses import censoring_of, chosen_responses, copies_of, scored
from hdsl.analysis.tabulate import columns_of, with_categories
from hdsl.analysis.typical import SYMMETRIC, in_typical_groups
from hdsl.arrays import Floats
from hdsl.binding import Binding
from hdsl.diagnostics import spread
from hdsl.distributions.categorical import chances_of, codes_of
from hdsl.errors import UsageError
from hdsl.expr import ONE, Const, Expr, evaluate
from hdsl.ir import Response
from hdsl.results import Grid, ModelDraws
from hdsl.results.indexes import index_at
from hdsl.results.summary import DEFAULT_INTERVAL, check_interval
from hdsl.simulation import Reader

FEWEST_DRAWS, WORK = 400, 50_000_000  # a long table is read in fewer draws


@dataclass(frozen=True, eq=False)
class Fitted:
    table: Grid  # a row for each element of each response in turn
    r2: Grid
    uniformity: dict[str, float]  # the p-value of each response's quantile residuals
    notes: tuple[str, ...]


def fitted(
    draws: ModelDraws, rng: np.random.Generator, response: str | None = None, interval: float = DEFAULT_INTERVAL
) -> Fitted:
    binding, interval = draws.binding, check_interval(interval)
    lines = chosen_responses(binding, response)
    grids, shares, chances, notes = [], dict[str, Floats](), {}, list[str]()
    for line in lines:
        if line.levels:
            residuals = quantiles(draws, line, rng).drawn(rng)
            grids.append(_by_category(draws, line, residuals, interval))
            chances[line.name] = uniform_chance(line, residuals)
            notes += [f"The fitted values of {line.name} are each category's probability."]
            notes += [in_words(line.name, chances[line.name])]
            continue
        centre, remarks = centre_of(binding, line)
        columns, observed, censored = (
            _fitted_values(draws, line, centre, interval),
            evaluate(line.value),
            censoring_of(line),
        )
        residuals = quantiles(draws, line, rng).drawn(rng)
        columns |= {
            "residual": np.where(censored, np.nan, observed - columns["fitted"]),
            "quantile_residual": residuals,
        }
        grids.append(Grid({"observed": observed, **columns}))
        chances[line.name] = uniform_chance(line, residuals)
        notes += [*remarks, in_words(line.name, chances[line.name])]
        if not scored(line).all():
            notes.append(f"Rows that add nothing to the fit of {line.name} are blank; `predict` gives missing values.")
        if censored.any():
            notes.append(f"{line.name} is censored, so it has no R-squared, and a censored row has no plain residual.")
        elif centre.vars and line.parts:
            shares |= _explained(draws, line, centre, notes)
    results = Grid.stacked(grids).columns
    keys, index = _keys(binding, lines), index_at(binding, [(line.dim, slice(None)) for line in lines])
    described = with_categories(Grid(keys, index=index), [(line, line.dim.size) for line in lines])
    keys = {name + "_" * (name in results): cells for name, cells in described.columns.items()}
    table = Grid({**keys, **results}, keyed=False, index=described.index)
    rows = [Grid({"name": [name], **vars(spread(own[None, :, None], interval))}) for name, own in shares.items()]
    return Fitted(table, Grid.stacked(rows) if rows else Grid({"name": []}), chances, tuple(notes))


def centre_of(binding: Binding, line: Response) -> tuple[Expr, list[str]]:
    """The expected value or, failing that, the median of a symmetric law; and what a reader must know of it."""
    centre, notes = _centre(binding, line)
    return over_own_labels(centre, binding.model.program.unknowns, line.dim), notes


def _centre(binding: Binding, line: Response) -> tuple[Expr, list[str]]:
    law = line.law
    median = line.to_column(law.args[-2]) if law.plain and law.family.name in SYMMETRIC else None
    try:
        if not (median and law.family.name in ("StudentT", "Cauchy")):  # which may have no mean
            notes = [f"{line.name} is ordinal, so its fitted value is the mean of its codes."]
            return expected(binding.scope.observed[line.name], line), notes * bool(law.family.whole_vectors)
    except UsageError:
        if median is None:
            return Const(np.nan), [f"hdsl has no formula for the mean of {line.name}, so it has no fitted values."]
    return median, [f"The fitted value of {line.name} is its median, since it may have no mean."]


def _reader(draws: ModelDraws, line: Response) -> Reader:
    return Reader(draws, max(FEWEST_DRAWS, WORK // line.dim.size))


def _fitted_values(draws: ModelDraws, line: Response, centre: Expr, interval: float) -> dict[str, Floats]:
    found, rows = np.full((3, line.dim.size), np.nan), np.flatnonzero(scored(line))
    for run, values in _reader(draws, line).runs(centre, line.dim, rows):
        own = spread(values[None], interval)
        found[:, rows[run]] = own.median, own.lower, own.upper
    return dict(zip(("fitted", "lower", "upper"), found, strict=True))


def _by_category(draws: ModelDraws, line: Response, residuals: Floats, interval: float) -> Grid:
    """A row for each element and category, which is observed as 1 or 0."""
    values, unknowns, each = evaluate(line.value), draws.binding.model.program.unknowns, []
    for code, chance in zip(codes_of(line.law), chances_of(line.law), strict=True):
        observed = np.where(np.isnan(values), np.nan, values == code)
        columns = _fitted_values(draws, line, over_own_labels(chance, unknowns, line.dim), interval)
        own = np.where(observed == 1, residuals, np.nan)
        each.append(
            {"observed": observed, **columns, "residual": observed - columns["fitted"], "quantile_residual": own}
        )
    return Grid({name: np.column_stack([own[name] for own in each]).ravel() for name in each[0]})


def _explained(draws: ModelDraws, line: Response, centre: Expr, notes: list[str]) -> dict[str, Floats]:
    found = {line.name: _r2(draws, line, centre)}
    try:
        if (typical := in_typical_groups(draws.binding, centre)) is not centre:
            found[f"{line.name} without group effects"] = _r2(draws, line, typical)
    except UsageError as error:
        notes.append(f"There is no R-squared without group effects, since {error.problems[0].cause}.")
    return found


def _r2(draws: ModelDraws, line: Response, centre: Expr) -> Floats:
    """In each draw, the variance of the fitted values over that plus the residuals'. Successes count as shares."""
    trials = np.broadcast_to(evaluate(trials_of(line) or ONE), line.dim.size)
    rows = np.flatnonzero(scored(line) & (trials > 0))
    observed, weights = evaluate(line.value)[rows] / trials[rows], (copies_of(line) * trials)[rows]
    reader, weights, first = _reader(draws, line), weights / weights.sum(), None
    moments = np.zeros((2, 2, reader.count))
    with np.errstate(all="ignore"):
        for run, values in reader.runs(centre, line.dim, rows):
            parts = np.array([values / trials[rows[run]], observed[run] - values / trials[rows[run]]])
            first = parts[..., :1].copy() if first is None else first  # taken off, so that no digits cancel
            moments += [(parts - first) @ weights[run], (parts - first) ** 2 @ weights[run]]
        explained, left = np.maximum(moments[1] - moments[0] ** 2, 0)
        return np.asarray(explained / (explained + left))


def _keys(binding: Binding, lines: list[Response]) -> dict[str, Any]:
    """What each row is: its number in the table, and the columns that the spec reads."""
    frame, names = binding.scope.frame_of(lines[0].dim), {line.name.casefold() for line in lines}
    keys: dict[str, Any] = (
        {"response": [line.name for line in lines for _ in range(line.dim.size)]} if lines[1:] else {}
    )
    if not frame or any(line.dim is not frame.rows for line in lines):
        return keys | {"row": [label for line in lines for label in line.dim.labels]}
    keys["row"] = np.tile(frame.table.row_numbers, len(lines))
    for name, cells in columns_of(frame.table, binding.scope.spec).items():
        if name.casefold() not in names:
            keys[name + "_" * (name in keys)] = np.tile(cells, len(lines))
    return keys
