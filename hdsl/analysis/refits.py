"""What the questions that fit a model again need: a binding that can travel, and a way to run many fits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from hdsl.binding import Binding, Frozen, Tables, bind
from hdsl.errors import HdslError, Source
from hdsl.results import Grid, Options, Posterior
from hdsl.semantics import Spec, check_spec
from hdsl.syntax import parse_spec

type FitFunction = Callable[[Binding, Options], Posterior]  # it must survive pickling


def spec_of(source: Source) -> Spec:
    """The spec checked afresh. That of a saved fit stays under the rules of its format."""
    return check_spec(source, parse_spec(source.text, source.name)[1])


class Runner(Protocol):
    def __call__[Job, Result](self, work: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result | HdslError]:
        """Each job's result, in order, or the error that stopped it."""


@dataclass(frozen=True, eq=False)
class Recipe:
    """All that a binding is made from, in a form that another process can receive."""

    source: Source
    tables: Tables
    constants: Mapping[str, float]
    frozen: Mapping[str, Frozen]

    @classmethod
    def of(cls, binding: Binding) -> Recipe:
        return cls(binding.spec.source, binding.tables, binding.constants, binding.frozen)

    def spec(self) -> Spec:
        return spec_of(self.source)

    def bind(self) -> Binding:
        return bind(self.spec(), self.tables, self.constants, self.frozen)


@dataclass(frozen=True, eq=False)
class Outcome:
    """What such a question found."""

    grid: Grid
    detail_grid: Grid
    notes: tuple[str, ...]
    doubts: tuple[str, ...]
    verdict: str | None = None
