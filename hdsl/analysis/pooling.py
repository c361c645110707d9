"""How far each level's estimate was pulled in.

Shrinkage is the prior's share of the curvature of a level's log density, on the scale where the effect is unbounded,
averaged over the draws. In a conjugate model that is exactly the textbook's weight on the prior mean: eta / (eta + n)
for Beta-Binomial, beta / (beta + exposure) for Gamma-Poisson, and sigma^2 / (sigma^2 + n tau^2) for Normal-Normal.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from hdsl.analysis.variance import variance_shares
from hdsl.arrays import Array, Floats, Ints
from hdsl.distributions.discrete import BETA_BINOMIAL, BINOMIAL, POISSON
from hdsl.errors import UsageError
from hdsl.expr import ONE, Apply, Expr, evaluate
from hdsl.ir import Factor, Observation, Quantity, Unknown, shown
from hdsl.results import Grid, ModelDraws
from hdsl.results.summary import DEFAULT_INTERVAL, check_interval
from hdsl.simulation import Block, Reader, slices

DRAWS = 1000
STEP = 0.01  # of the finite differences, in posterior spreads
SEARCHED = np.sinh(np.linspace(-14, 14, 57))  # in posterior spreads from the median
NARROWINGS = 50

type Statement = Unknown | Observation | Factor


@dataclass(frozen=True, eq=False)
class Pooling:
    """table: `level`, `size`, `separate`, `pooled`, `partial` with its `lower` and `upper`, and `shrinkage`.

    `separate` and `pooled` maximise the likelihood, with the other unknowns at their posterior medians. `separate` is
    NaN for a level with no data, and may be infinite. `variance` has a row for each level of a Normal model.
    """

    name: str
    grouping: str
    table: Grid
    size_unit: str
    variance: Grid | None
    notes: tuple[str, ...]


@dataclass(frozen=True)
class _Scale:
    """The effect as a function of an unbounded value."""

    low: float
    high: float

    def value(self, z: Floats) -> Array:
        if np.isfinite(self.high - self.low):
            return np.asarray(self.low + (self.high - self.low) * special.expit(z))
        return self.low + np.exp(z) if np.isfinite(self.low) else self.high - np.exp(z) if np.isfinite(self.high) else z

    def unbounded(self, x: Floats) -> Array:
        if np.isfinite(self.high - self.low):
            return np.asarray(special.logit((x - self.low) / (self.high - self.low)).clip(-15, 15))
        gap = np.minimum(x - self.low, self.high - x)
        return np.log(gap).clip(-200) if np.isfinite(self.low) or np.isfinite(self.high) else x

    def jacobian_curvature(self, z: Floats) -> Array:
        return np.asarray(2 * special.expit(z) * special.expit(-z) * np.isfinite(self.high - self.low))


class _Terms:
    """The log density of some statements as a function of each level's effect, with all else held fixed."""

    def __init__(self, statements: Sequence[Statement], effect: Unknown, reader: Reader) -> None:
        self.blocks = [Block([statement.log_density()], statement.dim) for statement in statements]
        self.effect, self.reader = effect, reader
        self.width = max([effect.size, *(block.size for block in self.blocks)])

    def given(self, inputs: Sequence[dict[str, Floats]]) -> Callable[[Floats], Floats]:
        def by_level(values: Floats) -> Floats:
            sums = [
                _sum_by(block.tape(own | {key: values[None, levels]})[0], levels, self.effect.size)
                for block, own in zip(self.blocks, inputs, strict=True)
                for key, levels in block.reading(self.effect.name).items()
            ]
            return sum(sums, np.zeros((1, self.effect.size)))

        return by_level

    def curvature(self, points: Sequence[Floats], step: Floats, among: slice) -> Floats:
        below, middle, above = map(self.given([self.reader.inputs(block, among) for block in self.blocks]), points)
        return np.asarray((2 * middle - below - above) / step**2)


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
    evidence, prior = _Terms(informing, effect, reader), _Terms(shaping, effect, reader)
    scale = _Scale(effect.var.low, effect.var.high)
    with np.errstate(all="ignore"):
        points = [np.quantile(values, [0.16, 0.5, 0.84], axis=0) for _, values in reader.runs(effect.var, effect.dim)]
        low, centre, high = scale.unbounded(np.concatenate(points, axis=1))
        width = np.where(high > low, (high - low) / 2, 1.0)
        step = STEP * (width if effect.law.range() == (-np.inf, np.inf) else np.minimum(width, 1))
        shrinkage = _shrinkage(evidence, prior, scale, centre, step)
        by_level = evidence.given([_medians(reader, block) for block in evidence.blocks])
        separate = _maximum(lambda z: by_level(scale.value(z))[0], centre, width)
        pooled = _maximum(
            lambda z: by_level(scale.value(z.repeat(effect.size))).sum(axis=1),
            np.median(centre, keepdims=True),
            np.median(width, keepdims=True),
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
    if len(effects) != 1 or effects[0].var.discrete or effects[0].ordered:
        known = [q.name for q in model.reported if q.dim and q.role == "unknown" and q is not quantity]
        cause = f"'{quantity.name}' is not a continuous effect with a prior for every level, so it is not pooled"
        raise UsageError(cause, fix=f"try {', '.join(known)}" if known else "give the model a line such as a[g] ~ ...")
    return effects[0]


def _medians(reader: Reader, block: Block) -> dict[str, Floats]:
    found = {}
    for key, leaf in block.leaves.items():
        medians = np.concatenate([np.median(values, axis=0) for _, values in reader.runs(leaf.node, leaf.node.dim)])
        found[key] = medians[None] if leaf.positions is None else medians[None, leaf.positions]
    return found


def _sum_by(terms: Floats, levels: Ints, size: int) -> Floats:
    flat = (levels + size * np.arange(len(terms))[:, None]).ravel()
    return np.bincount(flat, terms.ravel(), len(terms) * size).reshape(-1, size).astype(float)


def _shrinkage(evidence: _Terms, prior: _Terms, scale: _Scale, centre: Floats, step: Floats) -> Floats:
    points, count = [scale.value(centre + side * step) for side in (-1, 0, 1)], evidence.reader.count
    total, used = np.zeros(len(centre)), np.zeros(len(centre))
    for among in slices(count, evidence.width):
        pull = np.maximum(prior.curvature(points, step, among) + scale.jacobian_curvature(centre), 0)
        weights = pull / (pull + np.maximum(evidence.curvature(points, step, among), 0))
        weights = np.broadcast_to(weights, (among.stop - among.start, len(centre)))
        total, used = total + np.nansum(weights, axis=0), used + np.isfinite(weights).sum(axis=0)
    return total / used


def _maximum(function: Callable[[Floats], Floats], centre: Floats, width: Floats) -> Floats:
    """Where each element of the function peaks: infinite if it never falls, and NaN if it is flat."""

    def height(offset: Floats | float) -> Floats:
        return np.nan_to_num(function(centre + width * offset), nan=-np.inf, neginf=-np.inf)

    heights = np.array([height(offset) for offset in SEARCHED])
    best = heights.argmax(axis=0).clip(1, len(SEARCHED) - 2)
    low, high = SEARCHED[best - 1], SEARCHED[best + 1]
    for _ in range(NARROWINGS):
        left, right = low + 0.45 * (high - low), low + 0.55 * (high - low)
        rising = height(left) < height(right)
        low, high = np.where(rising, left, low), np.where(rising, high, right)
    at_start, at_end = np.isclose(heights[[0, -1]], heights.max(axis=0), rtol=1e-12, atol=1e-9)
    return np.select([at_start & at_end, at_start, at_end], [np.nan, -np.inf, np.inf], centre + width * low)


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
