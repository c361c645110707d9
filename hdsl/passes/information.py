"""Measure what the rest of a model says about an effect, near a rough fit."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hdsl.arrays import Floats
from hdsl.expr import Data, Expr, Index, Tape, Var, substitute, sum_of, take, total
from hdsl.expr.derivatives import gradient
from hdsl.expr.stabilise import stabilise
from hdsl.ir import Program, Unknown, shown

PROBES = 4
NUDGE = 1e-4


@dataclass(frozen=True)
class Information:
    """A Normal approximation to the likelihood of each element, on the effect's link scale."""

    precision: Floats
    estimate: Floats
    sees_mean: bool  # whether moving all elements together changes the likelihood
    partners: Mapping[str, float]  # unknowns that can undo such a move, and how far they must go for each unit
    drift: Mapping[str, Expr]  # how the estimate moves with each effect that this one nests in


def measure(
    program: Program,
    effect: Unknown,
    linked: Var,
    value: Expr,
    at: Mapping[str, Floats],
    step: Floats,
    others: list[Unknown],
) -> Information:
    """`value` is the effect in terms of `linked`. Random signs give each element's own curvature from a few probes."""
    readers = program.readers(effect.name)
    (likelihood,) = stabilise(
        [substitute(sum_of(total(s.log_density(), s.dim) for s in readers), {effect.name: value})]
    )
    others = [other for other in others if other.name in likelihood.vars]
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (PROBES, effect.size))
    moves = np.concatenate([signs * step, np.full((1, effect.size), np.median(step))])
    points = at[linked.name] + np.concatenate([moves, -moves])
    tape = Tape(gradient(likelihood, [linked, *(other.var for other in others)]))
    slopes = tape({**at, linked.name: points})
    own = np.nan_to_num(np.broadcast_to(slopes[0], points.shape), posinf=0, neginf=0)
    curvature = (own[len(moves) :] - own[: len(moves)]) / (2 * moves)
    precision = np.maximum(curvature[:PROBES].mean(axis=0), 0)
    # Where the data only push one way, as with no successes, a full Newton step would overshoot.
    pull = np.clip(own.mean(axis=0) / np.maximum(precision, 1e-300), -50 * step, 50 * step)
    partners, ours = {}, own.sum(axis=1)
    for other, slope in zip(others, slopes[1:], strict=True):
        theirs = np.broadcast_to(slope, (len(points), other.size)).sum(axis=1)
        ratio = float(ours @ theirs / (theirs @ theirs + 1e-300))
        if np.abs(ours - ratio * theirs).max() < 1e-7 * np.abs(ours).max():
            partners[other.name] = float(f"{ratio:.6g}")
    sees_mean = bool(np.abs(ours).max() > 1e-9 * np.abs(own).sum(axis=1).max())
    outer = (other for other in others if other.dim and effect.dim and other.size <= effect.size)
    drift = {other.name: found for other in outer if (found := _drift(tape, at, effect, other, precision))}
    if drift:  # an intercept then moves the estimates as the outer effects do, and the outermost one takes the mean
        for other in (other for other in others if other.dim is None and partners.get(other.name)):
            drift[other.name] = (Data(f"{shown(other.name)}_rough", at[other.name][0, 0], None) - other.var) * Data(
                "rate", 1 / partners[other.name], None
            )
    return Information(precision, at[linked.name][0] + pull, sees_mean, partners if sees_mean else {}, drift)


def _drift(tape: Tape, at: Mapping[str, Floats], effect: Unknown, other: Unknown, precision: Floats) -> Expr | None:
    """The change in each element's estimate as `other` leaves its rough value, if one level of it matters to each.

    Moving all of its levels gives the size of that change, and moving each by its position tells which level it is.
    """
    assert other.dim
    positions, check = np.arange(other.size) / other.size, np.random.default_rng(0).random(other.size)
    nudges = NUDGE * np.array([np.ones(other.size), positions, check])
    slopes = tape({**at, other.name: at[other.name] + np.concatenate([nudges, -nudges])})[0]
    if slopes.shape != (6, effect.size):
        return None
    whole, by_position, by_check = (slopes[:3] - slopes[3:]) / (2 * NUDGE)
    with np.errstate(all="ignore"):
        levels = np.nan_to_num(np.round(by_position / whole * other.size)).clip(0, other.size - 1).astype(np.intp)
        rate = np.where(precision > 0, whole / precision, 0)
    if not np.isfinite(rate).all() or not np.allclose(by_check, whole * check[levels], rtol=1e-3, atol=1e-6):
        return None
    name = f"{shown(effect.name)}_by_{shown(other.name)}"
    moved = other.var - Data(f"{shown(other.name)}_rough", at[other.name][0], other.dim)
    return Data(name, rate, effect.dim) * take(moved, Index(other.dim.name, levels, effect.dim, other.dim))
