"""The text of generated PyMC models, and the folders that `hdsl compile --out` writes."""

import ast
import json
import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import hdsl
from hdsl.backends.pymc.emit import emit

TABLE = {"g": ["a", "a", "b", "c"], "n": [3, 4, 7, 5], "k": [1, 0, 7, 0], "y": [1.2, 0.4, 3.3, 2.1]}


def body(text, table=TABLE):
    source = hdsl.parse(text).compile("pymc", table)
    return textwrap.dedent(source.partition("as model:\n")[2].removesuffix("    return model\n"))


def built(text, table=TABLE, **options):
    model, scope = hdsl.parse(text).bind(table).model, {}
    emitted = emit(model.program, model.reported, model.predictions)
    exec(emitted.source, scope)
    return scope["build_model"](emitted.data, {name: dim.labels for name, dim in emitted.dims.items()}, **options)


def test_a_hierarchy_reads_as_pymc_is_written():
    text = "k ~ Binomial(n, p[g]); logit(p[g]) ~ Normal(mu, precision=tau); mu ~ Normal(0, 2); tau ~ Gamma(2, 3)"
    assert body(text) == textwrap.dedent("""\
        n = pm.Data("n", data["n"], dims="row")
        k = pm.Data("k", data["k"], dims="row")
        g_idx = pm.Data("g_idx", data["g_idx"], dims="row")

        mu = pm.Normal("mu", mu=0, sigma=2)
        tau = pm.Gamma("tau", alpha=2, beta=3)
        logit_p = pm.Normal("logit_p", mu=mu, sigma=1 / pt.sqrt(tau), dims="g")
        pm.Binomial("k_observed", n=n, logit_p=logit_p[g_idx], observed=k, dims="row")
        p = pm.Deterministic("p", pm.math.invlogit(logit_p), dims="g")
        """)


def test_a_prediction_is_added_on_request():
    assert body("y ~ Normal(mu, 1); mu ~ Flat(); new d ~ Normal(mu, 1, lower=0)") == textwrap.dedent("""\
        y = pm.Data("y", data["y"], dims="row")

        mu = pm.Flat("mu")
        pm.Normal("y_observed", mu=mu, sigma=1, observed=y, dims="row")

        if predict:
            d = pm.TruncatedNormal("d", mu=mu, sigma=1, lower=0)
        """)


def test_new_data_and_constants_leave_the_source_alone():
    model = hdsl.parse("s = 2; y ~ Normal(a[g], s); a[g] ~ Normal(0, 5)")
    assert model.compile("pymc", TABLE) == model.compile("pymc", {"g": ["u", "v"], "y": [7, 8]}, set={"s": 3})


@pytest.mark.engines
def test_reserved_names_are_renamed():
    names = ["lambda", "pm", "pt", "np", "model", "data", "coords", "chain", "draw", "None", "range", "xlogy", "μ"]
    model = built(f"{', '.join(names)} ~ Normal(0, 1); y ~ Normal({' + '.join(names)}, 1)")
    assert len(model.free_RVs) == len(names)
    assert {"lambda_2", "mu"} <= set(model.named_vars)


@pytest.mark.engines
def test_users_text_never_reaches_the_source():
    column, grouping, label = 'x"); print("PLANTED', "g'''/{{ 7 }}\\", '"]; print("LABEL") #'
    table = {column: [1.0, 2.0], grouping: [label, "b"], "y": [0.5, 0.7]}
    text = f"# COMMENT\ny ~ Normal(a[`{grouping}`] * `{column}`, 1)\na[`{grouping}`] ~ Normal(0, 1)"
    source = hdsl.parse(text).compile("pymc", table)
    nodes = list(ast.walk(ast.parse(source).body[-1]))
    assert all(n.value.isidentifier() for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str))
    assert all(isinstance(node.func, ast.Attribute) for node in nodes if isinstance(node, ast.Call))
    assert "LABEL" not in source and "COMMENT" not in source
    assert any(label in labels for labels in built(text, table).coords.values())


@pytest.mark.engines
def test_predictions_keep_their_truncation_and_extra_zeros():
    import pymc as pm

    text = "y ~ Normal(mu, 1); mu ~ Normal(0, 1); new d ~ Poisson(3, lower=2, upper=4, zero_inflated=0.2)"
    draws = pm.draw(built(text, predict=True)["d"], 1000, random_seed=1, mode="FAST_COMPILE")
    kept = stats.poisson.pmf([2, 3, 4], 3)
    np.testing.assert_allclose(np.bincount(draws) / 1000, [0.2, 0, *(0.8 * kept / kept.sum())], atol=0.05)


@pytest.mark.engines
def test_an_exported_folder_runs_without_hdsl(tmp_path):
    folder = tmp_path / "modèle (1)"
    text = "y ~ Normal(a[g], 1); a[g] ~ Normal(0, 1); twice[g] = 2 * a[g]; new d[g] ~ Normal(a[g], 1)"
    hdsl.parse(text).compile("pymc", TABLE, out=folder)
    (folder / "hdsl.py").write_text("raise ImportError")
    environment = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={tmp_path}"}
    done = subprocess.run([sys.executable, folder / "run.py"], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads((folder / "labels.json").read_text())["g"] == ["a", "b", "c"]
    fit, means = xr.load_datatree(folder / "posterior.nc"), np.array([1.6 / 3, 3.3 / 2, 2.1 / 2])
    np.testing.assert_allclose(fit["posterior"]["twice"].mean(("chain", "draw")), 2 * means, atol=0.12)
    np.testing.assert_allclose(fit["predictions"]["d"].mean(("chain", "draw")), means, atol=0.12)
