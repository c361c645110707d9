"""The sources that Polars reads. A file's kind comes from its first bytes, never from its extension."""

import os
import stat
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

import polars as pl

from hdsl.errors import DataError, closest
from hdsl.tables import packed
from hdsl.tables.delimited import text_sheet
from hdsl.tables.excel import workbook_sheet
from hdsl.tables.frames import order_of
from hdsl.tables.labelled import SPSS, STATA, load_labelled
from hdsl.tables.loaded import Loaded, wanted_positions
from hdsl.tables.options import ReadOptions
from hdsl.tables.series import cells_of_series
from hdsl.tables.sheet import load_sheet
from hdsl.tables.spelling import clean_label
from hdsl.tables.totals import names_total

_PARQUET = b"PAR1\x15"
_FEATHER = b"ARROW1\0\0"
_WORKBOOKS = (packed.ZIP, b"\xd0\xcf\x11\xe0")


def load_file(path: str | os.PathLike[str], name: str, wanted: Collection[str], options: ReadOptions) -> Loaded:
    # Polars gets an open file or bytes, never the path, which it might take for a URL or a pattern.
    with _opened(path, name) as given, _failures_named(name):
        file, mark = packed.unpacked(given, name), options.mark or "."
        start = packed.start_of(file)
        if start.startswith((_PARQUET, _FEATHER)):
            is_parquet = start.startswith(_PARQUET)
            frame = pl.scan_parquet(file) if is_parquet else pl.scan_ipc(file)
            return load_frame(frame, name, wanted, mark, lambda column: _arrow_column(file, column, is_parquet))
        if STATA.match(start) or SPSS.match(start):
            return load_labelled(file, name, wanted, mark, stata=not SPSS.match(start))
        read = workbook_sheet if start.startswith(_WORKBOOKS) else text_sheet
        return load_sheet(read(file.read(), name, wanted, options), name, wanted)


def _arrow_column(file: IO[bytes], column: str, is_parquet: bool) -> Any:
    """A column as Arrow has it, if it is ordered: Polars drops the order of any categorical but its own."""
    if not find_spec("pyarrow"):
        return None
    from pyarrow import feather, ipc, parquet

    file.seek(0)
    schema = parquet.read_schema(file) if is_parquet else ipc.open_file(file).schema
    if not getattr(schema.field(column).type, "ordered", False):
        return None
    file.seek(0)
    return (parquet.ParquetFile(file).read([column]) if is_parquet else feather.read_table(file, [column]))[column]


def is_frame(source: object) -> bool:
    return isinstance(source, pl.LazyFrame) or hasattr(source, "__arrow_c_stream__")


def load_frame(
    source: Any, name: str, wanted: Collection[str], mark: str, arrow_column: Callable[[str], Any] | None = None
) -> Loaded:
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
        orders = {}
        for position, series in zip(positions, columns, strict=True):
            typed = source[series.name] if hasattr(source, "column_names") else series  # Arrow's own
            if arrow_column and series.dtype == pl.Categorical:
                typed = arrow_column(series.name)
            if (order := order_of(typed, mark)) is not None:
                orders[position] = order
        return Loaded(header, columns.height, cells, orders=orders)


@contextmanager
def _opened(path: str | os.PathLike[str], name: str) -> Iterator[IO[bytes]]:
    try:
        if path == "-":
            yield packed.read_limited(sys.stdin.buffer, name)
            return
        with Path(path).open("rb", buffering=0) as file:
            yield file if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else packed.read_limited(file, name)
    except OSError as error:
        raise DataError(f"cannot read the file: {error.strerror or error}", name, _path_fix(os.fspath(path))) from error


def _path_fix(path: str) -> str:
    if "://" in path:
        return "download it first: a table is always a local file"
    given = Path(path)
    neighbours = os.listdir(given.parent) if os.path.isdir(given.parent) and os.access(given.parent, os.R_OK) else []  # noqa: PTH112, PTH208
    if given.name not in neighbours and (near := closest(given.name, neighbours)):
        return f"did you mean '{given.with_name(near)}'?"
    return "give the path of a table that you can read, such as a CSV file"


@contextmanager
def _failures_named(name: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        reason = str(error).partition("\n")[0]
        raise DataError(f"cannot read the table: {reason}", name, "save it again, as CSV or Parquet") from error
