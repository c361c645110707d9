"""The sources that Polars reads. A file's kind comes from its first bytes, never from its extension."""

import io
import os
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

from hdsl.errors import DataError, closest
from hdsl.tables.delimited import text_sheet
from hdsl.tables.excel import workbook_sheet
from hdsl.tables.loaded import Loaded, wanted_positions
from hdsl.tables.options import ReadOptions
from hdsl.tables.series import cells_of_series
from hdsl.tables.sheet import load_sheet
from hdsl.tables.spelling import clean_label
from hdsl.tables.totals import names_total

_PARQUET = b"PAR1\x15"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def load_file(path: str | os.PathLike[str], name: str, wanted: Collection[str], options: ReadOptions) -> Loaded:
    # Polars gets an open file or bytes, never the path, which it might take for a URL or a pattern.
    with _opened(path, name) as file, _failures_named(name):
        start = file.read(len(_PARQUET))
        file.seek(0)
        if start == _PARQUET:
            return load_frame(pl.scan_parquet(file), name, wanted, options.mark or ".")
        read = workbook_sheet if start.startswith(_WORKBOOKS) else text_sheet
        return load_sheet(read(file.read(), name, wanted, options), name, wanted)


def is_frame(source: object) -> bool:
    return isinstance(source, pl.LazyFrame) or hasattr(source, "__arrow_c_stream__")


def load_frame(source: Any, name: str, wanted: Collection[str], mark: str) -> Loaded:
    with _failures_named(name):
        frame = (source if isinstance(source, pl.LazyFrame | pl.DataFrame) else pl.DataFrame(source)).lazy()
        schema = frame.collect_schema()
        header = [clean_label(column) for column in schema]
        positions = wanted_positions(header, wanted)
        if header and 0 not in positions and schema.dtypes()[0] == pl.String:
            last = frame.select(pl.nth(0).last()).collect().item()
            positions += [0] if names_total(last or "") else []
        if not positions:
            return Loaded(header, frame.select(pl.len()).collect().item(), {})
        columns = frame.select(pl.nth(positions)).collect()
        cells = {position: cells_of_series(series, mark) for position, series in zip(positions, columns, strict=True)}
        return Loaded(header, columns.height, cells)


@contextmanager
def _opened(path: str | os.PathLike[str], name: str) -> Iterator[BinaryIO]:
    try:
        if path == "-":
            yield io.BytesIO(sys.stdin.buffer.read())
            return
        with Path(path).open("rb", buffering=0) as file:
            yield file if file.seekable() else io.BytesIO(file.read())
    except OSError as error:
        raise DataError(f"cannot read the file: {error.strerror or error}", name, _path_fix(os.fspath(path))) from error


def _path_fix(path: str) -> str:
    if "://" in path:
        return "download it first: a table is always a local file"
    given = Path(path)
    neighbours = os.listdir(given.parent) if os.path.isdir(given.parent) and os.access(given.parent, os.R_OK) else []  # noqa: PTH112, PTH208
    if given.name not in neighbours and (near := closest(given.name, neighbours)):
        return f"did you mean '{given.with_name(near)}'?"
    return "give the path of a CSV, Excel or Parquet file that you can read"


@contextmanager
def _failures_named(name: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        reason = str(error).partition("\n")[0]
        raise DataError(f"cannot read the table: {reason}", name, "save it again, as CSV or Parquet") from error
