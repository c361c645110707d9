"""A Normal linear model as sums of products of its design, so that no later step passes over the rows.

The log density of the effects x and coefficients g (whose last element is 1) is -1/2 of a quadratic form. Its
matrix is a sum of fixed pieces, each times a weight that depends only on the other unknowns.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse

from hdsl.arrays import Floats, Ints
from hdsl.density.normal_block import Residual
from hdsl.distributions.maths import log
from hdsl.expr import ONE, Expr, Take, evaluate, sum_of, total
from hdsl.expr.linear import factorise, variable_of
from hdsl.ir import Unknown


@dataclass
class _Design:
    """The part of a statement that one multiplier scales, with each row divided by its known sd."""

    columns: Floats  # (coefficient, row)
    effects: dict[int, tuple[Ints, Floats]] = field(default_factory=dict)  # each row's level, and its factor


class Gram:
    def __init__(self, block: list[Unknown], residuals: list[Residual]) -> None:
        self.effects = [unknown for unknown in block if unknown.dim]
        self.coefficients = [unknown for unknown in block if not unknown.dim]
        self.width = len(self.coefficients) + 1
        designs = [self._designs(residual) for residual in residuals]
        self.origins = self._centre(residuals, designs)
        scales = [factorise(residual.sd)[0] for residual in residuals]
        self.normaliser = sum_of(
            total(r.statement.law.walls() - 0.5 * log(scale**2), r.statement.dim)
            for r, scale in zip(residuals, scales, strict=True)
        )
        pairs = [
            (a, b, scale)
            for parts, scale in zip(designs, scales, strict=True)
            for a, b in product(parts.items(), repeat=2)
        ]
        self.weights: list[Expr] = [a[0] * b[0] / scale**2 for a, b, scale in pairs]
        self.corner = np.array([a[1].columns @ b[1].columns.T for a, b, _ in pairs])
        # For each effect or pair of effects: the pieces that are not zero, by the number of their weight.
        self.edges: list[dict[int, Floats]] = [{} for _ in self.effects]
        self.diagonals: dict[tuple[int, int], dict[int, Floats]] = defaultdict(dict)
        self.crossings: dict[tuple[int, int], dict[int, Any]] = defaultdict(dict)
        for number, ((_, a), (_, b), _) in enumerate(pairs):
            for u, (levels, factors) in a.effects.items():
                size = self.effects[u].size
                self.edges[u][number] = np.array([np.bincount(levels, factors * column, size) for column in b.columns])
                for v, (other_levels, other_factors) in b.effects.items():
                    if self.effects[u].dim is self.effects[v].dim:
                        self.diagonals[u, v][number] = np.bincount(levels, factors * other_factors, size).astype(float)
                    else:
                        entries = (factors * other_factors, (levels, other_levels))
                        self.crossings[u, v][number] = sparse.csr_array(entries, (size, self.effects[v].size))

    def _designs(self, residual: Residual) -> dict[Expr, _Design]:
        rows = residual.statement.dim.size if residual.statement.dim else 1
        effects = {unknown.var: position for position, unknown in enumerate(self.effects)}
        coefficients: dict[Expr, int] = {unknown.var: position for position, unknown in enumerate(self.coefficients)}
        designs: dict[Expr, _Design] = defaultdict(lambda: _Design(np.zeros((self.width, rows))))
        for atom, coefficient in residual.form.items():
            (multiplier, known), variable = factorise(coefficient), variable_of(atom)
            factors = np.broadcast_to(evaluate(known / factorise(residual.sd)[1]), rows)
            if variable in effects:
                levels = atom.index.values if isinstance(atom, Take) else np.arange(rows)
                designs[multiplier].effects[effects[variable]] = levels, factors
            elif atom in coefficients:
                designs[multiplier].columns[coefficients[atom]] += factors
            else:
                designs[multiplier * atom].columns[-1] += factors
        return dict(designs)

    def _centre(self, residuals: list[Residual], designs: list[dict[Expr, _Design]]) -> Floats:
        """Measure each effect and coefficient from a rough constant, so that data near 1e9 keep their digits."""

        def constants(design: _Design) -> Floats:
            """How the rows change when a whole effect or a coefficient rises by 1."""
            by_effect = np.zeros((len(self.effects), design.columns.shape[1]))
            for position, (_, factors) in design.effects.items():
                by_effect[position] = factors
            return np.concatenate([by_effect, design.columns[:-1]])

        shaping = [
            (r, parts[ONE]) for r, parts in zip(residuals, designs, strict=True) if r.statement.dim and ONE in parts
        ]
        size = len(self.effects) + self.width - 1
        slopes = np.concatenate([np.empty((size, 0)), *(constants(design) for _, design in shaping)], axis=1)
        offsets = np.concatenate([np.empty(0), *(design.columns[-1] for _, design in shaping)])
        origins: Floats = np.linalg.lstsq(slopes.T, -offsets)[0]
        for design in (design for parts in designs for design in parts.values()):
            design.columns[-1] += origins @ constants(design)
        return origins
