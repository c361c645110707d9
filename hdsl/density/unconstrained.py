"""The log density over one flat vector of real numbers, for a batch of points at a time."""

from collections.abc import Collection, Mapping
from functools import cached_property

import numpy as np

from hdsl.arrays import Floats
from hdsl.distributions import Law
from hdsl.distributions.maths import exp, log, softplus
from hdsl.expr import ZERO, Const, Data, Dim, Expr, Index, Tape, Var, call, substitute, sum_by, sum_of, take, total
from hdsl.expr.derivatives import gradient
from hdsl.expr.stabilise import stabilise
from hdsl.ir import Program, Unknown, prefixed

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


class Density:
    """Points are rows of an array. The `held` unknowns are left out of them, and their values are passed apart."""

    def __init__(self, program: Program, held: Collection[str] = ()) -> None:
        self.program = program
        self.unknowns = [unknown for unknown in program.unknowns if unknown.name not in held]
        self.free = [Var(prefixed("free", unknown.name), unknown.dim) for unknown in self.unknowns]
        ends = np.cumsum([0, *(unknown.size for unknown in self.unknowns)]).tolist()
        self.slices = {unknown.name: slice(*ends[at : at + 2]) for at, unknown in enumerate(self.unknowns)}
        self.size: int = ends[-1]
        self.values: dict[str, Expr] = {}
        jacobians = []
        for unknown, free in zip(self.unknowns, self.free, strict=True):
            value, log_jacobian = _constrained(unknown, free)
            self.values[unknown.name] = substitute(value, self.values)
            jacobians.append(total(log_jacobian, unknown.dim))
        (self.expr,) = stabilise([substitute(program.log_density() + sum_of(jacobians), self.values)])
        self._value = Tape([self.expr])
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
        return Tape([self.expr, *self.slopes])

    @cached_property
    def _gradient(self) -> Tape:
        return Tape(self.slopes)

    @cached_property
    def _rough_gradient(self) -> Tape:
        return Tape(self.slopes, single=True)

    @cached_property
    def _constrain(self) -> Tape:
        return Tape(self.values.values())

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
