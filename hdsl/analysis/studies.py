"""A meta-analysis: each study's own and shrunken estimate, the pooled effect, and the effect in a new study."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from hdsl.analysis.projection import require_drawable
from hdsl.analysis.responses import chosen_responses, scored
from hdsl.analysis.typical import in_typical_groups
from hdsl.binding import Binding
from hdsl.diagnostics import spread
from hdsl.distributions import Law
from hdsl.distributions.continuous import NORMAL
from hdsl.errors import UsageError
from hdsl.expr import Dim, Expr, Reduce, call, evaluate, substitute, sum_of, walk
from hdsl.expr.build import argument_of
from hdsl.expr.linear import summands
from hdsl.ir import Response, Unknown, prefixed
from hdsl.results import Grid, ModelDraws
from hdsl.results.choosing import group_effects
from hdsl.semantics.links import IDENTITY
from hdsl.simulation import Reader, run_deferring


@dataclass(frozen=True, eq=False)
class Studies:
    """Each grid has `median`, `lower` and `upper`."""

    name: str
    labels: list[str]
    reported: Grid | None  # from each study's own standard error, if the table has those
    shrunken: Grid | None  # None if the studies have no effects of their own
    pooled: Grid
    new: Grid | None  # None if the studies share one effect


def studies(draws: ModelDraws, rng: np.random.Generator, name: str | None, interval: float) -> Studies:
    """`name` is a response with known standard errors, by default the first; or any group effect."""
    binding, reader = draws.binding, Reader(draws)
    reported, between = None, None
    if name is None or name in binding.scope.observed:
        line, errors, between = _with_known_errors(binding, name)
        name, effect, dim, rows = line.name, line.law.args[0], line.dim, np.flatnonzero(scored(line))
        values, reach = evaluate(line.value)[rows], ndtri((1 + interval) / 2) * evaluate(errors)[rows]
        reported = Grid({"median": values, "lower": values - reach, "upper": values + reach})
        labels = _labels(binding, line)
    elif (quantity := draws.quantity(name)).dim:
        effect, dim, rows, labels = quantity.expr, quantity.dim, np.arange(quantity.dim.size), list(quantity.dim.labels)
    else:
        raise UsageError(f"{name} has no value for each study", fix="name a group effect, or the response")
    fresh, steps = _in_a_new_study(binding, effect, name)
    if between:
        steps.append(Unknown.of(prefixed("new", "study"), None, Law(NORMAL, (fresh, between))))
        fresh = steps[-1].var

    def summary(source: Reader, expr: Expr, dim: Dim | None = None) -> Grid:
        runs = source.runs(expr, dim, rows if dim else None)
        return Grid.stacked([Grid(vars(spread(values[None], interval))) for _, values in runs])

    new = summary(Reader(run_deferring(steps, draws.values, draws.shape, rng)), fresh) if steps else None
    pooled = summary(reader, in_typical_groups(binding, effect))
    shrunken = summary(reader, effect, dim) if effect.dim else None
    return Studies(name, [labels[row] for row in rows], reported, shrunken, pooled, new)


def _with_known_errors(binding: Binding, name: str | None) -> tuple[Response, Expr, Expr | None]:
    """A response, its standard errors, and the sd between studies if that is written in as `sqrt(se^2 + tau^2)`."""
    for line in chosen_responses(binding, name):
        is_plain = all(part.plain for part, _ in line.parts)
        if (
            line.parts
            and line.law.family is NORMAL
            and is_plain
            and binding.scope.observed[line.name].target.link is IDENTITY
        ):
            if (sd := line.law.args[1]).dim and not sd.vars:
                return line, sd, None
            terms = list(summands(variance)) if (variance := argument_of("sqrt", sd)) else []
            known, between = (sum_of(term for term in terms if bool(term.vars) is side) for side in (False, True))
            if known.dim and not between.dim:
                return line, call("sqrt", known), call("sqrt", between)
    cause = "a forest plot needs estimates with known standard errors, and no censoring, truncation or weights"
    raise UsageError(cause, fix="write y ~ Normal(theta[study], se); or name the effect that varies between studies")


def _in_a_new_study(binding: Binding, effect: Expr, name: str) -> tuple[Expr, list[Unknown]]:
    """The effect with one new level of each grouping, and the unknowns to draw for that."""
    own = group_effects(binding)
    needed, fresh, steps = set(effect.vars), dict[str, Expr](), list[Unknown]()
    for unknown in reversed(own):
        needed |= unknown.vars if unknown.name in needed else set()
    exprs = [effect]
    for unknown in (unknown for unknown in own if unknown.name in needed):
        steps.append(Unknown.of(prefixed("new", unknown.name), None, unknown.law.map(lambda e: substitute(e, fresh))))
        fresh[unknown.name] = steps[-1].var
        exprs += unknown.law.exprs
    sums = any(isinstance(node, Reduce) and not node.vars.isdisjoint(fresh) for node in walk(exprs))
    if sums or any(substitute(expr, fresh).dim for expr in exprs):
        cause = f"{name} has no one pooled value, since it has predictors, a constraint, or levels that are not pooled"
        raise UsageError(cause, fix="plot the coefficients, or the intervals of the effect")
    require_drawable(steps)
    return substitute(effect, fresh), steps


def _labels(binding: Binding, line: Response) -> list[str]:
    """Each row's level of the finest grouping, with its number if the level has several rows."""
    used = [quantity.dim for quantity in binding.model.quantities if binding.levels.keys(quantity.dim)]
    frame = binding.scope.frame_of(line.dim)
    for dim in sorted(filter(None, used), key=lambda dim: -dim.size) if frame else ():
        if frame and (codes := binding.levels.positions(frame, dim)) is not None:
            shared = np.bincount(codes.clip(0))[codes.clip(0)] > 1
            rows = zip(codes, shared, line.dim.labels, strict=True)
            return [dim.labels[code] + f" (row {row})" * bool(several) for code, several, row in rows]
    return [f"row {label}" if frame else label for label in line.dim.labels]
