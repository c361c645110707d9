"""Draw an unknown whose law reads its own elements: in waves, each of which reads only those before it."""

from collections.abc import Iterator
from functools import reduce
from operator import add

import numpy as np

from hdsl.arrays import Bools, Ints, Sparse
from hdsl.expr import Apply, Expr, Product, Take, walk
from hdsl.ir import Unknown
from hdsl.simulation.blocks import Block
from hdsl.simulation.draw import draw_from
from hdsl.simulation.reader import Reader


def draw_in_turn(unknown: Unknown, reader: Reader, rng: np.random.Generator) -> None:
    """Fill in the elements that are NaN in the reader's values for it. The reader must hold every draw."""
    held = reader.draws.values[unknown.name]
    fresh = np.isnan(held[0, 0])
    held[..., fresh] = np.clip(1, unknown.var.low, unknown.var.high)  # for an element that points at itself
    for wave in _waves(_reads(unknown), fresh):
        block = Block(unknown.law.exprs, unknown.dim, wave)
        parts = block.tape(reader.inputs(block))
        held[..., wave] = reader.by_chain(draw_from(unknown.law, parts, (reader.count, len(wave)), rng))
        reader.forget(unknown.name)


def _reads(unknown: Unknown) -> Sparse:
    """A row for each element, which is above 0 at the other elements that its law reads."""
    from scipy import sparse

    found: dict[Expr, Sparse] = {unknown.var: sparse.eye_array(unknown.size, format="csr")}
    for node in walk(unknown.law.exprs, lambda node: unknown.name in node.vars):
        parts = [found[child] for child in node.children if child in found]
        if parts and isinstance(node, Take):
            found[node] = parts[0][node.index.values]
        elif parts and isinstance(node, Product):
            found[node] = abs(sparse.csr_array(node.matrix.values)) @ parts[0]
        elif parts:
            assert isinstance(node, Apply)
            found[node] = reduce(add, parts)
    reads = reduce(add, (found[expr] for expr in unknown.law.exprs if expr in found))
    return sparse.csr_array(reads - sparse.diags_array(reads.diagonal()))


def _waves(reads: Sparse, fresh: Bools) -> Iterator[Ints]:
    """Kahn's (1962) topological sort of the fresh elements."""
    readers = (reads != 0).T.tocsr()
    waiting = fresh.astype(np.intp) @ readers
    wave = np.flatnonzero(fresh & (waiting == 0))
    while wave.size:
        yield wave
        freed, counts = np.unique(readers[wave].indices, return_counts=True)
        waiting[freed] -= counts
        wave = freed[fresh[freed] & (waiting[freed] == 0)]
    assert not waiting[fresh].any()
