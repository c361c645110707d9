"""A model with its data. Definitions are inlined, so a statement's expressions reach only data and unknowns."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from graphlib import TopologicalSorter
from typing import Any

from hdsl.distributions import Law
from hdsl.distributions.continuous import FLAT
from hdsl.expr import ZERO, Const, Dim, Expr, Index, Var, restrict, substitute, sum_of, total
from hdsl.ir.domains import Domain, Whole, between


def prefixed(prefix: str, name: str) -> str:
    """A name for an unknown that hdsl introduces. The backtick, which no spec's name can hold, keeps it apart."""
    return f"{prefix}`_{name}"


def suffixed(name: str, suffix: str) -> str:
    return f"{name}_`{suffix}"


def total_name(name: str) -> str:
    """For an unknown that is sampled with something added to it."""
    return suffixed(name, "total")


def unshifted(name: str) -> str:
    return name.partition(total_name(""))[0]


def shown(name: str) -> str:
    """An unknown's name as users read it. One that only holds the free parts of theirs goes by their name."""
    return re.sub(r"_`(free|raw|half_\d+_\d+)", "", name).replace("`", "")


@dataclass(frozen=True)
class Unknown:
    """`var ~ law`, for each element of the variable.

    The law of a serial unknown reads other elements of it, with no circles. An element that has nothing to read may
    point at itself, if its law ignores what it finds there.
    """

    var: Var
    law: Law
    joint: Domain | None = None  # a domain that ties the elements together, so that none can be treated alone

    @classmethod
    def of(cls, name: str, dim: Dim | None, law: Law, joint: Domain | None = None) -> Unknown:
        return cls(Var(name, dim, *law.range(), law.family.discrete), law, joint)

    @property
    def domain(self) -> Domain:
        if self.joint or not self.law.family.discrete:
            return self.joint or between(*self.law.ends())
        # Any centre and spread will do, but those of a serial unknown cannot wait for its own value.
        typical = {self.name: Const(min(max(1, self.var.low), self.var.high))}
        return Whole(self.law.map(lambda expr: substitute(expr, typical)) if self.is_serial else self.law)

    @property
    def is_serial(self) -> bool:
        return self.name in self.law.vars

    @property
    def is_tied(self) -> bool:
        """Whether its elements depend on one another, even given every other unknown."""
        return self.joint is not None or self.is_serial

    @property
    def name(self) -> str:
        return self.var.name

    @property
    def dim(self) -> Dim | None:
        return self.var.dim

    @property
    def size(self) -> int:
        return self.dim.size if self.dim else 1

    @property
    def vars(self) -> frozenset[str]:
        """The unknowns that this statement reads."""
        return self.law.vars

    def log_density(self) -> Expr:
        """One term per element, for a value inside the support."""
        return self.law.log_density(self.var, inside=True)


class Censored(IntEnum):
    """What is known of a term's true value. Only NO is false."""

    NO = 0  # it is the term's value
    ABOVE = 1  # it is above that
    BELOW = -1  # it is at most that
    BETWEEN = 2  # it is above that, and at most the term's `up_to`


@dataclass(frozen=True)
class Observation:
    """`value ~ law`, for each element of `dim`. The value is known and never missing."""

    name: str
    value: Expr
    law: Law
    dim: Dim | None
    censored: Censored = Censored.NO  # otherwise `value` is a limit, which need not be the recorded value
    up_to: Expr | None = None
    weights: Expr | None = None  # how many times each element counts; known, and above 0

    def __post_init__(self) -> None:
        if self.law.weighted != bool(self.weights):
            object.__setattr__(self, "law", replace(self.law, weighted=bool(self.weights)))

    @property
    def plain(self) -> bool:
        """Whether each element adds just its family's log density. Code that reads only the arguments needs that."""
        return self.law.plain and not self.censored

    @property
    def vars(self) -> frozenset[str]:
        return self.law.vars

    def log_density(self) -> Expr:
        if self.up_to:
            term = self.law.log_chance(self.value, self.up_to)
        elif self.censored:
            term = self.law.log_sf(self.value) if self.censored is Censored.ABOVE else self.law.log_cdf(self.value)
        else:
            term = self.law.log_density(self.value)
        return self.weights * term if self.weights else term

    def restrict(self, index: Index) -> Observation:
        """The elements that `index` picks."""
        up_to, weights = (part and restrict(part, index) for part in (self.up_to, self.weights))
        value, law = restrict(self.value, index), self.law.restrict(index)
        return Observation(self.name, value, law, index.dim, self.censored, up_to, weights)


@dataclass(frozen=True)
class Factor:
    """`term` is added to the log density once for each element of `dim`."""

    name: str
    term: Expr
    dim: Dim | None

    @property
    def vars(self) -> frozenset[str]:
        return self.term.vars

    def log_density(self) -> Expr:
        return self.term


@dataclass(frozen=True)
class Program:
    """A joint density: what a backend samples. An unknown's law reads only the unknowns before it, and itself."""

    unknowns: tuple[Unknown, ...]
    observations: tuple[Observation, ...] = ()
    factors: tuple[Factor, ...] = ()
    names: Mapping[Expr, str] = field(default_factory=dict)  # what the spec calls some of the expressions
    memo: dict[str, Any] = field(default_factory=dict, init=False, compare=False, repr=False)  # costly facts about it

    @property
    def statements(self) -> tuple[Unknown | Observation | Factor, ...]:
        return (*self.unknowns, *self.observations, *self.factors)

    @property
    def size(self) -> int:
        return sum(unknown.size for unknown in self.unknowns)

    @property
    def elements(self) -> int:
        """Rows and levels in all: a rough measure of the work in one evaluation."""
        return sum(statement.dim.size for statement in self.statements if statement.dim)

    @property
    def improper(self) -> tuple[Unknown, ...]:
        """The unknowns that have no proper law of their own."""
        return tuple(u for u in self.unknowns if u.law.family is FLAT)

    def log_density(self) -> Expr:
        return sum_of(total(statement.log_density(), statement.dim) for statement in self.statements)

    def readers(self, name: str) -> list[Unknown | Observation | Factor]:
        """The statements that depend on an unknown."""
        return [statement for statement in self.statements if name in statement.vars]

    def marginalised(self, unknown: Unknown, factors: Sequence[Factor]) -> Program:
        """With these factors in the place of an unknown and of the observations and factors that read it."""
        return Program(
            tuple(other for other in self.unknowns if other is not unknown),
            tuple(rows for rows in self.observations if unknown.name not in rows.vars),
            (*(factor for factor in self.factors if unknown.name not in factor.vars), *factors),
            self.names,
        )

    def map(self, change: Callable[[Expr], Expr]) -> Program:
        return Program(
            tuple(replace(unknown, law=unknown.law.map(change)) for unknown in self.unknowns),
            tuple(replace(observed, law=observed.law.map(change)) for observed in self.observations),
            tuple(replace(factor, term=change(factor.term)) for factor in self.factors),
            {change(expr): name for expr, name in self.names.items()},
        )

    def in_order(self) -> Program:
        """With each unknown after those that its law reads, once a change of variable has upset that."""
        by_name = {unknown.name: unknown for unknown in self.unknowns}
        order = TopologicalSorter({name: sorted(u.vars - {name}) for name, u in by_name.items()}).static_order()
        return replace(self, unknowns=tuple(by_name[name] for name in order))

    def substitute(self, values: Mapping[str, Expr]) -> Program:
        return self.map(lambda expr: substitute(expr, values))


@dataclass(frozen=True)
class Quantity:
    """Something that results can show, under the spec's name for it."""

    name: str
    expr: Expr
    dim: Dim | None
    role: str  # "unknown", "derived" or "new"
    reported: bool = True  # otherwise only on request
    levels: Dim | None = None  # if it is a label: the levels whose codes it takes


@dataclass(frozen=True)
class Response:
    """An observed line over every element, missing or not, for predictions and log-likelihoods."""

    name: str
    dim: Dim
    value: Expr  # on the column's own scale; NaN where it is missing
    law: Law  # of the left side, which may be a transformed column
    to_column: Callable[[Expr], Expr]  # from the left side back to the column's scale
    parts: tuple[tuple[Observation, Index | None], ...]  # its terms, and which elements they are; None for all
    log_jacobian: Expr = ZERO  # turns a log density of the left side into one of the column
    weights: Expr | None = None  # how many times each element counts; 0 where it gives no term
    levels: Dim | None = None  # of a categorical response


@dataclass(frozen=True)
class BoundModel:
    """The model as written, bound to its tables."""

    program: Program
    quantities: tuple[Quantity, ...]
    responses: tuple[Response, ...]
    predictions: tuple[Unknown, ...] = ()  # the `new` lines, drawn after the fit
    readback: tuple[str, ...] = ()

    @property
    def reported(self) -> tuple[Quantity, ...]:
        return tuple(quantity for quantity in self.quantities if quantity.reported)
