"""The share of a Normal response's variance that lies at each level of the model."""

import numpy as np

from hdsl.arrays import Floats
from hdsl.diagnostics import spread
from hdsl.distributions.continuous import NORMAL
from hdsl.expr import Var, substitute
from hdsl.ir import Observation, Unknown, prefixed
from hdsl.results import Grid, ModelDraws
from hdsl.results.summary import DEFAULT_INTERVAL, check_interval
from hdsl.simulation import Block, Reader, slices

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
    for rows in program.observations:
        if rows.law.family is NORMAL and rows.law.plain and (parts := _variances(draws, rows, effects, effect)):
            variances = np.stack(list(parts.values()), axis=1)
            shares = spread((variances / variances.sum(axis=1, keepdims=True))[None], check_interval(interval))
            columns = {"sd": np.median(np.sqrt(variances), axis=0), "share": shares.median}
            return Grid({"level": list(parts), **columns, "lower": shares.lower, "upper": shares.upper})
    return None


def _variances(draws: ModelDraws, rows: Observation, effects: list[Unknown], wanted: str | None) -> dict[str, Floats]:
    mean, sd = rows.law.args
    opened: dict[str, Unknown] = {}
    for effect in reversed(effects):  # each becomes its own mean plus its sd times a standard Normal
        if effect.name in mean.vars:
            if effect.law.family is not NORMAL or not effect.law.plain:
                return {}
            standard = Var(prefixed("standard", effect.name), effect.dim)
            mean = substitute(mean, {effect.name: effect.law.args[0] + effect.law.args[1] * standard})
            if effect.law.args[1].vars:  # with a known sd, it is a coefficient and not a source of variance
                opened[standard.name] = effect
    if not opened or (wanted and prefixed("standard", wanted) not in opened):
        return {}
    block = Block([mean, sd], rows.dim)
    reader = Reader(draws, max(400, min(DRAWS, MOST_VALUES // block.size)))
    known = {unknown.name for unknown in draws.binding.model.program.unknowns}
    zeros = {key: np.zeros((1, 1)) for key, leaf in block.leaves.items() if not leaf.node.vars <= known}
    sources = {key: effect.dim.name for name, effect in opened.items() if effect.dim for key in block.reading(name)}
    found = {level: np.zeros(reader.count) for level in (*sources.values(), "residual")}
    for among in slices(reader.count, block.size):
        inputs = reader.inputs(block, among, zeros)
        base, residual = block.tape(inputs)
        found["residual"][among] = np.mean(np.atleast_2d(residual) ** 2, axis=1)
        for key, level in sources.items():
            one, two = (block.tape(inputs | {key: np.full((1, 1), z)})[0] - base for z in (1.0, 2.0))
            if not np.allclose(two, 2 * one, rtol=1e-6, atol=1e-12 * np.abs(base).max()):
                return {}
            found[level][among] += np.mean(one**2, axis=1)
    return found
