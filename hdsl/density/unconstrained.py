"""The log density over one flat vector of real numbers, for a batch of points at a time."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from hdsl.arrays import Floats, Ints
from hdsl.density.local import local_log_density
from hdsl.distributions import Law
from hdsl.distributions.maths import exp, log, softplus
from hdsl.expr import (
    ZERO,
    Apply,
    Const,
    Data,
    Dim,
    Expr,
    Index,
    Tape,
    Var,
    call,
    substitute,
    sum_by,
    sum_of,
    take,
    total,
    walk,
)
from hdsl.expr.derivatives import gradient
from hdsl.expr.stabilise import stabilise
from hdsl.ir import Program, Unknown, prefixed

CANCELLED = 3e13  # log-gammas of shapes that add up to this leave an error of about 0.1
BATCH_ELEMENTS = 60_000  # arrays of this size stay in the processor's cache


def _bounded(free: Expr, law: Law) -> tuple[Expr, Expr]:
    """A value within the law's ends, and the log Jacobian of that map."""
    low, high = law.ends()
    if low and high:
        return low + (high - low) * call("inv_logit", free), log(high - low) + free - 2 * softplus(free)
    if low:
        return low + exp(free), free
    return (high - exp(free), free) if high else (free, ZERO)


def _rounded(free: Expr, law: Law) -> tuple[Expr, Expr]:
    """A whole number, as a real one that is standardised by its law and then rounded: each keeps its probability."""
    assert law.family.standard
    centre, spread = law.family.standard(*law.args)
    value = call("floor", centre + spread * free + 0.5)
    low, high = law.ends()
    inside = call("and", call("ge", value, low or -np.inf), call("le", value, high or Const(np.inf)))
    inside = call("or", inside, call("eq", value, 0)) if law.zero_inflated else inside
    return value, log(spread) + call("log_indicator", inside)


def _rising(free: Expr, dim: Dim) -> tuple[Expr, Expr]:
    """The first element is free, and each later one adds a positive step."""
    later = Data("is_later", np.arange(dim.size) > 0, dim)
    sums, parts = np.tril_indices(dim.size)
    pairs = Dim("pair", len(sums))
    steps = call("if_else", later, exp(later * free), free)
    return sum_by(take(steps, Index("part", parts, pairs, dim)), Index("sum", sums, pairs, dim)), later * free


def _constrained(unknown: Unknown, free: Expr) -> tuple[Expr, Expr]:
    if unknown.ordered and unknown.dim:
        return _rising(free, unknown.dim)
    return _rounded(free, unknown.law) if unknown.law.family.discrete else _bounded(free, unknown.law)


def _lost_digits(expr: Expr) -> Expr:
    """-inf where log-gammas of an unknown shape are so large that what is left of their sum is rounding error.

    That noise would make false modes, far out, for a wide search to find.
    """
    sizes = sum_of(
        total(node.children[-1], node.dim)
        for node in walk([expr], lambda node: node.vars)
        if isinstance(node, Apply) and node.function in ("lgamma", "log_rising") and all(c.vars for c in node.children)
    )
    return call("log_indicator", call("not", call("gt", sizes, CANCELLED))) if sizes.vars else ZERO


def free_var(unknown: Unknown) -> Var:
    return Var(prefixed("free", unknown.name), unknown.dim)


def _freed(unknown: Unknown) -> Expr:
    """The inverse of `_constrained`. A whole number goes to the middle of its step."""
    x, law = unknown.var, unknown.law
    if unknown.ordered and x.dim:
        later = Data("is_later", np.arange(x.dim.size) > 0, x.dim)
        before = take(x, Index("before", np.maximum(np.arange(x.dim.size) - 1, 0), x.dim, x.dim))
        return call("if_else", later, log(x - before), x)
    if law.family.discrete:
        assert law.family.standard
        centre, spread = law.family.standard(*law.args)
        return (x - centre) / spread
    low, high = law.ends()
    if low:
        return log(x - low) - (log(high - x) if high else ZERO)
    return log(high - x) if high else x


class Density:
    """Points are rows of an array. The `held` unknowns are left out of them, and their values are passed apart.

    So are the `frozen` ones, but on unconstrained space, under their names as `inputs` gives them.
    """

    def __init__(self, program: Program, held: Collection[str] = (), frozen: Collection[str] = ()) -> None:
        self.program = program
        self.unknowns = [u for u in program.unknowns if u.name not in held and u.name not in frozen]
        self.free = [free_var(unknown) for unknown in self.unknowns]
        ends = np.cumsum([0, *(unknown.size for unknown in self.unknowns)]).tolist()
        self.slices = {unknown.name: slice(*ends[at : at + 2]) for at, unknown in enumerate(self.unknowns)}
        self.size: int = ends[-1]
        self.values: dict[str, Expr] = {}
        self._log_jacobians: dict[str, Expr] = {}
        jacobian: Expr = ZERO
        for unknown in (unknown for unknown in program.unknowns if unknown.name not in held):
            value, self._log_jacobians[unknown.name] = _constrained(unknown, free_var(unknown))
            self.values[unknown.name] = substitute(value, self.values)
            jacobian = jacobian + total(self._log_jacobians[unknown.name], unknown.dim)
        (self.expr,) = stabilise([substitute(program.log_density() + jacobian, self.values)])
        self._guarded = self.expr + _lost_digits(self.expr)
        self._value = Tape([self._guarded])
        self.cost = self._value.cost  # array elements computed for one point
        self.calls = len(self._value)  # and NumPy calls, for any number of points

    @cached_property
    def strides(self) -> Floats:
        """For each coordinate, a long move: 3 on a log or logit scale, and no telling on the unknown's own."""
        lengths = [
            np.inf if self.values[u.name] is free else 3.0 for u, free in zip(self.unknowns, self.free, strict=True)
        ]
        return np.repeat(lengths, [unknown.size for unknown in self.unknowns])

    @cached_property
    def slopes(self) -> list[Expr]:
        return gradient(self.expr, self.free)

    @cached_property
    def _both(self) -> Tape:
        return Tape([self._guarded, *self.slopes])

    @cached_property
    def _gradient(self) -> Tape:
        return Tape(self.slopes)

    @cached_property
    def _rough_gradient(self) -> Tape:
        return Tape(self.slopes, single=True)

    @cached_property
    def _constrain(self) -> Tape:
        return Tape(self.values.values())

    @cached_property
    def _unconstrain(self) -> Tape:
        return Tape(map(_freed, self.unknowns))

    @cached_property
    def _priors(self) -> Tape:
        terms = (unknown.log_density() + self._log_jacobians[unknown.name] for unknown in self.unknowns)
        return Tape(stabilise(substitute(term, self.values) for term in terms))

    def positions(self, names: Iterable[str]) -> Ints:
        """The coordinates of these unknowns."""
        return np.concatenate([np.empty(0, np.intp), *(np.r_[self.slices[name]] for name in names)])

    def inputs(self, points: Floats, held: Mapping[str, Floats] | None = None) -> dict[str, Floats]:
        parts = zip(self.free, self.slices.values(), strict=True)
        return {free.name: points[..., part] for free, part in parts} | dict(held or {})

    def log_density(self, points: Floats, held: Mapping[str, Floats] | None = None) -> Floats:
        """-inf wherever it is undefined."""
        found = np.empty(len(points))
        step = len(points) if held else max(1, BATCH_ELEMENTS // self._value.width)
        for start in range(0, len(points), step):
            found[start : start + step, None] = self._value(self.inputs(points[start : start + step], held))[0]
        return np.where(np.isfinite(found), found, -np.inf)

    def section(self, names: Sequence[str], rest: Floats) -> Callable[[Floats], Floats]:
        """The log density over these unknowns alone, with the others as in the point `rest`."""
        fixed, ends = self.inputs(rest[None]), np.cumsum([len(self.positions([name])) for name in names])
        keys, step = [prefixed("free", name) for name in names], max(1, BATCH_ELEMENTS // self._value.width)

        def log_density(points: Floats) -> Floats:
            found = np.empty(len(points))
            for start in range(0, len(points), step):
                parts = np.split(points[start : start + step], ends[:-1], axis=1)
                found[start : start + step, None] = self._value(fixed | dict(zip(keys, parts, strict=True)))[0]
            return np.where(np.isfinite(found), found, -np.inf)

        return log_density

    def by_element(self, unknown: Unknown) -> Callable[[Floats, Floats], Floats] | None:
        """Each element's own log density, as a function of its values and of whole points. None if they interact."""
        own = free_var(unknown).name
        bounds_another = any(own in value.vars for name, value in self.values.items() if name != unknown.name)
        if bounds_another or unknown.ordered or (local := local_log_density(self.program, unknown)) is None:
            return None
        tape = Tape(stabilise([substitute(local + self._log_jacobians[unknown.name], self.values)]))
        step = max(1, BATCH_ELEMENTS // tape.width)

        def log_densities(values: Floats, points: Floats) -> Floats:
            found = np.empty(values.shape)
            for start in range(0, len(values), step):
                part = slice(start, start + step)
                found[part] = tape(self.inputs(points[part] if len(points) > 1 else points, {own: values[part]}))[0]
            return np.where(np.isfinite(found), found, -np.inf)

        return log_densities

    def log_priors(self, points: Floats) -> Floats:
        """Each coordinate's own law, on unconstrained space."""
        return self._joined(self._priors(self.inputs(points)), points)

    def gradient(self, points: Floats, held: Mapping[str, Floats] | None = None) -> Floats:
        return self._joined(self._gradient(self.inputs(points, held)), points)

    def rough_gradient(self, points: Floats, held: Mapping[str, Floats] | None = None) -> Floats:
        """In single precision, which is several times quicker on long tables, and may be far out."""
        return self._joined(self._rough_gradient(self.inputs(points.astype(np.float32), held)), points)

    def with_gradient(self, points: Floats, held: Mapping[str, Floats] | None = None) -> tuple[Floats, Floats]:
        value, *slopes = self._both(self.inputs(points, held))
        value = np.broadcast_to(value, (len(points), 1))[:, 0]
        return np.where(np.isfinite(value), value, -np.inf), self._joined(slopes, points)

    def _joined(self, slopes: list[Floats], points: Floats) -> Floats:
        joined = np.empty_like(points)
        for part, slope in zip(self.slices.values(), slopes, strict=True):
            joined[:, part] = slope
        return joined

    def constrain(self, points: Floats, held: Mapping[str, Floats] | None = None) -> dict[str, Floats]:
        """Each unknown's values, with the points' leading axes."""
        return dict(zip(self.values, self._constrain(self.inputs(points, held)), strict=True)) | dict(held or {})

    def unconstrain(self, values: Mapping[str, Floats]) -> Floats:
        """The points at which the unknowns have these values, shaped (point, size). NaN where one is out of bounds."""
        return self._joined(self._unconstrain(values), np.empty((max(map(len, values.values())), self.size)))
