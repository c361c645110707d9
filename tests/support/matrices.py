"""Programs that multiply unknown vectors by known matrices, with their log densities written in SciPy."""

import numpy as np
from scipy import sparse, stats

from hdsl.distributions import Law
from hdsl.distributions.continuous import HALF_NORMAL, NORMAL
from hdsl.distributions.discrete import POISSON
from hdsl.expr import ONE, ZERO, Data, Dim, Index, Matrix, call, matmul, take
from hdsl.ir import Observation, Program, Unknown

STORAGES = [np.asarray, sparse.csr_array]
ROWS, TERMS = Dim("row", 9, is_rows=True), Dim("term", 4)


def design(rows=ROWS.size, columns=TERMS.size, seed=0):
    """About half zeros, with an empty first and last row, and an empty column."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(rows, columns)) * (rng.random((rows, columns)) < 0.7)
    values[[0, -1]] = values[:, 1] = 0
    return values


X, Y = design(), np.array([0, 3, 1, 0, 2, 5, 1, 0, 2.0])
AGAIN = np.array([3, 3, 0, 8, 1, 2, 7, 5, 4])


def regression(storage, counts):
    """A regression on X with an unknown prior sd. The counts also read a function of the product, out of order."""
    matrix = Matrix("X", storage(X), ROWS, TERMS)
    s = Unknown.of("s", None, Law(HALF_NORMAL, (ONE,)))
    m = Unknown.of("m", None, Law(NORMAL, (ZERO, ONE)))
    b = Unknown.of("b", TERMS, Law(NORMAL, (ZERO, s.var)))
    mean = m.var + matmul(matrix, b.var)
    if counts:
        mean += take(matmul(matrix, call("if_else", call("gt", b.var, 9), 0, b.var**2)), Index("i", AGAIN, ROWS, ROWS))
    law = Law(POISSON, (call("exp", mean),)) if counts else Law(NORMAL, (mean, ONE))
    return Program((s, m, b), (Observation("y", Data("y", Y, ROWS), law, ROWS),))


def log_density(s, m, b, counts):
    mean = m + X @ b
    rows = stats.poisson(np.exp(mean + (X @ b**2)[AGAIN])).logpmf(Y) if counts else stats.norm(mean).logpdf(Y)
    return stats.halfnorm.logpdf(s) + stats.norm.logpdf(m) + stats.norm(0, s).logpdf(b).sum() + rows.sum()
