"""Group the elements of a dim on which some expressions are sure to be equal."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from hdsl.arrays import Array, Ints
from hdsl.expr import Apply, Dim, Expr, Index, Matrix, Product, Take, evaluate, walk

SAMPLE = 20_000
CHUNK = 2**16


@dataclass(frozen=True)
class Partition:
    """The elements of a dim, grouped into cells."""

    dim: Dim
    of: Index  # each element's cell
    first: Index  # an element of each cell

    @classmethod
    def from_index(cls, index: Index) -> Partition:
        """A position that nothing points at gets the first element, as a harmless stand-in."""
        assert index.dim
        first = np.zeros(index.into.size, np.intp)
        for start in range(0, index.dim.size, CHUNK):
            part = index.values[start : start + CHUNK]
            first[part] = np.arange(start, start + len(part))
        return cls(index.into, index, Index(f"{index.name}_first", first, index.into, index.dim))


def keys_of(exprs: Iterable[Expr]) -> list[Index | Array] | None:
    """The indices and data through which expressions vary. None if an unknown has a value for each element."""
    keys: list[Index | Array] = []
    for node in walk(exprs, lambda node: isinstance(node, Apply) and node.vars and node.dim):
        if node.dim is None or (isinstance(node, Apply) and node.vars):
            continue
        if node.vars and isinstance(node, Product):
            keys += _row_keys(node.matrix)
        elif node.vars and not isinstance(node, Take):
            return None
        elif not (isinstance(node, Take) and any(key is node.index for key in keys)):
            keys.append(node.index if isinstance(node, Take) else evaluate(node))
    return keys


def _row_keys(matrix: Matrix) -> list[Array]:
    """Arrays that agree on two elements only if those rows of the matrix do."""
    if not matrix.is_sparse:
        return list(matrix.values.T)
    held, keys = matrix.values, list[Array]()
    for slot in range(np.diff(held.indptr).max(initial=0)):
        at = np.where(held.indptr[:-1] + slot < held.indptr[1:], held.indptr[:-1] + slot, -1)
        keys += [np.where(at < 0, -1, held.indices[at]), np.where(at < 0, 0, held.data[at])]
    return keys


def _compact(codes: Ints, size: int) -> tuple[Ints, int]:
    if size > 4 * len(codes):
        distinct, codes = np.unique(codes, return_inverse=True)
        return codes, len(distinct)
    used = np.bincount(codes, minlength=size) > 0
    return (codes if used.all() else (np.cumsum(used) - 1)[codes]), int(used.sum())


def _coded(values: Array) -> tuple[Ints, int]:
    low, high = values.min(), values.max()
    if high - low < 4 * len(values) and np.array_equal(values, whole := values.astype(np.intp)):
        return whole - int(low), int(high - low) + 1
    distinct, codes = np.unique(values, return_inverse=True)
    return codes, len(distinct)


def _looks_continuous(values: Array) -> bool:
    """Whether a sample of a long column has no repeats, which spares sorting all of it."""
    return len(values) > 50 * SAMPLE and len(np.unique(values[:: len(values) // SAMPLE][:SAMPLE])) == SAMPLE


def cells_of(exprs: Iterable[Expr], dim: Dim, name: str, at_most: float = 1.0) -> Partition | None:
    """The cells, in an order that the order of rows does not affect. None unless they shrink the dim to `at_most`."""
    if (keys := keys_of(exprs)) is None:
        return None
    codes, size = np.zeros(dim.size, np.intp), 1
    for key in keys:
        if at_most < 1 and not isinstance(key, Index) and _looks_continuous(key):
            return None
        part, count = (key.values, key.into.size) if isinstance(key, Index) else _coded(key)
        codes, size = _compact(codes * count + part if size > 1 else part, size * count)
        if size > at_most * dim.size:
            break
    if size > at_most * dim.size:
        return None
    if len(keys) == 1 and isinstance(keys[0], Index) and size == keys[0].into.size:
        return Partition.from_index(keys[0])
    return Partition.from_index(Index(f"{name}_cell", codes, dim, Dim(f"{name}_cell", size)))
