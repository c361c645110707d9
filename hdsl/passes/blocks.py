"""For a Gibbs engine: write Normal effects so that it updates them together, or mixes well where it cannot.

Effects about 0 join the coefficients of their mean in one block. Out of a block, an intercept and an effect would crawl
along a ridge, so there the intercept becomes the effect's mean: hierarchical centring (Gelfand, Sahu and Carlin, 1995).
"""

from dataclasses import replace

from hdsl.density.latent import latent_gaussian
from hdsl.expr import ONE, Take, sum_of
from hdsl.expr.linear import variable_of
from hdsl.ir import Capabilities, Plan, Program, shown, suffixed
from hdsl.passes.shifts import shifted


def arrange_blocks(program: Program, capabilities: Capabilities) -> Plan:
    plan = Plan(program)
    if not (gibbs := capabilities.gibbs):
        return plan
    if gibbs.too_dense(program):
        return _about_the_intercept(program)
    for name in (unknown.name for unknown in reversed(program.unknowns) if unknown.vars):
        latent = latent_gaussian(plan.program)
        for effect, prior in zip(latent.unknowns, latent.priors, strict=True):
            mean = effect.law.args[0]
            is_regression = all((variable_of(atom) or not atom.vars) and not c.vars for atom, c in prior.form.items())
            if effect.name == name and mean.vars and is_regression and name in gibbs.in_blocks(plan.program):
                note = f"sampled {shown(name)} as a deviation from its mean, so that one block can update both"
                step = shifted(plan.program, effect, -mean, suffixed(name, "deviation"))
                plan = plan.then(replace(step, notes=(note,)))
    return plan


def _about_the_intercept(program: Program) -> Plan:
    """Of a Normal linear model. The effect with the fewest levels takes the intercept."""
    latent = latent_gaussian(program).conjugate
    form = next((form for rows in latent.lines[:1] for form in latent.predictors(rows).values()), {})
    added = {variable_of(atom): atom for atom, coefficient in form.items() if coefficient is ONE}
    intercept = next((u for u in latent.coefficients if u.var in added), None)
    effects = [u for u in latent.effects if isinstance(added.get(u.var), Take) and not u.law.args[0].vars]
    if not (intercept and effects) or any(effect.name in intercept.vars for effect in latent.effects):
        return Plan(program)
    effect = min(effects, key=lambda unknown: unknown.size)
    plan = shifted(program, effect, intercept.var)
    # The intercept now cancels in the rows. Summing their terms afresh shows the engine that it does.
    latent, (rows, *others) = latent_gaussian(plan.program), plan.program.observations
    sums = {part: sum_of(c * atom for atom, c in form.items()) for part, form in latent.predictors(rows).items()}
    rows = replace(rows, law=rows.law.map(lambda arg: sums.get(arg, arg)))
    note = f"made {shown(intercept.name)} the mean of {shown(effect.name)}, since one block for all would be too slow"
    return replace(plan, program=replace(plan.program, observations=(rows, *others)), notes=(note,))
