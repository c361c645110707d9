"""`lag`: which element comes one step before each, and what is read there."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from hdsl.arrays import Bools, Floats
from hdsl.binding import dates, text
from hdsl.binding.base import BaseLowering, Frozen
from hdsl.binding.levels import Keys, gather
from hdsl.binding.scope import Frame
from hdsl.errors import DataError, HdslError, SpecError
from hdsl.expr import Apply, Data, Dim, Expr, Index, Take, call, evaluate, take, walk
from hdsl.expr.series import Series
from hdsl.semantics.expressions import keys_of
from hdsl.syntax import tree, unparse


@dataclass(frozen=True, eq=False)
class Steps:
    """The elements of a dim in the order of a lag's time."""

    series: Series
    after_gap: Bools  # the elements whose predecessor is absent

    @cached_property
    def earlier(self) -> Index:
        """-1 after a gap. The first element of a series points at itself."""
        whole = self.series.earlier
        if not self.after_gap.any():
            return whole
        return Index(whole.name, np.where(self.after_gap, -1, whole.values), whole.dim, whole.into)

    @cached_property
    def predecessors(self) -> Index:
        """-1 wherever there is none."""
        dim = self.series.dim
        return Index("earlier", np.where(self.series.is_first.values, -1, self.earlier.values), dim, dim)


type Stepper = Callable[[tree.Call, Dim], Steps]


def step_name(lag: tree.Call) -> str:
    """Under what name the step of a `lag` is frozen."""
    return f"step of {unparse(lag)}"


def series_keys(lowering: BaseLowering, lag: tree.Call, dim: Dim | None) -> Keys:
    """What tells one series from another: `by=`, and the other indices of what is lagged."""
    own = lowering.levels.keys(dim)
    others = tuple(key for key in own if key != lag.args[1]) if lag.args[1] in own else ()
    return tuple(dict.fromkeys([*others, *keys_of(lag)]))


def steps_of(lowering: BaseLowering, lag: tree.Call, dim: Dim) -> Steps:
    time, keys, levels = lag.args[1], series_keys(lowering, lag, dim), lowering.levels
    times, groups = _times(lowering, lag, dim), [levels.of((key,), dim).values for key in keys]
    absent = [np.isnan(times), *(codes < 0 for codes in groups)]
    for name, unplaced in zip((time.span.text, *(key.text for key in keys)), absent, strict=True):
        if unplaced.any():
            fix = f"fill it in, or add 'where not missing({name})' to the data line"
            raise fail(
                lowering, lag, dim, int(unplaced.argmax()), f"{name} is missing, and {unparse(lag)} needs it", fix
            )
    order = np.lexsort((times, *groups[::-1]))
    follows = np.all([np.ones(dim.size - 1, bool), *(np.diff(codes[order]) == 0 for codes in groups)], axis=0)
    gaps = np.where(follows, np.diff(times[order]), np.inf)
    if (gaps == 0).any():
        first, second = (int(element) for element in order[gaps.argmin() :][:2])
        shown, frame = f"{times[first]:g}", lowering.scope.frame_of(dim)
        if frame and (column := dates.column_of(lowering, time, frame)):
            shown = frame.table.cell(column, first)
        cause = (
            f"{time.span.text} is {shown} both here and at {frame.table.place(first) if frame else dim.labels[first]}"
        )
        raise fail(lowering, lag, dim, second, cause, "remove the repeat, or add by=group for several series")
    in_file_order = isinstance(time, tree.Name) and lowering.scope.is_row(time.text)
    step = lowering.frozen.setdefault(step_name(lag), Frozen(np.asarray(gaps.min(initial=np.inf)))).values
    after_gap = np.zeros(dim.size, bool)
    # The tolerance is for decimal times, whose gaps differ in their last digits.
    after_gap[order[1:]] = follows & ~(in_file_order | np.isclose(gaps, step, rtol=1e-6, atol=0))
    return Steps(Series.of(dim, order, np.append(False, follows)), after_gap)


def _times(lowering: BaseLowering, lag: tree.Call, dim: Dim) -> Floats:
    if frame := lowering.scope.frame_of(dim):
        return dates.times(lowering, lag, frame)

    def read(frame: Frame) -> Floats | None:
        return dates.times(lowering, lag, frame) if lowering.scope.belongs_to(frame, lag.args[1:]) else None

    time, levels = lag.args[1], lowering.levels
    if isinstance(time, tree.Name) and time in levels.keys(dim):
        return levels.carry(read, levels.dim((time,)), time)[levels.of((time,), dim).values]
    return levels.carry(read, dim, time, lowering.owner)


def fail(lowering: BaseLowering, lag: tree.Call, dim: Dim, element: int, cause: str, fix: str) -> HdslError:
    """An error at the first row that holds an element, if one does."""
    for frame in lowering.scope.frames:
        positions = np.arange(dim.size) if frame.rows is dim else lowering.levels.positions(frame, dim)
        if positions is not None and element in positions:
            return DataError(cause, frame.table.place(int((positions == element).argmax())), fix)
    return SpecError(f"for {dim.name} '{dim.labels[element]}', {cause}", lag.span, fix)


def of_columns(lowering: BaseLowering, steps: Stepper, lag: tree.Call, frame: Frame) -> Floats | None:
    """The value one step of time earlier in each row of a table; NaN where there is none."""
    if not lowering.scope.belongs_to(frame, lag.children):
        return None
    values = text.known_values(lowering, lag.args[0], frame)
    text.require_defined(lowering, lag.args[0], values, frame.rows)
    return gather(values, steps(lag, frame.rows).predecessors.values)


def shifted(steps: Steps, value: Expr, first: Expr | None) -> Expr:
    """Each element's predecessor in `value`."""
    index = steps.earlier if first else steps.predecessors
    found = take(value, index) if value.dim else with_gaps(value, index.values < 0, index.dim)
    return call("if_else", steps.series.is_first, first, found) if first else found


def require_first(lag: tree.Call) -> None:
    if "first" not in lag.named:
        cause = f"{unparse(lag)} has no value at the start of a series, and the later steps need one"
        raise SpecError(cause, lag.span, f"say what it is there, as in {unparse(lag).removesuffix(')')}, first=1)")


def require_unbroken(lowering: BaseLowering, lag: tree.Call, steps: Steps) -> None:
    """A state cannot be taken as given after a gap, as a column's cell can, and to start afresh would be a guess."""
    if steps.after_gap.any():
        time, step = lag.args[1].span.text, float(lowering.frozen[step_name(lag)].values)
        cause = f"no row comes one step of {time} ({step:g}) before this one, and {unparse(lag)} needs every step"
        fix = "to count each recorded time as one step, use a column that numbers them"
        if lowering.scope.observed.keys().isdisjoint(
            getattr(part, "text", "") for part in lowering.scope.reach(lag.args[0])
        ):
            fix = f"add a row for each absent time, with the response left empty; or, {fix}"
        raise fail(lowering, lag, steps.series.dim, int(steps.after_gap.argmax()), cause, fix)


def with_gaps(value: Expr, absent: Bools, dim: Dim | None) -> Expr:
    return value + Data("absent", np.where(absent, np.nan, 0), dim) if absent.any() and absent.ndim else value


def lacking(expr: Expr) -> Bools:
    """Where the data leave an expression with no value, whatever its unknowns are."""
    found: dict[Expr, Bools] = {}
    for node in walk([expr], lambda node: node.vars and isinstance(node, Apply | Take)):
        parts = [found.get(child, np.False_) for child in node.children]
        if not node.vars:
            found[node] = np.isnan(evaluate(node))
        elif isinstance(node, Take):
            found[node] = np.broadcast_to(parts[0], node.index.into.size)[node.index.values] | (node.index.values < 0)
        elif isinstance(node, Apply) and node.function == "if_else" and not node.children[0].vars:
            found[node] = parts[0] | np.where(evaluate(node.children[0]), *parts[1:])
        else:
            found[node] = reduce(np.logical_or, parts if isinstance(node, Apply) else (), np.zeros((), bool))
    return found[expr]
