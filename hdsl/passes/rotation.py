"""For a Gibbs engine: sample a few correlated unknowns along axes on which they are nearly independent.

Where it has neither a conjugate nor a block update, it moves one element at a time on the scale as written, and crawls
along ridges and heavy tails. So on unconstrained space let u = centre + L z, where L L' is a rough posterior
covariance, and sample z. Any invertible L gives the same posterior.
"""

from dataclasses import replace

import numpy as np
from scipy import linalg

from hdsl.arrays import Floats, Ints
from hdsl.density import Density, survey
from hdsl.distributions import Law
from hdsl.distributions.continuous import FLAT
from hdsl.expr import ZERO, Data, Expr, Var, call, substitute, sum_of, total
from hdsl.ir import Assign, Capabilities, Factor, Gibbs, Observation, Plan, Program, Unknown, shown, suffixed

MOST_AXES = 16  # each costs an update that reads all that any of the unknowns touches
LEAST_CURVATURE = 1e-6  # along any direction, as a share of the curvature along one element


def _is_carried(unknown: Unknown) -> bool:
    """Whether it is a count with no top, which would tie down the unknowns in its law unless it moved with them."""
    law = unknown.law
    return bool(unknown.size and law.family.discrete and law.plain and law.vars and law.ends() == (ZERO, None))


def _chosen(program: Program, gibbs: Gibbs) -> list[Unknown]:
    continuous = [unknown for unknown in program.unknowns if not unknown.var.discrete and unknown.size]
    unspelled = gibbs.unspelled(program)
    if program.size <= MOST_AXES and not all(isinstance(line, Observation) for line in unspelled):
        return [unknown for unknown in program.unknowns if unknown in continuous or _is_carried(unknown)]
    # Roots that only a slice sampler would take: what a bare log density reads, and the coefficients of a regression.
    sliced, blocked = {name for line in unspelled for name in line.vars}, gibbs.in_blocks(program)
    in_rows = {name for rows in program.observations for name in rows.vars}
    chosen: list[Unknown] = []
    for unknown in sorted(continuous, key=lambda unknown: unknown.size):
        wanted = unknown.name in sliced or (unknown.name in in_rows and unknown.law.ends() == (None, None))
        wanted = unknown in unspelled or (wanted and not unknown.vars and unknown.name not in blocked)
        if wanted and unknown.size + sum(other.size for other in chosen) <= MOST_AXES:
            chosen.append(unknown)
    return [unknown for unknown in continuous if unknown in chosen]


def _axes(density: Density, centre: Floats, scale: Floats, positions: Ints) -> Floats:
    """A lower triangular root of the covariance that the curvature implies, or just the scales if it implies none."""
    steps = np.zeros((len(positions), density.size))
    steps[np.arange(len(positions)), positions] = scale[positions]
    change = density.gradient(centre - steps) - density.gradient(centre + steps)
    curvature = change[:, positions] * scale[positions] / 2
    curvature = (curvature + curvature.T) / 2
    if not np.isfinite(curvature).all() or linalg.eigvalsh(curvature)[0] < LEAST_CURVATURE:
        return np.diag(scale[positions])
    return np.asarray(scale[positions, None] * linalg.cholesky(linalg.inv(curvature), lower=True))


def rotate(program: Program, capabilities: Capabilities) -> Plan:
    if not (chosen := capabilities.gibbs and _chosen(program, capabilities.gibbs)):
        return Plan(program)
    found, title = survey(program), ", ".join(shown(unknown.name) for unknown in chosen)
    density, mode = found.density, found.modes[0]
    positions = density.positions(unknown.name for unknown in chosen)
    axes = _axes(density, mode.centre, mode.scale, positions)
    moves = [Var(suffixed(unknown.name, f"axis_{at + 1}")) for unknown in chosen for at in range(unknown.size)]
    values: dict[str, Expr] = {}
    log_jacobian: Expr = Data("log_volume", np.log(axes.diagonal()).sum(), None)
    for unknown in chosen:
        own, dim = np.isin(positions, density.positions([unknown.name])), unknown.dim
        centre, *loadings = (row if dim else row[0] for row in (mode.centre[positions][own], *axes[own].T))
        # Scalar moves keep the zeros of L out of the program, so that a later axis updates fewer unknowns.
        terms = (Data("loading", row, dim) * move for row, move in zip(loadings, moves, strict=True) if row.any())
        value, stretch = unknown.domain.constrain(Data("centre", centre, dim) + sum_of(terms))
        # Below 0 the Jacobian leaves no density, but an engine must still be able to compute the rest.
        value = call("max", value, 0) if unknown.var.discrete else value
        values[unknown.name], log_jacobian = substitute(value, values), log_jacobian + total(stretch, dim)
    prior = Factor(title, Program(tuple(chosen)).log_density() + log_jacobian, None)
    unknowns = (*(Unknown(move, Law(FLAT)) for move in moves), *(u for u in program.unknowns if u not in chosen))
    rotated = replace(program, unknowns=unknowns, factors=(*program.factors, prior)).substitute(values)
    rotated.memo["start"] = density.constrain(mode.centre[None]) | {move.name: np.zeros((1, 1)) for move in moves}
    return Plan(
        rotated,
        tuple(Assign(unknown.var, values[unknown.name]) for unknown in chosen),
        (f"sampled {title} along axes on which the posterior is nearly independent and of unit spread",),
        log_jacobian=(Factor(title, log_jacobian, None),),
    )
