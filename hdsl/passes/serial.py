"""What a transport needs for a block with a serial prior: its axes, its precision along them, and its sums of 0."""

from collections.abc import Mapping
from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from hdsl.arrays import Floats, Ints
from hdsl.density.blocks import Piece, compact, dense, scaled
from hdsl.density.laplace import Conditional, Laplace, columns, value_of
from hdsl.density.tuning import FADE, FOLLOWED, KINDS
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
        self.stiffness = ONE if self.block.shapers else 1 / laplace.relative(self.block.scale) ** 2
        # On the axes: its mean, and then how that responds to each of a few coefficients.
        first, responses = laplace.field.blocks[0], base.elimination.multipliers[number].matrices
        self.follows = first.is_fixed and first.size <= FOLLOWED and 0 in responses
        means = np.column_stack([base.means[number] - self.origin, *([responses[0]] if self.follows else [])])
        self.means = self.axes.of_values(means)
        self.features, squares, self.leaks = self._expanded()
        self.shape = self._times("shape", squares, self.features, self.dim) if self.block.shapers else ONE

    def _expanded(self) -> tuple[Expr, Floats, Floats]:
        """The prior's precision on the axes is linear in some features, being quadratic in the residuals' weights.

        This gives them, and for each one that precision's diagonal, and minus what the rest of it does to the `means`.
        Residuals are taken in a few kinds, and each kind's weights and sd change as those of its middle one do.
        """
        at, size, residual = self.laplace.at, self.dim.size, self.block.priors[0]
        weights, matrices = list[Expr](), [self.prior.residuals.matrices[self.number]]
        for atom, coefficient in residual.form.items():
            weight, known = factorise(coefficient)
            if self.unknown.name in atom.vars and weight.vars:
                weights.append(weight)
                matrices.append(columns({atom: known}, self.unknown, size, at))
        sd = self.block.scale if self.block.shapers else ONE
        kinds, middles = _kinds(np.column_stack([value_of(own, size, at) for own in (sd, *weights)]))
        members = np.eye(len(middles))[kinds] * self.prior.precisions[:, None]
        along = [matrix @ self.axes.basis for matrix in matrices]
        pairs, squares, pulls = list(combinations_with_replacement(range(len(along)), 2)), [], []
        for pair in pairs:
            orders = [(along[a], along[b]) for a, b in {pair, pair[::-1]}]
            squares.append(sum(dense((a * b).T @ members) for a, b in orders))
            pulls += [sum(a.T @ scaled(member, b @ self.means) for a, b in orders) for member in members.T]
        diagonal = np.hstack(squares)

        dim = Dim(f"{self.name}_feature", diagonal.shape[1])
        sd, *weights = _at([sd, *weights], Index("middle", np.tile(middles, len(pairs)), dim, self.dim))
        changes = [ONE, *(own - Data("fitted", value_of(own, dim.size, at), dim) for own in weights)]
        left, right = (
            sum_of(Data("is_weight", side == k, dim) * change for k, change in enumerate(changes))
            for side in np.repeat(pairs, len(middles), axis=0).T
        )
        features = left * right / self.laplace.relative(sd) ** 2
        return features, diagonal, diagonal[:, :, None] * self.means[:, None] - np.stack(pulls, axis=1)

    def leak(self, stiffness: Expr, deviation: Expr | None) -> Expr:
        """The change in the pull that comes from off the diagonal of the prior's precision, which the axes leave out.

        `deviation` is the coefficients'. It fades as the prior's scale goes to 0, or the block would not shrink.
        """
        size, count, width = self.leaks.shape
        assert self.features.dim
        own, pairs = Dim(f"{self.name}_cause", width), Dim(f"{self.name}_leak", count * width)
        causes: Expr = Data("is_mean", np.arange(width) == 0, own)
        if deviation:
            causes += self._times("causes", np.eye(width)[:, 1:], deviation, own)
        fitted = np.tensordot(self.leaks, value_of(self.features, count, self.laplace.at), (1, 0))
        now = before = self._times("fitted_leak", fitted, causes, self.dim)
        if self.block.shapers:
            feature, cause = np.divmod(np.arange(pairs.size), width)
            products = take(self.features, Index("feature", feature, pairs, self.features.dim))
            products *= take(causes, Index("cause", cause, pairs, own))
            now = self._times("leak", self.leaks.reshape(size, -1), products, self.dim)
        return (stiffness * now - before) / (1 - FADE + FADE * stiffness * self.shape)

    def pull(self, deviation: Floats, mean: Floats, at: Mapping[str, Floats], w: Floats, stiffness: Floats) -> Floats:
        """What would give this mean, where the coefficients have this deviation."""
        moved = Data("deviation", deviation, Dim("coefficient", len(deviation))) if self.follows else None
        leak = self.leak(Data("stiffness", stiffness, self.dim), moved)
        shape, leaked = (value_of(own, self.dim.size, at) for own in (self.shape, leak))
        return np.asarray((w + stiffness * shape) * self.axes.of_values(mean - self.origin) - leaked)

    def _times(self, name: str, matrix: Piece, vector: Expr, dim: Dim) -> Expr:
        into = vector.dim or Dim(name, matrix.shape[1])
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
        spread = self._times("spread", normals**2, variance, parts)
        excess = self._times("sum", normals, mean + noise, parts)
        excess += Data(f"{self.name}_excess", sums @ self.origin, parts) if self.origin.any() else 0
        seen = self._value(mean + noise - variance * self._times("normal", normals.T, excess / spread, dim))
        anchors = Index("anchor", self.laplace.anchors[self.number], parts, dim)
        (sd,) = _at([self.block.priors[0].sd], anchors)
        level = sd * self._times("sum", normals, noise, parts) / sqrt(spread) - take(seen, anchors)
        stretch = Data(f"{self.name}_members", sums.sum(axis=1), parts) * sd * self.loading / sqrt(spread)
        value = seen + self._times("member", sums.T, level, dim)
        return seen, value, [*jacobians, Factor(self.name, log(stretch), parts)]

    def _value(self, along: Expr) -> Expr:
        found = self._times("basis", self.axes.basis, along, self.dim)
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
