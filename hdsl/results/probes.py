"""Probe the model as written from a few of a run's draws, for mass that the run has missed. This works at any size."""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice

import numpy as np

from hdsl.arrays import Floats
from hdsl.density import Density
from hdsl.density.hazards import Hazards, written_name
from hdsl.density.latent import is_located, is_plain_normal
from hdsl.density.scans import each_element
from hdsl.density.tuning import SCANNED
from hdsl.ir import Factor, Program, Unknown
from hdsl.results.posterior import ModelDraws
from hdsl.simulation import Reader, run_deferring, spaced

ANCHORS = 3  # draws
MISSED = 0.02  # of the mass
MIRRORS = 100  # sets of unknowns, the smallest first
STRAINED = 3.0  # standard errors


def missed_near_draws(
    program: Program, draws: ModelDraws, hazards: Hazards, unknowns: Sequence[Unknown]
) -> Iterator[str]:
    """Scan each level of these unknowns given the rest of a draw, and try the draws' mirror images."""
    if not unknowns:
        return
    density, reader = Density(program), Reader(draws, chosen=spaced(draws.shape[0] * draws.shape[1], ANCHORS))
    anchors = {unknown.name: reader.whole(unknown.var, unknown.dim) for unknown in density.unknowns}
    for unknown in sorted(unknowns, key=lambda unknown: -unknown.size)[:SCANNED]:
        missed = _beyond(density, unknown, anchors, draws.values[unknown.name], hazards)
        if missed.max() > MISSED:
            name = written_name(unknown.name) + (f"[{unknown.dim.labels[missed.argmax()]}]" if unknown.dim else "")
            yield f"the chains miss part of the posterior: {missed.max():.0%} of {name} lies beyond all its draws"
    yield from islice(_mirror_images(density, anchors, draws), 1)


def reach(low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """Somewhat more than the draws' range."""
    return low - (high - low) / 4, high + (high - low) / 4


def _beyond(density: Density, unknown: Unknown, anchors: dict[str, Floats], own: Floats, hazards: Hazards) -> Floats:
    part, missed = density.slices[unknown.name], np.zeros(unknown.size)
    ends = np.array([own.min(axis=(0, 1)), own.max(axis=(0, 1))]) + unknown.var.discrete * np.c_[[-0.5, 0.5]]
    for at, anchor in enumerate(density.unconstrain(anchors)):
        others = {name: values[[at]] for name, values in anchors.items()}
        low, high = np.sort(density.unconstrain(others | {unknown.name: ends})[:, part], axis=0)
        if lines := each_element(density, unknown, anchor, (high - low) / 7, hazards):
            missed += lines.share_outside(*reach(low, high)) / ANCHORS
    return missed


def _mirror_images(density: Density, anchors: dict[str, Floats], draws: ModelDraws) -> Iterator[str]:
    """Loadings and scores can change sign together. That keeps volume, so the image's mass follows from its density."""
    points = density.unconstrain(anchors)
    heights = density.log_density(points)
    signed = [u.name for u in density.unknowns if u.var.low < 0 < u.var.high and u.name in draws.values]
    ranges = {name: reach(draws.values[name].min(axis=(0, 1)), draws.values[name].max(axis=(0, 1))) for name in signed}
    unseen = {name for name, (low, high) in ranges.items() if ((-anchors[name] < low) | (-anchors[name] > high)).any()}
    sets = (names for size in range(1, len(signed) + 1) for names in combinations(signed, size))
    for names in (names for names in islice(sets, MIRRORS) if unseen.intersection(names)):
        image = density.unconstrain(anchors | {name: -anchors[name] for name in names})
        if np.median(density.log_density(image) - heights) > np.log(MISSED):
            listed = " and ".join(map(written_name, names))
            yield f"the chains miss a mode in which {listed} change sign; fix one sign, as a prior with lower=0 does"


def has_strained_priors(program: Program, draws: ModelDraws, rng: np.random.Generator) -> bool:
    """The two ways in which a latent Gaussian model can have mass elsewhere.

    A mean may sit far from what it describes, with a scale taking the blame. Or a prior may crowd a scale towards 0.
    """
    reader = Reader(draws, ANCHORS)
    tops = [unknown for unknown in program.unknowns if not (unknown.vars or unknown.dim) and unknown.law.family.draw]
    prior = run_deferring(tops, {}, (1, 100), rng)
    for line in program.statements:
        if isinstance(line, Factor) or not line.law.family.standard:
            continue
        if not (is_located(line) if isinstance(line, Unknown) else is_plain_normal(line)):
            continue
        (mean, sd), rows = line.law.family.standard(*line.law.args), spaced(line.dim.size, 2000) if line.dim else None
        residuals = reader.at(((line.var if isinstance(line, Unknown) else line.value) - mean) / sd, line.dim, rows)
        if abs(residuals.mean()) * np.sqrt(residuals.shape[1]) > STRAINED:
            return True
        if sd.vars and sd.vars <= prior.values.keys():
            fitted, expected = (np.median(own.at(sd, line.dim, rows), axis=1) for own in (reader, Reader(prior)))
            if np.mean(expected < 1e-4 * fitted.mean()) > 0.1:
                return True
    return False
