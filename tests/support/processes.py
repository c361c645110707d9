"""Fits in scripts of their own, which can be held to one core or stopped. The scripts have no `__main__` guard."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

PRELUDE = """
import hashlib, pickle, signal, sys
import hdsl
signal.signal(signal.SIGINT, signal.default_int_handler)
with open(sys.argv[1], "rb") as file:
    fits = pickle.load(file)
"""
DIGESTS = """
print(hdsl.threads.cores())
for text, table, options in fits:
    draws = hdsl.parse(text).fit(table, seed=1, **options).to_arviz()["posterior"].data_vars.values()
    print(hashlib.sha256(b"".join(values.to_numpy().tobytes() for values in draws)).hexdigest())
"""
ENDLESS = """
((text, table, options),) = fits
while sys.stdin.readline():
    try:
        hdsl.parse(text).fit(table, seed=1, progress=lambda activity, share: print(activity, flush=True), **options)
    except (KeyboardInterrupt, hdsl.EngineError) as error:
        print("stopped:", type(error).__name__, *str(error).split(), flush=True)
"""
LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "PYTHON_CPU_COUNT")


@contextmanager
def _script(body, fits, *before):
    """The running script, and a function that lists the processes that it has started, however far down."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "fits").write_bytes(pickle.dumps(fits))
        Path(folder, "script.py").write_text(PRELUDE + body)
        environment = {key: value for key, value in os.environ.items() if key not in LIMITS}
        environment |= {"TMPDIR": folder, "STARTED_IN": folder}
        command = [*before, sys.executable, f"{folder}/script.py", f"{folder}/fits"]

        def offspring():
            found = []
            for path in Path("/proc").glob("[0-9]*/environ"):
                with suppress(OSError):
                    found += [int(path.parent.name)] * (f"STARTED_IN={folder}\0".encode() in path.read_bytes())
            return sorted(set(found) - {script.pid})

        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=environment, start_new_session=True, **pipes) as script:
            try:
                yield script, offspring
            finally:
                script.kill()


def assert_cores_change_nothing(*fits):
    """Each fit is a spec, a table and options."""
    printed, usable = [], sorted(os.sched_getaffinity(0))
    for count in (2, 1):
        with _script(DIGESTS, fits, "taskset", "-c", ",".join(map(str, usable[:count]))) as (script, _):
            cores, *digests = script.stdout.read().split()
        assert (int(cores), len(digests)) == (count, len(fits))
        printed.append(digests)
    assert printed[0] == printed[1]


def is_running(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


def soon(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def assert_stops_cleanly(text, table, *, during, processes, **options):
    """Stop a long fit by Ctrl-C, by killing a worker and by killing the script, once it has this many processes."""
    with _script(ENDLESS, [(text, table, options)]) as (script, offspring):

        def begin():
            print(file=script.stdin, flush=True)
            assert next(line for line in script.stdout if line.startswith((during, "stopped"))).startswith(during)
            soon(lambda: len(offspring()) >= processes)

        def outcome():
            told = next(line for line in script.stdout if line.startswith("stopped"))
            soon(lambda: not offspring())
            return told

        begin()
        os.killpg(script.pid, signal.SIGINT)  # as a terminal does
        assert "KeyboardInterrupt" in outcome()
        if processes:
            begin()
            os.kill(next(pid for pid in offspring() if _leads(pid)), signal.SIGKILL)
            assert "was killed" in (told := outcome()) and "EngineError" in told and "memory" in told
            begin()
            script.kill()
            soon(lambda: not offspring())


def _leads(pid):
    with suppress(ProcessLookupError):
        return os.getsid(pid) == pid
