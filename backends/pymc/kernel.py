"""A model's compiled log density: found in this process or on disk, or else compiled by a worker."""

import hashlib
import pickle
import sys
import tempfile
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from importlib import import_module, metadata, resources
from pathlib import Path
from typing import Any

import numpy as np

from hdsl.arrays import Array, Floats, Ints
from hdsl.codegen.protocol import Progress
from hdsl.files import cached

from .emit import PACKAGE, Emitted
from .process import start

SOURCE = "kernel.py"
_CONFIGURING = threading.Lock()


@dataclass(frozen=True)
class Compiled:
    reads: Sequence[str]  # the data and dims that it takes, in order
    files: Mapping[str, bytes]  # the source of the log density and of nutpie's `expand`, and Numba's cache of them


def run_kernel(files: Mapping[str, bytes], graph: Any = None) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Run the source among its files. Returns what it defines, and the files with any that Numba has added."""
    config: Any = import_module("numba").config
    with tempfile.TemporaryDirectory(prefix="hdsl-pymc-") as name, _CONFIGURING:
        folder = Path(name)
        (folder / "__pycache__").mkdir()
        for path, content in files.items():
            (folder / path).write_bytes(content)
        usual, config.CACHE_DIR = config.CACHE_DIR, ""  # beside the source, whatever NUMBA_CACHE_DIR says
        try:
            exec(compile(files[SOURCE], folder / SOURCE, "exec"), defined := {"__name__": PACKAGE, "graph": graph})
        finally:
            config.CACHE_DIR = usual
        return defined, {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.*")}


class Kernel:
    """Machine code that is loaded into this process."""

    def __init__(self, compiled: Compiled) -> None:
        defined, _ = run_kernel(compiled.files)
        self.reads, self.log_density, self.expand = compiled.reads, defined["log_density"], defined["expand"]

    def table(self, emitted: Emitted, sizes: Iterable[int], centre: Floats, scale: Floats) -> Ints:
        """All that the code reads, as 8-byte words. It takes points on the scale of (x - centre) / scale."""
        known = {name: np.array(dim.size) for name, dim in emitted.dims.items()} | dict(emitted.data)
        parts = [
            _words(part) for part in (centre, scale, np.cumsum([0, *sizes]), *(known[name] for name in self.reads))
        ]
        starts = np.cumsum([len(parts) + 2, *map(len, parts)])
        return np.concatenate([starts[-1:], starts, *parts])


def _words(values: Array) -> Any:
    return np.ravel(values).astype(np.float64 if values.dtype.kind == "f" else np.int64).view(np.int64)


_KERNELS: dict[str, Kernel] = {}


def find_kernel(emitted: Emitted, progress: Progress) -> Kernel:
    ranks = [values.ndim for values in emitted.data.values()]
    key = hashlib.sha256(repr((_toolchain(), emitted.source, [*emitted.sampled.values()], ranks)).encode()).hexdigest()
    if key not in _KERNELS:
        _KERNELS[key] = Kernel(pickle.loads(cached(f"pymc/{key}.bin", lambda: _compile(emitted, progress))))
    return _KERNELS[key]


@cache
def _toolchain() -> tuple[str, ...]:
    """Everything but the model that decides the machine code."""
    binding = import_module("llvmlite.binding")

    versions = map(metadata.version, ("pymc", "pytensor", "numba", "llvmlite", "numpy", "scipy"))
    own = ("worker.py", "kernel.py", "templates/kernel.py.jinja")
    recipes = (resources.files(PACKAGE).joinpath(name).read_text(encoding="utf-8") for name in own)
    return sys.version, binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), *versions, *recipes


def _compile(emitted: Emitted, progress: Progress) -> bytes:
    progress("compiling the model", None)
    with ExitStack() as cleanup:
        # The sampler needs nutpie next, and this process would only be waiting.
        replies = start("compile_log_density", [[emitted]], cleanup, meanwhile=lambda: import_module("nutpie"))
    return pickle.dumps(replies.popitem()[1])
