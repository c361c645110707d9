"""Find the unknowns that are jointly Normal given all the others."""

from dataclasses import dataclass

from hdsl.distributions.continuous import NORMAL
from hdsl.expr import Dim, Expr, Index, Take
from hdsl.expr.linear import Form, NotLinearError, factorise, linear_form, variable_of
from hdsl.ir import Factor, Observation, Program, Unknown


@dataclass(frozen=True)
class Residual:
    """A Normal statement read as `form ~ Normal(0, sd)`."""

    statement: Unknown | Observation
    form: Form
    sd: Expr


def is_plain_normal(statement: Unknown | Observation | Factor) -> bool:
    if isinstance(statement, Factor) or statement.law.family is not NORMAL or not statement.law.plain:
        return False
    return not (statement.ordered if isinstance(statement, Unknown) else statement.censored)


def normal_block(program: Program, among: set[str] | None = None) -> tuple[list[Unknown], list[Residual]]:
    """The Normal unknowns that enter only the means of Normal statements, and linearly; and those statements."""
    names = {u.name for u in program.unknowns if is_plain_normal(u) and (among is None or u.name in among)}
    while True:
        try:
            residuals = [
                _residual(statement, names)
                for statement in program.statements
                if statement.vars & names or (isinstance(statement, Unknown) and statement.name in names)
            ]
        except NotLinearError as error:
            names -= error.names
        else:
            return [unknown for unknown in program.unknowns if unknown.name in names], residuals


def _residual(statement: Unknown | Observation | Factor, names: set[str]) -> Residual:
    outside = isinstance(statement, Unknown) and statement.name not in names
    if isinstance(statement, Factor) or outside or not is_plain_normal(statement):
        raise NotLinearError(statement.vars & names)
    mean, sd = statement.law.args
    if sd.vars & names:
        raise NotLinearError(sd.vars & names)
    value = statement.var if isinstance(statement, Unknown) else statement.value
    return Residual(statement, linear_form(value - mean, names), sd)


def linear_model(program: Program) -> tuple[list[Unknown], list[Residual]] | None:
    """The Normal block, if every effect is in it and the other unknowns only scale whole statements or atoms.

    Then sums of products of the design, made once, stand in for the rows.
    """
    block, residuals = normal_block(program)
    names = {unknown.name for unknown in block}
    if not block or any(u.name not in names and (u.dim or u.var.discrete) for u in program.unknowns):
        return None
    for residual in residuals:
        if any(factorise(part)[0].dim for part in (residual.sd, *residual.form.values())):
            return None
        paths: dict[Dim | None, Index | None] = {}
        for atom in residual.form:
            variable, index = variable_of(atom), atom.index if isinstance(atom, Take) else None
            if atom.vars & names and variable and variable.dim:
                if atom.dim is None or paths.setdefault(variable.dim, index) is not index:
                    return None  # two levels of one grouping meet in a row
            elif atom.dim:
                return None
    return block, residuals
