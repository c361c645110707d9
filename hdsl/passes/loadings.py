"""Undo a user's own non-centring in a Normal linear model, so that it collapses as the centred form does.

In `s * z[g]` the rows' coefficients hold an unknown, so they could not be summed once and for all.
"""

from dataclasses import replace

from hdsl.density.latent import latent_gaussian, loading_of
from hdsl.distributions import Law
from hdsl.distributions.continuous import NORMAL
from hdsl.distributions.maths import log
from hdsl.expr import ONE, substitute, sum_of
from hdsl.expr.linear import factorise, linear_form
from hdsl.ir import Capabilities, Plan, Program, Unknown, shown, suffixed
from hdsl.passes.shifts import replaced


def absorb_loadings(program: Program, capabilities: Capabilities) -> Plan:
    plan = Plan(program)
    for name in (unknown.name for unknown in program.unknowns if unknown.dim and not unknown.vars):
        latent = latent_gaussian(plan.program).conjugate
        prior = next((prior for prior in latent.priors if prior.statement.name == name), None)
        is_read_by_rows = not any(name in unknown.vars for unknown in plan.program.unknowns)
        if not (capabilities.collapse_normals and prior and is_read_by_rows and isinstance(prior.statement, Unknown)):
            continue
        if (loading := loading_of(prior, [residual.form for residual in latent.residuals])) is ONE:
            continue
        old = prior.statement
        new = Unknown.of(suffixed(name, "scaled"), old.dim, Law(NORMAL, tuple(loading * arg for arg in old.law.args)))
        lines = []
        for line in plan.program.observations:
            if name in line.vars:
                terms = (
                    factorise(c)[1] * substitute(atom, {name: new.var}) if name in atom.vars else c * atom
                    for atom, c in linear_form(line.law.args[0], latent.names).items()
                )
                line = replace(line, law=replace(line.law, args=(sum_of(terms), line.law.args[1])))
            lines.append(line)
        changed = replace(plan.program, observations=tuple(lines))
        step = replaced(changed, old, [new], new.var / loading, log_jacobian=-log(loading))
        plan = plan.then(replace(step, notes=(f"took {shown(name)} together with the scale that multiplies it",)))
    return plan
