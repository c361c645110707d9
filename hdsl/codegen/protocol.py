"""The contract between hdsl and a backend. A backend turns a `Program` into draws, and does nothing else."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from hdsl.arrays import Bools, Floats
from hdsl.errors import UsageError
from hdsl.ir import Capabilities, Program, Quantity, Unknown

type Progress = Callable[[str, float | None], None]  # what is going on, and the share of it done if that is known


def no_progress(activity: str, share: float | None) -> None:
    """Show nothing."""


@dataclass(frozen=True)
class Settings:
    chains: int
    seed: int  # 0 to 2**31 - 1; the draws must depend on nothing else
    warmup: int | None = None  # None leaves it to the backend
    ess: int = 1000  # what the run is aiming for
    caution: int = 0  # 1 and 2 ask for safer settings, after a run that diverged
    progress: Progress = no_progress


@dataclass(frozen=True)
class Draws:
    values: Mapping[str, Floats]  # for each unknown by name, shaped (chain, draw, size); a scalar has size 1
    divergent: Bools | None = None  # (chain, draw)
    method: str = ""  # how they were made, for the read-back
    notes: tuple[str, ...] = ()  # findings for the verdict
    doubts: tuple[str, ...] = ()  # reasons not to trust these draws
    walker_length: int | None = None  # if each chain is independent walkers laid end to end: the draws in each


class Sampler(ABC):
    """One run on one program. hdsl asks for more draws until they are enough, and then closes it."""

    efficiency = 0.4  # a guess at the ESS per draw, which sizes the first request
    max_draws = 50_000  # the budget for each chain

    @abstractmethod
    def draw(self, count: int) -> Draws:
        """`count` draws in each chain, after warm-up. Counts rise from call to call, and include the earlier draws."""

    def close(self) -> None:  # noqa: B027
        """Stop any process and remove any scratch file."""


@dataclass(frozen=True)
class Export:
    """A program for people: `main` names the model's own file, and the rest let it run without hdsl."""

    main: str
    files: Mapping[str, str]

    @property
    def source(self) -> str:
        return self.files[self.main]


class Backend(ABC):
    name: str
    capabilities = Capabilities()

    @abstractmethod
    def engine(self) -> str:
        """What will run, with its version. If nothing can, a `UsageError` that says what to install."""

    @abstractmethod
    def start(self, program: Program, settings: Settings) -> Sampler:
        """Prepare to sample. An `UnsupportedError` if the program cannot be expressed exactly."""

    def export(
        self, program: Program, quantities: Sequence[Quantity] = (), predictions: Sequence[Unknown] = ()
    ) -> Export:
        """The program as source files that also compute `quantities`. This needs no engine."""
        raise UsageError(f"the {self.name} backend has no program to show", fix="use --backend jags, stan or pymc")

    def install(self, progress: Progress) -> str:
        """Fetch what pip cannot, and say what was done."""
        return f"{self.name} is ready: {self.engine()}"
