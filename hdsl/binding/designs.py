"""The design matrix of a `terms(...)` line: which columns it has, and its product with coefficients.

A term is built in strips, each with at most one entry in a row, so a factor costs the same whatever its levels.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product
from typing import Any

import numpy as np

from hdsl.arrays import Array, Bools, Floats, Ints, Sparse
from hdsl.binding import text
from hdsl.binding.base import BaseLowering, Frozen
from hdsl.binding.codings import Coding, Factor, Numbers, coding_of
from hdsl.errors import DataError, SpecError
from hdsl.expr import ONE, ZERO, Data, Dim, Expr, Matrix, as_expr, evaluate, matmul, sum_of
from hdsl.expr.build import dot
from hdsl.semantics.formulas import Formula, inner
from hdsl.syntax import tree, unparse

MAX_COLUMNS = 100_000
MAX_ENTRIES = 100_000_000  # rows times strips
DENSE_COLUMNS, DENSE_CELLS = 100, 5_000_000  # within both, a matrix is dense however many zeros it has
ROUNDING = 1e-14  # of a value

type Axis = tuple[Coding, bool]  # a variable in a term, and whether it keeps its reference level


@dataclass(frozen=True)
class _Strip:
    """Each element's entry in some of a term's columns. Whatever is the same in every element has no axis."""

    labels: list[str]  # of the columns that have an entry
    positions: Ints  # among those; -1 for none
    values: Floats  # NaN where a number is missing
    missing: Bools
    weight: Expr  # what the entries are still to be multiplied by, which reads unknowns


class Design:
    def __init__(self, lowering: BaseLowering, name: tree.Name, formula: Formula) -> None:
        self.lowering, self.name, self.formula = lowering, name, formula
        self._key = f"columns of {name.text}"
        self.grain = self._own_grain()
        fitted = self._key in lowering.frozen
        self.codings = {node: coding_of(lowering, node, self.grain, fitted=fitted) for node in formula.variables}
        self.terms = list(self._with_contrasts())
        self._require_room(self.grain)
        self._built: dict[tuple[Dim, bool, bool], tuple[dict[Expr, Matrix], Bools, Floats]] = {}
        if not fitted:
            self._learn()
        learnt = lowering.frozen[self._key]
        self.labels, (self.means, self.sds) = learnt.labels or (), learnt.values
        self._position = {label: at for at, label in enumerate(self.labels)}

    @property
    def dim(self) -> Dim:
        return self.lowering.levels.dim((self.name,))

    def _own_grain(self) -> Dim:
        scope, variables = self.lowering.scope, self.formula.variables
        if not variables:
            raise SpecError("this formula has no terms", self.name.span, "name a column, or remove the matrix")
        for variable in variables:
            for part in scope.reach(variable):
                if isinstance(part, tree.Name) and (part.text in scope.unknowns or part.text in scope.spec.formulas):
                    cause = f"a term must be made from columns, and '{part.text}' is not one"
                    raise SpecError(cause, variable.span, "add it beside the product, outside terms(...)")
            if self.lowering.grain(inner(variable)) is None:
                raise SpecError("a term must vary, and this is a single value", variable.span, "leave it out")
        grain = self.lowering.grain(tree.ListOf(self.name.span, tuple(map(inner, variables))))
        assert grain
        return grain

    def _with_contrasts(self) -> Iterator[list[Axis]]:
        """A factor loses its reference level where an earlier term spans the rest of this one."""
        earlier: dict[frozenset[tree.Node], None] = {frozenset(): None}
        needs_constant = not self.formula.intercept
        for term in self.formula.terms:
            axes = []
            for node in term:
                coding, rest, full = self.codings[node], frozenset(term) - {node}, False
                if isinstance(coding, Factor):
                    full = needs_constant or not (rest in earlier or any(map(rest.issubset, earlier)))
                    needs_constant = False
                axes.append((coding, full))
            earlier[frozenset(term)] = None
            yield axes

    @cached_property
    def _width(self) -> int:
        """The number of strips."""
        numbers = ([coding for coding, _ in axes if isinstance(coding, Numbers)] for axes in self.terms)
        return sum(math.prod(len(coding.labels(full=True)) for coding in own) for own in numbers)

    def _require_room(self, context: Dim) -> None:
        if self._width > MAX_COLUMNS or self._width * context.size > MAX_ENTRIES:
            cause = f"{context.size:,} rows of {self._width:,} terms are past the limit of {MAX_ENTRIES:,} entries"
            raise self._too_wide() if self._width > MAX_COLUMNS else SpecError(cause, self.name.span, "use fewer terms")

    def _too_wide(self) -> SpecError:
        cause = f"{self.name.text} has more than {MAX_COLUMNS:,} columns, which is the limit"
        return SpecError(cause, self.name.span, "cross fewer factors, or make the largest a grouping, as in u[g]")

    def _strips(self, axes: Sequence[Axis], context: Dim | None) -> Iterator[tuple[list[tuple[int, ...]], _Strip]]:
        """A term's strips, each with its columns' places along the axes."""
        factors = [(coding, full) for coding, full in axes if isinstance(coding, Factor)]
        cells, positions, missing = _cells(factors, [coding.codes(self.lowering, context) for coding, _ in factors])
        if len(cells) > MAX_COLUMNS:
            raise self._too_wide()
        names = [coding.labels(full=full) for coding, full in axes]
        numbers = [coding.columns(self.lowering, context) for coding, _ in axes if isinstance(coding, Numbers)]
        for chosen in product(*map(enumerate, numbers)):
            known, weight = np.ones(()), as_expr(1)
            for _, column in chosen:
                known, weight = (known, weight * column) if column.vars else (known * evaluate(column), weight)
            places = []
            for cell in cells:
                levels, degrees = iter(cell), (degree for degree, _ in chosen)
                places.append(tuple(next(levels if isinstance(coding, Factor) else degrees) for coding, _ in axes))
            labels = [":".join(own[at] for own, at in zip(names, place, strict=True)) for place in places]
            yield places, _Strip(labels, positions, known, missing | ~np.isfinite(known), weight)

    def _learn(self) -> None:
        """Freeze the columns that are not all zeros, with their means and sds."""
        columns: list[tuple[str, float, float]] = []
        with self.lowering.reading(recorded=True):
            for node, coding in self.codings.items():
                if isinstance(coding, Numbers):
                    self._require_finite(inner(node))
            for axes in self.terms:
                found = {
                    places[at][::-1]: (strip.labels[at], mean, sd)  # the first variable runs fastest, as in R
                    for places, strip in self._strips(axes, self.grain)
                    for at, mean, sd in _moments(strip, self.grain.size)
                }
                columns += [found[place] for place in sorted(found)]
                if len(columns) > MAX_COLUMNS:
                    raise self._too_wide()
        if not columns:
            raise SpecError(f"every column of {self.name.text} is all zeros", self.name.span, "use other terms")
        labels, *moments = zip(*columns, strict=True)
        if len(set(labels)) < len(labels):
            twice = next(label for at, label in enumerate(labels) if label in labels[:at])
            cause = f"two columns of {self.name.text} are both called '{twice}'"
            raise SpecError(cause, self.name.span, "write each factor in one way throughout the formula")
        self.lowering.frozen[self._key] = Frozen(np.array(moments), labels)

    def _require_finite(self, node: tree.Node) -> None:
        values = evaluate(self.lowering.lower(node, self.grain))
        text.require_defined(self.lowering, node, values, self.grain)
        if np.isinf(values).any() and (frame := self.lowering.scope.frame_of(self.grain)):
            fix = "look for a log of 0 or a division by 0; change the term, or leave the row out with 'where'"
            raise DataError(f"{unparse(node)} is infinite here", frame.table.place(int(np.isinf(values).argmax())), fix)

    def _placed(self, context: Dim) -> Iterator[tuple[Ints, Floats, _Strip]]:
        """Each strip's column and value for each element. An element with no entry has a 0 in column 0."""
        for axes in self.terms:
            for _, strip in self._strips(axes, context):
                own = np.array([*(self._position.get(label, -1) for label in strip.labels), 0])[strip.positions]
                values = np.where(strip.missing | (strip.positions < 0), 0.0, strip.values)
                if (unfitted := (own < 0) & (values != 0)).any():
                    at = int(unfitted.argmax())
                    label = strip.labels[np.broadcast_to(strip.positions, context.size)[at]]
                    frame, cause = self.lowering.scope.frame_of(context), f"no fitted row has {label}"
                    place = frame.table.place(at) if frame else self.name.span
                    fix = "leave such rows out, or fit a model without that term"
                    raise DataError(f"{cause}, so there is no coefficient for it", place, fix)
                yield np.maximum(own, 0), values, strip

    def left_out(self, most: int) -> list[str]:
        """The first of the columns of zeros."""
        names = ([coding.labels(full=full) for coding, full in axes] for axes in self.terms)
        labels = (":".join(parts) for own in names for parts in product(*own))
        return list(islice((label for label in labels if label not in self._position), most))

    def is_dense(self, context: Dim) -> bool:
        size = len(self.labels)
        return size <= 2 * self._width or (size <= DENSE_COLUMNS and size * context.size <= DENSE_CELLS)

    def blocks(self, context: Dim, *, centred: bool = False) -> tuple[dict[Expr, Any], Bools, Floats]:
        """The matrix as a sum of arrays, each under the weight of its rows, and the rows that lack a value.

        Centred entries keep their digits in sums of squares, but a factor's columns must stay sparse. So the last
        result has the means that are still to be taken off.
        """
        self._require_room(context)
        dense, rows, left = self.is_dense(context), np.arange(context.size), self.means * centred
        missing, shape = np.zeros(context.size, bool), (context.size, len(self.labels) if dense else self._width)
        found: dict[Expr, Any] = defaultdict(lambda: np.zeros(shape, order="F" if dense else "C"))
        indices = np.zeros((0, 0) if dense else shape, np.int32)
        for slot, (columns, values, strip) in enumerate(self._placed(context)):
            missing |= strip.missing
            if strip.weight is ONE and not columns.ndim and strip.labels[0] in self._position:
                values, left[columns] = values - left[columns], 0
            if dense:
                found[strip.weight][rows if columns.ndim else slice(None), columns] += values
            else:
                found[strip.weight][:, slot], indices[:, slot] = values, columns
        if dense and ONE in found and left.any():
            found[ONE] -= left
            left = np.zeros_like(left)
        elif not dense:
            found = {weight: _compressed(values, indices, len(self.labels)) for weight, values in found.items()}
        return dict(found), missing, left

    def as_recorded(self) -> tuple[Any, Bools]:
        """The array over its own rows, and those that lack a value. Some columns may be centred."""
        built = self._built.get((self.grain, self.formula.intercept, False))
        if built and built[0].keys() == {ONE}:
            return built[0][ONE].values, built[1]
        with self.lowering.reading(recorded=True):
            blocks, missing, _ = self.blocks(self.grain, centred=self.formula.intercept)
        return blocks[ONE], missing

    def times(self, coefficients: Expr, context: Dim, *, centred: bool = False) -> Expr:
        """`X @ coefficients`, or `(X - mean(X)) @ coefficients`. It is missing in the rows that lack a value."""
        if (key := (context, centred, self.lowering.is_recorded)) not in self._built:
            blocks, missing, left = self.blocks(context, centred=centred)
            matrices = {weight: Matrix(self.name.text, values, context, self.dim) for weight, values in blocks.items()}
            self._built[key] = matrices, missing, left
        matrices, missing, left = self._built[key]
        gaps = Data("gaps", np.where(missing, np.nan, 0), context) if missing.any() else ZERO
        found = sum_of(weight * matmul(matrix, coefficients) for weight, matrix in matrices.items()) + gaps
        return found - dot(f"mean_{self.name.text}", left, coefficients) if left.any() else found


def _compressed(values: Floats, columns: Array, size: int) -> Sparse:
    """From each row's values and their columns."""
    from scipy import sparse

    starts = np.arange(0, values.size + 1, values.shape[1], dtype=np.int32)
    found = sparse.csr_array((values.ravel(), columns.flatten(), starts), (len(values), size))
    found.eliminate_zeros()
    found.sort_indices()
    return found


def _cells(factors: Sequence[tuple[Factor, bool]], codes: Sequence[Ints]) -> tuple[list[list[int]], Ints, Bools]:
    """The combinations of coded levels that occur, each element's among them or -1, and the elements that lack one."""
    cells, positions, missing = np.zeros((1, 0), np.intp), np.zeros((), np.intp), np.zeros((), bool)
    for (factor, full), own in zip(factors, codes, strict=True):
        missing, size = missing | (own < 0), len(factor.levels)
        own = own if full else np.where(own == factor.reference, -1, own - (own > factor.reference))
        joint = np.where((own < 0) | (positions < 0), -1, positions * size + own)
        occurring = np.unique(joint[joint >= 0])
        positions = np.where(joint < 0, -1, np.searchsorted(occurring, joint))
        cells = np.column_stack([cells[occurring // size], occurring % size])
    return cells[: MAX_COLUMNS + 1].tolist(), positions, missing


def _moments(strip: _Strip, size: int) -> Iterator[tuple[int, float, float]]:
    """Each column that is not all zeros, with its mean and sd over the elements that have a value."""
    if not strip.positions.ndim:
        values = strip.values[~strip.missing] if strip.missing.any() else strip.values
        if values.size > 1 and values.any():  # the usual case, which needs no sums by column
            is_constant = np.ptp(values) <= ROUNDING * abs(values[0])
            return iter([(0, values.mean(), 0.0 if is_constant else values.std(ddof=1))])
    positions, missing = np.broadcast_to(strip.positions, size), np.broadcast_to(strip.missing, size)
    values = np.broadcast_to(strip.values, size)
    count, width = size - int(missing.sum()), len(strip.labels)
    used = np.bincount(positions[(positions >= 0) & (values != 0)], minlength=width) > 0
    entered = (positions >= 0) & ~missing
    positions, values = positions[entered], values[entered]
    entries = np.bincount(positions, minlength=width)
    with np.errstate(all="ignore"):
        means = np.bincount(positions, values, width) / count
        means += (np.bincount(positions, values - means[positions], width) - (count - entries) * means) / count
        squares = np.bincount(positions, (values - means[positions]) ** 2, width) + (count - entries) * means**2
        sds = np.sqrt(squares / (count - 1))
    sds[sds <= ROUNDING * np.abs(means)] = 0  # or rounding errors would pass for a predictor
    return ((int(at), means[at], sds[at]) for at in np.flatnonzero(used))
