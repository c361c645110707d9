"""Metropolis steps for discrete unknowns, between the general sampler's trajectories."""

from collections.abc import Mapping

import numpy as np

from hdsl.arrays import Floats
from hdsl.density import Density
from hdsl.density.local import local_log_density
from hdsl.expr import Tape, call
from hdsl.ir import Unknown

SWEEPS = 3


class Jumps:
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
        for moving in [np.ones(self.unknown.size)] * SWEEPS if self.local else np.eye(self.unknown.size):
            steps = np.floor(np.exp(self.reach * rng.random(current.shape))) * rng.choice([-1, 1], current.shape)
            candidate = current + moving * steps
            then = height(candidate)
            accepted = then + rng.standard_exponential(then.shape) > now
            current, now = np.where(accepted, candidate, current), np.where(accepted, then, now)
        return current
