"""The one way to start a process, and the count of cores. Each engine's own file stops it and holds it to one core."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from support.processes import assert_cores_change_nothing, assert_stops_cleanly, is_running
from threadpoolctl import threadpool_info, threadpool_limits

import hdsl
from hdsl import threads
from hdsl.api.runner import Jobs
from hdsl.backends.native import BACKEND, groups
from hdsl.codegen import Settings
from hdsl.workers import Worker, results

ROOT = Path(__file__).parents[2]
STARTS = r"\b(subprocess|multiprocessing|ProcessPool\w*|loky|joblib|os\.(fork|system|popen|posix_spawn|spawn|exec))"
COUNTS = r"cpu_count\(|sched_getaffinity"
SERVED = """
import sys

class Odd(Exception):
    pass

class Counter:
    def __init__(self, total):
        self.total = total

    def add(self, count):
        print("an engine's chatter", flush=True)
        yield 0.5
        self.total += count
        return self.total, "hdsl" in sys.modules

    def fail(self):
        raise Odd("out of range")
"""


def crossed(line, rows, levels):
    rng = np.random.default_rng(0)
    table = {"g": rng.integers(levels, size=rows), "h": rng.integers(50, size=rows), "y": rng.poisson(2, rows)}
    return f"{line}; a[g] ~ Normal(0, s); b[h] ~ Normal(0, s); s ~ HalfNormal(1)", table


GIBBS, HAMILTONIAN = "y ~ Normal(a[g] + b[h], 1)", "y ~ Poisson(exp(a[g] + b[h]))"


@pytest.mark.parametrize(("pattern", "only"), [(STARTS, "hdsl/workers/__init__.py"), (COUNTS, "hdsl/threads.py")])
def test_one_file_starts_processes_and_one_counts_cores(pattern, only):
    sources = [*ROOT.glob("hdsl/**/*.py"), *ROOT.glob("backends/**/*.py")]
    assert [path for path in sources if re.search(pattern, path.read_text(encoding="utf-8"))] == [ROOT / only]


def test_a_worker_keeps_its_state_until_a_call_fails(tmp_path, capfd):
    (tmp_path / "served.py").write_text(SERVED)
    with closing(Worker("counting", tmp_path / "served.py")) as worker:
        worker.call("Counter", 5)
        assert worker.call("add", 1) == (6, False)
        worker.send("add", count=2)
        assert results([worker]) == [(8, False)]
        for name in ("fail", "add"):
            with pytest.raises(RuntimeError, match="out of range"):
                worker.call(name)
    assert not Path(f"/proc/{worker.pid}").exists()
    assert capfd.readouterr() == ("", "")


def test_a_failure_does_not_wait_for_the_other_workers():
    with closing(Worker("sleeping", "time")) as slow, closing(Worker("leaving", "os")) as leaving:
        slow.send("sleep", 3600)
        leaving.send("_exit", 3)
        with pytest.raises(hdsl.EngineError, match="the process for leaving ended with status 3"):
            results([slow, leaving])


def test_workers_of_workers_keep_to_their_share():
    assert Jobs(workers=threads.cores())(threads.shares, [4] * threads.cores()) == [[range(4)]] * threads.cores()
    with ThreadPoolExecutor(2) as executor:
        assert Jobs(executor=executor)(threads.shares, [4]) == [[range(4)]]


@pytest.mark.parametrize(
    ("listed", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, np.inf),
        ("0::/a/b", {"a/b/cpu.max": "800000 100000", "a/cpu.max": "300000 100000"}, 3),
        ("3:cpu,cpuacct:/host/x", {"cpu,cpuacct/cpu.cfs_quota_us": "5", "cpu,cpuacct/cpu.cfs_period_us": "10"}, 1),
        ("1:cpu:/\n0::/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, np.inf),
        (None, {}, np.inf),
    ],
)
def test_a_containers_quota(listed, files, expected, tmp_path):
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (texts | {"proc/self/cgroup": listed} if listed else {}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert threads._quota(tmp_path) == expected


def test_blas_gets_its_threads_back_when_the_last_fit_ends():
    def counts():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    first, second = threads.one_blas_thread(), threads.one_blas_thread()
    with threadpool_limits(2, "blas"):
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert counts() == {1}
        assert counts() == {2}


def test_blas_is_held_to_one_thread_by_whichever_thread_fits():
    def counts():
        return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]

    with threads.one_blas_thread():
        pass
    before, theirs = counts(), threads.one_blas_thread()
    with ThreadPoolExecutor(1) as other:
        other.submit(theirs.__enter__).result()
        assert set(counts()) == {1}
        with threads.one_blas_thread():
            other.submit(theirs.__exit__, None, None, None).result()
            assert set(counts()) == {1}
        assert counts() == before


@pytest.mark.parametrize("chains", [3, 10])
def test_groups_of_chains_keep_their_walkers_length(chains, monkeypatch):
    text, table = crossed(HAMILTONIAN, 1500, 80)
    program, drawn = hdsl.parse(text).bind(table).model.program, []
    monkeypatch.setattr(groups, "can_fork", lambda: False)
    for _ in range(2):
        with closing(BACKEND.start(program, Settings(chains, 1, warmup=10))) as sampler:
            drawn.append(sampler.draw(24))
        monkeypatch.undo()
        monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
        monkeypatch.setattr(os, "process_cpu_count", lambda: 8)
    alone, apart = drawn
    assert alone.values["a"].shape == (chains, 24, 80) and alone.divergent.shape == (chains, 24)
    assert 1 < alone.walker_length == apart.walker_length < 24
    assert np.array_equal(alone.values["a"], apart.values["a"])
    assert len(set(alone.values["s"][:, -1, 0])) == chains


@pytest.mark.engines
def test_native_draws_are_the_same_on_one_core_and_on_two():
    """The last is large enough for BLAS to split its sums between threads."""
    short = {"chains": 3, "draws": 20, "warmup": 20}
    small = "y ~ StudentT(4, m, s); m ~ Normal(0, 5); s ~ HalfNormal(2)", {"y": [1.2, 0.4, 3.3, 2.1]}, {}
    large = [crossed(GIBBS, 1500, 80), crossed(HAMILTONIAN, 1500, 80), crossed(HAMILTONIAN, 12_000, 12_000)]
    assert_cores_change_nothing(small, *((*fit, short) for fit in large))


@pytest.mark.engines
def test_a_stopped_native_fit_leaves_no_process():
    assert_stops_cleanly(*crossed(GIBBS, 1500, 80), during="sampling", processes=1, draws=4000)


def test_ctrl_c_while_a_worker_starts_leaves_no_process(monkeypatch):
    pids = []

    def interrupted(thread):
        pids.append(thread._target.__self__.pid)
        raise KeyboardInterrupt

    monkeypatch.setattr("threading.Thread.start", interrupted)
    with pytest.raises(KeyboardInterrupt):
        Worker("a test", "json")
    assert not is_running(pids[0])
