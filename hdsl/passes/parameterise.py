"""Sample each effect centred, non-centred or in between, by how much data it has.

On its link scale, let an effect's law have centre m and spread t, and let the data give it precision w about the
estimate e. Its conditional sd is then about s = t / sqrt(1 + w t^2), and we sample z, where

    effect = m + s^2 w (e - m) + s z.

That is non-centred where w t^2 is small and centred where it is large, level by level and for every t, so there is
no funnel at either end. The estimate follows any effect that this one nests in.

Where an intercept can absorb the effects' mean, the data say nothing about that mean: it is non-centred on its own,
and the intercept is sampled with the mean added. Any w and e give the same posterior.
"""

import math
from dataclasses import replace

import numpy as np

from hdsl.arrays import Floats
from hdsl.density import Density
from hdsl.density.latent import latent_gaussian, linear_model
from hdsl.density.modes import rough_mode
from hdsl.distributions import Law
from hdsl.distributions.continuous import FLAT
from hdsl.distributions.maths import log, sqrt
from hdsl.expr import ONE, ZERO, Data, Expr, Var, as_expr, evaluate, sum_of, total
from hdsl.ir import Capabilities, Plan, Program, Unknown, shown, suffixed, total_name, unshifted
from hdsl.ir.domains import Bounded, Domain
from hdsl.passes.information import Information, measure
from hdsl.passes.scales import soften_scales
from hdsl.passes.shifts import is_shiftable, replaced, shifted, upstream

RICH = 30.0  # w t^2 above which a level's own data outweigh its law so far that it can stay centred
POOR = 0.8  # and below which Gibbs samplers do better without conjugacy than with the funnel
HANDFUL = 10  # levels, up to which a sampler with no gradients can afford the form in between too

_LINKS = {"identity": Domain(), "log": Bounded(ZERO, None), "logit": Bounded(ZERO, ONE)}


def _is_effect(unknown: Unknown, between: bool) -> bool:
    """Whether its spread is unknown too, which is what makes a funnel."""
    family, law = unknown.law.family, unknown.law
    if family.standard is None or family.discrete or not law.plain or unknown.is_tied:
        return False
    spread = family.standard(*law.args)[1]
    return bool(spread.vars) and (family.location is not None or (between and unknown.dim is not None))


def parameterise(program: Program, capabilities: Capabilities) -> Plan:
    plan = Plan(program)
    small = all(unknown.size <= HANDFUL for unknown in program.unknowns)
    between = capabilities.gradients or (small and not linear_model(program))
    pending = [unknown.name for unknown in program.unknowns if _is_effect(unknown, between)]
    if not pending:
        return plan
    if capabilities.crossed_normals and linear_model(program):
        return _as_deviations(program)
    density = Density(program)
    rough = rough_mode(density)
    at = density.constrain(rough.centre[None])
    steps = {name: rough.scale[part] for name, part in density.slices.items()}
    while pending:
        # Children go first, so that a parent is judged by what reaches it through them; then the larger effect.
        effects = [unknown for unknown in plan.program.unknowns if unknown.name in pending]
        parents = {name for effect in effects for name in effect.vars}
        effect = max((effect for effect in effects if effect.name not in parents), key=lambda effect: effect.size)
        pending.remove(effect.name)
        step = _Effect(plan.program, effect, at, steps[effect.name]).rewritten(between, capabilities.compiles)
        for name in (done.name for done in step.recovery if done.name in pending):
            pending[pending.index(name)] = total_name(name)
            steps[total_name(name)] = steps[name]
        plan = plan.then(step)
    if rough.covariance is not None:  # it lies on a ridge that a fresh fit in the new unknowns would not find
        plan.program.memo["start"] = at
    return plan


def _as_deviations(program: Program) -> Plan:
    """Sample each effect of a Normal linear model as its deviation from the coefficients in its mean.

    The engine draws every grouping jointly with the coefficients, so they can absorb whatever the groupings share.
    """
    plan = Plan(program, declined=("left the Normal effects centred, since this engine draws them exactly",))
    for name in (unknown.name for unknown in program.unknowns if unknown.dim):
        prior = next(p for p in latent_gaussian(plan.program).conjugate.priors if p.statement.name == name)
        offset = sum_of(c * atom for atom, c in prior.form.items() if not (c.vars or atom.dim))
        if offset is not ZERO and isinstance(prior.statement, Unknown):
            plan = plan.then(shifted(plan.program, prior.statement, offset, suffixed(name, "deviation")))
    return plan


class _Effect:
    """One effect and its evidence. `at` is the rough fit, and gains a value for each unknown that is introduced."""

    def __init__(self, program: Program, effect: Unknown, at: dict[str, Floats], step: Floats) -> None:
        family = effect.law.family
        assert family.standard
        self.program, self.effect, self.at = program, effect, at
        self.name = shown(unshifted(effect.name))
        link = self.link = _LINKS[family.link]
        self.centre, self.spread = family.standard(*effect.law.args)
        self.z = Var(suffixed(effect.name, "z"), effect.dim)
        self.linked = at[self.z.name] = np.clip(evaluate(link.unconstrain(effect.var), at), -1e300, 1e300)
        self.evidence: Information = measure(
            program, effect, self.z, link.constrain(self.z)[0], at, step, self._shiftable()
        )
        self.typical = np.broadcast_to(evaluate(self.spread, at), self.linked.shape)[0]
        self.richness = self.evidence.precision * self.typical**2

    def _shiftable(self) -> list[Unknown]:
        """The other unbounded unknowns that could be added to this one in a predictor."""
        if self.effect.dim is None or self.effect.law.family.location is None:
            return []
        others = (unknown for unknown in self.program.unknowns if unknown is not self.effect)
        return [unknown for unknown in others if self.effect.name not in unknown.vars and is_shiftable(unknown)]

    def _partner(self) -> Unknown | None:
        """The intercept with the most room, if it has more than the effects' mean needs."""

        def room(unknown: Unknown) -> float:
            standard = unknown.law.family.standard
            spread = float(np.mean(evaluate(standard(*unknown.law.args)[1], self.at))) if standard else np.inf
            return spread / math.sqrt(unknown.size) / abs(self.evidence.partners[unknown.name])

        # What this effect's own value is made from cannot also take up its mean.
        sources = upstream(self.program, {*self.effect.vars, *self.evidence.drift})
        free = (u for u in self.program.unknowns if self.evidence.partners.get(u.name) and u.name not in sources)
        best = max(free, key=room, default=None)
        return best if best and room(best) > self.typical.mean() / np.sqrt(self.effect.size) else None

    def rewritten(self, between: bool, fixed_shape: bool) -> Plan:
        share = f"its data have {np.median(self.richness / (1 + self.richness)):.0%} of the say in a typical level"
        if not between:
            if np.median(self.richness) < POOR:
                return replace(self._non_centred(), notes=(f"non-centred {self.name}, since {share}",))
            return Plan(self.program, declined=(f"left {self.name} centred, since {share}",))
        partner = self._partner()
        free_mean = partner is not None or (not self.evidence.sees_mean and self.effect.size > 1)
        free_mean &= self.effect.law.family.location is not None
        # Levels that can meet a wall are best moved one at a time, which a shared mean would prevent.
        lines = (line for line in self.program.observations if self.effect.name in line.vars)
        if any(self.effect.name in line.law.walls(line.value).vars for line in lines):
            partner, free_mean = None, False
        if self.richness.min() > RICH and not free_mean and not fixed_shape:
            return Plan(self.program, declined=(f"left {self.name} centred, since {share}",))
        note = f"put {self.name} between centred and non-centred, level by level, since {share}"
        note += f"; its mean is sampled with {shown(unshifted(partner.name))}" if partner else ""
        plan = replace(self._between(partner, free_mean), notes=(note,))
        return plan.then(soften_scales(plan.program, self.spread.vars, self.richness, self.at))

    def _standard_law(self, scale: Expr) -> Law:
        law = self.effect.law
        return Law(law.family, (*law.args[:-2], ZERO, scale))

    def _non_centred(self) -> Plan:
        self.at[self.z.name] = (self.linked - evaluate(self.centre, self.at)) / self.typical
        standard, value = Unknown(self.z, self._standard_law(ONE)), self.centre + self.spread * self.z
        return replaced(self.program, self.effect, [standard], value, log_jacobian=log(self.spread))

    def _between(self, partner: Unknown | None, free_mean: bool) -> Plan:
        dim, at, shape = self.effect.dim, self.at, self.effect.size if self.effect.dim else ()
        w = Data(f"{self.name}_precision", self.evidence.precision.reshape(shape), dim)
        estimate = Data(f"{self.name}_estimate", self.evidence.estimate.reshape(shape), dim) + sum_of(
            self.evidence.drift.values()
        )
        sd = self.spread / sqrt(1 + w * self.spread**2)
        shift = sd**2 * w * (estimate - self.centre)
        deviation, log_jacobian, mean = shift + sd * self.z, log(sd), as_expr(0)
        at[self.z.name] = (self.linked - evaluate(self.centre + shift, at)) / evaluate(sd, at)
        if free_mean and dim:
            stretch = total(self.spread, dim) / total(sd, dim)
            mean = stretch * total(sd * self.z, dim) / dim.count
            deviation = deviation + (mean - total(deviation, dim) / dim.count)
            log_jacobian = log_jacobian + log(stretch) / dim.count
            at[self.z.name] -= evaluate(total(sd * self.z, dim) / total(sd, dim), at)
        linked, law = self.centre + deviation, self.effect.law
        if law.family.location is None:
            value, log_slope = self.link.constrain(linked)
            density, log_jacobian = law.log_density(value, inside=True), log_jacobian + log_slope
        else:  # from the deviation itself, which keeps its digits however small the spread is
            value, density = linked, self._standard_law(self.spread).log_density(deviation, inside=True)
        plan = replaced(
            self.program, self.effect, [Unknown(self.z, Law(FLAT))], value, density + log_jacobian, log_jacobian
        )
        return plan.then(self._absorbed(plan.program, partner.name, mean)) if partner else plan

    def _absorbed(self, program: Program, name: str, mean: Expr) -> Plan:
        """Sample the intercept plus the effects' mean in the intercept's place."""
        partner, rate = next(u for u in program.unknowns if u.name == name), self.evidence.partners[name]
        self.at[total_name(name)] = self.at[name] + rate * np.mean(self.linked - evaluate(self.centre, self.at))
        return shifted(program, partner, rate * mean)
