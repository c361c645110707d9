"""A log density as a function of each level's own effects, and its peak and curvature at every level at once."""

from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np

from hdsl.arrays import Floats, Ints
from hdsl.ir import Factor, Observation, Unknown
from hdsl.simulation import Block, Reader

SEARCHED = np.sinh(np.linspace(-14, 14, 57))  # in widths from the centre
NARROWINGS = 50
NEWTON_STEPS = 20
STEP = 0.01  # of the finite differences, in widths
FLAT = 1e-6  # a curvature below this, in widths, is rounding error

type Statement = Unknown | Observation | Factor
type Surface = Callable[[Floats], Floats]  # (effect, level) -> (draw, level)


class LevelDensity:
    """Some statements' log density, by the level of the `effects` that each term reads."""

    def __init__(self, statements: Sequence[Statement], effects: Sequence[Unknown], reader: Reader) -> None:
        self.blocks = [Block([statement.log_density()], statement.dim) for statement in statements]
        self.size, self.reader = effects[0].size, reader
        self.width = max([self.size, *(block.size for block in self.blocks)]) * len(effects) ** 2
        # A term may read two levels, as a match does. Each is varied with the other held.
        self.readings: list[dict[bytes, tuple[Ints, dict[str, int]]]] = [{} for _ in self.blocks]
        for block, readings in zip(self.blocks, self.readings, strict=True):
            for position, effect in enumerate(effects):
                for key, levels in block.reading(effect.name).items():
                    readings.setdefault(levels.tobytes(), (levels, {}))[1][key] = position

    def given(self, inputs: Callable[[Block], dict[str, Floats]]) -> Surface:
        """The density with all else held at these inputs."""
        held = [inputs(block) for block in self.blocks]

        def by_level(values: Floats) -> Floats:
            total = np.zeros((1, self.size))
            for block, own, readings in zip(self.blocks, held, self.readings, strict=True):
                for levels, keys in readings.values():
                    varied = {key: values[position][None, levels] for key, position in keys.items()}
                    total = total + _sum_by(block.tape(own | varied)[0], levels, self.size)
            return total

        return by_level


def _sum_by(terms: Floats, levels: Ints, size: int) -> Floats:
    flat = (levels + size * np.arange(len(terms))[:, None]).ravel()
    return np.bincount(flat, terms.ravel(), len(terms) * size).reshape(-1, size).astype(float)


def _derivatives(surface: Surface, at: Floats, width: Floats) -> tuple[Floats, Floats]:
    """The slopes (effect, draw, level) and minus the Hessian (effect, effect, draw, level), in widths."""
    steps = STEP * np.eye(len(at))[:, :, None] * width
    middle = surface(at)
    above, below = (np.array([surface(at + side * step) for step in steps]) for side in (1, -1))
    bends = 2 * middle - above - below
    matrix = np.zeros((len(at), *bends.shape))
    matrix[np.diag_indices(len(at))] = bends
    for i, j in combinations(range(len(at)), 2):
        both = 2 * middle - surface(at + steps[i] + steps[j]) - surface(at - steps[i] - steps[j])
        matrix[i, j] = matrix[j, i] = (both - bends[i] - bends[j]) / 2
    return (above - below) / (2 * STEP), matrix / STEP**2


def curvature(surface: Surface, at: Floats, width: Floats) -> Floats:
    """How sharply the surface falls with the first effect, in its widths, when the others are free to follow."""
    matrix = _derivatives(surface, at, width)[1]
    while len(matrix) > 1:
        last, corner = matrix[-1, :-1], matrix[-1, -1]
        matrix = matrix[:-1, :-1] - np.where(corner > FLAT, last[:, None] * last / corner, 0)
    found: Floats = matrix[0, 0]
    return found


def peak(surface: Surface, centre: Floats, width: Floats) -> Floats:
    """The first effect where all are at their best: infinite if it never falls, and NaN if no one value is best."""
    at = centre if len(centre) == 1 else _climb(surface, centre, width)
    found = _line_peak(lambda first: surface(np.vstack([first, at[1:]]))[0], at[0], width[0])
    if len(centre) == 1:
        return found
    return np.where(np.isinf(found) | (curvature(surface, at, width)[0] > FLAT), found, np.nan)


def _climb(surface: Surface, at: Floats, width: Floats) -> Floats:
    """Newton's method, where a level that overshoots tries a shorter step next."""
    reach = np.ones(at.shape[1])
    for _ in range(NEWTON_STEPS):
        slopes, matrix = (np.nan_to_num(part, posinf=0, neginf=0) for part in _derivatives(surface, at, width))
        sizes, axes = np.linalg.eigh(matrix[:, :, 0].transpose(2, 0, 1))
        along = np.einsum("lea,el->la", axes, slopes[:, 0]) / np.where(abs(sizes) > FLAT, abs(sizes), np.inf)
        trial = at + reach * width * np.einsum("lea,la->el", axes, along)
        better = surface(trial)[0] >= surface(at)[0]
        at, reach = np.where(better, trial, at), np.where(better, 1, reach / 4)
    return at


def _line_peak(function: Callable[[Floats], Floats], centre: Floats, width: Floats) -> Floats:
    def height(offset: Floats | float) -> Floats:
        return np.nan_to_num(function(centre + width * offset), nan=-np.inf, neginf=-np.inf)

    heights = np.array([height(offset) for offset in SEARCHED])
    best = heights.argmax(axis=0).clip(1, len(SEARCHED) - 2)
    low, high = SEARCHED[best - 1], SEARCHED[best + 1]
    for _ in range(NARROWINGS):
        left, right = low + 0.45 * (high - low), low + 0.55 * (high - low)
        rising = height(left) < height(right)
        low, high = np.where(rising, left, low), np.where(rising, high, right)
    at_start, at_end = np.isclose(heights[[0, -1]], heights.max(axis=0), rtol=1e-12, atol=1e-9)
    return np.select([at_start & at_end, at_start, at_end], [np.nan, -np.inf, np.inf], centre + width * low)
