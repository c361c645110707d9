"""Keep engines away from the ends of a support at which a density is infinite.

A Beta, Gamma or Weibull with a shape below 1 has much of its mass so near an end that a float rounds to the end. An
engine then finds an infinite density, and stops or turns back. So such an unknown is sampled as its log or log odds,
with a density that never builds the value itself. The same stand-in serves ordered values that have bounds or come
in several runs, for which no engine has a type.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from hdsl.codegen import Draws, Sampler, Settings
from hdsl.distributions import Law
from hdsl.distributions.continuous import FLAT, LOG_NORMAL, NORMAL, STUDENT_T
from hdsl.errors import UnsupportedError
from hdsl.expr import Expr, Tape, evaluate, range_of, substitute, walk
from hdsl.ir import Factor, Observation, Program, Quantity, Unknown, prefixed
from hdsl.ir.domains import Ordered


def _has_pole(unknown: Unknown) -> bool:
    law = unknown.law
    return any(
        range_of(law.args[shape]).low < 1 and not (bound and law.family.support.holds(np.array(range_of(bound))).all())
        for shape, bound in zip(law.family.poles, (law.lower, law.upper), strict=True)
        if shape is not None
    )


def _is_precision(unknown: Unknown, program: Program) -> bool:
    """Whether a reader's scale grows without bound at the pole. That takes the pole away, and may be conjugate."""
    pole = 1e200 if unknown.law.family.poles[0] is None else 1e-200
    for reader in program.readers(unknown.name) if None in unknown.law.family.poles else ():
        if isinstance(reader, Factor) or not (reader.plain if isinstance(reader, Observation) else reader.law.plain):
            continue
        if reader.law.family in (NORMAL, LOG_NORMAL, STUDENT_T):
            at = {u.name: np.full(u.size, pole if u is unknown else 1.0) for u in program.unknowns}
            if (evaluate(reader.law.args[-1], at) > 1e50).all():
                return True
    return False


def with_poles(program: Program) -> list[Unknown]:
    return [u for u in program.unknowns if has_runs(u) or (_has_pole(u) and not _is_precision(u, program))]


def has_runs(unknown: Unknown) -> bool:
    """No engine can be given such an unknown itself."""
    return isinstance(unknown.joint, Ordered) and (unknown.joint.runs > 1 or any(unknown.law.ends()))


def without_poles(program: Program) -> tuple[Program, Mapping[str, Expr]]:
    """The program in the variables to be sampled, and the value of each unknown that was replaced."""
    return _unconstrained(program, with_poles(program))


def exportable(
    program: Program, quantities: Sequence[Quantity], predictions: Sequence[Unknown]
) -> tuple[Program, Sequence[Quantity], Sequence[Unknown]]:
    """For a program that people read, with only the stand-ins that it cannot do without."""
    for quantity in quantities:
        if any(getattr(node, "function", "") == "sorted" for node in walk([quantity.expr])):
            fix = "remove that line, and put it to the fit with `hdsl ask`"
            raise UnsupportedError(f"{quantity.name} is a quantile of unknowns, which only hdsl works out", fix=fix)
    moved, values = _unconstrained(program, list(filter(has_runs, program.unknowns)))
    return (
        moved,
        [replace(quantity, expr=substitute(quantity.expr, values)) for quantity in quantities],
        [replace(new, law=new.law.map(lambda expr: substitute(expr, values))) for new in predictions],
    )


def _unconstrained(program: Program, moved: Sequence[Unknown]) -> tuple[Program, Mapping[str, Expr]]:
    if not moved:
        return program, {}
    unknowns, factors, values = {u.name: u for u in program.unknowns}, list(program.factors), dict[str, Expr]()
    for unknown in moved:
        free = unknowns[unknown.name] = Unknown.of(
            prefixed("steps" if unknown.joint else unknown.law.family.link, unknown.name), unknown.dim, Law(FLAT)
        )
        value, log_jacobian = unknown.domain.constrain(free.var)
        values[unknown.name] = substitute(value, values)
        factors.append(Factor(unknown.name, unknown.log_density() + log_jacobian, unknown.dim))
    return replace(program, unknowns=tuple(unknowns.values()), factors=tuple(factors)).substitute(values), values


class _Recovering(Sampler):
    def __init__(self, sampler: Sampler, values: Mapping[str, Expr]) -> None:
        self._sampler, self._names, self._tape = sampler, list(values), Tape(values.values())
        self.efficiency, self.max_draws = sampler.efficiency, sampler.max_draws

    def draw(self, count: int) -> Draws:
        draws = self._sampler.draw(count)
        return replace(draws, values=dict(zip(self._names, self._tape(draws.values), strict=True)))

    def close(self) -> None:
        self._sampler.close()


def start_without_poles(start: Callable[[Program, Settings], Sampler], program: Program, settings: Settings) -> Sampler:
    moved, values = without_poles(program)
    sampler = start(moved, settings)
    return _Recovering(sampler, {u.name: values.get(u.name, u.var) for u in program.unknowns}) if values else sampler
