"""Run a stretch of NUTS from given points, with a given metric. If any chain fails, `StanFailure`.

CmdStan compiles the program only if no earlier run has, and stanli needs no compiler.
"""

import hashlib
import json
import re
import shutil
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from hdsl.arrays import Floats
from hdsl.codegen.protocol import Progress
from hdsl.files import cached
from hdsl.threads import cores
from hdsl.workers import Worker

from .emit import StanProgram
from .toolchain import CmdStan

# With more warm-up than this, stanli would replace the metric that it was given.
LONGEST_TUNING = 149
FEWEST_DRAWS = 2  # cmdstanpy cannot read back a single one
ALL_DIGITS = 17

type Runner = CmdStanRunner | StanliRunner


class StanFailure(Exception):
    """Stan's own words on why it stopped."""


@dataclass(frozen=True)
class Leg:
    starts: Sequence[Mapping[str, Any]]  # for each chain, its parameters by Stan's names
    seed: int
    tuning: int  # iterations that adapt the step size, and nothing else
    draws: int  # iterations after those
    inverse_metric: Floats  # a diagonal, or a whole matrix
    step_size: float
    acceptance: float
    max_depth: int

    @property
    def options(self) -> dict[str, Any]:
        """What the two engines spell alike."""
        metric, chains = "dense_e" if self.inverse_metric.ndim == 2 else "diag_e", len(self.starts)
        tuning = {"adapt_engaged": self.tuning > 0, "metric": metric, "step_size": self.step_size}
        return {"chains": chains, "parallel_chains": min(chains, cores()), "seed": self.seed, **tuning}


@dataclass(frozen=True)
class Trace:
    """Every iteration of a leg, tuning included."""

    values: Floats  # (chain, iteration, element), in the order of the parameters block
    divergent: Floats  # (chain, iteration)
    step_sizes: Floats  # (chain, iteration)


class Workshop:
    """A scratch folder, and a process that runs cmdstanpy in it."""

    def __init__(self, cmdstan: CmdStan) -> None:
        # CmdStan's makefiles put paths into shell commands unquoted.
        plain = re.fullmatch(r"[\w/.-]+", tempfile.gettempdir(), re.ASCII)
        self.folder = Path(tempfile.mkdtemp(prefix="hdsl-stan-", dir=None if plain else "/tmp"))
        served, settings = Path(__file__).with_name("worker.py"), cmdstan.environment() | {"TMPDIR": str(self.folder)}
        self.worker = Worker("CmdStan", served, StanFailure, environment=settings, folder=self.folder)

    def close(self) -> None:
        self.worker.close()
        shutil.rmtree(self.folder, ignore_errors=True)


class CmdStanRunner:
    method = "NUTS"

    def __init__(self, program: StanProgram, cmdstan: CmdStan, progress: Progress) -> None:
        self.program, self.cmdstan, self.progress = program, cmdstan, progress
        self._workshop: Workshop | None = None

    @property
    def workshop(self) -> Workshop:
        self._workshop = self._workshop or Workshop(self.cmdstan)
        return self._workshop

    @cached_property
    def files(self) -> dict[str, str]:
        executable, data = self.workshop.folder / "sampler", self.workshop.folder / "data.json"
        key = hashlib.sha256(repr((self.program.source, self.cmdstan)).encode()).hexdigest()
        executable.write_bytes(cached(f"stan/{key}", self._build))
        executable.chmod(0o700)
        data.write_text(json.dumps(self.program.data), encoding="utf-8")
        return {"executable": str(executable), "data": str(data)}

    def _build(self) -> bytes:
        self.progress("compiling with CmdStan", None)
        built: bytes = self.workshop.worker.call("build", source=self.program.source, precompile_headers=False)
        return built

    def run(self, leg: Leg) -> Trace:
        # With no window, CmdStan keeps the metric that it is given.
        tuning = {"adapt_delta": leg.acceptance, "adapt_init_phase": 0, "adapt_metric_window": 0, "adapt_step_size": 0}
        reply = self.workshop.worker.call(
            "sample",
            **self.files,
            **leg.options,
            inits=list(leg.starts),
            iter_warmup=leg.tuning,
            iter_sampling=leg.draws,
            save_warmup=leg.tuning > 0,
            **(tuning if leg.tuning else {}),
            inv_metric=leg.inverse_metric,
            max_treedepth=leg.max_depth,
            sig_figs=ALL_DIGITS,
        )
        return Trace(*reply)

    def close(self) -> None:
        if self._workshop:
            self._workshop.close()


class StanliRunner:
    def __init__(self, program: StanProgram, method: str = "NUTS") -> None:
        self.program, self.method = program, method

    @cached_property
    def _model(self) -> Any:
        import stanli

        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # notes on its own speed
            return stanli.Model(stan_code=self.program.source, data=self.program.data, fast_math=True)

    def run(self, leg: Leg) -> Trace:
        try:
            fit = self._model.sample(
                **leg.options,
                inits=np.array([self._model.unconstrain(start) for start in leg.starts]),
                warmup=leg.tuning,
                samples=leg.draws,
                save_warmup=True,
                inv_metric=[leg.inverse_metric] * len(leg.starts),
                delta=leg.acceptance,
                max_depth=leg.max_depth,
                refresh=0,
            )
        except (RuntimeError, ValueError) as error:
            raise StanFailure(str(error)) from error
        values = fit.draws()
        return Trace(values, *(fit[column].reshape(values.shape[:2]) for column in ("divergent__", "stepsize__")))

    def close(self) -> None:
        """It starts no process."""
