"""Leave out the levels that no term reads, to be drawn afterwards. A vague prior there would stall a sampler."""

from dataclasses import replace

import numpy as np

from hdsl.arrays import Bools
from hdsl.distributions.continuous import NORMAL
from hdsl.expr import Apply, Data, Dim, Expr, Index, Take, call, take, walk
from hdsl.ir import Assign, Capabilities, Plan, Program, Unknown, shown, suffixed


def defer_unread_levels(program: Program, capabilities: Capabilities) -> Plan:
    plan = Plan(program)
    for name in (unknown.name for unknown in reversed(program.unknowns) if unknown.dim):
        effect = next(unknown for unknown in plan.program.unknowns if unknown.name == name)
        # Unread Normal levels cost a sampler nothing, and engines treat a whole Normal effect best.
        easy = effect.law.family is NORMAL and effect.law.plain
        if (
            effect.law.family.draw
            and not (easy or effect.is_tied)
            and 0 < (read := _read(plan.program, effect)).mean() < 1
        ):
            plan = plan.then(_split(plan.program, effect, read))
    return plan


def _read(program: Program, effect: Unknown) -> Bools:
    """The levels on which some other statement depends."""
    terms = [statement.log_density() for statement in program.readers(effect.name)]
    nodes = [node for node in walk(terms, lambda node: effect.name in node.vars) if effect.name in node.vars]
    needed: dict[Expr, Bools] = {node: np.full(node.dim.size if node.dim else 1, node in terms) for node in nodes}
    for node in reversed(nodes):
        for child in (child for child in node.children if child in needed):
            if isinstance(node, Take):
                needed[child][np.atleast_1d(node.index.values)[needed[node]]] = True
            else:
                needed[child] |= needed[node] if isinstance(node, Apply) and child.dim else needed[node].any()
    return needed.get(effect.var, np.zeros(effect.size, bool))


def _split(program: Program, effect: Unknown, read: Bools) -> Plan:
    whole = effect.dim
    assert whole

    def part(suffix: str, levels: Bools) -> tuple[Unknown, Expr]:
        """Some levels as an unknown of their own, and that spread over all levels, with any value at the others."""
        dim = Dim(f"{whole.name}_{suffix}", int(levels.sum()))
        law = effect.law.restrict(Index(dim.name, np.flatnonzero(levels), dim, whole))
        unknown = Unknown.of(suffixed(effect.name, suffix), dim, law)
        return unknown, take(unknown.var, Index(whole.name, (np.cumsum(levels) - 1).clip(0), whole, dim))

    (kept, value), (rest, drawn) = part("read", read), part("unread", ~read)
    changed = replace(program, unknowns=tuple(kept if unknown is effect else unknown for unknown in program.unknowns))
    recovery = rest, Assign(effect.var, call("if_else", Data("is_read", read, whole), value, drawn))
    note = f"left out {rest.size:,} of the levels of {shown(effect.name)}, which no row reads, to be drawn afterwards"
    return Plan(changed.substitute({effect.name: value}), recovery, (note,))
