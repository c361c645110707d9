"""Learn NUTS's metric from all chains at once, which takes a fraction of the warm-up that each would need alone."""

import math

import numpy as np

from hdsl.arrays import Floats

LARGEST_DENSE = 60  # Stan factorises a dense metric at every iteration
DRAWS_PER_DIMENSION = 5  # with fewer, a covariance matrix is mostly noise
OLD_WEIGHT = 5  # in draws
SMALLEST_RATIO = 1e-6  # by which one window may shrink a variance; a stuck chain would make it 0


def learnt_metric(free: Floats, old: Floats) -> Floats:
    """An inverse metric from unconstrained draws shaped (chain, draw, element).

    Each chain is centred on its own mean, so that chains in separate modes do not stretch it.
    """
    centred = (free - free.mean(axis=1, keepdims=True)).reshape(-1, free.shape[-1])
    count, size = centred.shape
    before = _variances(old)
    seen = np.maximum(np.mean(centred**2, axis=0), SMALLEST_RATIO * before)
    if not 1 < size <= min(LARGEST_DENSE, count / DRAWS_PER_DIMENSION):
        blended: Floats = before * (seen / before) ** (count / (count + OLD_WEIGHT))
        return blended
    standard = centred / np.sqrt(seen)
    spreads, axes = np.linalg.eigh(standard.T @ standard / count)
    # Sampling noise alone scatters the log eigenvalues by about this much.
    logs, noise = np.log(np.maximum(spreads, 1e-12)), 1.5 * math.sqrt(size / count)
    root = np.sqrt(seen)[:, None] * axes * np.exp((logs - np.clip(logs, -noise, noise)) / 2)
    dense: Floats = root @ root.T
    return (dense + dense.T) / 2


def metric_change(old: Floats, new: Floats) -> float:
    """The largest factor by which the variance in any direction has grown or shrunk."""
    ratios = _variances(new) / _variances(old)
    if old.ndim == new.ndim == 2:
        root = np.linalg.cholesky(old)
        ratios = np.linalg.eigvalsh(np.linalg.solve(root, np.linalg.solve(root, new).T))
    return float(max(ratios.max(), 1 / max(ratios.min(), SMALLEST_RATIO)))


def _variances(metric: Floats) -> Floats:
    return np.diag(metric) if metric.ndim == 2 else metric
