"""Hold a run against a search of its posterior. Chains that all miss the same mass agree with one another.

The search is of the model's best-behaved form, and is compared in the spec's own unknowns, so it serves every backend.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice

import numpy as np

from hdsl.arrays import Floats
from hdsl.binding import Binding
from hdsl.density import Survey
from hdsl.density.exploration import examine, explore
from hdsl.density.hazards import hazards_of, stands_for, written_name
from hdsl.density.latent import linear_model
from hdsl.density.modes import is_whitened, scattered
from hdsl.density.scans import beyond_arithmetic
from hdsl.density.tuning import FEW, SEARCHED
from hdsl.ir import Capabilities, Plan, Program, Quantity, Unknown
from hdsl.passes import rewrite
from hdsl.results.exact_fit import exact_fits, slight_spikes
from hdsl.results.posterior import ModelDraws
from hdsl.results.probes import has_strained_priors, missed_near_draws, reach
from hdsl.results.swapping import ANCHORS, idle_components, swappable, swaps
from hdsl.results.verdict import Verdict, element_name
from hdsl.simulation import Draws, is_wide, run_deferring, spaced

ERRORS = 5.0  # Monte Carlo errors by which a run may differ from the search
PARTICLE_ESS = 0.3  # for each particle, at the least
SHARES = np.array([0.01, 0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97, 0.99])
COMPARED = 50  # levels of each unknown
MODE_SHARE = 0.003  # a mode with less of the mass than this may go unvisited; a variational fit weighs it only roughly
CROSSINGS = 10  # between two modes, in the average chain


class Oversight:
    def __init__(self, binding: Binding, best: Plan) -> None:
        self.binding, self.model, self.best = binding, (model := binding.model), best
        self.hazards = hazards_of(model.program)
        self.quantities = [q for q in model.quantities if q.role == "unknown" and not is_wide(q.dim)]
        self.quantities = [q for q in self.quantities if not (q.levels and q.dim)]  # they follow from the others
        program = best.program
        # A large latent Gaussian model is quicker to sample than to survey, so its draws are screened first.
        is_linear = not self.hazards and program.size > FEW and linear_model(program) is not None
        self.put_off = is_linear or is_whitened(program)
        self.found = examine(program, self.hazards) if program.size and not self.put_off else None

    def prepare(self, program: Program, *, retry: bool) -> None:
        """Search the sampled program too, so that its chains start well. A small model that diverged is suspect."""
        if retry and 0 < self.best.program.size <= SEARCHED and not self.put_off:
            self._search()
        if self.found and self.found.explored and program.size and not is_whitened(program):
            explore(program, self.hazards)

    def _search(self) -> None:
        self.found = explore(self.best.program, self.hazards)
        vars(self).pop("foregone", None)  # it rested on the last search

    @cached_property
    def foregone(self) -> list[str]:
        """Doubts that no number of draws can remove."""
        with np.errstate(all="ignore"):
            names = dict.fromkeys(map(written_name, beyond_arithmetic(self.found))) if self.found else ()
        extreme = [f"some of {name}'s posterior is too extreme to compute; give it a tighter prior" for name in names]
        return exact_fits(self.model.program) or extreme or self._swaps_at_mode()

    def _swaps_at_mode(self) -> list[str]:
        if not (self.found and swappable(self.binding)):
            return []
        rng = np.random.default_rng(0)
        with np.errstate(all="ignore"):
            points = scattered(self.found, ANCHORS, rng) if self.found.particles is None else self.found.particles
            return list(swaps(self.binding, self._recovered(self.found, points[spaced(len(points), ANCHORS)], rng)))

    def reviewed(self, verdict: Verdict, draws: ModelDraws, rng: np.random.Generator) -> Verdict:
        if self.foregone:  # any other doubt follows from these
            return replace(verdict, doubts=tuple(exact_fits(self.model.program, draws) or self.foregone))
        if swapped := tuple(swaps(self.binding, draws)):
            return replace(verdict, doubts=swapped)
        if self.put_off and has_strained_priors(self.model.program, draws, rng):
            self.best = rewrite(self.model.program, Capabilities(discrete_unknowns=True))
            self._search()
        if not (found := self.found):
            return verdict
        doubts, notes = list(self.foregone), [*slight_spikes(self.model.program), *idle_components(self.binding, draws)]
        with np.errstate(all="ignore"):
            if found.particles is not None:
                doubts += self._differences(self._written(found, found.particles, rng), draws, verdict.least_ess)
            elif found.explored:
                doubts += islice(self._unvisited(found, draws, rng), 1)
                doubts += missed_near_draws(self.model.program, draws, self.hazards, self._unsearched(found))
            for description, mixed in self._modes(found, draws, rng):
                (notes if mixed else doubts).append(
                    f"{description}, and the chains {'move' if mixed else 'do not move'} between them"
                )
        return replace(verdict, doubts=(*doubts, *verdict.doubts), notes=(*verdict.notes, *notes))

    def _recovered(self, found: Survey, points: Floats, rng: np.random.Generator) -> Draws:
        return run_deferring(self.best.recovery, found.density.constrain(points[None]), (1, len(points)), rng)

    def _written(self, found: Survey, points: Floats, rng: np.random.Generator) -> list[Floats]:
        """Each quantity at these points, shaped (point, level)."""
        draws = self._recovered(found, points, rng)
        return [draws.evaluate(quantity.expr, quantity.dim)[0] for quantity in self.quantities]

    def _differences(self, searched: list[Floats], draws: ModelDraws, ess: float) -> Iterator[str]:
        """The worst gap between the two distributions, on the arcsine scale, where a share's error is constant."""
        worst = ERRORS, ""
        for quantity, particles in zip(self.quantities, searched, strict=True):
            error = np.sqrt(1 / (PARTICLE_ESS * len(particles)) + 1 / max(ess, 1))
            for level in spaced(particles.shape[1], COMPARED):
                own = draws.of(quantity)[..., level].ravel()
                cuts = np.quantile(particles[:, level], SHARES, method="lower")
                slack = 1e-12 * np.abs(cuts) + 1e-290  # engines round and underflow differently
                wanted = np.mean(particles[:, [level]] <= cuts, axis=0)
                low = np.mean(own[:, None] <= cuts - slack * (quantity.expr.vars.isdisjoint(self._discrete)), axis=0)
                found = np.clip(wanted, low, np.mean(own[:, None] <= cuts + slack, axis=0))
                gaps = np.nan_to_num(2 * np.abs(np.arcsin(np.sqrt(found)) - np.arcsin(np.sqrt(wanted))) / error)
                if gaps[at := gaps.argmax()] > worst[0]:
                    place = f"{element_name(quantity, level)} at or below {cuts[at]:.4g}"
                    worst = gaps[at], f"a search puts {wanted[at]:.0%} of {place}, and the draws put {found[at]:.0%}"
        if worst[1]:
            yield f"the chains miss part of the posterior: {worst[1]}; try another backend, or tighter priors"

    def _unvisited(self, found: Survey, draws: ModelDraws, rng: np.random.Generator) -> Iterator[str]:
        """Chains may all sit in a mode so slight that the search has dropped it."""
        if any(u.var.discrete and u.name not in found.searched for u in found.density.unknowns):
            return  # a variational fit of many whole numbers may be far from their mode
        if any(u.is_serial for u in found.density.unknowns):
            return  # and one that takes a series' elements to be independent makes its steps far too long
        best = self._written(found, scattered(replace(found, modes=found.modes[:1]), 100, rng), rng)
        for quantity, values in zip(self.quantities, best, strict=True):
            own, (low, middle, high) = draws.of(quantity), np.quantile(values, [0.05, 0.5, 0.95], axis=0)
            least, most = reach(own.min(axis=(0, 1)), own.max(axis=(0, 1)))
            for level in np.flatnonzero((high < least) | (low > most)).tolist():
                place = f"{element_name(quantity, level)} near {middle[level]:.3g}"
                yield f"the chains miss the weightiest mode, with {place}; try another backend"

    def _unsearched(self, found: Survey) -> list[Unknown]:
        """The hazardous unknowns, as written, that were neither searched nor redrawn exactly."""
        sampled = [unknown.name for unknown in self.best.program.unknowns if unknown.name not in found.searched]
        rugged = (unknown for unknown in self.model.program.unknowns if unknown.name in self.hazards.rugged)
        return [unknown for unknown in rugged if any(stands_for(name, [unknown.name]) for name in sampled)]

    @property
    def _discrete(self) -> set[str]:
        return {unknown.name for unknown in self.model.program.unknowns if unknown.var.discrete}

    def _modes(self, found: Survey, draws: ModelDraws, rng: np.random.Generator) -> Iterator[tuple[str, bool]]:
        """Each further mode, named by the value that best tells it from the first, and whether the chains cross."""
        first = found.modes[0]
        least = np.log(MODE_SHARE if found.particles is None else 0.03)  # the particles have judged the slighter ones
        for mode in (mode for mode in found.modes[1:] if mode.log_mass - first.log_mass > least):
            one, other = (
                self._written(found, scattered(replace(found, modes=(own,)), 100, rng), rng) for own in (first, mode)
            )
            best: tuple[float, Quantity, int, Floats] | None = None
            for quantity, a, b in zip(self.quantities, one, other, strict=True):
                quartiles = np.quantile([a, b], [0.25, 0.5, 0.75], axis=1, method="lower")
                apart = np.abs(np.diff(quartiles[1], axis=0)[0]) / ((quartiles[2] - quartiles[0]).sum(axis=0) + 1e-300)
                if (score := np.nan_to_num(apart).max()) > (best[0] if best else 1):
                    best = score, quantity, int(np.nanargmax(apart)), quartiles[..., np.nanargmax(apart)]
            if best:
                _, quantity, level, quartiles = best
                between = (quartiles[0].max() + quartiles[2].min()) / 2
                crossings = np.diff(draws.of(quantity)[..., level] > between, axis=1).sum(axis=1)
                near = f"{element_name(quantity, level)} near {quartiles[1, 0]:.3g} and near {quartiles[1, 1]:.3g}"
                mixed = crossings.min() >= 2 and crossings.mean() >= CROSSINGS
                if mixed or found.particles is None or not crossings.min() or mode.log_mass - first.log_mass > -2:
                    yield f"there are separate modes, with {near}", bool(mixed)
