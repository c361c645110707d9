import numpy as np
import pandas as pd
import pytest

from hdsl.errors import DataError
from hdsl.tables import read_table

ROWS = "g,n,y\nu,20,2\nv,30,5\nw,25,1\nx,40,9\n"


@pytest.mark.parametrize("last", ["Total,115,17", "GRAND TOTAL:,115,17", "All regions,115,17", "Summe,115,", ",115,17"])
@pytest.mark.parametrize("wanted", [("g", "n", "y"), ("n", "y")])
def test_a_sure_total_is_left_out_and_noted(read, last, wanted):
    table = read(f"{ROWS}{last}\n", wanted)
    assert table.numbers("n").tolist() == [20, 30, 25, 40]
    assert "data.csv:6" in table.notes[0]
    assert table.left_out == (last.split(",")[0],)
    assert read(f"{ROWS}{last}\n", wanted, totals="keep").size == 5


def test_a_total_on_top(read):
    table = read("g,y\nTotal,9\nu,2\nv,3\nw,4\n")
    assert (table.labels("g").names, table.row_numbers.tolist()) == (("u", "v", "w"), [2, 3, 4])


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        (ROWS + "Total,115,4.25\n", 4),
        (ROWS + "Total,130,19\n", 4),
        (ROWS + "Average,28.75,4.25\n", 4),
        (ROWS + "Total,115,17\nMean,28.75,4.25\n", 4),
        (ROWS + "Canada,115,17\n", 4),
        ("g,y\nu,1\nv,2\nTotal,3\n", 2),
        ("g,y\nu,1\nv,2\nNorth total,3\nw,4\nx,5\nSouth total,9\nTotal,12\n", 4),
        ("g,y\nu,1\nv,2\nSubtotal,3\nw,4\nx,5\n", 4),
        ("g,y\nu,1\nv,2\nAll,3\nu,4\nv,5\nAll,9\n", 4),
        ("g,y\nu,1.5\nv,2.5\nTotal,2.1\nu,4.5\nv,5.5\nTotal,4.9\n", 4),
    ],
)
def test_a_possible_total_is_refused_with_fixes_that_work(read, text, kept):
    with pytest.raises(DataError, match=r"--totals drop.*--totals keep"):
        read(text).numbers("y")
    assert len(read(text, totals="drop").numbers("y")) == kept
    assert len(read(text, totals="keep").numbers("y")) == text.count("\n") - 1


def test_a_filter_settles_a_possible_total(read):
    table = read(ROWS + "Total,130,19\n")
    labels = table.labels("g", checked=False)
    is_total = labels.codes == labels.names.index("Total")
    assert table.keep(np.flatnonzero(~is_total)).numbers("y").tolist() == [2, 5, 1, 9]
    assert table.keep(np.flatnonzero(is_total)).numbers("y").tolist() == [19]


@pytest.mark.parametrize(
    "text",
    [
        "g,n,y\nBP,20,2\nShell,30,5\nTotal,25,4\n",
        "g,y\nBP,2.5\nTotal,3.1\nShell,5.5\n",
        "g,y\nBP,1\nShell,2\nTotal,4\nBP,2\nShell,5\nTotal,3\n",
        "g,n,y\nu,10,1\nv,20,2\nw,30,3\n",
        "g,y\nu,1\nv,2\nw,3\nx,4\nz,10\n",
        "g,y\nUp,3.1\nCars,3.5\nTotal Recall,3.3\n",
        "g,y\nAll Saints,3.1\nSt Ann,3.5\nSt Bede,2.9\n",
        "g,y\nAL,3.1\nALL,3.5\nAML,3.3\nALL,3.9\n",
    ],
)
def test_ordinary_rows_stay(read, text):
    table = read(text)
    assert (len(table.numbers("y")), table.notes) == (text.count("\n") - 1, ())


def test_the_margin_of_a_pivot_table():
    frame = pd.DataFrame({"g": list("uvwu"), "y": [1, 2, 3, 4]}).pivot_table("y", "g", aggfunc="sum", margins=True)
    assert read_table(frame, ["y"]).numbers("y").tolist() == [5, 2, 3]
