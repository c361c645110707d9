"""R-hat and effective sample size of series that are already split and scaled."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..arrays import Array, Bools, Floats

# Most series are settled by their first few lags, which cost far less than a Fourier transform.
DIRECT_LAGS = (12, 64)


@dataclass(frozen=True)
class Chains:
    """Series shaped (series, chain, draw), each chain centred, with each series' two estimates of its variance."""

    centred: Array
    within: Floats
    overall: Floats

    @classmethod
    def centre(cls, series: Array) -> Self:
        """Centre float32 `series` in place."""
        _, chains, length = series.shape
        means = np.einsum("scd->sc", series) / length
        series -= means[:, :, None]
        within = np.vecdot(series, series).sum(axis=1, dtype=np.float64) / (chains * (length - 1))
        return cls(series, within, within * (length - 1) / length + means.var(axis=1, ddof=1, dtype=np.float64))

    def r_hat(self) -> Floats:
        return np.sqrt(self.overall / self.within)

    def ess(self) -> Floats:
        """A constant series counts every draw."""
        count, chains, length = self.centred.shape
        size = chains * length
        usable = 2 * max(1, (length - 1) // 2)
        times = np.ones(count)
        active = np.flatnonzero(self.overall != 0)
        for lags in (*(lags for lags in DIRECT_LAGS if lags < usable), usable):
            if not active.size:
                break
            covariances = _lagged_products(self.centred[active], lags) / size
            correlations = 1 - (self.within[active, None] - covariances) / self.overall[active, None]
            time, settled = _autocorrelation_time(correlations)
            times[active] = np.maximum(time, 1 / math.log10(size))
            active = active[~settled]
        return np.asarray(size / times)


def _lagged_products(centred: Array, lags: int) -> Array:
    """Sum x[t] * x[t + lag] over every chain, for each series and each lag below `lags`."""
    count, chains, length = centred.shape
    if lags > DIRECT_LAGS[-1]:
        padded_length = _fast_length(length + lags)
        spectrum = np.fft.rfft(centred, padded_length)
        power = (spectrum.real**2 + spectrum.imag**2).sum(axis=1, dtype=np.float64)
        return np.fft.irfft(power, padded_length)[:, :lags]
    # With zeros between the chains, one long dot product covers them all.
    padded = np.zeros((count, chains, length + lags), np.float32)
    padded[:, :, :length] = centred
    row_step, _, step = padded.strides
    shifted = as_strided(padded, (count, lags, chains * (length + lags) - lags), (row_step, step, step))
    return np.asarray(np.vecdot(shifted[:, :1], shifted), np.float64)


def _fast_length(least: int) -> int:
    return min(odd << ((least - 1) // odd).bit_length() for odd in (1, 3, 5))


def _autocorrelation_time(correlations: Floats) -> tuple[Floats, Bools]:
    """Geyer's initial monotone sequence estimate, and whether the sequence ended within these lags."""
    correlations[:, 0] = 1
    pairs = correlations[:, ::2] + correlations[:, 1::2]
    ended = ~(pairs > 0)
    settled = ended.any(axis=1)
    last = np.where(settled, ended.argmax(axis=1), pairs.shape[1] - 1)
    total = np.minimum.accumulate(pairs, axis=1).sum(axis=1, where=np.arange(pairs.shape[1]) < last[:, None])
    # Half of the last pair steadies the estimate for antithetic chains.
    rows = np.arange(len(pairs))
    even = correlations[rows, 2 * last]
    return 2 * total - 1 + np.where(pairs[rows, last] >= 0, even, np.maximum(even, 0)), settled
