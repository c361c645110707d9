"""A random walk and an AR1, in which each element is Normal given the one before.

Both are Markov, so an unseen time is Normal given the one before it and the next that was fitted.
"""

from dataclasses import dataclass

import numpy as np

from hdsl.arrays import Array, Bools, Floats, Ints
from hdsl.distributions import Law
from hdsl.distributions.continuous import NORMAL
from hdsl.distributions.maths import sqrt
from hdsl.errors import SpecError, counted
from hdsl.expr import ZERO, Const, Data, Dim, Expr, Index, Var, range_of, sum_by, take
from hdsl.ir import Relative, less_mean, suffixed
from hdsl.structures.site import Effect, Site


@dataclass(frozen=True)
class _Neighbours:
    """On one side of each element. One that has none points at itself."""

    index: Index
    gaps: Floats  # in steps; 0 where there is none

    @property
    def exists(self) -> Bools:
        return self.gaps > 0

    def term(self, var: Var, weights: Expr) -> Expr:
        return weights * take(var, self.index) if self.exists.any() else ZERO


def step_of(site: Site) -> float:
    """The smallest gap within a fitted copy; or, if no copy has two times, between them."""
    copy, times = site.original.copy, site.original.points[:, 0]
    order = np.lexsort((times, copy))
    within = np.diff(times[order])[np.diff(copy[order]) == 0]
    if not (gaps := within if within.size else np.diff(np.unique(times))).size:
        cause = f"{site.axes[0]} has only one value, so {site.name} has no step to take"
        raise SpecError(cause, site.span, "add rows at other times, or leave the effect out")
    return float(gaps.min())


def _sides(site: Site, dim: Dim, copy: Ints, times: Floats, is_fresh: Bools) -> tuple[_Neighbours, _Neighbours]:
    """The element before each one, and for a fresh one the fitted element after it."""
    order, own = np.lexsort((times, copy)), np.arange(dim.size)
    next_fitted = np.minimum.accumulate(np.where(is_fresh[order], dim.size, own)[::-1])[::-1]
    step, sides = step_of(site), []
    for name, places in ("before", own - 1), ("after", next_fitted):
        others = own.copy()
        others[order] = order[np.where((places >= 0) & (places < dim.size), places, own)]
        others = np.where(copy[others] == copy, others, own)
        gaps = np.abs(times - times[others]) / step
        # Decimal times have gaps that differ in their last digits.
        gaps = np.where(np.isclose(gaps, gaps.round(), rtol=1e-6, atol=0), gaps.round(), gaps)
        sides.append(_Neighbours(Index(f"{site.name}_{name}", others, dim, dim), gaps))
    return sides[0], sides[1]


def _description(site: Site) -> str:
    step = step_of(site)
    unit = f" {site.unit}{'s' * (step != 1)}" * bool(site.unit)
    return f"{counted(len(np.unique(site.points)), 'time')}, in steps of {step:.6g}{unit}"


def random_walk(site: Site) -> Effect:
    dim, copy, times, is_fresh, is_counted = _walked(site)
    before, after = _sides(site, dim, copy, times, is_fresh)
    pulls = [side.exists / np.where(side.exists, side.gaps, 1) for side in (before, after)]
    precisions = np.where(before.exists | after.exists, pulls[0] + pulls[1], 1)
    raw = Var(suffixed(site.name, "raw"), dim)
    mean = before.term(raw, Data(f"{site.name}_is_later", pulls[0] / precisions, dim))
    mean += after.term(raw, Data(f"{site.name}_pull", pulls[1] / precisions, dim))
    parts = Index(f"{site.name}_copy", copy, dim, site.copies.into if site.copies else Dim(f"{site.name}_walks", 1))
    sd = take(site.args["sd"], parts) * _known(f"{site.name}_root_gap", 1 / np.sqrt(precisions), dim)
    site.model.declare(raw.name, dim, Law(NORMAL, (mean, sd)), Relative(parts))
    counts = np.bincount(copy, is_counted)[copy]
    if not is_fresh.any():  # a walk of one time is 0, though `less_mean` leaves it as it is
        return Effect(_known(f"{site.name}_moves", 1.0 * (counts > 1), dim) * less_mean(raw, parts), _description(site))
    value = raw - take(sum_by(Data("share", is_counted / counts, dim) * raw, parts), parts)
    return Effect(take(value, Index(site.name, np.arange(site.dim.size), site.dim, dim)), _description(site))


def _walked(site: Site) -> tuple[Dim, Ints, Floats, Bools, Bools]:
    """The points of the walks: a dim, each one's copy and time, whether it is fresh, and whether it counts in the mean.

    A fitted copy keeps its mean. A new one is also walked through every fitted time, and is centred over those.
    """
    times, is_fresh = site.points[:, 0], site.is_fresh
    new = np.setdiff1d(site.copy, site.copy[~is_fresh])
    if not new.size:
        return site.dim, site.copy, times, is_fresh, ~is_fresh
    fitted = np.unique(site.original.points)
    site.require_room(len(new) * len(fitted) * 100)
    grid = np.repeat(new, len(fitted)), np.tile(fitted, len(new))
    is_extra = ~np.isin(grid[0] + 1j * grid[1], site.copy + 1j * times)
    copy, times = np.r_[site.copy, grid[0][is_extra]], np.r_[times, grid[1][is_extra]]
    is_fresh = np.r_[is_fresh, np.ones(is_extra.sum(), bool)]
    dim = Dim(site.dim.name, len(copy), [*site.dim.labels, *[""] * is_extra.sum()])
    return dim, copy, times, is_fresh, ~is_fresh | (np.isin(copy, new) & np.isin(times, fitted))


def ar1(site: Site) -> Effect:
    before, after = _sides(site, site.dim, site.copy, site.points[:, 0], site.is_fresh)
    a, b = _correlation(site, before), _correlation(site, after)
    var, both = Var(site.left, site.dim), 1 - (a * b) ** 2 if after.exists.any() else Const(1)
    left, right = 1 - a**2, 1 - b**2
    mean = before.term(var, a * right / both) + after.term(var, b * left / both)
    law = Law(NORMAL, (mean, site.each("sd") * sqrt(left * right / both)))
    return Effect(site.model.declare(var.name, site.dim, law), _description(site))


def _correlation(site: Site, side: _Neighbours) -> Expr:
    if not side.exists.any():
        return ZERO
    rho, gaps = site.each("rho"), np.where(side.exists, side.gaps, 1)
    if range_of(rho).low < 0 and (broken := gaps % 1 > 0).any():
        at = int(broken.argmax())
        ends = f"{site.label(int(side.index.values[at]))} and {site.label(at)}"
        cause = f"rho may be negative, which means nothing for the {gaps[at]:.3g} steps between {site.axes[0]} {ends}"
        raise SpecError(
            cause, site.span, "give rho a prior such as Beta(2, 2), or use times that are whole steps apart"
        )
    return rho ** _known(f"{site.name}_gap", gaps, site.dim) * Data(f"{site.name}_is_later", side.exists, site.dim)


def _known(name: str, values: Array, dim: Dim) -> Expr:
    return Const(1) if (values == 1).all() else Data(name, values, dim)
