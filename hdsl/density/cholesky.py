"""A sparse precision matrix as a sequence of conditional Normals (Rue and Held, 2005, section 2.4)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from hdsl.arrays import Floats, Ints, Sparse


@dataclass(frozen=True)
class Cholesky:
    """Given the elements with later `turns`, each is Normal about `weights @ x`, with one of the `precisions`.

    So the matrix is (I - weights)' diag(precisions) (I - weights).
    """

    factors: Any  # SuperLU's
    order: Ints  # of the rows and columns that it was given

    @classmethod
    def of(cls, precision: Sparse, order: Ints | None = None) -> Cholesky:
        """In an order of minimum degree, unless one is given. With no pivoting, LU is the Cholesky factorisation."""
        matrix, how = (precision, "MMD_AT_PLUS_A") if order is None else (precision[order][:, order], "NATURAL")
        try:
            factors = splu(sparse.csc_array(matrix), how, diag_pivot_thresh=0, options={"SymmetricMode": True})
        except RuntimeError as error:
            raise np.linalg.LinAlgError(error) from None
        found = cls(factors, np.arange(matrix.shape[0]) if order is None else order)
        if not (found.precisions > 0).all():
            raise np.linalg.LinAlgError("the matrix is not positive definite")
        return found

    @cached_property
    def turns(self) -> Ints:
        """When each element was eliminated."""
        return np.asarray(self.factors.perm_c[np.argsort(self.order)], np.intp)

    @cached_property
    def precisions(self) -> Floats:
        return np.asarray(self.factors.U.diagonal()[self.turns])

    @cached_property
    def weights(self) -> Sparse:
        return -sparse.triu(self.factors.L.T, 1, "csr")[self.turns][:, self.turns]

    def solve(self, right: Floats) -> Floats:
        found = np.empty(right.shape)
        found[self.order] = self.factors.solve(right[self.order])
        return found
