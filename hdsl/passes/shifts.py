"""Changes of variable that several rewrites share."""

from dataclasses import replace

from hdsl.distributions import Law
from hdsl.distributions.continuous import FLAT
from hdsl.expr import ZERO, Expr
from hdsl.ir import Assign, Plan, Program, Unknown, shown, total_name


def is_shiftable(unknown: Unknown) -> bool:
    """Whether it is unbounded, and stays in its family when something is added to it."""
    family = unknown.law.family
    has_location = family.location is not None or (family is FLAT and unknown.dim is None)
    return has_location and unknown.law.plain and not unknown.ordered


def shifted(program: Program, unknown: Unknown, offset: Expr, name: str | None = None) -> Plan:
    """Sample the unknown plus the offset in its place, under the same law shifted. The Jacobian is 1.

    An offset of minus its location leaves a law about 0 that no longer reads that location.
    """
    family, args = unknown.law.family, list(unknown.law.args)
    if (at := family.location) is not None:
        args[at] = ZERO if offset is -args[at] else args[at] + offset
    moved = Unknown.of(name or total_name(unknown.name), unknown.dim, Law(family, tuple(args)))
    unknowns = tuple(moved if own is unknown else own for own in program.unknowns)
    changed = replace(program, unknowns=unknowns, names={**program.names, unknown.var: shown(unknown.name)})
    value = moved.var - offset
    return Plan(changed.substitute({unknown.name: value}).in_order(), (Assign(unknown.var, value),))


def upstream(program: Program, names: set[str]) -> set[str]:
    """These unknowns, and all that their laws rest on."""
    found = set(names)
    for unknown in reversed(program.unknowns):
        found |= unknown.vars if unknown.name in found else set()
    return found
