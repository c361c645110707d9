"""The general sampler: Hamiltonian Monte Carlo.

The rewrites and a learnt metric leave a posterior that is close to standard Normal, so a jittered path of about a
quarter turn does as well as NUTS would, and needs no branching. The standard Normal part of each leap is an exact
rotation, so only the departure from it limits the step. Walkers share their warm-up, which keeps it short.

Any gradient gives the right posterior, since a path is accepted by the exact density. So long tables use a rough one.
"""

import math

import numpy as np

from hdsl.arrays import Bools, Floats
from hdsl.codegen import Draws, Settings
from hdsl.density import Density, Survey, scattered
from hdsl.density.unconstrained import free_var

from .hops import Hops
from .jumps import Jumps
from .metric import Metric
from .walkers import State, Walkers

DIVERGENCE = 1000.0  # an error in energy above this
ACCEPTANCE = (0.88, 0.95, 0.98)  # aimed for, at each level of caution
WINDOWS = (0.1, 0.15, 0.2, 0.3, 0.25)  # shares of the warm-up; the metric is learnt after all but the last
EASY_AFTER, EASY_LEAPS = 2, 4  # from this window on, a path of so few leaps shows that there is no more to learn
SMALL_FACTOR = 12
MAX_STEP, MAX_LEAPS = 0.8, 256
LONG = 1000  # rows and levels, from which single precision repays a separate pass for the density
ROUGHNESS = 0.01  # the most error in a rough gradient, in posterior sds


class Hamiltonian(Walkers):
    efficiency = 0.45

    def __init__(self, found: Survey, settings: Settings) -> None:
        whole, program = found.density, found.density.program
        discrete = [unknown for unknown in program.unknowns if unknown.var.discrete]
        self.hops = Hops(found, settings.caution)
        names, frozen = [unknown.name for unknown in discrete], [unknown.name for unknown in self.hops.frozen]
        self.density = Density(program, names, frozen) if names or frozen else whole
        super().__init__(settings, whole.calls, whole.cost)
        starts = scattered(found, self.count, self.rng)
        self.whole, self.discrete, self.smooth = whole, discrete, whole.positions(self.density.slices)
        self._place(starts)
        self.jumps = [Jumps(self.density, unknown, self.held[unknown.name]) for unknown in discrete]
        best, smooth = found.modes[0], self.smooth
        self.centre, self.metric = best.centre[smooth], Metric.diagonal(best.scale[smooth])
        if best.covariance is not None and len(smooth):
            self.metric = Metric.dense(best.covariance[np.ix_(smooth, smooth)])
        self._choose_gradient()
        self.step, self.duration = 0.5 * max(1, self.density.size) ** -0.25, math.pi / 2
        self._warm_up((120 if settings.warmup is None else settings.warmup) * 2**settings.caution)

    def _place(self, points: Floats) -> None:
        """From points that hold every unknown."""
        self.points, free = points[:, self.smooth], self.whole.inputs(points)
        values = self.whole.constrain(points) if self.discrete else {}
        self.held = {unknown.name: values[unknown.name] for unknown in self.discrete}
        self.held |= {name: free[name] for name in (free_var(unknown).name for unknown in self.hops.frozen)}

    def _whole_points(self) -> Floats:
        points = np.empty((self.count, self.whole.size))
        points[:, self.smooth] = self.points
        for unknown in self.hops.frozen:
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
        self.heights, self.slopes = self._measure(self.points)
        if density.program.elements >= LONG and not self.settings.caution:
            with np.errstate(all="ignore"):
                slopes = density.rough_gradient(self.points, self.held)
                if np.all(np.abs(self.metric.force(slopes - self.slopes)) < ROUGHNESS):
                    self.rough, self.slopes = True, slopes

    def _gradient(self, points: Floats) -> Floats:
        return (self.density.rough_gradient if self.rough else self.density.gradient)(points, self.held)

    def _measure(self, points: Floats) -> tuple[Floats, Floats]:
        if self.rough:
            return self.density.log_density(points, self.held), self._gradient(points)
        return self.density.with_gradient(points, self.held)

    def _transition(self) -> tuple[Floats, Bools]:
        """Move every walker once. Returns each one's chance of acceptance, and whether it diverged."""
        rng, metric, count = self.rng, self.metric, len(self.points)
        for jump in self.jumps:
            self.held = self.held | {jump.unknown.name: jump.update(self.points, self.held, rng)}
        if self.hops:
            self._place(self.hops.update(self._whole_points(), rng))
        if self.jumps or self.hops:
            self.heights, self.slopes = self._measure(self.points)
        leaps = min(MAX_LEAPS, max(1, int(self.duration / self.step * rng.uniform(0.7, 1.3) + rng.random())))
        # Now and then a much shorter step, which is what gets a walker out of a narrow place.
        steps = (self.step * rng.uniform(0.8, 1.2, count) * np.where(rng.random(count) < 0.04, 0.25, 1))[:, None]
        momenta = rng.standard_normal(self.points.shape)
        with np.errstate(all="ignore"):
            energy = 0.5 * np.einsum("ij,ij->i", momenta, momenta) - self.heights
            place, cos, sin = metric.whitened(self.points - self.centre), np.cos(steps), np.sin(steps)
            momenta += 0.5 * steps * (metric.force(self.slopes) + place)
            for leap in range(leaps, 0, -1):
                place, momenta = cos * place + sin * momenta, cos * momenta - sin * place
                points = self.centre + metric.velocity(place)
                if leap > 1:
                    momenta += steps * (metric.force(self._gradient(points)) + place)
            heights, slopes = self._measure(points)
            momenta += 0.5 * steps * (metric.force(slopes) + place)
            error = 0.5 * np.einsum("ij,ij->i", momenta, momenta) - heights - energy
            diverged = ~(error < DIVERGENCE)
            chances = np.where(diverged, 0, np.exp(np.minimum(0, -error)))
        accepted = rng.random(count) < chances
        self.points = np.where(accepted[:, None], points, self.points)
        self.slopes = np.where(accepted[:, None], slopes, self.slopes)
        self.heights = np.where(accepted, heights, self.heights)
        return chances, diverged

    def _warm_up(self, length: int) -> None:
        target, done = ACCEPTANCE[self.settings.caution], 0
        may_stop = self.settings.warmup is None and not (self.settings.caution or self.jumps or self.hops)
        for window, share in enumerate(WINDOWS):
            points, slopes, log_steps, moved = [], [], [], np.zeros(len(self.points))
            for iteration in range(round(share * length)):
                chances, diverged = self._transition()
                # A divergence counts for more than a rejection: one in a thousand already spoils the run.
                miss = (chances.mean() - target) / math.sqrt(1 - target) - min(1.0, 8 * diverged.mean())
                self.step = min(MAX_STEP, self.step * math.exp(miss * 0.7 / math.sqrt(1 + iteration)))
                points.append(self.points)
                slopes.append(self.slopes)
                log_steps.append(math.log(self.step))
                moved += chances
                done += 1
                self.settings.progress("warming up", done / length)
            if len(points) < 4:
                continue
            self.step = math.exp(np.mean(log_steps[len(log_steps) // 2 :]))
            if may_stop and window >= EASY_AFTER and self.duration / self.step < EASY_LEAPS:
                return
            if window < len(WINDOWS) - 1 and self.density.size:
                lively = moved >= 0.2 * np.median(moved)
                settled = slice(len(points) // 4, None)
                self._learn(*(np.array(part[settled])[:, lively] for part in (points, slopes)))
                self._replace(~lively)
                self._choose_gradient()

    def _learn(self, points: Floats, slopes: Floats) -> None:
        points, slopes = (part.reshape(-1, self.density.size) for part in (points, slopes))
        if not (np.abs([points, slopes]) < 1e50).all():  # some walkers are where the arithmetic fails
            return
        sizes = [unknown.size for unknown in self.density.unknowns]
        self.metric = self.metric.learnt(points, slopes, np.flatnonzero(np.repeat(sizes, sizes) <= SMALL_FACTOR))
        # The mean gradient says how far the mean of these few draws is from the true one.
        self.centre = points.mean(axis=0) + self.metric.velocity(self.metric.force(slopes.mean(axis=0)))
        sds = np.sort(self.metric.whitened(points - points.mean(axis=0)).std(axis=0))
        # Among many unknowns the largest sd is mostly noise, so discount what chance alone would give.
        chance = 1 + math.sqrt(math.log(len(sds)) / len(points))
        self.duration = math.pi / 2 * min(10.0, max(1.0, float(sds[-1]) / chance))

    def _replace(self, stuck: Bools) -> None:
        """During warm-up only, restart walkers that are not moving from ones that are."""
        source = np.arange(len(stuck))
        source[stuck] = self.rng.choice(source[~stuck], stuck.sum())
        self.points, self.slopes, self.heights = self.points[source], self.slopes[source], self.heights[source]
        self.held = {name: values[source] for name, values in self.held.items()}

    def advance(self) -> State:
        diverged = self._transition()[1]
        return self.held | {"`points": self.points, "`diverged": diverged}

    def draw(self, count: int) -> Draws:
        held = self.chains(count)
        points, diverged = held.pop("`points"), held.pop("`diverged")
        values = self.density.constrain(points, held)
        values = {unknown.name: values[unknown.name] for unknown in self.whole.unknowns}
        return Draws(values, diverged, "Hamiltonian Monte Carlo", walker_length=self.length)
