import datetime
import io
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from hdsl.errors import DataError, UsageError
from hdsl.tables import read_table

COLUMNS = {
    "g": ["007", " b", None],
    "y": [1.5, None, 3.0],
    "n": [2**60 + 1, 2**60, None],
    "b": [True, False, True],
    "day": [datetime.datetime(2024, 1, day) for day in (3, 2, 1)],
    "unused": [[1], [2], [3]],
}
FRAMES = {
    "lists": dict,
    "arrays": lambda columns: {**columns, "b": np.array(columns["b"]), "day": np.array(columns["day"], "M8[ns]")},
    "pandas": lambda columns: pd.DataFrame({**columns, "n": pd.array(columns["n"], dtype="Int64")}),
    "indexed": lambda columns: FRAMES["pandas"](columns).astype({"g": "category"}).set_index("g"),
    "pandas series": lambda columns: dict(FRAMES["pandas"](columns).items()),
    "polars": pl.DataFrame,
    "polars series": lambda columns: pl.DataFrame(columns).to_dict(),
    "lazy": pl.LazyFrame,
    "arrow": pa.table,
}


@pytest.mark.parametrize("repeats", [1, 400])
@pytest.mark.parametrize("kind", FRAMES)
def test_frames(kind, repeats):
    frame = FRAMES[kind]({name: values * repeats for name, values in COLUMNS.items()})
    table = read_table(frame, ["G", "y", "n", "b", "day"])
    assert (set(table.header), table.size, table.place(1)) == (set(COLUMNS), 3 * repeats, "the table, row 2")
    assert (table.labels("g").names, table.labels("g").codes[:3].tolist()) == (("007", "b"), [0, 1, -1])
    assert_array_equal(table.numbers("y")[:3], [1.5, np.nan, 3])
    assert table.labels("y").names == ("1.5", "3")
    assert table.labels("n").names == (str(2**60), str(2**60 + 1))
    assert table.numbers("b")[:3].tolist() == [1, 0, 1]
    assert table.labels("day").names == ("2024-01-01", "2024-01-02", "2024-01-03")
    with pytest.raises(DataError, match=r"row 1.*2024-01-03"):
        table.numbers("day")


def test_a_table_does_not_follow_its_frame():
    values = np.array([1.0, 2.0])
    table = read_table({"y": values, "n": np.ma.array([1, 2], mask=[False, True])}, ["y", "n"])
    values[0] = 9
    assert (table.numbers("y").tolist(), table.is_missing("n").tolist()) == ([1, 2], [False, True])


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ({"g": [1], "y": [1, 2]}, "differ in length"),
        ({"y": 3}, "not a list"),
        ({"y": np.ones((2, 2))}, "one-dimensional"),
        ({"y": []}, "rows"),
        (pl.DataFrame(schema={"x": pl.String, "y": pl.Int64}), "rows"),
        (pd.DataFrame([[1, 2]], columns=["y", "y"]), "two columns"),
        ([1, 2], "type list"),
    ],
)
def test_bad_frames(source, words):
    with pytest.raises((DataError, UsageError), match=words):
        read_table(source, ["g", "y"])


def test_pandas_needs_neither_pyarrow_nor_polars():
    script = """
import sys
sys.modules["pyarrow"] = sys.modules["polars"] = None
from hdsl.tables import read_table
assert "pandas" not in sys.modules
import pandas
print(read_table(pandas.DataFrame({"g": ["b", "a", None]}), ["g"]).labels("g").codes)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[ 1  0 -1]"


def test_parquet(read):
    written = io.BytesIO()
    pl.DataFrame(COLUMNS).write_parquet(written)
    table = read(written.getvalue(), name="[a] *.dat")
    assert (table.labels("g").names, table.place(2)) == (("007", "b"), "[a] *.dat, row 3")


def workbook(**sheets):
    def cell(value, at):
        if isinstance(value, str):
            error = value.startswith("#")
            return f'<c r="{at}" t="{"e" if error else "str"}"><v>{value}</v></c>'
        return f'<c r="{at}" t="{"b" if isinstance(value, bool) else "n"}"><v>{value + 0}</v></c>'

    written, listed, links = io.BytesIO(), "", ""
    office = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    with zipfile.ZipFile(written, "w") as archive:
        for title, rows in sheets.items():
            body = "".join(
                f'<row r="{line}">{"".join(cell(value, f"{'BCDE'[at]}{line}") for at, value in enumerate(row))}</row>'
                for line, row in enumerate(rows, 1)
            )
            archive.writestr(f"xl/worksheets/{title}.xml", f"<worksheet><sheetData>{body}</sheetData></worksheet>")
            listed += f'<sheet name="{title}" r:id="{title}"/>'
            links += f'<Relationship Id="{title}" Type="{office}/worksheet" Target="worksheets/{title}.xml"/>'
        archive.writestr("xl/workbook.xml", f'<workbook xmlns:r="{office}"><sheets>{listed}</sheets></workbook>')
        archive.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        root = f'<Relationship Id="book" Type="{office}/officeDocument" Target="xl/workbook.xml"/>'
        archive.writestr("_rels/.rels", f"<Relationships>{root}</Relationships>")
    return written.getvalue()


def test_excel(read):
    rows = [[], ["Title"], [], ["g", "y", "b"], ["007", 1.25e-12, True], [], [2, 1 / 3, False], ["x", "4.5", True]]
    table = read(workbook(About=[["Read me"]], Empty=[], Data=rows), name="book.xlsx")
    assert table.labels("g").names == ("007", "2", "x")
    assert (table.numbers("y").tolist(), table.numbers("b").tolist()) == ([1.25e-12, 1 / 3, 4.5], [1, 0, 1])
    assert [table.place(row) for row in range(3)] == ["book.xlsx:5", "book.xlsx:7", "book.xlsx:8"]


def test_a_decimal_comma_leaves_stored_numbers_alone(read):
    table = read(workbook(Data=[["y"], [1.234], ["2,5"], ["1.234"]]), decimal="comma")
    assert table.numbers("y").tolist() == [1.234, 2.5, 1234]


def test_a_failed_formula_is_not_a_missing_value(read):
    table = read(workbook(Data=[[], ["Title"], ["g", "y"], ["a", 1], ["b", "#DIV/0!"], ["c", 3]]), name="book.xlsx")
    with pytest.raises(DataError, match=r"book.xlsx:5.*DIV"):
        table.numbers("y")


def test_two_likely_sheets_need_a_choice(read):
    book = workbook(Old=[["y"], [1]], New=[["y"], [2]])
    for options in {}, {"sheet": "Next"}:
        with pytest.raises(DataError, match="'Old', 'New'"):
            read(book, **options)
    assert read(book, sheet="New").numbers("y").tolist() == [2]
