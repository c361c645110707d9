"""Files as people save them give the model of a clean one, and bad input is refused with its place, cause and fix."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import hdsl
from hdsl.errors import HdslError
from hdsl.tables import relations

TABLE = {"y": [0.1, 0.5, 0.2, 0.9], "g": [1, 2, 3, 4], "w": ["Ashe", "Bladen", "Camden", "Dare"]}
ON_A_MAP = 'y ~ Normal(u[{0}], 1)\nu[{0}] ~ ICAR(1, neighbours="file")'
RELATED = 'y ~ Normal(u[g], 1)\nu[g] ~ Normal(0, 1, corr="file")'
MATRIX = np.array([[1, 0.5, 0, 0], [0.5, 1, 0.25, 0], [0, 0.25, 1, 0], [0, 0, 0, 1.5]])
ROWS = "1,1,0.5,0,0\n2,0.5,1,0.25,0\n3,0,0.25,1,0\n4,0,0,0,1.5\n"


@pytest.fixture
def bound(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def bind(spec, file=None, table=TABLE):
        if isinstance(file, str):
            (tmp_path / "file").write_text(file, newline="")
        return hdsl.parse(spec).bind(table, tables={} if isinstance(file, str | None) else {"file": file})

    return bind


@pytest.mark.parametrize(
    "file",
    [
        "one,other\n1,2\n2,3\n",
        "1,2\n2,3\n",
        "2,1\n1,2\n3,2\n2,3\n2,1",
        "\ufefffrom;to\r\n01;02\r\n02;03\r\n;\r\n",
        "1.0\t2.0\n2.0\t3.0\n",
        "1 2\n2  3\n",
        "from to\n1 2\n2 3\n",
        '"","from","to"\n"1",1,2\n"2",2,3\n',
        ",0,1\n0,1,2\n1,2,3\n",
        "a,b,\n1,2,\n4,,\n2,3,\n",
        "Borders\n\na,b\n1,2\n2,3\n\nSource: the survey office\n",
        pd.DataFrame([[1, 2], [2, 3]]),
        pl.DataFrame({"a": [1.0, 2.0], "b": ["2", "3"]}),
        {"a": [1, 2], "b": [2, 3]},
    ],
)
def test_neighbours_as_people_save_them(bound, file):
    found = bound(ON_A_MAP.format("g"), file).tables.relations["u"]
    assert (found.labels, found.stored().tolist()) == (("1", "2", "3", "4"), [[0, 1, 1, 2], [1, 0, 2, 1]])


@pytest.mark.parametrize(
    "file",
    [
        "g,1,2,3,4\n" + ROWS,
        ",1.0,2.0,3.0,4.0\n" + ROWS,
        '"","X1","X2","X3","X4"\n' + ROWS,
        ("g,1,2,3,4\n" + ROWS).replace(",", ";").replace(".", ","),
        '"1" "2" "3" "4"\n"1" 1 0.5 0 0\n"2" 0.5 1 0.25 0\n"3" 0 0.25 1 0\n"4" 0 0 0 1.5\n',
        "1,2,3,4\n1,0.5,0,0\n0.5,1,0.25,0\n0,0.25,1,0\n0,0,0,1.5\n",
        "g,1,2,3,4\n1,1,,,\n2,0.5,1,,\n3,0,0.25,1,\n4,0,0,0,1.5\n",
        pd.DataFrame(MATRIX, range(1, 5), range(1, 5)).iloc[::-1],
        pd.DataFrame(MATRIX, pd.Index([1, 2, 3, 4], name="g"), range(1, 5)).iloc[[2, 0, 3, 1]],
        pl.DataFrame(MATRIX, schema=list("1234")),
    ],
)
def test_a_matrix_as_people_save_it(bound, file):
    found = bound(RELATED, file).tables.relations["u"]
    order = np.argsort(found.labels)
    assert sorted(found.labels) == list("1234")
    assert found.values[np.ix_(order, order)] == pytest.approx(MATRIX)


@pytest.mark.parametrize(
    ("times", "labels", "step"),
    [
        (["10", "2.5", "10.0", "5"], ("2.5", "5", "10"), "2.5"),
        (["0,3", "0,1", "0,30", "0,2"], ("0.1", "0.2", "0.3"), "0.1"),
        (
            ["31/03/2024", "31/01/2024", "2024-03-31", "29/02/2024"],
            ("2024-01-31", "2024-02-29", "2024-03-31"),
            "1 month",
        ),
        (pd.to_datetime(["2024-01-22", "2024-01-01", "2024-01-22", "2024-01-08"]), None, "7 days"),
    ],
)
def test_a_time_is_one_level_however_it_is_written(bound, times, labels, step):
    binding = bound("y ~ Normal(f[t], 1)\nf[t] ~ RandomWalk(1)", table=TABLE | {"t": times})
    assert binding.model.quantities[0].dim.labels == (labels or ("2024-01-01", "2024-01-08", "2024-01-22"))
    assert f"Structure: f ~ RandomWalk along t: 3 times, in steps of {step}" in binding.model.readback


def test_a_place_whose_rows_are_filtered_out_stays_on_the_map(bound):
    binding = bound('data "t.csv" where g != 2\n' + ON_A_MAP.format("g"), "1,2\n2,3\n")
    assert binding.model.quantities[0].dim.labels == ("1", "2", "3", "4")
    assert binding.model.readback[-1].endswith("2 pairs from file, in 1 part; with no neighbour: 4")


def on(prior, index="g"):
    return f"y ~ Normal(f[{index}], 1)\nf[{index}] ~ {prior}"


@pytest.mark.parametrize(
    ("spec", "file", "said"),
    [
        (ON_A_MAP.format("w"), "a,b\nAshe,Dare\nDare,Camdne\n", ["file:3", "'Camdne' is no level of w", "'Camden'?"]),
        (ON_A_MAP.format("w"), "ashe,Dare\nDare,Camden\n", ["'ashe' is no level of w", "'Ashe'?"]),
        (ON_A_MAP.format("g"), "1,2\n2,3\n3,3.0\n", ["file:3", "'3' is paired with itself", "remove it"]),
        (ON_A_MAP.format("g"), "a,b,weight\n1,2,1\n", ["two columns, and this has 3", "one pair of g labels"]),
        (ON_A_MAP.format("g"), "0,1\n1,2\n", ["'0' is no level of g", "g has 1, 2, 3, 4"]),
        (ON_A_MAP.format("g"), "a,b\n", ["no pairs of neighbours"]),
        (ON_A_MAP.format("g"), None, ["spec:2:27", "there is no file", "relative to the spec"]),
        (RELATED, "g,1,2,3,4\n" + ROWS.replace("2,0.5", "2,0.4"), ["file:2", "not symmetric", "0.4 at file:3"]),
        (RELATED, "g,1,2,3,4\n" + ROWS.replace("0.25", "0.9"), ["file:4", "not positive definite", "'3'"]),
        (RELATED, "g,1,2,3,4\n" + ROWS.replace("0.5", "1"), ["file:3", "not positive definite", "identical"]),
        (RELATED, "g,1,2\n1,1,0\n2,0,1\n", ["does not have the g '3' (nor 1 more)", "add it to the file"]),
        (RELATED, "g,1,2,3,5\n" + ROWS, ["file:5", "'4' is along the side", "the top has 5"]),
        (RELATED, "g,1,2,3,3\n" + ROWS, ["'3' is twice along the top"]),
        (RELATED, "g,1,2,3,4\n" + ROWS.replace("1.5", "high"), ["file:5", "'high'"]),
        (RELATED, "g,1,2,3,4\n" + ROWS.replace("1.5", ""), ["file:5", "'4' and '4' is empty"]),
        (RELATED, "g,1,2,3,4\n1,1,0,0,0\n", ["not a square matrix"]),
        (on("RandomWalk(1)", "w"), None, ["row 1", "needs numbers or dates, and 'Ashe' is neither"]),
        (on("AR1(0.5, 1)", "h") + '\nh = if_else(g > 2, "a", "b")', None, ["spec:2:3", "'a' is neither"]),
        (on("Spline(1)", "h") + "\nh = min(g, 3)", None, ["h has 3 distinct values", "b * h"]),
        (on("RandomWalk(1)", "h") + "\nh = 0 * g", None, ["h has only one value"]),
        (on("AR1(r, 1)", "h") + "\nh = g^2\nr ~ Uniform(-1, 1)", None, ["1.67 steps between h 4 and 9", "Beta"]),
        (on("AR1(r, 1)") + "\nr ~ Normal(0, 1)", None, ["rho must be strictly between -1 and 1"]),
        (on("Spline(1, k=3)"), None, ["k must be a whole number from 4 to 500"]),
        (on("Spline(1, knots=5)"), None, ["no argument 'knots'", "k=10"]),
        (on("Spline(g)"), None, ["takes one sd, but g varies along g"]),
        (on("RandomWalk(1)", "w, g"), None, ["could run along any of w, g", "add over=g"]),
        (on("RandomWalk(1, over=y)", "w, g"), None, ["'y' is not in the brackets of f"]),
        (on("RandomWalk(0, 1)"), None, ["write RandomWalk(sd)"]),
        (on("Randomwalk(1)"), None, ["did you mean RandomWalk(sd)?"]),
        (on("ICAR(1)"), None, ["needs the name of a file", 'neighbours="pairs.csv"']),
        (on('Normal(0, 1, corr="file", lower=0)'), None, ["no argument 'lower' beside corr="]),
        ("y ~ AR1(0.5, 1)", None, ["a prior for an effect over a grouping"]),
    ],
)
def test_bad_input_is_refused(bound, spec, file, said):
    with pytest.raises(HdslError) as caught:
        bound(spec, file)
    assert [words for words in said if words not in str(caught.value)] == [], str(caught.value)


def test_jags_refuses_an_effect_that_sums_to_zero():
    with pytest.raises(hdsl.UnsupportedError, match=r"jags cannot sample f, a RandomWalk(?s:.*)native"):
        hdsl.parse(on("RandomWalk(1)")).compile("jags", TABLE)


def test_a_matrix_past_the_limit_is_refused_unread(bound):
    top = ",".join(map(str, range(relations.MOST_RELATED + 2)))
    with pytest.raises(HdslError, match="3,001 levels, and the limit is 3,000"):
        bound(RELATED, f"{top}\n{top}\n")
