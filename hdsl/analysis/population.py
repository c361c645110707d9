"""Integrate unknowns out of a row's expected response, so that it is that of a row in a fresh group.

An average is linear in its rows, so only each row's own effects matter. One that enters linearly gives way to its
mean, and a label is summed. Normal effects are merged wherever they add up, and the few that remain are integrated by
Gauss-Hermite quadrature, whose order is raised until the answer settles.
"""

from collections.abc import Sequence
from itertools import count, product
from math import prod

import numpy as np

from hdsl.arrays import Ints
from hdsl.distributions import Law
from hdsl.distributions.categorical import CATEGORICAL, chances_of, codes_of
from hdsl.distributions.continuous import HALF_LOG_2PI, LOG_NORMAL, NORMAL
from hdsl.distributions.discrete import BERNOULLI
from hdsl.distributions.maths import exp, log, sqrt
from hdsl.errors import UsageError
from hdsl.expr import (
    ONE,
    ZERO,
    Apply,
    Const,
    Data,
    Dim,
    Expr,
    Take,
    Var,
    evaluate,
    restrict,
    substitute,
    sum_of,
    transform,
    walk,
)
from hdsl.expr.linear import NotLinearError, linear_form
from hdsl.ir import Unknown, prefixed, shown
from hdsl.simulation import Reader, spaced
from hdsl.simulation.means import mean_of

ORDERS = (3, 6, 12, 24, 48, 96, 192)
MOST_NODES = 2500
TRIED_ROWS = 50
TOLERANCE = 0.003  # in posterior sds
_NORMAL = prefixed("normal", "")
_numbers = count()


def _standard_normal() -> Var:
    return Var(f"{_NORMAL}{next(_numbers)}")


def _normals_in(expr: Expr) -> list[str]:
    return [node.name for node in walk([expr]) if isinstance(node, Var) and node.name.startswith(_NORMAL)]


def by_row(expr: Expr) -> Expr:
    """With every lookup moved down to the unknown that it reads."""

    def lowered(node: Expr) -> Expr:
        moves = isinstance(node, Take) and isinstance(node.source, Apply) and node.index.dim and node.vars
        return by_row(restrict(node.source, node.index)) if moves and isinstance(node, Take) else node

    return transform([expr], lowered)[0]


def _replaced(expr: Expr, values: dict[Expr, Expr]) -> Expr:
    return transform([expr], lambda node: values.get(node, node))[0]


def _is_linear(expr: Expr, names: set[str]) -> bool:
    try:
        linear_form(expr, names)
    except NotLinearError:
        return False
    return True


def _cancels_to_linear(expr: Expr, names: set[str]) -> bool:
    """As a Beta's mean does. A ratio of polynomials that is linear along a random line is linear (Schwartz, 1980)."""
    nodes = walk([expr])
    for node in (node for node in nodes if node.children and node.vars & names):
        if not (isinstance(node, Apply) and node.function in ("add", "sub", "mul", "div", "neg")):
            return False
    rng, variables = np.random.default_rng(0), [node for node in nodes if isinstance(node, Var)]
    ends = {var.name: rng.uniform(0.1, 0.9, (2, var.dim.size if var.dim else 1)) for var in variables}
    points = {name: np.vstack([own, own.mean(axis=0)]) if name in names else own[:1] for name, own in ends.items()}
    first, last, middle = evaluate(expr, points)
    return bool(np.isfinite(middle).any()) and np.allclose(first + last, 2 * middle, 1e-11, 0, equal_nan=True)


def drawn_afresh(expr: Expr, unknowns: Sequence[Unknown], dim: Dim) -> Expr:
    """The expression without these unknowns, but with standard Normal variables for `integrated` to remove.

    Each unknown comes after those that its law reads.
    """
    for unknown in reversed(unknowns):
        if unknown.name in (expr := by_row(expr)).vars:
            expr = _without(expr, unknown, dim)
    return _merged(expr)


def _without(expr: Expr, unknown: Unknown, dim: Dim) -> Expr:
    var, family = unknown.var, unknown.law.family
    reads = [n for n in walk([expr]) if n.dim is dim and (n is var or (isinstance(n, Take) and n.source is var))]
    laws = [unknown.law.restrict(read.index) if isinstance(read, Take) else unknown.law for read in reads]
    levels = [read.index.values if isinstance(read, Take) else np.arange(dim.size) for read in reads]
    stand_ins = [Var(f"{_NORMAL}{next(_numbers)}", dim) for _ in reads]
    names, plain = {own.name for own in stand_ins}, unknown.law.plain
    expr = _replaced(expr, dict(zip(reads, stand_ins, strict=True)))
    means = [mean_of(law) for law in laws]
    if unknown.name in expr.vars:
        cause = f"{shown(unknown.name)} is read at a fixed level, so its levels cannot be replaced by fresh ones"
        raise UsageError(cause, fix="leave out --population")
    if all(means) and (_is_linear(expr, names) or _cancels_to_linear(expr, names)):
        return substitute(expr, {own.name: mean for own, mean in zip(stand_ins, means, strict=True) if mean})
    if plain and family in (NORMAL, LOG_NORMAL):
        values = [law.args[0] + law.args[1] * z for law, z in zip(laws, _shared(levels, dim), strict=True)]
        values = values if family is NORMAL else list(map(exp, values))
        return substitute(expr, {own.name: value for own, value in zip(stand_ins, values, strict=True)})
    if plain and all(np.array_equal(own, levels[0]) for own in levels):
        if family is CATEGORICAL:
            each = (substitute(expr, dict.fromkeys(names, Const(code))) for code in codes_of(unknown.law))
            return sum_of(chance * value for chance, value in zip(chances_of(laws[0]), each, strict=True))
        if family is BERNOULLI:
            yes, no = (substitute(expr, dict.fromkeys(names, value)) for value in (ONE, ZERO))
            return laws[0].args[0] * yes + (1 - laws[0].args[0]) * no
        if family.location is not None:
            value, weight = _stretched(laws[0])
            return weight * substitute(expr, dict.fromkeys(names, value))
    kind = f"{'truncated ' * unknown.law.truncated}{family.name}"
    cause = f"hdsl cannot integrate over {shown(unknown.name)}, a {kind} effect on which the mean is not linear"
    raise UsageError(cause, fix="average over the fitted rows and groups, or use `hdsl predict --new-levels`")


def _shared(levels: Sequence[Ints], dim: Dim) -> list[Expr]:
    """A standard Normal for each lookup of one effect. Two lookups share it in the rows where they meet."""
    found: list[Expr] = []
    for own in levels:
        z: Expr = _standard_normal()
        for earlier, value in zip(levels, found, strict=False):
            if (meets := own == earlier).any():
                same = Data("same", meets, dim)
                z = value if meets.all() else same * value + (1 - same) * z
        found.append(z)
    return found


def _stretched(law: Law) -> tuple[Expr, Expr]:
    """A heavy-tailed effect as the sinh of a standard Normal, and the ratio of its density to that one's."""
    z, (centre, scale) = _standard_normal(), law.args[-2:]
    up, down = exp(z) / 2, exp(-z) / 2
    density = law.family.log_density(up - down, *law.args[:-2], ZERO, ONE)
    return centre + scale * (up - down), exp(density + log(up + down) + z**2 / 2 + HALF_LOG_2PI)


def _merged(expr: Expr) -> Expr:
    """A sum of standard Normals that are read nowhere else is one Normal."""
    normals = set(_normals_in(expr))
    for node in reversed(walk([expr])):
        own = node.vars & normals
        if not own or (len(own) == 1 and node is not expr) or not _is_linear(node, set(own)):
            continue
        form, centre = linear_form(node, own), substitute(node, dict.fromkeys(own, ZERO))
        sd = sqrt(sum_of(weight**2 for atom, weight in form.items() if atom.vars & own))
        merged = centre if node is expr else _replaced(expr, {node: centre + sd * _standard_normal()})
        if merged.vars.isdisjoint(own):
            return _merged(merged)
    return expr


def _by_quadrature(expr: Expr, order: int) -> Expr:
    nodes, weights = np.polynomial.hermite_e.hermegauss(order)
    names, weights = _normals_in(expr), weights / weights.sum()
    return sum_of(
        Const(prod(weights[list(at)])) * substitute(expr, {n: Const(nodes[k]) for n, k in zip(names, at, strict=True)})
        for at in product(range(order), repeat=len(names))
    )


def integrated(exprs: Sequence[Expr], dim: Dim, rows: Ints, few: Reader) -> list[Expr]:
    """With no standard Normals left. All get one rule, so that their differences are as exact as they are."""
    if not (width := max(len(_normals_in(expr)) for expr in exprs)):
        return list(exprs)
    tried, before = rows[spaced(len(rows), TRIED_ROWS)], None
    for order in (order for order in ORDERS if order**width <= MOST_NODES):
        rules = [_by_quadrature(expr, order) for expr in exprs]
        values = np.array([few.at(rule, dim, tried) for rule in rules])
        with np.errstate(invalid="ignore"):
            spread = np.subtract(*np.quantile(values, [0.84, 0.16], axis=1)) / 2
            room = TOLERANCE * spread + 1e-12 * np.abs(np.median(values, axis=1))
            if before and (np.quantile(np.abs(values - before[1]), 0.95, axis=1) <= room).all():
                return list(before[0])
        before = rules, values
    cause = "the integral over fresh effects does not settle: their mean may not exist, or too many of them interact"
    raise UsageError(cause, fix="average over the fitted rows and groups, or use `hdsl predict --new-levels`")
