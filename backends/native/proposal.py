"""A mixture of multivariate t distributions, fitted to weighted points."""

import math
from dataclasses import dataclass

import numpy as np

from hdsl.arrays import Floats

DEGREES = 6.0
WIDE_SHARE = 0.12  # of the draws come from a copy of the mixture that is several times as wide
WIDENING = 3.5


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
        return np.einsum("kdn,kdn->kn", standard, standard), (np.log(self.shares) - log_volumes)[:, None]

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
            axis = root @ np.linalg.svd(root)[2][0]
            centres += [centre - 0.6 * axis, centre + 0.6 * axis]
            roots += [np.linalg.cholesky(root @ root.T - 0.36 * np.outer(axis, axis))] * 2
        return Mixture(np.repeat(self.shares / 2, 2), np.array(centres), np.array(roots))

    def refitted(self, points: Floats, weights: Floats, rounds: int) -> Mixture:
        """Expectation-maximisation, held back towards the present fit where few points speak."""
        columns, size, mixture = np.ascontiguousarray(points.T), points.shape[1], self
        weights = weights * weights.sum() / (weights @ weights)  # so that they add up to their effective number
        prior = self.roots @ self.roots.transpose(0, 2, 1)
        for _ in range(rounds):
            distances, heights = mixture._parts(columns)
            logs = heights - (DEGREES + size) / 2 * np.log1p(distances / DEGREES)
            belonging = np.exp(logs - logs.max(axis=0))
            belonging *= weights / belonging.sum(axis=0)
            pull, mass = belonging * (DEGREES + size) / (DEGREES + distances), belonging.sum(axis=1)
            centres = (pull @ points + self.centres) / (pull.sum(axis=1) + 1)[:, None]
            offsets = columns - centres[..., None]
            scatter = (offsets * pull[:, None]) @ offsets.transpose(0, 2, 1)
            roots = np.linalg.cholesky((scatter + (size + 1) * prior) / (mass + size + 1)[:, None, None])
            shares = mass / mass.sum() + 0.02
            mixture = Mixture(shares / shares.sum(), centres, roots)
        return mixture
