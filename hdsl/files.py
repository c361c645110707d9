"""Where hdsl keeps things on disk, and how it writes a file without losing another or leaving half of one."""

import hashlib
import os
import shutil
import stat
import tempfile
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import permutations
from pathlib import Path

import platformdirs

from hdsl.errors import UsageError

type AnyPath = str | os.PathLike[str]


def cache_folder() -> Path:
    """The folder for things that can be made again. It may not exist, and may be read-only."""
    return Path(os.environ.get("HDSL_CACHE_DIR") or platformdirs.user_cache_dir("hdsl")).absolute()


def cached(name: str, make: Callable[[], bytes]) -> bytes:
    """A file of the cache, if it matches the digest that leads it. Otherwise it is made, and kept for next time."""
    path, length = cache_folder() / name, hashlib.sha256().digest_size
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[length:]).digest() == stored[:length]:
            return stored[length:]
    content = make()
    with suppress(OSError, UsageError):  # a cache that cannot be written only costs time
        write_files({path: hashlib.sha256(content).digest() + content}, make_folder=True)
    return content


def check_folder(path: AnyPath) -> None:
    if not Path(path).resolve().parent.is_dir():
        raise UsageError(f"cannot write {path}: there is no such folder", fix="create it first")


def refusal_to_replace(path: AnyPath, reason: str) -> UsageError:
    return UsageError(f"{path} {reason}, so it will not be replaced", fix="choose another name")


def check_outputs(outputs: Sequence[AnyPath], inputs: Iterable[AnyPath | int] = ()) -> None:
    """Refuse an output that is an input, which may be an open descriptor, or is another output, however spelled."""
    read = {_identity(source) for source in inputs} - {None}
    for output in outputs:
        if _identity(target := Path(output).resolve()) in read:
            raise refusal_to_replace(output, "is one of the inputs")
        if target.exists() and not target.is_file():
            raise refusal_to_replace(output, "is a folder" if target.is_dir() else "is not an ordinary file")
    for one, other in permutations(outputs, 2):
        if _folded(one).is_relative_to(_folded(other)) or (_identity(one) or 0) == _identity(other):
            raise UsageError(f"{other} and {one} would be written over each other", fix="give each a name of its own")


def _identity(file: AnyPath | int) -> tuple[int, int] | None:
    try:
        found = os.stat(file)  # noqa: PTH116, since it may be a descriptor
    except OSError, ValueError:
        return None
    return found.st_dev, found.st_ino


def _folded(path: AnyPath) -> Path:
    """As a file system that ignores case would see it. A file that does not exist yet cannot be asked."""
    return Path(unicodedata.normalize("NFC", str(Path(path).resolve())).casefold())


def write_files(contents: Mapping[Path, str | bytes], *, make_folder: bool = False) -> None:
    """None is replaced until all are written."""
    with ExitStack() as drafts:
        for path, content in contents.items():
            draft = drafts.enter_context(written_whole(path, make_folder=make_folder))
            draft.write_bytes(content.encode() if isinstance(content, str) else content)


def write_new(path: AnyPath, text: str) -> None:
    """Take the name first, so that a file that has appeared meanwhile is not replaced."""
    try:
        Path(path).touch(exist_ok=False)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}", fix="choose another name or folder") from error
    try:
        write_files({Path(path): text})
    except BaseException:
        Path(path).unlink()
        raise


@contextmanager
def written_whole(path: AnyPath, *, make_folder: bool = False) -> Iterator[Path]:
    """Yield a scratch path to write to. It replaces `path` only if the block ends well."""
    check_outputs([path])
    target = Path(path).resolve()
    try:
        if make_folder:
            target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".hdsl-", dir=target.parent) as scratch:
            draft = Path(scratch, target.name)
            yield draft
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
            with suppress(FileNotFoundError):
                _copy_permissions(target, draft)
            draft.replace(target)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise UsageError(f"cannot write {path}: {reason}", fix="choose a writable folder that has room") from error


def _copy_permissions(old: Path, new: Path) -> None:
    before = old.stat()
    for owners in ((-1, before.st_gid), (before.st_uid, -1)) if hasattr(os, "chown") else ():
        with suppress(OSError):
            os.chown(new, *owners)
    with suppress(PermissionError):  # some file systems have no permissions to set
        shutil.copystat(old, new)  # with any access list
        os.utime(new)
        if new.stat().st_gid != before.st_gid:  # another group must not gain what this one was allowed
            new.chmod(stat.S_IMODE(before.st_mode) & ~stat.S_IRWXG)
