"""Look for a posterior's modes from dispersed starts. A sampler that never leaves one mode can look perfect."""

from dataclasses import dataclass

import numpy as np

from hdsl.arrays import Floats
from hdsl.density.approximation import approximate, feasible_points
from hdsl.density.newton import climb
from hdsl.density.unconstrained import Density
from hdsl.expr import evaluate
from hdsl.ir import Program

FEW = 8  # up to this many unknowns, the whole curvature is measured
STARTS = 16
SMALL = 3000  # rows and levels, up to which a model can afford several variational fits
NEGLIGIBLE = 9.0  # a mode with this much less log mass than the best is dropped
VALLEY = 2.0  # how far the log density must dip between two modes for them to be separate


@dataclass(frozen=True)
class Mode:
    centre: Floats
    scale: Floats
    log_mass: float
    covariance: Floats | None = None


@dataclass(frozen=True)
class Survey:
    density: Density
    modes: tuple[Mode, ...]  # the weightiest first


def can_find_modes(program: Program) -> bool:
    """A large model is surveyed from one start only, so its survey never shows a second mode."""
    return program.size > 0 and (program.size <= FEW or program.elements <= SMALL)


def survey(program: Program) -> Survey:
    """The program's density and modes. They depend on no seed, so they are found once for all who ask."""
    if "survey" not in program.memo:
        density, rng = Density(program), np.random.default_rng(0)
        starts = _starts(density, rng)
        smooth = not any(unknown.var.discrete for unknown in program.unknowns)
        summits = climb(density.log_density, starts, density.strides) if smooth and density.size <= FEW else []
        modes = [
            Mode(place, np.sqrt(np.diag(spread)), height + np.linalg.slogdet(spread)[1] / 2, spread)
            for place, spread, height in summits
        ]
        # With few groups the density itself may have no top, or one in a narrow spike.
        if not modes or any(unknown.dim and unknown.vars for unknown in program.unknowns):
            others = starts[np.isfinite(density.log_density(starts))][-3:] if can_find_modes(program) else starts[:0]
            fits = [approximate(density, np.random.default_rng(0), start) for start in [None, *others]]
            modes = [Mode(fit.centre, fit.scale, fit.bound) for fit in fits]
        program.memo["survey"] = Survey(density, _separate(density, modes))
    found: Survey = program.memo["survey"]
    return found


def _starts(density: Density, rng: np.random.Generator) -> Floats:
    """Some points near 0, and some spread as the priors are."""
    near = feasible_points(density, STARTS // 2 if can_find_modes(density.program) else 1, rng)
    wide = near.copy()
    for unknown in density.unknowns:
        law, part = unknown.law, density.slices[unknown.name]
        if law.family.standard and law.plain and not (law.vars or law.family.discrete or unknown.ordered):
            centre, spread = map(evaluate, law.family.standard(*law.args))
            # Mirrored pairs, so that both signs are always tried.
            sizes = np.abs(rng.standard_normal(wide[:, part].shape))
            wide[:, part] = centre + spread * sizes * rng.choice([-1, 1]) * (-1) ** np.arange(len(wide))[:, None]
    return np.concatenate([near, wide])


def _separate(density: Density, modes: list[Mode]) -> tuple[Mode, ...]:
    modes = sorted(modes, key=lambda mode: -mode.log_mass)
    kept = modes[:1]
    for mode in modes[1:]:
        if mode.log_mass > kept[0].log_mass - NEGLIGIBLE and all(_has_valley(density, mode, other) for other in kept):
            kept.append(mode)
    return tuple(kept)


def _has_valley(density: Density, a: Mode, b: Mode) -> bool:
    heights = density.log_density(np.linspace(a.centre, b.centre, 9))
    far_apart = (np.abs(a.centre - b.centre) / (a.scale + b.scale)).max() > 1.5
    return bool(far_apart and heights[1:-1].min() < min(heights[0], heights[-1]) - VALLEY)


def scattered(found: Survey, count: int, rng: np.random.Generator, spread: float = 1.0) -> Floats:
    """Points of positive density around the modes that carry weight, taken in turn."""
    weighty = [mode for mode in found.modes if not mode.log_mass < found.modes[0].log_mass - NEGLIGIBLE / 2]
    chosen = [weighty[at % len(weighty)] for at in range(count)]
    centres = np.array([mode.centre for mode in chosen])
    offsets = spread * np.array([mode.scale for mode in chosen]) * rng.standard_normal(centres.shape)
    floor = found.density.log_density(centres) - 20 - 5 * spread**2 * found.density.size
    for _ in range(30):
        if not (outside := ~(found.density.log_density(centres + offsets) > floor)).any():
            break
        offsets[outside] /= 2
    return centres + offsets


def starting_points(program: Program, chains: int, seed: int) -> tuple[dict[str, Floats], dict[str, Floats]]:
    """For each unknown: scattered valid values, shaped (chain, size); and its rough sd on unconstrained space."""
    found = survey(program)
    starts = found.density.constrain(scattered(found, chains, np.random.default_rng(seed), spread=1.5))
    return starts, {name: found.modes[0].scale[part] for name, part in found.density.slices.items()}
