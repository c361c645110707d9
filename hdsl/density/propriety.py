"""Where a prior is improper, check that the posterior is not: a sampler can look perfect on one that is."""

import numpy as np

from hdsl.density.approximation import Approximation, approximate
from hdsl.density.unconstrained import Density
from hdsl.errors import SpecError
from hdsl.ir import Program, shown, unshifted

STRIDE, STRIDES = 4.0, 14  # each probe goes this many times as far as the last; more are made on a wide scale
GONE = 200.0  # a fall in log density that no tail comes back from
ELEMENTS_PROBED = 4


def require_proper(program: Program, names: set[str]) -> None:
    """Push each named unknown ever further out, refitting the others, and refuse if the density does not fall."""
    improper = [unknown for unknown in program.improper if unshifted(unknown.name) in names]
    if not improper:
        return
    density, rng = Density(program), np.random.default_rng(0)
    rough = approximate(density, rng)
    for unknown in improper:
        part = density.slices[unknown.name]
        loosest = part.start + np.argsort(-rough.scale[part])[:ELEMENTS_PROBED]
        for position in loosest:
            for sign, words in ((1, "grows"), (-1, "shrinks")):
                if not _tail_falls(density, rough, int(position), sign):
                    name = shown(unshifted(unknown.name).rpartition("`_")[2])
                    cause = f"the posterior is improper: it does not fall off as {name} {words}"
                    raise SpecError(cause, fix=f"give {name} a proper prior, in place of Flat or Density")


def _tail_falls(density: Density, rough: Approximation, position: int, sign: int) -> bool:
    pinned = np.arange(density.size) == position
    # On an improper posterior the rough fit runs away, and from there the next step would overflow.
    ran_away = rough.scale[position] > 30 or np.isfinite(density.strides[position])
    origin = np.clip(rough.centre[position], -30, 30) if ran_away else rough.centre[position]
    start, previous = rough.centre.copy(), None
    heights: list[float] = []
    for power in range(STRIDES + int(np.clip(np.log(rough.scale[position]) / np.log(STRIDE), 0, STRIDES))):
        start[position] = origin + sign * min(rough.scale[position], 1.0) * STRIDE**power
        if np.isinf(density.log_density(start[None])[0]):
            break
        refit = approximate(density, np.random.default_rng(0), start, pinned)
        if not np.isfinite(refit.bound):
            break
        heights.append(refit.bound)
        if heights[-1] < max(heights) - GONE:
            return True
        # Along a ridge the others keep pace, so the next start extends the last stride.
        start = refit.centre + (0 if previous is None else STRIDE * (refit.centre - previous))
        previous = refit.centre
    # Ending early means a wall. A tail has finite mass only if it falls faster than 1 / distance.
    return len(heights) < 3 or heights[-2] - heights[-1] > 1.05 * np.log(STRIDE)
