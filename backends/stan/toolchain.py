"""Find CmdStan."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import platformdirs

from hdsl.errors import UsageError

OLDEST = (2, 37)  # that cmdstanpy accepts
SUPPORTED_SYSTEM = os.name == "posix"


def own_prefix() -> Path:
    """Where `hdsl install stan` puts CmdStan and its compiler."""
    return platformdirs.user_data_path("hdsl") / "cmdstan"


def own_folder() -> Path:
    return own_prefix() / "bin" / "cmdstan"


def finished_mark() -> Path:
    """Written last, so that an interrupted installation is never used."""
    return own_prefix() / "installed"


@dataclass(frozen=True)
class CmdStan:
    folder: Path
    version: tuple[int, ...]

    @classmethod
    def at(cls, folder: Path) -> CmdStan | None:
        """The installation in a folder, if there is one and it is recent enough."""
        with suppress(OSError):
            if found := re.search(
                rb"^CMDSTAN_VERSION := (\d+)\.(\d+)\.(\d+)", (folder / "makefile").read_bytes(), re.M
            ):
                version = tuple(map(int, found.groups()))
                return cls(folder.resolve(), version) if version >= OLDEST else None
        return None

    @property
    def name(self) -> str:
        return "cmdstan {}.{}".format(*self.version)

    def environment(self) -> dict[str, str]:
        environment = {"CMDSTAN": str(self.folder)}
        if self.folder == own_folder().resolve():
            tools = own_prefix() / "bin"
            environment["PATH"] = os.pathsep.join([str(tools), *os.get_exec_path()])
            environment["CXXFLAGS_TBB"] = "-I ../../include"  # make would split the whole path at any space
            for compiler in [*tools.glob("*-conda-*-c++"), *tools.glob("*-apple-*-clang++")]:
                environment["CXX"] = compiler.name
        return environment


def own_cmdstan() -> CmdStan | None:
    return CmdStan.at(own_folder()) if finished_mark().exists() else None


def find_cmdstan() -> CmdStan | None:
    """The one that CMDSTAN names, else hdsl's own, else the newest that cmdstanpy installed."""
    if not SUPPORTED_SYSTEM or find_spec("cmdstanpy") is None:
        return None
    if named := os.environ.get("CMDSTAN"):
        if found := CmdStan.at(Path(named)):
            return found
        cause = "CMDSTAN is {}, which does not hold CmdStan {}.{} or newer".format(named, *OLDEST)
        raise UsageError(cause, fix="correct or unset CMDSTAN")
    usual = filter(None, map(CmdStan.at, Path.home().glob(".cmdstan/cmdstan-*")))
    return own_cmdstan() or max(usual, key=lambda found: found.version, default=None)
