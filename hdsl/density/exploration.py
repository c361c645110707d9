"""Search a posterior that may have several modes, steps or plateaus, over the few unknowns that can cause them.

Where those are all the unknowns, the particles are draws from the posterior. In a larger model the effects are held
during the search, and a variational fit of the whole model then weighs each mode that it found.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from hdsl.arrays import Ints
from hdsl.density.approximation import approximate
from hdsl.density.hazards import Hazards, stands_for
from hdsl.density.modes import Mode, Search, Survey, are_separate, separate, summits_from, survey
from hdsl.density.newton import climb
from hdsl.density.scans import is_suspect, leading, starting_distribution
from hdsl.density.tempering import Target, search
from hdsl.density.tuning import CANDIDATES, CONFLICT, COSTLY, FEWEST_PARTICLES, MOST_PARTICLES, RESTARTS, SEARCHED, WORK
from hdsl.density.unconstrained import Density
from hdsl.distributions.continuous import FLAT
from hdsl.ir import Program


def examine(program: Program, hazards: Hazards) -> Survey:
    """The survey, with a search if the structure or a scan of the single unknowns calls for one."""
    found = program.memo["survey"] = replace(survey(program), hazards=hazards)
    with np.errstate(all="ignore"):
        needed = any(stands_for(u.name, hazards.rugged) for u in program.unknowns) or is_suspect(found)
    return explore(program, hazards) if needed else found


def explore(program: Program, hazards: Hazards) -> Survey:
    found = survey(program)
    if not found.explored:
        names = leading(found.density, hazards, SEARCHED)
        with np.errstate(all="ignore"):
            found = (_whole if len(names) == len(program.unknowns) else _in_part)(found, names, hazards)
    found = program.memo["survey"] = replace(found, hazards=hazards, explored=True)
    return found


def _search(density: Density, names: list[str], modes: Sequence[Mode], hazards: Hazards, work: float) -> Search:
    anchor, positions = modes[0].centre, density.positions(names)
    wide = starting_distribution(density, names, modes[0], hazards)
    count = int(np.clip(work / density.cost, FEWEST_PARTICLES, MOST_PARTICLES))
    climbers = int(np.clip(2 * count / len(positions) ** 2, 6, 64))
    known = np.array([mode.centre[positions] for mode in modes])
    target = density.section(names, anchor)
    summits = [
        (place, mode.covariance, float(height))
        for place, height, mode in zip(known, target(known), modes, strict=True)
        if mode.covariance is not None and len(positions) == density.size
    ]
    if len(positions) == density.size and density.cost > COSTLY and density.is_rough_enough(known):
        ways = Target(target, density.rough_log_density, partial(summits_from, density))
    else:
        ways = Target(target, target, partial(climb, target, strides=density.strides[positions]))
    moves, heights = search(ways, wide, known, count, climbers, summits)
    return Search(tuple(names), moves, heights)


def _peaks(density: Density, found: Search, base: Mode) -> list[Mode]:
    """The mixture's components as modes, the weightiest first. Those with no valley between them are joined."""
    mixture, points, positions = found.moves.mixture, found.moves.archive, density.positions(found.names)
    assert mixture
    owners, peaks = mixture.belonging(points)[0].argmax(axis=0), list[Mode]()
    for component in np.argsort(-np.bincount(owners, minlength=len(mixture.shares))):
        centre, scale, own = base.centre.copy(), base.scale.copy(), owners == component
        centre[positions] = points[own][found.heights[own].argmax()] if own.any() else mixture.centres[component]
        scale[positions] = np.linalg.norm(mixture.roots[component], axis=1)
        peak = Mode(centre, scale, float(np.log(own.mean())))
        if (same := next((at for at, kept in enumerate(peaks) if not are_separate(density, peak, kept)), None)) is None:
            peaks.append(peak)
        else:
            peaks[same] = replace(peaks[same], log_mass=float(np.logaddexp(peaks[same].log_mass, peak.log_mass)))
    return sorted(peaks, key=lambda peak: -peak.log_mass)


def _whole(found: Survey, names: list[str], hazards: Hazards) -> Survey:
    density, start = found.density, found.modes[0]
    done = _search(density, names, found.modes, hazards, WORK)
    if np.median(done.heights) > density.log_density(start.centre[None])[0] + CONFLICT:
        # The lines through so poor a point said little, so look again from the better one.
        done = _search(density, names, _peaks(density, done, start)[:CANDIDATES], hazards, WORK)
    return Survey(density, tuple(peak for peak in _peaks(density, done, start) if peak.log_mass > -np.inf), done)


def _scales(density: Density) -> Ints:
    """The coordinates of the single unknowns that are bounded, or that a rewrite gave an axis of its own."""
    singles = (u for u in density.unknowns if not (u.dim or u.var.discrete))
    return density.positions(u.name for u in singles if u.var.low > -np.inf or u.law.family is FLAT)[:CANDIDATES]


def _in_part(found: Survey, names: list[str], hazards: Hazards) -> Survey:
    density, first, rng = found.density, found.modes[0], np.random.default_rng(0)
    searched, steps = (
        np.isin(np.arange(density.size), density.positions(chosen))
        for chosen in (names, (name for name in names if stands_for(name, hazards.stepwise)))
    )
    modes = [] if steps.any() else list(found.modes)

    def weigh(start: Mode) -> None:
        """A step has no slope to follow, so it stays where the search put it, and counts by its width."""
        if np.isfinite(density.log_density(start.centre[None])[0]):
            fit = approximate(density, np.random.default_rng(0), start.centre, steps)
            scale = np.where(steps, start.scale, fit.scale)
            modes.append(Mode(fit.centre, scale, fit.bound + np.log(scale[steps]).sum()))

    def look(base: Mode, work: float) -> Search:
        done = _search(density, names, [base], hazards, work)
        for peak in _peaks(density, done, base)[:CANDIDATES]:
            if not modes or base is not first or are_separate(density, peak, base):
                weigh(peak)
        return done

    # Effects that were fitted at one mode can hide another, so the search is also made without them.
    done, bare = look(first, WORK / 2) if names else None, replace(first, centre=first.centre * searched)
    if names and np.isfinite(density.log_density(bare.centre[None])[0]):
        look(bare, WORK / 8)
    for _ in range(RESTARTS):
        centre = rng.standard_normal(density.size)
        for sign in (1, -1):  # mirrored, since a product of unknowns cannot tell two signs apart
            weigh(replace(first, centre=np.where(steps, first.centre, searched * first.centre + sign * centre)))
    weigh(replace(first, centre=np.where(np.isfinite(density.strides) | steps, first.centre, -first.centre)))
    for position in _scales(density) if is_suspect(found) else ():
        # A scale may take the blame for a conflict. Held far out, it lets the effects move to where it does.
        reach = 3.0 if np.isfinite(density.strides[position]) else 3 * abs(first.centre[position]) + 1
        for sign in (1, -1):
            held = np.arange(density.size) == position
            far = approximate(density, np.random.default_rng(0), first.centre + sign * reach * held, held | steps)
            weigh(replace(first, centre=far.centre))
    kept = separate(density, modes) or found.modes
    if names and (steps.any() or are_separate(density, kept[0], first)):
        done = _search(density, names, kept, hazards, WORK / 2)
    return Survey(density, kept, done)
