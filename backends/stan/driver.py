"""Warm up Stan's NUTS and then continue its chains for as long as hdsl asks.

The metric is learnt from all chains at once, which takes a fraction of the warm-up that each would need alone.
"""

import math
import re

import numpy as np

from hdsl.arrays import Floats
from hdsl.codegen import Draws, Sampler, Settings
from hdsl.codegen.paths import MANY, SHORT_PATH, lag_correlations
from hdsl.density import starting_points
from hdsl.errors import EngineError
from hdsl.ir import Program, shown

from .emit import StanProgram
from .parameters import Parameters
from .runner import FEWEST_DRAWS, LONGEST_TUNING, Leg, Runner, StanFailure, Trace

# By level of caution.
ACCEPTANCE = (0.8, 0.95, 0.99)
MAX_DEPTH = (10, 11, 12)
WARMUP = (200, 400, 600)

SHARES = (0.3, 0.45)  # of warm-up, for the windows that learn the metric; the rest tunes only the step size
SHORTEST_WINDOW = 15
UNSETTLED = 12  # a metric that changes by more than this factor earns another window
MAX_WINDOWS = 8
SWINGING, LAGGING = -0.15, 0.25  # correlations of successive draws along full paths
WORK_PER_LEG = 5e6  # numbers in the model times draws, between reports of progress
LARGEST_DENSE = 60  # Stan factorises a dense metric at every iteration
DRAWS_PER_DIMENSION = 5  # with fewer, a covariance matrix is mostly noise
OLD_WEIGHT = 5  # in draws
SMALLEST_RATIO = 1e-6  # by which one window may shrink a variance; a stuck chain would make it 0


class StanSampler(Sampler):
    efficiency = 0.5
    max_draws = 10_000

    def __init__(self, program: Program, stan: StanProgram, runner: Runner, settings: Settings) -> None:
        self.stan, self.runner, self.settings = stan, runner, settings
        self.parameters = Parameters(program, stan.names)
        starts, scales = starting_points(program, settings.chains, settings.seed)
        self.position = self.parameters.joined(starts)
        self.inverse_metric = self.parameters.joined(scales) ** 2
        self.step_size, self.max_depth = 0.5, MAX_DEPTH[settings.caution]
        self.seeds = np.random.default_rng(settings.seed)
        self.warmed = 0
        self.kept: list[Trace] = []
        numbers = program.size + sum(len(values) for values in stan.data.values() if isinstance(values, list))
        self.longest_leg = max(200, int(WORK_PER_LEG / numbers))

    def draw(self, count: int) -> Draws:
        if not self.kept:
            self._warm_up()
        while (done := sum(trace.values.shape[1] for trace in self.kept)) < count:
            self.settings.progress("sampling", done / count)
            self.kept.append(self._run(0, min(max(count - done, FEWEST_DRAWS), self.longest_leg)))
        values = np.concatenate([trace.values for trace in self.kept], axis=1)[:, :count]
        divergent = np.concatenate([trace.divergent for trace in self.kept], axis=1)[:, :count] > 0
        return Draws(self.parameters.split(values), divergent, self.runner.method)

    def close(self) -> None:
        self.runner.close()

    def _warm_up(self) -> None:
        given = self.settings.warmup
        total = WARMUP[self.settings.caution] * math.ceil(4 / self.settings.chains) if given is None else given
        windows = [round(share * total) for share in SHARES if SHARES[0] * total >= SHORTEST_WINDOW]
        last = total - sum(windows)
        for number, length in enumerate(windows):
            # The first iterations are still on their way to the posterior.
            rows = self._tune(length, total)[:, 0 if number else length // 3 :]
            old = self.inverse_metric
            self.inverse_metric = learnt_metric(self.parameters.unconstrained(rows), old)
            if given is None and 0 < number < MAX_WINDOWS - 1 and metric_change(old, self.inverse_metric) > UNSETTLED:
                windows.append(length)
                total += length
        if last:
            lags = lag_correlations(self.parameters.unconstrained(self._tune(last, total)))
            if len(lags) > MANY and not self.settings.caution and lags.mean() < SWINGING and lags.max() < LAGGING:
                self.max_depth = min(self.max_depth, math.ceil(math.log2(1 + SHORT_PATH / self.step_size)))

    def _tune(self, length: int, total: int) -> Floats:
        """Adapt the step size, and give the points that were visited."""
        visited = []
        for part in np.array_split(range(length), math.ceil(length / LONGEST_TUNING)):
            self.settings.progress("warming up", self.warmed / total)
            trace = self._run(len(part), FEWEST_DRAWS)  # the draws show the step size that was settled on
            self.step_size = float(np.exp(np.median(np.log(trace.step_sizes[:, -1]))))
            self.warmed += len(part)
            visited.append(trace.values)
        return np.concatenate(visited, axis=1)

    def _run(self, tuning: int, draws: int) -> Trace:
        starts, seed = self.parameters.starts(self.position), int(self.seeds.integers(2**31 - 1))
        care = ACCEPTANCE[self.settings.caution], self.max_depth
        try:
            trace = self.runner.run(Leg(starts, seed, tuning, draws, self.inverse_metric, self.step_size, *care))
        except (StanFailure, OSError) as error:
            raise EngineError(f"Stan failed: {self._in_spec_names(str(error))}", fix="try another --backend") from error
        self.position = trace.values[:, -1]
        return trace

    def _in_spec_names(self, message: str) -> str:
        """The lines that matter, without commands and scratch paths."""
        lines = [line.strip() for line in message.partition("Command and output files")[0].splitlines()]
        telling = [line for line in lines if re.search(r"error\b|exception|not found|no such", line, re.I)]
        text = " ".join(list(dict.fromkeys(telling or filter(None, lines)))[:4])
        text = re.sub(r" \(in '[^']*', line [^)]*\)", "", text)
        return re.sub(r"\w+", lambda word: shown(self.stan.meanings.get(word[0], word[0])), text)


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
