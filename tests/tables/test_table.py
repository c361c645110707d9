import pickle

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from hdsl.errors import DataError
from hdsl.tables import Table, read_table


@pytest.fixture
def joined(read):
    old = read("g;y;n;x\nb;2,5;1;?\n\nü\x00v;1.234;2;?\nc;bad;3;?\n", name="old.csv").keep(np.array([1, 0]))
    new = read("Y,G\n1.234,a\n,b\n", name="new.csv")
    return old.extended(new).extended(read_table({"n": np.array([True])}, ["n"]))


def facts(table):
    labels = table.labels("g")
    places = [table.place(row) for row in range(table.size)]
    numbers = [table.numbers("y"), table.numbers("n"), table.is_missing("y"), table.row_numbers, labels.codes]
    return table.header, table.options, labels.names, places, table.cell("y", 0), repr(numbers)


def test_keep_composes_and_remembers_rows(read):
    table = read("g,y\nBronx,1\nbronx,2\nc,3\nd,4\n").keep(np.array([0, 2, 3])).keep(np.array([2, 0]))
    assert (table.row_numbers.tolist(), table.place(0), table.cell("g", 0)) == ([4, 1], "data.csv:5", "d")
    assert (table.labels("g").names, table.numbers("y").tolist()) == (("Bronx", "d"), [4, 1])
    assert table.keep(np.array([], dtype=np.intp)).labels("g").names == ()


def test_extended(joined):
    assert joined.header == ("g", "y", "n", "x")
    assert_array_equal(joined.numbers("y"), [1234, 2.5, 1.234, np.nan, np.nan])
    assert_array_equal(joined.numbers("n"), [2, 1, np.nan, np.nan, 1])
    assert (joined.labels("g").names, joined.labels("g").codes.tolist()) == (("a", "b", "ü\x00v"), [2, 1, 0, 1, -1])
    assert joined.row_numbers.tolist() == [2, 1, 4, 5, 6]
    assert [joined.place(row) for row in (0, 2, 4)] == ["old.csv:4", "new.csv:2", "the table, row 1"]


@pytest.mark.parametrize("rows", [[0, 1, 2, 3, 4], [4, 2, 0]])
def test_a_table_survives_netcdf_and_pickle(joined, rows):
    table = joined.keep(np.array(rows))
    arrays, description = table.stored()
    xr.Dataset({name: (f"{name}_dim", array) for name, array in arrays.items()}).to_netcdf("t.nc", engine="h5netcdf")
    loaded = {name: array.values for name, array in xr.load_dataset("t.nc", engine="h5netcdf").items()}
    assert facts(Table.restore(loaded, description)) == facts(table) == facts(pickle.loads(pickle.dumps(table)))


def test_a_damaged_store_is_refused(joined):
    arrays, description = joined.stored()
    for damaged in ({}, description), (arrays, "{"), ({**arrays, "part0_column0": np.array([7, 7])}, description):
        with pytest.raises(DataError, match="damaged"):
            Table.restore(*damaged)
