"""Find where a posterior lies: by Newton's method from dispersed starts, or else by a variational fit."""

from dataclasses import dataclass, field

import numpy as np

from hdsl.arrays import Floats, Ints
from hdsl.density.approximation import approximate, feasible_points
from hdsl.density.hazards import Hazards
from hdsl.density.newton import ASTRAY, approach, climb, straighten
from hdsl.density.partitions import guesses
from hdsl.density.tempering import Moves, Summits
from hdsl.density.tuning import COSTLY, DENSE, FEW, NEGLIGIBLE, PINNED, PLATEAU, STARTS, VALLEY
from hdsl.density.unconstrained import Density
from hdsl.expr import evaluate
from hdsl.ir import Program


@dataclass(frozen=True)
class Mode:
    centre: Floats
    scale: Floats
    log_mass: float
    covariance: Floats | None = None
    ties: tuple[Ints, Floats] | None = None  # or some coordinates, and a root of their covariance


@dataclass(frozen=True)
class Search:
    """What tempering found over some of the unknowns, with any others held at the best mode."""

    names: tuple[str, ...]
    moves: Moves  # its archive holds the particles
    heights: Floats


@dataclass(frozen=True)
class Survey:
    density: Density
    modes: tuple[Mode, ...]  # the weightiest first
    search: Search | None = None
    explored: bool = False
    hazards: Hazards = field(default_factory=Hazards)
    whitened: bool = False  # a rewrite has made it nearly standard Normal, and has seen no sign of another mode

    @property
    def searched(self) -> tuple[str, ...]:
        return self.search.names if self.search else ()

    @property
    def particles(self) -> Floats | None:
        """Draws from the posterior, if a search covered every unknown."""
        return self.search.moves.archive if self.search and len(self.searched) == len(self.density.unknowns) else None


def survey(program: Program) -> Survey:
    """The program's density and modes. They depend on no seed, so they are found once for all who ask."""
    if "survey" not in program.memo:
        density, rng = Density(program), np.random.default_rng(0)
        few = density.size <= FEW and not any(unknown.var.discrete for unknown in program.unknowns)
        guessed = _guessed(density)
        summits = summits_from(density, np.concatenate([guessed, _starts(density, rng)])) if few else []
        modes = [
            Mode(place, np.sqrt(np.diag(spread)), height + np.linalg.slogdet(spread)[1] / 2, spread)
            for place, spread, height in summits
        ]
        # With few groups the density itself may have no top, or one in a narrow spike.
        if not modes or any(unknown.dim and unknown.vars for unknown in program.unknowns):
            modes = [rough_mode(density, start) for start in (None, *guessed)]
        program.memo["survey"] = Survey(density, separate(density, modes))
    found: Survey = program.memo["survey"]
    return found


def _guessed(density: Density) -> Floats:
    """The best points to which partitions of a mixture's data lead."""
    written = density.program.memo.get("written")
    with np.errstate(all="ignore"):
        starts = [density.unconstrain(values)[0] for values in (guesses(written) if written else ())]
        usable = np.array([start for start in starts if np.isfinite(start).all()]).reshape(-1, density.size)
        return approach(density.with_gradient, usable, density.strides) if len(usable) else usable


def summits_from(density: Density, starts: Floats) -> Summits:
    """On a long table, quicker steps in single precision come first, if they prove accurate enough."""
    if density.cost > COSTLY:
        with np.errstate(all="ignore"):
            near = approach(density.with_rough_gradient, starts, density.strides)
            if density.is_rough_enough(near[:1]) and (found := climb(density.log_density, near, density.strides)):
                return found
    return climb(density.log_density, starts, density.strides)


def is_whitened(program: Program) -> bool:
    return "survey" in program.memo and survey(program).whitened


def rough_mode(density: Density, guess: Floats | None = None) -> Mode:
    """A variational fit. Where the data pin some sums of the unknowns, it stalls on that ridge and needs finishing."""
    start = density.unconstrain(known)[0] if (known := density.program.memo.get("start")) else np.nan
    start = start if guess is None else guess
    usable = np.asarray(start) if np.isfinite(start).all() else None
    fit = approximate(density, np.random.default_rng(0), usable, narrow=guess is not None)
    mode, moving = Mode(fit.centre, fit.scale, fit.bound), np.flatnonzero(np.isinf(density.strides))
    if not 1 < len(moving) <= min(1000, DENSE / density.cost):
        return mode
    with np.errstate(all="ignore"):
        stalled = np.abs(density.gradient(fit.centre[None]) * fit.scale).max() > ASTRAY
        scale = np.where(np.isinf(density.strides), np.clip(fit.scale, 1e-9, 1e-3), 0.3) if stalled else fit.scale
        pinned = np.quantile(scale[moving], 0.1 if known else 0.5) < PINNED
        if not (pinned and (found := straighten(density.with_gradient, fit.centre, scale, moving))):
            return mode
    centre, root = found
    log_mass = density.log_density(centre[None])[0] + np.linalg.slogdet(root)[1] - density.size / 2
    return Mode(centre, 1 / np.linalg.norm(np.linalg.inv(root), axis=0), log_mass, root @ root.T)


def _starts(density: Density, rng: np.random.Generator) -> Floats:
    """Some points near 0, and some spread as the priors are."""
    near = feasible_points(density, STARTS // 2, rng)
    wide = near.copy()
    for unknown in density.unknowns:
        law, part = unknown.law, density.slices[unknown.name]
        if law.family.standard and law.plain and not (law.vars or law.family.discrete or unknown.joint):
            centre, spread = map(evaluate, law.family.standard(*law.args))
            # Mirrored pairs, so that both signs are always tried.
            sizes = np.abs(rng.standard_normal(wide[:, part].shape))
            wide[:, part] = centre + spread * sizes * rng.choice([-1, 1]) * (-1) ** np.arange(len(wide))[:, None]
    return np.concatenate([near, wide])


def separate(density: Density, modes: list[Mode]) -> tuple[Mode, ...]:
    """The modes that matter, the weightiest first, and only the best of those on one hill."""
    modes = sorted(modes, key=lambda mode: -mode.log_mass)
    kept = modes[:1]
    for mode in modes[1:]:
        if mode.log_mass > kept[0].log_mass - NEGLIGIBLE and all(are_separate(density, mode, other) for other in kept):
            kept.append(mode)
    return tuple(kept)


def are_separate(density: Density, a: Mode, b: Mode) -> bool:
    """Whether a valley lies between them, or one is a plateau far beyond the other's reach."""
    gaps, narrower = np.abs(a.centre - b.centre), np.minimum(a.scale, b.scale)
    if ((gaps > PLATEAU * narrower) & (a.scale + b.scale > PLATEAU * narrower)).any():
        return True
    heights = density.log_density(np.linspace(a.centre, b.centre, 13))
    dips = heights[1:-1].min() < min(heights[0], heights[-1]) - VALLEY
    return bool(dips and (gaps > 1.5 * (a.scale + b.scale)).any())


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
