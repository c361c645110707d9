"""A grid of results as aligned text, CSV or JSON."""

import csv
import io
import json
import math
import re
import unicodedata
from collections.abc import Callable, Mapping
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any

import numpy as np

from hdsl.errors import printable
from hdsl.files import write_files
from hdsl.results import Grid
from hdsl.results.summary import Summary

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_FIXED = {"ess": ",.0f", "ess_bulk": ",.0f", "ess_tail": ",.0f", "r_hat": ".3f", "seconds": ".2f"}
MOST_SHOWN, ENDS = 2000, 10  # rows of one quantity on a terminal, and at each end of more than that
LONG = 20_000
_ESTIMATES = ("median", "lower", "upper", "mean")


def _cells(column: Any) -> list[Any]:
    return column.tolist() if isinstance(column, np.ndarray) else list(column)


def number(value: float, digits: int = 3) -> str:
    if math.isnan(value):
        return "-"
    if value == 0 or not 1e-4 <= abs(value) < 1e15:
        return f"{value:z.{digits}g}"
    places = max(0, digits - 1 - math.floor(math.log10(abs(value))))
    return f"{value:.{0 if value == round(value) else places}f}"


def _digits(grid: Grid) -> list[int]:
    """Enough significant digits for each row to show the width of its interval."""
    if not {"lower", "upper"} <= grid.columns.keys():
        return [3] * len(grid)
    lower, upper = (np.asarray(grid.columns[name], dtype=float) for name in ("lower", "upper"))
    with np.errstate(all="ignore"):
        needed = np.ceil(np.log10(np.maximum(abs(lower), abs(upper)) / (upper - lower))) + 1
    return [int(digits) for digits in np.clip(np.nan_to_num(needed, posinf=3), 3, 15)]


def text_columns(grid: Grid) -> dict[str, list[str]]:
    """Each cell as a person should read it."""
    digits = _digits(grid)

    def shown(name: str, cell: Any, row: int) -> str:
        if not isinstance(cell, float):
            return printable(str(cell))
        if name.startswith("P("):
            return f"{cell:.3f}"
        if name in _FIXED and not math.isnan(cell):
            return format(cell, _FIXED[name])
        return number(cell, digits[row] if name in _ESTIMATES else 3)

    return {
        name: [shown(name, cell, row) for row, cell in enumerate(_cells(cells))] for name, cells in grid.columns.items()
    }


def columns_wide(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def as_text(grid: Grid, titles: Mapping[str, str] | None = None) -> str:
    padded = []
    for name, cells in text_columns(grid).items():
        cells = [printable((titles or {}).get(name, name)), *cells]
        width, is_text = max(map(columns_wide, cells)), len(grid) and isinstance(grid.columns[name][0], str)
        padded.append([cell + " " * (width - columns_wide(cell)) if is_text else cell.rjust(width) for cell in cells])
    return "\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True))


def interval_titles(interval: float) -> dict[str, str]:
    return {"lower": f"{50 * (1 - interval):.4g}%", "upper": f"{50 * (1 + interval):.4g}%"}


def inert(cell: Any) -> Any:
    """A cell that a spreadsheet will not run as a formula."""
    if isinstance(cell, str):
        return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
    return ("" if math.isnan(cell) else cell + 0.0) if isinstance(cell, float) else cell


def abridged(grid: Grid, by: str | None = None) -> tuple[Grid, list[str]]:
    """The grid for a terminal, and a note if rows were left out.

    Of a very long run of rows, only the two ends are kept: in the order of the column `by`, if there is one. In a
    summary each quantity is a run, so the single values always stay.
    """
    if len(grid) <= MOST_SHOWN:
        return grid, []
    names = grid.columns.get("name") if grid.keyed else None
    runs = [len(grid)] if names is None else [len(list(run)) for _, run in groupby(names, _quantity_of)]
    kept: list[int] = []
    order = grid.columns.get(by) if by else None
    for size, end in zip(runs, accumulate(runs), strict=True):
        rows = np.arange(end - size, end)
        if size > MOST_SHOWN:
            rows = rows if order is None else rows[np.argsort(order[end - size : end], kind="stable")]
            rows = np.concatenate([rows[:ENDS], rows[-ENDS:]])
        kept += rows.tolist()
    if len(kept) == len(grid):
        return grid, []
    ends = "first and last" if order is None else f"lowest and highest by {by}"
    note = f"{len(grid) - len(kept):,} rows are not shown, only the {ENDS} {ends}; --format csv or json gives them all."
    return grid.rows(kept), [note]


def _quantity_of(name: str) -> str:
    return name.partition("[")[0]


def as_brief_text(grid: Grid, titles: Mapping[str, str] | None = None, by: str | None = None) -> str:
    shown, notes = abridged(grid, by)
    return "\n".join([as_text(shown, titles), *notes])


def summary_text(summary: Summary, interval: float) -> str:
    """Each label gets a table of its own, below the numbers."""
    numbers = [as_brief_text(summary.numbers, interval_titles(interval), "median")] if summary.numbers else []
    return "\n\n".join([*numbers, *(as_brief_text(label.wide) for label in summary.labels)])


def _is_numeric(cells: Any) -> bool:
    return isinstance(cells, np.ndarray) and cells.dtype.kind in "iuf"


def _as_polars(grid: Grid, text: Callable[[Any], Any]) -> Any:
    import polars as pl

    return pl.DataFrame(
        pl.Series(text(name), cells, nan_to_null=True)
        if _is_numeric(cells)
        else pl.Series(text(name), [text(cell) for cell in _cells(cells)], strict=False)
        for name, cells in grid.columns.items()
    )


def as_csv(grid: Grid) -> str:
    if len(grid) > LONG:  # Polars is many times quicker, once its import is repaid
        return str(_as_polars(grid, lambda cell: None if (safe := inert(cell)) == "" else safe).write_csv()[:-1])
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(map(inert, grid.columns))
    writer.writerows(zip(*(map(inert, _cells(cells)) for cells in grid.columns.values()), strict=True))
    return output.getvalue().removesuffix("\n")


def is_table_file(path: str) -> bool:
    return Path(path).suffix.lower() in (".csv", ".parquet")


def write_table(grid: Grid, path: str) -> None:
    """As Parquet or CSV, by the extension."""
    content = io.BytesIO()  # Polars would hide a full disk inside an error of its own
    if Path(path).suffix.lower() == ".parquet":
        _as_polars(grid, lambda cell: cell).write_parquet(content)
    else:
        content.write(as_csv(grid).encode() + b"\n")
    write_files({Path(path): content.getvalue()})


def records(grid: Grid) -> list[dict[str, Any]]:
    return [dict(zip(grid.columns, row, strict=True)) for row in zip(*map(_cells, grid.columns.values()), strict=True)]


def by_name(grid: Grid) -> dict[str, dict[str, Any]]:
    key = next(iter(grid.columns))
    return {row.pop(key): row for row in records(grid)}


def _plain(value: Any) -> Any:
    if type(value) is float:
        return value + 0.0 if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(item) for item in value]
    return _plain(value.item()) if isinstance(value, np.generic) else value


def as_json(value: Any) -> str:
    """A withheld or undefined number is null. A long document is not indented, which is several times quicker."""
    plain = _plain(value)
    parts = plain.values() if isinstance(plain, dict) else [plain]
    long = any(isinstance(part, dict | list) and len(part) > LONG for part in parts)
    return json.dumps(plain, indent=None if long else 2)
