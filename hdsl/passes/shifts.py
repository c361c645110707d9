"""Changes of variable that several rewrites share."""

from collections.abc import Sequence

from hdsl.distributions import Law
from hdsl.distributions.continuous import FLAT
from hdsl.expr import ZERO, Expr
from hdsl.ir import Assign, Factor, Plan, Program, Unknown, shown, total_name, unshifted


def is_shiftable(unknown: Unknown) -> bool:
    """Whether it is unbounded, and stays in its family when something is added to it."""
    family = unknown.law.family
    has_location = family.location is not None or (family is FLAT and unknown.dim is None)
    return has_location and unknown.law.plain and not unknown.is_tied


def replaced(
    program: Program, old: Unknown, new: Sequence[Unknown], value: Expr, term: Expr = ZERO, log_jacobian: Expr = ZERO
) -> Plan:
    """Sample new unknowns in the place of one, whose `value` they give.

    `term` is whatever their laws leave out of the log density. Like `log_jacobian`, it is for each of the old elements.
    """

    def factors(part: Expr) -> tuple[Factor, ...]:
        return () if part is ZERO else (Factor(shown(unshifted(old.name)), part, old.dim),)

    unknowns = tuple(unknown for own in program.unknowns for unknown in (new if own is old else [own]))
    names = {**program.names, old.var: shown(old.name)}
    changed = Program(unknowns, program.observations, program.factors + factors(term), names)
    recovery = (Assign(old.var, value),)
    return Plan(changed.substitute({old.name: value}).in_order(), recovery, log_jacobian=factors(log_jacobian))


def shifted(program: Program, unknown: Unknown, offset: Expr, name: str | None = None) -> Plan:
    """Sample the unknown plus the offset in its place, under the same law shifted. The Jacobian is 1.

    An offset of minus its location leaves a law about 0 that no longer reads that location.
    """
    family, args = unknown.law.family, list(unknown.law.args)
    if (at := family.location) is not None:
        args[at] = ZERO if offset is -args[at] else args[at] + offset
    moved = Unknown.of(name or total_name(unknown.name), unknown.dim, Law(family, tuple(args)))
    return replaced(program, unknown, [moved], moved.var - offset)


def upstream(program: Program, names: set[str]) -> set[str]:
    """These unknowns, and all that their laws rest on."""
    found = set(names)
    for unknown in reversed(program.unknowns):
        found |= unknown.vars if unknown.name in found else set()
    return found
