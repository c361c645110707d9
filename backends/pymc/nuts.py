"""Sample a continuous program with nutpie.

Each chain is a nutpie run of its own, on its own thread. It is paused once it has drawn enough and resumed when more
is asked for, so that it warms up only once. Whatever it drew before the pause took hold is kept for the next request.
"""

import threading
import time
import weakref
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any

import numpy as np

from hdsl.arrays import Bools, Floats
from hdsl.codegen import Draws, Sampler, Settings
from hdsl.codegen.paths import MANY, SHORT_PATH, lag_correlations
from hdsl.density import scattered, survey
from hdsl.errors import EngineError
from hdsl.ir import Program, shown

from .emit import emit
from .kernel import find_kernel

# By level of caution.
TARGET_ACCEPT = (0.8, 0.95, 0.99)
WARMUP = (200, 600, 1000)
MAX_DEPTH = (10, 11, 12)

PILOT, LAGGING = 40, 0.85  # draws along short paths, and a correlation of successive ones that rules those out
REPORT_MS = 4  # how often a chain reports, and so how far it runs past its goal
CHECK_SECONDS = 0.5  # how often a chain is asked whether it has failed
HEADROOM = 32  # nutpie reserves room for a whole run, so it is started for this many times the first request


class NutsSampler(Sampler):
    efficiency = 0.45

    def __init__(self, program: Program, settings: Settings) -> None:
        emitted = emit(program)
        self.kernel = find_kernel(emitted, settings.progress)
        found, rng = survey(program), np.random.default_rng(settings.seed)
        self.settings, self.density = settings, found.density
        self.warmup = WARMUP[settings.caution] if settings.warmup is None else max(1, settings.warmup)
        self.rough = rough = found.modes[0]
        # nutpie works on a standardised scale, so that it starts with a fair guess at each unknown's spread.
        self.starts = (scattered(found, settings.chains, rng, spread=1.5) - rough.centre) / rough.scale
        self.seeds = rng.integers(2**63, size=settings.chains).tolist()
        self.table = self.kernel.table(emitted, (u.size for u in program.unknowns), rough.centre, rough.scale)
        self.chains: list[_Chain] = []
        self.reported = threading.Event()
        self.capacity = 0
        self.short_paths = program.size > MANY and not settings.caution

    def draw(self, count: int) -> Draws:
        try:
            if count > self.capacity:  # starting again with the same seeds repeats the earlier draws
                self.capacity = max(count * HEADROOM, 2 * PILOT)
                self._start()
                if self.short_paths and lag_correlations(self._traces(PILOT)[0]).max() > LAGGING:
                    self.short_paths = False
                    self._start()
            points, divergent = self._traces(count)
        except RuntimeError as error:
            names = ", ".join(shown(name) for name in self.density.slices)
            cause = f"nutpie failed while sampling {names}: {' '.join(str(error).split())}"
            raise EngineError(cause, fix="try another backend, such as --backend native") from error
        values = self.density.constrain(self.rough.centre + self.rough.scale * points)
        return Draws(values, divergent, "NUTS, by nutpie")

    def _start(self) -> None:
        self.close()
        for chain in range(self.settings.chains):
            self.chains.append(_Chain(self._model(self.starts[chain]), self._options(chain), self.reported))

    def _traces(self, count: int) -> tuple[Floats, Bools]:
        self._advance(self.warmup + count)
        points, divergent = zip(*(chain.trace(self.warmup, count) for chain in self.chains), strict=True)
        return np.stack(points), np.stack(divergent)

    def close(self) -> None:
        while self.chains:
            self.chains.pop().stop()

    def _model(self, start: Floats) -> Any:
        """What `nutpie.compile_pymc_model` would return. Its fields are the one private part of nutpie that is used."""
        unused: dict[str, Any] = dict.fromkeys(["shared_data", "shared_var_keys", "logp_func", "expand_func", "dims"])
        return import_module("nutpie.compile_pymc").CompiledPyMCModel(
            compiled_logp_func=self.kernel.log_density,
            compiled_expand_func=self.kernel.expand,
            initial_point_func=lambda seed: start.copy(),
            user_data=self.table,
            n_expanded=len(start),
            shape_info=(["point"], None, [start.shape]),
            _n_dim=len(start),
            _shapes={"point": start.shape},
            _coords=None,
            **unused,
        )

    def _options(self, chain: int) -> dict[str, Any]:
        options = {"seed": self.seeds[chain], "tune": self.warmup, "draws": self.capacity}
        options |= {"target_accept": TARGET_ACCEPT[self.settings.caution], "maxdepth": MAX_DEPTH[self.settings.caution]}
        # With no least depth, a step longer than the path makes no leap at all, and the chain never moves again.
        return options | ({"target_integration_time": SHORT_PATH, "mindepth": 1} if self.short_paths else {})

    def _advance(self, goal: int) -> None:
        running = [chain for chain in self.chains if chain.done < goal]
        for chain in running:
            chain.run.resume()
        while running := [chain for chain in running if not chain.stops_at(goal)]:
            done = [min(chain.done, goal) for chain in self.chains]
            self.settings.progress("warming up" if min(done) < self.warmup else "sampling", float(np.mean(done)) / goal)
            self.reported.wait(0.1)
            self.reported.clear()


class _Chain:
    """A nutpie run, which starts at once."""

    def __init__(self, model: Any, options: dict[str, Any], reported: threading.Event) -> None:
        self._done = done = [0]  # the callback must not hold the chain, or the two could never be freed
        self._next_check = time.monotonic() + CHECK_SECONDS

        def report(progress: Sequence[Any]) -> None:
            done[0] = progress[0].finished_draws
            reported.set()

        watching = {"progress_bar": False, "progress_callback": report, "progress_rate": REPORT_MS}
        sample = import_module("nutpie").sample
        self.run = sample(model, chains=1, cores=1, blocking=False, return_raw_trace=True, **watching, **options)
        # A thread that outlived the interpreter would be running machine code that has been freed.
        self.stop = weakref.finalize(self, _abort, self.run)

    @property
    def done(self) -> int:
        return self._done[0]

    def stops_at(self, goal: int) -> bool:
        """Whether it has reached the goal, and so is paused. If it has failed, nutpie's error."""
        if self.done >= goal:
            self.run.pause()
            return True
        if time.monotonic() > self._next_check:  # asking blocks for a moment, so it is seldom done
            self._next_check = time.monotonic() + CHECK_SECONDS
            with suppress(TimeoutError):  # which is how nutpie says that it is still running
                _ = self.run.is_finished
        return False

    def trace(self, skip: int, count: int) -> tuple[Floats, Bools]:
        import pyarrow

        batches = self.run.inspect().get_arrow_trace()
        draws, statistics = (pyarrow.record_batch(batch).slice(skip, count) for (batch,) in batches)
        points = draws["point"].flatten().to_numpy().reshape(count, -1)
        return points, statistics["diverging"].to_numpy(zero_copy_only=False)


def _abort(run: Any) -> None:
    with suppress(RuntimeError, ValueError):  # it has failed already, and that was reported
        run.cancel()
