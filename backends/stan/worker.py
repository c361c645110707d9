"""What a worker serves: calls of cmdstanpy.

cmdstanpy takes its compiler from `os.environ`, logs to the terminal, and cannot be told to stop its children.
In a worker, none of that touches the caller.
"""

import tempfile
from pathlib import Path
from typing import Any

import cmdstanpy


def build(source: str, precompile_headers: bool) -> bytes:
    path = Path("model.stan").absolute()
    path.write_text(source, encoding="utf-8")
    options = {"PRECOMPILED_HEADERS": "true"} if precompile_headers else {}
    return Path(cmdstanpy.compile_stan_file(path, cpp_options=options)).read_bytes()


def sample(executable: str, **options: Any) -> tuple[Any, Any, Any]:
    with tempfile.TemporaryDirectory() as output:
        fit = cmdstanpy.CmdStanModel(exe_file=executable).sample(output_dir=output, show_progress=False, **options)
        table, columns = fit.draws(inc_warmup=options["save_warmup"]).swapaxes(0, 1), fit.column_names
    first_value = sum(column.endswith("__") for column in columns)
    return table[..., first_value:], table[..., columns.index("divergent__")], table[..., columns.index("stepsize__")]
