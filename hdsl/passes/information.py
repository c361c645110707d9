"""Measure what the rest of a model says about an effect, near a rough fit."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hdsl.arrays import Floats
from hdsl.expr import Expr, Tape, Var, substitute, sum_of, total
from hdsl.expr.derivatives import gradient
from hdsl.expr.stabilise import stabilise
from hdsl.ir import Program, Unknown

PROBES = 4


@dataclass(frozen=True)
class Information:
    """A Normal approximation to the likelihood of each element, on the effect's link scale."""

    precision: Floats
    estimate: Floats
    sees_mean: bool  # whether moving all elements together changes the likelihood
    partners: Mapping[str, float]  # unknowns that can undo such a move, and how far they must go for each unit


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
    slopes = Tape(gradient(likelihood, [linked, *(other.var for other in others)]))({**at, linked.name: points})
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
    return Information(precision, at[linked.name][0] + pull, sees_mean, partners if sees_mean else {})
