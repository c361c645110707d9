"""Cells as dates. Whether the day or the month comes first is settled by the column, and never guessed."""

import calendar
import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hdsl.arrays import Bools, Floats
from hdsl.errors import DataError
from hdsl.tables.table import Table

EPOCH = datetime(1970, 1, 1)
_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:length]: at for at, name in enumerate(_NAMES.split(), 1) for length in (3, 4, 9)}
_DATE = re.compile(
    r"(?i)(?P<date>\w+(?:[-/., ]+\w+?){1,2}?)"
    r"(?:[T ]+(?P<h>\d\d?):(?P<m>\d\d)(?::(?P<s>\d\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?:Z|UTC|(?P<zone>[+-]\d\d):?(?P<minutes>\d\d)?)?)?"
)
_ISO_FIX = "write dates with the year first and in full, as 2024-03-04"


class Dates(NamedTuple):
    """For each row, seconds from 1970 on the clock as it was written, and how far that clock is ahead of UTC."""

    local: Floats
    offsets: Floats


def moment(text: str, *, day_first: bool) -> tuple[float, float] | None:
    """One cell's entry of `Dates`, or None if it is no date when read in that way."""
    if not (found := _DATE.fullmatch(text)):
        return None
    parts = re.split(r"[-/., ]+", found["date"].lower())
    if len(parts) == 2 and "." not in found["date"]:  # a month, as 2024-03 or Mar 2024
        parts = [*(parts if len(parts[0]) == 4 and parts[0].isdigit() else parts[::-1]), "1"]
    if len(parts) != 3:
        return None
    year, month, day = parts if len(parts[0]) == 4 and parts[0].isdigit() else parts[::-1]
    if parts[0] != year and (day in _MONTHS or not (day_first or month in _MONTHS)):
        month, day = day, month
    hour = int(found["h"] or 0)
    hour = hour % 12 + 12 * (found["half"].lower() == "pm") if found["half"] else hour
    try:
        when = datetime(int(year), _MONTHS.get(month) or int(month), int(day), hour, int(found["m"] or 0))
    except ValueError, OverflowError:
        return None
    zone = found["zone"] or "+0"
    offset = 3600 * int(zone) + 60 * int(zone[0] + (found["minutes"] or "0"))
    return ((when - EPOCH).total_seconds() + float(found["s"] or 0), offset) if len(year) == 4 else None


@lru_cache(2)
def _moments(names: tuple[str, ...]) -> dict[bool, Floats]:
    """For each way of reading, a row for each label and a last one for a missing cell. NaN where it is no date."""
    first = [moment(name, day_first=True) for name in names]
    second = [
        own if name[:4].isdigit() else moment(name, day_first=False) for name, own in zip(names, first, strict=True)
    ]
    return {
        way: np.array([one or (np.nan, np.nan) for one in (*own, None)])
        for way, own in ((True, first), (False, second))
    }


def readings(table: Table, column: str) -> dict[bool, Dates]:
    """By whether the day comes first, each way in which the whole column can be read."""
    labels = table.labels(column, checked=False)
    tried = {way: Dates(*moments[labels.codes].T) for way, moments in _moments(labels.names).items()}
    fails = {way: np.isnan(dates.local) & (labels.codes >= 0) for way, dates in tried.items()}
    if not (found := {way: dates for way, dates in tried.items() if not fails[way].any()}):
        raise _not_dates(table, column, list(fails.values()))
    return found


def differing_row(found: dict[bool, Dates]) -> int | None:
    """The first row on which two readings disagree."""
    first, last = next(iter(found.values())).local, [*found.values()][-1].local
    rows = np.flatnonzero((first != last) & ~np.isnan(first))
    return int(rows[0]) if rows.size else None


def unsettled(table: Table, column: str, row: int) -> DataError:
    cause = f"'{table.cell(column, row)}' in column '{column}' could have the day or the month first, and no row says"
    return DataError(cause, table.place(row), _ISO_FIX)


def _not_dates(table: Table, column: str, fails: Sequence[Bools]) -> DataError:
    if (neither := fails[0] & fails[1]).any():
        row = int(neither.argmax())
        return DataError(f"'{table.cell(column, row)}' in column '{column}' is not a date", table.place(row), _ISO_FIX)
    row, other = (int(own.argmax()) for own in fails)
    cause = f"'{table.cell(column, row)}' in column '{column}' has the month first, but '{table.cell(column, other)}'"
    return DataError(f"{cause} ({table.place(other)}) has the day first", table.place(row), _ISO_FIX)


def date_part(dates: Dates, part: str) -> Floats:
    """`days` is in UTC, with the time of day as a fraction. The others follow the clock as it was written."""
    if part == "days":
        return (dates.local - dates.offsets) / 86400
    days = np.floor(dates.local / 86400)
    months = np.nan_to_num(days).astype("datetime64[D]").astype("datetime64[M]")
    count, first = months.astype(float), months.astype("datetime64[D]").astype(float)
    length = (months + np.timedelta64(1, "M")).astype("datetime64[D]").astype(float) - first
    parts = {"year": 1970 + count // 12, "month": count % 12 + 1, "weekday": (days + 3) % 7 + 1}
    parts |= {"months": count, "day": days - first + 1, "days left": first + length - days - 1}
    return np.where(np.isnan(days), np.nan, parts[part])


def in_month(months: int, day: int) -> str:
    """That day of a month that is counted from 1970, or the month's last day if it has fewer."""
    year, month = 1970 + months // 12, months % 12 + 1
    return f"{year:04}-{month:02}-{min(day, calendar.monthrange(year, month)[1]):02}"


def at_second(seconds: float) -> str:
    return str(EPOCH + timedelta(seconds=seconds)).removesuffix(" 00:00:00")
