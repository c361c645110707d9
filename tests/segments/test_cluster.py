"""A real Dask scheduler and workers, each a process of its own on the loopback address."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest

import hdsl
from hdsl.api.cluster import Cluster

pytestmark = pytest.mark.engines

SPEC = "y ~ Normal(a[g], 1); a[g] ~ Normal(0, s); s ~ HalfNormal(1)"
DATA = {"shop": np.repeat(np.arange(24), 6), "g": np.arange(144) % 3, "y": np.random.default_rng(0).normal(size=144)}


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextmanager
def started(folder, workers):
    """The address, the scheduler's process and the workers' processes."""
    with ExitStack() as stack:

        def start(program, *options):
            command = [sys.executable, "-m", f"distributed.cli.dask_{program}", "--host", "127.0.0.1", "--no-dashboard"]
            command += ["--dashboard-address", "127.0.0.1:0", "--scheduler-file", file, *options]
            process = stack.enter_context(subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process

        file = folder / "scheduler.json"
        scheduler = start("scheduler", "--port", "0")
        wait_until(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        options = ("--no-nanny", "--nthreads", "2", "--local-directory", folder)
        processes = [start("worker", *options) for _ in range(workers)]
        address = json.loads(file.read_text())["address"]
        with Cluster(address) as cluster:
            cluster.client.wait_for_workers(workers, timeout=120)
        yield address, scheduler, processes


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with started(tmp_path_factory.mktemp("dask"), 2) as found:
        yield found


@pytest.mark.parametrize(
    "command",
    [("run", "--by", "g"), ("loo", "--leave-out", "g"), ("calibrate", "--simulations", 6)],
    ids=lambda command: command[0],
)
def test_a_command_gives_the_same_answer_on_the_cluster(cli, shared, tmp_path, command):
    (tmp_path / "t.csv").write_text("g,y\n1,0.5\n1,1.5\n2,-1\n2,0\n3,2\n3,1\n")
    (tmp_path / "m.hm").write_text(f'data "t.csv"\n{SPEC}')
    arguments = (command[0], tmp_path / "m.hm", *command[1:], "--seed", 1, "--format", "json")
    with Cluster(shared[0]) as cluster:

        def tasks_done():
            return sum(cluster.client.run(lambda dask_worker: dask_worker.state.executed_count).values())

        before = tasks_done()
        remote = cli(*arguments, "--cluster", shared[0])
        assert tasks_done() >= before + 3
    assert json.loads(remote[1]) and remote[:2] == cli(*arguments, "--workers", 1)[:2]


def test_a_worker_killed_mid_run_loses_nothing(shared):
    model, (address, _, workers) = hdsl.parse(SPEC), shared
    with Cluster(address) as cluster:
        victims = []

        def kill_a_busy_worker(activity, share):
            if not victims:
                load = cluster.client.run(lambda dask_worker: (dask_worker.state.executing_count, os.getpid()))
                busy, pid = max(load.values())
                victims.extend(worker for worker in workers if busy and worker.pid == pid)
                for worker in victims:
                    worker.kill()

        found = model.fit_by("shop", DATA, seed=1, executor=cluster, progress=kill_a_busy_worker)
    assert victims[0].wait() != 0
    assert found.converged and found.table.equals(model.fit_by("shop", DATA, seed=1, workers=1).table)


def test_a_lost_scheduler_leaves_the_finished_segments(tmp_path):
    with started(tmp_path, 1) as (address, scheduler, _), Cluster(address, timeout=2) as cluster:
        found = hdsl.parse(SPEC).fit_by("shop", DATA, seed=1, executor=cluster, progress=lambda *_: scheduler.kill())
    assert {segment.status for segment in found.segments.values()} == {"converged", "failed"}
    assert found.report().count("error:") == found.report().count("the Dask scheduler was lost") == 1


def test_an_unreachable_cluster_is_a_usage_error():
    with socket.socket() as closed:  # bound but not listening, so nothing else can take the port
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(hdsl.UsageError, match="cannot reach a Dask scheduler"):
            Cluster(f"tcp://127.0.0.1:{closed.getsockname()[1]}", timeout=0.5)


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(hdsl.UsageError, match=r"\[dask\]"):
        Cluster("")
