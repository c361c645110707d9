"""Starting points for a mixture, from partitions of its data.

With several components, most climbs end with two on one cluster and one across two, and tempering rarely undoes that.
Given the labels, though, the rest is an ordinary regression. So the labels are set by k-means on the response (Arthur
and Vassilvitskii, 2007), and the other unknowns are fitted to them.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from hdsl.arrays import Floats
from hdsl.density.newton import approach
from hdsl.density.tuning import PARTITIONS
from hdsl.density.unconstrained import Density
from hdsl.distributions.categorical import CATEGORICAL, codes_of
from hdsl.expr import Take, evaluate, walk
from hdsl.ir import Program, Unknown
from hdsl.ir.domains import Ordered

SEEDINGS, ROUNDS, POINTS = 30, 10, 1000  # of k-means


def guesses(program: Program) -> Iterator[dict[str, Floats]]:
    """Values of the continuous unknowns, if the only other one is a label of three or more levels."""
    labels = [unknown for unknown in program.unknowns if unknown.var.discrete]
    if len(labels) != 1 or (label := labels[0]).law.family is not CATEGORICAL:
        return
    codes, scores = np.array(codes_of(label.law)), _scores(program, label)
    if len(codes) < 3 or scores is None or len(np.unique(known := scores[~np.isnan(scores)])) < len(codes):
        return
    # Without their order the components do not interact, and each is quickly fitted.
    loose = tuple(replace(u, joint=None) if isinstance(u.joint, Ordered) else u for u in program.unknowns)
    density = Density(replace(program, unknowns=loose), held=[label.name])
    parts = [np.searchsorted(cuts, scores) for cuts in _cuts(known, len(codes))]
    for part in (*parts, len(codes) - 1 - parts[0]):  # an order may run against the response
        held = {label.name: codes[part][None]}
        point = np.zeros((1, density.size))
        for _ in range(2):  # the curvature that is learnt far out misleads near the top
            point = approach(partial(density.with_gradient, held=held), point, density.strides)
        values = density.constrain(point, held)
        yield {unknown.name: unknown.domain.arranged(values[unknown.name]) for unknown in program.unknowns}


def _scores(program: Program, label: Unknown) -> Floats | None:
    """The mean response of each element's rows; NaN where it has none."""
    for rows in (rows for rows in program.observations if rows.dim and label.name in rows.vars):
        takes = (n for n in walk(rows.law.exprs) if isinstance(n, Take) and n.source is label.var and n.dim is rows.dim)
        owners = np.arange(label.size) if rows.dim is label.dim else next((n.index.values for n in takes), None)
        if owners is not None:
            values = np.broadcast_to(evaluate(rows.value), len(owners))
            return np.asarray(np.bincount(owners, values, label.size) / np.bincount(owners, minlength=label.size))
    return None


def _cuts(scores: Floats, count: int) -> list[Floats]:
    """The boundaries of the tightest distinct partitions."""
    rng, found = np.random.default_rng(0), dict[float, Floats]()
    points = np.quantile(scores, np.linspace(0, 1, min(POINTS, len(scores))), method="nearest")
    for _ in range(SEEDINGS):
        centres = rng.choice(points, 1)
        while len(centres) < count:
            gaps = np.abs(points[:, None] - centres).min(axis=1) ** 2 + 1e-300
            centres = np.sort([*centres, rng.choice(points, p=gaps / gaps.sum())])
        for _ in range(ROUNDS):
            part = np.searchsorted(cuts := (centres[1:] + centres[:-1]) / 2, points)
            sizes = np.bincount(part, minlength=count)
            centres = np.where(sizes, np.bincount(part, points, count) / sizes.clip(1), centres)
        found[round(float(np.log(np.mean((points - centres[part]) ** 2) + 1e-300)), 1)] = cuts
    return [found[looseness] for looseness in sorted(found)[:PARTITIONS]]
