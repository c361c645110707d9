"""A program read as a latent Gaussian model (Rue, Martino and Chopin, 2009).

Given the hyperparameters, the latent field x is jointly Normal, and every other statement reads it through linear
predictors. Each predictor, and each Normal statement's residual, is a sum of weights times known design matrices:

    sum over k of  w_k * (A_k x + offset_k),   where only the weights w_k hold hyperparameters.

If the residuals of the field's own laws are B x + b, with sds s, its prior precision is B' diag(1 / s^2) B.
"""

import math
from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from itertools import permutations

import numpy as np

from hdsl.arrays import Floats, Sparse
from hdsl.distributions.continuous import FLAT, NORMAL
from hdsl.expr import ONE, Dim, Expr, Index, Product, Take, Var, evaluate, range_of, walk
from hdsl.expr.linear import Form, NotLinearError, factorise, linear_form, linear_parts, matrix_of, variable_of
from hdsl.ir import Factor, Observation, Program, Unknown

MOST_DENSE, MOST_ENTRIES = 200, 50_000_000  # columns of matrices in a linear model, and their entries
MOST_OUTER = 32  # levels of an outer effect; with more, whitening is quicker than so many columns

type Statement = Unknown | Observation | Factor


@dataclass(frozen=True)
class Residual:
    """A Normal statement read as `form ~ Normal(0, sd)`."""

    statement: Unknown | Observation
    form: Form
    sd: Expr


@dataclass
class Design:
    """The known matrices that one weight multiplies."""

    columns: Floats  # (column, row): one column for each coefficient, and then the offset
    blocks: dict[int, Sparse] = field(default_factory=dict)  # (row, level), by the effect's position


def is_plain_normal(statement: Statement) -> bool:
    if isinstance(statement, Factor) or statement.law.family is not NORMAL or not statement.law.plain:
        return False
    return not (statement.is_tied if isinstance(statement, Unknown) else statement.censored)


def is_located(unknown: Unknown) -> bool:
    """Whether it is unbounded, and its law has a location or is flat."""
    law = unknown.law
    return (law.family.location is not None or law.family is FLAT) and law.plain and not unknown.is_tied


class LatentGaussian:
    """The field is as many of the named unknowns as are jointly Normal, a priori, given all the others."""

    def __init__(self, statements: Sequence[Statement], names: Set[str]) -> None:
        self.statements, self.names = statements, frozenset(names)
        while True:
            self.unknowns = [s for s in statements if isinstance(s, Unknown) and s.name in self.names]
            try:
                self.priors = [self._residual(unknown) for unknown in self.unknowns]
                break
            except NotLinearError as error:
                self.names -= error.names
        self.effects = [unknown for unknown in self.unknowns if unknown.dim]
        self.coefficients = [unknown for unknown in self.unknowns if not unknown.dim]
        # The likelihood: every other statement that reads the field, of any family.
        self.lines = [s for s in statements if s.vars & self.names and not self._holds(s)]

    def _holds(self, statement: Statement) -> bool:
        return isinstance(statement, Unknown) and statement.name in self.names

    def _residual(self, statement: Statement) -> Residual:
        outside = isinstance(statement, Unknown) and not self._holds(statement)
        if isinstance(statement, Factor) or outside or not is_plain_normal(statement):
            raise NotLinearError(statement.vars & self.names)
        mean, sd = statement.law.args
        if sd.vars & self.names:
            raise NotLinearError(sd.vars & self.names)
        value = statement.var if isinstance(statement, Unknown) else statement.value
        return Residual(statement, linear_form(value - mean, self.names), sd)

    def given(self, names: Set[str]) -> LatentGaussian:
        """With these unknowns counted among the hyperparameters."""
        return LatentGaussian(self.statements, self.names - names)

    def predictors(self, line: Statement) -> dict[Expr, Form]:
        """The linear predictors through which a statement reads the field: the expression of each, and its form."""
        return dict(linear_parts([line.term] if isinstance(line, Factor) else line.law.exprs, self.names))

    @cached_property
    def conjugate(self) -> LatentGaussian:
        """The part of the field that is Normal a posteriori too, since only the means of Normal rows read it."""
        try:
            _ = self.residuals
        except NotLinearError as error:
            return self.given(error.names).conjugate
        return self

    @cached_property
    def residuals(self) -> list[Residual]:
        """Of a conjugate field: the priors and then the rows. Their squares add up to its whole log density."""
        return [*self.priors, *map(self._residual, self.lines)]

    def others(self) -> Program:
        """The statements that do not hold the field."""
        rest = [s for s in self.statements if s.vars.isdisjoint(self.names) and not self._holds(s)]
        return Program(
            tuple(s for s in rest if isinstance(s, Unknown)),
            tuple(s for s in rest if isinstance(s, Observation)),
            tuple(s for s in rest if isinstance(s, Factor)),
        )

    @cached_property
    def multiplied(self) -> list[Unknown]:
        """Of a conjugate field: the effects that a matrix multiplies, so that a row reads many of their levels."""
        atoms = walk(atom for residual in self.residuals for atom in residual.form)
        names = {name for node in atoms if isinstance(node, Product) for name in node.vars}
        return [effect for effect in self.effects if effect.name in names]

    @cached_property
    def outer(self) -> list[Unknown]:
        """Of a conjugate field: the effects in which another nests, and which some rows add to that one."""
        names = set[str]()
        for residual in self.residuals:
            picked = [a for a in residual.form if isinstance(a, Take) and a.dim and a.vars & self.names]
            for coarse, fine in permutations(picked, 2):
                owners = np.zeros(fine.index.into.size, np.intp)
                owners[fine.index.values] = coarse.index.values
                if coarse.index.into.size < len(owners) and (owners[fine.index.values] == coarse.index.values).all():
                    names |= coarse.vars
        return [effect for effect in self.effects if effect.name in names]

    @cached_property
    def dense(self) -> list[Unknown]:
        """The effects that count as coefficients. Drawn apart from what nests in it, an outer one would barely move."""
        rows = max(line.dim.size if line.dim else 1 for line in self.statements)
        few = [effect for effect in self.outer if effect.size <= min(MOST_OUTER, MOST_ENTRIES / 4 / rows)]
        return [effect for effect in self.effects if effect in self.multiplied or effect in few]

    def designs(self, form: Form, dim: Dim | None, sd: Expr = ONE, dense: Sequence[Unknown] = ()) -> dict[Expr, Design]:
        """A predictor or residual as matrices, by their weights, with each row divided by a known `sd`.

        The `dense` effects get a column for each level, before the coefficients', and do not count among the effects.
        """
        rows, columns = dim.size if dim else 1, [*dense, *self.coefficients]
        starts = np.cumsum([0, *(unknown.size for unknown in columns)]).tolist()
        positions = {u.name: at for at, u in enumerate(u for u in self.effects if u not in dense)}
        positions |= {u.name: at for u, at in zip(columns, starts, strict=False)}
        designs: dict[Expr, Design] = defaultdict(lambda: Design(np.zeros((starts[-1] + 1, rows))))
        for atom, coefficient in form.items():
            weight, known = factorise(coefficient)
            factors = np.broadcast_to(evaluate(known / sd), rows)
            if atom.vars.isdisjoint(self.names):
                designs[weight * atom].columns[-1] += factors
                continue
            (name,), design = atom.vars, designs[weight]
            if any(name == unknown.name for unknown in dense):
                for at, column in enumerate(_columns_of(atom, rows), positions[name]):
                    design.columns[at] += factors * column
            elif atom.dim or atom.children:
                block, at = matrix_of(atom, factors), positions[name]
                design.blocks[at] = design.blocks[at] + block if at in design.blocks else block
            else:
                design.columns[positions[name]] += factors
        return dict(designs)


def loading_of(prior: Residual, forms: Sequence[Form]) -> Expr:
    """The positive factor that an effect has wherever it is read, as when the user has non-centred it; or ONE."""
    name = prior.statement.name
    uses = (c for form in forms if form is not prior.form for atom, c in form.items() if name in atom.vars)
    weights = {factorise(coefficient)[0] for coefficient in uses}
    weight = weights.pop() if len(weights) == 1 else ONE
    return weight if weight.dim is None and range_of(weight).low >= 0 and range_of(prior.sd).low < math.inf else ONE


def _columns_of(atom: Expr, rows: int) -> Floats:
    if isinstance(atom, Product) and isinstance(atom.source, Var) and not atom.matrix.is_sparse:
        return np.asarray(atom.matrix.values.T)
    return np.asarray(matrix_of(atom, np.ones(rows if atom.dim else 1)).T.toarray())


def latent_gaussian(program: Program) -> LatentGaussian:
    if "latent" not in program.memo:
        names = {unknown.name for unknown in program.unknowns if is_plain_normal(unknown)}
        program.memo["latent"] = LatentGaussian(program.statements, names)
    found: LatentGaussian = program.memo["latent"]
    return found


def linear_model(program: Program) -> LatentGaussian | None:
    """The conjugate field, if it holds every effect, all weights are scalars, and a row has one level of a grouping.

    Then cross-products of the design, made once, stand in for the rows, and each grouping's precision is diagonal.
    Effects that a matrix multiplies count as coefficients, if they are few enough to be held densely.
    """
    latent = latent_gaussian(program).conjugate
    if not latent.names or any(u.name not in latent.names and (u.dim or u.var.discrete) for u in program.unknowns):
        return None
    width, dense = sum(u.size for u in latent.dense), {u.name for u in latent.dense}
    if width > MOST_DENSE or width * max(line.dim.size if line.dim else 1 for line in latent.statements) > MOST_ENTRIES:
        return None
    for residual in latent.residuals:
        if any(factorise(part)[0].dim for part in (residual.sd, *residual.form.values())):
            return None
        paths: dict[Dim, Index | None] = {}
        for atom in (atom for atom in residual.form if atom.vars.isdisjoint(dense)):
            variable, index = variable_of(atom), atom.index if isinstance(atom, Take) else None
            if atom.vars & latent.names and variable and variable.dim:
                if atom.dim is None or paths.setdefault(variable.dim, index) is not index:
                    return None
            elif atom.dim or (atom.vars & latent.names and not variable):
                return None
    return latent
