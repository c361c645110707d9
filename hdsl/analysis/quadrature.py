"""Many small integrals at once, one for each draw and row, over a few latent values.

A value with few outcomes is summed exactly. The others are mapped to the real line and integrated by a shifted lattice
rule (Cranley and Patterson, 1976), placed on each integrand's own mode and curvature (Naylor and Smith, 1982).

The shift makes the rule's errors average out over the draws. A random shift gives an unbiased integral. Where the draw
comes from the integrand itself, a lattice through the draw gives an unbiased reciprocal, as in conditional importance
sampling (Andrieu, Doucet and Holenstein, 2010). So a kink, a wall or a second mode adds noise, which the weights show.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import combinations, product

import numpy as np

from hdsl.arrays import Floats
from hdsl.expr import Var
from hdsl.ir.domains import RangeTransform

MOST_LISTED = 32  # outcomes of one value
MOST_NODES = 2100
ROUNDS, SETTLED = 20, 0.98  # of the search for the modes, and the share of them that ends it
STARTS = 3
FARTHEST = 700.0  # on the real line, where a draw has rounded to an end of its range
LAST_LOGIT = 36.0  # beyond it, a share rounds to 1

type Integrand = Callable[[Sequence[Floats]], Floats]  # in logs; every array is (draw, row)


def outcomes(var: Var) -> range:
    """The values to sum over; none for an unknown that is integrated."""
    listed = var.discrete and var.high - var.low < MOST_LISTED
    return range(math.ceil(var.low), math.floor(var.high) + 1) if listed else range(0)


def node_count(variables: Sequence[Var]) -> int:
    sizes = [len(outcomes(var)) for var in variables]
    return math.prod(filter(None, sizes)) * _lattice_size(sizes.count(0))


def log_integral(
    integrand: Integrand, variables: Sequence[Var], drawn: Sequence[Floats], rng: np.random.Generator, *, through: bool
) -> tuple[Floats, Floats]:
    """The integrals, and the share of each that rests on one node. `through` if `drawn` follows the integrand."""
    listed = [at for at, var in enumerate(variables) if outcomes(var)]
    free = {at: _Line(var) for at, var in enumerate(variables) if at not in listed}
    total, largest = np.full((2, *drawn[0].shape), -np.inf)

    def on_line(labels: Sequence[int], point: Floats) -> Floats:
        values, jacobian = {at: np.asarray(float(label)) for at, label in zip(listed, labels, strict=True)}, 0.0
        for at, coordinate in zip(free, point, strict=True):
            values[at], stretch = free[at].value(coordinate)
            jacobian += stretch  # type: ignore[assignment]
        found = integrand([values[at] for at in range(len(variables))]) + jacobian
        return np.where(found < np.inf, found, -np.inf)

    with np.errstate(all="ignore"):
        points = np.array([line.point(drawn[at], rng) for at, line in free.items()])
        for labels in product(*(outcomes(variables[at]) for at in listed)):
            density = partial(on_line, labels)
            if not free:
                total = np.logaddexp(total, density(points))
                continue
            centre, factor = _placed(density, points, may_start_there=not through)
            first = _quantile(rng.random(points.shape))
            if through:
                own = np.all([drawn[at] == label for at, label in zip(listed, labels, strict=True)], axis=0)
                first = np.where(own, _solved(factor, points - centre), first)
            lattice, shift = _lattice(len(free)), 0.5 + 0.5 * first / np.sqrt(2 + first**2)
            volume = np.linalg.slogdet(np.moveaxis(factor, (0, 1), (2, 3)))[1] - math.log(len(lattice))
            for node in lattice:
                step = _quantile((shift + node[:, None, None]) % 1) if node.any() else first
                term = density(centre + _times(factor, step)) + 1.5 * np.log(2 + step**2).sum(axis=0) + volume
                term[np.isnan(term)] = -np.inf
                total, largest = np.logaddexp(total, term), np.maximum(largest, term)
        return total, np.nan_to_num(np.exp(largest - total))


class _Line:
    """A variable on the real line. A count is spread evenly over the stretch that rounds to it."""

    def __init__(self, var: Var) -> None:
        self.var, self.transform = var, RangeTransform(var)

    def point(self, value: Floats, rng: np.random.Generator) -> Floats:
        if self.var.discrete:
            return value + rng.uniform(-0.5, 0.5, value.shape)
        point = self.transform.unconstrain(value, FARTHEST)
        return point.clip(max=LAST_LOGIT) if self.transform.ends == 2 else point

    def value(self, point: Floats) -> list[Floats]:
        """With the log of the Jacobian."""
        if not self.var.discrete:
            return self.transform.constrain(point)
        value = np.round(point)
        return [value, np.where((value >= self.var.low) & (value <= self.var.high), 0, -np.inf)]


def _quantile(share: Floats) -> Floats:
    """Of Student's t with 2 degrees of freedom, whose density is (2 + x²) to the power -1.5."""
    return np.asarray((2 * share - 1) / np.sqrt(2 * share * (1 - share)))


def _lattice_size(dimensions: int) -> int:
    return (1, 19)[dimensions] if dimensions < 2 else (16 << dimensions) - 3


@cache
def _lattice(dimensions: int) -> Floats:
    """Korobov's lattice with the least worst-case error, from 0 on, shaped (node, dimension)."""
    size = _lattice_size(dimensions)
    rules = (np.outer(range(size), [pow(a, k, size) for k in range(dimensions)]) % size / size for a in range(1, size))
    return min(rules, key=lambda nodes: np.prod(1 + 2 * np.pi**2 * (nodes**2 - nodes + 1 / 6), axis=1).sum())


def _times(matrix: Floats, vector: Floats) -> Floats:
    return np.asarray(np.einsum("ij...,j...->i...", matrix, vector))


def _solved(matrix: Floats, vector: Floats) -> Floats:
    if len(vector) == 1:
        return np.asarray(vector / matrix[0])
    found = np.linalg.solve(np.moveaxis(matrix, (0, 1), (2, 3)), np.moveaxis(vector, 0, 2)[..., None])
    return np.moveaxis(found[..., 0], 2, 0)


def _placed(density: Callable[[Floats], Floats], points: Floats, *, may_start_there: bool) -> tuple[Floats, Floats]:
    """Each integrand's mode and a square root of its covariance, by Newton's method on differences one sd apart.

    A lattice that will pass through a draw must be placed without looking at that draw, so the others give the start.
    """
    low, middle, high = np.quantile(points, [0.16, 0.5, 0.84], axis=1, keepdims=True)
    spread = np.where(high > low, (high - low) / 2, 1.0)
    factor = np.eye(len(points))[:, :, None, None] * np.broadcast_to(spread, points.shape)
    centre = np.broadcast_to(middle, points.shape)
    height, reach = density(centre), np.ones(points.shape[1:])
    for turn in range(0 if may_start_there else 1, STARTS + 1):
        start = np.roll(points, turn * points.shape[1] // (STARTS + 1), axis=1)
        better = (found := density(start)) > height
        centre, height = np.where(better, start, centre), np.where(better, found, height)
    for _ in range(ROUNDS):
        slope, bends, axes = _local_shape(density, centre, height, factor)
        step = reach * slope / np.maximum(bends, 0.25)
        factor = np.einsum("ij...,jk...->ik...", factor, axes)
        better = (found := density(moved := centre + _times(factor, step))) > height
        centre, height = np.where(better, moved, centre), np.where(better, found, height)
        factor, reach = factor / np.sqrt(bends.clip(0.25, 1e4)), np.where(better, np.minimum(1, 2 * reach), reach / 4)
        if np.mean(((np.abs(step) < 0.5) & (bends > 0.5) & (bends < 2)).all(axis=0)) >= SETTLED:
            break
    return centre, factor


def _local_shape(
    density: Callable[[Floats], Floats], centre: Floats, height: Floats, factor: Floats
) -> tuple[Floats, Floats, Floats]:
    """The slope and curvature along the principal axes, and those axes, all in steps of `factor`."""
    size = len(centre)
    up, down = (np.array([density(centre + sign * factor[:, j]) - height for j in range(size)]) for sign in (1, -1))
    # Against a wall, the open side alone tells the width. Between two walls, the steps are too long.
    open_side, walled = np.maximum(up, down), np.isinf(up) | np.isinf(down)
    slope = np.where(walled, np.where(up > down, 1, -1) * open_side.clip(0), (up - down) / 2)
    bends = np.where(walled, np.where(np.isinf(open_side), 4, 2 * np.abs(open_side)), -up - down)
    lost = np.isinf(height)
    slope, bends = np.where(lost, 0, slope), np.where(lost, 1, bends.clip(-1e100, 1e100))
    if size == 1:
        return slope, bends, np.ones_like(factor)
    curvature = np.eye(size)[:, :, None, None] * bends
    for j, k in combinations(range(size), 2):
        both = sum(density(centre + sign * (factor[:, j] + factor[:, k])) - height for sign in (1, -1))
        cross = -(both + bends[j] + bends[k]) / 2
        curvature[j, k] = curvature[k, j] = np.where((np.abs(cross) < 1e100) & ~walled[j] & ~walled[k], cross, 0)
    bends, axes = np.linalg.eigh(np.moveaxis(curvature, (0, 1), (2, 3)))
    axes = np.moveaxis(axes, (2, 3), (0, 1))
    return _times(axes.swapaxes(0, 1), slope), np.moveaxis(bends, 2, 0), axes
