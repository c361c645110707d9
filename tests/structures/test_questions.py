"""Questions put to a fit whose effects have structure."""

import numpy as np
import pandas as pd
import pytest

import hdsl
from hdsl.cli import main

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {"g": np.repeat(list("abcd"), 8), "t": np.tile(np.arange(8), 4), "x": RNG.uniform(1, 9, 32).round(1)}
)
TABLE = TABLE.assign(y=RNG.normal(np.sin(TABLE.x), 0.3), date=[f"{t + 1:02}/28/2024" for t in TABLE.t])[:-1]
PAIRS = {"one": list("ab"), "other": list("bc")}


def fit_of(mean, lines, **inputs):
    return hdsl.parse(f"y ~ Normal({mean}, 0.4)\n{lines}").fit(TABLE, seed=1, draws=100, **inputs)


def means(fit, rows):
    return fit.predict(rows, expected=True, draws=True).values.reshape(-1, len(next(iter(rows.values()))))


@pytest.mark.parametrize("axis", ["x", "log(x)"])
def test_the_slope_of_a_spline_is_the_limit_of_its_differences(axis):
    fit = fit_of("f[z]", f"z = {axis}\nf[z] ~ Spline(1)")
    for x in TABLE.x[0], 4.321, 20:
        below, above = means(fit, {"x": [x - 1e-4, x + 1e-4]}).T
        slopes = fit.effect("x", at={"x": x}, draws=True).values.ravel()
        assert slopes == pytest.approx((above - below) / 2e-4, rel=1e-4, abs=1e-5)
    steps = means(fit, {"x": TABLE.x + 1e-4}) - means(fit, {"x": TABLE.x - 1e-4})
    assert fit.effect("x", draws=True).values.ravel() == pytest.approx(steps.mean(axis=1) / 2e-4, abs=1e-4)


def test_every_question_gives_one_value_for_an_unseen_place_and_says_where_a_spline_goes_on():
    fit = fit_of("f[x]", "f[x] ~ Spline(1)")
    answers = [
        fit.predict({"x": [12]}, expected=True),
        fit.ask("f[12.0]"),
        fit.average(at={"x": 12}),
        fit.average(over={"x": [12]}),
    ]
    for answer in answers:
        assert answer["mean"].iloc[0] == pytest.approx(answers[0]["mean"].iloc[0])
        assert any("goes on as a straight line" in note for note in answer.attrs["notes"])
    assert not fit.predict({"x": [4.321]}).attrs["notes"]


def test_a_curve_is_read_anywhere_along_a_derived_column_or_one_of_a_group_level_table():
    derived = fit_of("f[g, z]", "z = 2 * x\nf[g, z] ~ Spline(1, over=z)")
    set_to = [derived.average(at=at, draws=True).values for at in ({"z": 8.5}, {"x": 4.25})]
    assert set_to[0] == pytest.approx(set_to[1])
    sites = {"g": list("abcd"), "depth": [1, 2, 4, 8]}
    lines = 'data "rows"; data "sites" by g\nu[g] ~ Normal(f[depth], 0.3); f[depth] ~ Spline(1)'
    fit = hdsl.parse(f"y ~ Normal(u[g], 0.4)\n{lines}").fit(tables={"rows": TABLE, "sites": sites}, seed=1, draws=100)
    change = fit.effect("depth", from_=2, to=5)["mean"].iloc[0]
    predicted = fit.predict({"g": ["b", "e"], "depth": [2, 5]}, expected=True, new_levels=True)["mean"]
    assert change == pytest.approx(predicted[1] - fit.ask("f[2]")["mean"].iloc[0], abs=0.06)


def test_each_copy_is_forecast_from_its_own_last_date():
    fit = fit_of("f[g, date]", "f[g, date] ~ AR1(0.5, 1, over=date)")
    ahead = fit.predict(ahead=2, expected=True)
    assert list(ahead["g"]) == list("aabbccdd")
    assert list(ahead["date"][-4:]) == ["2024-09-28", "2024-10-28", "2024-08-28", "2024-09-28"]
    last = fit.ask('f["d", "2024-07-28"]')["mean"].iloc[0]
    assert list(ahead["mean"][-2:]) == pytest.approx([0.5 * last, 0.25 * last], abs=0.2)
    with pytest.raises(hdsl.DataError, match=r"the fit has no g 'new'(?s:.*)--new-levels"):
        fit.predict({"g": "new", "date": "2024-01-28"})


def test_a_series_along_the_rows_goes_on_into_new_ones():
    fit = fit_of("f[row] + b * x", "f[row] ~ AR1(0.9, 1); b ~ Normal(0, 1)")
    next_row = fit.ask("0.9 * f[31] + 2 * b")["mean"].iloc[0]
    assert fit.average(over={"x": [2]})["mean"].iloc[0] == pytest.approx(next_row, abs=0.1)


def test_a_change_moves_the_mean_of_related_effects():
    matrix = pd.DataFrame(0.5 * np.eye(4) + 0.5, list("abcd"), list("abcd"))
    lines = 'u[g] ~ Normal(b * size, 1, corr="m"); b ~ Normal(0, 1); size = if_else(g == "a", 2, 1)'
    fit = fit_of("u[g]", lines, tables={"m": matrix})
    assert fit.effect("size", from_=1, to=3)["mean"].iloc[0] == pytest.approx(fit.ask("2 * b")["mean"].iloc[0])


def test_a_saved_fit_carries_its_files(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("table.csv")
    pd.DataFrame(PAIRS).to_csv("borders.csv", index=False)
    pd.DataFrame(0.5 * np.eye(9) + 0.5).to_csv("m.csv")
    lines = 'u[g] ~ BYM2(1, 0.5, neighbours="pairs.csv"); v[t] ~ Normal(0, 1, corr="m.csv"); f[x] ~ Spline(1)'
    (tmp_path / "spec.hm").write_text(f'data "table.csv"\ny ~ Normal(u[g] + v[t] + f[x], 0.4)\n{lines}')
    main(["run", "spec.hm", "--data", "pairs.csv=borders.csv", "--out", "fit.nc", "--draws", "100", "--format", "csv"])
    printed = capsys.readouterr().out
    assert main(["run", "spec.hm", "--data", "pairs.csv=borders.csv", "--out", "m.csv"]) == 2
    for file in tmp_path.glob("*.csv"):
        file.unlink()
    main(["summary", "fit.nc", "--format", "csv"])
    assert capsys.readouterr().out == printed
    assert {name.partition("[")[0] for name in printed.split()[1:]} == {"u", "v", "f"}
    fit = hdsl.load_fit("fit.nc")
    predicted = fit.predict({"g": "d", "t": 8, "x": 4.321}, expected=True)["mean"].iloc[0]
    assert predicted == pytest.approx(fit.ask('u["d"] + v[8] + f[4.321]')["mean"].iloc[0])
    with pytest.raises(hdsl.DataError, match="does not have the g 'e'"):
        fit.predict({"g": "e", "t": 8, "x": 4}, new_levels=True)
    with pytest.raises(hdsl.UsageError, match="has a prior with structure"):
        fit.pooling("u")


def test_a_segment_keeps_the_whole_map():
    model = hdsl.parse('y ~ Normal(u[g], 0.4)\nu[g] ~ ICAR(1, neighbours="pairs")')
    found = model.fit_by("side", TABLE.assign(side=TABLE.g > "b"), tables={"pairs": PAIRS}, draws=50, seed=1, workers=1)
    assert list(found.table.loc["False"].index) == ["u[a]", "u[b]", "u[c]", "u[d]"]
