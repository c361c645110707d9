"""A workbook's sheet as a sheet of text.

The reader does not tell of failed formulas, uncomputed ones or merged cells, so those come from an .xlsx file's XML.
"""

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
from hdsl.tables import packed
from hdsl.tables.loaded import no_rows, wanted_positions
from hdsl.tables.options import ReadOptions
from hdsl.tables.series import MIDNIGHT
from hdsl.tables.sheet import HEAD_ROWS, Header, Record, Sheet, find_header
from hdsl.tables.spelling import is_number

type Choice = tuple[str, list[Record], Header]
UNCOMPUTED = "=(not computed)"
MOST_CELLS = 100_000_000

# Some writers give every tag a prefix, as in <x:c>.
_ERROR_TYPE = re.compile(rb'(<(?:\w+:)?c\b[^<>]* t=)"e"')
_FORMULA = re.compile(
    rb"<(?P<prefix>(?:\w+:)?)c(?P<attributes>(?: [^<>]*)?)>\s*<(?P=prefix)f\b(?:[^<>]*/>|[^<>]*>[^<>]*</(?P=prefix)f>)"
    rb"\s*(?:<(?P=prefix)v ?/>|<(?P=prefix)v>(?P<value>0?)</(?P=prefix)v>)?\s*</(?P=prefix)c>"
)
_HAS_FORMULA = re.compile(rb"[<:]f[ >]")
_RECOMPUTE = re.compile(rb'fullCalcOnLoad="(?:1|true)"')
_TYPE = re.compile(rb' t="\w+"')
_EXTENT = re.compile(rb'dimension ref="[A-Z0-9]+:([A-Z]{1,3})([0-9]{1,9})"')
_FILLED_CELL = re.compile(rb'[<:]c r="([A-Z]{1,3})([0-9]{1,9})"[^<>/]*>')
_MERGED = re.compile(rb'mergeCell ref="([A-Z]{1,3})([0-9]+):[A-Z]+([0-9]+)"')


def workbook_sheet(data: bytes, name: str, wanted: Collection[str], options: ReadOptions) -> Sheet:
    if data.startswith(packed.ZIP):
        with packed.damage_named(name):
            data = with_gaps_as_text(packed.opened_zip(io.BytesIO(data), name), name)
    try:
        book = fastexcel.read_excel(data)
        title, head, header = _choose_sheet(book, name, wanted, options.sheet)
        body = _texts(book, title, options.mark or ".").slice(header.position + 1)
        lines, used = np.arange(body.height) + header.position + 2, wanted_positions(head[header.position], wanted)
        merged: dict[int, int] = {}
        for position, blocks in _merged_blocks(data, book, title, header.position + 1).items():
            body, numbers = _filled_down(body, position, blocks)
            merged |= {position: int(lines[numbers[0]])} if numbers else {}
    except (fastexcel.FastExcelError, ElementTree.ParseError) as error:
        reason = str(error).partition("\n")[0]
        raise DataError(f"cannot read the workbook: {reason}", name, "save it again, as .xlsx or CSV") from error
    for position in used:
        if len(rows := (body.to_series(position) == UNCOMPUTED).arg_true()):
            cause = f"a formula in column '{head[header.position][position]}' has no stored value"
            fix = "open the workbook in Excel or LibreOffice, recalculate it, and save it"
            raise DataError(cause, f"{name}:{lines[rows[0]]}", fix)
    notes = (f"{name}: read the sheet '{title}'",) if len(book.sheet_names) > 1 else ()
    widths = np.full(body.height, body.width)
    return Sheet(head, header.position, body.lazy(), lines, widths, notes=notes, merged=merged)


def _choose_sheet(book: fastexcel.ExcelReader, name: str, wanted: Collection[str], asked: str | None) -> Choice:
    """The sheet asked for, or else the visible one whose header has most of the wanted names."""
    if asked is not None and asked not in book.sheet_names:
        raise DataError(f"there is no sheet '{asked}'", name, f"give --sheet one of {_listed(book.sheet_names)}")
    found: list[Choice] = []
    hidden = []
    for title in book.sheet_names if asked is None else [asked]:
        sheet = _load(book, title, "string", HEAD_ROWS)
        head: list[Record] = [[cell or "" for cell in row] for row in pl.DataFrame(sheet).rows()]
        if header := find_header(head, wanted):
            if asked or sheet.visible == "visible":
                found.append((title, head, header))
            elif header.matches:
                hidden.append(title)
    most = max((len(header.matches) for _, _, header in found), default=0)
    if hidden and not most:
        cause = f"the spec's columns are only on hidden sheets: {_listed(hidden)}"
        raise DataError(cause, name, "if one of them is the table, and not an old copy, name it with --sheet")
    if not found:
        raise no_rows(name)
    best = [sheet for sheet in found if len(sheet[2].matches) == most]
    if len(best) > 1:
        titles = _listed([title for title, _, _ in best])
        raise DataError(f"the table could be on any of the sheets {titles}", name, "name one with --sheet")
    return best[0]


def _listed(titles: list[str]) -> str:
    return ", ".join(f"'{title}'" for title in titles)


def _load(
    book: fastexcel.ExcelReader, title: str, kind: fastexcel.DType, rows: int | None = None
) -> fastexcel.ExcelSheet:
    return book.load_sheet(title, header_row=None, skip_rows=0, n_rows=rows, dtypes=kind)


def _texts(book: fastexcel.ExcelReader, title: str, mark: str) -> pl.DataFrame:
    """Every cell as text. The reader rounds a number that it gives as text, so numbers are read apart."""
    kinds: tuple[fastexcel.DType, ...] = ("string", "float", "boolean")
    columns = []
    for text, number, truth in zip(*(pl.DataFrame(_load(book, title, kind)) for kind in kinds), strict=True):
        # Only a cell that is stored as a number can be read as a boolean; text such as 007 cannot.
        is_stored_number = truth.is_not_null() & text.cast(pl.Float64, strict=False).is_not_null()
        exact = number.cast(pl.String).str.strip_suffix(".0").str.replace(".", mark, literal=True)
        columns.append(exact.zip_with(is_stored_number, text.str.replace(MIDNIGHT, "$1")))
    return pl.DataFrame(columns)


def _merged_blocks(data: bytes, book: fastexcel.ExcelReader, title: str, first_row: int) -> dict[int, list[range]]:
    """By column, the stretches of the body that are each one merged cell."""
    blocks: dict[int, list[range]] = {}
    if merged := merged_rows(data, title):
        columns = book.load_sheet(title, header_row=None, n_rows=1, dtypes="string").available_columns()
        positions = {column.absolute_index: column.index for column in columns}
        for column, rows in merged:
            if rows.start >= first_row and column in positions:
                blocks.setdefault(positions[column], []).append(range(rows.start - first_row, rows.stop - first_row))
    return blocks


def _filled_down(body: pl.DataFrame, position: int, blocks: list[range]) -> tuple[pl.DataFrame, list[int]]:
    """The body with each merged cell's text in all of its rows, and the rows in which a merged number starts."""
    column, source = body.to_series(position), np.arange(body.height)
    for rows in blocks:
        source[rows.start : rows.stop] = rows.start
    # A row that holds nothing else is not made into data.
    filled = body.select(pl.any_horizontal(pl.all() != "").fill_null(False)).to_series().to_numpy()
    source = np.where(filled, source, np.arange(body.height))
    copied = np.unique(source[source != np.arange(body.height)]).tolist()
    return body.with_columns(column.gather(source)), [row for row in copied if is_number(column[row] or "")]


def with_gaps_as_text(archive: zipfile.ZipFile, name: str) -> bytes:
    """The workbook with text in each cell that the reader would give as empty, so that none passes for missing."""
    # A program that cannot compute formulas stores nothing or 0 for each, and asks Excel to compute them on opening.
    zero_is_stand_in = "xl/workbook.xml" in archive.namelist() and _RECOMPUTE.search(archive.read("xl/workbook.xml"))

    def marked(cell: re.Match[bytes]) -> bytes:
        if not zero_is_stand_in and (cell["value"] or b' t="str"' in cell["attributes"]):
            return cell[0]  # it came to 0, or to empty text
        prefix, attributes = cell["prefix"], _TYPE.sub(b"", cell["attributes"])
        return b'<%sc%s t="str"><%sv>%s</%sv></%sc>' % (prefix, attributes, prefix, UNCOMPUTED.encode(), prefix, prefix)

    written = io.BytesIO()
    with zipfile.ZipFile(written, "w") as copy:
        for path in dict.fromkeys(archive.namelist()):
            content = archive.read(path)
            if path.startswith("xl/worksheets/") and path.endswith(".xml"):
                _check_extent(content, name)
                content = _ERROR_TYPE.sub(rb'\1"str"', content) if b' t="e"' in content else content
                content = _FORMULA.sub(marked, content) if _HAS_FORMULA.search(content) else content
            copy.writestr(path, content)
    return written.getvalue()


def merged_rows(data: bytes, title: str) -> list[tuple[int, range]]:
    """For each block of cells merged over several rows, its first column and its rows, counted from 0."""
    found = []
    for letters, first, last in _MERGED.findall(_sheet_xml(data, title)):
        if int(last) > int(first):
            found.append((_column_number(letters) - 1, range(int(first) - 1, int(last))))
    return found


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters)))


def _check_extent(xml: bytes, name: str) -> None:
    """The reader makes room for the whole rectangle, so one far cell could end the process."""
    if (stated := _EXTENT.search(xml[:2000])) and _column_number(stated[1]) * int(stated[2]) <= MOST_CELLS:
        return
    last_rows = {cell[1]: int(cell[2]) for cell in _FILLED_CELL.finditer(xml)}
    column, row = max(last_rows, key=_column_number, default=b"A"), max(last_rows.values(), default=0)
    if _column_number(column) * row > MOST_CELLS:
        cause = f"a sheet reaches column {column.decode()} and row {row}, past the limit of {MOST_CELLS:,} cells"
        raise DataError(cause, name, "clear any stray cells out there, or save the table as CSV")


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
