"""Scan a posterior along its axes: for signs that it needs a search, and for where that search should start."""

from collections.abc import Iterator, Sequence

import numpy as np

from hdsl.arrays import Floats
from hdsl.density.hazards import Hazards, stands_for
from hdsl.density.lines import Histograms, Lines, around
from hdsl.density.modes import Mode, Survey
from hdsl.density.tuning import CONFLICT, NEAR, SCALE_CONFLICT, SCANNED, SEARCHED, SEPARABLE, STRAY, THRESHOLDS
from hdsl.density.unconstrained import Density
from hdsl.distributions.continuous import FLAT
from hdsl.expr import Apply, Data, walk
from hdsl.ir import Unknown

EXTREME = 30.0  # on a log or logit scale, where rounding starts to tell


def leading(density: Density, hazards: Hazards, room: int) -> list[str]:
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
    """The posterior and the prior along each coordinate of these unknowns."""
    positions, target = density.positions(names), density.section(names, anchor)
    axes = np.eye(len(positions), dtype=bool)

    def heights(knots: Floats) -> Floats:
        return target(np.where(axes, knots[:, None], anchor[positions]).reshape(-1, len(axes))).reshape(knots.shape)

    lines = Lines.scan(heights, knots)
    return lines, priors_along(density, names, anchor, lines)


def priors_along(density: Density, names: Sequence[str], anchor: Floats, lines: Lines) -> Lines:
    """At the same knots. An improper prior is given no mass."""
    positions = density.positions(names)
    axes = np.eye(len(positions), dtype=bool)
    priors = np.full(lines.knots.shape, -np.inf)
    proper = np.isin(positions, density.positions(u.name for u in density.unknowns if u.law.family is not FLAT))
    # Priors that read no other unknown do not interact, so one batch serves them all.
    alone = np.isin(positions, density.positions(u.name for u in density.unknowns if not (u.vars or u.joint)))
    for batch in (proper & alone, *axes[proper & ~alone]):
        if batch.any():
            points = np.repeat(anchor[None], len(priors), axis=0)
            points[:, positions[batch]] = lines.knots[:, batch]
            priors[:, batch] = density.log_priors(points)[:, positions[batch]]
    return Lines(lines.knots, np.where(np.isfinite(priors), priors, -np.inf))


def is_suspect(found: Survey) -> bool:
    """Whether there is mass far from the mode, or a prior that the data contradict."""
    density, mode = found.density, found.modes[0]
    names = leading(density, Hazards(), SEARCHED if density.size <= SEARCHED else min(SCANNED, density.size - 1))
    if len(found.modes) > 1 or not names:
        return len(found.modes) > 1
    centre, scale = (part[density.positions(names)] for part in (mode.centre, mode.scale))
    lines, priors = _along(density, names, mode.centre, around(centre, scale, 1.7, 1e4))
    strays = lines.share_outside(centre - NEAR * scale, centre + NEAR * scale) > STRAY
    return bool(strays.any()) or are_in_conflict(density, names, lines, priors)


def are_in_conflict(density: Density, names: Sequence[str], lines: Lines, priors: Lines) -> bool:
    likelihood = np.where(priors.heights > -1e9, lines.heights - priors.heights, -np.inf)
    conflicts = priors.heights.max(axis=0) + likelihood.max(axis=0) - lines.heights.max(axis=0)
    limits = np.where(np.isinf(density.strides[density.positions(names)]), CONFLICT, SCALE_CONFLICT)
    return bool((conflicts > limits).any())


def starting_distribution(density: Density, names: Sequence[str], mode: Mode, hazards: Hazards) -> Histograms:
    """Partly the priors, partly the mode's own lines, and partly every scale alike."""
    knots = _knots(density, names, mode.centre, mode.scale[density.positions(names)], hazards)
    lines, priors = _along(density, names, mode.centre, knots)
    return lines.proposal(priors.shares)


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
