"""The mass matrix, as a map under which the posterior looks standard Normal: a diagonal plus a few directions.

It is learnt from draws and gradients together, as in nutpie. For a Normal posterior the geometric mean of the draws'
covariance and the inverse of the gradients' is the true covariance, even from few draws that have not mixed.
"""

from dataclasses import dataclass, replace

import numpy as np

from hdsl.arrays import Floats, Ints

MAX_SPAN = 40  # draws that span the search for directions, when the unknowns outnumber them
STANDS_OUT = 2.0  # a direction is kept if its variance is off by this factor


@dataclass(frozen=True)
class _Base:
    """A fixed map of some coordinates, which comes first."""

    positions: Ints | slice
    root: Floats
    inverse: Floats

    def times(self, rows: Floats, matrix: Floats) -> Floats:
        found = rows.copy()
        found[..., self.positions] = rows[..., self.positions] @ matrix
        return found


@dataclass(frozen=True)
class MassMatrix:
    scale: Floats
    directions: Floats  # (size, rank), orthonormal
    stretches: Floats  # for each direction, its sd less 1
    base: _Base | None = None

    @classmethod
    def diagonal(cls, scale: Floats) -> MassMatrix:
        return cls(scale, np.empty((len(scale), 0)), np.empty(0))

    def _mixed(self, rows: Floats, stretches: Floats) -> Floats:
        return rows + ((rows @ self.directions) * stretches) @ self.directions.T if len(stretches) else rows

    def tied(self, positions: Ints | slice, root: Floats) -> MassMatrix:
        """With a root of some coordinates' covariance, for a ridge that is too thin to learn. Learning adjusts it."""
        scale = self.scale.copy()
        scale[positions] = 1
        return replace(self, scale=scale, base=_Base(positions, root, np.linalg.inv(root)))

    def velocity(self, momenta: Floats) -> Floats:
        found = self._mixed(momenta, self.stretches) * self.scale
        return self.base.times(found, self.base.root.T) if self.base else found

    def force(self, gradients: Floats) -> Floats:
        gradients = self.base.times(gradients, self.base.root) if self.base else gradients
        return self._mixed(gradients * self.scale, self.stretches)

    def whitened(self, points: Floats) -> Floats:
        points = self.base.times(points, self.base.inverse.T) if self.base else points
        return self._mixed(points / self.scale, 1 / (1 + self.stretches) - 1)

    def learnt(self, points: Floats, gradients: Floats, singles: Ints) -> MassMatrix:
        """`singles` are the coordinates of scalars and small factors, whose correlations matter most."""
        points, gradients = points - points.mean(axis=0), gradients - gradients.mean(axis=0)
        if base := self.base:
            points, gradients = base.times(points, base.inverse.T), base.times(gradients, base.root)
        with np.errstate(all="ignore"):
            scale = np.sqrt(points.std(axis=0) / gradients.std(axis=0))
        scale = np.where(np.isfinite(scale) & (scale > 0), scale, self.scale)
        points, gradients = points / scale, gradients * scale
        count, size = points.shape
        if count >= 1.5 * size:
            basis = np.eye(size)
        else:
            chosen = np.linspace(0, count - 1, min(count // 4, MAX_SPAN)).astype(int)
            leading = (np.arange(size)[:, None] == singles) * 1.0
            basis = np.linalg.qr(np.concatenate([leading, points[chosen].T, gradients[chosen].T], axis=1))[0]
        threshold = 1.0 if count >= 10 * size else 1.5 if count >= 4 * size else STANDS_OUT
        ridge = (1e-5 if count >= 1.5 * basis.shape[1] else 0.05) * np.eye(basis.shape[1])
        spread, stiffness = (part.T @ part / len(part) + ridge for part in (points @ basis, gradients @ basis))
        root, inverse_root = _power(stiffness, 0.5), _power(stiffness, -0.5)
        variances, axes = np.linalg.eigh(inverse_root @ _power(root @ spread @ root, 0.5) @ inverse_root)
        kept = (variances > 0) & ((variances >= threshold) | (variances <= 1 / threshold))
        return MassMatrix(scale, basis @ axes[:, kept], np.sqrt(variances[kept]) - 1, self.base)


def _power(matrix: Floats, exponent: float) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    powered: Floats = (vectors * np.maximum(values, 1e-12) ** exponent) @ vectors.T
    return powered
