"""Columns of dates: their parts, comparisons with a quoted date, and the time that a `lag` steps through."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hdsl.arrays import Array, Floats
from hdsl.binding import text
from hdsl.binding.axes import dates_in, is_date
from hdsl.binding.base import BaseLowering, Frozen
from hdsl.binding.scope import Frame
from hdsl.errors import DataError, SpecError, UsageError
from hdsl.syntax import tree, unparse
from hdsl.tables import dates
from hdsl.tables.dates import Dates

LAST_DAY = 31
SECONDS, DAYS = -1, 0  # clocks; a higher number counts months, on that day of each


def part(lowering: BaseLowering, node: tree.Call, frame: Frame) -> Floats | None:
    """`days`, `year`, `month` or `weekday`, for each row of a table."""
    (name,), function = node.args, node.function.text
    if not isinstance(name, tree.Name) or not lowering.scope.is_column(name.text):
        raise SpecError(f"{function}() needs a column of dates", name.span, f"write {function}(date)")
    column = frame.column(name.text)
    return dates.date_part(dates_in(lowering, frame, column), function) if column else None


def part_of_literal(node: tree.String, function: str) -> float:
    first, other = (dates.moment(node.text.strip(), day_first=way) for way in (True, False))
    if (found := first or other) is None or found != (other or first):
        cause = f"'{node.text}' " + ("could have the day or the month first" if found else "is not a date")
        raise SpecError(cause, node.span, 'write it as "2024-03-04"')
    return float(dates.date_part(Dates(*np.array([found]).T), function)[0])


def compared(lowering: BaseLowering, node: tree.Operation) -> tree.Node | None:
    """`date < "2024-03-04"`, spelled out in days."""

    def holds_date(side: tree.Node) -> bool:
        if isinstance(side, tree.String):
            return is_date(side.text.strip())
        return isinstance(side, tree.Name) and any(column_of(lowering, side, f) for f in lowering.scope.frames)

    if node.operator not in ("lt", "le", "gt", "ge") or not all(map(holds_date, node.operands)):
        return None
    return replace(node, operands=tuple(tree.Call(s.span, tree.Name(s.span, "days"), (s,)) for s in node.operands))


def column_of(lowering: BaseLowering, node: tree.Node, frame: Frame) -> str | None:
    """The column that a node names, if it holds no numbers and starts with a date."""
    is_column = isinstance(node, tree.Name) and lowering.scope.is_column(node.text)
    if not (column := frame.column(getattr(node, "text", "")) if is_column else None):
        return None
    try:
        frame.table.numbers(column)
    except DataError:
        some = frame.table.labels(column, checked=False).names[:3]
        return column if any(map(is_date, some)) else None
    return None


def clock_name(lag: tree.Call) -> str:
    return f"clock of {unparse(lag)}"


def _clock(found: Dates) -> int:
    """Months differ in length, and so do days when the clocks change. So dates are counted in the largest unit."""
    present = Dates(*(values[~np.isnan(found.local)] for values in found))
    if (present.local % 86400).any():
        return DAYS if np.ptp(present.local % 86400) == 0 else SECONDS
    day, left = (dates.date_part(present, name) for name in ("day", "days left"))
    if not left.any():
        return LAST_DAY
    return int(day.max()) if ((day == day.max()) | (left == 0)).all() else DAYS


def times(lowering: BaseLowering, lag: tree.Call, frame: Frame) -> Floats:
    """Each row's time, for a `lag`."""
    if not (column := column_of(lowering, lag.args[1], frame)):
        return text.known_values(lowering, lag.args[1], frame)
    return counted(lowering, clock_name(lag), dates_in(lowering, frame, column))[0]


def of_labels(labels: Sequence[str]) -> Dates | None:
    """None unless each is a date that can be read in only one way."""
    found = [dates.moment(label, day_first=True) if label[:4].isdigit() else None for label in labels]
    return Dates(*np.array(found).T) if all(found) else None


def counted(lowering: BaseLowering, name: str, found: Dates) -> tuple[Floats, str]:
    """Dates as numbers, and their unit, by the clock that is frozen under this name."""
    clock = int(lowering.frozen.setdefault(name, Frozen(np.asarray(float(_clock(found))))).values)
    if clock <= DAYS:
        return (found.local / 86400, "day") if clock == DAYS else (found.local - found.offsets, "second")
    day, left = (dates.date_part(found, name) for name in ("day", "days left"))
    return dates.date_part(found, "months") + (day - np.minimum(clock, day + left)) / LAST_DAY, "month"


def written(lowering: BaseLowering, clock_name: str, later: Floats) -> Array:
    """Times as the cells of a new row."""
    if (frozen := lowering.frozen.get(clock_name)) is None:
        return np.array([float(f"{value:.15g}") for value in later])
    try:
        if (clock := int(frozen.values)) > DAYS:
            return np.array([dates.in_month(round(value), clock) for value in later], object)
        return np.array([dates.at_second(round(value * (86400 if clock == DAYS else 1), 3)) for value in later], object)
    except OverflowError:
        raise UsageError("the steps ahead go past the year 9999", fix="ask for fewer") from None
