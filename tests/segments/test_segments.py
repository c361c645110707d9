import csv
import io
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import hdsl
from hdsl.binding import Tables, splitting
from hdsl.tables.cells import Cells

MEAN = "y ~ Normal(m, 1); m ~ Normal(0, 10)"
ROWS = "shop,y\nb,5\na,1\n=c,-3\na,2\nb,7\n"
GROUPS = 'data "rows"; data "groups" by g; y ~ Normal(a[g], 1); a[g] ~ Normal(u, 1)'


@pytest.fixture
def run(cli, tmp_path):
    def run(rows, *options, spec=MEAN, where=""):
        (tmp_path / "t.csv").write_text(rows)
        (tmp_path / "m.hm").write_text(f'data "t.csv" {where}\n{spec}')
        return cli("run", tmp_path / "m.hm", "--by", "shop", "--seed", 1, *options)

    return run


def kept(spec, by, **tables):
    """For each segment, the numbers of the rows that it takes from each table."""
    model = hdsl.parse(spec)
    parts = splitting.split(*model._read(None, {"tables": tables, "keep": [by]}), by)
    return {
        label: [table.row_numbers.tolist() for table in part.kept] if isinstance(part, Tables) else str(part)
        for label, part in parts.items()
    }


def test_each_segment_has_its_own_exact_posterior():
    data = pd.read_csv(io.StringIO(ROWS))
    found = hdsl.parse(MEAN).fit_by("shop", data, seed=1, ess=4000)
    assert found.converged
    for shop, rows in data.groupby("shop"):
        precision, row = len(rows) + 0.01, found.table.loc[shop, "m"]
        assert row["mean"] == pytest.approx(rows.y.sum() / precision, abs=4.5 / np.sqrt(precision * row.ess_bulk))
        assert row["sd"] == pytest.approx(precision**-0.5, rel=0.05)


def test_a_segment_depends_on_the_seed_and_its_label_alone():
    model = hdsl.parse("y ~ Normal(m + b * (x - mean(x)), s); m, b ~ Normal(0, 10); s ~ HalfNormal(1)")
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"shop": np.repeat(list("abc"), 9), "x": rng.normal(size=27), "y": rng.normal(size=27)})
    found = model.fit_by("shop", data, seed=1, workers=1)
    assert found.table.equals(model.fit_by("shop", data, seed=1, workers=2).table)
    with ThreadPoolExecutor(3) as threads:
        assert found.table.equals(model.fit_by("shop", data, seed=1, executor=threads).table)
    twin = data[18:].assign(shop="0")
    other = model.fit_by("shop", pd.concat([data[18:], twin]), seed=1).table
    assert other.loc["c"].equals(found.table.loc["c"]) and not other.loc["0"].equals(other.loc["c"])
    assert not model.fit_by("shop", data[18:], seed=2).table.loc["c"].equals(other.loc["c"])
    alone = model.fit(data[18:], seed=found.segments["c"].seed).summary()
    assert alone.equals(other.loc["c"][alone.columns])


def test_bad_segments_are_reported_in_every_format_and_lose_no_other(run):
    good = json.loads(run(ROWS, "--format", "json")[1])
    bad = ROWS + "d,oops\n,4\n"
    outputs = {form: run(bad, "--format", form) for form in ("table", "csv", "json")}
    for status, _, errors in outputs.values():
        assert status == 3 and "3 converged, 2 failed" in errors
        assert "t.csv:7: error: 'oops'" in errors and "t.csv:8: error: shop has no value in 1 of" in errors
    document = json.loads(outputs["json"][1])
    assert good["converged"] and not document["converged"] and "oops" in document["segments"]["d"]["problems"][0]
    assert all(document["segments"][shop]["summary"] == own["summary"] for shop, own in good["segments"].items())
    rows = list(csv.DictReader(io.StringIO(outputs["csv"][1])))
    assert [row["segment"] for row in rows] == ["'=c", "a", "b", "d", ""]
    assert float(rows[1]["median"]) == good["segments"]["a"]["summary"]["m"]["median"]
    assert (rows[3]["status"], rows[3]["median"]) == ("failed", "") and "oops" in rows[3]["problem"]
    assert outputs["table"][1].count("converged") == 3


def test_where_comes_first_and_a_clean_quiet_run_says_nothing(run):
    status, output, errors = run(ROWS + "d,oops\n", "--format", "json", "--quiet", where='where shop != "d"')
    assert (status, errors, list(json.loads(output)["segments"])) == (0, "", ["=c", "a", "b"])


def test_an_unconverged_segment_keeps_its_numbers_and_is_marked(run):
    status, output, errors = run(ROWS, "--draws", 10, "--format", "csv")
    assert status == 3 and "NOT TO BE TRUSTED" in errors
    assert all(row["median"] and row["status"] == "untrusted" for row in csv.DictReader(io.StringIO(output)))


@pytest.mark.parametrize(
    ("rows", "options", "spec", "cause"),
    [
        (ROWS, [], "y ~ Normal(m, tua); m ~ Normal(0, 1)", "unknown name 'tua'"),
        (ROWS, [], "y ~ Normal(m, -1); m ~ Normal(0, 1)", "-1"),
        (ROWS, ["--show", "mu"], MEAN, "nothing called 'mu'"),
        (ROWS, ["--by", "shpo"], MEAN, "did you mean 'shop'"),
        (ROWS, ["--out", "fit.nc"], MEAN, "no fit to save"),
        (ROWS + "A,3\n", [], MEAN, "differ only in case"),
    ],
)
def test_a_problem_of_all_segments_is_reported_once(run, rows, options, spec, cause):
    status, output, errors = run(rows, *options, spec=spec)
    assert (status, output, errors.count("error:")) == (2, "", 1) and cause in errors


def test_a_group_level_table_gives_each_segment_only_its_groups():
    rows = {"s": ["x", "y", "x", "y"], "g": [1, 2, 3, 3], "y": [0.0] * 4}
    found = kept(GROUPS, "s", rows=rows, groups={"g": [4, 3, 2, 1], "u": [0.0] * 4})
    assert found == {"x": [[1, 3], [2, 4]], "y": [[2, 4], [2, 3]]}


def test_rows_take_the_segment_of_their_group():
    groups = {"g": [1, 2, 3, 4], "s": ["x", "y", "x", "z"], "u": [0.0] * 4}
    found = kept(GROUPS, "s", rows={"g": [2, 1, 2, 9], "y": [0.0] * 4}, groups=groups)
    assert "row 4" in found.pop("") and found == {"x": [[2], [1, 3]], "y": [[1, 3], [2]]}


def test_a_group_level_table_may_repeat_its_levels_in_each_segment():
    tables = {"rows": {"s": [1, 2], "g": [7, 7], "y": [0.0, 0.0]}, "groups": {"s": [2, 1], "g": [7, 7], "u": [50, -50]}}
    found = hdsl.parse(GROUPS).fit_by("s", tables=tables, seed=1).table
    assert found["mean"].tolist() == pytest.approx([-25, 25], abs=0.1)


def test_chains_of_tables_and_shared_levels_are_followed():
    spec = """data "games"; data "towns" by town; data "teams" by team; team = levels(home, away)
        y ~ Normal(a[home] - a[away], 1); a[team] ~ Normal(b[town], 1); b[town] ~ Normal(u, 1)"""
    games = {"s": [1, 2], "home": ["a", "c"], "away": ["b", "a"], "y": [0.0, 1.0]}
    teams, towns = {"team": list("abc"), "town": list("pqr")}, {"town": list("rqp"), "u": [0.0] * 3}
    found = kept(spec, "s", games=games, teams=teams, towns=towns)
    assert found == {"1": [[1], [2, 3], [1, 2]], "2": [[2], [1, 3], [1, 3]]}


def test_several_tables_are_split_if_they_have_the_column_and_else_shared():
    spec = 'data "a"; data "b"; data "c"; x, y, z ~ Normal(m, 1); m ~ Normal(0, 1)'
    found = kept(spec, "s", a={"s": [1, 2], "x": [0, 0]}, b={"s": [1, 1], "y": [0, 0]}, c={"z": [0, 0, 0]})
    assert found["1"] == [[1], [1, 2], [1, 2, 3]] and "no rows for the segment" in found["2"]


def test_a_defined_grouping_can_split():
    spec = f'data "a"; side = if_else(y > 0, "up", "down"); {MEAN}'
    assert kept(spec, "side", a={"y": [1, -1, 2]}) == {"down": [[2]], "up": [[1, 3]]}


def test_splitting_does_not_scan_the_table_for_each_segment(tmp_path, monkeypatch):
    scanned, needing = [], Cells.needing
    monkeypatch.setattr(Cells, "needing", lambda own, *rest: scanned.append(len(own.coded[0])) or needing(own, *rest))
    (tmp_path / "t.csv").write_text("s;y\n" + "".join(f"s{row % 1000};{row},5\n" for row in range(3000)))
    found = kept(f'data "a"; {MEAN}', "s", a=tmp_path / "t.csv")
    assert found == {f"s{number}": [[number + 1, number + 1001, number + 2001]] for number in range(1000)}
    assert 0 < sum(scanned) < 3000 * 10


def test_out_writes_the_table_and_never_replaces_the_data(run, tmp_path):
    run(ROWS, "--out", tmp_path / "all.parquet")
    assert pd.read_parquet(tmp_path / "all.parquet").segment.tolist() == ["=c", "a", "b"]
    run(ROWS, "--out", tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text() == ROWS
