"""Block elimination of a latent field's precision matrix, from the largest effect back to the coefficients.

This is a block Cholesky factorisation (Rue and Held, 2005, section 2.4). It is exact for small blocks and for nested
ones. Of a large block's own part only the diagonal is kept, so that crossed groupings cause no fill-in.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy import linalg, sparse

from hdsl.arrays import Floats

type Piece = Any  # a 2-D array, dense or sparse; a large block's own piece is the vector of its diagonal
type Pieces = dict[tuple[int, int], Piece]  # a symmetric matrix's lower triangle, by the numbers of two blocks

SMALL = 20_000  # entries, up to which a dense product is over before a sparse one has begun
FULL = 0.1  # the share of non-zero entries from which a dense product is quicker


def compact(matrix: Piece) -> Piece:
    """Dense or sparse, whichever is quicker to multiply by."""
    if not sparse.issparse(matrix):
        return matrix
    entries = matrix.shape[0] * matrix.shape[1]
    return matrix.toarray() if entries <= SMALL or matrix.nnz >= FULL * entries else matrix.tocsr()


def scaled(weights: Floats, matrix: Piece) -> Piece:
    """Each row times its weight."""
    if not sparse.issparse(matrix):
        return weights[:, None] * matrix
    data = matrix.data * np.repeat(weights, np.diff(matrix.indptr))
    return sparse.csr_array((data, matrix.indices, matrix.indptr), matrix.shape)


def diagonal(own: Floats) -> Floats:
    return np.diag(own) if own.ndim == 2 else own


def solve(pivot: Floats, right: Piece) -> Piece:
    if pivot.ndim == 1:
        return right / pivot if right.ndim == 1 else scaled(1 / pivot, right)
    dense = right.toarray() if sparse.issparse(right) else right
    return linalg.cho_solve(linalg.cho_factor(pivot, check_finite=False), dense, check_finite=False)


@dataclass(frozen=True)
class Rows:
    """A linear function of the field: the sum of a matrix times each block that it reads."""

    matrices: dict[int, Piece]

    def __call__(self, blocks: Sequence[Floats]) -> Any:
        return sum(matrix @ blocks[number] for number, matrix in self.matrices.items())

    def add_slopes(self, slopes: list[Floats], by_row: Floats) -> None:
        for number, matrix in self.matrices.items():
            slopes[number] = slopes[number] + by_row @ matrix

    def add_square(self, pieces: Pieces, weights: Floats, large: Sequence[bool]) -> None:
        """Add A' diag(weights) A."""
        _add_products(pieces, self.matrices, {n: scaled(weights, m) for n, m in self.matrices.items()}, large)


def _add_products(pieces: Pieces, left: dict[int, Piece], right: dict[int, Piece], large: Sequence[bool]) -> None:
    for earlier, later in combinations_with_replacement(sorted(left), 2):
        a, b = left[later], right[earlier]
        if earlier != later:
            product = compact(a.T @ b)
        elif large[later]:
            product = (a * b).sum(axis=0)
        else:
            product = (a.T @ b).toarray() if sparse.issparse(a) and sparse.issparse(b) else a.T @ b
        pieces[later, earlier] = pieces[later, earlier] + product if (later, earlier) in pieces else product


class Elimination:
    """`evidence[b, a]` is the precision that the rows and all later blocks give block b, before its own prior."""

    def __init__(self, data: Pieces, priors: Sequence[tuple[Rows, Floats]], large: Sequence[bool]) -> None:
        """Each block's prior is its residuals, which read no later block, and their precisions."""
        pieces = dict(data)
        self.evidence: Pieces = {}
        self.pivots: dict[int, Floats] = {}
        self.multipliers: dict[int, Rows] = {}
        for block, (residuals, precisions) in reversed(list(enumerate(priors))):
            own = pieces.setdefault((block, block), np.zeros((len(precisions),) * (1 if large[block] else 2)))
            if large[block]:  # dropped fill-in may have taken too much
                pieces[block, block] = np.maximum(own, 0)
            self.evidence |= {pair: piece for pair, piece in pieces.items() if pair[0] == block}
            residuals.add_square(pieces, precisions, large)
            pivot = self.pivots[block] = _diagonal_if_so(pieces[block, block])
            row = {other: pieces[block, other] for other in range(block) if (block, other) in pieces}
            self.multipliers[block] = Rows({other: -solve(pivot, piece) for other, piece in row.items()})
            _add_products(pieces, row, self.multipliers[block].matrices, large)

    def solve(self, slopes: Sequence[Floats]) -> list[Floats]:
        reduced, found = list(slopes), list[Floats]()
        for block, multipliers in self.multipliers.items():
            multipliers.add_slopes(reduced, reduced[block])
        for block, own in enumerate(reduced):
            found.append(solve(self.pivots[block], own) + self.multipliers[block](found))
        return found


def _diagonal_if_so(matrix: Floats) -> Floats:
    return np.diag(matrix) if matrix.ndim == 2 and np.count_nonzero(matrix) <= len(matrix) else matrix
