"""Random draws from a law, with its truncation and zero inflation."""

from collections.abc import Iterable, Sequence

import numpy as np

from hdsl.arrays import Bools, Floats
from hdsl.distributions import Law
from hdsl.distributions.discrete import BETA_BINOMIAL
from hdsl.errors import SpecError
from hdsl.expr import Tape, Var
from hdsl.expr.bisection import first_where

REJECTION_ROUNDS = 4
LARGEST = 1e300


def draw_from(law: Law, parts: Sequence[Floats], shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
    """Draws given the values of `law.exprs`. Where an argument is missing or outside its domain, NaN."""
    family = law.family
    if family.draw is None:
        raise SpecError(
            "nothing can be drawn from an improper prior", fix="give it a proper prior, or fix it with --set"
        )
    args, invalid = _in_domain(law, parts)
    extras = list(parts[len(law.args) :])
    lower, upper, zeros = (extras.pop(0) if part else None for part in (law.lower, law.upper, law.zero_inflated))
    with np.errstate(all="ignore"):
        values = np.asarray(family.draw(rng, shape, *args), dtype=np.float64)
        if law.truncated:
            bounds = [np.asarray(-np.inf) if lower is None else lower, np.asarray(np.inf) if upper is None else upper]
            _redraw_outside(law, values, [np.broadcast_to(part, shape) for part in (*args, *bounds)], rng)
    if zeros is not None:
        values[rng.random(shape) < zeros] = 0
    return np.where(invalid, np.nan, values) if invalid.any() else values


def draw_rows(law: Law, parts: Sequence[Floats], streams: Iterable[np.random.Generator]) -> Floats:
    """As `draw_from`, for `parts` that all have one shape, with a generator for each of their rows."""
    found, draw = np.empty(parts[0].shape), law.family.draw
    if not law.plain or draw is None:
        for row, rng in enumerate(streams):
            found[row] = draw_from(law, [part[row] for part in parts], found.shape[1:], rng)
        return found
    args, invalid = _in_domain(law, [np.ascontiguousarray(part) for part in parts])
    with np.errstate(all="ignore"):
        for row, rng in enumerate(streams):
            found[row] = draw(rng, found.shape[1:], *(arg[row] for arg in args))
    return np.where(invalid, np.nan, found) if invalid.any() else found


def _in_domain(law: Law, parts: Sequence[Floats]) -> tuple[list[Floats], Bools]:
    """The arguments with a harmless value wherever one is outside its domain, and where that is."""
    args, invalid = list(parts[: len(law.args)]), np.zeros((), bool)
    for position, domain in enumerate(law.family.params.values()):
        low, high = domain.range
        if (
            position not in law.family.whole_vectors
            and (outside := ~((args[position] >= low) & (args[position] <= high))).any()
        ):
            invalid, args[position] = invalid | outside, np.where(outside, 1.0, args[position])
    return args, invalid


def _redraw_outside(law: Law, values: Floats, parts: list[Floats], rng: np.random.Generator) -> None:
    assert law.family.draw
    *args, lower, upper = parts
    for _ in range(REJECTION_ROUNDS):
        outside = (values < lower) | (values > upper)
        values[outside] = law.family.draw(rng, (int(outside.sum()),), *(arg[outside] for arg in args))
    if (outside := (values < lower) | (values > upper)).any():
        exactly = _by_listing if law.family is BETA_BINOMIAL else _by_inversion
        values[outside] = exactly(law, [part[outside] for part in parts], rng)


def _by_listing(law: Law, parts: list[Floats], rng: np.random.Generator) -> Floats:
    """For a count with no formula for its tail: of all outcomes, the one whose log density plus Gumbel noise wins."""
    *args, lower, upper = parts
    variables = tuple(Var(f"arg{position}") for position in range(len(args)))
    tape = Tape([law.family.log_density(Var("x"), *variables)])
    inputs = {variable.name: arg for variable, arg in zip(variables, args, strict=True)}
    low, high = np.maximum(lower, 0), np.minimum(upper, args[0])
    best, found = np.full(len(low), -np.inf), np.full(len(low), np.nan)
    for step in range(int(np.nanmax(high - low)) + 1):
        score = tape(inputs | {"x": low + step})[0] + rng.gumbel(size=len(low))
        wins = (score > best) & (low + step <= high)
        best, found = np.where(wins, score, best), np.where(wins, low + step, found)
    return found


def _by_inversion(law: Law, parts: list[Floats], rng: np.random.Generator) -> Floats:
    """Bisection on the truncated law's own tail, which works however little mass the bounds keep."""
    *args, lower, upper = parts
    variables = tuple(Var(f"arg{position}") for position in range(len(args)))
    x, plain = Var("x"), Law(law.family, variables)
    tape = Tape([plain.log_tail(x, above=False), plain.log_tail(x, above=True)])
    inputs = {variable.name: arg for variable, arg in zip(variables, args, strict=True)}
    discrete = law.family.discrete
    low, high = np.maximum(lower - discrete, -LARGEST), np.minimum(upper, LARGEST)
    (below_low, above_low), (below_high, above_high) = tape(inputs | {"x": low}), tape(inputs | {"x": high})
    below_high, above_high = np.where(high < LARGEST, below_high, 0), np.where(high < LARGEST, above_high, -np.inf)
    below_low, above_low = np.where(low > -LARGEST, below_low, -np.inf), np.where(low > -LARGEST, above_low, 0)
    share, in_left_tail = rng.random(len(low)), below_high < above_low
    ends = np.where(in_left_tail, [below_low, below_high], [above_low, above_high])
    target = np.logaddexp(np.log1p(-share) + ends[0], np.log(share) + ends[1])

    def is_past_target(point: Floats) -> Bools:
        below, above = tape(inputs | {"x": np.floor(point) if discrete else point})
        return np.asarray(np.where(in_left_tail, below >= target, above <= target))

    found = first_where(is_past_target, low, high)
    return np.asarray(np.clip(np.floor(found) if discrete else found, lower, upper))
