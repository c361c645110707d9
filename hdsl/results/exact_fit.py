"""Notice a response that the model fits exactly. Its spread then falls to rounding error, where chains mix well."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hdsl.arrays import Floats
from hdsl.density import Density, approximate
from hdsl.density.approximation import feasible_points
from hdsl.density.propriety import spread_of
from hdsl.distributions.categorical import CATEGORICAL, codes_of
from hdsl.expr import Const, Expr, Take, Var, evaluate, substitute, walk
from hdsl.ir import Observation, Program, shown
from hdsl.simulation import Draws, Reader

DRAWS = 5
ROUNDING = 1e-14  # of the response's own size
SHAPE_ROUNDING = 1e-6  # for a spread that a shape sets, whose log density loses its digits far sooner
VANISHED = 1e-100  # for a response of 0
STRIDE, STRIDES = 3.0, 30  # on a log scale
FAR_OUT = 60.0  # on a log scale, where a prior shows its tail
STANDING_OUT = 4
LEVEL = 0.3  # the least fall in one stride that leaves a tail finite


def exact_fits(program: Program, draws: Draws | None = None) -> list[str]:
    """A doubt for each such line: by its draws, or before there are any, by its equal values.

    Its posterior is improper, though every prior may be proper.
    """
    reader = draws and Reader(draws, DRAWS)
    return [
        f"the model fits some or all of {shown(line.name)} exactly, so its spread falls to 0 and the posterior is "
        "improper; look for constant or copied values, or give its scale or shape a LogNormal prior"
        for line in program.observations
        if (spread := spread_of(line.law))
        and (_has_vanished(line, spread, reader) if reader else _gains_from_ties(program, line, spread))
    ]


def slight_spikes(program: Program) -> Iterator[str]:
    """Rounding alone makes ties. Their spike is far from the fit that is wanted, so it earns only a note."""
    for line in program.observations:
        if (spread := spread_of(line.law)) and (spike := _spike(program, line, spread)):
            yield (
                f"a component could shrink onto the {spike.rows} rows in which {shown(line.name)} is {spike.value:g}; "
                "these results leave that spike out, and a LogNormal prior on its scale removes it"
            )


class _Spike(NamedTuple):
    value: float
    rows: int
    stands_out: bool  # far more rows have this value than any other, so rounding is not the cause


def _spike(program: Program, line: Observation, spread: Expr) -> _Spike | None:
    """A component that takes only m equal values gains 1 / scale for each, and its location pays for one.

    The posterior is improper unless the prior of the scale falls faster than that.
    """
    labels = [u for u in program.unknowns if u.law.family is CATEGORICAL and u.name in spread.vars]
    if len(labels) != 1 or labels[0].dim is not line.dim or line.law.family.location is None or not line.plain:
        return None
    values, counts = np.unique(evaluate(line.value), return_counts=True)
    if counts.max() <= 1:
        return None
    for code in codes_of(labels[0].law):
        mean, scale = (substitute(arg, {labels[0].name: Const(code)}) for arg in line.law.args[-2:])
        priors = [u for u in program.unknowns if {u.name} == scale.vars and not (u.vars or u.is_tied or u.var.discrete)]
        if scale.dim or not priors or not mean.vars:
            continue
        density, gain = Density(Program(tuple(priors))), counts.max() - len(mean.vars)
        path = np.outer([-FAR_OUT, 1 - FAR_OUT, FAR_OUT, FAR_OUT - 1], np.ones(density.size))
        position = int(scale.index.values) if isinstance(scale, Take) else 0
        with np.errstate(all="ignore"):
            widths, heights = np.log(evaluate(scale, density.constrain(path))[:, 0]), density.log_priors(path)
        end = int(np.nanargmin(widths)) // 2 * 2
        fall = heights[end + 1, position % density.size] - heights[end, position % density.size]
        if widths[end] < -FAR_OUT / 4 and fall <= gain * (widths[end + 1] - widths[end]) + 1e-6:
            stands_out = counts.max() > STANDING_OUT * np.sort([1, *counts])[-2]
            return _Spike(float(values[counts.argmax()]), int(counts.max()), bool(stands_out))
    return None


def _least(line: Observation, spread: Expr) -> Floats:
    """For each element of the spread, the value below which it is lost in rounding."""
    if line.law.family.link == "identity":
        least = ROUNDING * np.abs(evaluate(line.value)) + VANISHED
    else:
        least = np.asarray(10 * ROUNDING if spread in line.law.args else SHAPE_ROUNDING)
    return np.broadcast_to(least, spread.dim.size) if spread.dim else np.max(least, keepdims=True).ravel()


def _has_vanished(line: Observation, spread: Expr, reader: Reader) -> bool:
    least = _least(line, spread)
    return any((np.median(values, axis=0) < least[run]).any() for run, values in reader.runs(spread, spread.dim))


def _gains_from_ties(program: Program, line: Observation, spread: Expr) -> bool:
    """Equal values make a spike at a spread of 0, which the chains may never find. So follow the spread down to it."""
    if any(unknown.law.family is CATEGORICAL and unknown.name in spread.vars for unknown in program.unknowns):
        return bool((spike := _spike(program, line, spread)) and spike.stands_out)
    values, nodes = np.ravel(evaluate(line.value)), walk([spread], lambda node: node.vars)
    by_level = next((n for n in nodes if isinstance(n, Take) and n.vars and n.dim and n.dim is line.dim), None)
    owners = by_level.index.values if by_level else np.zeros(len(values), np.intp)
    if line.censored or len(owners) != len(values):
        return False
    counts, sample = np.bincount(owners, evaluate(line.weights) if line.weights else None), np.zeros(owners.max() + 1)
    sample[owners] = values
    counts[owners[values != sample[owners]]] = 0
    if counts.max() <= 1:
        return False
    density, level = Density(program), counts.argmax()
    row = int(np.argmax(owners == level)) if spread.dim else 0
    least = 1e3 * _least(line, spread)[row] if spread in line.law.args else 30 * _least(line, spread)[row]
    positions = [
        density.slices[node.name].start + (level if node.dim else 0)
        for node in nodes
        if isinstance(node, Var)
        and not node.discrete
        and (not node.dim or (by_level and node.dim is by_level.index.into))
    ]
    with np.errstate(all="ignore"):
        return any(_never_falls(density, spread, row, max(least, 1e-30), at) for at in positions)


def _never_falls(density: Density, spread: Expr, row: int, least: float, position: int) -> bool:
    def width(point: Floats) -> float:
        return float(evaluate(spread, density.constrain(point[None]))[0, row])

    point, heights = feasible_points(density, 1, np.random.default_rng(0))[0], list[float]()
    pinned = np.arange(density.size) == position
    stride = pinned * (STRIDE if width(point + pinned) < width(point) else -STRIDE)
    for _ in range(STRIDES):
        if not np.isfinite(density.log_density((point + stride)[None])[0]):
            break
        refit = approximate(density, np.random.default_rng(0), point + stride, pinned)
        point, heights = refit.centre, [*heights, refit.bound]
        if (
            len(heights) > 2
            and heights[-1] < heights[-2] < heights[-3] - 1e3
            and heights[-2] - heights[-1] > heights[-3] - heights[-2]
        ):
            break  # it falls ever faster
        if len(heights) > 1 and width(point) < least:
            return heights[-1] > heights[-2] - LEVEL
    return False
