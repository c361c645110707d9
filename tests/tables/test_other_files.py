"""Workbooks, archives, statistical packages' files, and text separated by spaces."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
from compression import zstd

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from numpy.testing import assert_array_equal

import hdsl
from hdsl.errors import DataError
from hdsl.tables import ReadOptions, Table, packed, read_table

CSV = b"g,y\na,1.5\nb,20\n"
ROWS = [["g", "y"], ["a", 1.5], ["b", 20]]


def rows_of(table):
    labels = table.labels("g")
    return [[labels.names[code], y] for code, y in zip(labels.codes, table.numbers("y"), strict=True)]


def zipped(**members):
    written = io.BytesIO()
    with zipfile.ZipFile(written, "w", zipfile.ZIP_DEFLATED) as archive:
        for path, content in members.items():
            archive.writestr(path, content)
    return written.getvalue()


def workbook(rows, merge=(), change=lambda book: None):
    book, written = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    for cells in merge:
        book.active.merge_cells(cells)
    change(book)
    book.save(written)
    return written.getvalue()


def edited(book, *pairs):
    archive = zipfile.ZipFile(io.BytesIO(book))
    members = {path: archive.read(path) for path in archive.namelist()}
    for old, new in pairs:
        members = {path: re.sub(old, new, content) for path, content in members.items()}
    return zipped(**members)


@pytest.mark.parametrize(
    "content",
    [
        "g y\na 1.5\nb 20\n",
        "  g     y \r\n  a   1.5\r\n  b    20",
        "Results\n\ng y\na 1.5\nb 20\n",
        '"g" "y" "note"\n"1" "a" 1.5 "two  words"\n"7"  "b" 20 NA\n',
        '"g"\t"y"\n"Fiat 128"\t"a"\t1.5\n"Valiant"\t"b"\t20\n',
        '"g","y"\n"1","a",1.5\n"2","b",20\n',
        '"g";"y"\n"1";"a";1,5\n"2";"b";20\n',
        "g y\n1 a 1.5\n2 b 20\n",
        *(module.compress(CSV) for module in (gzip, bz2, lzma, zstd)),
        zipped(**{"d/": b"", "d/t.csv": CSV, "__MACOSX/d/._t.csv": b"x"}),
        zipped(book=workbook(ROWS)),
        gzip.compress(pd.read_csv(io.BytesIO(CSV)).to_parquet()),
    ],
    ids=lambda content: content if isinstance(content, str) else content[:2].hex(),
)
def test_forms_of_one_table(read, content):
    assert rows_of(read(content)) == ROWS[1:]


def test_a_row_name_is_not_a_thousand(read):
    assert read('"y"\n"1" 234\n"2" 567\n').numbers("y").tolist() == [234, 567]


def test_a_space_in_a_lone_column_separates_nothing(read):
    table = read("body y\nMill Lane\nHigh Road\n", wanted=["body y", "y"])
    assert table.labels("body y").names == ("High Road", "Mill Lane")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("g y\nMill Lane 1\nHigh Road 2\n", "g y"),
        ("g y\na 1\nMill Lane 1\nb 2\n", "3 fields"),
        ('"g","y"\n"a",1,5\n"b",2,5\n', "3 fields"),
        (gzip.compress(CSV)[:-9], "cannot unpack"),
        (zipped(a=CSV, b=CSV), "2 files"),
        (b"<stata_dta><header>", "cannot read"),
        (b"$FL2 cut short", "cannot read"),
        (b"ARROW1\0\0 cut short", "cannot read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(tmp_path, content, words):
    (tmp_path / "t").write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.raises(hdsl.HdslError, match=words):
        hdsl.parse("y ~ Normal(a[g], 1); a[g] ~ Normal(0, 1)").bind(tmp_path / "t")


def test_input_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(packed, "MOST_BYTES", 1000)
    large = CSV + b"b,20\n" * 200
    assert read(large).size == 202
    for content in gzip.compress(large), zipped(t=large), workbook(ROWS):
        with pytest.raises(DataError, match="limit"):
            read(content)
    with open("/dev/zero") as endless:  # noqa: PTH123
        monkeypatch.setattr("sys.stdin", endless)
        for path in "/dev/zero", "-":
            with pytest.raises(DataError, match="limit"):
                read_table(path, ["y"])


def test_a_far_cell_is_refused_but_far_formatting_is_not(read):
    def far(attribute, value):
        return workbook(ROWS, change=lambda book: setattr(book.active["XFD99999"], attribute, value))

    assert rows_of(read(far("number_format", "0.0"))) == ROWS[1:]
    with pytest.raises(DataError, match="XFD and row 99999"):
        read(far("value", 1))


def test_a_formula_counts_only_if_it_was_computed(read):
    book = workbook([["g", "y", "unused"], ["a", "=1+2", "=1"], ["b", 20, "=1"]])
    zero, computed = (rb"</f><v ?(/>|></v>)", b"</f><v>0</v>"), (b'fullCalcOnLoad="1"', b"")
    for content in book, edited(book, computed), edited(book, zero):
        with pytest.raises(DataError, match=r"data.csv:2.*formula in column 'y'"):
            read(content)
    assert rows_of(read(edited(book, zero, computed))) == [["a", 0], ["b", 20]]
    assert read(edited(book, (b'r="B2"', b'r="B2" t="str"'), computed)).is_missing("y").tolist() == [True, False]
    assert read(book, wanted=["g"]).size == 2


def test_an_error_value_matters_only_where_it_is_used(read):
    def spill(book):
        book.active["C2"].data_type = "e"

    table = read(workbook([["g", "y", "b"], ["a", 1.5, "#SPILL!"], ["b", 20, "#REF!"]], change=spill))
    assert rows_of(table) == ROWS[1:]
    for use in table.numbers, table.labels:
        with pytest.raises(DataError, match=r"data.csv:2.*#SPILL!"):
            use("b")


def test_a_merged_cell_covers_its_rows_but_is_not_observed_twice(read):
    rows = [[None, "Title"], [None, "g", "y"], [None, 2019, 1], [None, None, 2], [], [None, "b", 3], [None, None, 4]]
    table = read(workbook(rows, ["B1:C1", "B3:B5", "B6:B7"]))
    assert rows_of(table) == [["2019", 1], ["2019", 2], ["b", 3], ["b", 4]]
    read(workbook(ROWS, ["B2:B3"]))
    with pytest.raises(DataError, match=r"data.csv:2.*merged"):
        hdsl.parse("y ~ Normal(m, 1); m ~ Flat()").bind("data.csv")


def test_a_hidden_sheet_is_read_only_by_name(read):
    def hide(rows):
        def change(book):
            old, book.active = book.active, book.create_sheet("Shown")
            old.sheet_state = "veryHidden"
            for row in rows:
                book.active.append(row)

        return workbook([["g", "y", "a"], ["old", 0, 0]], change=change)

    assert rows_of(read(hide(ROWS))) == ROWS[1:]
    assert rows_of(read(hide(ROWS), sheet="Sheet")) == [["old", 0]]
    with pytest.raises(DataError, match="hidden"):
        read(hide([["Read me"]]))


@pytest.mark.parametrize("write", [pyreadstat.write_dta, pyreadstat.write_sav])
def test_value_labels_name_levels_and_leave_numbers(tmp_path, write):
    labels = {"g": {1: "west", 3: "east", 4: "other", 5: "other"}, "y": {99: "Refused"}}
    write(pd.DataFrame({"g": [3, 1, 2, 4, 5], "y": [1, 2, 3, 4, 99]}), tmp_path / "t", variable_value_labels=labels)
    table = Table.restore(*read_table(tmp_path / "t", ["g", "y"]).stored())
    assert table.labels("g").names == ("west", "2", "east", "other (4)", "other (5)")
    assert table.numbers("g").tolist() == [3, 1, 2, 4, 5]
    assert table.extended(read_table({"g": [1, "east"]}, ["g"])).labels("g").codes[5:].tolist() == [0, 2]
    with pytest.raises(DataError, match=r'(?s)99.*missing \["", "Refused"\]'):
        table.numbers("y")
    for word in "Refused", "99":
        table = read_table(tmp_path / "t", ["y"], ReadOptions(missing=("", word)))
        assert_array_equal(table.numbers("y"), [1, 2, 3, 4, np.nan])
        assert table.labels("y").codes[-1] == -1


def test_declared_missing_codes_are_missing(tmp_path):
    pyreadstat.write_sav(pd.DataFrame({"y": [1, 99, -8]}), tmp_path / "sav", missing_ranges={"y": [99, -8]})
    frame = pd.DataFrame({"y": [1, "a", None]})
    labels = {"y": {"a": "Refused"}}
    pyreadstat.write_dta(frame, tmp_path / "dta", missing_user_values={"y": ["a"]}, variable_value_labels=labels)
    for name in "sav", "dta":
        assert_array_equal(read_table(tmp_path / name, ["y"]).numbers("y"), [1, np.nan, np.nan])


@pytest.mark.parametrize("version", [114, 118])
def test_stata_floats_are_single_precision(tmp_path, version):
    pd.DataFrame({"y": np.float32([0.1, 20]), "g": ["a", "b"]}).to_stata(tmp_path / "t", version=version)
    assert rows_of(read_table(tmp_path / "t", ["g", "y"])) == [["a", 0.1], ["b", 20]]
