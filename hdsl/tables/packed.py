"""Input whose size is not known until it is read: pipes, devices, compressed files and archives."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import IO, Any

from hdsl.errors import DataError

MOST_BYTES = 1_000_000_000
ZIP = b"PK\x03\x04"
_STEP = 1 << 24
_COMPRESSED: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd": zstd.open,
}
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}


def read_limited(stream: IO[bytes], name: str) -> io.BytesIO:
    whole = io.BytesIO()
    while piece := stream.read(_STEP):
        if whole.tell() + len(piece) > MOST_BYTES:
            raise _too_large(name)
        whole.write(piece)
    whole.seek(0)
    return whole


def start_of(file: IO[bytes]) -> bytes:
    start = file.read(16)
    file.seek(0)
    return start


def unpacked(file: IO[bytes], name: str) -> IO[bytes]:
    """What a compressed file or a zip of one file holds; any other file as it is."""
    start = start_of(file)
    with damage_named(name):
        for signature, opened in _COMPRESSED.items():
            if re.match(signature, start):
                return read_limited(opened(file), name)
        if start.startswith(ZIP):
            archive = opened_zip(file, name)
            if _WORKBOOK_PARTS.isdisjoint(archive.namelist()):
                return read_limited(archive.open(_only_member(archive, name)), name)
    file.seek(0)
    return file


def opened_zip(file: IO[bytes], name: str) -> zipfile.ZipFile:
    """An archive within the limit. `zipfile` never unpacks more than a member declares."""
    archive = zipfile.ZipFile(file)
    if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
        raise _too_large(name)
    return archive


@contextmanager
def damage_named(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile) as error:
        fix = "if it was cut short, copy or save it again; if it has a password, unpack it first"
        raise DataError(f"cannot unpack this archive or workbook: {error}", name, fix) from error


def _only_member(archive: zipfile.ZipFile, name: str) -> str:
    # macOS adds hidden files to every zip that it makes.
    files = [path for path in archive.namelist() if not path.endswith("/") and PurePosixPath(path).name[:1] != "."]
    if len(files) != 1:
        cause = f"this zip holds {len(files)} files, not one: {', '.join(files[:5])}{', ...' * (len(files) > 5)}"
        raise DataError(cause, name, "unpack it, and give the path of the table")
    return files[0]


def _too_large(name: str) -> DataError:
    cause = f"this holds more than {MOST_BYTES / 1e9:g} GB, the limit for a stream, an archive or a workbook"
    return DataError(cause, name, "save the table as a plain CSV or Parquet file, which has no limit")
