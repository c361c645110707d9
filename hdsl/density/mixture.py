"""A mixture of multivariate t distributions, fitted to weighted points."""

import math
from dataclasses import dataclass

import numpy as np

from hdsl.arrays import Floats, Ints
from hdsl.density.tuning import DEGREES, WIDE_SHARE, WIDENING

LEAST_SHARE = 0.02  # so that a component that no point has reached is still tried
FAR = 1e5  # sds; a point that is further off pulls no harder


def root_of(covariance: Floats) -> Floats:
    """A Cholesky factor, also of a covariance that rounding has made singular."""
    sds = np.sqrt(np.diag(covariance))
    return np.asarray(sds[:, None] * np.linalg.cholesky(covariance / np.outer(sds, sds) + 1e-13 * np.eye(len(sds))))


@dataclass(frozen=True)
class Mixture:
    shares: Floats  # (component,)
    centres: Floats  # (component, size)
    roots: Floats  # (component, size, size): Cholesky factors of the scale matrices

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        components = np.searchsorted(np.cumsum(self.shares)[:-1], rng.random(count))
        stretch = np.sqrt(DEGREES / rng.chisquare(DEGREES, count)) * np.where(
            rng.random(count) < WIDE_SHARE, WIDENING, 1
        )
        noise = rng.standard_normal((count, self.centres.shape[1])) * stretch[:, None]
        candidates = self.centres[:, None] + noise @ self.roots.transpose(0, 2, 1)
        chosen: Floats = candidates[components, np.arange(count)]
        return chosen

    def _parts(self, columns: Floats) -> tuple[Floats, Floats]:
        """For each component and point: the squared distance, and the log of the share over the volume."""
        standard = np.linalg.inv(self.roots) @ (columns - self.centres[..., None])
        log_volumes = np.log(np.diagonal(self.roots, axis1=1, axis2=2)).sum(axis=1)
        return np.fmin(np.einsum("kdn,kdn->kn", standard, standard), 1e300), (np.log(self.shares) - log_volumes)[
            :, None
        ]

    def log_density(self, points: Floats) -> Floats:
        """Up to a constant that depends only on the number of unknowns."""
        size = points.shape[1]
        distances, heights = self._parts(np.ascontiguousarray(points.T))
        power = -(DEGREES + size) / 2
        usual = heights + power * np.log1p(distances / DEGREES) + math.log1p(-WIDE_SHARE)
        wide = heights + power * np.log1p(distances / (DEGREES * WIDENING**2)) + math.log(WIDE_SHARE / WIDENING**size)
        top = wide.max(axis=0)
        found: Floats = top + np.log((np.exp(usual - top) + np.exp(wide - top)).sum(axis=0))
        return found

    def split(self) -> Mixture:
        """Each component as two, along its longest axis."""
        centres, roots = [], []
        for centre, root in zip(self.centres, self.roots, strict=True):
            longest = np.linalg.svd(root)[2][0]
            axis = root @ longest
            centres += [centre - 0.6 * axis, centre + 0.6 * axis]
            roots += [root @ np.linalg.cholesky(np.eye(len(root)) - 0.36 * np.outer(longest, longest))] * 2
        return Mixture(np.repeat(self.shares / 2, 2), np.array(centres), np.array(roots))

    def belonging(self, points: Floats) -> tuple[Floats, Floats]:
        """For each component and point: the chance that it made the point, and the squared distance."""
        distances, heights = self._parts(np.ascontiguousarray(points.T))
        logs = heights - (DEGREES + points.shape[1]) / 2 * np.log1p(distances / DEGREES)
        chances = np.exp(logs - logs.max(axis=0))
        return chances / chances.sum(axis=0), distances

    def refitted(self, points: Floats, weights: Floats, rounds: int) -> Mixture:
        """Expectation-maximisation (Peel and McLachlan, 2000), held to the present fit where points are few."""
        size, mixture, whitening = points.shape[1], self, np.linalg.inv(self.roots)
        weights = weights * weights.sum() / (weights @ weights)  # so that they add up to their effective number
        # On each component's own axes, the scatter stays positive definite however unlike the scales are.
        standard = np.clip(whitening @ (points.T - self.centres[..., None]), -FAR, FAR)
        for _ in range(rounds):
            chances, distances = mixture.belonging(points)
            pull, mass = chances * weights * (DEGREES + size) / (DEGREES + distances), chances @ weights
            shifts = standard @ pull[..., None] / (pull.sum(axis=1) + 1)[:, None, None]
            offsets = standard - shifts
            scatter = (offsets * pull[:, None]) @ offsets.transpose(0, 2, 1) + (size + 1) * np.eye(size)
            roots = self.roots @ np.linalg.cholesky(scatter / (mass + size + 1)[:, None, None])
            shares = mass / mass.sum() + LEAST_SHARE
            mixture = Mixture(shares / shares.sum(), self.centres + (self.roots @ shifts)[..., 0], roots)
        return mixture

    def joined(self, centres: Floats, roots: Floats, share: float) -> Mixture:
        """With more components, each with about this share."""
        shares = np.concatenate([self.shares, np.full(len(centres), share)])
        return Mixture(
            shares / shares.sum(), np.concatenate([self.centres, centres]), np.concatenate([self.roots, roots])
        )

    def only(self, kept: Ints) -> Mixture:
        return Mixture(self.shares[kept] / self.shares[kept].sum(), self.centres[kept], self.roots[kept])
