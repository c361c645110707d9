"""What a worker serves for `sealing.try_apart`. It imports nothing of hdsl, so it starts quickly."""

import faulthandler
from pathlib import Path
from typing import Any

import h5py


def read_structure(path: Path, seconds: float) -> None:
    faulthandler.dump_traceback_later(seconds, exit=True)  # which works even while HDF5 holds the interpreter
    with h5py.File(path, "r") as file:
        _read("/", file)
        file.visititems(_read)


def _read(name: str, item: Any) -> None:
    dict(item.attrs)
    if isinstance(item, h5py.Dataset):
        _ = item.fillvalue, item.dtype.kind == "O" and item[()]
