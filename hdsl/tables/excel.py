"""A workbook's sheet as a sheet of text."""

import io
import re
import zipfile
from collections.abc import Collection
from contextlib import suppress
from xml.etree import ElementTree

import fastexcel
import numpy as np
import polars as pl

from hdsl.errors import DataError
from hdsl.tables.layout import HEAD_ROWS, Header, Record, find_header
from hdsl.tables.loaded import no_rows
from hdsl.tables.options import ReadOptions
from hdsl.tables.series import MIDNIGHT
from hdsl.tables.sheet import Sheet

_ERROR_CELL = re.compile(rb'<c r="([A-Z]+)([0-9]+)"[^>]* t="e"[^>/]*>.*?<v>([^<]*)', re.DOTALL)


def workbook_sheet(data: bytes, name: str, wanted: Collection[str], options: ReadOptions) -> Sheet:
    try:
        book = fastexcel.read_excel(data)
        title, head, header = _choose_sheet(book, name, wanted, options.sheet)
        body = _with_errors(_texts(book, title, options.mark or "."), data, book, title).slice(header.position + 1)
    except (fastexcel.FastExcelError, zipfile.BadZipFile, ElementTree.ParseError) as error:
        reason = str(error).partition("\n")[0]
        raise DataError(f"cannot read the workbook: {reason}", name, "save it again, as .xlsx or CSV") from error
    lines = np.arange(body.height) + header.position + 2
    notes = (f"{name}: read the sheet '{title}'",) if len(book.sheet_names) > 1 else ()
    return Sheet(head, header.position, body.lazy(), lines, np.full(body.height, body.width), notes=notes)


def _choose_sheet(
    book: fastexcel.ExcelReader, name: str, wanted: Collection[str], asked: str | None
) -> tuple[str, list[Record], Header]:
    """The sheet asked for, or else the one whose header has most of the wanted names."""
    if asked is not None and asked not in book.sheet_names:
        raise DataError(f"there is no sheet '{asked}'", name, f"give --sheet one of {_listed(book.sheet_names)}")
    found = []
    for title in book.sheet_names if asked is None else [asked]:
        rows = _load(book, title, "string", HEAD_ROWS).rows()
        head: list[Record] = [[cell or "" for cell in row] for row in rows]
        if header := find_header(head, wanted):
            found.append((title, head, header))
    if not found:
        raise no_rows(name)
    most = max(len(header.matches) for _, _, header in found)
    best = [sheet for sheet in found if len(sheet[2].matches) == most]
    if len(best) > 1:
        titles = _listed([title for title, _, _ in best])
        raise DataError(f"the table could be on any of the sheets {titles}", name, "name one with --sheet")
    return best[0]


def _listed(titles: list[str]) -> str:
    return ", ".join(f"'{title}'" for title in titles)


def _load(book: fastexcel.ExcelReader, title: str, kind: fastexcel.DType, rows: int | None = None) -> pl.DataFrame:
    return pl.DataFrame(book.load_sheet(title, header_row=None, skip_rows=0, n_rows=rows, dtypes=kind))


def _texts(book: fastexcel.ExcelReader, title: str, mark: str) -> pl.DataFrame:
    """Every cell as text. The reader rounds a number that it gives as text, so numbers are read apart."""
    kinds: tuple[fastexcel.DType, ...] = ("string", "float", "boolean")
    columns = []
    for text, number, truth in zip(*(_load(book, title, kind) for kind in kinds), strict=True):
        # Only a cell that is stored as a number can be read as a boolean; text such as 007 cannot.
        is_number = truth.is_not_null() & text.cast(pl.Float64, strict=False).is_not_null()
        exact = number.cast(pl.String).str.strip_suffix(".0").str.replace(".", mark, literal=True)
        columns.append(exact.zip_with(is_number, text.str.replace(MIDNIGHT, "$1")))
    return pl.DataFrame(columns)


def _with_errors(texts: pl.DataFrame, data: bytes, book: fastexcel.ExcelReader, title: str) -> pl.DataFrame:
    """Put back cells such as #DIV/0!, which the reader gives as empty, so that they do not pass for missing."""
    xml = _sheet_xml(data, title)
    if b't="e"' not in xml:
        return texts
    errors: dict[int, dict[int, str]] = {}
    for letters, line, text in _ERROR_CELL.findall(xml):
        position = sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters))) - 1
        errors.setdefault(position, {})[int(line) - 1] = text.decode(errors="replace")
    columns = book.load_sheet(title, header_row=None, n_rows=1, dtypes="string").available_columns()
    return texts.with_columns(
        texts.to_series(column.index).scatter(list(cells), list(cells.values()))
        for column in columns
        if (cells := errors.get(column.absolute_index))
    )


def _sheet_xml(data: bytes, title: str) -> bytes:
    """The XML of a sheet in an .xlsx file; nothing for other kinds of workbook."""
    with suppress(KeyError, StopIteration):
        if data.startswith(b"PK"):
            archive = zipfile.ZipFile(io.BytesIO(data))
            sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
            sheet = next(sheet for sheet in sheets if sheet.get("name") == title)
            key = next(value for name, value in sheet.items() if name.endswith("}id"))
            links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
            target = next(link.attrib["Target"] for link in links if link.get("Id") == key)
            return archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    return b""
