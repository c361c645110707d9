"""Gamma and Beta draws that keep their order where a tiny shape makes them too small for a float.

Below FLOOR the density is in proportion to x^(shape - 1), so log(FLOOR / x) is exponential. That depth is drawn, and
FLOOR / (1 + log(1 + depth)) stands for x: it is as good as 0 in a sum, and compares with another draw as x would.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from hdsl.arrays import Array

FLOOR = 1e-304
TINY = float(np.finfo(float).tiny)
SMALL_SHAPE = 0.1  # above this, no draw comes near the floor


def _in_order(rng: Any, size: tuple[int, ...], shape: Array, draw: Callable[[], Array]) -> Any:
    if not np.any(shape < SMALL_SHAPE):
        return np.maximum(draw(), TINY)
    # A stream apart, so that the first draws are the same however many are asked for.
    depth = np.random.Generator(rng.bit_generator.jumped()).standard_exponential(size) / shape
    values = draw()
    return np.maximum(np.where(values < FLOOR, FLOOR / (1 + np.log1p(depth)), values), TINY)


def gamma_draws(rng: np.random.Generator, size: tuple[int, ...], shape: Array, rate: Array) -> Any:
    return _in_order(rng, size, shape, lambda: rng.standard_gamma(shape, size) / rate)


def beta_draws(rng: np.random.Generator, size: tuple[int, ...], a: Array, b: Array) -> Any:
    return _in_order(rng, size, a, lambda: rng.beta(np.maximum(a, TINY), np.maximum(b, TINY), size))
