"""Whether a run can be trusted, and if not, why."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hdsl.arrays import Floats
from hdsl.codegen import Draws
from hdsl.diagnostics import Mixing, nested_r_hat
from hdsl.ir import Program, Quantity, shown
from hdsl.simulation import spaced

R_HAT_LIMIT = 1.01
DIVERGENT_LIMIT = 0.001
WALKER_LIMIT = 1.12  # nested R-hat, at which each walker has about four effective draws
WALKER_COLUMNS = 16  # of each unknown; the chains' own ESS and R-hat cover every level


@dataclass(frozen=True)
class Verdict:
    least_ess: float
    worst_r_hat: float
    divergences: int
    doubts: tuple[str, ...] = ()  # each is a reason not to trust the fit
    notes: tuple[str, ...] = ()

    @property
    def trusted(self) -> bool:
        return not self.doubts

    def __str__(self) -> str:
        if self.doubts:
            return "\n".join(["NOT TO BE TRUSTED:", *(f"  {line}" for line in (*self.doubts, *self.notes))])
        diverged = (
            f"; {self.divergences} divergence{'s' * (self.divergences > 1)}, too few to matter"
            if self.divergences
            else ""
        )
        figures = f"every ESS is at least {self.least_ess:,.0f} and every R-hat at most {self.worst_r_hat:.3f}"
        head = f"Converged: {figures}{diverged}."
        return "\n".join([head, *(f"  {note}" for note in self.notes)])


def element_name(quantity: Quantity, element: int) -> str:
    return f"{quantity.name}[{quantity.dim.labels[element]}]" if quantity.dim else quantity.name


def divergent_share(draws: Draws) -> float:
    return 0.0 if draws.divergent is None else float(draws.divergent.mean())


def judge(
    program: Program,
    draws: Draws,
    unknowns: Sequence[Quantity],
    mixings: Mapping[str, Mixing],
    ess: int,
    walkers: tuple[float, str],
) -> Verdict:
    """A constant, such as a reference level, has no ESS and counts for nothing. A sampled unknown must move."""
    doubts, notes, (apart, apart_name) = list(draws.doubts), list(draws.notes), walkers
    least, least_name = _extreme(unknowns, {n: -np.fmin(m.ess_bulk, m.ess_tail) for n, m in mixings.items()}, -np.inf)
    worst, worst_name = _extreme(unknowns, {name: mixing.r_hat for name, mixing in mixings.items()}, 1.0)
    if -least < ess:
        doubts.append(
            f"{least_name} has an ESS of {-least:,.0f}, below {ess:,}; ask for more draws, or try another backend"
        )
    if worst >= R_HAT_LIMIT:
        doubts.append(f"the chains disagree on {worst_name}: R-hat is {worst:.3f}, not below {R_HAT_LIMIT}")
    for unknown in program.unknowns:
        values = draws.values[unknown.name]
        low, high = values.min(axis=1), values.max(axis=1)
        if not np.isfinite(high - low).all():
            doubts.append(f"some draws of {shown(unknown.name)} are not finite; give it a tighter prior")
        elif not unknown.var.discrete and (low == high).any():
            doubts.append(f"a chain never moved in {shown(unknown.name)}")
    divergences = 0 if draws.divergent is None else int(draws.divergent.sum())
    if divergent_share(draws) > DIVERGENT_LIMIT:
        share = f"{divergent_share(draws):.1%}"
        doubts.append(
            f"{divergences:,} draws ({share}) diverged, even with safer settings; try tighter priors on the scales"
        )
    if apart >= WALKER_LIMIT:
        doubts.append(f"the walkers that make up the chains disagree on {apart_name}: nested R-hat is {apart:.2f}")
    return Verdict(-least, worst, divergences, tuple(doubts), tuple(notes))


def _extreme(quantities: Sequence[Quantity], scores: Mapping[str, Floats], default: float) -> tuple[float, str]:
    found = (default, "")
    for quantity in quantities:
        score = np.nan_to_num(scores[quantity.name], nan=-np.inf, posinf=np.inf)
        if score.max() > found[0]:
            found = (float(score.max()), element_name(quantity, int(score.argmax())))
    return found


def between_walkers(draws: Draws) -> tuple[float, str]:
    """The greatest nested R-hat, and its unknown. Chains made of stuck walkers can look alike."""
    if not draws.walker_length:
        return 1.0, ""
    picked = {name: values[..., spaced(values.shape[2], WALKER_COLUMNS)] for name, values in draws.values.items()}
    names = [name for name, values in picked.items() for _ in range(values.shape[2])]
    found = np.nan_to_num(
        nested_r_hat(np.concatenate(list(picked.values()), axis=2), draws.walker_length), posinf=np.inf
    )
    return float(found.max()), shown(names[found.argmax()])
