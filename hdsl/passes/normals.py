"""Integrate out Normal effects and coefficients together, finest grouping first, to be redrawn exactly afterwards.

For each in turn, `squares` gathers every term that holds it into one, W (a + m)^2. That is its conditional law,
Normal(-m, 1 / sqrt(W)), and integrating it out leaves -log(W) / 2. This works while the groupings nest. A small effect
that does not nest becomes scalar coefficients.
"""

from dataclasses import replace

import numpy as np

from hdsl.arrays import Bools
from hdsl.density.latent import LatentGaussian, Residual, is_plain_normal, latent_gaussian, linear_model
from hdsl.distributions import Law
from hdsl.distributions.continuous import HALF_LOG_2PI, NORMAL
from hdsl.distributions.maths import log, sqrt
from hdsl.expr import ONE, ZERO, Data, Dim, Expr, Index, Product, Reduce, Take, Var, fold, restrict, sum_of, take, walk
from hdsl.expr.linear import Form, combined, factorise, variable_of
from hdsl.ir import Capabilities, Factor, Plan, Program, Unknown, shown, suffixed
from hdsl.passes.shifts import replaced
from hdsl.passes.squares import Square, active_rows, cells_for, compress, is_constant_within, merge, split

MOST_OPENED = 30  # columns of a matrix; summing the rows costs their square


def collapse_normals(program: Program, capabilities: Capabilities) -> Plan:
    if not capabilities.collapse_normals:
        return Plan(program)
    limit = capabilities.coefficients
    plan, held = _with_means_opened(program, limit), set[str]()
    while True:
        latent = latent_gaussian(plan.program).conjugate
        latent = latent.given(held).conjugate if held else latent
        scalars = len(latent.coefficients)
        if scalars > limit:
            latent = latent.given({unknown.name for unknown in latent.coefficients}).conjugate
        # Beside a product that stays, an intercept is better left in the rows, which pooling then projects.
        has_product = any(isinstance(atom, Product) for residual in latent.residuals for atom in residual.form)
        if not latent.unknowns or (has_product and not latent.effects):
            return Plan(program, declined=tuple(_reasons(program, [])))
        if capabilities.whitens and (left := _effects_left(plan.program, latent)):
            return Plan(program, declined=(f"kept the Normal effects, to be whitened together with {left[0]}",))
        try:
            plan = plan.then(Elimination(plan.program, latent, capabilities.compiles).run())
            break
        except CrossedError as crossed:
            effect = next(unknown for unknown in latent.unknowns if unknown.name == crossed.name)
            if scalars + effect.size > limit and effect in latent.multiplied and effect.size <= MOST_OPENED:
                # Too many coefficients to remove. They are sampled, unless the engine draws all exactly.
                has_groups = len(latent.effects) > len(latent.multiplied)
                if has_groups and not (capabilities.crossed_normals and linear_model(program)):
                    held.add(effect.name)
                    continue
            if effect.dim is None or scalars + effect.size > limit:
                if effect in latent.multiplied:
                    return Plan(program, declined=(f"kept {shown(effect.name)}: it has too many columns to collapse",))
                reason = f"kept the Normal effects: {shown(effect.name)} does not nest with the others"
                return Plan(program, declined=(reason,))
            plan = plan.then(_as_scalars(plan.program, effect.name))
    kept = {unknown.name for unknown in plan.program.unknowns}
    gone = [unknown for unknown in program.unknowns if unknown.name not in kept]
    note = f"collapsed {', '.join(shown(unknown.name) for unknown in gone)} (Normal-Normal), to be redrawn exactly"
    return replace(
        plan, notes=(note,), declined=tuple(_reasons(program, gone + [u for u in program.unknowns if u.name in held]))
    )


def _effects_left(program: Program, latent: LatentGaussian) -> list[str]:
    """Those in the same means that would stay. Collapsing around one ties its levels in a way that whitening misses."""
    read = {name for residual in latent.residuals for atom in residual.form for name in atom.vars} - latent.names
    return [shown(u.name) for u in program.unknowns if u.name in read and u.dim and u.vars and u.law.family is NORMAL]


def _with_means_opened(program: Program, limit: int) -> Plan:
    """An effect's own mean, as in sum=0, is linear only once the effect is a set of scalars."""
    means = [rows.law.args[0] for rows in program.observations if is_plain_normal(rows)]
    averaged = {name for node in walk(means) if isinstance(node, Reduce) for name in node.vars}
    plan = Plan(program)
    for effect in program.unknowns:
        if effect.name in averaged and effect.dim and is_plain_normal(effect) and effect.size <= limit:
            plan = plan.then(_as_scalars(plan.program, effect.name))
    if not plan.recovery:
        return plan
    scalars = {unknown.name for unknown in latent_gaussian(plan.program).conjugate.coefficients}
    return plan if len(scalars) <= limit and all(step.vars <= scalars for step in plan.recovery) else Plan(program)


def _reasons(program: Program, gone: list[Unknown]) -> list[str]:
    return [
        f"kept {shown(u.name)}: "
        + ("it is truncated" if u.law.truncated else "it enters more than the means of plain Normal lines")
        for u in program.unknowns
        if u.dim and u.law.family is NORMAL and u not in gone
    ]


def _as_scalars(program: Program, name: str) -> Plan:
    effect = next(unknown for unknown in program.unknowns if unknown.name == name)
    dim = effect.dim
    assert dim
    scalars = [
        Unknown.of(
            suffixed(name, str(level + 1)), None, effect.law.restrict(Index("level", np.asarray(level), None, dim))
        )
        for level in range(dim.size)
    ]
    whole = sum_of(Data("is_level", np.arange(dim.size) == at, dim) * scalar.var for at, scalar in enumerate(scalars))
    return replaced(program, effect, scalars, whole)


def _opened(residual: Residual, latent: LatentGaussian) -> Form:
    """With each narrow product that stays as one scalar term for each column, so that its rows can be summed once."""
    found: Form = {}
    for atom, coefficient in residual.form.items():
        part = {atom: coefficient}
        if isinstance(atom, Product) and atom.vars.isdisjoint(latent.names) and atom.matrix.into.size <= MOST_OPENED:
            matrix = atom.matrix
            columns = (matrix.values.toarray() if matrix.is_sparse else matrix.values).T
            picks = (Index("column", np.asarray(at), None, matrix.into) for at in range(matrix.into.size))
            part = {
                take(atom.source, at): coefficient * Data(matrix.name, columns[at.values], atom.dim) for at in picks
            }
        found = combined(found, part)
    return found


class CrossedError(Exception):
    """This effect does not nest with the ones integrated out before it."""

    def __init__(self, name: str) -> None:
        self.name = name


class Elimination:
    def __init__(self, program: Program, latent: LatentGaussian, fixed_shape: bool) -> None:
        self.rest, self.fixed_shape = replace(latent.others(), names=program.names), fixed_shape
        self.order = sorted(latent.unknowns, key=lambda unknown: (unknown.dim is not None, unknown.size))[::-1]
        self.pending = set(latent.names)
        self.factors: list[Factor] = []
        self.priors: dict[str, Square] = {}
        self.squares: list[Square] = []
        self.indices: dict[tuple[Dim | None, Expr], Index] = {}  # one way to reach each effect from each dim
        for residual in latent.residuals:
            statement, (scale, known) = residual.statement, factorise(residual.sd)
            form = {
                atom: fold(coefficient, shown(statement.name))
                for atom, coefficient in _opened(residual, latent).items()
            }
            square = Square(statement.dim, 1 / scale**2, fold(1 / known**2, "weight"), form)
            normaliser = -0.5 * log(scale**2) if known is not ONE else -log(scale)
            term = normaliser - 0.5 * log(known**2) - HALF_LOG_2PI + statement.law.walls()
            self.factors.append(Factor(shown(statement.name), term, statement.dim))
            if isinstance(statement, Unknown):
                self.priors[statement.name] = square
                self.indices |= {(atom.dim, atom.source): atom.index for atom in form if isinstance(atom, Take)}
            else:
                self.squares.append(square)

    def run(self) -> Plan:
        redraws = []
        for position, effect in enumerate(self.order):
            if effect.dim is None and (position == 0 or self.order[position - 1].dim):
                self.squares = [compress(square, self.fixed_shape) for square in self.squares]
            redraws.append(self._eliminate(effect))
        for square in self.squares:
            square = compress(square, self.fixed_shape) if self.order[-1].dim else square
            known = fold(square.weight * square.residual() ** 2, "squares")
            self.factors.append(Factor("squares", -0.5 * square.scale * known, square.dim))
        return Plan(replace(self.rest, factors=(*self.rest.factors, *self.factors)), tuple(reversed(redraws)))

    def _eliminate(self, effect: Unknown) -> Unknown:
        for name, prior in self.priors.items():
            if name != effect.name and any(effect.name in atom.vars for atom in prior.form):
                raise CrossedError(effect.name if effect.dim else name)
        pivot, others = self.priors.pop(effect.name), []
        self.pending.remove(effect.name)
        for square in self.squares:
            atoms = [atom for atom in square.form if effect.name in atom.vars]
            if not atoms:
                others.append(square)
                continue
            if len(atoms) > 1 or not variable_of(atoms[0]) or (effect.dim and atoms[0].dim is None):
                raise CrossedError(effect.name)
            level, within = (
                (square, None)
                if square.dim is effect.dim and atoms[0] is effect.var
                else self._by_level(square, atoms[0], effect.var)
            )
            pivot, rest = merge(pivot, level, effect.var)
            others += [part for part in (within, rest) if part and part.form]
        self.squares = others
        precision = pivot.scale * pivot.weight
        self.factors.append(Factor(shown(effect.name), HALF_LOG_2PI - 0.5 * log(precision), effect.dim))
        return replace(effect, law=Law(NORMAL, (-pivot.residual(without=effect.var), 1 / sqrt(precision))))

    def _by_level(self, square: Square, atom: Expr, effect: Var) -> tuple[Square, Square | None]:
        """Split a square into a part over the effect's own levels and a part without the effect."""
        active = active_rows(square.form[atom])
        cells = cells_for(atom.index, active) if isinstance(atom, Take) else None
        form: Form = {}
        for other, coefficient in square.form.items():
            if other.dim is None or other is atom or (cells and is_constant_within([other], cells, active)):
                form[other] = coefficient if other is not ONE else form.get(ONE, ZERO) + coefficient
            elif other.vars & self.pending:
                raise CrossedError(next(iter(other.vars)))
            else:
                form[ONE] = form.get(ONE, ZERO) + coefficient * other
        level, within = split(replace(square, form=form), atom, cells)
        if cells is None:
            return level, within
        reached = np.bincount(cells.of.values[active], minlength=cells.dim.size) > 0
        moved = {
            effect if other is atom else self._canonical(restrict(other, cells.first), reached): coefficient
            for other, coefficient in level.form.items()
        }
        if len(moved) < len(level.form):
            raise CrossedError(effect.name)
        return replace(level, form=moved), within

    def _canonical(self, atom: Expr, reached: Bools) -> Expr:
        """One atom for one effect, whatever stands in for the levels that have no rows."""
        if not isinstance(atom, Take) or atom.dim is None or variable_of(atom) is None:
            return atom
        values = atom.index.values[reached]
        if atom.dim is atom.source.dim and np.array_equal(values, np.flatnonzero(reached)):
            return atom.source
        known = self.indices.setdefault((atom.dim, atom.source), atom.index)
        return take(atom.source, known) if np.array_equal(known.values[reached], values) else atom
