"""Block elimination of a latent field's precision matrix, from the largest effect back to the coefficients.

This is a block Cholesky factorisation (Rue and Held, 2005, section 2.4). It is exact for small blocks and for nested
ones. Of a large block's own part only the diagonal is kept, so that crossed groupings cause no fill-in. A serial
prior adds its own sparse precision to that.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy import linalg, sparse

from hdsl.arrays import Floats, Sparse
from hdsl.density.cholesky import Cholesky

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


def dense(matrix: Piece) -> Floats:
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix)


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
    return linalg.cho_solve(linalg.cho_factor(pivot, check_finite=False), dense(right), check_finite=False)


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


@dataclass(frozen=True)
class Prior:
    """A block's residuals, which read no later block, and their precisions."""

    residuals: Rows
    precisions: Floats
    is_serial: bool = False  # a residual reads several elements of the block
    sums: Sparse | None = None  # the sums of its elements that are 0, a row for each


def _serial_solver(pivot: Piece, sums: Sparse | None) -> Callable[[Piece], Floats]:
    """The sums are kept at 0 by kriging (Rue and Held, 2005, section 2.3.3). No two may be correlated."""
    free = Cholesky.of(pivot).solve if sparse.issparse(pivot) else partial(solve, pivot)
    if sums is None:
        return lambda right: free(dense(right))
    direction = free(sums.sum(axis=0))
    gain = scaled(direction, scaled(1 / (sums @ direction), sums).T.tocsr())
    return lambda right: np.asarray((found := free(dense(right))) - gain @ (sums @ found))


class Elimination:
    """`evidence[b, a]` is the precision that the rows and all later blocks give block b, before its own prior.

    Between a serial block and an earlier one, it holds that prior's part too.
    """

    def __init__(self, data: Pieces, priors: Sequence[Prior], large: Sequence[bool]) -> None:
        pieces = dict(data)
        self.evidence: Pieces = {}
        self.solvers: dict[int, Callable[[Piece], Piece]] = {}
        self.multipliers: dict[int, Rows] = {}
        for block, prior in reversed(list(enumerate(priors))):
            own = pieces.setdefault((block, block), np.zeros((len(prior.precisions),) * (1 if large[block] else 2)))
            if large[block]:  # dropped fill-in may have taken too much
                own = pieces[block, block] = np.maximum(own, 0)
            self.evidence |= {pair: piece for pair, piece in pieces.items() if pair[0] == block}
            prior.residuals.add_square(pieces, prior.precisions, large)
            row = {other: pieces[block, other] for other in range(block) if (block, other) in pieces}
            if prior.is_serial:
                self.evidence |= {(block, other): piece for other, piece in row.items()}
                pivot = serial_pivot(own, prior, block) if large[block] else pieces[block, block]
                solver = self.solvers[block] = _serial_solver(pivot, prior.sums)
            else:
                solver = self.solvers[block] = partial(solve, _diagonal_if_so(pieces[block, block]))
            self.multipliers[block] = Rows({other: -solver(piece) for other, piece in row.items()})
            _add_products(pieces, row, self.multipliers[block].matrices, large)

    def solve(self, slopes: Sequence[Floats]) -> list[Floats]:
        reduced, found = list(slopes), list[Floats]()
        for block, multipliers in self.multipliers.items():
            multipliers.add_slopes(reduced, reduced[block])
        for block, own in enumerate(reduced):
            found.append(self.solvers[block](own) + self.multipliers[block](found))
        return found


def serial_pivot(evidence: Floats, prior: Prior, block: int) -> Sparse:
    """The whole precision of a large serial block."""
    own = sparse.csr_array(prior.residuals.matrices[block])
    return own.T @ scaled(prior.precisions, own) + sparse.diags_array(evidence)


def _diagonal_if_so(matrix: Floats) -> Floats:
    return np.diag(matrix) if matrix.ndim == 2 and np.count_nonzero(matrix) <= len(matrix) else matrix
