"""Sum out Bernoulli unknowns, such as the labels of a mixture, to be redrawn exactly afterwards."""

from dataclasses import replace

from hdsl.density.local import local_log_density
from hdsl.distributions import Law
from hdsl.distributions.discrete import BERNOULLI
from hdsl.expr import ONE, ZERO, Expr, call, substitute
from hdsl.ir import Capabilities, Factor, Plan, Program, Unknown, shown

LEAST = -1e300  # stands for a log density of minus infinity


def sum_out_indicators(program: Program, capabilities: Capabilities) -> Plan:
    plan = Plan(program)
    for indicator in reversed(program.unknowns):
        if indicator.law.family is BERNOULLI and indicator.law.plain:
            plan = plan.then(_sum_out(plan.program, indicator))
    return plan


def _defined(term: Expr) -> Expr:
    """Where one value's density overflows or is undefined, the other value must still count."""
    return call("if_else", call("gt", term, LEAST), term, LEAST)


def _sum_out(program: Program, indicator: Unknown) -> Plan:
    name = indicator.name
    shapes_unknown = any(isinstance(reader, Unknown) for reader in program.readers(name))
    if shapes_unknown or (local := local_log_density(program, indicator)) is None:
        return Plan(
            program, declined=(f"kept {shown(name)}: it shapes another unknown, or a term reads several of it",)
        )
    off, on = (_defined(substitute(local, {name: value})) for value in (ZERO, ONE))
    either = call("log_add_exp", off, on)
    term = either + call("log_indicator", call("gt", either, LEAST))
    summed = program.marginalised(indicator, [Factor(shown(name), term, indicator.dim)])
    redraw = replace(indicator, law=Law(BERNOULLI, (call("inv_logit", on - off),)))
    return Plan(summed, (redraw,), (f"summed out {shown(name)}, to be redrawn exactly",))
