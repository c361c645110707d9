"""Elements that follow one another in time, in one series or in many."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from hdsl.arrays import Bools, Ints
from hdsl.expr.nodes import Data, Dim, Index


@dataclass(frozen=True, eq=False)
class Series:
    """`order` lists the elements of a dim series by series, each from its start.

    `earlier` has the predecessor of each element. The first of a series points at itself.
    """

    order: Index
    earlier: Index
    derived: dict[Any, Any] = field(default_factory=dict, repr=False)  # so that each is made once

    @classmethod
    def of(cls, dim: Dim, order: Ints, follows: Bools) -> Series:
        """`follows` says which entries of `order` go on from the entry before."""
        earlier = np.arange(dim.size)
        earlier[order[follows]] = order[np.flatnonzero(follows) - 1]
        return cls(Index("in_time", order, dim, dim), Index("earlier", earlier, dim, dim))

    @property
    def dim(self) -> Dim:
        return self.order.into

    @cached_property
    def is_first(self) -> Data:
        return Data("is_first", self.earlier.values == np.arange(self.dim.size), self.dim)

    @cached_property
    def follows(self) -> Bools:
        found: Bools = self.is_first.values[self.order.values] == 0
        return found

    @cached_property
    def starts(self) -> Ints:
        """Where in `order` each series begins."""
        return np.flatnonzero(~self.follows)

    @cached_property
    def places(self) -> Ints:
        """Where in `order` each element is."""
        return np.argsort(self.order.values)

    @cached_property
    def owners(self) -> Ints:
        """Each element's series."""
        found: Ints = np.cumsum(~self.follows)[self.places] - 1
        return found

    @cached_property
    def depths(self) -> Ints:
        """How many elements come before each one in its series."""
        found: Ints = self.places - self.starts[self.owners]
        return found

    @cached_property
    def waves(self) -> list[Ints]:
        """The first element of every series, then the second, and so on."""
        return np.split(np.argsort(self.depths, kind="stable"), np.cumsum(np.bincount(self.depths))[:-1])

    @cached_property
    def reversed(self) -> Series:
        return Series.of(self.dim, self.order.values[::-1].copy(), np.append(False, self.follows[:0:-1]))

    def up_to(self, marked: Bools) -> Bools:
        """The marked elements, and all that come before one of them."""
        latest = np.full(len(self.starts), -1)
        np.maximum.at(latest, self.owners[marked], self.depths[marked])
        found: Bools = self.depths <= latest[self.owners]
        return found
