"""Changes to a table that must change nothing."""

import numpy as np
import pandas as pd
import pytest
from support.posteriors import SPECS

import hdsl


def medians(name, table):
    return hdsl.load(SPECS / f"{name}.hm").fit(table, seed=1).summary()["median"]


def table_of(name):
    return pd.read_csv(SPECS / hdsl.load(SPECS / f"{name}.hm").spec.data_lines[0].path)


@pytest.mark.parametrize("name", ["hospitals", "movies", "sleepstudy", "marriages", "biomass_5", "ar1"])
def test_shuffling_rows_and_adding_a_column(name):
    table = table_of(name)
    changed = table.sample(frac=1, random_state=1).assign(remarks="n/a, see <notes>")
    pd.testing.assert_series_equal(medians(name, changed), medians(name, table), rtol=1e-4)


def test_renaming_levels():
    table = table_of("hospitals")
    before, after = medians("hospitals", table), medians("hospitals", table.assign(Hospital=table.Hospital.str[::-1]))
    after.index = [f"p[{name[2:-1][::-1]}]" if "[" in name else name for name in after.index]
    assert after[["mu", "eta"]].tolist() == pytest.approx(before[["mu", "eta"]].tolist())
    assert after[before.index].to_numpy() == pytest.approx(before.to_numpy(), rel=0.04)


def test_splitting_a_binomial_row():
    table = table_of("hospitals")
    first = table.assign(Cases=table.Cases // 2, Deaths=table.Deaths // 3)
    split = pd.concat([first, table.assign(Cases=table.Cases - first.Cases, Deaths=table.Deaths - first.Deaths)])
    assert np.array_equal(medians("hospitals", split), medians("hospitals", table))
