"""Axes on which the posterior precision of one block of a latent field is diagonal, whatever its prior's scale."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee
from scipy.sparse.linalg import LinearOperator, spsolve_triangular

from hdsl.arrays import Floats, Ints, Sparse
from hdsl.density.blocks import Piece, Prior, diagonal, scaled, serial_pivot
from hdsl.density.cholesky import Cholesky
from hdsl.density.field import Block
from hdsl.density.tuning import BANDED, FAINT, SHORT, SLIGHT


@dataclass(frozen=True)
class Axes:
    """A 1-D basis only scales."""

    basis: Piece  # from the axes to the block's values
    inverse: Piece
    prior: Floats  # its precision on each

    @classmethod
    def of(cls, block: Block, evidence: Floats, nudged: Sequence[Floats], sds: Floats) -> Axes:
        """The unit is the prior's sd if that is unknown, and otherwise the posterior's, since a prior may be flat.

        Coefficients take the axes along which the refits change their evidence, so that only those are inflated.
        """
        unit = 1 / np.sqrt(diagonal(evidence) + 1 / sds**2)
        if evidence.ndim == 2 and block.scale.dim is None and _is_correlated(evidence):
            if not block.is_fixed:
                vectors = np.linalg.eigh(sds[:, None] * evidence * sds)[1]
                return cls(sds[:, None] * vectors, vectors.T / sds, np.ones(len(sds)))
            whole = unit[:, None] * (evidence + np.diag(1 / sds**2)) * unit
            change = unit[:, None] * sum((evidence - other for other in nudged), 0 * evidence) * unit
            vectors = linalg.eigh(change, whole, check_finite=False)[1]
            return cls(unit[:, None] * vectors, vectors.T @ whole / unit, (unit / sds) ** 2 @ vectors**2)
        return cls(unit, 1 / unit, (unit / sds) ** 2) if block.is_fixed else cls(sds, 1 / sds, np.ones(len(sds)))

    def precision(self, evidence: Floats) -> Floats:
        if self.basis.ndim == 1:
            return np.asarray(np.maximum(diagonal(evidence), 0) * self.basis**2)
        return np.asarray(np.maximum((self.basis * (evidence @ self.basis)).sum(axis=0), 0))

    def of_values(self, values: Floats) -> Floats:
        return np.asarray(self.inverse @ values if self.basis.ndim == 2 else self.inverse * values)

    def of_slopes(self, slopes: Piece) -> Piece:
        return self.basis.T @ slopes if self.basis.ndim == 2 else scaled(self.basis, slopes)

    def log_volume(self) -> float:
        """For each element."""
        whole = np.linalg.slogdet(self.basis)[1] if self.basis.ndim == 2 else np.log(self.basis).sum()
        return float(whole) / len(self.prior)


def _is_correlated(precision: Floats) -> bool:
    unit = 1 / np.sqrt(np.maximum(np.diag(precision), 1e-300))
    return bool(np.abs(unit[:, None] * (precision - np.diag(np.diag(precision))) * unit).sum(axis=1).max() > SLIGHT)


@dataclass(frozen=True)
class _Sparse(Axes):
    """For a large block, whose evidence is a diagonal."""

    log_determinant: float

    def precision(self, evidence: Floats) -> Floats:
        return np.asarray(evidence @ self.basis**2)

    def of_slopes(self, slopes: Piece) -> Piece:
        found = self.basis.T @ slopes
        return found.tocsr() if sparse.issparse(found) else found

    def log_volume(self) -> float:
        return self.log_determinant / len(self.prior)


def serial_axes(evidence: Floats, prior: Prior, number: int) -> Axes:
    """In units of the prior's sd along each."""
    root = sparse.csr_array(scaled(np.sqrt(prior.precisions), prior.residuals.matrices[number]))
    if evidence.ndim == 2:
        return Axes(*_diagonalising(evidence, root.toarray()), np.ones(len(evidence)))
    whole = serial_pivot(evidence, prior, number).tocsr()
    pieces = connected_components(whole, directed=False)[1]
    if np.bincount(pieces)[pieces].mean() <= SHORT:
        return _piecewise(evidence, root, pieces)
    return _hierarchical(whole, root)


def _diagonalising(evidence: Floats, root: Floats) -> tuple[Floats, Floats]:
    """The basis and its inverse, from a root of the prior's precision. Each may be a stack of matrices."""
    lift = np.linalg.inv(root)
    vectors = np.linalg.eigh(lift.mT @ evidence @ lift)[1]
    return lift @ vectors, vectors.mT @ root


def _piecewise(evidence: Floats, root: Sparse, pieces: Ints) -> Axes:
    """Exact axes for many short series, those of one length at a time."""
    lengths, entries, log_determinant = np.bincount(pieces)[pieces], [], 0.0
    order = np.argsort(pieces, kind="stable")
    for length in np.unique(lengths).tolist():
        members = order[lengths[order] == length].reshape(-1, length)
        rows, columns = (part.ravel() for part in np.broadcast_arrays(members[:, :, None], members[:, None]))
        roots = root[rows, columns].reshape(-1, length, length)
        basis, inverse = _diagonalising(evidence[members][:, None] * np.eye(length), roots)
        entries.append((rows, columns, basis.ravel(), inverse.ravel()))
        log_determinant += np.linalg.slogdet(basis)[1].sum()
    rows, columns, *values = map(np.concatenate, zip(*entries, strict=True))
    basis, inverse = (sparse.csr_array((own, (rows, columns))) for own in values)
    return _Sparse(basis, inverse, np.ones(len(pieces)), log_determinant)


def _hierarchical(precision: Sparse, root: Sparse) -> Axes:
    """The columns of the inverse Cholesky factor: bumps from broad to narrow, as in Yserentant's (1986) basis.

    The data settle the broad ones and the prior the narrow ones, so that a change of scale leaves the precision nearly
    diagonal. The basis is triangular, so its determinant is exact however much of it is dropped.
    """
    factor = Cholesky.of(precision, _by_halves(precision))
    bumps = _inverse(factor, np.sqrt(precision.diagonal()))
    basis = sparse.csr_array(bumps / np.sqrt(((root @ bumps) ** 2).sum(axis=0)))
    order = np.argsort(factor.turns)
    triangle = basis[order][:, order]

    def solve(values: Floats) -> Floats:
        return np.asarray(spsolve_triangular(triangle, values[order], lower=False)[factor.turns])

    inverse = LinearOperator(basis.shape, solve, matmat=solve, dtype=float)
    return _Sparse(basis, inverse, np.ones(len(order)), float(np.log(basis.diagonal()).sum()))


def _by_halves(precision: Sparse) -> Ints | None:
    """For a chain, the order of cyclic reduction. Minimum degree would run along it, and make all bumps alike."""
    along = reverse_cuthill_mckee(precision, symmetric_mode=True)
    places, (rows, columns) = np.argsort(along), precision.nonzero()
    if (width := np.abs(places[rows] - places[columns]).max()) > BANDED:
        return None
    links = np.arange(len(along)) // max(1, width) + 1
    return np.asarray(along[np.argsort(links & -links, kind="stable")], np.intp)


def _inverse(factor: Cholesky, sharpness: Floats) -> Sparse:
    """(I - weights)^-1 without its faint entries, in stages from the top of the elimination tree to its leaves."""
    weights, size, unit = factor.weights, len(sharpness), factor.precisions**-0.5
    weights = _pruned(weights, sharpness, unit, FAINT / 10)
    heights = np.zeros(size, np.intp)
    for element in np.argsort(factor.turns).tolist():
        read = weights.indices[weights.indptr[element] : weights.indptr[element + 1]]
        heights[read] = np.maximum(heights[read], heights[element] + 1)
    stages = np.frexp(heights)[1]
    found = sparse.csr_array((size, size))
    for stage in range(stages.max(), -1, -1):
        chosen = sparse.diags_array(1.0 * (stages == stage), format="csr")
        rows, within = chosen @ weights @ found + chosen, chosen @ weights @ chosen
        while within.nnz:  # 1 / (1 - a) = (1 + a) (1 + a^2) (1 + a^4) ...
            rows, within = rows + within @ rows, within @ within
        found += _pruned(rows, sharpness, unit, FAINT)
    return found


def _pruned(matrix: Sparse, by_row: Floats, by_column: Floats, least: float) -> Sparse:
    found = matrix.tocsr(copy=True)
    found.data[np.abs(scaled(by_row, found).data) * by_column[found.indices] < least] = 0
    found.eliminate_zeros()
    return found
