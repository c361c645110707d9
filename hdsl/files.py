"""Where hdsl keeps things on disk, and how it writes a file without ever leaving half of one."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from hdsl.errors import UsageError


def cache_folder() -> Path:
    """The folder for things that can be made again. It may not exist, and may be read-only."""
    return Path(os.environ.get("HDSL_CACHE_DIR") or platformdirs.user_cache_dir("hdsl")).absolute()


@contextmanager
def written_whole(path: str | os.PathLike[str], *, make_folder: bool = False) -> Iterator[Path]:
    """Yield a scratch path to write to. It replaces `path` only if the block ends well."""
    target = Path(path).resolve()
    try:
        if make_folder:
            target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".hdsl-", dir=target.parent) as scratch:
            draft = Path(scratch, target.name)
            yield draft
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
            draft.replace(target)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise UsageError(f"cannot write {path}: {reason}", fix="choose a writable folder that has room") from error
