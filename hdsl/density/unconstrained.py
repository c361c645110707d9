"""The log density over one flat vector of real numbers, for a batch of points at a time.

Each unknown is x = T(u), where T is the transform of its domain (`hdsl.ir.domains`). By the change of variables
formula, log p(u) = log p(T(u)) + log |det T'(u)|. Gradients are that expression's, by reverse-mode differentiation.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from hdsl.arrays import Floats, Ints
from hdsl.density.local import local_log_density
from hdsl.density.tuning import ROUGH_HEIGHT
from hdsl.expr import ZERO, Apply, Expr, Tape, Var, call, substitute, sum_of, total, walk
from hdsl.expr.derivatives import gradient
from hdsl.expr.stabilise import stabilise
from hdsl.ir import Program, Unknown, prefixed
from hdsl.threads import for_each

CANCELLED = 3e13  # log-gammas of shapes that add up to this leave an error of about 0.1
BATCH_ELEMENTS = 60_000  # arrays of this size stay in the processor's cache
WORTH_THREADS = 5_000_000  # array elements, which take some milliseconds
LONG_STRIDE = 3.0  # on a log or logit scale: a factor of 20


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
    """The unknown's coordinates on unconstrained space."""
    return Var(prefixed("free", unknown.name), unknown.dim)


def _in_batches(tape: Tape, inputs: Mapping[str, Floats], shape: tuple[int, ...]) -> Floats:
    """A log density at `shape[0]` points, and -inf where it is undefined. An input of one row serves them all."""
    threaded = shape[0] * tape.cost >= WORTH_THREADS  # longer steps then leave the other threads more of the time
    step = max(1, (1 + threaded) * BATCH_ELEMENTS // tape.width, min(len(tape) // 30, 8 * BATCH_ELEMENTS // tape.width))
    found = np.empty(shape)
    if shape[0] <= step:
        found[:] = tape(inputs)[0]
    else:

        def fill(part: slice) -> None:
            found[part] = tape({name: x[part] if x.shape[:-1] == shape[:1] else x for name, x in inputs.items()})[0]

        parts = [slice(start, start + step) for start in range(0, shape[0], step)]
        for_each(fill, parts, threaded=threaded and tape.suits_threads(step))
    return np.where(np.isfinite(found), found, -np.inf)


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
            value, self._log_jacobians[unknown.name] = unknown.domain.constrain(free_var(unknown))
            self.values[unknown.name] = substitute(value, self.values)
            jacobian = jacobian + total(self._log_jacobians[unknown.name], unknown.dim)
        (self.expr,) = stabilise([substitute(program.log_density() + jacobian, self.values)])
        self._guarded = self.expr + _lost_digits(self.expr)
        self._value = Tape([self._guarded], in_place=True)
        self.cost = self._value.cost  # array elements computed for one point
        self.calls = len(self._value)  # and NumPy calls, for any number of points

    @cached_property
    def strides(self) -> Floats:
        """For each coordinate, the length of a long move. On an unknown's own scale there is no telling: infinity."""
        lengths = [np.inf if self.values[u.name] is free_var(u) else LONG_STRIDE for u in self.unknowns]
        return np.repeat(lengths, [unknown.size for unknown in self.unknowns])

    @cached_property
    def slopes(self) -> list[Expr]:
        return gradient(self.expr, self.free)

    @cached_property
    def _both(self) -> Tape:
        return Tape([self._guarded, *self.slopes], in_place=True)

    @cached_property
    def _gradient(self) -> Tape:
        return Tape(self.slopes, in_place=True)

    @cached_property
    def _rough_gradient(self) -> Tape:
        return Tape(self.slopes, single=True, in_place=True)

    @cached_property
    def _rough_value(self) -> Tape:
        return Tape([self._guarded], single=True, in_place=True)

    @cached_property
    def _rough_both(self) -> Tape:
        return Tape([self._guarded, *self.slopes], single=True, in_place=True)

    @cached_property
    def _constrain(self) -> Tape:
        return Tape(self.values.values())

    @cached_property
    def _unconstrain(self) -> Tape:
        return Tape(unknown.domain.unconstrain(unknown.var) for unknown in self.unknowns)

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
        return _in_batches(self._value, self.inputs(points, held), (len(points), 1))[:, 0]

    def rough_log_density(self, points: Floats) -> Floats:
        """In single precision, wherever that gives a number."""
        with np.errstate(over="ignore"):
            found = _in_batches(self._rough_value, self.inputs(points.astype(np.float32)), (len(points), 1))[:, 0]
        if (lost := np.isinf(found)).any():
            found[lost] = self.log_density(points[lost])
        return found

    def is_rough_enough(self, points: Floats) -> bool:
        """Whether single precision would mislead no search near these points."""
        return bool((np.abs(self.rough_log_density(points) - self.log_density(points)) < ROUGH_HEIGHT).all())

    def section(self, names: Sequence[str], rest: Floats) -> Callable[[Floats], Floats]:
        """The conditional log density of these unknowns, up to a constant, with the others as in the point `rest`."""
        fixed, ends = self.inputs(rest[None]), np.cumsum([len(self.positions([name])) for name in names])
        keys = [prefixed("free", name) for name in names]

        def log_density(points: Floats) -> Floats:
            parts = dict(zip(keys, np.split(points, ends[:-1], axis=1), strict=True))
            return _in_batches(self._value, fixed | parts, (len(points), 1))[:, 0]

        return log_density

    def by_element(self, unknown: Unknown) -> Callable[[Floats, Floats], Floats] | None:
        """Each element's log full conditional, as a function of its values and whole points. None if they interact."""
        own = free_var(unknown).name
        bounds_another = any(own in value.vars for name, value in self.values.items() if name != unknown.name)
        if bounds_another or unknown.is_tied or (local := local_log_density(self.program, unknown)) is None:
            return None
        tape = Tape(stabilise([substitute(local + self._log_jacobians[unknown.name], self.values)]))
        return lambda values, points: _in_batches(tape, self.inputs(points, {own: values}), values.shape)

    def log_priors(self, points: Floats) -> Floats:
        """Each coordinate's log prior given its parents, with the log Jacobian."""
        return self._joined(self._priors(self.inputs(points)), points)

    def gradient(self, points: Floats, held: Mapping[str, Floats] | None = None) -> Floats:
        return self._joined(self._gradient(self.inputs(points, held)), points)

    def rough_gradient(self, points: Floats, held: Mapping[str, Floats] | None = None) -> Floats:
        """In single precision, which is several times quicker on long tables, and may be far out."""
        return self._joined(self._rough_gradient(self.inputs(points.astype(np.float32), held)), points)

    def with_gradient(self, points: Floats, held: Mapping[str, Floats] | None = None) -> tuple[Floats, Floats]:
        return self._paired(self._both(self.inputs(points, held)), points)

    def with_rough_gradient(self, points: Floats) -> tuple[Floats, Floats]:
        return self._paired(self._rough_both(self.inputs(points.astype(np.float32))), points)

    def _paired(self, parts: list[Floats], points: Floats) -> tuple[Floats, Floats]:
        value, *slopes = parts
        value = np.broadcast_to(value, (len(points), 1))[:, 0]
        return np.where(np.isfinite(value), value, -np.inf), self._joined(slopes, points)

    def _joined(self, parts: list[Floats], points: Floats) -> Floats:
        joined = np.empty_like(points)
        for place, part in zip(self.slices.values(), parts, strict=True):
            joined[:, place] = part
        return joined

    def constrain(self, points: Floats, held: Mapping[str, Floats] | None = None) -> dict[str, Floats]:
        """Each unknown's values, with the points' leading axes."""
        return dict(zip(self.values, self._constrain(self.inputs(points, held)), strict=True)) | dict(held or {})

    def unconstrain(self, values: Mapping[str, Floats]) -> Floats:
        """The points at which the unknowns have these values, shaped (point, size). NaN where one is out of bounds."""
        return self._joined(self._unconstrain(values), np.empty((max(map(len, values.values())), self.size)))
