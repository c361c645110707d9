"""How to run a fit."""

import secrets
from dataclasses import dataclass, field

import numpy as np

from hdsl.errors import UsageError

DEFAULT_ESS = 1000
LEAST_ESS = 400  # below this, R-hat and the ESS are themselves unreliable
ANSWERS = 6  # the random stream of answers, so that a figure shows the replicates that its table counts
_LIMITS = {"chains": (1, 256), "ess": (10, 10**6), "draws": (4, 10**7), "warmup": (0, 10**7), "seed": (0, 2**63 - 1)}


def new_seed() -> int:
    return secrets.randbelow(10**6)


@dataclass(frozen=True)
class Options:
    seed: int = field(default_factory=new_seed)
    chains: int = 4
    ess: int | None = None
    draws: int | None = None  # for each chain; if given, the run stops there
    warmup: int | None = None
    rewrite: bool = True

    def __post_init__(self) -> None:
        for name, (least, most) in _LIMITS.items():
            if (value := getattr(self, name)) is not None:
                if not isinstance(value, int | np.integer) or not least <= value <= most:
                    raise UsageError(f"{name} cannot be {value!r}", fix=f"give a whole number from {least} to {most:,}")
                object.__setattr__(self, name, int(value))

    @property
    def required_ess(self) -> int:
        return self.ess or (LEAST_ESS if self.draws else DEFAULT_ESS)

    def rng(self, *purpose: int) -> np.random.Generator:
        """A stream of its own for each purpose, fixed by the seed."""
        return np.random.default_rng([self.seed, *purpose])
