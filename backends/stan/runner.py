"""What the driver asks of CmdStan or stanli: a stretch of NUTS from given points, with a given metric."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hdsl.arrays import Floats

# With more warm-up than this, stanli would replace the metric that it was given.
LONGEST_TUNING = 149
FEWEST_DRAWS = 2  # cmdstanpy cannot read back a single one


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
    def metric(self) -> str:
        return "dense_e" if self.inverse_metric.ndim == 2 else "diag_e"


@dataclass(frozen=True)
class Trace:
    """Every iteration of a leg, tuning included."""

    values: Floats  # (chain, iteration, element), in the order of the parameters block
    divergent: Floats  # (chain, iteration)
    step_sizes: Floats  # (chain, iteration)

    @property
    def last_step_size(self) -> float:
        return float(np.exp(np.median(np.log(self.step_sizes[:, -1]))))


class Runner(ABC):
    method = "NUTS"

    @abstractmethod
    def run(self, leg: Leg) -> Trace:
        """Raises `StanFailure` if any chain fails."""

    def close(self) -> None:  # noqa: B027
        """Stop any process and remove any scratch file."""
