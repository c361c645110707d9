"""Sample a program that has discrete unknowns. Its chains live in workers, one for each core."""

import os

import numpy as np

from hdsl.arrays import Bools, Floats
from hdsl.codegen import Draws, Sampler, Settings
from hdsl.density import Density, approximate
from hdsl.ir import Program

from .emit import emit
from .nuts import TARGET_ACCEPT
from .process import Worker

WARMUP = (1000, 2000, 3000)  # by level of caution
BATCH = 250  # iterations between reports of progress


class MixedSampler(Sampler):
    efficiency = 0.15
    max_draws = 10_000

    def __init__(self, program: Program, settings: Settings) -> None:
        self.settings, self.emitted = settings, emit(program)
        self.warmup = WARMUP[settings.caution] if settings.warmup is None else settings.warmup
        self.discrete = [unknown.name for unknown in program.unknowns if unknown.var.discrete]
        self.whole, self.continuous = Density(program), Density(program, held=self.discrete)
        rng = np.random.default_rng(settings.seed)
        self.rough = approximate(self.whole, rng)
        # Continuous unknowns are on unconstrained space, and discrete ones hold their own values.
        self.starts = self.rough.points(self.whole, settings.chains, rng, spread=1.5)
        values = self.whole.constrain(self.starts.copy())
        for name in self.discrete:
            self.starts[:, self.whole.slices[name]] = values[name]
        self.seeds = rng.integers(2**63, size=settings.chains)
        self.workers: list[Worker] = []
        self.points: list[Floats] = []
        self.divergent: list[Bools] = []
        self.done = 0

    def draw(self, count: int) -> Draws:
        if not self.workers:
            self._prepare()
        while self.done < (goal := self.warmup + count):
            self.settings.progress("warming up" if self.done < self.warmup else "sampling", self.done / goal)
            self._advance(min(BATCH, goal - self.done))
        points = np.concatenate(self.points, axis=1)[:, self.warmup :]
        divergent = np.concatenate(self.divergent, axis=1)[:, self.warmup :]
        parts = {name: points[..., part] for name, part in self.whole.slices.items()}
        held = {name: parts.pop(name) for name in self.discrete}
        values = self.continuous.constrain(np.concatenate([points[..., :0], *parts.values()], axis=-1), held)
        return Draws(values, divergent, "PyMC's Metropolis steps" + (", within NUTS" if parts else ""))

    def close(self) -> None:
        while self.workers:
            self.workers.pop().close()

    def _prepare(self) -> None:
        self.settings.progress("compiling the model", None)
        shares = np.array_split(np.arange(self.settings.chains), min(self.settings.chains, os.cpu_count() or 1))
        tuning = self.rough.centre, self.rough.scale, self.warmup, TARGET_ACCEPT[self.settings.caution]
        for chains in shares:
            self.workers.append(Worker("sample", self.emitted, self.starts[chains], self.seeds[chains], *tuning))
        for worker in self.workers:
            worker.first_reply()

    def _advance(self, count: int) -> None:
        for worker in self.workers:
            worker.send(count)
        points, divergent = zip(*(worker.receive() for worker in self.workers), strict=True)
        self.points.append(np.concatenate(points))
        self.divergent.append(np.concatenate(divergent))
        self.done += count
