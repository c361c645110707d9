"""Input whose size is not known until it is read: pipes, devices, compressed files and archives."""

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import PurePosixPath
from typing import IO

from hdsl.errors import DataError, HdslError, some_of

MOST_BYTES = 1_000_000_000
ZIP = b"PK\x03\x04"
_STEP = 1 << 24
# Imported when needed, since Python can be built without some of them.
_COMPRESSED = {
    rb"\x1f\x8b": "gzip",
    rb"BZh\d1AY&SY": "bz2",
    rb"\xfd7zXZ": "lzma",
    rb"\x28\xb5\x2f\xfd": "compression.zstd",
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
        for signature, module in _COMPRESSED.items():
            if re.match(signature, start):
                return read_limited(import_module(module).open(file), name)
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
    except HdslError:
        raise
    except Exception as error:  # the decompressors' errors have no other base in common
        fix = "if it was cut short, copy or save it again; if it has a password, unpack it first"
        raise DataError(f"cannot unpack this archive or workbook: {error}", name, fix) from error


def _only_member(archive: zipfile.ZipFile, name: str) -> str:
    # macOS adds hidden files to every zip that it makes.
    files = [path for path in archive.namelist() if not path.endswith("/") and PurePosixPath(path).name[:1] != "."]
    if len(files) != 1:
        cause = f"this zip holds {len(files)} files, not one: {some_of(files, 5)}"
        raise DataError(cause, name, "unpack it, and give the path of the table")
    return files[0]


def _too_large(name: str) -> DataError:
    cause = f"this holds more than {MOST_BYTES / 1e9:g} GB, the limit for a stream, an archive or a workbook"
    return DataError(cause, name, "save the table as a plain CSV or Parquet file, which has no limit")
