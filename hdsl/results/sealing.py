"""A digest of the whole file at the end of a saved fit, where netCDF readers do not look.

It is checked before the file is parsed, since damage to HDF5's own structures can crash or hang that library.
"""

import hashlib
from contextlib import closing
from pathlib import Path

from hdsl.workers import Worker

MARK = b"hdsl sha256 "
SIZE = len(MARK) + hashlib.sha256().digest_size
_CHUNK = 1 << 20
TRIAL_SECONDS, TRIAL_BYTES_A_SECOND = 5, 2_000_000  # about a hundred times what a sound file needs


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
    with closing(Worker("reading a saved fit", Path(__file__).with_name("trial_read.py"))) as worker:
        worker.call("read_structure", path, seconds)
