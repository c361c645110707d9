"""A script that serves calls of cmdstanpy: pickled requests on standard input, and replies on standard output.

cmdstanpy takes its compiler from `os.environ`, logs to the terminal, and cannot be told to stop its children.
In a process group of its own, none of that touches the caller.
"""

import os
import pickle
import queue
import signal
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any


def build(source: str, precompile_headers: bool) -> bytes:
    import cmdstanpy

    path = Path("model.stan").absolute()
    path.write_text(source, encoding="utf-8")
    options = {"PRECOMPILED_HEADERS": "true"} if precompile_headers else {}
    return Path(cmdstanpy.compile_stan_file(path, cpp_options=options)).read_bytes()


def sample(executable: str, **options: Any) -> tuple[Any, Any, Any]:
    import cmdstanpy

    with tempfile.TemporaryDirectory() as output:
        fit = cmdstanpy.CmdStanModel(exe_file=executable).sample(output_dir=output, show_progress=False, **options)
        table, columns = fit.draws(inc_warmup=options["save_warmup"]).swapaxes(0, 1), fit.column_names
    first_value = sum(column.endswith("__") for column in columns)
    return table[..., first_value:], table[..., columns.index("divergent__")], table[..., columns.index("stepsize__")]


def _listen(requests: queue.SimpleQueue[Any]) -> None:
    """The input ends when the caller does, however it ends. Then so do this process and its children."""
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        os.killpg(0, signal.SIGKILL)


def main() -> None:
    replies, sys.stdout = sys.stdout.buffer, sys.stderr
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    while True:
        verb, arguments = requests.get()
        reply: tuple[Any, str | None]
        try:
            reply = (build(**arguments) if verb == "build" else sample(**arguments)), None
        except Exception as error:
            reply = None, str(error)
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    main()
