"""Summaries of a quantity with many levels, without holding its draws and mostly without making them.

Levels with the same statistics share one posterior, so one of them stands for all. That posterior is a mixture, over
the sampled draws, of a Normal, Beta or Gamma law. With many groups the components barely differ, and the law of that
family with the mixture's mean and variance is closer to it than the draws are. Each level is tested for that; one
that fails is summarised from its draws.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from hdsl.arrays import Array, Bools, Floats, Ints
from hdsl.diagnostics import Spread, spread
from hdsl.distributions import Family
from hdsl.distributions.continuous import BETA, GAMMA, NORMAL
from hdsl.expr import Apply, Dim, Expr, Take, Var, substitute, walk
from hdsl.expr.functions import WHOLE_VECTOR
from hdsl.ir import Unknown
from hdsl.passes.cells import cells_of
from hdsl.simulation import Block, Draws, Reader, Redraw, slices, spaced

COMPONENTS = 96
# Over these components and the extremes of each sampled scalar, the mean may stray by this many sds, and the variance
# by this share. At both limits a quantile is off by about the Monte Carlo error of 1,000 independent draws.
MEAN_STRAY, VARIANCE_STRAY = 0.6, 0.35


@dataclass(frozen=True)
class _Form:
    moments: Callable[[Array, Array], tuple[Array, Array]]  # the mean and variance, from the arguments
    quantile: Callable[[Array, Array, float], Any]  # from the mean and variance


def _beta_moments(a: Array, b: Array) -> tuple[Array, Array]:
    size = a + b
    return (mean := a / size), mean * b / (size * (size + 1))


def _beta_quantile(mean: Array, variance: Array, share: float) -> Any:
    size = mean * (1 - mean) / variance - 1
    return special.betaincinv(mean * size, (1 - mean) * size, share)


_FORMS: dict[Family, _Form] = {
    NORMAL: _Form(lambda mean, sd: (mean, sd**2), lambda m, v, share: m + np.sqrt(v) * special.ndtri(share)),
    GAMMA: _Form(lambda a, b: (a / b, a / b**2), lambda m, v, share: special.gammaincinv(m**2 / v, share) * v / m),
    BETA: _Form(_beta_moments, _beta_quantile),
}


def wide_spread(draws: Draws, expr: Expr, dim: Dim, interval: float) -> Spread:
    levels, back = _distinct(draws, expr, dim)
    found, settled = np.empty((5, len(levels))), np.zeros(len(levels), bool)
    source = draws.deferred.get(expr.name) if isinstance(expr, Var) else None
    if isinstance(source, Redraw) and source.unknown.law.plain and source.unknown.law.family in _FORMS:
        reader = Reader(source.parents, chosen=_components(source))
        for run in slices(len(levels), 4 * reader.count):
            found[:, run], settled[run] = _matched(source.unknown, reader, levels[run], interval)
    reader, rest = Reader(draws), np.flatnonzero(~settled)
    for run, values in reader.runs(expr, dim, levels[rest]):
        found[:, rest[run]] = list(vars(spread(reader.by_chain(values), interval)).values())
    return Spread(*found[:, back])


def _distinct(draws: Draws, expr: Expr, dim: Dim) -> tuple[Ints, Ints]:
    """One level for each distinct posterior, and which of those each level has."""
    every, exprs = np.arange(dim.size), [expr]
    leaves = [
        leaf.node for leaf in Block([expr], dim, every[:1]).leaves.values() if leaf.node.vars & draws.deferred.keys()
    ]
    if leaves:
        (own, *others), source = leaves, draws.deferred.get(getattr(leaves[0], "name", ""))
        if others or not isinstance(source, Redraw) or own.dim is not dim or _is_indexed(expr, own):
            return every, every
        exprs = [substitute(expr, {source.unknown.name: Var("own")}), *source.unknown.law.exprs]
    if any(isinstance(node, Apply) and node.function in WHOLE_VECTOR for node in walk(exprs)):
        return every, every
    cells = cells_of(exprs, dim, "posterior")
    return (cells.first.values, cells.of.values) if cells else (every, every)


def _is_indexed(expr: Expr, variable: Expr) -> bool:
    return any(isinstance(node, Take) and variable.vars <= node.vars for node in walk([expr]))


def _components(source: Redraw) -> Ints:
    """Evenly spaced draws, and then those in which a scalar that the law reads is at its least or greatest."""
    (chains, count), held = source.parents.shape, source.parents.values
    scalars = [held[name] for name in sorted(source.unknown.vars) if name in held and held[name].shape[-1] == 1]
    extremes = [pick(values) for values in scalars for pick in (np.argmin, np.argmax)]
    return np.array([*np.resize(spaced(chains * count, COMPONENTS), COMPONENTS), *extremes])


def _matched(unknown: Unknown, reader: Reader, levels: Ints, interval: float) -> tuple[Floats, Bools]:
    form, block = _FORMS[unknown.law.family], Block(unknown.law.exprs, unknown.dim, levels)
    found = np.full((5, len(levels)), np.nan)
    with np.errstate(all="ignore"):
        means, variances = (
            np.broadcast_to(part, (reader.count, len(levels)))
            for part in form.moments(*block.tape(reader.inputs(block)))
        )
        mean, within = means[:COMPONENTS].mean(axis=0), variances[:COMPONENTS].mean(axis=0)
        squares = (means - mean) ** 2
        settled = (squares.max(axis=0) < MEAN_STRAY**2 * within) & (
            np.maximum(variances.max(axis=0) - within, within - variances.min(axis=0)) < VARIANCE_STRAY * within
        )
        mean, variance = mean[settled], (within + squares[:COMPONENTS].mean(axis=0))[settled]
        quantiles = [form.quantile(mean, variance, share) for share in (0.5, (1 - interval) / 2, (1 + interval) / 2)]
    found[:, settled] = [*quantiles, mean, np.sqrt(variance)]
    return found, np.isfinite(found).all(axis=0)
