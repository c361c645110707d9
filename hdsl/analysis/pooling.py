"""How far each level's estimate was pulled in.

Shrinkage is the prior's share of the curvature of a level's log density, on the scale where the effect is unbounded,
averaged over the draws. In a conjugate model that is exactly the textbook's weight on the prior mean: eta / (eta + n)
for Beta-Binomial, beta / (beta + exposure) for Gamma-Poisson, and sigma^2 / (sigma^2 + n tau^2) for Normal-Normal.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np
from scipy import special

from hdsl.analysis.variance import variance_shares
from hdsl.arrays import Array, Floats, Ints
from hdsl.distributions.discrete import BETA_BINOMIAL, BINOMIAL, POISSON
from hdsl.errors import UsageError
from hdsl.expr import ONE, Apply, Expr, evaluate
from hdsl.ir import Factor, Observation, Quantity, Unknown, shown
from hdsl.ir.domains import RangeTransform
from hdsl.results import Grid, ModelDraws
from hdsl.results.choosing import structured
from hdsl.results.summary import DEFAULT_INTERVAL, check_interval
from hdsl.simulation import Block, Reader, slices

DRAWS = 1000
REAL_LINE = (-np.inf, np.inf)
SEARCHED = np.sinh(np.linspace(-14, 14, 57))  # in widths from the centre
NARROWINGS = 50
NEWTON_STEPS = 20
STEP = 0.01  # of the finite differences, in widths
FLAT = 1e-6  # a curvature below this, in widths, is rounding error

type Statement = Unknown | Observation | Factor
type Surface = Callable[[Floats], Floats]  # (effect, level) -> (draw, level)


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

    def under(self, surface: Surface) -> Surface:
        """The surface with its first effect on this scale."""
        return lambda z: surface(np.vstack([self.constrain(z[0])[0], z[1:]]))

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
        points[:, 0] = scale.unconstrain(points[:, 0], 15 if scale.ends == 2 else 200)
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
            shown_as.tape(held | {key: np.broadcast_to(scale.constrain(z)[0], (1, effect.size))})[0][0]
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
    if draws.binding.levels.is_columns(quantity.dim):
        cause = f"'{quantity.name}' has a value for each term, and terms have no rows of their own to pool"
        raise UsageError(cause, fix=f"name a group effect, or plot the intervals of {quantity.name}")
    if not structured(draws.binding).isdisjoint(quantity.expr.vars):
        cause = (
            f"'{quantity.name}' has a prior with structure, which pulls each level to its neighbours, not to one mean"
        )
        raise UsageError(cause, fix=f"plot the intervals of {quantity.name}")
    effects = [u for u in model.program.unknowns if u.dim and u.dim is quantity.dim and len(block.reading(u.name)) == 1]
    if len(effects) != 1 or effects[0].var.discrete or effects[0].is_tied:
        known = [q.name for q in model.reported if q.dim and q.role == "unknown" and not q.levels and q is not quantity]
        cause = f"'{quantity.name}' is not a continuous effect with a prior for every level, so it is not pooled"
        raise UsageError(cause, fix=f"try {', '.join(known)}" if known else "give the model a line such as a[g] ~ ...")
    return effects[0]


def _partners(draws: ModelDraws, effect: Unknown, observed: Sequence[Observation]) -> list[Unknown]:
    """The other effects of the same levels that these rows inform, as a slope goes with its intercept."""
    read = {name for line in observed for name in line.log_density().vars} - {effect.name}
    unknowns = [own for own in draws.binding.model.program.unknowns if own.name in read and own.dim is effect.dim]
    return [own for own in unknowns if own.law.range() == REAL_LINE and not (own.var.discrete or own.is_tied)]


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
        copies = getattr(statement, "weights", None) or ONE
        for levels in Block([statement.log_density()], statement.dim).reading(effect.name).values():
            size += np.bincount(levels, np.broadcast_to(evaluate(copies * amount), len(levels)), effect.size)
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


class LevelDensity:
    """Some statements' log density, by the level of the `effects` that each term reads."""

    def __init__(self, statements: Sequence[Statement], effects: Sequence[Unknown], reader: Reader) -> None:
        self.blocks = [Block([statement.log_density()], statement.dim) for statement in statements]
        self.size, self.reader = effects[0].size, reader
        self.width = max([self.size, *(block.size for block in self.blocks)]) * len(effects) ** 2
        # A term may read two levels, as a match does. Each is varied with the other held.
        self.readings: list[dict[bytes, tuple[Ints, dict[str, int]]]] = [{} for _ in self.blocks]
        for block, readings in zip(self.blocks, self.readings, strict=True):
            for position, effect in enumerate(effects):
                for key, levels in block.reading(effect.name).items():
                    readings.setdefault(levels.tobytes(), (levels, {}))[1][key] = position

    def given(self, inputs: Callable[[Block], dict[str, Floats]]) -> Surface:
        """The density with all else held at these inputs."""
        held = [inputs(block) for block in self.blocks]

        def by_level(values: Floats) -> Floats:
            total = np.zeros((1, self.size))
            for block, own, readings in zip(self.blocks, held, self.readings, strict=True):
                for levels, keys in readings.values():
                    varied = {key: values[position][None, levels] for key, position in keys.items()}
                    total = total + _sum_by(block.tape(own | varied)[0], levels, self.size)
            return total

        return by_level


def _sum_by(terms: Floats, levels: Ints, size: int) -> Floats:
    flat = (levels + size * np.arange(len(terms))[:, None]).ravel()
    return np.bincount(flat, terms.ravel(), len(terms) * size).reshape(-1, size).astype(float)


def _derivatives(surface: Surface, at: Floats, width: Floats) -> tuple[Floats, Floats]:
    """The slopes (effect, draw, level) and minus the Hessian (effect, effect, draw, level), in widths."""
    steps = STEP * np.eye(len(at))[:, :, None] * width
    middle = surface(at)
    above, below = (np.array([surface(at + side * step) for step in steps]) for side in (1, -1))
    bends = 2 * middle - above - below
    matrix = np.zeros((len(at), *bends.shape))
    matrix[np.diag_indices(len(at))] = bends
    for i, j in combinations(range(len(at)), 2):
        both = 2 * middle - surface(at + steps[i] + steps[j]) - surface(at - steps[i] - steps[j])
        matrix[i, j] = matrix[j, i] = (both - bends[i] - bends[j]) / 2
    return (above - below) / (2 * STEP), matrix / STEP**2


def curvature(surface: Surface, at: Floats, width: Floats) -> Floats:
    """How sharply the surface falls with the first effect, in its widths, when the others are free to follow."""
    matrix = _derivatives(surface, at, width)[1]
    while len(matrix) > 1:
        last, corner = matrix[-1, :-1], matrix[-1, -1]
        matrix = matrix[:-1, :-1] - np.where(corner > FLAT, last[:, None] * last / corner, 0)
    found: Floats = matrix[0, 0]
    return found


def peak(surface: Surface, centre: Floats, width: Floats) -> Floats:
    """The first effect where all are at their best: infinite if it never falls, and NaN if no one value is best."""
    at = centre if len(centre) == 1 else _climb(surface, centre, width)
    found = _line_peak(lambda first: surface(np.vstack([first, at[1:]]))[0], at[0], width[0])
    if len(centre) == 1:
        return found
    return np.where(np.isinf(found) | (curvature(surface, at, width)[0] > FLAT), found, np.nan)


def _climb(surface: Surface, at: Floats, width: Floats) -> Floats:
    """Newton's method, where a level that overshoots tries a shorter step next."""
    reach = np.ones(at.shape[1])
    for _ in range(NEWTON_STEPS):
        slopes, matrix = (np.nan_to_num(part, posinf=0, neginf=0) for part in _derivatives(surface, at, width))
        sizes, axes = np.linalg.eigh(matrix[:, :, 0].transpose(2, 0, 1))
        along = np.einsum("lea,el->la", axes, slopes[:, 0]) / np.where(abs(sizes) > FLAT, abs(sizes), np.inf)
        trial = at + reach * width * np.einsum("lea,la->el", axes, along)
        better = surface(trial)[0] >= surface(at)[0]
        at, reach = np.where(better, trial, at), np.where(better, 1, reach / 4)
    return at


def _line_peak(function: Callable[[Floats], Floats], centre: Floats, width: Floats) -> Floats:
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
