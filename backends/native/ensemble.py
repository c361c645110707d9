"""For a few unknowns with several modes, steps, walls or plateaus: carry on with the moves of the search.

Walkers start at its particles. No move needs a gradient, and half of them can reach any mode in one step.
"""

import numpy as np

from hdsl.codegen import Draws, Settings
from hdsl.density import Survey
from hdsl.density.tuning import ENSEMBLE_WALKERS, LINGERING

from .walkers import State, Walkers

PILOT = 12  # sweeps that settle the thinning
MAX_THIN = 25


class Ensemble(Walkers):
    efficiency = 0.55

    def __init__(self, found: Survey, settings: Settings) -> None:
        assert found.search
        self.density, self.moves = found.density, found.search.moves
        super().__init__(settings, self.density.calls, self.density.cost, ENSEMBLE_WALKERS)
        chosen = self.rng.integers(len(self.moves.archive), size=self.count)
        self.points, self.heights, self.thin = self.moves.archive[chosen], found.search.heights[chosen], 1
        path = np.array([self.advance()["points"] for _ in range(max(3, settings.warmup or PILOT))])
        # Above or below the median, since the tails may have no variance.
        sides = path > np.median(self.moves.archive, axis=0)
        correlation = np.clip(1 - 2 * (sides[1:] != sides[:-1]).mean(axis=(0, 1)).min(), LINGERING, 0.999)
        self.thin = min(MAX_THIN, round(np.log(LINGERING) / np.log(correlation)))

    def advance(self) -> State:
        with np.errstate(all="ignore"):
            for _ in range(self.thin):
                self.points, self.heights = self.moves.sweep(
                    self.density.log_density, self.points, self.heights, self.rng
                )
        return {"points": self.points}

    def draw(self, count: int) -> Draws:
        values = self.density.constrain(self.chains(count)["points"])
        return Draws(values, method="Metropolis moves from a tempered search", walker_length=self.length)
