"""A digest of the whole file at the end of a saved fit, where netCDF readers do not look.

It is checked before the file is parsed, since damage to HDF5's own structures can crash or hang that library.
"""

import hashlib
import subprocess
import sys
from pathlib import Path

MARK = b"hdsl sha256 "
SIZE = len(MARK) + hashlib.sha256().digest_size
_CHUNK = 1 << 20
TRIAL_SECONDS, TRIAL_BYTES_A_SECOND = 5, 2_000_000  # about a hundred times what a sound file needs
_TRIAL = """
import faulthandler, sys
_, path, seconds, *sys.path[:] = sys.argv
import h5py
faulthandler.dump_traceback_later(float(seconds), exit=True)
def read(name, item):
    dict(item.attrs)
    if isinstance(item, h5py.Dataset):
        item.fillvalue, item.dtype.kind == "O" and item[()]
with h5py.File(path, "r") as file:
    read("/", file)
    file.visititems(read)
"""


def seal(content: bytes | memoryview) -> bytes:
    return MARK + hashlib.sha256(content).digest()


def is_sealed(path: Path) -> bool:
    """Whether the file ends in a seal. Raises ValueError if the seal is not that of the rest."""
    length, digest = path.stat().st_size - SIZE, hashlib.sha256()
    with path.open("rb") as file:
        file.seek(max(0, length))
        if not (found := file.read()).startswith(MARK):
            return False
        file.seek(0)
        for start in range(0, length, _CHUNK):
            digest.update(file.read(min(_CHUNK, length - start)))
    if found != MARK + digest.digest():
        raise ValueError("the digest differs")
    return True


def try_apart(path: Path) -> None:
    """Read the structure of a file with no seal in another process first. Raises if that fails, crashes or hangs."""
    seconds = TRIAL_SECONDS + path.stat().st_size / TRIAL_BYTES_A_SECOND
    command = [sys.executable, "-c", _TRIAL, str(path), str(seconds), *sys.path]
    subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True)
