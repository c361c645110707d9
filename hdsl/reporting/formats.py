"""A grid of results as aligned text, CSV or JSON."""

import csv
import io
import json
import math
import re
import unicodedata
from collections.abc import Mapping
from typing import Any

import numpy as np

from hdsl.errors import printable
from hdsl.results import Grid

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_FIXED = {"ess": ",.0f", "ess_bulk": ",.0f", "ess_tail": ",.0f", "r_hat": ".3f", "seconds": ".2f"}
_ESTIMATES = ("median", "lower", "upper", "mean")


def _cells(column: Any) -> list[Any]:
    return column.tolist() if isinstance(column, np.ndarray) else list(column)


def number(value: float, digits: int = 3) -> str:
    if math.isnan(value):
        return "-"
    if value == 0 or not 1e-4 <= abs(value) < 1e15:
        return f"{value:.{digits}g}"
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
        if name in _FIXED and not math.isnan(cell):
            return format(cell, _FIXED[name])
        return number(cell, digits[row] if name in _ESTIMATES else 3)

    return {
        name: [shown(name, cell, row) for row, cell in enumerate(_cells(cells))] for name, cells in grid.columns.items()
    }


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def as_text(grid: Grid, titles: Mapping[str, str] | None = None) -> str:
    padded = []
    for name, cells in text_columns(grid).items():
        cells = [printable((titles or {}).get(name, name)), *cells]
        width, is_text = max(map(_width, cells)), len(grid) and isinstance(grid.columns[name][0], str)
        padded.append([cell + " " * (width - _width(cell)) if is_text else cell.rjust(width) for cell in cells])
    return "\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True))


def interval_titles(interval: float) -> dict[str, str]:
    return {"lower": f"{50 * (1 - interval):.4g}%", "upper": f"{50 * (1 + interval):.4g}%"}


def inert(cell: Any) -> Any:
    """A cell that a spreadsheet will not run as a formula."""
    if isinstance(cell, str):
        return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
    return "" if isinstance(cell, float) and math.isnan(cell) else cell


def as_csv(grid: Grid) -> str:
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(map(inert, grid.columns))
    writer.writerows(zip(*(map(inert, _cells(cells)) for cells in grid.columns.values()), strict=True))
    return output.getvalue().removesuffix("\n")


def records(grid: Grid) -> list[dict[str, Any]]:
    return [dict(zip(grid.columns, row, strict=True)) for row in zip(*map(_cells, grid.columns.values()), strict=True)]


def by_name(grid: Grid) -> dict[str, dict[str, Any]]:
    key = next(iter(grid.columns))
    return {row.pop(key): row for row in records(grid)}


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def as_json(value: Any) -> str:
    """A withheld or undefined number is null."""
    return json.dumps(_plain(value), indent=2)
