"""Restate a program so that whitening can see the structure of its field."""

from dataclasses import replace
from functools import partial

import numpy as np

from hdsl.density.blocks import compact
from hdsl.density.field import Field
from hdsl.density.latent import is_located
from hdsl.density.tuning import DENSE_BLOCK, HEAVY, LONG, SUMMED
from hdsl.distributions import Law
from hdsl.distributions.continuous import FLAT
from hdsl.expr import (
    ONE,
    ZERO,
    Data,
    Dim,
    Expr,
    Index,
    Product,
    Reduce,
    Take,
    Var,
    sum_by,
    sum_of,
    take,
    transform,
    walk,
)
from hdsl.expr.build import dot, replace_parts
from hdsl.ir import Observation, Plan, Program, Relative, Unknown, suffixed, total_name
from hdsl.passes.shifts import replaced
from hdsl.passes.transport import times


def exposed(program: Program) -> Plan:
    program = replace(program, observations=tuple(map(_sorted, program.observations)))
    plan = Plan(_without_means(program).map(lambda expr: transform([expr], _as_product)[0]))
    plan = plan.then(_uncentred(plan.program))
    for node in walk(expr for line in plan.program.observations for expr in line.law.exprs):
        if isinstance(node, Product) and node.matrix.is_sparse and node.matrix.into.size > DENSE_BLOCK:
            for unknown in (u for u in plan.program.unknowns if u.var is node.source and is_located(u)):
                plan = plan.then(_in_two(plan.program, unknown, node))
    return plan


def _without_means(program: Program) -> Program:
    """Where an effect is read less its means, the transport gives a value whose means are 0 already."""
    means = {sum_by(u.var, u.joint.parts): ZERO for u in program.unknowns if isinstance(u.joint, Relative)}
    return program.map(partial(replace_parts, parts=means)) if means else program


def _sorted(line: Observation) -> Observation:
    """Rows in the order of their groups, since the evaluator gathers and sums runs far quicker than single rows."""
    nodes, rows = [node for node in walk(line.law.exprs, lambda node: node.vars) if node.dim is line.dim], line.dim
    indexes = dict.fromkeys(node.index for node in nodes if isinstance(node, Take) and node.vars)
    if not rows or rows.size < LONG or not indexes or any(isinstance(node, Var) for node in nodes):
        return line
    order = np.lexsort([index.values for index in sorted(indexes, key=lambda index: -index.into.size)])
    return line.restrict(Index("sorted", order, Dim(rows.name, rows.size), rows))


def _as_product(node: Expr) -> Expr:
    """A small effect's total, as in sum=0, is linear in the effect once it is a row of ones times it."""
    is_total = isinstance(node, Reduce) and node.how == "sum" and node.index is None
    if not (is_total and isinstance(effect := node.children[0], Var) and effect.dim and effect.dim.size <= SUMMED):
        return node
    return dot("ones", np.ones(effect.dim.size), effect)


def _uncentred(program: Program) -> Plan:
    """Centring a wide design gives every row every column. The intercept takes that part, and its prior is a factor."""
    if not (wide := {unknown.name for unknown in program.unknowns if unknown.size > DENSE_BLOCK}):
        return Plan(program)
    latent = Field(program)
    for expr, form in latent.predictors.items():
        shared = [atom for atom, weight in form.items() if atom.vars & wide and not (atom.dim or weight.dim)]
        singles = (u for u in program.unknowns if u.name in latent.names and not (u.dim or u.vars))
        if expr.dim and shared and (old := next((u for u in singles if form.get(u.var) is ONE), None)):
            new = Unknown(Var(total_name(old.name)), Law(FLAT))
            rest = [weight * atom for atom, weight in form.items() if atom is not old.var and atom not in shared]
            changed = program.map(partial(replace_parts, parts={expr: sum_of([new.var, *rest])}))
            value = new.var - sum_of(form[atom] * atom for atom in shared)
            return replaced(changed, changed.unknowns[program.unknowns.index(old)], [new], value, old.log_density())
    return Plan(program)


def _in_two(program: Program, unknown: Unknown, product: Product) -> Plan:
    """A wide design's few heavy columns need their correlations. The rest, a large factor's, share no rows."""
    matrix, whole = product.matrix, product.matrix.into
    counts = np.bincount(matrix.values.indices, minlength=whole.size)
    is_heavy = counts > max(HEAVY * np.median(counts), np.sort(counts)[-DENSE_BLOCK])
    if not is_heavy.any():
        return Plan(program)
    parts, values, products = [], [], []
    for kind, chosen in (("heavy", is_heavy), ("light", ~is_heavy)):
        dim, columns = Dim(f"{whole.name}_{kind}", int(chosen.sum())), np.flatnonzero(chosen)
        law = unknown.law.restrict(Index(kind, columns, dim, whole))
        parts.append(part := Unknown.of(suffixed(unknown.name, kind), dim, law))
        slots = Index(kind, np.maximum(np.cumsum(chosen) - 1, 0), whole, dim)
        values.append(Data(f"is_{kind}", chosen, whole) * take(part.var, slots))
        products.append(times(matrix.name, compact(matrix.values[:, columns]), matrix.dim, part.var, dim))
    changed = program.map(lambda expr: replace_parts(expr, {product: sum_of(products)}))
    return replaced(changed, next(u for u in changed.unknowns if u.name == unknown.name), parts, sum_of(values))
