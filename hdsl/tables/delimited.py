"""Delimited text as a sheet. Polars reads the cells; it does not say on what line a row starts or how wide it is."""

import codecs
import csv
import io
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np
import polars as pl

from hdsl.arrays import Ints
from hdsl.errors import DataError, UsageError
from hdsl.tables.loaded import no_rows
from hdsl.tables.options import ReadOptions
from hdsl.tables.sheet import HEAD_ROWS, Header, Record, Sheet, filled_cells, find_header

_SEPARATORS = ",\t;|"
_SEPARATOR_LINE = re.compile(rb'"?sep=([\t -~])"?[,;\t]*\r?\n', re.IGNORECASE)
_SPACED_FIELD = re.compile(rb'(?:"[^"]*"|\S)+')
_QUOTE, _NEWLINE = b'"\n'
_MOST_EXTRA_FIELDS = 1000


@dataclass(frozen=True)
class _Head:
    """The first rows as one separator divides them, with the line on which each ends."""

    separator: str
    records: list[Record]
    ends: list[int]
    header: Header

    def merit(self) -> tuple[int, float]:
        width = len(self.records[self.header.position])
        rows = [record for record in self.records[self.header.position :] if filled_cells(record)]
        return len(self.header.matches), sum(len(record) == width > 1 for record in rows) / len(rows)


def text_sheet(data: bytes, name: str, wanted: Collection[str], options: ReadOptions) -> Sheet:
    data = _as_utf8(data, name, options.encoding)
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    # Among equals the first wins, which settles a file of one column.
    separators = ";" + _SEPARATORS if options.decimal == "comma" else _SEPARATORS
    if declared := _SEPARATOR_LINE.match(data):
        separators, data = declared[1].decode(), data[declared.end() - 1 :]
    heads = [head for separator in separators if (head := _head(data, separator, wanted))]
    if not heads:
        raise no_rows(name)
    head = max(heads, key=_Head.merit)
    if not declared and (spaced := _spaced_head(data, head, wanted)):
        head, data = spaced, _single_spaced(data)
    notes: tuple[str, ...] = ()
    if _has_row_names(head, data):
        head.records[head.header.position] = ["", *head.records[head.header.position]]
        notes = (f"{name}: the header is one field short, so the first field of each row is taken as its name",)
    width, header_end = len(head.records[head.header.position]), head.ends[head.header.position]

    start = sum(map(len, islice(io.BytesIO(data), header_end)))
    if not _quotes_are_regular(data, start, head.separator):
        data, start = b"\n" * header_end + _requoted(data[start:], head.separator, name, header_end), header_end
    lines, widths = _measure(data, start, head.separator, header_end + 1)
    fields = max(width, min(int(widths.max(initial=0)), width + _MOST_EXTRA_FIELDS))
    body = pl.scan_csv(
        data,
        has_header=False,
        separator=head.separator,
        skip_lines=header_end,
        schema={f"column_{position}": pl.String for position in range(fields)},
        missing_columns="insert",
        extra_columns="ignore",
        truncate_ragged_lines=True,
        empty_string_is_null=False,
        raise_if_empty=False,
    )
    usual_mark = "," if head.separator == ";" and width > 1 else "."
    return Sheet(head.records, head.header.position, body, lines, widths, usual_mark, notes)


def _as_utf8(data: bytes, name: str, encoding: str) -> bytes:
    try:
        if not (codecs.lookup(encoding).name == "utf-8" and data.isascii()):
            data = data.decode(encoding).encode().removeprefix(codecs.BOM_UTF8)
    except LookupError as error:
        raise UsageError(f"unknown encoding '{encoding}'", fix="give --encoding a name such as cp1252") from error
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise _not_text(f"{name}:{line}", encoding) from error
    if data[:100].count(0) > len(data[:100]) // 4:  # UTF-16 is valid UTF-8 when it holds only ASCII
        raise _not_text(name, encoding)
    return data


def _not_text(place: str, encoding: str) -> DataError:
    fix = "save it as UTF-8, or name its encoding, as in --encoding cp1252 or --encoding utf-16"
    return DataError(f"the file is not {encoding} text", place, fix)


def _records(data: bytes, separator: str, *, strict: bool = False) -> Iterator[tuple[list[str], int]]:
    """Each row, and the line on which it ends."""
    lines = (line.decode() for line in io.BytesIO(data))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ", strict=strict)
    return ((record, reader.line_num) for record in reader)


def _head(data: bytes, separator: str, wanted: Collection[str]) -> _Head | None:
    records: list[Record] = []
    ends = []
    with suppress(csv.Error):  # a very long cell only cuts the sample short
        for record, end in islice(_records(data, separator), HEAD_ROWS):
            records.append(record)
            ends.append(end)
    header = find_header(records, wanted)
    return _Head(separator, records, ends, header) if header else None


def _spaced_head(data: bytes, best: _Head, wanted: Collection[str]) -> _Head | None:
    """Spaces also stand inside names and labels, so they separate only where nothing else divides the header."""
    if len(best.records[best.header.position]) > 1 and best.header.matches:
        return None
    sample = _single_spaced(b"".join(islice(io.BytesIO(data), HEAD_ROWS)))
    if not (head := _head(sample, " ", wanted)) or not head.header.matches:
        return None
    if _has_row_names(head, sample):
        return head
    return head if not best.header.matches and head.merit()[1] > 0.5 else None


def _single_spaced(data: bytes) -> bytes:
    """Columns that are lined up with spaces and tabs, with one space between them."""
    if not any(gap in data for gap in (b"  ", b"\t", b" \n", b"\n ")) and data[:1] != b" " != data[-1:]:
        return data
    fields = _SPACED_FIELD.findall if b'"' in data else bytes.split
    return b"\n".join(b" ".join(fields(line)) for line in data.split(b"\n"))


def _has_row_names(head: _Head, data: bytes) -> bool:
    """Whether this is R's write.table, which gives each row a name and the names no title.

    A stray separator in every row looks much the same, so the names must be as R writes them: quoted, or 1, 2, 3.
    """
    header, *rows = (record for record in head.records[head.header.position :] if record)
    if not rows or any(len(row) != len(header) + 1 for row in rows) or not any(row[-1] for row in rows):
        return False
    names = [row[0] for row in rows]
    lines = list(islice(io.BytesIO(data), head.ends[head.header.position] + 1))[-2:]
    if all(line.startswith(b'"') for line in lines) and len(set(names)) == len(names):
        return head.separator != "," or all(map(str.isdigit, names))  # the extra comma may be a decimal one
    return head.separator in " \t" and len(header) > 1 and names == [str(count + 1) for count in range(len(names))]


def _quotes_are_regular(data: bytes, start: int, separator: str) -> bool:
    """Whether quotes only ever enclose whole cells, as Polars requires."""
    if data.find(b'"', start) < 0:
        return True
    raw = np.frombuffer(data, dtype=np.uint8)
    quotes = np.flatnonzero(raw[start:] == _QUOTE) + start
    neighbours = np.concatenate([raw[quotes[::2] - 1], raw.take(quotes[1::2] + 1, mode="clip")])
    return len(quotes) % 2 == 0 and bool(np.isin(neighbours, [_QUOTE, _NEWLINE, ord(separator)]).all())


def _requoted(body: bytes, separator: str, name: str, lines_above: int) -> bytes:
    """The rows with regular quotes, for a file with inch marks (5" pipe) or with spaces outside its quotes."""
    lines = io.BytesIO(body).readlines()
    written, start = io.StringIO(), 0
    writer = csv.writer(written, delimiter=separator, lineterminator="\n")
    try:
        for record, end in _records(body, separator):
            if end > start + 1:  # a stray quote would swallow rows, so a row of several lines must be faultless
                list(_records(b"".join(lines[start:end]), separator, strict=True))
            elif record and record[-1].endswith("\n"):
                raise csv.Error
            writer.writerow(record)
            start = end
    except csv.Error as error:
        cause = f"a quote opens a cell and does not close it: {lines[start].decode().strip()[:100]}"
        fix = 'close the quote; inside a quoted cell, write a quote twice ("")'
        raise DataError(cause, f"{name}:{lines_above + start + 1}", fix) from error
    return written.getvalue().encode()


def _measure(data: bytes, start: int, separator: str, first_line: int) -> tuple[Ints, Ints]:
    """The line on which each row after `start` begins, and its number of fields."""
    others = bytes(set(range(256)) - {_QUOTE, _NEWLINE, ord(separator)})
    skeleton = data.translate(None, others)[len(data[:start].translate(None, others)) :]
    if len(data) > start and not data.endswith(b"\n"):
        skeleton += b"\n"
    lines = None
    if _QUOTE in skeleton:
        marks = np.frombuffer(skeleton, dtype=np.uint8)
        is_quote = marks == _QUOTE
        outside = ~(np.logical_xor.accumulate(is_quote) | is_quote)
        last_lines = np.flatnonzero(outside[marks == _NEWLINE])
        lines, skeleton = np.concatenate([[0], last_lines[:-1] + 1]) + first_line, marks[outside].tobytes()
    first_row = skeleton[: skeleton.find(b"\n") + 1]
    if first_row and skeleton == first_row * (count := len(skeleton) // len(first_row)):
        widths = np.broadcast_to(len(first_row), count)
    else:
        widths = np.diff(np.flatnonzero(np.frombuffer(skeleton, dtype=np.uint8) == _NEWLINE), prepend=-1)
    return np.arange(first_line, first_line + len(widths)) if lines is None else lines, widths
