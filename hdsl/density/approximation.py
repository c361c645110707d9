"""A quick, rough picture of a posterior: independent Normals on unconstrained space, fitted variationally.

This is mean-field ADVI at fixed noise (Giordano, Ingram and Broderick, 2024), by L-BFGS (Liu and Nocedal, 1989).
It gives starting points and scales, and tells the rewrites how much data each effect has. It is never an answer.
A mode would not do, since a hierarchical model's density is highest where a group scale is 0.
"""

from collections import deque
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from hdsl.arrays import Bools, Floats
from hdsl.density.tuning import SETTLED
from hdsl.density.unconstrained import Density
from hdsl.errors import SpecError

MAX_STEPS = 300
MEMORY = 8
WILD = 10  # times the misfit at the starting point itself


@dataclass(frozen=True)
class Approximation:
    centre: Floats
    scale: Floats
    bound: float  # the evidence lower bound, up to a constant


def feasible_points(density: Density, count: int, rng: np.random.Generator) -> Floats:
    """Up to `count` points of positive density, from the narrowest box around 0 that has any."""
    for work, radius in product((1e4, 3e7), (2, 0.2, 5, 12, 30, 300, 1e4, 1e6)):
        # In a second half, each unknown's elements move together, as a bound on all of them may require.
        tries = max(count, 32 if density.cost < 1e5 else 2, int(min(1e5, work / (density.cost + 300))))
        points = rng.uniform(-radius, radius, (2 * tries, density.size))
        for part in density.slices.values():
            points[len(points) // 2 :, part] = points[len(points) // 2 :, part][:, :1]
        if (inside := np.isfinite(density.log_density(points))).any():
            return points[inside][:count]
    fix = "check that each prior allows values that could have made the data"
    raise SpecError("the data are impossible under every value of the unknowns that was tried", fix=fix)


def _bound(density: Density, noise: Floats, state: Floats) -> tuple[float, Floats]:
    """The negative evidence lower bound at fixed, mirrored noise, which makes it a smooth function to minimise."""
    offsets = np.exp(state[1]) * noise
    values, slopes = density.with_gradient(state[0] + offsets)
    slope = -np.stack([slopes.mean(axis=0), (slopes * offsets).mean(axis=0) + 1])
    value = -float(values.mean() + state[1].sum())
    return (value if np.isfinite(slope).all() else np.inf), slope


def approximate(
    density: Density,
    rng: np.random.Generator,
    start: Floats | None = None,
    pinned: Bools | None = None,
    *,
    narrow: bool = False,
) -> Approximation:
    """L-BFGS, preconditioned by the scales as they are learnt; without that, badly scaled data would stall it.

    A `narrow` start keeps to its own hill, which a wide one may step over.
    """
    noise = rng.standard_normal((6 if density.cost < 2e4 else 2, density.size))
    bound = partial(_bound, density, np.concatenate([noise, -noise]) / np.sqrt(np.mean(noise**2, axis=0)))
    if start is None:
        start = np.zeros(density.size)
        start = start if np.isfinite(density.log_density(start[None])[0]) else feasible_points(density, 1, rng)[0]
    moving = 1.0 if pinned is None else 1.0 * ~pinned
    with np.errstate(all="ignore"):
        # A slope on a predictor in the hundreds must start narrow, or a few wild points would steer every step.
        tolerable = WILD * (density.size + abs(density.log_density(start[None])[0]))
        for log_scale in (-1.5, -5, -10, -20)[narrow:]:
            state = np.stack([start, np.where(moving, log_scale, -30.0) * np.ones(density.size)])
            value, slope = bound(state)
            if value < tolerable:
                break
        history: deque[tuple[Floats, Floats]] = deque(maxlen=MEMORY)
        values = [value]
        while np.isfinite(value) and len(values) < MAX_STEPS:
            stiffness = np.maximum(1, np.abs(1 + slope[1]))
            inverse = np.stack([np.exp(2 * state[1]), np.full(density.size, 0.5)]) / stiffness * moving
            step = _direction(slope, inverse, history)
            step /= max(1, np.abs(step[1]).max() / 2)
            for _ in range(30):
                new_value, new_slope = bound(state + step)
                if new_value <= value + 1e-4 * np.vdot(step, slope):
                    break
                step *= 0.3
            else:
                if not history:
                    break
                history.clear()
                continue
            if np.vdot(step, new_slope - slope) > 0:
                history.append((step, new_slope - slope))
            state, value, slope = state + step, new_value, new_slope
            values.append(value)
            if len(values) > 6 and values[-6] - value < SETTLED * (1 + density.size / 100):
                break
    return Approximation(state[0], np.exp(state[1]), -value - float(np.sum(state[1] * (1 - moving))))


def _direction(slope: Floats, inverse: Floats, history: deque[tuple[Floats, Floats]]) -> Floats:
    direction, weights = slope.copy(), []
    for step, change in reversed(history):
        weights.append(np.vdot(step, direction) / np.vdot(step, change))
        direction -= weights[-1] * change
    direction *= inverse
    if history:
        step, change = history[-1]
        direction *= np.vdot(step, change) / np.vdot(change, inverse * change)
    for (step, change), weight in zip(history, reversed(weights), strict=True):
        direction += step * (weight - np.vdot(change, direction) / np.vdot(step, change))
    return -direction
