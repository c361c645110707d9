"""The checked spec: well-formed statements whose names have yet to meet a table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from hdsl.distributions import Convention, Family
from hdsl.errors import Source, Span, SpecError
from hdsl.semantics.formulas import Formula, calls, expand, patterns_in
from hdsl.semantics.links import IDENTITY, Link
from hdsl.syntax import tree

CENSORING = ("censored", "censored_below", "up_to")
RECORDING = (*CENSORING, "weights")  # options that say how a column was recorded, and nothing of its law


@dataclass(frozen=True)
class Target:
    """A left side: `link(name[keys])`."""

    name: str
    keys: tuple[tree.Name, ...]
    link: Link
    span: Span


@dataclass(frozen=True)
class Structure:
    """The arguments of a prior with structure that are not numbers."""

    over: tuple[tree.Name, ...]
    file: tuple[str, tree.String] | None  # the argument's name, and the path
    choices: Mapping[str, str]
    surface: bool  # whether it may run along several groupings
    steps: bool  # whether it moves in steps of time


@dataclass(frozen=True)
class Distribution:
    """A right side of `~`, with its arguments matched to their names."""

    name: str
    family: Family | None  # None for those, such as MvNormal, which binding builds from simpler parts
    convention: Convention
    args: Mapping[str, tree.Node]  # in the convention's order
    options: Mapping[str, tree.Node]  # lower, upper, zero_inflated, hurdle, ref, sum, and those of RECORDING
    call: tree.Call
    structure: Structure | None = None

    @property
    def title(self) -> str:
        return "Normal with corr=" if self.structure and self.name == "Normal" else self.name

    @property
    def is_ordinal(self) -> bool:
        return bool(self.family and self.family.whole_vectors)

    @property
    def is_categorical(self) -> bool:
        return self.name == "Categorical"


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
    def along(self) -> tuple[tree.Name, ...]:
        """The groupings that a structure runs along; none for any other line."""
        structure = self.distribution.structure
        return tuple(key for key in self.target.keys if structure and key in (structure.over or self.target.keys))

    @property
    def across(self) -> tuple[tree.Name, ...]:
        """The other groupings, whose levels are independent."""
        return tuple(key for key in self.target.keys if key not in self.along)

    @property
    def inputs(self) -> tree.Node:
        """What the law reads. That leaves out censoring and weights, which look at the cells as recorded."""
        options = (node for key, node in self.distribution.options.items() if key not in RECORDING)
        return tree.ListOf(self.right.span, (*self.distribution.args.values(), *options))


@dataclass(frozen=True, eq=False)
class Definition:
    target: Target
    right: tree.Node  # of a `terms(...)` line, a list of the formula's variables
    formula: Formula | None = None
    count: tree.Node | None = None  # of a line such as `k = levels(3)`: the number, or the constant that holds it

    @classmethod
    def of(cls, target: Target, right: tree.Node, headers: Sequence[str] | None = None) -> Definition:
        if not (isinstance(right, tree.Call) and calls(right, "terms")):
            return cls(target, right)
        if len(right.args) != 1 or right.keywords or target.keys or target.link is not IDENTITY:
            raise SpecError("terms(...) takes one formula, under a plain name", right.span, "write X = terms(a + b)")
        formula = expand(right.args[0], headers)
        return cls(target, tree.ListOf(right.span, formula.variables), formula)

    @property
    def constant(self) -> tree.Number | None:
        """The number of a line such as `k = 5`, which a setting can override."""
        return tree.literal_number(self.right) if self.target.link is IDENTITY else None

    @property
    def is_levels(self) -> bool:
        return calls(self.right, "levels")

    @property
    def members(self) -> tuple[tree.Name, ...]:
        """The columns of a `levels(...)` definition."""
        return tuple(names_in(self.right)) if self.is_levels and not self.count else ()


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
        parts = (*self.lines, *(self.definitions[name].right for name in self.formulas))
        return frozenset(name.text for part in parts for name in names_in(part))

    @cached_property
    def files(self) -> Mapping[str, tuple[str, tree.String]]:
        """By the name of each effect whose levels a file relates: the argument that names the file, and its path."""
        structures = {name: line.distribution.structure for name, line in self.stochastics.items()}
        return {name: structure.file for name, structure in structures.items() if structure and structure.file}

    @cached_property
    def axes(self) -> Mapping[str, str]:
        """The names whose labels are places on a line, each with a prior that runs along it."""
        found: dict[str, str] = {}
        lines = (line for name, line in self.stochastics.items() if name not in self.files)
        pending = [(key, line.distribution.name) for line in lines for key in line.along]
        while pending:
            key, prior = pending.pop()
            if key.text not in found and (definition := self.definitions.get(key.text)):
                is_alias = definition.members or isinstance(definition.right, tree.Name)
                pending += [(name, prior) for name in names_in(definition.right) if is_alias]
            found[key.text] = prior
        return found

    @cached_property
    def formulas(self) -> Mapping[str, Formula]:
        """Those of the `terms(...)` lines, by the name of each matrix."""
        return {name: line.formula for name, line in self.definitions.items() if line.formula}

    @cached_property
    def patterns(self) -> tuple[str, ...]:
        """Those of `columns(...)`."""
        return tuple(pattern for line in self.lines for pattern in patterns_in(line))

    def with_columns(self, headers: Sequence[str]) -> Spec:
        """With `columns(...)` standing for the headers that it matches."""
        definitions = dict(self.definitions)
        for line in self.lines if self.patterns else ():
            if isinstance(line, tree.DefinitionLine) and isinstance(line.left, tree.Name) and patterns_in(line):
                definitions[line.left.text] = Definition.of(definitions[line.left.text].target, line.right, headers)
        return replace(self, definitions=definitions) if self.patterns else self


def names_in(node: tree.Node) -> Iterator[tree.Name]:
    return (part for part in node.descendants() if isinstance(part, tree.Name))
