"""Sum out unknowns that have a few possible values, such as the labels of a mixture, to be redrawn exactly afterwards.

This is variable elimination, a whole vector at a time. The terms that read a label are written out at each of its
values and summed. The sum may read other labels, which are then summed out of it in their turn.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from hdsl.density.local import local_log_density
from hdsl.distributions import Law
from hdsl.distributions.categorical import CATEGORICAL, categorical, codes_of, log_sum_exp, pick
from hdsl.distributions.continuous import FLAT
from hdsl.distributions.discrete import BERNOULLI
from hdsl.expr import Apply, Const, Data, Dim, Expr, call, evaluate, range_of, substitute, sum_of, total, walk
from hdsl.expr.linear import summands
from hdsl.ir import Assign, Capabilities, Factor, Plan, Program, Unknown, shown, suffixed
from hdsl.passes.chains import sum_out_chain

LEAST = -1e300  # stands for a log density of minus infinity
FEW_VALUES = 16  # of a count or a joint table, up to which the sum is quicker than sampling it
MOST_VALUES = 256  # and up to which it is made for a backend that cannot sample it
MOST_NODES = 30_000  # in the sum; with more, building a gradient or a program takes many seconds
# With only these, and finite data, a term is finite wherever its unknowns are inside their supports.
_SAFE = frozenset({"add", "sub", "mul", "div", "neg", "square", "log", "exp", "log_add_exp"})

type Case = Callable[[Program, Unknown, Sequence[float]], Plan | None]


def sum_out_labels(program: Program, capabilities: Capabilities) -> Plan:
    """The finest labels go first, since summing a coarser one would tie their elements together."""
    plan, most = Plan(program), FEW_VALUES if capabilities.discrete_unknowns else MOST_VALUES
    for name in [u.name for u in sorted(program.unknowns, key=lambda u: u.size) if u.var.discrete][::-1]:
        label = next(unknown for unknown in plan.program.unknowns if unknown.name == name)
        if (values := values_of(label)) and (len(values) <= most or label.law.family is CATEGORICAL):
            plan = plan.then(_sum_out(plan.program, label, values, most))
    return plan


def values_of(unknown: Unknown) -> tuple[float, ...] | None:
    """All that a discrete unknown can take, if they are few enough to list."""
    if unknown.law.family is CATEGORICAL:
        return codes_of(unknown.law)
    low, high = unknown.var.low, unknown.var.high
    is_plain = unknown.var.discrete and unknown.law.plain and high - low < MOST_VALUES
    return tuple(map(float, range(math.ceil(low), math.floor(high) + 1))) if is_plain else None


def defined(term: Expr) -> Expr:
    """Where one value's density overflows or is undefined, the other values must still count."""
    return call("if_else", call("gt", term, LEAST), term, LEAST)


def table(term: Expr, name: str, values: Sequence[float | Expr]) -> list[Expr]:
    """A log density at each value of an unknown."""
    return [substitute(term, {name: value if isinstance(value, Expr) else Const(value)}) for value in values]


def _sum_out(program: Program, label: Unknown, values: Sequence[float], most: int) -> Plan:
    name = label.name
    if (opened := _with_flat_children(program, label)) is None:
        reason = "it shapes a discrete unknown, or the bounds of another"
    elif len(values) * len(walk(line.log_density() for line in opened.readers(name))) > MOST_NODES:
        reason = "together with the labels that it is read with, it has too many combinations"
    else:
        cases: list[Case] = [_by_element, sum_out_chain]
        cases += [_as_a_whole] * (label.size * math.log(len(values)) <= math.log(most) + 1e-9)
        if plan := next(filter(None, (case(opened, label, values) for case in cases)), None):
            return plan
        reason = "a term reads several of its elements, which have too many combinations"
    return Plan(program, declined=(f"kept {shown(name)}: {reason}",))


def _with_flat_children(program: Program, label: Unknown) -> Program | None:
    """With the density of each unknown that the label shapes as a factor, which can then be summed over."""
    children = [u for u in program.unknowns if label.name in u.vars and u is not label]
    if any(u.var.discrete or u.joint or any(e and label.name in e.vars for e in u.law.ends()) for u in children):
        return None
    flat = {u.name: replace(u, law=Law(FLAT, (), *u.law.ends())) for u in children}
    factors = (*program.factors, *(Factor(f"{u.name}_prior", u.log_density(), u.dim) for u in children))
    return replace(program, unknowns=tuple(flat.get(u.name, u) for u in program.unknowns), factors=factors)


def _is_safe(term: Expr) -> bool:
    def is_safe(node: Expr) -> bool:
        if not node.vars:
            return bool(np.isfinite(evaluate(node)).all())
        is_unbounded = isinstance(node, Apply) and node.function == "exp" and range_of(node).high == math.inf
        return not isinstance(node, Apply) or (node.function in _SAFE and not is_unbounded)

    return all(map(is_safe, walk([term], lambda node: node.vars)))


def _scalars_first(term: Expr) -> Expr:
    """A component's weight and normalising constant are then added to its rows in one step."""
    parts = list(summands(term))
    return sum_of(part for part in parts if not part.dim) + sum_of(part for part in parts if part.dim)


def _summed(program: Program, label: Unknown, terms: Sequence[Expr], dim: Dim | None) -> tuple[Program, list[Expr]]:
    """The program with the sum in the place of the label's terms, and those terms made safe to compare."""
    terms = list(map(_scalars_first, terms))
    if all(map(_is_safe, terms)):
        term = log_sum_exp(terms)
    else:
        term = log_sum_exp(terms := list(map(defined, terms)))
        term += call("log_indicator", call("gt", term, LEAST))
    return program.marginalised(label, [Factor(shown(label.name), term, dim)]), list(terms)


def _note(label: Unknown) -> tuple[str]:
    return (f"summed out {shown(label.name)}, to be redrawn exactly",)


def _by_element(program: Program, label: Unknown, values: Sequence[float]) -> Plan | None:
    """Where each term reads one element: a label for each row, or one that several rows share."""
    if label.is_serial or (local := local_log_density(program, label)) is None:
        return None
    summed, terms = _summed(program, label, table(local + label.law.walls(label.var), label.name, values), label.dim)
    is_binary = label.law.family is BERNOULLI
    law = Law(BERNOULLI, (call("inv_logit", terms[1] - terms[0]),)) if is_binary else categorical(terms, values)
    return Plan(summed, (replace(label, law=law),), _note(label))


def _as_a_whole(program: Program, label: Unknown, values: Sequence[float]) -> Plan:
    """Over every combination of its elements, as for a few switches that each keep or drop a predictor."""
    lines = [line for line in program.readers(label.name) if line is not label]
    whole = total(label.law.log_density(label.var), label.dim) + sum_of(total(s.log_density(), s.dim) for s in lines)
    cells = [Data(label.name, c if label.dim else c[0], label.dim) for c in product(values, repeat=label.size)]
    summed, terms = _summed(program, label, table(whole, label.name, cells), None)
    cell = Unknown.of(suffixed(label.name, "cell"), None, categorical(terms, range(len(cells))))
    return Plan(summed, (cell, Assign(label.var, pick(cell.var, range(len(cells)), cells))), _note(label))
