"""The share of a Normal response's variance that lies at each level of the model."""

from collections.abc import Set
from functools import partial

import numpy as np

from hdsl.arrays import Floats
from hdsl.diagnostics import spread
from hdsl.distributions.continuous import NORMAL
from hdsl.expr import Apply, Data, Expr, Reduce, as_expr, call, evaluate, substitute, transform
from hdsl.expr.linear import NotLinearError, linear_form, matrix_of
from hdsl.ir import Observation, Unknown
from hdsl.results import Grid, ModelDraws
from hdsl.results.summary import DEFAULT_INTERVAL, check_interval
from hdsl.simulation import Reader

DRAWS = 4000
MOST_VALUES = 50_000_000


def variance_shares(draws: ModelDraws, interval: float = DEFAULT_INTERVAL, effect: str | None = None) -> Grid | None:
    """A row for each grouping and one for the residual; None unless the mean is linear in Normal effects.

    This is the variance of a new row in new levels, given its predictors, averaged over the rows. `effect` chooses
    among several responses.
    """
    program = draws.binding.model.program
    cells = {dim for _, dim in draws.binding.imputed.values()}
    effects = [u for u in program.unknowns if u.dim and u.dim not in cells and u.vars]
    effects = [u for u in effects if not draws.binding.levels.is_columns(u.dim)]
    for rows in program.observations:
        if (
            rows.law.family is NORMAL
            and not (rows.law.truncated or rows.law.zero_inflated)
            and (parts := _variances(draws, rows, effects, effect))
        ):
            variances = np.stack(list(parts.values()), axis=1)
            shares = spread((variances / variances.sum(axis=1, keepdims=True))[None], check_interval(interval))
            columns = {"sd": np.median(np.sqrt(variances), axis=0), "share": shares.median}
            return Grid({"level": list(parts), **columns, "lower": shares.lower, "upper": shares.upper})
    return None


def _variances(draws: ModelDraws, rows: Observation, effects: list[Unknown], wanted: str | None) -> dict[str, Floats]:
    mean, sd = rows.law.args
    in_means = set(mean.vars)
    levels: dict[str, str] = {}
    for effect in reversed(effects):  # each becomes its own mean, plus its sd times a standard Normal of the same name
        if effect.name in mean.vars and effect.dim:
            if effect.law.family is not NORMAL or not effect.law.plain:
                return {}
            value, scale = effect.law.args
            in_means |= value.vars if effect.name in in_means else set()
            if scale.vars and effect.name in in_means:  # otherwise it is a coefficient or a scale, and adds no variance
                value, levels[effect.name] = value + scale * effect.var, effect.dim.name
            mean = substitute(mean, {effect.name: value})
    if not levels or (wanted and wanted not in levels):
        return {}
    try:
        form = linear_form(transform([mean], partial(_for_new_levels, levels.keys()))[0], levels.keys())
    except NotLinearError:
        return {}
    size = rows.dim.size if rows.dim else 1
    parts = dict.fromkeys(levels.values(), as_expr(0)) | {"residual": sd**2}
    for atom, coefficient in form.items():
        for name in atom.vars & levels.keys() if atom.dim else ():
            squares = Data("squares", matrix_of(atom, np.ones(size)).power(2).sum(axis=1), rows.dim)
            parts[levels[name]] += coefficient**2 * squares
    reader = Reader(draws, max(400, min(DRAWS, MOST_VALUES // size)))
    shares = rows.weights / float(evaluate(rows.weights).mean()) if rows.weights else as_expr(1)
    return {level: _averaged(reader, shares * part if part.dim else part) for level, part in parts.items()}


def _for_new_levels(names: Set[str], node: Expr) -> Expr:
    """An aggregate of the fitted levels is not new, and a choice between effects is a weighted sum of them."""
    if isinstance(node, Apply) and node.function == "if_else" and node.vars & names:
        condition, chosen, otherwise = node.children
        return call("ne", condition, 0) * chosen + call("eq", condition, 0) * otherwise if condition.vars else node
    return as_expr(0) if isinstance(node, Reduce) and node.vars & names else node


def _averaged(reader: Reader, expr: Expr) -> Floats:
    totals = [values.sum(axis=1) for _, values in reader.runs(expr, expr.dim)]
    return np.asarray(np.sum(totals, axis=0) / (expr.dim.size if expr.dim else 1))
