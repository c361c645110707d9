"""Parts as plain arrays and JSON, and back.

A column's distinct texts are stored as the bytes of a JSON list. Arrays of strings would pad every text to the
longest, and netCDF's own strings end at a NUL.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from hdsl.arrays import Array
from hdsl.tables.cells import Cells, CodedCells, NumberCells, Rows, coded_rows
from hdsl.tables.decimals import Convention
from hdsl.tables.options import ReadOptions
from hdsl.tables.part import Part


def store_part(part: Part, rows: Rows, key: str, arrays: dict[str, Array]) -> dict[str, Any]:
    """Add these rows of a part to `arrays`, and return their description."""
    arrays[f"{key}_rows"] = part.counted(rows)
    if part.lines is not None:
        arrays[f"{key}_lines"] = part.lines[rows]
    columns = []
    for index, (name, cells) in enumerate(part.columns.items()):
        convention = part.conventions.get(name, Convention())
        if isinstance(cells, NumberCells):
            values, kind = cells.values[rows], cells.values.dtype.name
            arrays[f"{key}_column{index}"] = values.astype(
                {"bool": "int8", "float16": "f4"}.get(kind, kind), copy=False
            )
        else:
            (codes, texts), kind = coded_rows(cells, rows), "text"
            arrays[f"{key}_column{index}"] = codes.astype(np.int32)
            arrays[f"{key}_texts{index}"] = np.frombuffer(json.dumps(texts).encode(), dtype=np.uint8)
            if not isinstance(rows, slice) and (cells.has_comma or convention != Convention(whole=convention.whole)):
                # The rows that are not stored may be the ones that settled the mark.
                convention = replace(convention, shown=cells.proved_mark or convention.shown)
        columns.append([name, kind, asdict(convention)])
    suspects = list(part.suspects.items())
    if suspects and not isinstance(rows, slice):
        suspects = [(at, part.suspects[row]) for at, row in enumerate(rows.tolist()) if row in part.suspects]
    return {
        "name": part.name,
        "options": asdict(part.options),
        "has_lines": part.lines is not None,
        "columns": columns,
        "suspects": suspects,
        "orders": part.orders,
        "value_labels": part.value_labels,
        "wordy_rows": part.wordy_rows,
    }


def restore_part(described: dict[str, Any], key: str, arrays: Mapping[str, Array]) -> Part:
    row_numbers = np.asarray(arrays[f"{key}_rows"], dtype=np.intp)

    def per_row(name: str, kind: Any) -> Array:
        return np.asarray(arrays[f"{key}_{name}"], dtype=kind).reshape(len(row_numbers))

    columns: dict[str, Cells] = {}
    for index, (name, kind, _) in enumerate(described["columns"]):
        if kind == "text":
            codes = per_row(f"column{index}", np.intp)
            texts = json.loads(np.asarray(arrays[f"{key}_texts{index}"], dtype=np.uint8).tobytes())
            if ((codes < -1) | (codes >= len(texts))).any():
                raise ValueError(f"column '{name}' has a code with no text")
            columns[name] = CodedCells(codes, texts)
        else:
            columns[name] = NumberCells(per_row(f"column{index}", kind))
    options = {name: tuple(value) if isinstance(value, list) else value for name, value in described["options"].items()}
    return Part(
        described["name"],
        len(row_numbers),
        columns,
        ReadOptions(**{"legacy": True} | options),  # type: ignore[arg-type]
        per_row("lines", np.intp) if described["has_lines"] else None,
        row_numbers,
        {name: Convention(**convention) for name, _, convention in described["columns"]},
        dict(described["suspects"]),
        # Format 1 has none of these, and no `legacy`.
        described.get("orders", {}),
        described.get("value_labels", {}),
        described.get("wordy_rows", 0),
    )
