"""The rewrites: a program to a plan that is quicker to sample and has the same posterior."""

from dataclasses import replace

import numpy as np

from hdsl.density.hazards import hazards_of
from hdsl.density.latent import linear_model
from hdsl.density.modes import is_whitened
from hdsl.density.tuning import FEW
from hdsl.ir import Capabilities, Plan, Program
from hdsl.passes.blocks import arrange_blocks
from hdsl.passes.centre import centre_predictors
from hdsl.passes.conjugate import collapse_conjugates
from hdsl.passes.labels import sum_out_labels
from hdsl.passes.loadings import absorb_loadings
from hdsl.passes.normals import collapse_normals
from hdsl.passes.parameterise import parameterise
from hdsl.passes.pool import pool_rows, pool_terms
from hdsl.passes.processes import has_factorisation, integrate_processes
from hdsl.passes.rotation import rotate
from hdsl.passes.units import choose_units
from hdsl.passes.unread import defer_unread_levels
from hdsl.passes.weights import absorb_weights
from hdsl.threads import one_blas_thread


def whiten(program: Program, capabilities: Capabilities) -> Plan:
    """A few unknowns are quicker without it, and so is a Normal linear model that the engine draws exactly."""
    if not capabilities.whitens or program.size <= FEW or has_factorisation(program):
        return Plan(program)
    if capabilities.crossed_normals and (linear := linear_model(program)) and set(linear.outer) <= set(linear.dense):
        return Plan(program)
    from hdsl.passes.whitening import whitened  # SciPy's sparse matrices are slow to import

    with one_blas_thread():
        return whitened(program, capabilities.compiles) or Plan(program)


# Collapsing needs the statements as written, and does its own summing. Pooling then shrinks what is left, and
# parameterising comes late because it hides each effect's law inside a factor. A Gibbs engine's passes then each take
# what the one before has left.
PASSES = (
    absorb_weights,
    sum_out_labels,
    collapse_conjugates,
    integrate_processes,
    absorb_loadings,
    collapse_normals,
    defer_unread_levels,
    pool_rows,
    pool_terms,
    whiten,
    centre_predictors,
    parameterise,
    arrange_blocks,
    rotate,
    choose_units,
)


def rewrite(program: Program, capabilities: Capabilities) -> Plan:
    plan = Plan(program)
    if capabilities.whitens and (hazards := hazards_of(program)):
        # Moves between modes need the unknowns themselves. But a serial effect hardly mixes at all as it is.
        is_worth_it = any(u.is_serial for u in program.unknowns) and not (hazards.stepwise or hazards.walled)
        capabilities = replace(capabilities, whitens=is_worth_it)
    with np.errstate(all="ignore"):  # a rough fit of an odd model may overflow, which costs only speed
        for rewrite_pass in PASSES:
            plan = plan.then(rewrite_pass(plan.program, capabilities))
            if is_whitened(plan.program):  # which does the work of all later passes
                break
    if plan.program is not program and {u.var for u in plan.program.unknowns} < {u.var for u in program.unknowns}:
        plan.program.memo["written"] = program  # whose labels can suggest where to start
    return plan
