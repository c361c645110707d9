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

    @classmethod
    def of(cls, precision: Sparse) -> Cholesky:
        """In an order of minimum degree. With no pivoting, an LU factorisation is the Cholesky one."""
        options = {"SymmetricMode": True}
        try:
            found = cls(splu(sparse.csc_array(precision), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options))
        except RuntimeError as error:
            raise np.linalg.LinAlgError(error) from None
        if not (found.precisions > 0).all():
            raise np.linalg.LinAlgError("the matrix is not positive definite")
        return found

    @property
    def turns(self) -> Ints:
        """When each element was eliminated."""
        return np.asarray(self.factors.perm_c, np.intp)

    @cached_property
    def precisions(self) -> Floats:
        return np.asarray(self.factors.U.diagonal()[self.turns])

    @cached_property
    def weights(self) -> Sparse:
        return -sparse.triu(self.factors.L.T, 1, "csr")[self.turns][:, self.turns]

    def solve(self, right: Floats) -> Floats:
        return np.asarray(self.factors.solve(right))
