"""The array types that every stage passes around, and their memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.intp]
type Bools = NDArray[np.bool_]
type Array = NDArray[Any]
type Sparse = Any  # a CSR array of scipy.sparse, which is slow to import


def reuse_memory() -> None:
    """glibc keeps freed memory only up to twice the largest array freed so far.

    Without this one, never touched, every batch would fault its temporaries in again, which can double the time.
    """
    np.empty(2**21)
