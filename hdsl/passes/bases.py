"""Axes on which the posterior precision of one block of a latent field is diagonal, whatever its prior's scale."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import spsolve_triangular

from hdsl.arrays import Floats, Ints, Sparse
from hdsl.density.blocks import Piece, Prior, diagonal, scaled, serial_pivot
from hdsl.density.cholesky import Cholesky
from hdsl.density.field import Block
from hdsl.density.tuning import BANDED, FAINT, SLIGHT


@dataclass(frozen=True)
class Axes:
    """A 1-D basis only scales."""

    basis: Piece  # from the axes to the block's values
    inverse: Floats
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
        return self.inverse @ values if self.basis.ndim == 2 else self.inverse * values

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
class _Hierarchical(Axes):
    """A sparse basis that is triangular in `order`, so that its determinant is exact however much of it is dropped.

    Its columns are those of the inverse Cholesky factor: bumps from broad to narrow, as in a hierarchical basis
    (Yserentant, 1986). The data settle the broad ones and the prior the narrow ones, so that a change of scale leaves
    the precision nearly diagonal.
    """

    order: Ints

    def precision(self, evidence: Floats) -> Floats:
        return np.asarray(evidence @ self.basis**2)

    def of_values(self, values: Floats) -> Floats:
        found = np.empty(values.shape)
        found[self.order] = spsolve_triangular(self.inverse, values[self.order], lower=False)
        return found

    def of_slopes(self, slopes: Piece) -> Piece:
        found = self.basis.T @ slopes
        return found.tocsr() if sparse.issparse(found) else found

    def log_volume(self) -> float:
        return float(np.log(self.basis.diagonal()).mean())


def serial_axes(evidence: Floats, prior: Prior, number: int) -> Axes:
    """In units of the prior's sd along each."""
    root, ones = scaled(np.sqrt(prior.precisions), prior.residuals.matrices[number]), np.ones(len(evidence))
    if evidence.ndim == 2:
        root = root.toarray() if sparse.issparse(root) else root
        lift = np.linalg.inv(root)
        vectors = np.linalg.eigh(lift.T @ evidence @ lift)[1]
        return Axes(lift @ vectors, vectors.T @ root, ones)
    whole = serial_pivot(evidence, prior, number).tocsr()
    factor = Cholesky.of(whole, _by_halves(whole))
    bumps = _inverse(factor, np.sqrt(whole.diagonal()))
    basis = sparse.csr_array(bumps / np.sqrt(((sparse.csr_array(root) @ bumps) ** 2).sum(axis=0)))
    order = np.argsort(factor.turns)
    return _Hierarchical(basis, basis[order][:, order], ones, order)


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
