"""Check that a posterior is proper: a sampler can look perfect on one that is not."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain

import numpy as np

from hdsl.arrays import Floats
from hdsl.density.approximation import Approximation, approximate, feasible_points
from hdsl.density.hazards import written_name
from hdsl.density.unconstrained import Density
from hdsl.distributions import Law
from hdsl.errors import SpecError
from hdsl.expr import Expr, call, evaluate, substitute
from hdsl.expr.stabilise import stabilise
from hdsl.ir import Factor, Observation, Program, Unknown, unshifted

STRIDE, STRIDES = 4.0, 14  # each probe goes this many times as far as the last; more are made on a wide scale
GONE = 200.0  # a fall in log density that no tail comes back from, except on a log scale
ELEMENTS_PROBED = 4
FAR = np.array([100.0, 200.0])  # on a log scale


def require_proper(written: Program, best: Program) -> None:
    """`best` is the best-behaved form of the model, on which improper priors are probed."""
    for name, words in chain(_level_likelihoods(written), _heavy_tails(written, best)):
        cause = f"the posterior is improper: it does not fall off as {written_name(name)} {words}"
        raise SpecError(cause, fix=f"give {written_name(name)} a proper prior, in place of Flat or Density")


def spread_of(law: Law) -> Expr | None:
    """How widely a continuous law spreads on its link scale, if unknowns set that."""
    if law.family.discrete or not law.vars:
        return None
    low, high = law.natural_ends()
    spread = law.family.standard(*law.args)[1] if law.family.standard else low and high and high - low
    return spread if spread and spread.vars else None


def _level_likelihoods(program: Program) -> Iterator[tuple[str, str]]:
    """As a spread goes to 0, or a shape grows, the likelihood may tend to a constant above 0, however small.

    Then the prior itself must fall off there, and 1 / tau never does (Hobert and Casella, 1996).
    """
    singles = [unknown for unknown in program.improper if not (unknown.dim or unknown.vars)]
    if not singles:
        return
    whole = Density(program)
    rest = whole.constrain(feasible_points(whole, 1, np.random.default_rng(0)))
    for unknown in singles:
        own = tuple(factor for factor in program.factors if factor.vars == {unknown.name})
        readers = [reader for reader in program.readers(unknown.name) if reader not in own]
        prior = Density(Program((unknown,), factors=own))
        for sign, words in ((1, "grows"), (-1, "shrinks")):
            points = sign * FAR[:, None]
            near, far = prior.log_density(points)
            limit = _Limit(program, prior, prior.inputs(points, rest))
            if far > near - 1.05 * np.log(FAR[1] / FAR[0]) and all(map(limit.levels_off, readers)):
                yield unknown.name, words


@dataclass(frozen=True)
class _Limit:
    """One unknown at two points far along its axis, with the others fixed."""

    program: Program
    axis: Density
    inputs: Mapping[str, Floats]

    def at_both(self, expr: Expr) -> Floats:
        found = evaluate(stabilise([substitute(expr, self.axis.values)])[0], self.inputs)
        return np.broadcast_to(found, (len(FAR), expr.dim.size if expr.dim else 1))

    def is_level(self, expr: Expr) -> bool:
        with np.errstate(invalid="ignore"):
            return bool((np.abs(np.diff(self.at_both(expr), axis=0)) < 1e-6).all())

    def levels_off(self, reader: Unknown | Observation | Factor) -> bool:
        """Effects with no spread sit at their centre, where the data must be possible."""
        if isinstance(reader, Unknown) and (spread := spread_of(reader.law)) and self.at_both(spread).max() < 1e-9:
            family = reader.law.family
            centre = family.standard(*reader.law.args)[0] if family.standard else reader.law.args[0]
            value = {"identity": centre, "log": call("exp", centre), "logit": call("inv_logit", centre)}[family.link]
            lines = self.program.readers(reader.name)
            terms = (substitute(line.log_density(), {reader.name: value}) for line in lines)
            return self.is_level(centre) and all(map(self.is_level, terms))
        # On the unknown's own axis, a slope on a tiny predictor would look level too.
        return bool(np.isfinite(self.axis.strides[0])) and self.is_level(reader.log_density())


def _heavy_tails(written: Program, program: Program) -> Iterator[tuple[str, str]]:
    """Push each unknown with an improper prior ever further out, refitting the others."""
    names = {unknown.name for unknown in written.improper}
    improper = [unknown for unknown in program.improper if unshifted(unknown.name) in names]
    if not improper:
        return
    density = Density(program)
    rough = approximate(density, np.random.default_rng(0))
    for unknown in improper:
        part = density.slices[unknown.name]
        for position in part.start + np.argsort(-rough.scale[part])[:ELEMENTS_PROBED]:
            for sign, words in ((1, "grows"), (-1, "shrinks")):
                if not _tail_falls(density, rough, int(position), sign):
                    yield unknown.name, words


def _tail_falls(density: Density, rough: Approximation, position: int, sign: int) -> bool:
    pinned, logged = np.arange(density.size) == position, np.isfinite(density.strides[position])
    # On an improper posterior the rough fit runs away, and from there the next step would overflow.
    origin = (
        np.clip(rough.centre[position], -30, 30) if rough.scale[position] > 30 or logged else rough.centre[position]
    )
    start, previous = rough.centre.copy(), None
    heights: list[float] = []
    for power in range(STRIDES + int(np.clip(np.log(rough.scale[position]) / np.log(STRIDE), 0, STRIDES))):
        start[position] = origin + sign * min(rough.scale[position], 1.0) * STRIDE**power
        if np.isinf(density.log_density(start[None])[0]):
            break
        refit = approximate(density, np.random.default_rng(0), start, pinned)
        if not np.isfinite(refit.bound):
            break
        heights.append(refit.bound)
        # A scale's likelihood may level off far below its peak. One that falls ever faster will not.
        levelling = logged and (len(heights) < 3 or heights[-2] - heights[-1] < 100 * (heights[-3] - heights[-2]))
        if heights[-1] < max(heights) - GONE and not levelling:
            return True
        # Along a ridge the others keep pace, so the next start extends the last stride.
        start = refit.centre + (0 if previous is None else STRIDE * (refit.centre - previous))
        previous = refit.centre
    # Ending early means a wall. A tail has finite mass only if it falls faster than 1 / distance.
    return len(heights) < 3 or heights[-2] - heights[-1] > 1.05 * np.log(STRIDE)
