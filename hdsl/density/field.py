"""The latent field in a loose sense: every unbounded unknown that only linear predictors read, in blocks.

Its priors need only be near enough to Normal to steer an approximation, so any location family will do, or none.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

from hdsl.density.latent import LatentGaussian, Residual, Statement, is_located, loading_of
from hdsl.density.tuning import BASIS_BLOCK, DENSE_BLOCK, FIXED_BLOCK
from hdsl.distributions import Law
from hdsl.expr import ONE, ZERO, Const, Expr, Index, Matrix, Product, walk
from hdsl.expr.build import replace_parts
from hdsl.expr.linear import Form, NotLinearError, factorise, linear_form
from hdsl.ir import Factor, Program, Relative, Unknown


@dataclass(frozen=True)
class Block:
    """One unknown, or all the small ones whose priors are known."""

    priors: tuple[Residual, ...]
    loading: Expr = ONE
    is_dense: bool = False  # rows read it through a dense matrix

    @cached_property
    def unknowns(self) -> list[Unknown]:
        return [prior.statement for prior in self.priors if isinstance(prior.statement, Unknown)]

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(unknown.name for unknown in self.unknowns)

    @cached_property
    def size(self) -> int:
        return sum(unknown.size for unknown in self.unknowns)

    @property
    def is_fixed(self) -> bool:
        return self.loading is ONE and not self.unknowns[0].vars

    @property
    def is_serial(self) -> bool:
        return self.unknowns[0].is_serial

    @property
    def parts(self) -> Index | None:
        """Of a block that is read only less the mean of each part."""
        joint = self.unknowns[0].joint
        return joint.parts if isinstance(joint, Relative) else None

    @property
    def is_large(self) -> bool:
        """Whether only the diagonal of its evidence is kept, which also keeps the sums of several parts apart."""
        has_parts = self.parts is not None and int((self.parts.counts.values > 1).sum()) > 1
        most = FIXED_BLOCK if self.is_fixed else BASIS_BLOCK if self.is_dense else DENSE_BLOCK
        return has_parts or self.size > most

    @cached_property
    def shapers(self) -> frozenset[str]:
        """The hyperparameters of a serial prior, unless they only scale it."""
        own = [weight for atom, weight in self.priors[0].form.items() if atom.vars & self.names]
        is_shaped = self.is_serial and (self.scale.dim or any(weight.vars for weight in own))
        return self.scale.vars.union(*(weight.vars for weight in own)) if is_shaped else frozenset()

    @property
    def centre(self) -> Expr:
        return _standard(self.unknowns[0].law)[0]

    @property
    def scale(self) -> Expr:
        """The part of the prior sd that is unknown, as the rows see it."""
        return self.loading * factorise(self.priors[0].sd)[0]


def _standard(law: Law) -> tuple[Expr, Expr]:
    return law.family.standard(*law.args) if law.family.standard else (ZERO, Const(math.inf))


def _is_basis(matrix: Matrix) -> bool:
    return not matrix.is_sparse and matrix.dim.size > 1


def _is_located_series(unknown: Unknown) -> bool:
    return unknown.is_serial and unknown.law.family.location is not None and unknown.law.plain


class _NearlyGaussian(LatentGaussian):
    def _residual(self, statement: Statement) -> Residual:
        assert isinstance(statement, Unknown)
        centre, spread = _standard(statement.law)
        if strays := (statement.vars - centre.vars | spread.vars) & self.names:
            raise NotLinearError(strays)
        return Residual(statement, linear_form(statement.var - centre, self.names), spread)


class Field:
    def __init__(self, program: Program) -> None:
        # An unknown that shapes a law outside the field is a hyperparameter.
        located = {u.name for u in program.unknowns if is_located(u) or _is_located_series(u)}
        while True:
            latent = _NearlyGaussian(program.statements, located)
            shaping = {name for u in program.unknowns if u.name not in latent.names for name in u.vars} & latent.names
            if not shaping:
                break
            located = set(latent.names - shaping)
        self.names, self.lines = latent.names, latent.lines
        self.hyperparameters = [unknown for unknown in program.unknowns if unknown.name not in latent.names]
        self.predictors: dict[Expr, Form] = {e: f for line in self.lines for e, f in latent.predictors(line).items()}
        forms = [*self.predictors.values(), *(prior.form for prior in latent.priors)]
        nodes = walk(atom for form in self.predictors.values() for atom in form)
        dense = {node.source for node in nodes if isinstance(node, Product) and _is_basis(node.matrix)}
        blocks = [
            Block((prior,), loading_of(prior, forms), unknown.var in dense)
            for prior, unknown in zip(latent.priors, latent.unknowns, strict=True)
        ]
        self.blocks = list(_in_order(blocks))

    def lines_with(self, stand_ins: Mapping[Expr, Expr]) -> list[Statement]:
        """The likelihood, with other expressions in the place of its predictors."""

        change = partial(replace_parts, parts=stand_ins)
        return [
            replace(s, term=change(s.term)) if isinstance(s, Factor) else replace(s, law=s.law.map(change))
            for s in self.lines
        ]


def _in_order(blocks: list[Block]) -> Iterator[Block]:
    """The fixed ones together, and then from small to large, but each after those that its prior reads.

    A serial block comes before the other large ones, since eliminating it fills in whatever it crosses.
    """
    waiting = sorted(
        blocks, key=lambda block: (block.is_large and not block.is_serial, block.size, not block.is_serial)
    )
    fixed, room = list[Residual](), FIXED_BLOCK
    for block in [block for block in waiting if block.is_fixed]:
        if (room := room - block.size) >= 0:
            fixed += block.priors
            waiting.remove(block)
    if fixed:
        yield Block(tuple(fixed))
    while waiting:
        unplaced = {name for block in waiting for name in block.names}
        yield (block := next(block for block in waiting if unplaced.isdisjoint(block.unknowns[0].vars - block.names)))
        waiting.remove(block)
