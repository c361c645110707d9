"""Weighted sums of squared linear forms, and the two exact steps that isolate one unknown in them.

Both are rotations: they never subtract one large sum of squares from another, so a group scale near 0 and data near
1e9 keep their digits. Whatever is known is computed as it arises, which is what pools the rows.
"""

from dataclasses import dataclass

import numpy as np

from hdsl.arrays import Array
from hdsl.expr import ONE, ZERO, Data, Dim, Expr, Index, call, evaluate, fold, restrict, sum_by, sum_of, take, total
from hdsl.expr.linear import Form, factorise
from hdsl.passes.cells import Partition, cells_of, keys_of

ROUNDING = 1e-14  # a coefficient this small, relative to what it was, has cancelled


@dataclass(frozen=True)
class Square:
    """The sum over `dim` of `scale * weight * form^2`. The weight is known, and the scale need not be."""

    dim: Dim | None
    scale: Expr
    weight: Expr
    form: Form

    def residual(self, without: Expr | None = None) -> Expr:
        return sum_of(coefficient * atom for atom, coefficient in self.form.items() if atom is not without)


def is_constant_within(exprs: list[Expr], cells: Partition, active: Array | slice) -> bool:
    keys = keys_of(exprs)
    if keys is None:
        return False
    arrays = (key.values if isinstance(key, Index) else key for key in keys if key is not cells.of)
    return all(np.array_equal(values[active], values[cells.first.values][cells.of.values][active]) for values in arrays)


def active_rows(coefficient: Expr) -> Array | slice:
    """The elements in which a coefficient can be other than 0."""
    known = factorise(coefficient)[1]
    return slice(None) if known.dim is None or (mask := evaluate(known) != 0).all() else mask


def cells_for(index: Index, active: Array | slice) -> Partition:
    """The cells of an index, each represented by one of its active elements."""
    cells = Partition.from_index(index)
    if not isinstance(active, slice):
        cells.first.values[index.values[active]] = np.flatnonzero(active)
    return cells


def split(square: Square, atom: Expr, cells: Partition | None) -> tuple[Square, Square | None]:
    """Regress the other atoms' coefficients on this one's, within each cell or over all elements.

    sum w (c a + r)^2 = W (a + m)^2 + sum w (r - c m)^2, with W = sum w c^2 and m = sum w c r / W.
    The first part has one element for each cell; its atoms are still those of the rows. The second lacks the atom.
    """
    c, index = square.form[atom], cells.of if cells else None
    shared = square.scale.dim is None or (cells and is_constant_within([square.scale], cells, active_rows(c)))
    scale = ONE if not shared else restrict(square.scale, cells.first) if cells else square.scale
    weighted = fold((square.weight if shared else square.scale * square.weight) * c, "weight")
    weights = fold(sum_by(weighted * c, index, square.dim), "weight")
    divisor = fold(weights + call("eq", weights, 0), "weight")  # keeps 0 / 0 at 0 for a level with no rows
    alone = cells is not None and not c.vars and isinstance(active_rows(c), slice) and cells.of.counts.values.max() <= 1
    means: Form = {atom: ONE}
    within: Form = {}
    for other, r in square.form.items():
        if other is atom:
            continue
        if r.dim is None and c.dim is None and not c.vars and evaluate(c) != 0:
            means[other] = fold(r / c, "mean")
            continue
        means[other] = fold(sum_by(weighted * r, index, square.dim) / divisor, "mean")
        left = fold(r - c * (take(means[other], index) if index else means[other]), "centred")
        if not alone and (left.vars or other is ONE or np.any(np.abs(evaluate(left)) > ROUNDING * np.abs(evaluate(r)))):
            within[other] = left
    level = Square(cells.dim if cells else None, *((scale * weights, ONE) if weights.vars else (scale, weights)), means)
    return level, Square(square.dim, square.scale, square.weight, within) if within else None


def merge(first: Square, second: Square, atom: Expr) -> tuple[Square, Square]:
    """Two squares over one dim as one with the atom and one without. In `first`, the atom's coefficient is 1.

    u (a + p)^2 + v (c a + q)^2 = W (a + (u p + v c q) / W)^2 + (u v / W) (q - c p)^2, with W = u + v c^2.
    """
    u, v, c = first.scale * first.weight, second.scale * second.weight, second.form[atom]
    precision = fold(u + v * c**2, "precision")
    own, borrowed = fold(u / precision, "share"), fold(v * c / precision, "share")
    pairs = {
        other: (first.form.get(other, ZERO), second.form.get(other, ZERO))
        for other in first.form | second.form
        if other is not atom
    }
    pivot: Form = {atom: ONE}
    pivot |= {other: fold(own * p + borrowed * q, "mean") for other, (p, q) in pairs.items()}
    rest = {other: fold(q - c * p, "gap") for other, (p, q) in pairs.items()}
    return _square(first.dim, precision, pivot), _square(first.dim, fold(own * v, "weight"), rest)


def _square(dim: Dim | None, weight: Expr, form: Form) -> Square:
    return Square(dim, weight, ONE, form) if weight.vars else Square(dim, ONE, weight, form)


def compress(square: Square, always: bool) -> Square:
    """With known coefficients and scalar atoms, elements that share a scale reduce to one for each atom."""
    dim, count = square.dim, len(square.form)
    if dim is None or any(atom.dim or coefficient.vars for atom, coefficient in square.form.items()):
        return square
    if count == 1 and square.scale.dim is None:
        ((atom, coefficient),) = square.form.items()
        return Square(None, square.scale, fold(total(square.weight * coefficient**2, dim), "squares"), {atom: ONE})
    cells = cells_of([square.scale], dim, "group_size", 1 if square.scale.dim is None or always else 0.5 / count)
    if cells is None or (always and square.scale.dim and count > 2):
        return square
    atoms = sorted(square.form, key=lambda atom: atom is ONE)
    weights, rows = np.zeros((count, cells.dim.size)), np.zeros((count, count, cells.dim.size))
    rest: Square | None = Square(dim, ONE, square.weight, square.form)
    for position, atom in enumerate(atoms):
        if rest and atom in rest.form:
            level, rest = split(rest, atom, cells)
            weights[position] = evaluate(level.weight)
            for column, other in enumerate(atoms):
                rows[column, position] = evaluate(level.form.get(other, ZERO))
    pooled = Dim("pooled", weights.size)
    source = Index("pooled_from", np.tile(cells.first.values, count), pooled, dim)
    form: Form = {atom: Data("pooled", row.ravel(), pooled) for atom, row in zip(atoms, rows, strict=True)}
    return Square(pooled, restrict(square.scale, source), Data("pooled_weight", weights.ravel(), pooled), form)
