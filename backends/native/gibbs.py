"""Collapsed Gibbs sampling for Normal linear models whose groupings cross.

A sweep draws each grouping's effects jointly with all the coefficients, at a cost linear in the distinct pairs of
levels (Papaspiliopoulos, Roberts and Zanella, 2020). It then draws the hyperparameters jointly with a rescaling of
each whole effect. That is a generalised Gibbs move on the scale group (Liu and Sabatti, 2000), and has the effect of
interweaving the centred and non-centred forms (Yu and Meng, 2011): it mixes whether a level has much data or little.

A few levels that other effects could stand in for, such as the departments of lecturers, are pinned in both forms. They
count as coefficients, and their scale is also drawn with them and a whole grouping integrated out.
"""

from collections.abc import Iterator

import numpy as np

from hdsl.arrays import Floats
from hdsl.codegen import Draws, Settings
from hdsl.density import Density
from hdsl.density.approximation import feasible_points
from hdsl.density.latent import LatentGaussian
from hdsl.density.newton import climb
from hdsl.expr import Tape, substitute
from hdsl.expr.stabilise import stabilise

from .gram import Gram, Pieces
from .walkers import State, Walkers

WARMUP = 60  # sweeps; few are needed, since the effects are drawn exactly and the hyperparameters start at a mode
ADAPTED_AT = frozenset({0, 2, 6, 20})  # sweeps of the warm-up, ever further apart as the effects settle
DISPERSED_AT = 2  # early, so that the rest of the warm-up can forget it
GRID = 12  # points on a line, about one sd apart, so that one draw can cross the whole conditional
MAX_SD = 0.7  # of a log rescaling; near a scale of 0 the curvature at the mode would suggest far more
SHORT_GRID, SPACINGS = 5, (0.25, 1.8)  # where each point costs a factorisation; on the log scale
MOST_INTEGRATED = 48  # coefficients, beyond which those factorisations would cost more than the sweep
FAR = 50  # a gain in log density which shows that the walkers have not yet reached the posterior


class Gibbs(Walkers):
    efficiency = 0.58

    def __init__(self, latent: LatentGaussian, gram: Gram, settings: Settings) -> None:
        self.gram = gram
        sizes = [effect.size for effect in gram.effects]
        pairs = sum(piece.nnz for pieces in gram.crossings.values() for piece in pieces.values())
        super().__init__(settings, 700, 3000 + pairs + 15 * gram.width * (sum(sizes) + gram.width))
        # Which coefficients each rescaling moves; the last row has those that none does.
        moved = np.equal.outer(gram.shrunk, np.append(gram.owners, -1))
        self.parts = np.vstack([moved, ~moved.any(axis=0)])
        self.hyperparameters = _Hyperparameters(latent, gram, self.count, self.rng)
        self.effects = [np.zeros((self.count, size)) for size in sizes]
        self.coefficients = np.ones((self.count, gram.width))
        # Each effect times its edge's pieces, shaped (walker, piece, coefficient).
        self.projections = [np.zeros((self.count, len(edge.numbers), gram.width)) for edge in gram.edges]
        length = max(WARMUP if settings.warmup is None else settings.warmup, max(ADAPTED_AT) + 1)
        for iteration in range(length):
            self._sweep(adapt=iteration in ADAPTED_AT)
            if iteration == DISPERSED_AT:
                self.hyperparameters.disperse()
            settings.progress("warming up", (iteration + 1) / length)

    def _sweep(self, *, adapt: bool = False) -> None:
        gram, weights, count = self.gram, self.hyperparameters.weights(), len(self.effects)
        # The hyperparameters' sufficient statistics: x'Mx for each walker, split by weight and by pair of effects.
        # The parts of the coefficients take the last places.
        forms = np.zeros((self.count, weights.shape[1], count + len(self.parts), count + len(self.parts)))
        for grouping in gram.groupings:
            self._draw_grouping(grouping, weights, forms)
        b = self.coefficients[:, None] * self.parts
        halves = (b.reshape(-1, gram.width) @ gram.corner.flat.reshape(-1, gram.width).T).reshape(
            self.count, -1, gram.width
        )
        forms[:, :, count:, count:] = (halves @ b.mT).reshape(*b.shape[:2], -1, len(self.parts)).swapaxes(1, 2)
        for u, edge in enumerate(gram.edges):
            forms[:, edge.numbers, u, count:] = 2 * (self.projections[u] @ b.mT)
        for (u, v), diagonal in gram.diagonals.items():
            forms[:, diagonal.numbers, u, v] = (self.effects[u] * self.effects[v]) @ diagonal.flat.T
        if adapt:
            self.hyperparameters.adapt(forms)
        factors = self.hyperparameters.draw(forms)
        for effect, projection, factor in zip(self.effects, self.projections, factors.T, strict=False):
            effect *= factor[:, None]
            projection *= factor[:, None, None]
        if gram.shrunk:
            self.coefficients *= factors[:, count:] @ self.parts[:-1] + self.parts[-1]

    def _draw_grouping(self, grouping: list[int], weights: Floats, forms: Floats) -> None:
        """Draw the coefficients with the grouping's effects integrated out, and then the effects given them."""
        edges, hyperparameters = self.gram.edges, self.hyperparameters
        corner = self.gram.corner.weighted(np.where(hyperparameters.inner_weights, 0, weights))
        rows = {u: edges[u].weighted(weights) for u in grouping}
        # The other groupings are held fixed, so they join the offset.
        crossed = []
        for v in (v for v in range(len(self.effects)) if v not in grouping):
            corner[:, :, -1] += (weights[:, None, edges[v].numbers] @ self.projections[v])[:, 0]
            for u in grouping:
                for number, matrix in self.gram.crossings.get((u, v), {}).items():
                    product = (matrix @ np.ascontiguousarray(self.effects[v].T)).T
                    rows[u][:, -1] += weights[:, [number]] * product
                    crossed.append((u, v, number, product))
        # Gaussian elimination, at all levels at once, leaves the coefficients' Schur complement in the corner.
        block = {(u, v): self.gram.diagonals[u, v].weighted(weights) for u in grouping for v in grouping if u <= v}
        for u in grouping:
            multiplier = rows[u] * (1 / block[u, u][:, None])
            corner -= multiplier @ rows[u].transpose(0, 2, 1)
            for v in (v for v in grouping if v > u):
                rows[v] -= block[u, v][:, None] * multiplier
                for w in (w for w in grouping if w >= v):
                    block[v, w] -= block[u, v] * block[u, w] / block[u, u]
        if hyperparameters.inner_axes:
            corner = hyperparameters.draw_inner(corner, self.gram.corner)
        if self.gram.width > 1:
            precision = corner[:, :-1, :-1]
            noise = np.linalg.cholesky(precision) @ self.rng.standard_normal((self.count, self.gram.width - 1, 1))
            self.coefficients[:, :-1] = np.linalg.solve(precision, noise - corner[:, :-1, -1:])[..., 0]
        for u in reversed(grouping):  # back substitution
            linear = (self.coefficients[:, None] @ rows[u])[:, 0]
            for v in (v for v in grouping if v > u):
                linear += block[u, v] * self.effects[v]
            self.effects[u] = (np.sqrt(block[u, u]) * self.rng.standard_normal(linear.shape) - linear) / block[u, u]
            self.projections[u] = edges[u].times(self.effects[u])
        for u, v, number, product in crossed:  # the later grouping's turn leaves the up-to-date value
            forms[:, number, u, v] = 2 * np.einsum("ij,ij->i", self.effects[u], product)
            forms[:, :, v, u] = 0

    def advance(self) -> State:
        self._sweep()
        gram = self.gram
        coefficients = self.coefficients[:, :-1] + gram.origins[len(self.effects) :]
        found = {
            u.name: part + origin for u, part, origin in zip(gram.effects, self.effects, gram.origins, strict=False)
        }
        found |= {unknown.name: coefficients[:, gram.owners == at] for at, unknown in enumerate(gram.coefficients)}
        return found | {"`": self.hyperparameters.points}

    def draw(self, count: int) -> Draws:
        values = self.chains(count)
        hyperparameters = self.hyperparameters.density.constrain(values.pop("`"))
        return Draws(hyperparameters | values, method="Gibbs sampling by whole groupings", walker_length=self.length)


class _Hyperparameters:
    """The step for all unknowns outside the field, and for a factor s that rescales each whole effect.

    Given the quadratic forms, their density costs nothing to evaluate. An effect with J levels adds J log s, the
    Jacobian that makes the rescaling a valid move. A state is the unconstrained unknowns and then each log s.
    """

    def __init__(self, latent: LatentGaussian, gram: Gram, walkers: int, rng: np.random.Generator) -> None:
        self.density, self.rng = Density(latent.others()), rng
        exprs = (gram.normaliser, *gram.weights)
        normaliser, *weights = stabilise(substitute(expr, self.density.values) for expr in exprs)
        self._tape = Tape([self.density.expr + normaliser, *weights])
        self.levels = np.array([u.size for u in (*gram.effects, *(gram.coefficients[at] for at in gram.shrunk))], float)
        self.points = np.repeat(feasible_points(self.density, 1, np.random.default_rng(0)), walkers, axis=0)
        self.directions = 0.1 * np.eye(self.density.size + len(self.levels))  # each about one conditional sd long
        # The inner scales are those of shrunk coefficients that no effect's block reads. The inner weights hold them.
        scales = {free.name for free in self.density.free if latent.outer and gram.width <= MOST_INTEGRATED}
        scales &= {name for weight in weights for name in weight.vars}
        scales -= {name for edge in gram.edges for number in edge.numbers for name in weights[number].vars}
        is_logged = np.isfinite(self.density.strides)
        self.inner_axes = [at for at, free in enumerate(self.density.free) if free.name in scales and is_logged[at]]
        self.inner_weights = np.array([not scales.isdisjoint(weight.vars) for weight in weights]) & bool(
            self.inner_axes
        )

    def _parts(self, points: Floats) -> Floats:
        """The log density outside the quadratic form, and then the form's weights, along the last axis."""
        outputs = self._tape(self.density.inputs(points))
        parts = np.empty((*points.shape[:-1], len(outputs)))
        for position, output in enumerate(outputs):
            parts[..., position : position + 1] = output
        return parts

    def weights(self) -> Floats:
        return self._parts(self.points)[:, 1:]

    def _unscaled(self, points: Floats) -> Floats:
        return np.concatenate([points, np.zeros((len(points), len(self.levels)))], axis=1)

    def _log_density(self, states: Floats, forms: Floats) -> Floats:
        """States are (walker, point, coordinate)."""
        size = self.density.size
        parts, factors = self._parts(states[..., :size]), np.ones((*states.shape[:2], len(self.levels) + 1))
        with np.errstate(all="ignore"):
            factors[..., :-1] = np.exp(states[..., size:])
            form = (parts[..., 1:] @ forms.reshape(*forms.shape[:2], -1)).reshape(*factors.shape, -1)
            squares = np.einsum("wpi,wpij,wpj->wp", factors, form, factors)
            found = parts[..., 0] + states[..., size:] @ self.levels - 0.5 * squares
        return np.where(np.isfinite(found), found, -np.inf)

    def draw(self, forms: Floats) -> Floats:
        """Move along each direction in turn, by Gibbs sampling on a random grid, and return each effect's factor."""
        states = self._unscaled(self.points)
        walkers = np.arange(len(states))
        for steps, noise in self._grids(self.directions, GRID, (0.6, 1.3)):
            grid = states[:, None] + steps
            states = grid[walkers, (self._log_density(grid, forms) + noise).argmax(axis=1)]
        self.points = states[:, : self.density.size]
        return np.exp(states[:, self.density.size :])

    def draw_inner(self, rest: Floats, pieces: Pieces) -> Floats:
        """Draw the inner scales with the coefficients integrated out, and add their pieces to the rest of the corner.

        Only the last column of a corner holds all of the offset.
        """
        rest[:, -1], walkers = rest[:, :, -1], np.arange(len(rest))
        for steps, noise in self._grids(np.eye(self.density.size)[self.inner_axes], SHORT_GRID, SPACINGS):
            grid = self.points[:, None] + steps
            parts = self._parts(grid)
            with np.errstate(all="ignore"):
                corners = pieces.weighted(np.where(self.inner_weights, parts[..., 1:], 0)) + rest[:, None]
                (sign, whole), (_, inner) = np.linalg.slogdet(corners), np.linalg.slogdet(corners[..., :-1, :-1])
                # The ratio of the determinants is what is left of the quadratic form.
                heights = parts[..., 0] - 0.5 * (inner + sign * np.exp(whole - inner))
            chosen = (np.where(np.isfinite(heights), heights, -np.inf) + noise).argmax(axis=1)
            self.points, corner = grid[walkers, chosen], corners[walkers, chosen]
        return np.asarray(corner)

    def _grids(self, directions: Floats, size: int, spacings: tuple[float, float]) -> Iterator[tuple[Floats, Floats]]:
        """For each direction: steps shaped (walker, point, coordinate), and Gumbel noise with which to choose one.

        The present point takes a random place on the grid, so choosing by density keeps detailed balance.
        """
        shape = (len(directions), len(self.points), 1)
        offsets = (np.arange(size) - self.rng.integers(size, size=shape)) * self.rng.uniform(*spacings, shape)
        noise = self.rng.gumbel(size=(*shape[:2], size))
        return zip(offsets[..., None] * directions[:, None, None], noise, strict=True)

    def adapt(self, forms: Floats) -> None:
        """Jump to the first walker's conditional mode if it is far, and take its principal axes as the directions."""
        size, first = self.density.size, self.points[:1]

        def joint(states: Floats) -> Floats:
            return np.asarray(self._log_density(states[None], forms[:1])[0])

        def unscaled(points: Floats) -> Floats:
            return joint(self._unscaled(points))

        for mode, _, height in climb(unscaled, first, self.density.strides) if size else ():
            if height > unscaled(self.points[:1])[0] + FAR:
                self.points = np.repeat(mode[None], len(self.points), axis=0)
        for _, covariance, _ in climb(joint, self._unscaled(self.points[:1])) if len(self.directions) else ():
            variances, axes = np.linalg.eigh(covariance)
            rescales = np.abs(axes[size:]).max(axis=0, initial=0) > 0.1
            self.directions = (axes * np.minimum(np.sqrt(variances), np.where(rescales, MAX_SD, np.inf))).T

    def disperse(self) -> None:
        """Start the walkers some 3 sds apart, so that R-hat can tell if they stay so."""
        steps = 3 * self.rng.standard_normal((len(self.points), len(self.directions)))
        moved = self.points + steps @ self.directions[:, : self.density.size]
        self.points = np.where(np.isfinite(self._parts(moved)).all(axis=1, keepdims=True), moved, self.points)
