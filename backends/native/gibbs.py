"""Gibbs sampling for Normal linear models whose groupings cross, at a cost linear in the distinct pairs of levels.

Each grouping's effects are drawn jointly with all coefficients. The other unknowns are then drawn from a small
model that also rescales each effect as a whole, which interweaves the centred and non-centred forms.
"""

from collections.abc import Mapping

import numpy as np

from hdsl.arrays import Floats
from hdsl.codegen import Draws, Settings
from hdsl.density.normal_block import Residual
from hdsl.ir import Program

from .gram import Gram
from .scales import Scales
from .walkers import State, Walkers

WARMUP = 60
TUNED_AT = frozenset({0, 2, 6, 20})  # iterations of the warm-up
SCATTERED_AT = 2


class _Pieces:
    """Fixed arrays, ready to be summed with each walker's weights."""

    def __init__(self, pieces: Mapping[int, Floats], shape: tuple[int, ...]) -> None:
        self.numbers, self.shape = list(pieces), shape
        self.flat = np.array(list(pieces.values())).reshape(len(pieces), int(np.prod(shape)))

    def weighted(self, weights: Floats) -> Floats:
        return np.reshape(weights[:, self.numbers] @ self.flat, (-1, *self.shape))


class Gibbs(Walkers):
    efficiency = 0.58

    def __init__(self, program: Program, residuals: list[Residual], gram: Gram, settings: Settings) -> None:
        self.gram = gram
        sizes = [effect.size for effect in gram.effects]
        pairs = sum(piece.nnz for pieces in gram.crossings.values() for piece in pieces.values())
        super().__init__(settings, 300, 3000 + pairs + 15 * gram.width * sum(sizes))
        dims = dict.fromkeys(effect.dim for effect in gram.effects)
        self.groupings = [[u for u, effect in enumerate(gram.effects) if effect.dim is dim] for dim in dims] or [[]]
        self.corner = _Pieces(dict(enumerate(gram.corner)), gram.corner.shape[1:])
        self.edges = [_Pieces(pieces, (gram.width, size)) for pieces, size in zip(gram.edges, sizes, strict=True)]
        self.diagonals = {
            (u, v): _Pieces(gram.diagonals.get((u, v), {}), (sizes[u],))
            for group in self.groupings
            for u in group
            for v in group
        }
        self.scales = Scales(program, residuals, gram, self.count, self.rng)
        self.effects = [np.zeros((self.count, size)) for size in sizes]
        self.coefficients = np.ones((self.count, gram.width))
        length = max(WARMUP if settings.warmup is None else settings.warmup, max(TUNED_AT) + 1)
        for iteration in range(length):
            self._sweep(tune=iteration in TUNED_AT)
            if iteration == SCATTERED_AT:
                self.scales.scatter()
            settings.progress("warming up", (iteration + 1) / length)

    def _sweep(self, *, tune: bool = False) -> None:
        weights, count = self.scales.weights(), len(self.effects)
        # For each weight, the products of the effects and the coefficients, which is all that the scales need.
        sums = np.zeros((self.count, weights.shape[1], count + 1, count + 1))
        corner, edges = self.corner.weighted(weights), [edge.weighted(weights) for edge in self.edges]
        for group in self.groupings:
            self._draw_grouping(group, weights, corner, edges, sums)
        g = self.coefficients
        sums[:, :, -1, -1] = (g[:, :, None] * g[:, None]).reshape(self.count, -1) @ self.corner.flat.T
        for u, edge in enumerate(self.edges):
            reach = (self.effects[u] @ edge.flat.reshape(-1, edge.shape[1]).T).reshape(self.count, -1, self.gram.width)
            sums[:, edge.numbers, u, -1] = 2 * (reach @ g[:, :, None])[..., 0]
        for (u, v), diagonal in self.diagonals.items():
            sums[:, diagonal.numbers, u, v] = (self.effects[u] * self.effects[v]) @ diagonal.flat.T
        for effect, stretch in zip(self.effects, self.scales.update(sums, tune=tune).T, strict=True):
            effect *= stretch[:, None]

    def _draw_grouping(
        self, group: list[int], weights: Floats, corner: Floats, edges: list[Floats], sums: Floats
    ) -> None:
        """Eliminate the grouping's effects level by level, draw the coefficients, and substitute back."""
        others = [v for v in range(len(self.effects)) if v not in group]
        corner, rows = corner.copy(), {u: edges[u].copy() for u in group}
        pulls = []
        for v in others:
            corner[:, :, -1] += (edges[v] @ self.effects[v][:, :, None])[..., 0]
            for u in group:
                for number, matrix in self.gram.crossings.get((u, v), {}).items():
                    pulls.append((u, v, number, (matrix @ np.ascontiguousarray(self.effects[v].T)).T))
                    rows[u][:, -1] += weights[:, [number]] * pulls[-1][-1]
        block = {(u, v): self.diagonals[u, v].weighted(weights) for u in group for v in group if u <= v}
        for u in group:
            share = rows[u] / block[u, u][:, None]
            corner -= share @ rows[u].transpose(0, 2, 1)
            for v in (v for v in group if v > u):
                rows[v] -= block[u, v][:, None] * share
                for w in (w for w in group if w >= v):
                    block[v, w] -= block[u, v] * block[u, w] / block[u, u]
        if self.gram.width > 1:
            precision = corner[:, :-1, :-1]
            noise = np.linalg.cholesky(precision) @ self.rng.standard_normal((self.count, self.gram.width - 1, 1))
            self.coefficients[:, :-1] = np.linalg.solve(precision, noise - corner[:, :-1, -1:])[..., 0]
        for u in reversed(group):
            pull = (self.coefficients[:, None] @ rows[u])[:, 0]
            for v in (v for v in group if v > u):
                pull += block[u, v] * self.effects[v]
            self.effects[u] = (np.sqrt(block[u, u]) * self.rng.standard_normal(pull.shape) - pull) / block[u, u]
        for u, v, number, product in pulls:  # the later grouping's turn leaves the up-to-date value
            sums[:, number, u, v] = 2 * np.einsum("ij,ij->i", self.effects[u], product)
            sums[:, :, v, u] = 0

    def advance(self) -> State:
        self._sweep()
        parts = [*self.effects, *self.coefficients.T[:-1, :, None]]
        unknowns = zip([*self.gram.effects, *self.gram.coefficients], parts, self.gram.origins, strict=True)
        return {unknown.name: part + origin for unknown, part, origin in unknowns} | {"`scales": self.scales.points}

    def draw(self, count: int) -> Draws:
        values = self.chains(count)
        scales = self.scales.density.constrain(values.pop("`scales"))
        return Draws(scales | values, method="Gibbs sampling by whole groupings", walker_length=self.length)
