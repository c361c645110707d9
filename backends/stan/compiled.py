"""Run a Stan program through CmdStan, compiling it only if no earlier run has."""

import hashlib
import json
from functools import cached_property

from hdsl.codegen.protocol import Progress
from hdsl.files import cached
from hdsl.threads import cores

from .emit import StanProgram
from .runner import Leg, Runner, Trace
from .toolchain import CmdStan, Workshop

ALL_DIGITS = 17


class CmdStanRunner(Runner):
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
            chains=len(leg.starts),
            parallel_chains=min(len(leg.starts), cores()),
            inits=list(leg.starts),
            seed=leg.seed,
            iter_warmup=leg.tuning,
            iter_sampling=leg.draws,
            save_warmup=leg.tuning > 0,
            adapt_engaged=leg.tuning > 0,
            **(tuning if leg.tuning else {}),
            metric=leg.metric,
            inv_metric=leg.inverse_metric,
            step_size=leg.step_size,
            max_treedepth=leg.max_depth,
            sig_figs=ALL_DIGITS,
        )
        return Trace(*reply)

    def close(self) -> None:
        if self._workshop:
            self._workshop.close()
