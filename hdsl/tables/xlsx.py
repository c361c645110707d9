"""What the workbook reader does not tell of an .xlsx file: failed formulas, uncomputed ones, and merged cells."""

import io
import re
import zipfile
from contextlib import suppress
from xml.etree import ElementTree

from hdsl.errors import DataError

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
