"""Sample a program that has discrete unknowns. Its chains live in workers, one for each core."""

from contextlib import ExitStack

import numpy as np

from hdsl.arrays import Bools, Floats
from hdsl.codegen import Draws, Sampler, Settings
from hdsl.density import Density, scattered, survey
from hdsl.ir import Program
from hdsl.threads import shares
from hdsl.workers import Worker, results

from .emit import emit
from .nuts import TARGET_ACCEPT
from .process import start

WARMUP = (1000, 2000, 3000)  # by level of caution
BATCH = 250  # iterations between reports of progress


class MixedSampler(Sampler):
    efficiency = 0.15
    max_draws = 10_000

    def __init__(self, program: Program, settings: Settings) -> None:
        self.settings, self.emitted = settings, emit(program)
        self.warmup = WARMUP[settings.caution] if settings.warmup is None else settings.warmup
        self.discrete = [unknown.name for unknown in program.unknowns if unknown.var.discrete]
        found, rng = survey(program), np.random.default_rng(settings.seed)
        self.whole, self.continuous, self.rough = found.density, Density(program, held=self.discrete), found.modes[0]
        # Continuous unknowns are on unconstrained space, and discrete ones hold their own values.
        self.starts = scattered(found, settings.chains, rng, spread=1.5)
        values = self.whole.constrain(self.starts.copy())
        for name in self.discrete:
            self.starts[:, self.whole.slices[name]] = values[name]
        self.seeds = rng.integers(2**63, size=settings.chains)
        self.workers: list[Worker] = []
        self.cleanup = ExitStack()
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
        self.cleanup.close()

    def _prepare(self) -> None:
        self.settings.progress("compiling the model", None)
        tuning = self.rough.centre, self.rough.scale, self.warmup, TARGET_ACCEPT[self.settings.caution]
        jobs = [(self.emitted, self.starts[part], self.seeds[part], *tuning) for part in shares(self.settings.chains)]
        self.workers = [*start("Chains", jobs, self.cleanup)]

    def _advance(self, count: int) -> None:
        for worker in self.workers:
            worker.send("advance", count)
        points, divergent = zip(*results(self.workers), strict=True)
        self.points.append(np.concatenate(points))
        self.divergent.append(np.concatenate(divergent))
        self.done += count
