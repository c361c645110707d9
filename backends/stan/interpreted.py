"""Run a Stan program through stanli, which needs no compiler."""

import warnings
from functools import cached_property
from typing import Any

import numpy as np

from hdsl.threads import cores

from .emit import StanProgram
from .runner import Leg, Runner, StanFailure, Trace


class StanliRunner(Runner):
    def __init__(self, program: StanProgram, method: str = Runner.method) -> None:
        self.program, self.method = program, method

    @cached_property
    def _model(self) -> Any:
        import stanli

        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # notes on its own speed
            return stanli.Model(stan_code=self.program.source, data=self.program.data, fast_math=True)

    def run(self, leg: Leg) -> Trace:
        try:
            fit = self._model.sample(
                chains=len(leg.starts),
                parallel_chains=min(len(leg.starts), cores()),
                inits=np.array([self._model.unconstrain(start) for start in leg.starts]),
                seed=leg.seed,
                warmup=leg.tuning,
                samples=leg.draws,
                save_warmup=True,
                adapt_engaged=leg.tuning > 0,
                metric=leg.metric,
                inv_metric=[leg.inverse_metric] * len(leg.starts),
                step_size=leg.step_size,
                delta=leg.acceptance,
                max_depth=leg.max_depth,
                refresh=0,
            )
        except (RuntimeError, ValueError) as error:
            raise StanFailure(str(error)) from error
        values = fit.draws()
        return Trace(values, *(fit[column].reshape(values.shape[:2]) for column in ("divergent__", "stepsize__")))
