"""Correlated effects as a chain of ordinary laws, which every backend and rewrite already understands.

A correlation matrix is built from partial correlations z = 2u - 1 (a C-vine). It is LKJ(eta) when each u in
column k, counted from 0, is Beta(alpha, alpha) with alpha = eta + (K - 2 - k) / 2. Each effect is then Normal given
the ones before it.
"""

from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np

from hdsl.distributions import Law
from hdsl.distributions.continuous import BETA, NORMAL
from hdsl.distributions.maths import sqrt
from hdsl.expr import ONE, Data, Dim, Expr, as_expr, sum_of
from hdsl.ir import Unknown, suffixed

type Factor = list[list[Expr]]  # the rows of a lower Cholesky factor


def lkj(name: str, size: int, eta: Expr, names: dict[Expr, str]) -> tuple[list[Unknown], Factor]:
    """The unknowns of the matrix, and its factor. `names` gains readable names for the factor's entries."""
    unknowns, factor = [], [[as_expr(1)]]
    for i in range(1, size):
        row, remaining = [], as_expr(1)
        for k in range(i):
            alpha = eta + (size - 2 - k) / 2
            unknowns.append(Unknown.of(suffixed(name, f"half_{k + 1}_{i + 1}"), None, Law(BETA, (alpha, alpha))))
            half = unknowns[-1].var
            row.append((2 * half - 1) * remaining)
            remaining = remaining * (2 * sqrt(half * (1 - half)))
        factor.append([*row, remaining])
        names |= {entry: f"{name}_cholesky_{i + 1}_{k + 1}" for k, entry in enumerate(factor[-1])}
    return unknowns, factor


def pair_factor(correlation: Expr) -> Factor:
    return [[ONE], [correlation, sqrt(1 - correlation**2)]]


def correlations(effects: Sequence[str], factor: Factor) -> tuple[Expr, Dim]:
    """Each pair's correlation, as the levels of one dim."""
    pairs = list(combinations(range(len(effects)), 2))
    dim = Dim("effects", len(pairs), [f"{effects[i]}, {effects[j]}" for i, j in pairs])
    values = [sum_of(a * b for a, b in zip(factor[i], factor[j], strict=False)) for i, j in pairs]
    return sum_of(Data("is_chosen", np.arange(dim.size) == at, dim) * value for at, value in enumerate(values)), dim


def chain(means: Sequence[Expr], sds: Sequence[Expr], factor: Factor, declare: Callable[[int, Law], Expr]) -> None:
    """Declare each effect, given its position and its law conditional on the earlier ones."""
    innovations: list[Expr] = []
    for position, (mean, sd, row) in enumerate(zip(means, sds, factor, strict=True)):
        centre = mean + sum_of(sd * weight * earlier for weight, earlier in zip(row, innovations, strict=False))
        value = declare(position, Law(NORMAL, (centre, sd * row[-1])))
        innovations.append((value - centre) / (sd * row[-1]))
