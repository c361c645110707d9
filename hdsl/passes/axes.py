"""Sample each single hyperparameter of a whitened field on an axis where its posterior is nearly standard Normal.

The log of a scale has a long tail on the left if the data cannot tell the scale from 0, and on the right if there
are few groups. No one step size suits both a tail and a cliff. The new axis is the quantile function of a profile of
the posterior, as a broken line with rounded corners. Any rising function leaves the posterior exact.
"""

import numpy as np
from scipy.special import ndtr

from hdsl.arrays import Floats
from hdsl.density import Density
from hdsl.density.lines import Lines, around
from hdsl.density.modes import Mode
from hdsl.density.scans import are_in_conflict, priors_along
from hdsl.density.tuning import BENT, SCANNED, STRAY, VALLEY
from hdsl.distributions import Law
from hdsl.distributions.continuous import FLAT
from hdsl.distributions.maths import exp, log
from hdsl.expr import Data, Dim, Var, call, total
from hdsl.ir import Plan, Program, Unknown, shown, suffixed
from hdsl.passes.shifts import replaced

SCORES = np.arange(-3.0, 4.0)  # the Normal scores at which the line breaks, and its two ends
SHARPNESS = 3.0  # of its corners, so that each bend is spread over about one sd
WIDEST = 8  # long strides on a log or logit axis; a profile that spans more is a plateau
DEPTH = 60.0  # below the top of a profile, where there is no mass to place


class Profiles:
    """The log density along each single hyperparameter, averaged over the noise, with the others held."""

    def __init__(self, density: Density, point: Floats, sds: Floats) -> None:
        """The hyperparameters are the first coordinates, with this `point` and these rough `sds`. The rest is noise."""
        self.density, self.size, noise = density, len(point), (0, density.size - len(point))
        self.centre, self.scale = np.pad(point, noise), np.pad(sds, noise, constant_values=1)
        self.singles = [u for u in density.unknowns if density.slices[u.name].start < self.size and not u.dim][:SCANNED]
        self.positions = positions = density.positions(unknown.name for unknown in self.singles)
        # Mirrored signs have the noise's own mean and variance.
        signs = np.random.default_rng(0).choice([-1.0, 1.0], density.size)
        signs[: self.size] = 0
        self.are_centred, self.are_suspect = True, not np.isfinite(density.log_density(self.centre[None] + signs)[0])
        if not self.singles or self.are_suspect:
            self.singles, self.positions, self.quantiles = [], positions[:0], np.empty((0, len(SCORES)))
            return
        names, axes = [unknown.name for unknown in self.singles], np.eye(len(positions), dtype=bool)
        sections = [density.section(names, self.centre + sign * signs) for sign in (1, -1)]

        def heights(knots: Floats) -> Floats:
            points = np.where(axes, knots[:, None], self.centre[positions]).reshape(-1, len(axes))
            return (sections[0](points) + sections[1](points)).reshape(knots.shape) / 2

        for reach in (100, 1e5):  # in rough sds, which may be far too small
            lines = Lines.scan(heights, around(self.centre[positions], self.scale[positions], 1.7, reach))
            if not (runs_on := (lines.shares[[0, -1]] > STRAY / 100).any()):
                break
        self.quantiles = np.array([_quantiles(*own) for own in zip(lines.knots.T, lines.heights.T, strict=True)])
        low, high = self.quantiles[:, 0], self.quantiles[:, -1]
        self.are_centred = bool((np.abs(self.centre[positions] - (low + high) / 2) < high - low + 0.1).all())
        self.are_suspect = bool(
            runs_on
            or not (np.diff(self.quantiles) > 0).all()
            or (high - low > WIDEST * density.strides[positions]).any()
            or (lines.share_beyond_valley(VALLEY) > STRAY).any()
            or are_in_conflict(density, names, lines, priors_along(density, names, self.centre, lines))
        )

    def straightened(self, fixed_shape: bool, root: Floats | None) -> tuple[Plan, Mode]:
        """With the posterior on the new program's free axes. `root` is of the hyperparameters' marginal covariance."""
        plan, centre, scale = Plan(self.density.program), self.centre.copy(), self.scale.copy()
        renamed, units = {}, np.ones(self.size)
        for unknown, position, quantiles in zip(self.singles, self.positions, self.quantiles, strict=True):
            slopes = np.diff(quantiles)
            centre[position], scale[position] = np.median(quantiles), slopes.mean()
            is_linked = unknown.vars or any(unknown.name in other.vars for other in self.density.unknowns)
            if (fixed_shape or slopes.max() > BENT * slopes.min()) and not is_linked:
                plan = plan.then(_on_axis(plan.program, unknown.name, quantiles))
                units[position] = scale[position]
                centre[position], scale[position], renamed[suffixed(unknown.name, "z")] = 0, 1, unknown.name
        places = self.density.positions(renamed.get(unknown.name, unknown.name) for unknown in plan.program.unknowns)
        ties = None if root is None else (np.argsort(places)[: self.size], root / units[:, None])
        return plan, Mode(centre[places], scale[places], 0.0, ties=ties)


def _quantiles(knots: Floats, heights: Floats) -> Floats:
    """At the SCORES. The root of the fall from the top is interpolated, since that is straight for a Normal."""
    fine = np.interp(np.linspace(0, len(knots) - 1, 20 * len(knots)), np.arange(len(knots)), knots)
    falls = np.interp(fine, knots, np.sqrt(np.fmin(heights.max() - heights, DEPTH))) ** 2
    masses = np.cumsum(np.exp(-falls) * np.gradient(fine))
    return np.asarray(np.interp(ndtr(SCORES) * masses[-1], masses, fine))


def _on_axis(program: Program, own: str, quantiles: Floats) -> Plan:
    unknown = next(unknown for unknown in program.unknowns if unknown.name == own)
    name, slopes, u = shown(unknown.name), np.diff(quantiles), Var(suffixed(unknown.name, "z"))
    corners = Dim("corner", len(slopes) - 1)
    past = SHARPNESS * u - Data("corner", SHARPNESS * SCORES[1:-1], corners)
    bends, first = Data(f"{name}_bend", np.diff(slopes), corners), Data(f"{name}_slope", slopes[0], None)
    start = Data(f"{name}_start", quantiles[0] - slopes[0] * SCORES[0], None)
    ramps = call("log_add_exp", 0, past)
    free = start + first * u + total(bends / SHARPNESS * ramps, corners)
    value, log_jacobian = unknown.domain.constrain(free)
    log_jacobian = log_jacobian + log(first + total(bends * exp(past - ramps), corners))
    term = unknown.log_density() + log_jacobian
    return replaced(program, unknown, [Unknown(u, Law(FLAT))], value, term, log_jacobian)
