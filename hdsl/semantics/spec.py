"""The checked spec: well-formed statements whose names have yet to meet a table."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from hdsl.distributions import Convention, Family
from hdsl.errors import Source, Span
from hdsl.semantics.links import IDENTITY, Link
from hdsl.syntax import tree

CENSORING = ("censored", "censored_below")


@dataclass(frozen=True)
class Target:
    """A left side: `link(name[keys])`."""

    name: str
    keys: tuple[tree.Name, ...]
    link: Link
    span: Span


@dataclass(frozen=True)
class Distribution:
    """A right side of `~`, with its arguments matched to their names."""

    name: str
    family: Family | None  # None for Density, MvNormal and LKJ, which binding builds from simpler parts
    convention: Convention
    args: Mapping[str, tree.Node]  # in the convention's order
    options: Mapping[str, tree.Node]  # lower, upper, censored, censored_below, zero_inflated, ref, sum
    call: tree.Call


@dataclass(frozen=True, eq=False)
class Stochastic:
    """One `~` statement. Only Density and MvNormal keep several targets."""

    targets: tuple[Target, ...]
    distribution: Distribution
    new: bool

    @property
    def target(self) -> Target:
        return self.targets[0]

    @property
    def right(self) -> tree.Node:
        return self.distribution.call

    @property
    def inputs(self) -> tree.Node:
        """What the law reads. That leaves out censoring, which looks at the cells as recorded."""
        options = (node for key, node in self.distribution.options.items() if key not in CENSORING)
        return tree.ListOf(self.right.span, (*self.distribution.args.values(), *options))


@dataclass(frozen=True, eq=False)
class Definition:
    target: Target
    right: tree.Node

    @property
    def constant(self) -> tree.Number | None:
        """The number of a line such as `k = 5`, which a setting can override."""
        return tree.literal_number(self.right) if self.target.link is IDENTITY else None

    @property
    def members(self) -> tuple[tree.Name, ...]:
        """The columns of a `levels(...)` definition."""
        is_levels = isinstance(self.right, tree.Call) and self.right.function.text == "levels"
        return tuple(names_in(self.right)) if is_levels else ()


@dataclass(frozen=True, eq=False)
class Spec:
    source: Source
    lines: tuple[tree.Line, ...]
    stochastics: Mapping[str, Stochastic]  # by each target's name, in the order written
    definitions: Mapping[str, Definition]

    @property
    def data_lines(self) -> tuple[tree.DataLine, ...]:
        return tuple(line for line in self.lines if isinstance(line, tree.DataLine))

    @cached_property
    def mentioned(self) -> frozenset[str]:
        """Every name in the spec, any of which may be a column."""
        return frozenset(name.text for line in self.lines for name in names_in(line))


def names_in(node: tree.Node) -> Iterator[tree.Name]:
    return (part for part in node.descendants() if isinstance(part, tree.Name))
