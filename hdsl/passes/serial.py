"""What a transport needs for a block with a serial prior: its axes, its precision along them, and its sums of 0."""

from collections.abc import Iterator
from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from hdsl.arrays import Floats, Ints
from hdsl.density.blocks import Piece, compact, dense
from hdsl.density.laplace import Conditional, Laplace, columns, value_of
from hdsl.density.tuning import KINDS
from hdsl.distributions.maths import log, sqrt
from hdsl.expr import ONE, Data, Dim, Expr, Index, Matrix, Var, matmul, restrict, sum_of, take
from hdsl.expr.linear import factorise
from hdsl.ir import Factor, shown
from hdsl.passes.bases import serial_axes


class SerialBlock:
    def __init__(self, laplace: Laplace, base: Conditional, number: int) -> None:
        self.laplace, self.number, self.block = laplace, number, laplace.field.blocks[number]
        self.prior, (self.unknown,) = laplace.priors[number], self.block.unknowns
        assert self.unknown.dim
        self.name, self.dim = shown(self.unknown.name), self.unknown.dim
        self.axes = serial_axes(base.elimination.evidence[number, number], self.prior, number)
        self.loading = laplace.relative(self.block.loading)
        # Its prior mean, given the earlier blocks as fitted.
        rest = [np.zeros(len(own)) if at == number else own for at, own in enumerate(base.means)]
        pull = self.prior.residuals(rest) + laplace.offsets(laplace.at)[1][number]
        own = sparse.csc_array(self.prior.residuals.matrices[number])
        self.origin: Floats = -spsolve(own, pull) if pull.any() else np.zeros(self.dim.size)
        self.shape = sum_of(self._shape()) / self.loading**2 if self.block.shapers else ONE
        self.precision = self.shape if self.block.shapers else 1 / laplace.relative(self.block.scale) ** 2

    def _shape(self) -> Iterator[Expr]:
        """The prior's precision along each axis: a sum of squares, which is quadratic in the residuals' weights.

        Residuals are taken in a few kinds, and each kind's weights and sd change as those of its middle one do.
        """
        at, size, residual = self.laplace.at, self.dim.size, self.block.priors[0]
        weights, matrices = list[Expr](), [self.prior.residuals.matrices[self.number]]
        for atom, coefficient in residual.form.items():
            weight, known = factorise(coefficient)
            if self.unknown.name in atom.vars and weight.vars:
                weights.append(weight)
                matrices.append(columns({atom: known}, self.unknown, size, at))
        sd = factorise(residual.sd)[0]
        kinds, middles = _kinds(np.column_stack([value_of(own, size, at) for own in (sd, *weights)]))
        middle = Index("middle", middles, dim := Dim(f"{self.name}_step", len(middles)), self.dim)
        changes = [ONE, *(own - Data("fitted", value_of(own, dim.size, at), dim) for own in _at(weights, middle))]
        per_variance = self.laplace.relative(*_at([sd], middle)) ** -2
        members = np.eye(dim.size)[kinds] * self.prior.precisions[:, None]
        along = [matrix @ self.axes.basis for matrix in matrices]
        for one, other in combinations_with_replacement(range(len(along)), 2):
            products = (1 if one == other else 2) * dense((along[one] * along[other]).T @ members)
            yield matmul(
                Matrix(f"{self.name}_shape", products, self.dim, dim), changes[one] * changes[other] * per_variance
            )

    def _times(self, name: str, matrix: Piece, vector: Expr, dim: Dim, into: Dim) -> Expr:
        return matmul(Matrix(f"{self.name}_{name}", compact(matrix), dim, into), vector)

    def placed(self, mean: Expr, variance: Expr, z: Var) -> tuple[Expr, Expr, list[Factor]]:
        """From a Normal on the axes: the value that is read, the unknown's own value, and the log Jacobian."""
        dim, sums, noise = self.dim, self.prior.sums, sqrt(variance) * z
        jacobians = [Factor(self.name, 0.5 * log(variance) + self.axes.log_volume() - log(self.loading), dim)]
        if sums is None:
            return (value := self._value(mean + noise)), value, jacobians
        # Kriging takes one dimension from each part's noise, which then gives the level that nothing reads.
        parts = Dim(f"{self.name}_part", sums.shape[0])
        normals = sparse.csr_array(sums @ self.axes.basis)
        spread = self._times("spread", normals**2, variance, parts, dim)
        excess = self._times("sum", normals, mean + noise, parts, dim)
        excess += Data(f"{self.name}_excess", sums @ self.origin, parts) if self.origin.any() else 0
        seen = self._value(mean + noise - variance * self._times("normal", normals.T, excess / spread, dim, parts))
        anchors = Index("anchor", self.laplace.anchors[self.number], parts, dim)
        (sd,) = _at([self.block.priors[0].sd], anchors)
        level = sd * self._times("sum", normals, noise, parts, dim) / sqrt(spread) - take(seen, anchors)
        stretch = Data(f"{self.name}_members", sums.sum(axis=1), parts) * sd * self.loading / sqrt(spread)
        value = seen + self._times("member", sums.T, level, dim, parts)
        return seen, value, [*jacobians, Factor(self.name, log(stretch), parts)]

    def _value(self, along: Expr) -> Expr:
        found = self._times("basis", self.axes.basis, along, self.dim, self.dim)
        return (found + Data(f"{self.name}_mean", self.origin, self.dim) if self.origin.any() else found) / self.loading


def _at(exprs: list[Expr], index: Index) -> list[Expr]:
    return [restrict(expr, index) if expr.dim else expr for expr in exprs]


def _kinds(traits: Floats) -> tuple[Ints, Ints]:
    """A kind for each row, shared by rows that are alike or near in rank, and the middle row of each kind."""
    kinds = np.unique(traits, axis=0, return_inverse=True)[1]
    order = np.argsort(kinds, kind="stable")
    if kinds.max() >= KINDS:
        kinds = np.searchsorted(np.unique(kinds[order][:: -(-len(order) // KINDS)]), kinds, "right") - 1
    counts = np.bincount(kinds)
    return kinds, order[np.cumsum(counts) - (counts + 1) // 2]
