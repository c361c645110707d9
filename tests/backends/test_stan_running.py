"""Sampling through stanli and CmdStan: answers, seeds, caches, failures and interruptions."""

import asyncio
import os
import tempfile
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from support.processes import assert_cores_change_nothing, assert_stops_cleanly

import hdsl
from hdsl.backends.stan import STAN, STANLI, install, toolchain
from hdsl.backends.stan.driver import learnt_metric, metric_change
from hdsl.codegen import Settings
from hdsl.errors import EngineError, UsageError

pytestmark = pytest.mark.engines

# An uncentred regression on large values, with names that are macros in C.
SPEC = "y ~ Normal(EDOM + BUFSIZ * year, 0.01); EDOM ~ Normal(0, 1e10); BUFSIZ ~ Normal(0, 1e3)"
YEARS = np.arange(2000.0, 2012.0)
NOISE = 0.01 * np.random.default_rng(1).standard_normal(12)
TABLE = {"year": YEARS, "y": 1e9 + 0.5 * YEARS + NOISE}
BOTH = pytest.mark.parametrize("backend", [STAN, STANLI], ids=["stan", "stanli"])


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    """One cache for the module, so that CmdStan compiles as seldom as it can."""
    folder = tmp_path_factory.mktemp("stan") / "my cache (é)"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HDSL_CACHE_DIR", str(folder))
        yield folder


@pytest.fixture
def no_cmdstan(monkeypatch, tmp_path):
    monkeypatch.delenv("CMDSTAN", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))


def started(backend, table=TABLE, **settings):
    program = hdsl.parse(SPEC).bind(table).model.program
    return closing(backend.start(program, Settings(**{"chains": 4, "seed": 1} | settings)))


def slopes(backend, count=20, **settings):
    with started(backend, **{"chains": 2, "warmup": 20} | settings) as sampler:
        return sampler.draw(count).values["BUFSIZ"]


def activities(backend, **settings):
    seen = set()
    slopes(backend, progress=lambda activity, share: seen.add(activity), **settings)
    return seen


@BOTH
def test_a_badly_scaled_posterior_matches_its_closed_form_in_silence(backend, capfd):
    before = dict(os.environ)
    with started(backend) as sampler:
        first, more = sampler.draw(499), sampler.draw(500)
    sd = 0.01 / np.sqrt(np.sum((YEARS - YEARS.mean()) ** 2))
    z = (more.values["BUFSIZ"] - 0.5 - np.polyfit(YEARS, NOISE, 1)[0]) / sd
    assert z.shape == (4, 500, 1)
    assert (z.mean(), z.std()) == pytest.approx((0, 1), abs=0.12)
    assert not more.divergent.any()
    np.testing.assert_array_equal(first.values["EDOM"], more.values["EDOM"][:, :499])
    assert backend.engine().startswith("cmdstan 2." if backend is STAN else "stanli 0.")
    assert capfd.readouterr() == ("", "")
    assert dict(os.environ) == before


@BOTH
def test_draws_depend_on_the_seed_alone(backend):
    first = slopes(backend)
    np.testing.assert_array_equal(first, slopes(backend))
    assert not np.array_equal(first[0], first[1])
    assert not np.array_equal(first, slopes(backend, seed=2))


@pytest.mark.parametrize("settings", [{"warmup": 0}, {"warmup": 1}, {"warmup": 700}, {"chains": 1, "caution": 2}])
def test_unusual_settings(settings):
    assert np.isfinite(slopes(STANLI, count=1, **settings)).all()


def test_the_cache_serves_new_data_and_survives_damage(cache, tmp_path, monkeypatch):
    slopes(STAN)
    assert activities(STAN, table={"year": [1.0, 2.0], "y": [3.0, 5.0]}) == {"warming up", "sampling"}
    (stored,) = (cache / "stan").iterdir()
    intact = stored.read_bytes()
    stored.write_bytes(intact[:-100])
    (tmp_path / "odd (é)").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "odd (é)"))
    assert "compiling with CmdStan" in activities(STAN)
    assert "compiling with CmdStan" not in activities(STAN)


def test_a_cache_that_cannot_be_written_is_no_failure(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("HDSL_CACHE_DIR", str(tmp_path / "file"))
    assert np.isfinite(slopes(STAN)).all()


@BOTH
def test_a_failure_is_told_in_the_specs_names(backend):
    with started(backend) as sampler:
        sampler.runner.program = replace(sampler.stan, data={**sampler.stan.data, "v_year": [1.0]})
        with pytest.raises(EngineError, match=r"\byear\b") as raised:
            sampler.draw(10)
    assert "v_year" not in str(raised.value)


def test_draws_are_the_same_on_one_core_and_on_two():
    options = {"rewrite": False, "chains": 3, "draws": 20, "warmup": 20}
    assert_cores_change_nothing(*((SPEC, TABLE, options | {"backend": backend}) for backend in ("stan", "stanli")))


@pytest.mark.parametrize(
    ("backend", "stage", "processes"), [("stanli", "sampling", 0), ("stan", "sampling", 2), ("stan", "compiling", 2)]
)
def test_a_stopped_run_leaves_no_process(backend, stage, processes):
    spec = SPEC if stage == "sampling" else SPEC.replace("0.01", "0.02")
    table, options = {"year": range(9000), "y": range(9000)}, {"rewrite": False, "warmup": 0, "draws": 10**6}
    assert_stops_cleanly(spec, table, during=stage, processes=processes, backend=backend, **options)


def test_without_cmdstan_the_program_runs_through_stanli(no_cmdstan):
    assert STAN.engine() == STANLI.engine()
    with started(STAN) as sampler:
        assert "CmdStan is not installed" in sampler.draw(5).method


def fake_cmdstan(folder, version):
    folder.mkdir(parents=True)
    (folder / "makefile").write_text(f"CMDSTAN_VERSION := {version}\n")
    return folder


def test_where_cmdstan_is_looked_for(no_cmdstan, tmp_path, monkeypatch):
    fake_cmdstan(tmp_path / ".cmdstan/cmdstan-2.30.0", "2.30.0")
    fake_cmdstan(toolchain.own_folder(), "2.40.0")
    assert STAN.engine().startswith("stanli")  # one is too old, and the other unfinished
    fake_cmdstan(tmp_path / ".cmdstan/cmdstan-2.38.0", "2.38.0")
    assert STAN.engine() == "cmdstan 2.38"
    toolchain.finished_mark().touch()
    assert STAN.engine() == "cmdstan 2.40"
    assert "already installed" in hdsl.install("stan")
    monkeypatch.setenv("CMDSTAN", str(fake_cmdstan(tmp_path / "mine", "2.37.1")))
    assert STAN.engine() == "cmdstan 2.37"
    monkeypatch.setenv("CMDSTAN", str(tmp_path))
    with pytest.raises(UsageError, match="does not hold CmdStan"):
        STAN.engine()


def test_installing_inside_a_running_event_loop(no_cmdstan, monkeypatch):
    async def offline():
        await asyncio.sleep(0)
        raise EngineError("the download began")

    async def cell():
        hdsl.install("stan")

    monkeypatch.setattr(install, "_fetch", offline)
    with pytest.raises(EngineError, match="the download began"):
        asyncio.run(cell())


def test_an_interrupted_installation_is_never_used(no_cmdstan, monkeypatch):
    async def interrupted():
        fake_cmdstan(toolchain.own_folder(), "2.40.0")  # fails if the last attempt's files are still there
        raise KeyboardInterrupt

    monkeypatch.setattr(install, "_fetch", interrupted)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            hdsl.install("stan")
        assert STAN.engine().startswith("stanli")


def test_the_metric_learns_a_ridge_and_ignores_where_chains_sit():
    rng, truth = np.random.default_rng(0), np.array([[1e6, 0.9999], [0.9999, 1e-6]])
    draws = rng.standard_normal((4, 100, 2)) @ np.linalg.cholesky(truth).T + 1e4 * np.arange(4)[:, None, None]
    assert metric_change(truth, learnt_metric(draws, np.ones(2))) < 1.6
    assert (np.linalg.eigvalsh(learnt_metric(np.zeros((4, 100, 2)), np.ones(2))) > 0).all()
