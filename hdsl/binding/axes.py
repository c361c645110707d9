"""Columns that a structure runs along. Their labels are numbers or dates, and each of those is one level."""

import numpy as np

from hdsl.arrays import Floats
from hdsl.binding.base import BaseLowering, Frozen
from hdsl.binding.scope import Frame
from hdsl.errors import DataError
from hdsl.tables import Labels, dates, labels_of_numbers, recode, sorted_labels
from hdsl.tables.spelling import PLAIN_NUMBER, is_number, standard


def dates_in(lowering: BaseLowering, frame: Frame, column: str) -> dates.Dates:
    """New rows are read in the way that the fitted ones settled."""
    found, key = dates.readings(frame.table, column), f"day first in {column}"
    if (row := dates.differing_row(found)) is None:
        if len(found) == 1 and frame.table.size:
            lowering.frozen.setdefault(key, Frozen(np.asarray(float(next(iter(found))))))
        return next(iter(found.values()))
    if key not in lowering.frozen:
        raise dates.unsettled(frame.table, column, row)
    return found[bool(lowering.frozen[key].values)]


def is_date(text: str) -> bool:
    return any(dates.moment(text, day_first=way) for way in (True, False))


def labels(lowering: BaseLowering, name: str, frame: Frame, column: str) -> Labels:
    """A number keeps the first plain spelling that it had, so 10 and 10.0 are one level. A date is written as ISO's."""
    written = frame.table.labels(column, checked=False)
    try:
        values, offsets = _read(lowering, name, frame, column, written)
    except DataError:
        if lowering.judges_labels:
            raise
        return written
    present = np.flatnonzero(written.codes >= 0)
    first = np.sort(present[np.unique(written.codes[present], return_index=True)[1]])
    spellings, names = lowering.spellings.setdefault(name, {}), [""] * len(written.names)
    for row in first[~np.isnan(values[first])].tolist():
        value, text = float(values[row]), written.names[written.codes[row]]
        if value not in spellings:
            spellings[value] = _number(text, value) if offsets is None else _iso(value, float(offsets[row]))
        names[written.codes[row]] = spellings[value]
    occurring = sorted_labels(filter(None, names))
    return Labels(recode(Labels(written.codes, tuple(names)), occurring), occurring)


def _read(
    lowering: BaseLowering, name: str, frame: Frame, column: str, written: Labels
) -> tuple[Floats, Floats | None]:
    """Each row's number; or its second in UTC, and how far its clock is ahead."""
    try:
        return frame.table.numbers(column), None
    except DataError:
        first = written.names[written.codes[row := int((written.codes >= 0).argmax())]]
        if is_number(first) or (not is_date(first) and any(map(is_number, written.names))):
            raise
    if not any(map(is_date, written.names[:20])):
        cause = not_a_place(lowering.scope.spec.axes[name], name, first)
        fix = "add a column that gives each label's place as a number, or as a date such as 2024-03-04"
        raise DataError(cause, frame.table.place(row), fix)
    found = dates_in(lowering, frame, column)
    return found.local - found.offsets, found.offsets


def not_a_place(prior: str, name: str, label: str) -> str:
    return f"{prior} runs along {name}, so it needs numbers or dates, and '{label}' is neither"


def label_of(lowering: BaseLowering, name: str, text: str, like: str) -> str | None:
    """The label of the place that a caller writes, on an axis that has a label `like` this. None if it is no place."""
    if PLAIN_NUMBER.fullmatch(like):
        if not (PLAIN_NUMBER.fullmatch(text) and np.isfinite(float(text))):
            return None
        return lowering.spellings.get(name, {}).get(float(text)) or _number("", float(text))
    if not text[:4].isdigit() or not (found := dates.moment(text, day_first=True)):
        return None
    return lowering.spellings.get(name, {}).get(second := found[0] - found[1]) or _iso(second, found[1])


def _number(text: str, value: float) -> str:
    is_plain = PLAIN_NUMBER.fullmatch(text) and float(text) == value
    return text if is_plain else labels_of_numbers(np.array([value])).names[0]


def _iso(second: float, offset: float) -> str:
    local, minutes = dates.at_second(second + offset), round(abs(offset) / 60)
    zone = f"{'-' if offset < 0 else '+'}{minutes // 60:02}:{minutes % 60:02}"
    return standard(f"{local}{' 00:00:00' * (' ' not in local)}{zone}" if offset else local)
