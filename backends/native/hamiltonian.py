"""The general sampler: Hamiltonian Monte Carlo (Neal, 2011).

The rewrites and a learnt mass matrix leave a posterior that is close to standard Normal, so a jittered trajectory of
about a quarter turn does as well as NUTS would, and needs no branching (Hoffman, Radul and Sountsov, 2021). The
standard Normal part of each leapfrog step is an exact rotation, so only the departure from it limits the step size:
this is split HMC (Shahbaba, Lan, Johnson and Neal, 2014). Each step rotates, kicks and rotates, which has less error
than the reverse (Casas, Sanz-Serna and Shaw, 2022). Walkers share their warm-up, which keeps it short.

Any gradient gives the right posterior, since the exact density accepts a trajectory. So long tables use a rough one.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from hdsl.arrays import Bools, Floats
from hdsl.codegen import Draws, Settings
from hdsl.density import Density, Survey, scattered
from hdsl.density.mixture import root_of
from hdsl.density.tuning import (
    ACCEPTANCE,
    DIVERGENCE,
    LONG,
    MAX_LEAPFROGS,
    MAX_STEP_SIZE,
    REFINEMENT,
    ROUGHNESS,
    STIFF,
    THINNED,
    VAST,
    WARMUP,
    WHITE_WALKERS,
    WHITE_WARMUP,
    WHITE_WINDOWS,
    WINDOWS,
)
from hdsl.density.unconstrained import free_var

from .mass_matrix import MassMatrix
from .metropolis import DiscreteSteps, ModeJumps
from .walkers import State, Walkers

EASY_AFTER, EASY_LEAPFROGS = 2, 4  # from this window on, so short a trajectory shows that there is no more to learn
SMALL_FACTOR = 12  # levels, up to which an effect's correlations are learnt as those of single values are


@dataclass(frozen=True)
class _Phase:
    """A point in phase space for each walker."""

    points: Floats
    momenta: Floats
    log_densities: Floats

    def __getitem__(self, walkers: Bools) -> _Phase:
        return _Phase(self.points[walkers], self.momenta[walkers], self.log_densities[walkers])

    def __setitem__(self, walkers: Bools, other: _Phase) -> None:
        """The momenta are left, since they are drawn afresh."""
        self.points[walkers], self.log_densities[walkers] = other.points, other.log_densities

    def energy(self) -> Floats:
        return np.asarray(0.5 * np.vecdot(self.momenta, self.momenta) - self.log_densities)


class Hamiltonian(Walkers):
    def __init__(self, found: Survey, settings: Settings) -> None:
        whole, program = found.density, found.density.program
        discrete = [unknown for unknown in program.unknowns if unknown.var.discrete]
        self.mode_jumps = ModeJumps(found, settings.caution)
        names, frozen = [unknown.name for unknown in discrete], [unknown.name for unknown in self.mode_jumps.frozen]
        self.density = Density(program, names, frozen) if names or frozen else whole
        self.is_white, self.is_warm = found.whitened and not settings.caution, False
        if self.is_white:  # a short warm-up lets more walkers share each call
            super().__init__(settings, 4 * whole.calls, whole.cost, WHITE_WALKERS)
        else:
            super().__init__(settings, whole.calls, whole.cost)
        starts = scattered(found, self.count, self.rng)
        self.whole, self.discrete, self.smooth = whole, discrete, whole.positions(self.density.slices)
        self._place(starts)
        self.discrete_steps = [DiscreteSteps(self.density, unknown, self.held[unknown.name]) for unknown in discrete]
        best, smooth = found.modes[0], self.smooth
        self.centre, self.mass = best.centre[smooth], MassMatrix.diagonal(best.scale[smooth])
        if best.covariance is not None and len(smooth):
            self.mass = self.mass.tied(slice(None), root_of(best.covariance[np.ix_(smooth, smooth)]))
        self.measured = best.ties and best.ties[0]  # hyperparameters whose place and spread need no learning
        if best.ties:
            self.mass = self.mass.tied(*best.ties)
        self.log_densities = self.density.log_density(self.points, self.held)
        self._choose_gradient()
        self.step_size = 0.5 * (1 if self.is_white else max(1, self.density.size) ** -0.25)
        self.trajectory_length = math.pi / 2
        warmup = (WHITE_WARMUP if self.is_white else WARMUP) if settings.warmup is None else settings.warmup
        self._warm_up(warmup * 2**settings.caution)
        self.is_warm, self.thin, self.efficiency = True, 1, 0.45
        if self.is_white and best.ties and whole.size >= THINNED:
            # A long series' hyperparameters lag behind its noise, and long steps stick in their tails.
            self.thin, self.step_size = 2, min(self.step_size, self.trajectory_length / 3)
        elif self.is_white and self.trajectory_length < 2.8 * self.step_size:
            self.efficiency = 0.52
        elif self.is_white and whole.size >= THINNED:  # two tries for each draw can each afford more rejections
            self.thin, self.efficiency, self.step_size = 2, 0.55, 1.35 * self.step_size

    def _place(self, points: Floats) -> None:
        """From points that hold every unknown."""
        self.points, free = points[:, self.smooth], self.whole.inputs(points)
        values = self.whole.constrain(points) if self.discrete else {}
        self.held = {unknown.name: values[unknown.name] for unknown in self.discrete}
        self.held |= {name: free[name] for name in (free_var(unknown).name for unknown in self.mode_jumps.frozen)}

    def _whole_points(self) -> Floats:
        points = np.empty((self.count, self.whole.size))
        points[:, self.smooth] = self.points
        for unknown in self.mode_jumps.frozen:
            points[:, self.whole.slices[unknown.name]] = self.held[free_var(unknown).name]
        values = self.density.constrain(self.points, self.held) if self.discrete else {}
        for unknown in self.discrete:  # anywhere on its step
            part, own = self.whole.slices[unknown.name], values[unknown.name]
            jittered = values | {unknown.name: own + self.rng.uniform(-0.499, 0.499, own.shape)}
            points[:, part] = self.whole.unconstrain(jittered)[:, part]
        return points

    def _choose_gradient(self) -> None:
        """A retry uses the exact one, in case it was single precision that overflowed."""
        density, self.rough = self.density, False
        if density.program.elements >= LONG and not self.settings.caution:
            with np.errstate(all="ignore"):
                errors = density.rough_gradient(self.points, self.held) - density.gradient(self.points, self.held)
                self.rough = bool(np.all(np.abs(self.mass.force(errors)) < ROUGHNESS))

    def _gradient(self, points: Floats) -> Floats:
        return (self.density.rough_gradient if self.rough else self.density.gradient)(points, self.held)

    def _transition(self) -> tuple[Floats, Bools]:
        """Move every walker once. Returns each one's chance of acceptance, and whether it diverged."""
        rng, count = self.rng, len(self.points)
        for own in self.discrete_steps:
            self.held = self.held | {own.unknown.name: own.update(self.points, self.held, rng)}
        if self.mode_jumps:
            self._place(self.mode_jumps.update(self._whole_points(), rng))
        if self.discrete_steps or self.mode_jumps:
            self.log_densities = self.density.log_density(self.points, self.held)
        length = self.trajectory_length * (1 if self.is_white else rng.uniform(0.7, 1.3))
        leapfrogs = min(MAX_LEAPFROGS, max(1, int(length / self.step_size + rng.random())))
        if self.is_white:
            steps = np.asarray(min(length / leapfrogs, 2 * self.step_size) * rng.uniform(0.85, 1.15))
        else:  # now and then a much shorter step, which is what gets a walker out of a narrow position
            shape = (count, 1)
            steps = self.step_size * rng.uniform(0.8, 1.2, shape) * np.where(rng.random(shape) < 0.04, 0.25, 1)
        start = _Phase(self.points, rng.standard_normal(self.points.shape), self.log_densities)
        end, error = self._trajectory(start, steps, leapfrogs)
        acceptance = np.where(error < DIVERGENCE, np.exp(-np.fmax(0, error)), 0)
        accepted = rng.random(count) < acceptance
        if self.is_white and self.is_warm and (stiff := ~(np.abs(error) < STIFF)).any():
            end[stiff], error[stiff], accepted[stiff] = self._refined(start[stiff], steps, leapfrogs)
        end[~accepted] = start[~accepted]
        self.points, self.log_densities = end.points, end.log_densities
        return acceptance, ~(error < DIVERGENCE)

    def _refined(self, start: _Phase, steps: Floats, leapfrogs: int) -> tuple[_Phase, Floats, Bools]:
        """A trajectory that met a cliff, again in shorter steps: its end, its error, and whether it is accepted.

        This is delayed rejection (Modi, Barnett and Carpenter, 2024). For detailed balance, long steps must fail on the
        way back too.
        """
        end, error = self._trajectory(start, steps / REFINEMENT, leapfrogs * REFINEMENT)
        back = self._trajectory(replace(end, momenta=-end.momenta), steps, leapfrogs)[1]
        return end, error, ~(np.abs(back) < STIFF) & (error < self.rng.standard_exponential(len(error)))

    def _trajectory(self, start: _Phase, steps: Floats, leapfrogs: int) -> tuple[_Phase, Floats]:
        """Where it ends, and its error in energy."""
        mass, whole, half = self.mass, (np.cos(steps), np.sin(steps)), (np.cos(steps / 2), np.sin(steps / 2))
        with np.errstate(all="ignore"):
            position, momenta = mass.whitened(start.points - self.centre), start.momenta
            for number, (cos, sin) in enumerate([half, *[whole] * (leapfrogs - 1), half]):
                position, momenta = cos * position + sin * momenta, cos * momenta - sin * position
                points = self.centre + mass.velocity(position)
                if number < leapfrogs:
                    momenta += steps * (mass.force(self._gradient(points)) + position)
            end = _Phase(points, momenta, self.density.log_density(points, self.held))
            return end, end.energy() - start.energy()

    def _warm_up(self, length: int) -> None:
        target, done = ACCEPTANCE[self.settings.caution], 0
        may_stop = self.settings.warmup is None and not (
            self.settings.caution or self.discrete_steps or self.mode_jumps
        )
        windows = WHITE_WINDOWS if self.is_white else WINDOWS
        for window, share in enumerate(windows):
            count, learns = round(share * length), window < len(windows) - 1 and self.density.size
            points, gradients, log_steps, moved = [], [], [], np.zeros(len(self.points))
            for iteration in range(count):
                acceptance, diverged = self._transition()
                # Robbins-Monro. A divergence counts for more than a rejection: one in a thousand spoils the run.
                excess = (acceptance.mean() - target) / math.sqrt(1 - target) - min(1.0, 8 * diverged.mean())
                self.step_size = min(MAX_STEP_SIZE, self.step_size * math.exp(excess * 0.7 / math.sqrt(1 + iteration)))
                if learns and iteration >= count // 4:
                    points.append(self.points)
                    gradients.append(self._gradient(self.points))
                log_steps.append(math.log(self.step_size))
                moved += acceptance
                done += 1
                self.settings.progress("warming up", done / length)
            if count < 4:
                continue
            self.step_size = math.exp(np.mean(log_steps[len(log_steps) // 2 :]))
            if may_stop and window >= EASY_AFTER and self.trajectory_length / self.step_size < EASY_LEAPFROGS:
                return
            if learns:
                lively = moved >= 0.2 * np.median(moved)
                self._learn(*(np.array(part)[:, lively] for part in (points, gradients)))
                self._replace(~lively)
                if not self.is_white:
                    self._choose_gradient()

    def _learn(self, points: Floats, gradients: Floats) -> None:
        points, gradients = (part.reshape(-1, self.density.size) for part in (points, gradients))
        if not (np.abs([points, gradients]) < 1e50).all():  # some walkers are where the arithmetic fails
            return
        if self.measured is not None and self.is_white:  # so few draws would only add noise to the mass matrix
            kept = self.centre[self.measured]
            self._recentre(points, gradients)
            self.centre[self.measured] = kept
            return
        sizes = [unknown.size for unknown in self.density.unknowns]
        self.mass = self.mass.learnt(points, gradients, np.flatnonzero(np.repeat(sizes, sizes) <= SMALL_FACTOR))
        if self.is_white:  # a hyperparameter is wider than it is given the noise, and must cross its whole range
            is_single = np.repeat(sizes, sizes) == 1
            sds = self.mass.whitened(points).std(axis=0).clip(1, 3)
            self.mass = replace(self.mass, scale=self.mass.scale * np.where(is_single, sds, 1))
        self._recentre(points, gradients)
        sds = np.sort(self.mass.whitened(points - points.mean(axis=0)).std(axis=0))
        # Among many unknowns the largest sd is mostly noise, so discount what chance alone would give.
        chance = 1 + math.sqrt(math.log(len(sds)) / len(points))
        self.trajectory_length = math.pi / 2 * min(10.0, max(1.0, float(sds[-1]) / chance))

    def _recentre(self, points: Floats, gradients: Floats) -> None:
        """The mean gradient says how far the mean of these few draws is from the true one."""
        self.centre = points.mean(axis=0) + self.mass.velocity(self.mass.force(gradients.mean(axis=0)))

    def _replace(self, stuck: Bools) -> None:
        """During warm-up only, restart walkers that are not moving from ones that are."""
        source = np.arange(len(stuck))
        source[stuck] = self.rng.choice(source[~stuck], stuck.sum())
        self.points, self.log_densities = self.points[source], self.log_densities[source]
        self.held = {name: values[source] for name, values in self.held.items()}

    def advance(self) -> State:
        diverged = np.any([self._transition()[1] for _ in range(self.thin)], axis=0)
        if self.is_white and self.density.size >= VAST:  # standard Normal noise loses nothing in single precision
            inputs = self.density.inputs(self.points)
            others = {name: values for name, values in inputs.items() if values.shape[1] < VAST}
            return others | {"`points": self.points.astype(np.float32), "`diverged": diverged}
        return self.held | {"`points": self.points, "`diverged": diverged}

    def draw(self, count: int) -> Draws:
        held = self.chains(count)
        points, diverged = held.pop("`points"), held.pop("`diverged")
        values = self.density.constrain(points, held)
        values = {unknown.name: values[unknown.name] for unknown in self.whole.unknowns}
        return Draws(values, diverged, "Hamiltonian Monte Carlo", walker_length=self.length)
