"""The diagonal of a sparse matrix's inverse, by the recursion of Takahashi, Fagan and Chen (1973)."""

import numpy as np
from scipy import sparse

from hdsl.arrays import Floats, Ints
from hdsl.density.cholesky import Cholesky


def variances(cholesky: Cholesky) -> Floats:
    """It costs about as much as the factorisation.

    Each element reads some later ones. The first of those is its parent, which reads all the others too. So their
    covariances are among those of the parent with what it reads, which are kept until its last child is done.
    """
    order = np.argsort(cholesky.turns)
    size, residuals = len(order), 1 / cholesky.precisions[order]
    starts, parents, weights, places = _filled(sparse.coo_array(cholesky.weights[order][:, order]))
    waiting, found = np.bincount(parents[parents >= 0], minlength=size).tolist(), residuals.copy()
    fronts: dict[int, Floats] = {}
    for own, start, stop, parent in zip(
        range(size - 1, -1, -1), starts[-2::-1].tolist(), starts[:0:-1].tolist(), parents[::-1].tolist(), strict=True
    ):
        front = np.empty((stop - start + 1,) * 2)
        if parent >= 0:
            read, row = places[start:stop], weights[start:stop]
            waiting[parent] -= 1
            above = fronts[parent] if waiting[parent] else fronts.pop(parent)
            front[1:, 1:] = among = above if len(read) == len(above) else above.take(read, 0).take(read, 1)
            front[0, 1:] = front[1:, 0] = covariances = among @ row
            found[own] += covariances @ row
        if waiting[own]:
            front[0, 0], fronts[own] = found[own], front
    return found[cholesky.turns]


def _filled(weights: sparse.coo_array) -> tuple[Ints, Ints, Floats, Ints]:
    """The start and parent of each row; each entry's weight, and its place in the parent's front.

    An entry that has underflowed is put back as a zero, so that every parent reads all that its children do.
    """
    size = weights.shape[0]
    keys, values = weights.row.astype(np.intp) * size + weights.col, weights.data
    while True:
        order = np.argsort(keys, kind="stable")
        keys, values = keys[order], values[order]
        rows, columns = np.divmod(keys, size)
        starts = np.searchsorted(rows, np.arange(size + 1))
        parents = np.where(np.diff(starts) > 0, np.append(columns, -1)[starts[:-1]], -1)
        wanted, is_parent = parents[rows] * size + columns, parents[rows] == columns
        at = np.searchsorted(keys, wanted)
        if not (lacking := np.unique(wanted[~is_parent & (np.append(keys, -1)[at] != wanted)])).size:
            return starts, parents, values, np.where(is_parent, 0, at - starts[parents[rows]] + 1)
        keys, values = np.r_[keys, lacking], np.r_[values, np.zeros(len(lacking))]
