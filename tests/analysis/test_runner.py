import math
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.processes import is_running, soon

from hdsl import EngineError
from hdsl.api.runner import Jobs

TASKS = """
import os, pathlib
from hdsl.workers import Worker

def fragile(number):
    print("an engine's chatter", flush=True)
    return os._exit(9) if number == 1 else number

def endless(folder):
    engine = Worker("sleeping", "time")
    for pid in (os.getpid(), engine.pid):
        pathlib.Path(folder, f"{pid}.pid").touch()
    engine.call("sleep", 600)
"""


def script(folder, body):
    (folder / "tasks.py").write_text(TASKS)
    (folder / "script.py").write_text(f"import tasks\nfrom hdsl.api.runner import Jobs\n{body}\n")
    return [sys.executable, folder / "script.py"]


@pytest.mark.parametrize("where", [{}, {"workers": 2}, {"executor": ThreadPoolExecutor(2)}])
def test_results_keep_their_order_and_a_failure_loses_nothing_else(where):
    first, failed, last = Jobs(**where)(math.sqrt, [9, -1, 4])
    assert (first, last) == (3, 2) and isinstance(failed, EngineError) and "ValueError" in str(failed)


def test_a_script_needs_no_guard_and_survives_a_dead_worker(tmp_path):
    body = "print([getattr(r, 'exit_status', r) for r in Jobs(workers=2)(tasks.fragile, [5, 1, 6, 7])])"
    assert subprocess.run(script(tmp_path, body), capture_output=True, text=True).stdout == "[5, 1, 6, 7]\n"


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_script_leaves_no_worker_and_no_worker_of_a_worker(how, tmp_path):
    body = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    body += f"Jobs(workers=2)(tasks.endless, [{str(tmp_path)!r}] * 9)"
    with subprocess.Popen(script(tmp_path, body), stderr=subprocess.DEVNULL) as parent:
        soon(lambda: len(list(tmp_path.glob("*.pid"))) == 4)
        workers = [int(path.stem) for path in tmp_path.glob("*.pid")]
        assert all(map(is_running, workers))
        parent.send_signal(how)
    soon(lambda: not any(map(is_running, workers)))
