"""One table gives the same labels and numbers from every source."""

import datetime as dt
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import hdsl
from hdsl.tables import Uses, read_table

MEANS = "y ~ Normal(a[g], 0.1); a[g] ~ Normal(0, 1000)"
NOON = dt.datetime(2025, 3, 1, 12)


def sources(frame, folder):
    polars = pl.from_pandas(frame)
    writers = [frame.to_parquet, frame.to_feather, polars.write_parquet, frame.to_csv, polars.write_csv]
    for number, write in enumerate(writers):
        write(folder / str(number))
    return [frame, dict(frame.items()), pa.table(frame), *(folder / str(n) for n in range(len(writers))), polars]


@pytest.mark.parametrize(
    ("values", "names"),
    [
        ([True, False], ("False", "True")),
        ([True, None], ("True",)),
        ([dt.date(2025, 3, 1), dt.date(2025, 3, 2)], ("2025-03-01", "2025-03-02")),
        ([dt.datetime(2025, 3, 1), NOON], ("2025-03-01", "2025-03-01 12:00:00")),
        ([NOON, NOON.replace(microsecond=250_000)], ("2025-03-01 12:00:00", "2025-03-01 12:00:00.25")),
        ([NOON.replace(tzinfo=dt.UTC)] * 2, ("2025-03-01 12:00:00+00:00",)),
        (["true", "unsure"], ("true", "unsure")),
    ],
)
def test_labels(tmp_path, values, names):
    for source in sources(pd.DataFrame({"g": values, "y": [1, 2]}), tmp_path):
        assert read_table(source, ["g"]).labels("g").names == names, source


def test_a_spec_and_new_rows_may_spell_a_truth_value_as_the_file_does():
    fit = hdsl.parse(f'{MEANS}; d = a["TRUE"] - a["FALSE"]').fit({"g": ["TRUE", "FALSE"], "y": [7, 2]}, seed=1)
    assert fit.summary()["median"].to_dict() == pytest.approx({"a[False]": 2, "a[True]": 7, "d": 5}, abs=0.03)
    assert fit.predict({"g": ["true", False]})["median"].tolist() == pytest.approx([7, 2], abs=0.03)


def test_an_order_is_kept(tmp_path):
    order = ["low", "medium", "unused", "high"]
    frame = pd.DataFrame({"g": pd.Categorical(["high", "low", "medium"], order, ordered=True), "y": [9, 1, 5]})
    enum = pl.from_pandas(frame).cast({"g": pl.String}).cast({"g": pl.Enum(order)})
    enum.write_parquet(tmp_path / "enum")
    for source in *sources(frame, tmp_path)[:5], enum, enum.lazy(), tmp_path / "enum":
        assert read_table(source, ["g"]).labels("g").names == ("low", "medium", "high"), source
    hdsl.parse(MEANS).fit(frame, seed=1).save(tmp_path / "fit.nc")
    fit = hdsl.load_fit(tmp_path / "fit.nc")
    assert list(fit.summary().index) == ["a[low]", "a[medium]", "a[high]"]
    found = fit.predict({"g": ["high", "another", "low"]}, new_levels=True)["median"]
    assert found.iloc[[0, 2]].tolist() == pytest.approx([9, 1], abs=0.03)


def test_an_order_reaches_a_group_table_and_segments():
    rows = pd.DataFrame({"g": pd.Categorical(["a", "b"], ["b", "a"], ordered=True), "y": [1, 2]})
    model = hdsl.parse('data "r"; data "g" by g; y ~ Normal(a[g], 1); a[g] ~ Normal(u, 1)')
    assert list(model.fit(rows, tables={"g": {"g": ["a", "b"], "u": [0, 1]}}).summary().index) == ["a[b]", "a[a]"]
    assert pickle.loads(pickle.dumps(read_table(rows, ["g"]))).labels("g").names == ("b", "a")


@pytest.mark.parametrize("kind", ["f4", "f2"])
def test_narrow_floats_are_their_shortest_decimals(kind):
    rng, size = np.random.default_rng(1), np.dtype(kind).itemsize
    values = np.concatenate([np.frombuffer(rng.bytes(40_000 * size), kind), rng.normal(size=9999).astype(kind)])
    values = values[np.isfinite(values)]
    assert_array_equal(read_table({"y": values}, ["y"]).numbers("y"), [float(str(value)) for value in values])


def test_single_precision_from_every_source(tmp_path):
    frame = pd.DataFrame({"y": pd.array([0.1, None, 1e-20], "Float32"), "g": list("abc")})
    lists = [{"y": pa.table(frame)["y"]}, {"y": pl.from_pandas(frame)["y"]}]
    for source in *sources(frame, tmp_path), *lists:
        assert_array_equal(read_table(source, ["y"]).numbers("y"), [0.1, np.nan, 1e-20])


@pytest.mark.parametrize(
    ("term", "x"), [("x", [0.3, 0.1 + 0.2, 0.3]), ("x", [1e9 + 0.1] * 3), ("x - w", [1.1, 2.1, 30.1])]
)
def test_a_constant_cannot_be_scaled(term, x):
    with pytest.raises(hdsl.SpecError, match="cannot be scaled"):
        hdsl.parse(f"y ~ Normal(b * scale({term}), 1); b ~ Flat()").bind({"x": x, "w": [1, 2, 30], "y": [1, 2, 3]})


def test_aggregates_of_a_constant_are_exact_and_a_small_spread_is_kept():
    table = {"g": list("aaabbb"), "x": [0.1] * 3 + [1e13, 1e13 + 1, 1e13 + 2], "y": [1] * 6}
    frozen = hdsl.parse("y ~ Normal(b + mean(x, by=g) + sd(x, by=g), 1); b ~ Flat()").bind(table).frozen
    assert [found.values.tolist() for found in frozen.values()] == [[0.1, 1e13 + 1], [0, 1]]


@pytest.mark.parametrize(
    ("text", "values"),
    [('n,g\n"1,250",a\n', [1250]), ("n;g\n1.250;a\n", [1250]), ('n,g\n"2,000",a\n9,b\n', [2000, 9])],
)
def test_a_mark_in_a_count_groups_thousands(tmp_path, text, values):
    (tmp_path / "t").write_text(text)
    table = read_table(tmp_path / "t", ["n"], uses=Uses(counts=frozenset("N")))
    assert table.numbers("n").tolist() == pickle.loads(pickle.dumps(table)).numbers("n").tolist() == values
    with pytest.raises(hdsl.DataError, match="could be"):
        read_table(tmp_path / "t", ["n"]).numbers("n")


def test_a_count_that_is_whole_either_way_is_still_refused(tmp_path):
    (tmp_path / "t").write_text("n;g\n2,000;a\n3,000;b\n")
    with pytest.raises(hdsl.DataError, match="could be"):
        read_table(tmp_path / "t", ["n"], uses=Uses(counts=frozenset("n"))).numbers("n")


def format_1_rows():
    """The rows of format_1.nc, each column of which is now read otherwise, or refused."""
    return pl.DataFrame(
        {
            "g": ["n/a", "B12", "Ｂ１２", "Mill\xa0Lane", "TRUE"],
            "when": [NOON] * 5,
            "answer": ["Would you come again?", "Yes", "?", "null", "Yes."],
            "dose": pl.Series([0.1] * 5, dtype=pl.Float32),
            "y": [1.0, 2, 3, 4, 5],
        }
    )


def test_a_fit_of_format_1_means_what_it_meant(tmp_path):
    # y ~ Normal(a[g, when] + 10 * (answer == "Yes") + 100 * (dose > 0.1), 0.01); a[g, when] ~ Normal(0, 1000)
    hdsl.load_fit(Path(__file__).with_name("format_1.nc")).save(tmp_path / "again.nc")
    rows = format_1_rows().drop("y")
    for path in Path(__file__).with_name("format_1.nc"), tmp_path / "again.nc":
        fit = hdsl.load_fit(path)
        medians = fit.summary()["median"]
        found = [medians[f"a[{label}, 2025-03-01 12:00:00.000000]"] for label in rows["g"]]
        assert found == pytest.approx([-99, -108, -97, -96, -95], abs=0.02)
        assert fit.predict(rows, expected=True)["median"].tolist() == pytest.approx([1, 2, 3, 4, 5], abs=0.02)
