"""Metropolis-within-Gibbs moves between Hamiltonian trajectories (Neal, 2011, section 5.1), where no gradient leads.

The searched unknowns move together, with the proposals of the search. The levels of an effect move each on its own,
with proposals from a scan of its line. Whole numbers take random steps.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from hdsl.arrays import Floats
from hdsl.density import Density, Survey
from hdsl.density.hazards import stands_for
from hdsl.density.lines import Histograms
from hdsl.density.local import local_log_density
from hdsl.density.scans import each_element
from hdsl.density.tempering import metropolis
from hdsl.density.tuning import LOPSIDED, NEAR, STRAY, VALLEY
from hdsl.expr import Tape, call
from hdsl.ir import Unknown

SWEEPS = 2  # after each trajectory


@dataclass(frozen=True)
class _Levels:
    part: slice
    log_densities: Callable[[Floats, Floats], Floats]
    proposal: Histograms
    scale: Floats


class ModeJumps:
    def __init__(self, found: Survey, caution: int) -> None:
        """An unknown with steps is left to these moves alone. After divergences, so is one with a wall or a cliff."""
        self.density, hazards, best = found.density, found.hazards, found.modes[0]
        self.frozen: list[Unknown] = []  # trajectories leave these alone
        self.levels: list[_Levels] = []
        for unknown in (unknown for unknown in self.density.unknowns if not unknown.var.discrete):
            part = self.density.slices[unknown.name]
            stepwise = stands_for(unknown.name, hazards.stepwise | (hazards.walled if caution else set()))
            centre, scale = best.centre[part], best.scale[part]
            if unknown.name in found.searched:
                self.frozen += [unknown] * stepwise
            elif not (unknown.dim and (caution or stands_for(unknown.name, hazards.rugged))):
                continue
            elif lines := each_element(self.density, unknown, best.centre, scale, hazards):
                proposal = lines.proposal(3 * lines.shares)
                low, middle, high = Histograms(lines.knots, lines.shares).quantiles(np.array([[0.05], [0.6], [0.95]]))
                sides = np.sort([middle - low, high - middle], axis=0)
                strays = (lines.share_outside(centre - NEAR / 3 * scale, centre + NEAR / 3 * scale) > STRAY).any()
                # No one step size suits two separate peaks, or a peak and a plateau.
                apart = lines.share_beyond_valley(VALLEY).max()
                ragged = apart > 0.05 or (caution and (sides[1] > LOPSIDED * sides[0]).any())
                strays, frozen = strays or apart > STRAY, stepwise or bool(ragged)
                if (strays or frozen) and (log_densities := self.density.by_element(unknown)):
                    self.levels.append(_Levels(part, log_densities, proposal, high - low))
                    self.frozen += [unknown] * frozen
        wanted = len(found.modes) > 1 or any(
            u.var.discrete or u in self.frozen for u in self.density.unknowns if u.name in found.searched
        )
        self.moves = found.search.moves if found.search and (wanted or not hazards or caution) else None
        self.positions = self.density.positions(found.searched)

    def __bool__(self) -> bool:
        return bool(self.moves or self.levels)

    def update(self, points: Floats, rng: np.random.Generator) -> Floats:
        with np.errstate(all="ignore"):
            for levels in self.levels:
                points[:, levels.part] = _each_level(levels, points, rng)
            if self.moves:

                def target(few: Floats) -> Floats:
                    whole = points.copy()
                    whole[:, self.positions] = few
                    return self.density.log_density(whole)

                few, heights = points[:, self.positions], self.density.log_density(points)
                for _ in range(SWEEPS):
                    few, heights = self.moves.sweep(target, few, heights, rng)
                points[:, self.positions] = few
        return points


def _each_level(levels: _Levels, points: Floats, rng: np.random.Generator) -> Floats:
    """In turn, an independent proposal and a random step of any size."""
    values, proposal = points[:, levels.part], levels.proposal
    heights = levels.log_densities(values, points)
    for independent in (True, False) * SWEEPS:
        if independent:
            proposed = proposal.draw(len(values), rng)
            ratio = proposal.log_densities(values) - proposal.log_densities(proposed)
        else:
            steps = levels.scale * 100 ** -(rng.random(values.shape) ** 2) * rng.standard_normal(values.shape)
            proposed, ratio = values + steps, np.zeros(())
        values, heights = metropolis(lambda x: levels.log_densities(x, points), values, heights, proposed, ratio, rng)
    return values


class DiscreteSteps:
    """Updates one unknown: all elements at once where they do not interact, and otherwise one by one."""

    def __init__(self, density: Density, unknown: Unknown, start: Floats) -> None:
        self.density, self.unknown, program = density, unknown, density.program
        # Where it bounds a continuous unknown, moving it moves that one too, so only the whole density will do.
        bounds_another = any(unknown.name in value.vars for value in density.values.values())
        local = None if bounds_another else local_log_density(program, unknown)
        self.local = Tape([local]) if local else None
        low, high = unknown.law.ends()
        above = call("ge", unknown.var, 0 if unknown.law.zero_inflated else low or 0)
        self.allowed = Tape([call("and", above, call("le", unknown.var, high)) if high else above])
        self.reach = np.log(2 + np.sqrt(np.abs(start).mean(axis=0))) if unknown.var.high > 1 else np.zeros(unknown.size)

    def update(self, points: Floats, held: Mapping[str, Floats], rng: np.random.Generator) -> Floats:
        name, current = self.unknown.name, held[self.unknown.name]
        values = self.density.constrain(points, held)

        def height(candidate: Floats) -> Floats:
            state = values | {name: candidate}
            found = (
                self.local(state)[0]
                if self.local
                else self.density.log_density(points, {**held, name: candidate})[:, None]
            )
            allowed = self.allowed(state)[0]
            return np.where(
                (allowed if self.local else allowed.all(axis=1, keepdims=True)) * np.isfinite(found), found, -np.inf
            )

        now = height(current)
        for moving in [np.ones(self.unknown.size)] * (SWEEPS + 1) if self.local else np.eye(self.unknown.size):
            steps = np.floor(np.exp(self.reach * rng.random(current.shape))) * rng.choice([-1, 1], current.shape)
            current, now = metropolis(height, current, now, current + moving * steps, np.zeros(()), rng)
        return current
