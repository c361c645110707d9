"""The transport from standard Normal noise z to a latent field, as expressions.

It is the field's Normal approximation, taken block by block: each given the earlier ones, with the later ones
integrated out. Take axes on which a block's prior has precision 1 / r^2, where r is its scale as a multiple of the
fitted one, and the data have precision w / k. Its deviation from its prior mean is then

    r (r n q + z sqrt(k q)),    q = 1 / (k + w r^2).

That is non-centred where the data are weak and centred where they are strong, for every r, so there is no funnel.
The data's pull n is linear in the earlier blocks. The inflation k is linear in the variances of this block and of
the later ones, as variance components are. Refits at nearby hyperparameters give the slopes of both.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from hdsl.arrays import Floats
from hdsl.density.blocks import Piece, compact, scaled
from hdsl.density.field import Block
from hdsl.density.laplace import Conditional, Laplace
from hdsl.density.tuning import SLIGHT
from hdsl.distributions import Law
from hdsl.distributions.continuous import FLAT, HALF_LOG_2PI, NORMAL
from hdsl.distributions.maths import log, sqrt
from hdsl.expr import ONE, ZERO, Data, Dim, Expr, Index, Matrix, Var, matmul, substitute, sum_of, take
from hdsl.ir import Assign, Factor, Observation, Plan, Program, Unknown, shown, suffixed
from hdsl.passes.bases import Axes
from hdsl.passes.features import CONSTANT, Feature, Features, Sweep
from hdsl.passes.serial import SerialBlock

NARROW = 20  # columns, up to which a dense product is as quick as picking one element for each row


def _known(name: str, values: Floats, dim: Dim) -> Expr:
    """One number if they are all alike, which saves work on every element."""
    if (values != values[0]).any():
        return Data(name, values, dim)
    return ONE if values[0] == 1 else Data(name, values[0], None)


def times(name: str, matrix: Piece, dim: Dim, vector: Expr, into: Dim) -> Expr:
    """`matrix @ vector`, in its cheapest form. A 1-D matrix is a diagonal."""
    if matrix.ndim == 1:
        return _known(name, matrix, dim) * vector
    if (into is dim or into.size > NARROW) and ((matrix != 0).sum(axis=1) <= 1).all():
        entries = matrix.sum(axis=1)
        columns = np.where(entries, abs(matrix) @ np.arange(into.size) / abs(entries), np.arange(dim.size) % into.size)
        return Data(name, entries, dim) * take(vector, Index(into.name, np.rint(columns).astype(np.intp), dim, into))
    return matmul(Matrix(name, compact(matrix), dim, into), vector)


@dataclass(frozen=True)
class _Placed:
    """A block, as the rows see it, is `origin + basis @ vector`."""

    origin: Floats
    basis: Floats
    vector: Expr
    dim: Dim

    @property
    def deviation(self) -> Expr:
        return times("basis", self.basis, self.dim, self.vector, self.dim)

    def times(self, name: str, matrix: Piece, dim: Dim) -> Expr:
        """The matrix times the block, less its origin."""
        if self.basis.ndim == 1:
            return times(name, matrix * self.basis, dim, self.vector, self.dim)
        if sparse.issparse(matrix):
            return times(name, matrix, dim, self.deviation, self.dim)
        return times(name, matrix @ self.basis, dim, self.vector, self.dim)


class Transport:
    def __init__(self, laplace: Laplace, base: Conditional, sweeps: Sequence[Sweep], fixed_shape: bool = False) -> None:
        """With a `fixed_shape`, terms are kept however slight, so that new data give the same program."""
        self.fixed_shape = fixed_shape
        self.laplace, self.base, self.sweeps = laplace, base, sweeps
        variances = [
            Feature(laplace.relative(block.scale) ** 2) for block in laplace.field.blocks if not block.scale.dim
        ]
        self.features = Features([*variances, *(own for sweep in sweeps for own in (*sweep.moves, *sweep.variances))])
        self.values: dict[str, Expr] = {}  # as other statements read them
        self.levelled: dict[str, Expr] = {}  # and with the levels that none reads
        self.placed: list[_Placed] = []
        self.noises: list[Unknown] = []
        self.factors: list[Factor] = []
        self.log_jacobian: list[Factor] = []
        for number, block in enumerate(laplace.field.blocks):
            self._add(number, block)

    def _add(self, number: int, block: Block) -> None:
        first, mean = block.unknowns[0], self.base.means[number]
        name = "coefficients" if len(block.unknowns) > 1 else shown(first.name)
        dim = first.dim if first.dim and len(block.unknowns) == 1 else Dim(name, block.size)
        self.noises.append(Unknown(z := Var(suffixed(name, "z"), dim), Law(FLAT)))
        if block.is_serial:
            self._add_serial(SerialBlock(self.laplace, self.base, number), z)
            return
        fits = [self.base, *(sweep.refits[0].fit for sweep in self.sweeps if sweep.block is not None)]
        evidence, *nudged = (fit.elimination.evidence[number, number] for fit in fits)
        sds = self.laplace.priors[number].precisions ** -0.5
        axes = Axes.of(block, evidence, nudged, sds)
        w, n, inflation = self._likelihood(number, axes, name, dim)
        k = self.features.combined(f"{name}_inflation", inflation, dim)
        if block.is_fixed:  # measured from the fitted mean, since the prior's may be far away
            precision = axes.prior[:, None] * inflation + self.features.only(w, CONSTANT)
            q = 1 / self.features.combined(f"{name}_precision", precision, dim)
            noise, log_sd = n * q + z * sqrt(k * q), 0.5 * log(k * q)
            self.placed.append(_Placed(mean, axes.basis, noise, dim))
            whole = Data(f"{name}_mean", mean, dim) + times(f"{name}_basis", axes.basis, dim, noise, dim)
            self._split(block, whole, dim)
            self.factors += [*self._known_priors(number, whole, dim), Factor(name, log_sd + axes.log_volume(), dim)]
            self.log_jacobian.append(self.factors[-1])
            return
        centre, loading = substitute(block.centre, self.values), self.laplace.relative(block.loading)
        if centre is not ZERO:
            pull = scaled(w, axes.inverse) if axes.basis.ndim == 2 else w * axes.inverse
            n = n - times(f"{name}_weight", pull, dim, loading * centre, dim)
        r = self.laplace.relative(block.scale)
        if r.dim:
            q = 1 / (k + Data(f"{name}_precision", w, dim) * r**2)
        else:
            q = 1 / self.features.combined(f"{name}_precision", inflation + self.features.only(w, Feature(r**2)), dim)
        noise, log_sd = r * n * q + z * sqrt(k * q), 0.5 * log(k * q)
        own = r if block.loading is ONE else self.laplace.relative(block.priors[0].sd)

        def deviation(scale: Expr) -> Expr:
            if axes.basis.ndim == 2:
                return scale * matmul(basis, noise)
            return scale * unit * noise

        basis, unit = Matrix(f"{name}_basis", axes.basis, dim, dim), _known(f"{name}_sd", sds, dim)
        self._split(block, centre + deviation(own), dim)
        self.placed.append(_Placed(0 * mean, np.ones(block.size), loading * centre + deviation(r), dim))
        self.log_jacobian.append(Factor(name, log_sd + axes.log_volume() + log(own), dim))
        if first.law.family is NORMAL:  # from the noise itself, which keeps its digits however small the scale is
            self.factors.append(Factor(name, log_sd, dim))
            self.factors.append(Factor(name, -0.5 * noise**2, dim))
            self.factors.append(Factor(name, first.law.walls() - HALF_LOG_2PI, dim))
        else:
            self.factors += [self.log_jacobian[-1], Factor(name, first.log_density(), first.dim)]

    def _add_serial(self, serial: SerialBlock, z: Var) -> None:
        """Its prior's precision p on each axis may follow a shape, so r^2 is 1 / p."""
        unknown, dim, name = serial.unknown, serial.dim, serial.name
        w, n, inflation = self._likelihood(serial.number, serial.axes, name, dim, serial)
        k = self.features.combined(f"{name}_inflation", inflation, dim)
        q = 1 / (k * serial.stiffness * serial.shape + Data(f"{name}_precision", w, dim))
        n += serial.leak(k * serial.stiffness, self.placed[0].deviation if serial.follows else None)
        seen, value, log_jacobians = serial.placed(n * q, k * q, z)
        self.values[unknown.name], self.levelled[unknown.name] = seen, value
        self.placed.append(_Placed(np.zeros(dim.size), np.ones(dim.size), serial.loading * seen, dim))
        self.log_jacobian += log_jacobians
        self.factors += [*log_jacobians, Factor(name, substitute(unknown.log_density(), {unknown.name: value}), dim)]

    def _likelihood(
        self, number: int, axes: Axes, name: str, dim: Dim, serial: SerialBlock | None = None
    ) -> tuple[Floats, Expr, Floats]:
        """The precision w, the pull n, and k's weight on each feature. With them the transport meets every refit."""
        laplace, base, evidence = self.laplace, self.base, self.base.elimination.evidence
        w, p = axes.precision(evidence[number, number]), axes.prior
        crossings = {a: axes.of_slopes(evidence[number, a]) for a in range(number) if (number, a) in evidence}

        if serial and serial.follows:  # which stays exact though the basis has dropped its faint parts
            crossings[0] = -(w + p)[:, None] * serial.means[:, 1:]

        def pull(fit: Conditional, at: Mapping[str, Floats], prior: Floats) -> Floats:
            own = fit.means[number]
            if laplace.field.blocks[number].is_fixed:
                found = (w + prior) * axes.of_values(own - base.means[number])
            elif serial:
                found = serial.pull(fit.means[0] - base.means[0], own, at, w, prior)
            else:
                residual = laplace.priors[number].residuals(fit.means) + laplace.offsets(at)[1][number]
                found = w * axes.of_values(own) + prior * axes.of_values(residual)
            return found + sum(piece @ (fit.means[a] - self.placed[a].origin) for a, piece in crossings.items())

        start, say, only = pull(base, laplace.at, p), w / (w + p), self.features.only
        n, k = only(start, CONSTANT), only(0 * w, CONSTANT)
        for sweep in self.sweeps:
            first, share, variance = sweep.refits[0], 0 * w, CONSTANT
            if sweep.variances and (sweep.block is None or sweep.block >= number):
                growth = (w + 1e-3 * p) / (axes.precision(first.fit.elimination.evidence[number, number]) + 1e-3 * p)
                if self.fixed_shape or np.linalg.norm((growth - 1) * say) > SLIGHT / 2:
                    variance = sweep.variances[0 if say @ np.log(growth) > 0 else -1]
                    share = np.clip((growth - 1) / (variance.at(first.source) - 1), 1e-9, 1)
                    k += only(share, variance)
            drifts = []
            for refit in sweep.refits:
                prior = p * (1 + share * (variance.at(refit.source) - 1)) / refit.source ** (sweep.block == number)
                drifts.append(pull(refit.fit, refit.at, prior) - start)
            moves = [[move.at(refit.source) for move in sweep.moves] for refit in sweep.refits]
            n += sum(map(only, np.linalg.solve(moves, drifts), sweep.moves, strict=True))
        k /= np.maximum(1, 1.001 * k.sum(axis=1, keepdims=True))  # k must stay above 0
        earlier = (self.placed[a].times(f"{name}_crossing", -piece, dim) for a, piece in crossings.items())
        pulls = sum_of([self.features.combined(f"{name}_pull", n, dim), *earlier])
        return w, pulls, k + only(1 - k.sum(axis=1), CONSTANT)

    def _split(self, block: Block, whole: Expr, dim: Dim) -> None:
        start = 0
        for unknown in block.unknowns:
            positions = np.arange(start, start := start + unknown.size)
            index = Index(shown(unknown.name), positions if unknown.dim else np.asarray(positions[0]), unknown.dim, dim)
            self.values[unknown.name] = take(whole, index)

    def _known_priors(self, number: int, whole: Expr, dim: Dim) -> list[Factor]:
        """As one vector, if they are all Normal."""
        laplace, unknowns = self.laplace, self.laplace.field.blocks[number].unknowns
        if any(unknown.law.family is not NORMAL for unknown in unknowns):
            return [Factor(shown(unknown.name), unknown.log_density(), unknown.dim) for unknown in unknowns]
        means, sds = -laplace.offsets(laplace.at)[1][number], laplace.priors[number].precisions ** -0.5
        law = Law(NORMAL, (Data("prior_mean", means, dim), Data("prior_sd", sds, dim)))
        return [Factor(dim.name, law.log_density(whole, inside=True), dim)]

    def _predictors(self) -> dict[Expr, Expr]:
        """Each with one product for all its coefficients, about their fitted part, which keeps its digits."""
        field, block, found = self.laplace.field, self.laplace.field.blocks[0], {}
        for (expr, form), rows in zip(field.predictors.items(), self.laplace.designs, strict=True):
            own = [atom for atom in form if atom.vars & block.names]
            if block.is_fixed and own and expr.dim and not any(form[atom].vars for atom in own):
                fitted = Data("fitted", rows.matrices[0] @ self.placed[0].origin, expr.dim)
                rest = [coefficient * atom for atom, coefficient in form.items() if atom not in own]
                found[expr] = sum_of([fitted, self.placed[0].times("design", rows.matrices[0], expr.dim), *rest])
        return found

    def plan(self, program: Program) -> Plan:
        field = self.laplace.field
        lines = dict(zip(map(id, field.lines), field.lines_with(self._predictors()), strict=True))
        statements = [lines.get(id(statement), statement) for statement in program.statements]
        varying, constants = ([own for own in self.factors if bool(own.vars) is kept] for kept in (True, False))
        changed = Program(
            (*field.hyperparameters, *self.noises),
            tuple(statement for statement in statements if isinstance(statement, Observation)),
            (*(statement for statement in statements if isinstance(statement, Factor)), *varying),
        )
        values = self.values | self.levelled
        recovery = tuple(Assign(u.var, values[u.name]) for block in field.blocks for u in block.unknowns)
        return Plan(
            changed.substitute(self.values), recovery, constants=tuple(constants), log_jacobian=tuple(self.log_jacobian)
        )
