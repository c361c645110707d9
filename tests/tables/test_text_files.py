import csv
import io
import random

import pytest

from hdsl.errors import DataError, UsageError
from hdsl.tables import read_table


def rows_of(table):
    labels = table.labels("g")
    return [(labels.names[code], y) for code, y in zip(labels.codes, table.numbers("y"), strict=True)]


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("g,y\na,1.5\nb,20\n", 3),
        ("g,y\na,1.5\nb,20", 3),
        ("\ufeffg,y\r\na,1.5\r\nb,20\r\n,\r\n\r\n", 3),
        ("g,y\ra,1.5\rb,20\r", 3),
        ("g\ty\na\t1.5\nb\t20\n", 3),
        ("g|y\na|1.5\nb|20\n", 3),
        ("g;y\na;1,5\nb;20\n", 3),
        ('g,y\na,"1,5"\nb,20\n', 3),
        ("sep=;\ng;y\na;1.5\nb;20\n", 4),
        ('"g","y"\n"a","1.5"\n"b","20"', 3),
        ('"g", "y"\n"a", "1.5"\n"b" , 20\n', 3),
        ("g , y \n a ,1.5 \nb\xa0, 2e1\n", 3),
        ("g,y\n\na,1.5\n   \n,\nb,20\n", 6),
        ("g,y,\na,1.5,\nb,20,\n", 3),
        ("g,y\na,1.5,\nb,20,\n", 3),
        (",g,y\n0,a,1.5\n1,b,20\n", 3),
        ("g,y,x,x\na,1.5,?,?\nb,20,,\n", 3),
        ("Results, by group; 2015\n\ng,y\na,1.5\nb,20\n", 5),
        ("y,\n,\ng,y\na,1.5\nb,20\n", 5),
        ("Exported,2024\ng,All\ng,y\na,1.5\nb,20\n", 5),
        ('The 5" survey\ng,y\na,1.5\nb,20\n', 4),
        ("```csv\ng,y\na,1.5\nb,20\n```\n", 4),
        ("g,y\na,1.5\nb,20\n\nSource: a survey, 2015\nAll figures are provisional\n", 3),
        ("g,y\na,1.5\nb,20\n,\nFigures are provisional,\n", 3),
        ("g,y\na,1.5\n\ufeffg,y\nb,20\n", 4),
        ('g,y,note\na,1.5,"two\nlines, ""quoted"""\nb,20,\n', 4),
        ('g,y,note\na,1.5,5" pipe\nb,20,6" pipe\n', 3),
    ],
)
def test_forms_of_one_table(read, text, line):
    table = read(text)
    assert rows_of(table) == [("a", 1.5), ("b", 20)]
    assert table.place(1) == f"data.csv:{line}"
    assert table.row_numbers.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", ["rows"]),
        ("g,y", ["rows"]),
        ("g,y\n,\n\n", ["rows"]),
        ("g,y\na,1\nb,1,500\nc,2\n", ["data.csv:3", "3 fields", "500"]),
        ("g,y,x\na,1,2\nb,1\nc,2,3\n", ["data.csv:3", "2 fields"]),
        ("g,y\na,1\nb", ["data.csv:3", "1 field"]),
        ("g,y\n1,a,1\n2,b,2\n", ["data.csv:2", "3 fields"]),
        ("y\n1,5\n2,5\n", ["data.csv:2", "--decimal comma"]),
        ('g,y\na,1\n"b,2\nc,3\n', ["data.csv:3", "quote"]),
        ('g,y\n"a,1\nb,2\n"c",3\n', ["data.csv:2", "quote"]),
        ("g,y,y\na,1,2\n", ["two columns", "'y'"]),
        ("g,y\na,1\nKöln,2\n".encode("cp1252"), ["data.csv:3", "--encoding"]),
        ("g,y\na,1\n".encode("utf-16"), ["--encoding"]),
        ("g,y\na,1\n".encode("utf-16-le"), ["--encoding"]),
        (b"PK\x03\x04 cut short", ["workbook"]),
        (b"PAR1\x15 cut short", ["cannot read"]),
    ],
)
def test_refusals(read, text, words):
    with pytest.raises(DataError) as refusal:
        read(text)
    assert all(word in str(refusal.value) for word in words), refusal.value


def test_skipped_lines_are_noted(read):
    assert read("Title\ng,y\na,1\ng,y\nb,2\nSource: x\n").notes == (
        "data.csv: skipped 1 line above the header",
        "data.csv:4: skipped 1 line repeating the header",
        "data.csv:6: skipped 1 line of notes below the table",
    )


@pytest.mark.parametrize("text", ["y,u,v\n1,a,b\n2,a,b\n", "y,u,v\nyes,a,b\nno,a,b\n", "p,q\na,1\nb,2\n"])
def test_labels_that_equal_wanted_names_are_not_a_header(read, text):
    table = read(text)
    assert (table.header, table.size) == (tuple(text.split()[0].split(",")), 2)


def test_a_row_is_blank_only_if_unused_cells_are_too(read):
    assert read("x,y\nu,1\nv,\n,\nw,3\nz,\n").is_missing("y").tolist() == [False, True, False, True]


def test_an_empty_line_inside_a_single_column_is_a_missing_value(read):
    assert read("y\n1\n\n3\n\n").is_missing("y").tolist() == [False, True, False]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_named_encodings(read, encoding):
    assert rows_of(read("g,y\nKöln,2\n".encode(encoding), encoding=encoding)) == [("Köln", 2)]


def test_unknown_encoding(read):
    with pytest.raises(UsageError, match="--encoding"):
        read("g,y\na,1\n", encoding="utf-9")


def test_a_path_is_only_a_local_file(read):
    read("g,y\nwrong,0\n", name="é (1) a.csv")
    assert rows_of(read("g,y\na,1\n", name="é (1) [a]*.csv")) == [("a", 1)]
    for path in "*.csv", ".", "file:///data.csv":
        with pytest.raises(DataError, match="cannot read the file"):
            read_table(path, ["y"])
    with pytest.raises(DataError, match=r"did you mean 'é \(1\) a.csv'"):
        read_table("é (1) a.cvs", ["y"])


def test_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"g;y\na;1,5\n")))
    table = read_table("-", ["g", "y"])
    assert (rows_of(table), table.place(0)) == ([("a", 1.5)], "standard input:2")


def test_late_rows_count_as_much_as_early_ones(read):
    table = read("g,y\n" + "1,1\n" * 50_000 + "\n007,2.5\n")
    assert (rows_of(table)[-1], table.place(50_000)) == (("007", 2.5), "data.csv:50003")


def test_whatever_the_csv_module_writes_is_read_back(read):
    rng = random.Random(1)
    for _ in range(60):
        rows = [("x" + "".join(rng.choices('é ,;|\t"\n#', k=3)) + "x", rng.gauss(0, 1e3)) for _ in range(5)]
        text = io.StringIO()
        quoting = rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
        csv.writer(text, delimiter=rng.choice(",;|\t"), quoting=quoting).writerows([("g", "y"), *rows])
        assert rows_of(read(text.getvalue(), exact=True)) == rows


def test_any_text_gives_a_table_or_a_data_error(read):
    rng = random.Random(2)
    pieces = ["g", "y", "1", "2.5", "Total", ",", ",", ";", "\n", "\n", '"', " ", "\r", "\x00", "é", "# "]
    outcomes = set()
    for _ in range(300):
        try:
            table = read(rng.choice(["", "g,y\n", "y\n"]) + "".join(rng.choices(pieces, k=rng.randrange(12))))
            outcomes.add(len(table.labels("y").codes) == len(table.numbers("y")) == table.size)
        except DataError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}
