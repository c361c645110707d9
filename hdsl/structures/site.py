"""What a prior with structure is given, and what it gives back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from hdsl.arrays import Bools, Floats, Ints
from hdsl.distributions import Law
from hdsl.distributions.continuous import NORMAL
from hdsl.errors import Span, SpecError
from hdsl.expr import ZERO, Dim, Expr, Index, Matrix, matmul, take
from hdsl.ir import suffixed
from hdsl.ir.domains import Domain
from hdsl.tables import positions_among
from hdsl.tables.relations import Relation

MOST_ENTRIES = 50_000_000  # of a basis, over all copies


class Model(Protocol):
    """The model that is being bound."""

    def declare(self, name: str, dim: Dim | None, law: Law, joint: Domain | None = None) -> Expr:
        """An unknown. After a fit, it keeps the values that the fit has under its name and labels; others are drawn."""

    def freeze(self, key: str, compute: Callable[[], Floats]) -> Floats:
        """Numbers that the fit settles, and that it keeps when it is saved."""

    def carry(self, fitted: Expr) -> Expr:
        """An expression of the fitted model, over its own dim, in a form that a prediction can read."""


@dataclass(frozen=True)
class Effect:
    """`value` is over the site's dim."""

    value: Expr
    description: str  # for the read-back
    slope: Callable[[int], Expr] | None = None  # the derivative along an axis, if there is one
    notes: tuple[str, ...] = ()  # for the reader of a prediction
    parts: tuple[str, ...] = ()  # the unknowns that were declared for it, which binding fills in


@dataclass(frozen=True, eq=False)
class Site:
    """Where each element of an effect lies. In a prediction, the elements are the fitted ones and some more."""

    name: str
    left: str  # the name for an unknown that is the whole left side
    span: Span
    model: Model
    dim: Dim
    axes: tuple[str, ...]  # the groupings that the structure runs along
    levels: tuple[Index, ...]  # each element's level of each of them
    points: Floats  # a row for each element: its place on each axis, or its position in the `relation`
    unit: str  # of the first axis, if it holds dates
    copies: Index | None  # each element's level of the other groupings
    args: Mapping[str, Expr]  # each has one value, or one for each copy; a mean has one for each element
    choices: Mapping[str, str]
    relation: Relation | None
    fitted: tuple[Site, Effect] | None  # in a prediction

    @cached_property
    def copy(self) -> Ints:
        return self.copies.values if self.copies else np.zeros(self.dim.size, np.intp)

    @property
    def count(self) -> int:
        """Of copies."""
        return self.copies.into.size if self.copies else 1

    @property
    def original(self) -> Site:
        return self.fitted[0] if self.fitted else self

    @cached_property
    def among(self) -> Ints:
        """Each element's position in the fit, or -1."""
        return positions_among(self.dim.labels, self.original.dim.labels)

    @property
    def is_fresh(self) -> Bools:
        return self.among < 0

    def label(self, element: int) -> str:
        """Of an element's place, without its copy."""
        return ", ".join(index.into.labels[index.values[element]] for index in self.levels)

    def each(self, key: str, copies: Index | None = None) -> Expr:
        """An argument for each element, or for each of whatever `copies` runs over."""
        index = copies or self.copies
        return take(self.args[key], index) if index else self.args[key]

    def block(self, name: str, labels: tuple[str, ...]) -> tuple[Dim, Index | None]:
        """A dim that has these labels for each copy in turn, and the copy of each of its elements."""
        if not self.copies:
            return Dim(name, len(labels), labels), None
        into = self.copies.into
        self.require_room(into.size * len(labels) * 25)  # a label takes the memory of many numbers
        dim = Dim(f"{into.name}_{name}", into.size * len(labels), [f"{a}, {b}" for a in into.labels for b in labels])
        return dim, Index(into.name, np.arange(dim.size) // len(labels), dim, into)

    def weighted(self, suffix: str, labels: tuple[str, ...]) -> Callable[[Floats, Ints], Expr]:
        """Declare independent Normal weights for each copy. Returns their product with some rows of a basis."""
        dim, copies = self.block(f"{self.name}_{suffix}", labels)
        weights = self.model.declare(suffixed(self.name, suffix), dim, Law(NORMAL, (ZERO, self.each("sd", copies))))
        return lambda basis, rows: matmul(
            Matrix(f"{self.name}_basis", self._spread(basis, rows), self.dim, dim), weights
        )

    def _spread(self, basis: Floats, rows: Ints) -> object:
        size, width = len(rows), basis.shape[1]
        self.require_room(size * width)
        if self.count == 1:
            return basis[rows]
        from scipy import sparse

        columns = self.copy[:, None] * width + np.arange(width)
        parts = basis[rows].ravel(), columns.ravel(), np.arange(size + 1) * width
        return sparse.csr_array(parts, (size, self.count * width))

    def require_room(self, entries: int) -> None:
        if entries > MOST_ENTRIES:
            cause = f"{self.name} would take more than {MOST_ENTRIES * 8e-9:g} GB, which is the limit"
            raise SpecError(cause, self.span, "use fewer copies or fewer levels")
