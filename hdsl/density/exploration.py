"""Search a posterior that may have several modes, steps or plateaus, over the few unknowns that can cause them.

Where those are all the unknowns, the particles are draws from the posterior. In a larger model the effects are held
during the search, and a variational fit of the whole model then weighs each mode that it found.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from hdsl.arrays import Floats, Ints
from hdsl.density.approximation import approximate
from hdsl.density.hazards import Hazards, stands_for
from hdsl.density.lines import Lines, around
from hdsl.density.modes import Mode, Search, Survey, are_separate, separate, survey
from hdsl.density.tempering import search
from hdsl.density.unconstrained import Density
from hdsl.distributions.continuous import FLAT
from hdsl.expr import Apply, Data, walk
from hdsl.ir import Program, Unknown

SEARCHED = 12  # coordinates at most
SEPARABLE = 4  # levels
SCANNED = 40
NEAR = 12.0  # sds, within which any sampler finds the mass for itself
STRAY = 0.003  # the share of a line's mass beyond that, from which a search is needed
CONFLICT = 4.0  # log density that a prior and the data cost one another, from which a scale may take the blame instead
SCALE_CONFLICT = 12.0  # on a log or logit axis, where being small beside a wide prior costs some too
WORK = 2e6  # array elements in one move of all particles, which sets their number
FEWEST, MOST = 150, 2000  # particles
EXTREME = 30.0  # on a log or logit scale, where rounding starts to tell
THRESHOLDS = 200
CANDIDATES = 6  # modes of the few unknowns, from which the whole of a larger model is fitted
RESTARTS = 4  # and dispersed starts, for modes in which the effects differ too


def examine(program: Program, hazards: Hazards) -> Survey:
    """The survey, with a search if the structure or a scan of the single unknowns calls for one."""
    found = program.memo["survey"] = replace(survey(program), hazards=hazards)
    with np.errstate(all="ignore"):
        needed = any(stands_for(u.name, hazards.rugged) for u in program.unknowns) or _is_suspect(found)
    return explore(program, hazards) if needed else found


def explore(program: Program, hazards: Hazards) -> Survey:
    found = survey(program)
    if not found.explored:
        names = _leading(found.density, hazards, SEARCHED)
        with np.errstate(all="ignore"):
            found = (_whole if len(names) == len(program.unknowns) else _in_part)(found, names, hazards)
    found = program.memo["survey"] = replace(found, hazards=hazards, explored=True)
    return found


def beyond_arithmetic(found: Survey) -> Iterator[str]:
    """The searched unknowns whose mass runs on to where the density underflows or overflows."""
    if not (done := found.search):
        return
    density, points = found.density, done.moves.archive
    target, positions = density.section(done.names, found.modes[0].centre), density.positions(done.names)
    walled = any(isinstance(node, Apply) and node.function == "log_indicator" for node in walk([density.expr]))
    for name in done.names:
        for column in np.flatnonzero(np.isin(positions, density.positions([name]))):
            ends = points[[points[:, column].argmin(), points[:, column].argmax()]]
            for point in ends if np.isfinite(density.strides[positions[column]]) or not walled else ():
                inside, outside = point[None].copy(), point[None].copy()
                outside[0, column] += point[column] - np.median(points[:, column])
                if abs(outside[0, column]) < EXTREME or np.isfinite(target(outside)[0]):
                    continue
                for _ in range(30):
                    middle = (inside + outside) / 2
                    inside, outside = (middle, outside) if np.isfinite(target(middle)[0]) else (inside, middle)
                if abs(inside[0, column]) > EXTREME and target(inside)[0] > target(point[None])[0] - 1:
                    yield name


def _leading(density: Density, hazards: Hazards, room: int) -> list[str]:
    """Every unknown if there is room. Otherwise single values, and the most hazardous first.

    Levels that each have modes of their own would multiply them, so they are left to be scanned one by one.
    """
    separable = {
        unknown.name
        for unknown in density.unknowns
        if unknown.size > SEPARABLE and stands_for(unknown.name, hazards.rugged) and density.by_element(unknown)
    }
    if density.size <= room and not separable:
        return list(density.slices)

    def turn(position: int) -> tuple[bool, ...]:
        unknown = density.unknowns[position]
        rugged = stands_for(unknown.name, hazards.rugged)
        is_scale = np.isfinite(density.strides[density.slices[unknown.name].start])
        return unknown.size > 1, not stands_for(unknown.name, hazards.stepwise), not is_scale, not rugged

    names = set()
    for unknown in (density.unknowns[at] for at in sorted(range(len(density.unknowns)), key=turn)):
        wanted = unknown.size == 1 or (stands_for(unknown.name, hazards.rugged) and unknown.name not in separable)
        if wanted and unknown.size <= room:
            names.add(unknown.name)
            room -= unknown.size
    return [name for name in density.slices if name in names]


def _along(density: Density, names: Sequence[str], anchor: Floats, knots: Floats) -> tuple[Lines, Lines]:
    """The posterior and the prior along each coordinate of these unknowns. An improper prior is given no mass."""
    positions, target = density.positions(names), density.section(names, anchor)
    axes = np.eye(len(positions), dtype=bool)

    def heights(knots: Floats) -> Floats:
        return target(np.where(axes, knots[:, None], anchor[positions]).reshape(-1, len(axes))).reshape(knots.shape)

    lines = Lines.scan(heights, knots)
    priors = np.full(lines.knots.shape, -np.inf)
    proper = np.isin(positions, density.positions(u.name for u in density.unknowns if u.law.family is not FLAT))
    # Priors that read no other unknown do not interact, so one batch serves them all.
    alone = np.isin(positions, density.positions(u.name for u in density.unknowns if not (u.vars or u.ordered)))
    for batch in (proper & alone, *axes[proper & ~alone]):
        if batch.any():
            points = np.repeat(anchor[None], len(priors), axis=0)
            points[:, positions[batch]] = lines.knots[:, batch]
            priors[:, batch] = density.log_priors(points)[:, positions[batch]]
    return lines, Lines(lines.knots, np.where(np.isfinite(priors), priors, -np.inf))


def _is_suspect(found: Survey) -> bool:
    """Whether there is mass far from the mode, or a prior that the data contradict."""
    density, mode = found.density, found.modes[0]
    names = _leading(density, Hazards(), SEARCHED if density.size <= SEARCHED else min(SCANNED, density.size - 1))
    if len(found.modes) > 1 or not names:
        return len(found.modes) > 1
    centre, scale = (part[density.positions(names)] for part in (mode.centre, mode.scale))
    lines, priors = _along(density, names, mode.centre, around(centre, scale, 1.7, 1e4))
    if (lines.share_outside(centre - NEAR * scale, centre + NEAR * scale) > STRAY).any():
        return True
    likelihood = np.where(priors.heights > -1e9, lines.heights - priors.heights, -np.inf)
    conflicts = priors.heights.max(axis=0) + likelihood.max(axis=0) - lines.heights.max(axis=0)
    limits = np.where(np.isinf(density.strides[density.positions(names)]), CONFLICT, SCALE_CONFLICT)
    return bool((conflicts > limits).any())


def each_element(density: Density, unknown: Unknown, anchor: Floats, scale: Floats, hazards: Hazards) -> Lines | None:
    """The density along each element of one unknown, with all else as in `anchor`. None if the elements interact."""
    if (log_densities := density.by_element(unknown)) is None:
        return None
    with np.errstate(all="ignore"):
        knots = _knots(density, [unknown.name], anchor, scale, hazards)
        return Lines.scan(lambda values: log_densities(values, anchor[None]), knots)


def _knots(density: Density, names: Sequence[str], anchor: Floats, scale: Floats, hazards: Hazards) -> Floats:
    """Out from the anchor and from 0, values on the data's own scale, and each threshold where the density may jump."""

    def some(data: Sequence[Data], most: int) -> Floats:
        values = np.unique(
            np.concatenate([np.zeros(1), *(node.values.ravel()[:: 1 + node.values.size // 10**5] for node in data)])
        )
        values = values[np.isfinite(values)]
        return np.asarray(values[np.unique(np.linspace(0, len(values) - 1, most).astype(int))])

    steps = some(hazards.thresholds if any(stands_for(n, hazards.stepwise) for n in names) else (), THRESHOLDS)
    usual = some([node for node in walk([density.expr]) if isinstance(node, Data)], 16)
    marks = np.concatenate([usual, steps, (steps[1:] + steps[:-1]) / 2])[:, None]
    at, columns = density.constrain(anchor[None]), []
    for name in names:
        part = density.slices[name]
        free = density.unconstrain(at | {name: np.repeat(marks, part.stop - part.start, axis=1)})[:, part]
        columns.append(np.where(np.isfinite(free), free, anchor[part]))
    centre, scale = anchor[density.positions(names)], np.clip(np.nan_to_num(scale, nan=1), 1e-12, 1e12)
    ladders = around(centre, scale, 2.0, 1e5), around(0 * centre, 1 + 0 * scale, 2.0, 1e5)
    return np.concatenate([*ladders, -centre[None], np.concatenate(columns, axis=1)])


def _search(density: Density, names: list[str], modes: Sequence[Mode], hazards: Hazards, work: float) -> Search:
    """Start partly from the priors, partly from the best mode's own lines, and partly from every scale alike."""
    anchor, positions = modes[0].centre, density.positions(names)
    lines, priors = _along(density, names, anchor, _knots(density, names, anchor, modes[0].scale[positions], hazards))
    wide = lines.proposal(priors.shares)
    count = int(np.clip(work / density.cost, FEWEST, MOST))
    climbers = int(np.clip(2 * count / len(positions) ** 2, 6, 64))
    known = np.array([mode.centre[positions] for mode in modes])
    target = density.section(names, anchor)
    summits = [
        (place, mode.covariance, float(height))
        for place, height, mode in zip(known, target(known), modes, strict=True)
        if mode.covariance is not None and len(positions) == density.size
    ]
    moves, heights = search(target, wide, known, density.strides[positions], count, climbers, summits)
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
    for _ in range(RESTARTS // 2):
        centre = rng.standard_normal(density.size)
        for sign in (1, -1):  # mirrored, since a product of unknowns cannot tell two signs apart
            weigh(replace(first, centre=np.where(steps, first.centre, searched * first.centre + sign * centre)))
    weigh(replace(first, centre=np.where(np.isfinite(density.strides) | steps, first.centre, -first.centre)))
    for position in _scales(density) if _is_suspect(found) else ():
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
