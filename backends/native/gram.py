"""The cross-products Z'Z of a Normal linear model's design, so that no later step passes over the rows.

Stack the effects u, the coefficients b and a final 1 as x. Up to `normaliser`, the log density is -x'Mx / 2, where M
is the posterior precision bordered by the response: Henderson's mixed model equations. M is a sum of fixed pieces,
each times a weight that holds only hyperparameters.
"""

from collections import defaultdict
from collections.abc import Mapping
from itertools import product

import numpy as np
from scipy import sparse

from hdsl.arrays import Bools, Floats, Sparse
from hdsl.density.latent import Design, LatentGaussian
from hdsl.distributions.maths import log
from hdsl.expr import ONE, Expr, sum_of, total
from hdsl.expr.linear import factorise

CENTRING_ROWS = 50_000  # of a line; any origin is valid, so these need only find a good one

type Pair = tuple[int, int]  # two effects, by position


class Pieces:
    """One dense block of M: the pieces that are not zero there, by the number of their weight."""

    def __init__(self, pieces: Mapping[int, Floats], shape: tuple[int, ...]) -> None:
        self.numbers, self.shape = list(pieces), shape
        self.flat = np.array(list(pieces.values())).reshape(len(pieces), int(np.prod(shape)))

    def weighted(self, weights: Floats) -> Floats:
        """The block for each walker."""
        own = weights.reshape(-1, weights.shape[-1])[:, self.numbers]
        return np.reshape(own @ self.flat, (*weights.shape[:-1], *self.shape))

    def times(self, vectors: Floats) -> Floats:
        """Each piece times each walker's vector."""
        return np.reshape(vectors @ self.flat.reshape(-1, self.shape[1]).T, (len(vectors), -1, self.shape[0]))


class Gram:
    """M by blocks.

    `corner` is coefficients by coefficients, and `edges` are coefficients by an effect; the final 1 counts as a
    coefficient, and so does each element of a dense effect. Two effects of one grouping meet in
    `diagonals`, and two of different groupings in `crossings`, by columns, which multiply several vectors sooner.
    """

    def __init__(self, latent: LatentGaussian) -> None:
        effects = self.effects = [effect for effect in latent.effects if effect not in latent.dense]
        self.coefficients = [*latent.dense, *latent.coefficients]
        self.owners = np.repeat(np.arange(len(self.coefficients)), [unknown.size for unknown in self.coefficients])
        self.width = len(self.owners) + 1
        # The vectors whose spread is unknown, which are rescaled as whole effects are.
        self.shrunk = [at for at, unknown in enumerate(latent.dense) if unknown.law.args[1].vars]
        lines = [(r, *factorise(r.sd)) for r in latent.residuals]  # each sd as an unknown scale times a known part
        designs = [latent.designs(r.form, r.statement.dim, known, latent.dense) for r, _, known in lines]
        self.normaliser = sum_of(
            total(r.statement.law.walls() - 0.5 * log(scale**2), r.statement.dim) for r, scale, _ in lines
        )
        self.origins = _centre(latent, designs, len(effects), ~np.isin(self.owners, self.shrunk))
        self.weights: list[Expr] = []
        corner: dict[int, Floats] = {}
        edges: dict[int, dict[int, Floats]] = defaultdict(dict)
        diagonals: dict[Pair, dict[int, Floats]] = defaultdict(dict)
        self.crossings: dict[Pair, dict[int, Sparse]] = defaultdict(dict)
        for parts, (_, scale, _) in zip(designs, lines, strict=True):
            for (left_weight, left), (right_weight, right) in product(parts.items(), repeat=2):
                number = len(self.weights)
                self.weights.append(left_weight * right_weight / scale**2)
                corner[number] = left.columns @ right.columns.T
                for u, block in left.blocks.items():
                    edges[u][number] = right.columns @ block
                    for v, other in right.blocks.items():
                        # A linear model's blocks have one entry in each row, which is at that row's level.
                        entries, sizes = block.data * other.data, (effects[u].size, effects[v].size)
                        if effects[u].dim is effects[v].dim:
                            diagonals[u, v][number] = np.bincount(block.indices, entries, sizes[0]).astype(float)
                        else:
                            crossing = sparse.csc_array((entries, (block.indices, other.indices)), sizes)
                            self.crossings[u, v][number] = crossing
        dims = dict.fromkeys(effect.dim for effect in effects)
        self.groupings = [[u for u, effect in enumerate(effects) if effect.dim is dim] for dim in dims] or [[]]
        self.corner = Pieces(corner, (self.width, self.width))
        self.edges = [Pieces(edges[u], (self.width, effect.size)) for u, effect in enumerate(effects)]
        pairs = (pair for grouping in self.groupings for pair in product(grouping, repeat=2))
        self.diagonals = {(u, v): Pieces(diagonals[u, v], (effects[u].size,)) for u, v in pairs}


def _centre(latent: LatentGaussian, designs: list[dict[Expr, Design]], effects: int, movable: Bools) -> Floats:
    """Move each effect's and coefficient's origin to a least-squares constant, so data near 1e9 keep their digits."""

    def slopes(design: Design, rows: slice) -> Floats:
        """How some rows change when a whole effect or a movable coefficient rises by 1."""
        columns = design.columns[:-1, rows]
        by_effect = np.zeros((effects, columns.shape[1]))
        for position, block in design.blocks.items():
            by_effect[position] = (block @ np.ones(block.shape[1]))[rows]
        return np.concatenate([by_effect, columns * movable[:, None]])

    pairs = zip(latent.residuals, designs, strict=True)
    fixed = [parts[ONE] for residual, parts in pairs if residual.statement.dim and ONE in parts]
    some = [(design, slice(None, None, 1 + design.columns.shape[1] // CENTRING_ROWS)) for design in fixed]
    matrix = np.concatenate([np.empty((effects + len(movable), 0)), *(slopes(*part) for part in some)], axis=1)
    offsets = np.concatenate([np.empty(0), *(design.columns[-1, rows] for design, rows in some)])
    origins: Floats = np.linalg.lstsq(matrix.T, -offsets)[0]
    for design in (design for parts in designs for design in parts.values()):
        design.columns[-1] += origins[effects:] @ design.columns[:-1]
        for position, block in design.blocks.items():
            design.columns[-1] += block @ np.full(block.shape[1], origins[position])
    return origins
