"""A Normal approximation to the latent field, given the hyperparameters.

It is the Laplace approximation with each row's slope and curvature averaged over that row's own uncertainty, which
is the variational Gaussian of Opper and Archambeau (2009). That is far closer where a level has one or two rows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add

import numpy as np
from scipy import sparse

from hdsl.arrays import Floats, Ints
from hdsl.density.blocks import Elimination, Piece, Pieces, Prior, Rows, compact, diagonal, scaled
from hdsl.density.field import Field
from hdsl.density.latent import MOST_ENTRIES
from hdsl.density.tuning import NEWTON_STEPS, STEADY
from hdsl.expr import ONE, Data, Expr, Product, Tape, Var, evaluate, sum_of, total
from hdsl.expr.derivatives import gradient
from hdsl.expr.linear import Form, matrix_of
from hdsl.expr.stabilise import stabilise
from hdsl.ir import Unknown, prefixed

NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(4)
WEIGHTS = WEIGHTS / WEIGHTS.sum()
UNPINNED = 1e-4  # what is left of an anchor's precision, so that a part with no rows can still be factorised


class UnsettledError(Exception):
    """Newton's method found no top, or would need too large a matrix."""


@dataclass(frozen=True)
class Sites:
    """The Normal likelihood that stands in for the lines, as a function of each linear predictor."""

    predictors: list[Floats]  # where it was measured
    spreads: list[Floats]  # and over what sd
    height: float
    slopes: list[Floats]
    precisions: list[Floats]


@dataclass(frozen=True)
class Conditional:
    means: list[Floats]  # of each block
    sites: Sites
    data: Pieces  # the precision that the sites give the field
    elimination: Elimination


class Laplace:
    """The field's designs and priors are those at the values `at`."""

    def __init__(self, field: Field, at: Mapping[str, Floats]) -> None:
        self.field, self.at, self.large = field, at, [block.is_large for block in field.blocks]
        self._relatives: dict[Expr, Expr] = {}
        self.designs = [self._rows(form, e.dim.size if e.dim else 1, at) for e, form in field.predictors.items()]
        self.anchors: dict[int, Ints] = {}
        self.priors = [self._prior(number, at) for number in range(len(field.blocks))]
        for number, block in enumerate(field.blocks):
            if block.is_serial and block.size * sum(b.size for b in field.blocks[:number]) > MOST_ENTRIES:
                raise UnsettledError
        forms = [*field.predictors.values(), *(prior.form for block in field.blocks for prior in block.priors)]
        offsets = [sum_of(c * atom for atom, c in form.items() if atom.vars.isdisjoint(field.names)) for form in forms]
        self._offsets = Tape(offsets)
        self._stand_ins = {e: Var(prefixed("predictor", str(n)), e.dim) for n, e in enumerate(field.predictors)}
        terms = (total(line.log_density(), line.dim) for line in field.lines_with(self._stand_ins))
        (likelihood,) = stabilise([sum_of(terms)])
        self._likelihood = Tape([likelihood, *gradient(likelihood, list(self._stand_ins.values()))])
        # The hyperparameters that move the approximation otherwise than through a prior's sd.
        self.drivers = likelihood.vars.union(*(offset.vars for offset in offsets))

    def relative(self, expr: Expr) -> Expr:
        """As a multiple of its value here."""
        if expr not in self._relatives:
            value = np.reshape(evaluate(expr, self.at), expr.dim.size if expr.dim else ())
            self._relatives[expr] = expr * Data("per_fitted", 1 / value, expr.dim) if expr.vars else ONE
        return self._relatives[expr]

    def _rows(self, form: Form, count: int, at: Mapping[str, Floats]) -> Rows:
        matrices = {}
        for number, block in enumerate(self.field.blocks):
            if any(atom.vars & block.names for atom in form):
                parts = [columns(form, unknown, count, at) for unknown in block.unknowns]
                if any(map(sparse.issparse, parts)):
                    matrices[number] = compact(sparse.hstack(list(map(sparse.csr_array, parts))))
                else:
                    matrices[number] = parts[0] if len(parts) == 1 else np.hstack(parts)
        return Rows(matrices)

    def _prior(self, number: int, at: Mapping[str, Floats]) -> Prior:
        block = self.field.blocks[number]
        sds = np.concatenate([value_of(p.sd, u.size, at) for p, u in zip(block.priors, block.unknowns, strict=True)])
        if block.is_fixed:
            return Prior(Rows({number: compact(sparse.eye_array(block.size))}), sds**-2)
        if at is not self.at:  # the designs keep the loading that they were made with
            sds = sds * value_of(self.relative(block.loading), block.size, at)
        prior = Prior(self._rows(block.priors[0].form, block.size, at), sds**-2, block.is_serial)
        if not (parts := block.parts):
            return prior
        # A part's level is never read. So its sum is held at 0, in place of the one residual that pins the level.
        members = sparse.csr_array((np.ones(block.size), (parts.values, np.arange(block.size))))
        sums = members[np.flatnonzero(parts.counts.values > 1)]
        pins = np.abs(prior.residuals.matrices[number].sum(axis=1))
        anchors = self.anchors[number] = (sums * pins).argmax(axis=1).astype(np.intp)
        prior.precisions[anchors] *= UNPINNED
        return replace(prior, sums=sums if anchors.size else None)

    def priors_at(self, at: Mapping[str, Floats]) -> list[Prior]:
        """With each serial prior that has a shape as it is at these values."""
        pairs = enumerate(zip(self.field.blocks, self.priors, strict=True))
        return [self._prior(number, at) if block.shapers else prior for number, (block, prior) in pairs]

    def offsets(self, at: Mapping[str, Floats]) -> tuple[list[Floats], list[Floats]]:
        """What the predictors and each block's residuals are where the field is 0."""
        found = iter(map(np.ravel, self._offsets(at)))
        by_line = [next(found) for _ in self.designs]
        blocks = self.field.blocks
        return by_line, [np.concatenate([np.broadcast_to(next(found), u.size) for u in b.unknowns]) for b in blocks]

    def _sites(self, at: Mapping[str, Floats], predictors: list[Floats], spreads: list[Floats]) -> Sites:
        """By Stein's lemma, the mean curvature needs only slopes. Each predictor is varied in turn."""
        names = [var.name for var in self._stand_ins.values()]
        centre = {**at, **{name: values[None] for name, values in zip(names, predictors, strict=True)}}
        height, slopes, precisions = 0.0, [], []
        for number, (name, spread) in enumerate(zip(names, spreads, strict=True)):
            points = predictors[number] + NODES[:, None] * spread
            heights, *found = self._likelihood(centre | {name: points})
            own = np.broadcast_to(found[number], points.shape)
            height += float(WEIGHTS @ np.broadcast_to(heights, (len(NODES), 1))[:, 0]) / len(names)
            slopes.append(WEIGHTS @ own)
            precisions.append(np.where(spread > 0, np.maximum(-(WEIGHTS * NODES) @ own / spread, 0), 0))
        return Sites(predictors, spreads, height, slopes, precisions)

    @cached_property
    def _squares(self) -> list[Rows]:
        return [Rows({number: matrix * matrix for number, matrix in rows.matrices.items()}) for rows in self.designs]

    def _spreads(self, variances: Sequence[Floats]) -> list[Floats]:
        """Each predictor's sd, if the elements are independent. The limits keep differences and exponentials sound."""
        return [np.sqrt(squares(variances)).clip(1e-3, 2.5) for squares in self._squares]

    def _data(self, sites: Sites) -> Pieces:
        pieces: Pieces = {}
        for rows, precisions in zip(self.designs, sites.precisions, strict=True):
            rows.add_square(pieces, precisions, self.large)
        return pieces

    def fit(self, means: list[Floats]) -> Conditional:
        """From rough means."""
        means = [_centred(mean, prior) for mean, prior in zip(means, self.priors, strict=True)]
        predictors = [rows(means) + offset for rows, offset in zip(self.designs, self.offsets(self.at)[0], strict=True)]
        sites = self._sites(self.at, predictors, [np.full(len(own), 1e-3) for own in predictors])
        return self._newton(self.at, self.priors, means, sites, self._data(sites))

    def refit(self, base: Conditional, at: Mapping[str, Floats], priors: list[Prior]) -> Conditional:
        """At other values of the drivers, or under other priors."""
        sites, data = base.sites, base.data
        if at is not self.at:
            pairs = zip(self.designs, self.offsets(at)[0], strict=True)
            sites = self._sites(at, [rows(base.means) + offset for rows, offset in pairs], sites.spreads)
            data = self._data(sites)
        return self._newton(at, priors, base.means, sites, data)

    def _newton(
        self, at: Mapping[str, Floats], priors: list[Prior], means: list[Floats], sites: Sites, data: Pieces
    ) -> Conditional:
        """The rows are read again only while the predictors still move."""
        by_line, by_block = self.offsets(at)

        def residuals(means: list[Floats]) -> list[Floats]:
            return [prior.residuals(means) + offset for prior, offset in zip(priors, by_block, strict=True)]

        def log_prior(means: list[Floats]) -> float:
            return -0.5 * sum(float(r**2 @ own.precisions) for r, own in zip(residuals(means), priors, strict=True))

        for turn in range(NEWTON_STEPS):
            slopes = [np.zeros(len(mean)) for mean in means]
            for rows, own in zip(self.designs, sites.slopes, strict=True):
                rows.add_slopes(slopes, own)
            for prior, residual in zip(priors, residuals(means), strict=True):
                prior.residuals.add_slopes(slopes, -prior.precisions * residual)
            elimination = Elimination(data, priors, self.large)
            step = elimination.solve(slopes)
            totals = (diagonal(data.get((n, n), np.zeros(1))) + own.precisions for n, own in enumerate(priors))
            spreads = self._spreads([1 / precision for precision in totals])
            if not all(np.isfinite(change).all() for change in step):
                raise UnsettledError
            before = sites.height + log_prior(means)
            for length in (1 if turn < NEWTON_STEPS / 4 else 0.5) * 0.25 ** np.arange(20):  # late steps may zigzag
                moved = [mean + length * change for mean, change in zip(means, step, strict=True)]
                predictors = [rows(moved) + offset for rows, offset in zip(self.designs, by_line, strict=True)]
                widths = [old + length * (new - old) for old, new in zip(sites.spreads, spreads, strict=True)]
                if length >= 0.5 and _shift(sites, predictors, widths) < STEADY:
                    return Conditional(moved, sites, data, elimination)
                trial, parts = self._sites(at, predictors, widths), (sites.precisions, widths, sites.spreads)
                # Averaging over a wider spread lowers a height, and is no sign of a poor step.
                widening = sum(w @ (new**2 - old**2) for w, new, old in zip(*parts, strict=True)) / 2
                if trial.height + log_prior(moved) > before - widening - abs(widening) - 1:
                    break
            else:
                raise UnsettledError
            means, sites, data = moved, trial, self._data(trial)
        raise UnsettledError


def value_of(expr: Expr, size: int, at: Mapping[str, Floats]) -> Floats:
    return np.broadcast_to(np.ravel(evaluate(expr, at)), size)


def columns(form: Form, unknown: Unknown, count: int, at: Mapping[str, Floats]) -> Piece:
    """The matrix through which `count` rows of a linear form read an unknown."""
    parts = []
    for atom in (atom for atom in form if unknown.name in atom.vars):
        factors = value_of(form[atom], count, at)
        if not atom.dim and count * unknown.size > MOST_ENTRIES:  # every row reads every level
            raise UnsettledError
        if isinstance(atom, Product) and atom.source is unknown.var:
            parts.append(atom.matrix.values if form[atom] is ONE else scaled(factors, atom.matrix.values))
        else:
            parts.append(compact(matrix_of(atom, factors)) if unknown.dim else factors[:, None])
    return reduce(add, parts) if parts else compact(sparse.csr_array((count, unknown.size)))


def _centred(values: Floats, prior: Prior) -> Floats:
    return values if (sums := prior.sums) is None else values - (sums @ values / sums.sum(axis=1)) @ sums


def _shift(sites: Sites, predictors: list[Floats], spreads: list[Floats]) -> float:
    """How far the predictors have moved since the sites were measured, in the sds of a single row."""
    parts = zip(sites.precisions, sites.predictors, predictors, sites.spreads, spreads, strict=True)
    return max(float(np.sqrt(np.mean(w * ((a - b) ** 2 + (s - t) ** 2)))) for w, a, b, s, t in parts)
