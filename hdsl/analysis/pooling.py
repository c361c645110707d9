"""How far each level's estimate was pulled in.

Shrinkage is the prior's share of the curvature of a level's log density, on the scale where the effect is unbounded,
averaged over the draws. In a conjugate model that is exactly the textbook's weight on the prior mean: eta / (eta + n)
for Beta-Binomial, beta / (beta + exposure) for Gamma-Poisson, and sigma^2 / (sigma^2 + n tau^2) for Normal-Normal.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from hdsl.analysis.levelwise import LevelDensity, Statement, Surface, curvature, peak
from hdsl.analysis.variance import variance_shares
from hdsl.arrays import Array, Floats
from hdsl.distributions.discrete import BETA_BINOMIAL, BINOMIAL, POISSON
from hdsl.errors import UsageError
from hdsl.expr import ONE, Apply, Expr, evaluate
from hdsl.ir import Observation, Quantity, Unknown, shown
from hdsl.ir.domains import RangeTransform
from hdsl.results import Grid, ModelDraws
from hdsl.results.summary import DEFAULT_INTERVAL, check_interval
from hdsl.simulation import Block, Reader, slices

DRAWS = 1000
REAL_LINE = (-np.inf, np.inf)


@dataclass(frozen=True, eq=False)
class Pooling:
    """table: `level`, `size`, `separate`, `pooled`, `partial` with its `lower` and `upper`, and `shrinkage`.

    `separate` and `pooled` maximise the likelihood over a level's own effects, with the other unknowns at their
    posterior medians. `separate` may be infinite, and is NaN where a level's data do not settle it. `variance` has a
    row for each level of a Normal model.
    """

    name: str
    grouping: str
    table: Grid
    size_unit: str
    variance: Grid | None
    notes: tuple[str, ...]


class _Scale(RangeTransform):
    """The effect as a function of an unbounded value."""

    def value(self, z: Floats) -> Floats:
        return self.constrain(z)[0]

    def unbounded(self, x: Floats) -> Floats:
        return self.unconstrain(x, 15 if self.ends == 2 else 200)

    def under(self, surface: Surface) -> Surface:
        """The surface with its first effect on this scale."""
        return lambda z: surface(np.vstack([self.value(z[0]), z[1:]]))

    def jacobian_curvature(self, z: Floats) -> Array:
        return np.asarray(2 * special.expit(z) * special.expit(-z) * (self.ends == 2))


def pooling(draws: ModelDraws, name: str, interval: float = DEFAULT_INTERVAL) -> Pooling:
    quantity, reader = draws.quantity(name), Reader(draws, DRAWS)
    shown_as = Block([quantity.expr], quantity.dim)
    effect = _effect(draws, quantity, shown_as)
    assert quantity.dim
    readers = draws.binding.model.program.readers(effect.name)
    siblings = [line for line in readers if isinstance(line, Unknown) and line.dim is effect.dim]
    others = [line for line in readers if line not in siblings]
    observed = [line for line in others if isinstance(line, Observation)]
    # An effect that is correlated with this one is part of its prior, unless nothing else tells of this one.
    informing, shaping = (others, [effect, *siblings]) if others else (list(siblings), [effect])
    effects = [effect, *_partners(draws, effect, observed)]
    shaping += [partner for partner in effects if partner not in shaping]
    evidence, prior = LevelDensity(informing, effects, reader), LevelDensity(shaping, effects, reader)
    scale = _Scale(effect.var)
    with np.errstate(all="ignore"):
        points = np.stack([_quantiles(reader, own.var, [0.16, 0.5, 0.84]) for own in effects], axis=1)
        points[:, 0] = scale.unbounded(points[:, 0])
        low, centre, high = points
        width = np.where(high > low, (high - low) / 2, 1.0)
        near = width if effect.law.range() == REAL_LINE else np.minimum(width, 1)
        shrinkage = _shrinkage(evidence, prior, scale, centre, near)
        by_level = scale.under(evidence.given(partial(_medians, reader)))
        separate = peak(by_level, centre, width)
        pooled = peak(
            lambda z: by_level(z.repeat(effect.size, axis=1)).sum(axis=1, keepdims=True),
            np.median(centre, axis=1, keepdims=True),
            np.median(width, axis=1, keepdims=True),
        )
        held, (key,) = _medians(reader, shown_as), shown_as.reading(effect.name)
        separate, pooled = (
            shown_as.tape(held | {key: np.broadcast_to(scale.value(z), (1, effect.size))})[0][0]
            for z in (separate, pooled)
        )
    found = draws.spread(quantity, check_interval(interval))
    size, unit = _sizes(observed or informing, effect)
    columns = {"size": size, "separate": separate, "pooled": pooled, "partial": found.median}
    columns |= {"lower": found.lower, "upper": found.upper, "shrinkage": shrinkage}
    notes = [f"Size is in {unit}. Shrinkage is the weight on the prior: 0 is separate, and 1 is fully pooled."]
    if children := [shown(line.name) for line in informing if isinstance(line, Unknown)]:
        notes.append(f"The evidence on {name} is the fitted {', '.join(children)}, which was itself pulled in.")
    if not effect.law.vars:
        notes.append(f"The prior of {name} has no unknowns, so the levels learn nothing from one another.")
    table = Grid({"level": quantity.dim.labels, **columns})
    return Pooling(name, quantity.dim.name, table, unit, variance_shares(draws, interval, effect.name), tuple(notes))


def _effect(draws: ModelDraws, quantity: Quantity, block: Block) -> Unknown:
    """The one continuous unknown that gives the quantity its levels."""
    model = draws.binding.model
    effects = [u for u in model.program.unknowns if u.dim and u.dim is quantity.dim and len(block.reading(u.name)) == 1]
    if len(effects) != 1 or effects[0].var.discrete or effects[0].joint:
        known = [q.name for q in model.reported if q.dim and q.role == "unknown" and q is not quantity]
        cause = f"'{quantity.name}' is not a continuous effect with a prior for every level, so it is not pooled"
        raise UsageError(cause, fix=f"try {', '.join(known)}" if known else "give the model a line such as a[g] ~ ...")
    return effects[0]


def _partners(draws: ModelDraws, effect: Unknown, observed: Sequence[Observation]) -> list[Unknown]:
    """The other effects of the same levels that these rows inform, as a slope goes with its intercept."""
    read = {name for line in observed for name in line.log_density().vars} - {effect.name}
    unknowns = [own for own in draws.binding.model.program.unknowns if own.name in read and own.dim is effect.dim]
    return [own for own in unknowns if own.law.range() == REAL_LINE and not (own.var.discrete or own.joint)]


def _quantiles(reader: Reader, node: Expr, shares: Sequence[float]) -> Floats:
    return np.hstack([np.quantile(values, shares, axis=0) for _, values in reader.runs(node, node.dim)])


def _medians(reader: Reader, block: Block) -> dict[str, Floats]:
    found = {key: _quantiles(reader, leaf.node, [0.5]) for key, leaf in block.leaves.items()}
    return {
        key: found[key] if leaf.positions is None else found[key][:, leaf.positions]
        for key, leaf in block.leaves.items()
    }


def _shrinkage(evidence: LevelDensity, prior: LevelDensity, scale: _Scale, centre: Floats, width: Floats) -> Floats:
    reader, total, used = evidence.reader, np.zeros(evidence.size), np.zeros(evidence.size)
    for among in slices(reader.count, evidence.width):
        pull, push = (
            curvature(scale.under(terms.given(partial(reader.inputs, among=among))), centre, width) / width[0] ** 2
            for terms in (prior, evidence)
        )
        pull = np.maximum(pull + scale.jacobian_curvature(centre[0]), 0)
        weights = np.broadcast_to(pull / (pull + np.maximum(push, 0)), (among.stop - among.start, evidence.size))
        total, used = total + np.nansum(weights, axis=0), used + np.isfinite(weights).sum(axis=0)
    return total / used


def _sizes(statements: Sequence[Statement], effect: Unknown) -> tuple[Floats, str]:
    measures = [_measure(statement) for statement in statements]
    if len({unit for _, unit in measures}) != 1:
        measures = [(ONE, "rows")] * max(1, len(statements))
    size = np.zeros(effect.size)
    for statement, (amount, _) in zip(statements, measures, strict=False):
        for levels in Block([statement.log_density()], statement.dim).reading(effect.name).values():
            size += np.bincount(levels, np.broadcast_to(evaluate(amount), len(levels)), effect.size)
    return size, measures[0][1]


def _measure(statement: Statement) -> tuple[Expr, str]:
    """How much data each term holds, and of what kind."""
    if not isinstance(statement, Observation):
        return ONE, f"levels of {statement.dim.name}" if statement.dim else "terms"
    family, first = statement.law.family, statement.law.args[0]
    if family in (BINOMIAL, BETA_BINOMIAL) and not first.vars:
        return first, "trials"
    if family is POISSON and isinstance(first, Apply) and first.function == "mul":
        for exposure in (part for part in first.children if part.dim and not part.vars):
            return exposure, "exposure"
    return ONE, "rows"
