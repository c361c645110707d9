"""A penalised spline (Eilers and Marx, 1996) as a line plus independent wiggles (Wood, 2017, section 5.8)."""

import numpy as np

from hdsl.arrays import Floats
from hdsl.distributions import Law
from hdsl.distributions.continuous import FLAT, NORMAL
from hdsl.errors import SpecError, counted
from hdsl.expr import ZERO, Data, Expr, evaluate, take
from hdsl.ir import suffixed
from hdsl.structures.site import Effect, Site

USUAL_SIZE, FEWEST_VALUES = 10, 4
# The four uniform cubic B-splines that are alive in an interval, by the powers of the position within it.
_CUBICS = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6


def spline(site: Site) -> Effect:
    size, fitted = _size(site), np.unique(site.original.points)
    if len(fitted) < FEWEST_VALUES:
        cause = f"{site.axes[0]} has {counted(len(fitted), 'distinct value')}, and a spline needs {FEWEST_VALUES}"
        raise SpecError(cause, site.span, f"give {site.name} a Normal prior, or use a slope: b * {site.axes[0]}")
    site.require_room(site.dim.size * size)
    # Frozen, since another release of LAPACK may choose other signs.
    mixing = site.model.freeze("wiggles", lambda: _wiggles(_columns(fitted, fitted, size)[0]))
    x, rows = np.unique(site.points, return_inverse=True)
    times = site.weighted("wiggles", tuple(map(str, range(1, size - 1))))
    slope = _slope(site)

    def curve(columns: Floats) -> Expr:
        line = Data(f"{site.name}_line", columns[rows.ravel(), 1], site.dim)
        return line * slope + times(columns @ mixing, rows.ravel())

    values, derivatives = _columns(x, fitted, size)
    description = f"{size} B-splines over {len(fitted):,} values"
    return Effect(curve(values), description, lambda axis: curve(derivatives), _beyond(site))


def _size(site: Site) -> int:
    if (size := site.args.get("k")) and (size.vars or size.dim):
        raise SpecError("a spline's k must be one known number", site.span, f"write k={USUAL_SIZE}")
    return int(evaluate(size)) if size else USUAL_SIZE


def _slope(site: Site) -> Expr:
    law = Law(NORMAL, (ZERO, site.args["slope"])) if "slope" in site.args else Law(FLAT, ())
    if law.family is FLAT and site.count > site.original.count:
        cause = f"a new copy of {site.name} cannot be drawn, since its slope has a flat prior"
        raise SpecError(cause, site.span, "add slope= with a prior sd, and fit again")
    slope = site.model.declare(suffixed(site.name, "slope"), site.copies.into if site.copies else None, law)
    return take(slope, site.copies) if site.copies else slope


def _columns(x: Floats, fitted: Floats, size: int) -> tuple[Floats, Floats]:
    """A constant, the line and the B-splines, which go straight on beyond the knots; and their derivatives."""
    width, sd = (fitted[-1] - fitted[0]) / (size - 3), fitted.std(ddof=1)
    place = (x - fitted[0]) / width
    inside = place.clip(0, size - 3)
    interval = np.minimum(inside.astype(np.intp), size - 4)
    powers = np.vander(inside - interval, 4, increasing=True)
    rises = (powers[:, :3] * [1, 2, 3]) @ _CUBICS[1:]
    values, derivatives = np.zeros((2, len(x), size + 2))
    alive = np.arange(len(x))[:, None], interval[:, None] + np.arange(2, 6)
    values[alive], derivatives[alive] = powers @ _CUBICS + (place - inside)[:, None] * rises, rises / width
    values[:, 0], values[:, 1], derivatives[:, 1] = 1, (x - fitted.mean()) / sd, 1 / sd
    return values, derivatives


def _wiggles(columns: Floats) -> Floats:
    """The weights of the columns in each wiggle. The wiggles are orthogonal to the line and to one another."""
    line, splines = columns[:, :2], columns[:, 2:]
    summed = np.linalg.pinv(np.diff(np.eye(splines.shape[1]), 2, axis=0))
    mixing = np.vstack([-np.linalg.lstsq(line, splines @ summed)[0], summed])
    wiggles = columns @ mixing
    spreads, axes = np.linalg.eigh(wiggles.T @ wiggles / len(wiggles))
    return np.asarray(mixing @ axes[:, ::-1] / np.sqrt(spreads.sum()))


def _beyond(site: Site) -> tuple[str, ...]:
    fitted = site.original
    low, high = int(fitted.points.argmin()), int(fitted.points.argmax())
    if site.points.min() >= fitted.points.min() and site.points.max() <= fitted.points.max():
        return ()
    ends = f"{fitted.label(low)} to {fitted.label(high)}"
    return (f"Beyond the fitted range of {site.axes[0]}, {ends}, the spline {site.name} goes on as a straight line.",)
