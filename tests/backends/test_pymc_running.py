"""Compiled PyMC models: their draws, their cache and their processes. Tests share compiles where they can."""

import ctypes
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from support.processes import assert_cores_change_nothing, assert_stops_cleanly

import hdsl
from hdsl.backends.pymc import BACKEND, kernel
from hdsl.backends.pymc.emit import emit
from hdsl.codegen import Settings
from hdsl.errors import EngineError
from hdsl.passes import rewrite

pytestmark = pytest.mark.engines
MEANS = "s = 1; centre = 0; y ~ Normal(a[g], s); a[g] ~ Normal(centre, 2)"
TABLE = {"g": ["a", "a", "b", "c"], "y": [1.2, 0.4, 3.3, 2.1]}
DISCRETE = "k ~ Binomial(N, p); N ~ Poisson(9); p ~ Beta(4, 3)", {"k": [5]}
AS_WRITTEN = {"backend": "pymc", "rewrite": False}


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pymc") / "caché, (a b)"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HDSL_CACHE_DIR", str(folder))
        patch.setenv("NUMBA_CACHE_DIR", str(folder / "the user's own"))
        patch.setattr(kernel, "_KERNELS", {})
        yield folder / "pymc"


@pytest.fixture
def workers(monkeypatch):
    """The processes that a test starts."""
    started, popen = [], subprocess.Popen

    def recorded(command, *args, **options):
        child = popen(command, *args, **options)
        started.extend([child] if "hdsl.backends.pymc.worker" in command else [])
        return child

    monkeypatch.setattr(subprocess, "Popen", recorded)
    return started


def program_of(text=MEANS, table=TABLE, **constants):
    return hdsl.parse(text).bind(table, set=constants).model.program


def draws_of(program, *counts, seed=1, **settings):
    with closing(BACKEND.start(program, Settings(4, seed, **settings))) as sampler:
        return [sampler.draw(count).values for count in counts]


def test_draws_match_the_closed_form_and_nothing_is_printed(capfd):
    reports = []
    (values,) = draws_of(program_of(), 1000, progress=lambda activity, share: reports.append(activity))
    precision = np.array([2, 1, 1]) + 1 / 4
    np.testing.assert_allclose(values["a"].mean(axis=(0, 1)), [1.6, 3.3, 2.1] / precision, atol=0.07)
    np.testing.assert_allclose(values["a"].std(axis=(0, 1)), precision**-0.5, rtol=0.07)
    assert reports
    assert capfd.readouterr() == ("", "")


def test_draws_depend_on_the_seed_alone():
    short, longer, restarted = (values["a"] for values in draws_of(program_of(), 10, 200, 1000))
    assert np.array_equal(short, longer[:, :10]) and np.array_equal(longer, restarted[:, :200])
    assert np.array_equal(draws_of(program_of(), 200)[0]["a"], longer)
    assert not np.array_equal(draws_of(program_of(), 200, seed=2)[0]["a"], longer)
    assert len(set(longer[:, -1, 0])) == 4


def test_other_sizes_and_scales_need_no_compile(workers, monkeypatch):
    draws_of(program_of(), 10)
    workers.clear()
    monkeypatch.setattr(kernel, "_KERNELS", {})  # as in a new process
    table = {"g": list("uvwxyzu"), "y": 1e9 + np.arange(7.0)}
    (values,) = draws_of(program_of(table=table, s=0.01, centre=1e9), 500)
    np.testing.assert_allclose(values["a"].mean(axis=(0, 1)) - 1e9, [3, 1, 2, 3, 4, 5], atol=2e-3)
    assert not workers


def test_a_damaged_cache_is_made_again(cache, workers, monkeypatch):
    (before,) = draws_of(program_of(), 50)
    for path in cache.rglob("*"):
        if path.is_file():
            path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    monkeypatch.setattr(kernel, "_KERNELS", {})
    assert np.array_equal(draws_of(program_of(), 50)[0]["a"], before["a"])
    assert workers and all(worker.poll() is not None for worker in workers)


def test_a_cache_that_cannot_be_written_is_no_failure(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("HDSL_CACHE_DIR", str(tmp_path / "file"))
    (values,) = draws_of(program_of("y ~ Normal(m, 1); m ~ Flat()"), 500)
    assert values["m"].mean() == pytest.approx(1.75, abs=0.08)


def test_the_compiled_gradient_survives_a_coefficient_that_cancels():
    """With a balanced design, the collapsed model divides rounding noise by a weight that is sometimes exactly 0."""
    rng = np.random.default_rng(0)
    table = {"g": np.repeat(list("abcde"), 4), "x": np.tile(np.arange(4.0), 5), "y": rng.normal(size=20)}
    text = """y ~ Normal(a[g] + b[g] * x, s); a[g], b[g] ~ MvNormal([ma, mb], sd=[ta, tb], corr=R)
        R ~ LKJ(2); ma, mb ~ Normal(0, 5); s, ta, tb ~ HalfNormal(1)"""
    program = rewrite(program_of(text, table), BACKEND.capabilities).program
    with closing(BACKEND.start(program, Settings(1, 1))) as sampler:
        function = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_uint64, *[ctypes.c_void_p] * 4)(
            sampler.kernel.log_density.address
        )
        points, scale = rng.normal(size=(200, program.size)), sampler.rough.scale
        slopes, values = np.empty_like(points), np.empty((len(points), 1))
        for arrays in zip(points, slopes, values, strict=True):
            assert function(program.size, *(array.ctypes.data for array in (*arrays, sampler.table))) == 0
        expected, expected_slopes = sampler.density.with_gradient(sampler.rough.centre + scale * points)
    np.testing.assert_allclose(values[:, 0], expected, atol=1e-5)
    np.testing.assert_allclose(slopes, expected_slopes * scale, atol=1e-5)


def test_a_discrete_unknown_matches_enumeration(workers):
    (values,) = draws_of(program_of(*DISCRETE), 1000, warmup=300)
    sizes = np.arange(5, 60)
    chances = stats.poisson.pmf(sizes, 9) * stats.betabinom.pmf(5, sizes, 4, 3)
    chances /= chances.sum()
    assert values["N"].mean() == pytest.approx(chances @ sizes, abs=0.4)
    assert values["p"].mean() == pytest.approx(chances @ (9 / (7 + sizes)), abs=0.025)
    assert all(worker.poll() is not None for worker in workers)


def test_a_chain_that_cannot_start_is_an_engine_error():
    with closing(BACKEND.start(program_of(), Settings(2, 1))) as sampler:
        sampler.starts[1] = np.nan
        with pytest.raises(EngineError, match="nutpie failed while sampling a: "):
            sampler.draw(10)


def test_a_failure_in_pymc_is_an_engine_error(tmp_path, monkeypatch):
    monkeypatch.setenv("HDSL_CACHE_DIR", str(tmp_path))
    with pytest.raises(EngineError, match="PyMC failed: KeyError"):
        kernel.find_kernel(replace(emit(program_of()), data={}), lambda activity, share: None)


def test_draws_are_the_same_on_one_core_and_on_two():
    options = AS_WRITTEN | {"chains": 3, "draws": 50, "warmup": 50}
    assert_cores_change_nothing((MEANS, TABLE, options), (*DISCRETE, options))


@pytest.mark.parametrize(
    ("fit", "stage", "processes"),
    [
        (("y ~ Laplace(m, 1); m ~ Flat()", TABLE), "compiling", 1),
        (DISCRETE, "compiling", 2),
        ((MEANS, TABLE), "warming up", 0),
    ],
)
def test_a_stopped_run_leaves_no_process(fit, stage, processes):
    assert_stops_cleanly(*fit, during=stage, processes=processes, warmup=10**6, **AS_WRITTEN)


def test_importing_the_backend_imports_no_engine():
    code = "import sys, hdsl.backends.pymc; sys.exit(bool({'pymc', 'pytensor', 'nutpie', 'numba'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_step_longer_than_a_short_path_still_moves(monkeypatch):
    for name, value in {"MANY": 0, "SHORT_PATH": 0.01, "LAGGING": 2}.items():
        monkeypatch.setattr(f"hdsl.backends.pymc.nuts.{name}", value)
    model = hdsl.parse("y ~ Normal(m, 1); m ~ Normal(0, 1)")
    draws = model.fit({"y": [1.0]}, backend="pymc", rewrite=False, seed=1, draws=1000)["m"]
    assert draws.std("draw").values == pytest.approx([0.5**0.5] * 4, rel=0.2)
