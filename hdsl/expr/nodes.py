"""Expression nodes.

Every value is a scalar or a vector over one `Dim`. Nodes are interned, so equal expressions are one object:
comparing is `is`, and a shared subexpression is computed once. A scalar stands for itself at every element of a dim.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from threading import Lock
from typing import Any, Self, cast
from weakref import WeakValueDictionary

import numpy as np

from hdsl.arrays import Array, Floats, Ints


@dataclass(frozen=True, eq=False)
class Dim:
    """What a vector runs over: rows of a table, levels of a grouping, or cells that a rewrite made."""

    name: str
    size: int
    keys: Sequence[str] | Ints | None = field(default=None, repr=False)  # labels or row numbers
    is_rows: bool = False

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return tuple(map(str, range(1, self.size + 1) if self.keys is None else self.keys))

    @cached_property
    def count(self) -> Data:
        """The size as data, so that a generated program does not depend on it."""
        return Data(f"n_{self.name}", self.size, None)

    def subset(self, positions: Ints, name: str | None = None) -> Dim:
        """Some of the elements, with their labels."""
        keys = self.keys[positions] if isinstance(self.keys, np.ndarray) else [self.labels[at] for at in positions]
        return Dim(name or self.name, len(positions), keys, self.is_rows)


@dataclass(frozen=True, eq=False)
class Index:
    """For each element of `dim`, a zero-based position in `into`. With no `dim`, it picks one element."""

    name: str
    values: Ints = field(repr=False)
    dim: Dim | None
    into: Dim
    derived: dict[Hashable, Any] = field(default_factory=dict, repr=False)  # gathers through it, so each is made once

    @cached_property
    def is_identity(self) -> bool:
        return self.dim is self.into and np.array_equal(self.values, np.arange(self.into.size))

    @cached_property
    def counts(self) -> Data:
        """How many elements point at each position."""
        return Data(f"n_per_{self.into.name}", np.bincount(self.values.ravel(), minlength=self.into.size), self.into)

    def members(self, levels: Ints) -> tuple[Ints, Ints]:
        """The elements that point at these levels, level by level, and which of the levels each one points at."""
        if "members" not in self.derived:
            counts = self.counts.values.astype(np.intp)
            self.derived["members"] = np.argsort(self.values, kind="stable"), counts, np.cumsum(counts)
        order, counts, ends = self.derived["members"]
        owners = np.repeat(np.arange(len(levels)), counts[levels])
        return order[np.arange(len(owners)) + (ends[levels] - np.cumsum(counts[levels]))[owners]], owners


@dataclass(frozen=True, eq=False)
class Matrix:
    """Known finite numbers, dense or sparse: a row for each element of `dim`, and a column for each of `into`."""

    name: str
    values: Any = field(repr=False)  # a 2-D array, or a CSR array of scipy.sparse
    dim: Dim
    into: Dim
    derived: dict[Hashable, Matrix] = field(default_factory=dict, repr=False)  # so that each is made once

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.values, np.ndarray)

    @property
    def arrays(self) -> dict[str, Array]:
        """As plain data, by the ending of each array's name. A sparse one goes in compressed rows, counted from 0."""
        held = self.values
        return {"": held.data, "_columns": held.indices, "_starts": held.indptr} if self.is_sparse else {"": held}

    @cached_property
    def transposed(self) -> Matrix:
        return Matrix(self.name, self.values.T.tocsr() if self.is_sparse else self.values.T, self.into, self.dim)

    @cached_property
    def row_sums(self) -> Data:
        return Data(f"{self.name}_sum", self.values.sum(axis=1), self.dim)


_INTERNED: WeakValueDictionary[tuple[Any, ...], Expr] = WeakValueDictionary()
_INTERNING = Lock()
_NO_VARS: frozenset[str] = frozenset()


@cache
def _builder() -> Callable[..., Expr]:
    from hdsl.expr.build import call

    return call


def _operator(function: str, *, reflected: bool = False) -> Callable[..., Expr]:
    def method(*args: Expr | float) -> Expr:
        return _builder()(function, *(args[::-1] if reflected else args))

    return method


class Expr:
    """The base of all nodes. Build them with the operators and with `hdsl.expr.build`."""

    __array_ufunc__ = None
    dim: Dim | None = None
    children: tuple[Expr, ...] = ()
    vars: frozenset[str] = _NO_VARS  # the unknowns that the value depends on
    known_range: Any = None
    _key: tuple[Any, ...] = ()

    @classmethod
    def _intern(cls, *key: Any) -> Self:
        """The one node with this key. Other threads see a new node only once it is built."""
        found = _INTERNED.get((cls, *key))
        if found is None:
            node = object.__new__(cls)
            node._key = key
            node._build(*key)
            with _INTERNING:
                found = _INTERNED.setdefault((cls, *key), node)
        return cast(Self, found)

    def _build(self, *key: Any) -> None:
        raise NotImplementedError

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._key

    def __repr__(self) -> str:
        from hdsl.expr.printer import Printer

        return Printer().text(self)

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __pow__, __neg__ = _operator("pow"), _operator("neg")


class Const(Expr):
    """A literal number."""

    value: float

    def __new__(cls, value: float) -> Self:
        return cls._intern(float(value) + 0.0)

    def _build(self, *key: Any) -> None:
        (self.value,) = key


class Data(Expr):
    """Known numbers: a column, a named constant or a statistic. The name is a hint for programs, and may repeat."""

    def __init__(self, name: str, values: Any, dim: Dim | None) -> None:
        self.name, self.dim = name, dim
        self.values: Floats = np.asarray(values, dtype=np.float64)
        self._key = (name, self.values, dim)


class Var(Expr):
    """An unknown. `low` and `high` bound every value that it can take."""

    name: str
    low: float
    high: float
    discrete: bool

    def __new__(
        cls, name: str, dim: Dim | None = None, low: float = -math.inf, high: float = math.inf, discrete: bool = False
    ) -> Self:
        return cls._intern(name, dim, low, high, discrete)

    def _build(self, *key: Any) -> None:
        self.name, self.dim, self.low, self.high, self.discrete = key
        self.vars = frozenset([self.name])


class Apply(Expr):
    """An elementwise function of `hdsl.expr.functions`. Vector arguments share one dim."""

    function: str

    def __new__(cls, function: str, *args: Expr) -> Self:
        return cls._intern(function, *args)

    def _build(self, *key: Any) -> None:
        self.function, self.children = key[0], key[1:]
        for arg in self.children:
            if arg.dim is not None:
                assert self.dim in (None, arg.dim), f"{self.function} mixes {self.dim} and {arg.dim}"
                self.dim = arg.dim
            if not arg.vars <= self.vars:
                self.vars = arg.vars if self.vars <= arg.vars else self.vars | arg.vars


class Take(Expr):
    """`source[index]`."""

    source: Expr
    index: Index

    def __new__(cls, source: Expr, index: Index) -> Self:
        assert source.dim is index.into, f"{index.name} does not point into {source.dim}"
        return cls._intern(source, index)

    def _build(self, *key: Any) -> None:
        self.source, self.index = key
        self.children, self.dim, self.vars = (self.source,), self.index.dim, self.source.vars


class Product(Expr):
    """`matrix @ source`. A `Take` is the case in which each row selects one element, and is quicker."""

    source: Expr
    matrix: Matrix

    def __new__(cls, matrix: Matrix, source: Expr) -> Self:
        assert source.dim is matrix.into, f"{matrix.name} has no column for each of {source.dim}"
        return cls._intern(matrix, source)

    def _build(self, *key: Any) -> None:
        self.matrix, self.source = key
        self.children, self.dim, self.vars = (self.source,), self.matrix.dim, self.source.vars


class Reduce(Expr):
    """The `sum`, `min` or `max` of a vector: of all of it, or for each position that `index` points at."""

    how: str
    source: Expr
    index: Index | None

    def __new__(cls, how: str, source: Expr, index: Index | None = None) -> Self:
        assert source.dim is not None and (index is None or index.dim is source.dim)
        return cls._intern(how, source, index)

    def _build(self, *key: Any) -> None:
        self.how, self.source, self.index = key
        self.children, self.dim, self.vars = (self.source,), self.index and self.index.into, self.source.vars


class Operation(Expr):
    """A function of whole vectors, such as a factorisation: any element of it may read any element of a child.

    A subclass says here all that the evaluator, gradients and ranges need. A backend spells it by its `function`.
    """

    function: str
    indices: tuple[Index, ...] = ()  # known positions that it reads, which a generated program holds as data
    needs_double = False  # its children must not be rounded to single precision

    @property
    def sizes(self) -> tuple[Dim, ...]:
        """The dims whose sizes a generated program passes to it, after its children."""
        return ()

    def _attach(self, dim: Dim | None, *children: Expr) -> None:
        self.dim, self.children = dim, children
        self.vars = _NO_VARS.union(*(child.vars for child in children))

    def over(self, children: Sequence[Expr]) -> Expr:
        """The same operation on other children. A scalar may have taken a vector's place."""
        raise NotImplementedError

    def kernel(self) -> Callable[..., Array]:
        """What computes it from its children's values, whose leading axes broadcast. Any precision may come back."""
        raise NotImplementedError

    def adjoint(self, position: int, up: Expr) -> Expr:
        """What one child gets of `up`, the gradient in this node. `up` may be a scalar, which stands for a vector."""
        raise NotImplementedError

    def bounds(self, children: Sequence[tuple[float, float]]) -> tuple[float, float]:
        """Its least and greatest values, given those of its children."""
        return -math.inf, math.inf


def walk(roots: Iterable[Expr], enter: Callable[[Expr], object] | None = None) -> list[Expr]:
    """Each distinct node once, children first. A node that `enter` rejects is listed but not opened."""
    order: list[Expr] = []
    seen: set[Expr] = set()
    stack: list[tuple[Any, Iterator[Expr]]] = [(None, iter(roots))]
    while stack:
        for node in stack[-1][1]:
            if node not in seen:
                seen.add(node)
                if node.children and (enter is None or enter(node)):
                    stack.append((node, iter(node.children)))
                    break
                order.append(node)
        else:
            order.append(stack.pop()[0])
    return order[:-1]
