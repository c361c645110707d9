"""Choose the statements of the model block: Stan's own distributions where they serve, and `target +=` otherwise."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hdsl.errors import UnsupportedError
from hdsl.expr import Apply, Data, Dim, Expr, Var, call, evaluate, total, transform
from hdsl.expr.build import argument_of
from hdsl.expr.linear import summands
from hdsl.expr.stabilise import stabilise
from hdsl.ir import Factor, Observation, Program, Unknown, shown

from ..poles import has_runs
from .dialect import LARGEST_INT
from .spellings import Native, as_glm, density_form


@dataclass(frozen=True)
class Tilde:
    """`left ~ native`."""

    left: Expr
    native: Native
    discrete: bool

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return (self.left, *self.native.exprs)

    @property
    def ints(self) -> tuple[Expr, ...]:
        return (self.left, *self.native.trials) if self.discrete else ()

    def map(self, change: Callable[[Expr], Expr]) -> Tilde:
        return Tilde(change(self.left), self.native.map(change), self.discrete)


@dataclass(frozen=True)
class Increment:
    """`target +=` the sum of some scalars."""

    exprs: tuple[Expr, ...]
    ints: tuple[Expr, ...] = ()

    def map(self, change: Callable[[Expr], Expr]) -> Increment:
        return Increment(tuple(map(change, self.exprs)))


def model_statements(program: Program) -> list[Tilde | Increment]:
    """Statements whose sum is the program's log density, up to a constant."""
    if discrete := [shown(unknown.name) for unknown in program.unknowns if unknown.law.family.discrete]:
        raise UnsupportedError(f"Stan cannot sample a discrete unknown ({', '.join(discrete)})")
    assert not any(map(has_runs, program.unknowns))
    statements: list[Tilde | Increment] = []
    for statement in program.statements:
        tilde, rest = (None, statement.term) if isinstance(statement, Factor) else _split(statement, program)
        terms = [_summed(term, statement.dim) for term in summands(*stabilised([rest])) if term.vars]
        statements += [tilde] if tilde else []
        statements += [Increment(tuple(terms))] if terms else []
    return statements


def _summed(term: Expr, dim: Dim | None) -> Expr:
    """The sum over a dim, with any minus sign in front."""
    negated = argument_of("neg", term)
    return -total(negated, dim) if negated else total(term, dim)


def _split(statement: Unknown | Observation, program: Program) -> tuple[Tilde | None, Expr]:
    """The statement's `~` form, and what that leaves out of its log density. Stan itself rejects bad arguments."""
    law, observed = statement.law, isinstance(statement, Observation)
    left = statement.var if isinstance(statement, Unknown) else _left_side(statement)
    native = density_form(law, program)
    if native is None or left is None or not all(map(_fits_int, native.trials)):
        return None, statement.log_density()
    if native.name == "ordered_logistic" and not (native.args[0].dim and isinstance(native.args[1], Var)):
        return None, statement.log_density()
    tilde = Tilde(left, as_glm(native) if observed else native, law.family.discrete)
    stable = dict(zip(tilde.exprs, stabilised(list(tilde.exprs)), strict=True))
    walls = [law.walls(left)] if observed and any(end and end.vars for end in (law.lower, law.upper)) else []
    return tilde.map(stable.__getitem__), sum(walls, -law.log_mass())


def _left_side(observation: Observation) -> Expr | None:
    value, law, dim = observation.value, observation.law, observation.dim
    if observation.censored or observation.weights or (law.family.discrete and not _fits_int(value)):
        return None
    if law.family.name == "OrderedLogistic":  # Stan counts categories from 1
        return Data(f"{observation.name}_category", evaluate(value - law.args[2] + 1), dim)
    return Data(observation.name, np.full(dim.size, evaluate(value)), dim) if dim and not value.dim else value


def _fits_int(known: Expr) -> bool:
    return not known.vars and bool(np.all(np.abs(evaluate(known)) <= LARGEST_INT))


def stabilised(exprs: list[Expr]) -> list[Expr]:
    return transform(stabilise(exprs), _guard_zero_weights)


def _guard_zero_weights(node: Expr) -> Expr:
    """Stan's `lmultiply(0, 0)` is 0, but its gradient is not a number."""
    if isinstance(node, Apply) and node.function == "xlogy" and node.vars and not node.children[0].vars:
        weight, x = node.children
        return weight * call("log", x + call("eq", weight, 0))
    return node
