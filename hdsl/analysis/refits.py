"""What the questions that fit a model again need: a binding that can travel, and a way to run many fits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from hdsl.binding import Binding, Frozen, Tables
from hdsl.errors import HdslError, Source
from hdsl.results import Options, Posterior
from hdsl.semantics import Spec, check_spec
from hdsl.syntax import parse_spec

type FitFunction = Callable[[Binding, Options], Posterior]  # it must survive pickling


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
        return check_spec(self.source, parse_spec(self.source.text, self.source.name)[1])
