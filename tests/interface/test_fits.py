import json
import shutil

import arviz
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from support.posteriors import SPECS

import hdsl

HOSPITALS = hdsl.load(SPECS / "hospitals.hm")


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, pa.table, dict])
def test_every_kind_of_table_gives_the_same_draws(convert, capsys):
    columns = pd.read_csv(SPECS / "data/hospitals.csv").to_dict("list")
    assert HOSPITALS.fit(convert(columns), seed=5)["p"].equals(HOSPITALS.fit(seed=5)["p"])
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("name", ["hospitals", "cbpp", "biomass_4"])
def test_one_seed_repeats_a_run_and_chains_differ(name):
    model = hdsl.load(SPECS / f"{name}.hm")
    first, again, other = (model.fit(seed=seed, chains=3, draws=50).to_arviz()["posterior"] for seed in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)
    assert all(not values[0].equals(values[1]) and values.shape[:2] == (3, 50) for values in first.data_vars.values())


@pytest.mark.parametrize(
    "name", ["hospitals", "sleepstudy", "radon", "missing_x", "football", "ordinal", "ar1", "brooklyn", "birds_new"]
)
def test_a_saved_fit_opens_whole_without_its_files(name, tmp_path):
    shutil.copytree(SPECS, tmp_path / "specs")
    fit = hdsl.load(tmp_path / "specs" / f"{name}.hm").fit(seed=1, draws=100)
    fit.save(tmp_path / "fit (é).nc")
    shutil.rmtree(tmp_path / "specs")
    loaded = hdsl.load_fit(tmp_path / "fit (é).nc")
    assert repr(loaded) == repr(fit)
    assert loaded.to_arviz().equals(fit.to_arviz())
    assert arviz.from_netcdf(tmp_path / "fit (é).nc")["posterior"].equals(fit.to_arviz()["posterior"])


def test_names_that_arviz_reserves_gain_an_underscore(tmp_path):
    model = hdsl.parse("y ~ Normal(chain[draw] + `a/b`, 1); chain[draw] ~ Normal(0, 1); `a/b` ~ Normal(0, 1)")
    model.fit({"y": [1, 2], "draw": ["x/y", "02"]}, seed=1).save(tmp_path / "fit.nc")
    posterior = xr.load_dataset(tmp_path / "fit.nc", group="posterior")
    assert posterior["chain_"].dims == ("chain", "draw", "draw_")
    assert list(posterior["draw_"].values) == ["02", "x/y"]
    assert np.array_equal(hdsl.load_fit(tmp_path / "fit.nc")["a/b"], posterior["a_b"])


def test_a_damaged_or_newer_fit_is_refused(tmp_path):
    fit = HOSPITALS.fit(seed=1)
    fit.save(saved := tmp_path / "fit.nc")
    whole = saved.read_bytes()
    one_draw = whole.index(fit["mu"].values[0, :2].tobytes())
    for damaged in (b"", whole[: len(whole) // 2], whole[:one_draw] + b"\0\0" + whole[one_draw + 2 :]):
        (tmp_path / "damaged.nc").write_bytes(damaged)
        with pytest.raises(hdsl.UsageError, match="damaged"):
            hdsl.load_fit(tmp_path / "damaged.nc")
    with h5py.File(saved, "r+") as file:
        file["hdsl"].attrs["record"] = json.dumps({"format": 99})
    with pytest.raises(hdsl.UsageError, match="upgrade hdsl"):
        hdsl.load_fit(saved)
