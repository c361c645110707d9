"""Climb from many starts at once with Newton's method, on a real Hessian from finite differences.

Negative curvature is taken by its size, so that saddles repel (Nocedal and Wright, 2006, section 3.4).
An optimiser's running estimate of the Hessian can be wrong by orders of magnitude, so it is no basis for a proposal.
"""

from collections.abc import Callable

import numpy as np

from hdsl.arrays import Bools, Floats, Ints
from hdsl.density.tuning import RIDGE

MAX_ROUNDS = 60  # half as many once a summit is known
CURVE = 1e-3  # each difference step is sized to bend the log density by about this much
LENGTHS = np.array([8, 3, 1.6, 1, 0.5, 0.2, 0.05, 1e-2, 1e-3, 1e-5])
SUMMIT = 1e-2  # a predicted gain below this is the top
SAME_HILL = 1.0  # squared distance, in sds, within which two climbers are one
APPROACHES = 100  # steps of BFGS
FAR_BELOW = 100.0  # the highest point, in log density; no width makes up for that
RIDGE_PASSES = 40
ASTRAY = 10.0  # sds from the top


def approach(with_gradient: Callable[[Floats], tuple[Floats, Floats]], starts: Floats, strides: Floats) -> Floats:
    """The distinct points near summits that BFGS reaches from the starts, the highest first.

    A step costs one gradient, where one of Newton's costs as many densities as the square of the size.
    """
    points, eye = starts.copy(), np.eye(starts.shape[1])
    heights, slopes = with_gradient(points)
    inverses = eye / np.linalg.norm(slopes, axis=1).clip(1)[:, None, None]
    lengths, going = np.ones(len(points)), np.isfinite(heights) & np.isfinite(slopes).all(axis=1)
    for _ in range(APPROACHES):
        moves = (inverses @ slopes[..., None])[..., 0]
        if not (own := np.flatnonzero(going)).size:
            break
        steps = moves[own] * (lengths[own] / (np.abs(moves[own]) / strides).max(axis=1).clip(1))[:, None]
        new_heights, new_slopes = with_gradient(points[own] + steps)
        bends, usable = slopes[own] - new_slopes, np.isfinite(new_heights) & np.isfinite(new_slopes).all(axis=1)
        curves, gains = np.vecdot(steps, bends), new_heights - heights[own]
        better = usable & (gains > 0)
        for at in np.flatnonzero(better):
            if curves[at] > 0:
                turn = eye - np.outer(steps[at], bends[at]) / curves[at]
                inverses[own[at]] = turn @ inverses[own[at]] @ turn.T + np.outer(steps[at], steps[at]) / curves[at]
            else:
                inverses[own[at]] *= 3
        moved = own[better]
        points[moved] += steps[better]
        heights[moved], slopes[moved] = new_heights[better], new_slopes[better]
        lengths[own] = np.where(better, np.minimum(1, 3 * lengths[own]), lengths[own] / 4)
        on_top = better & (curves > 0) & (np.vecdot(moves[own], new_slopes + bends) < SUMMIT)
        going[own] = (lengths[own] > 1e-4) & ~on_top
    kept: list[int] = []
    for at in np.argsort(-heights):
        gaps = points[at] - points[kept]
        is_new = (np.vecdot(gaps, np.vecdot(np.linalg.pinv(inverses[kept]), gaps[:, None])) > SAME_HILL).all()
        if not kept or (is_new and heights[at] > heights[kept[0]] - FAR_BELOW):
            kept.append(at)
    return points[kept]


def climb(
    log_density: Callable[[Floats], Floats], starts: Floats, strides: Floats | float = np.inf
) -> list[tuple[Floats, Floats, float]]:
    """Each distinct summit: its place, the inverse of its curvature, and its height.

    `strides` are the longest sensible moves. A log scale needs one, since it has straight tails with no curvature.
    """
    size = starts.shape[1]
    axes, (rows, columns) = np.eye(size), np.triu_indices(size, 1)
    forward = np.concatenate([axes, axes[rows] + axes[columns]])
    stencil = np.concatenate([np.zeros((1, size)), forward, -forward])
    points, steps = starts, np.full(starts.shape, 0.01)
    summits: list[tuple[Floats, Floats, float]] = []
    precisions: list[Floats] = []
    with np.errstate(all="ignore"):
        for rounds_left in range(MAX_ROUNDS, 0, -1):
            around = log_density((points[:, None] + stencil * steps[:, None]).reshape(-1, size)).reshape(
                len(points), -1
            )
            height, ahead, behind = around[:, 0], around[:, 1 : len(forward) + 1], around[:, len(forward) + 1 :]
            bends = 2 * height[:, None] - ahead - behind
            usable = (np.abs(bends) < 1e150).all(axis=1) & (np.abs(height) < 1e150)
            bends[~usable] = 1
            slope = np.where(usable[:, None], (ahead - behind)[:, :size] / 2, 0)
            curvature = bends[:, :size, None] * axes
            curvature[:, rows, columns] = curvature[:, columns, rows] = (
                bends[:, size:] - bends[:, rows] - bends[:, columns]
            ) / 2
            damping = np.abs(slope) * steps / strides
            values, vectors = np.linalg.eigh(curvature + damping[:, :, None] * axes)
            inverse = (vectors / np.maximum(np.abs(values), 1e-6 * CURVE)[:, None]) @ vectors.transpose(0, 2, 1)
            move = (inverse @ slope[..., None])[..., 0]
            well_measured = usable & (np.abs(np.log(np.abs(bends[:, :size]) / CURVE)) < 5).all(axis=1)
            on_top = well_measured & ((move * slope).sum(axis=1) < SUMMIT)
            climbing = np.isfinite(height) & ~on_top
            for at in np.flatnonzero(on_top & (values[:, 0] > 0)):
                if not _near(points[at : at + 1], summits, precisions)[0]:
                    outer = np.outer(steps[at], steps[at])
                    summits.append((points[at] + move[at] * steps[at], inverse[at] * outer, float(height[at])))
                    precisions.append(curvature[at] / outer)
            climbing &= ~_near(points, summits, precisions)
            if not climbing.any() or (summits and rounds_left < MAX_ROUNDS / 2):
                break
            points, move, height = points[climbing], (move * steps)[climbing], height[climbing]
            # Far from the top, rounding in a huge log density would swamp the usual bend.
            wanted = np.maximum(CURVE, 1e-9 * np.abs(height))[:, None]
            steps = steps[climbing] * np.clip(np.sqrt(wanted / np.abs(bends[climbing, :size])), 0.03, 10)
            steps = np.minimum(steps, strides / 20)
            trials = points[:, None] + LENGTHS[:, None] * move[:, None]
            heights = log_density(trials.reshape(-1, size)).reshape(len(points), -1)
            better = heights.max(axis=1) > height
            points = np.where(better[:, None], trials[np.arange(len(points)), heights.argmax(axis=1)], points)
            stalled = ~better & well_measured[climbing]
            points, steps = points[~stalled], steps[~stalled]
            if not len(points):
                break
    return summits


def _near(points: Floats, summits: list[tuple[Floats, Floats, float]], precisions: list[Floats]) -> Bools:
    near = np.zeros(len(points), bool)
    for (place, _, _), precision in zip(summits, precisions, strict=True):
        near |= (((points - place) @ precision) * (points - place)).sum(axis=1) < SAME_HILL
    return near


def straighten(
    with_gradient: Callable[[Floats], tuple[Floats, Floats]], centre: Floats, scale: Floats, moving: Ints
) -> tuple[Floats, Floats] | None:
    """The top of a long, thin ridge among the `moving` coordinates, and a root of the covariance there.

    None if there is no ridge and `centre` is near the top already. Rounding hides a ridge's length at first, so each
    pass measures along the axes that the last one found.
    """
    centre, root = centre.copy(), np.diag(scale)
    for turn in range(RIDGE_PASSES):
        axes = root[:, moving].T
        heights, slopes = with_gradient(np.concatenate([centre[None], centre + 0.1 * axes, centre - 0.1 * axes]))
        slope, ahead, behind = np.split(slopes @ axes.T, [1, len(axes) + 1])
        if not (np.isfinite(heights).all() and np.isfinite(slopes).all()):
            return None
        values, vectors = np.linalg.eigh((behind - ahead + (behind - ahead).T) / 0.4)
        if turn == 0 and values[0] > RIDGE and np.abs(slope).max() < ASTRAY:
            return None
        axes = (vectors / np.sqrt(np.maximum(np.abs(values), 1e-4))).T @ axes
        move = (axes @ slopes[0]) @ axes
        trials = centre + np.append(LENGTHS, 0)[:, None] * move
        centre, root[:, moving] = trials[with_gradient(trials)[0].argmax()], axes.T
        if np.abs(values - 1).max() < 0.3 and np.abs(slope).max() < 0.3:
            return centre, root
    return None
