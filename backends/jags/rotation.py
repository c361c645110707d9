"""Sample a few correlated unknowns along axes on which they are nearly independent.

Where JAGS has neither a conjugate nor a block sampler, it moves one element at a time on the scale as written, and
crawls along ridges and heavy tails. Any invertible linear map of unconstrained space leaves the posterior as it is.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from hdsl.arrays import Floats, Ints
from hdsl.density import Density, approximate
from hdsl.distributions import Law
from hdsl.distributions.continuous import FLAT
from hdsl.expr import Data, Expr, Var, substitute, sum_of
from hdsl.ir import Factor, Observation, Program, Unknown, shown, suffixed

from .blocks import in_block
from .graph import has_spelling

MOST_AXES = 16  # each costs an update that reads all that any of the unknowns touches
LEAST_CURVATURE = 1e-6  # along any direction, as a share of the curvature along one element


@dataclass(frozen=True)
class Sampled:
    """A program in the variables that JAGS will move."""

    program: Program
    starts: Mapping[str, Floats]  # for each unknown of `program`, shaped (chain, size)
    spreads: Mapping[str, Floats]  # rough posterior sds of the unknowns that are still as written
    values: Mapping[str, Expr]  # the unknowns that were replaced, in terms of those of `program`


def _chosen(program: Program) -> list[Unknown]:
    continuous = [unknown for unknown in program.unknowns if not unknown.var.discrete and unknown.size]
    if program.factors and program.size <= MOST_AXES:
        return continuous
    # Roots that only a slice sampler would take: what the zeros trick reads, and the coefficients of a regression.
    tricked: list[Observation | Factor] = [*program.factors]
    tricked += [rows for rows in program.observations if rows.censored or not has_spelling(rows.law)]
    in_tricks = {name for statement in tricked for name in statement.vars}
    in_rows = {name for rows in program.observations for name in rows.vars}
    chosen: list[Unknown] = []
    for unknown in sorted(continuous, key=lambda unknown: unknown.size):
        wanted = unknown.name in in_tricks or (unknown.name in in_rows and unknown.law.ends() == (None, None))
        fits = unknown.size + sum(other.size for other in chosen) <= MOST_AXES
        if wanted and fits and not unknown.vars and not in_block(program, unknown):
            chosen.append(unknown)
    return [unknown for unknown in continuous if unknown in chosen]


def _axes(density: Density, centre: Floats, scale: Floats, positions: Ints) -> Floats:
    """A lower triangular root of the covariance that the curvature implies, or just the scales if it implies none."""
    steps = np.zeros((len(positions), density.size))
    steps[np.arange(len(positions)), positions] = scale[positions]
    with np.errstate(all="ignore"):
        change = density.gradient(centre - steps) - density.gradient(centre + steps)
    curvature = change[:, positions] * scale[positions] / 2
    curvature = (curvature + curvature.T) / 2
    if not np.isfinite(curvature).all() or linalg.eigvalsh(curvature)[0] < LEAST_CURVATURE:
        return np.diag(scale[positions])
    return np.asarray(scale[positions, None] * linalg.cholesky(linalg.inv(curvature), lower=True))


def rotate(program: Program, chains: int, seed: int) -> Sampled:
    density, rng = Density(program), np.random.default_rng(seed)
    rough = approximate(density, rng)
    points = rough.points(density, chains, rng, spread=1.5)
    starts = density.constrain(points)
    chosen = _chosen(program)
    low, high = (density.constrain((rough.centre + sign * rough.scale)[None]) for sign in (-1, 1))
    spreads = {u.name: np.abs(high[u.name] - low[u.name]) / 2 for u in program.unknowns if u not in chosen}
    if not chosen:
        return Sampled(program, starts, spreads, {})
    positions = np.concatenate([np.arange(density.size)[density.slices[unknown.name]] for unknown in chosen])
    centre, axes = rough.centre[positions], _axes(density, rough.centre, rough.scale, positions)
    stems = [(unknown.name, element + 1) for unknown in chosen for element in range(unknown.size)]
    moves = [Var(suffixed(name, f"axis_{element}")) for name, element in stems]
    along = linalg.solve_triangular(axes, (points[:, positions] - centre).T, lower=True)
    starts |= {move.name: values[:, None] for move, values in zip(moves, along, strict=True)}

    priors = Density(Program(tuple(chosen)))
    free = {}
    for unknown, var in zip(chosen, priors.free, strict=True):
        part, shape = priors.slices[unknown.name], unknown.size if unknown.dim else ()
        loadings = zip(axes[part].T, moves, strict=True)
        terms = (Data("loading", row.reshape(shape), var.dim) * move for row, move in loadings if row.any())
        free[var.name] = Data("centre", centre[part].reshape(shape), var.dim) + sum_of(terms)
    values = {name: substitute(value, free) for name, value in priors.values.items()}
    prior = Factor(", ".join(shown(unknown.name) for unknown in chosen), substitute(priors.expr, free), None)
    others = (unknown for unknown in program.unknowns if unknown not in chosen)
    unknowns = (*(Unknown(move, Law(FLAT)) for move in moves), *others)
    rotated = replace(program, unknowns=unknowns, factors=(*program.factors, prior))
    return Sampled(rotated.substitute(values), starts, spreads, values)
