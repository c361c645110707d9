import random

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from hdsl.errors import DataError
from hdsl.tables import ReadOptions, check_distinct, labels_of_numbers, read_table, sorted_labels
from hdsl.tables.cells import CodedCells
from hdsl.tables.series import SeriesCells, scan


def column(separator, *cells):
    return f"g{separator}y\n" + "".join(f'r{row}{separator}"{cell}"\n' for row, cell in enumerate(cells))


@pytest.mark.parametrize(
    ("text", "values"),
    [
        (column(",", "1.234", "2.345"), [1.234, 2.345]),
        (column("\t", "1.234", "7"), [1.234, 7]),
        (column(",", "1,234", "2.5"), [1234, 2.5]),
        (column(",", "1,234", "1,234,567", "12,34,567"), [1234, 1234567, 1234567]),
        (column(";", "1.234", "2,5", "1.234,5"), [1234, 2.5, 1234.5]),
        (column(";", "1.234", "0.123"), [1.234, 0.123]),
        (column(";", "1,234", "0,123"), [1.234, 0.123]),
        (column(";", "1 234,5", "1\u202f000", "1'000", "1,5E3"), [1234.5, 1000, 1000, 1500]),
        ("y;x\n1.234;0,5\n", [1234]),
        ("y;x\n1,234;0,5\n", [1.234]),
        ('y,x\n"1,234",0.5\n', [1234]),
        (column(",", "−2", "１２", "TRUE", "false", "+.5"), [-2, 12, 1, 0, 0.5]),
        (column(",", "", "NA", " NaN", "N/A", "1"), [np.nan] * 4 + [1]),
    ],
)
def test_numbers(read, text, values):
    assert_array_equal(read(text).numbers("y"), values)


@pytest.mark.parametrize(
    ("separator", "cell", "point", "comma"), [(",", "1,234", 1234, 1.234), (";", "1.234", 1.234, 1234)]
)
def test_an_ambiguous_number_is_refused_until_the_mark_is_given(read, separator, cell, point, comma):
    text = column(separator, "7", cell)
    with pytest.raises(DataError, match=rf"(?s)data.csv:3.*'{cell}'.*--decimal"):
        read(text).numbers("y")
    assert read(text, decimal="point").numbers("y")[1] == point
    assert read(text, decimal="comma").numbers("y")[1] == comma


@pytest.mark.parametrize("cells", [("1.5", "2.5", "3,5"), ("1.234", "2.345", "3,5")])
def test_a_stray_decimal_comma_is_refused_unless_its_row_is_dropped(read, cells):
    table = read(column(",", *cells, "0.5"))
    with pytest.raises(DataError, match=r"data.csv:4.*'3,5'"):
        table.numbers("y")
    assert table.keep(np.array([0, 3])).numbers("y").tolist() == [float(cells[0]), 0.5]


@pytest.mark.parametrize("cell", ["<5", "inf", "1e999", "None", "#DIV/0!", "12%", "(3)", "10²", "1_0", "1,23,4", "1 2"])
def test_a_bad_cell_matters_only_where_it_is_used(read, cell):
    table = read(column(",", "1", cell))
    with pytest.raises(DataError) as refusal:
        table.numbers("y")
    assert all(word in str(refusal.value) for word in ("data.csv:3", f"'{cell}'", "'y'", "fix:"))
    assert table.keep(np.array([0])).numbers("y").tolist() == [1]
    assert table.cell("y", 1) == cell


def test_the_missing_list_is_replaced(read):
    table = read("g,y\nNA,-999\n?,-999.0\nb,2\n", missing=("?", "-999"))
    assert (table.labels("g").names, table.labels("g").codes.tolist()) == (("NA", "b"), [0, -1, 1])
    assert_array_equal(table.numbers("y"), [np.nan, np.nan, 2])
    frame = read_table({"y": np.array([-999, 2])}, ["y"], ReadOptions(missing=("-999",)))
    assert (frame.is_missing("y").tolist(), frame.labels("y").names) == ([True, False], ("2",))


@pytest.mark.parametrize("mark", ".,")
def test_polars_and_python_read_numbers_alike(mark):
    rng = random.Random(3)
    texts = ["".join(rng.choices([*"0123..,,-+e '−２", "000", "True"], k=rng.randrange(6))) for _ in range(20_000)]
    assert_array_equal(SeriesCells(pl.Series(texts)).reading(mark), CodedCells.of(texts).reading(mark))


def test_labels_are_cleaned_and_ordered_but_never_retyped(read):
    assert read("g,y\n10,1\n2,1\n007,1\n-1,1\n").labels("g").names == ("-1", "2", "007", "10")
    labels = read("g,y\ne\u0301 ,1\n10,1\né,1\n,1\n2,1\n").labels("g")
    assert (labels.names, labels.codes.tolist()) == (("10", "2", "é"), [2, 0, 2, -1, 1])
    assert sorted_labels(["10", "9", "9"]) == ("9", "10")


def test_labels_of_numbers():
    labels = labels_of_numbers(np.array([10, np.nan, 2.0, 0.5, -0.0, 0, np.nan]))
    assert (labels.names, labels.codes.tolist()) == (("0", "0.5", "2", "10"), [3, -1, 2, 1, 0, 0, -1])


@pytest.mark.parametrize(
    "pair",
    [("Bronx", "bronx"), ("1", "1.0"), ("07", "7"), ("St Ann's", "St Ann’s"), ("**a**", "a"), ("<b>a</b>&nbsp;", "a")],
)
def test_labels_that_look_alike(read, pair):
    text = f"g,y\n{pair[0]},1\n{pair[1]},2\n"
    with pytest.raises(DataError, match="exact") as refusal:
        read(text).labels("g")
    assert all(repr(name) in str(refusal.value) for name in pair)
    assert read(text, exact=True).labels("g").names == read(text).labels("g", checked=False).names == pair


def test_long_identifiers_stay_distinct():
    names = ("9007199254740992", "9007199254740993")
    check_distinct(names, "id", "here")
    assert read_table({"id": np.array([int(name) for name in names])}, ["id"]).labels("id").names == names


@pytest.mark.parametrize("numeric", [True, False])
def test_the_form_in_which_a_column_is_scanned_changes_nothing(numeric):
    texts = ["1.50", "007", " 2", "", "NA", "1,5", "inf", "-999", "Total", "1e3", "dropped", "1.50"]
    kept = np.array([text != "dropped" for text in texts])
    cells = scan(pl.LazyFrame({"cell": texts}), {0: numeric})[1][0].only(kept)
    texts.remove("dropped")
    plain = CodedCells.of(texts)
    codes, distinct = cells.coded
    assert [distinct[code] for code in codes] == [cells.text(row) for row in range(len(texts))] == texts
    assert sorted(distinct) == sorted(set(texts))
    for mark in ".,":
        assert_array_equal(*(np.nan_to_num(each.reading(mark), nan=-1, posinf=-1) for each in (cells, plain)))
    for words in ("", "NA"), ("-999", "2"):
        assert_array_equal(cells.among(words), plain.among(words))
