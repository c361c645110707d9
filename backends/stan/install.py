"""Install conda-forge's CmdStan and its compiler for this user."""

import asyncio
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from filelock import FileLock

from hdsl.codegen import require_packages
from hdsl.codegen.protocol import Progress
from hdsl.errors import EngineError, UsageError
from hdsl.files import written_whole

from .runner import StanFailure, Workshop
from .toolchain import OLDEST, SUPPORTED_SYSTEM, CmdStan, finished_mark, own_cmdstan, own_folder, own_prefix

TRIAL = "parameters { real x; } model { x ~ std_normal(); }"
MEANWHILE = "until then, --backend stan runs through stanli"


def install_cmdstan(progress: Progress) -> str:
    if not SUPPORTED_SYSTEM:
        raise UsageError("hdsl runs CmdStan only on Linux and macOS", fix="use --backend stanli")
    require_packages("stan", "cmdstanpy")
    prefix = own_prefix()
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(prefix.with_suffix(".lock")):
            if found := own_cmdstan():
                return f"{found.name} is already installed in {prefix}"
            # The packages record their own path, so they cannot be built elsewhere and moved in.
            shutil.rmtree(prefix, ignore_errors=True)
            progress("downloading CmdStan and its compiler", None)
            _fetch_on_own_thread()
            _escape_spaces()
            cmdstan = CmdStan.at(own_folder())
            assert cmdstan
            progress("precompiling Stan's headers", None)
            with closing(Workshop(cmdstan)) as workshop:
                workshop.worker.call("build", source=TRIAL, precompile_headers=True)
            finished_mark().touch()
    except OSError as error:
        raise UsageError(f"cannot install into {prefix}: {error}", fix="it must be writable, with 3 GB free") from error
    except StanFailure as error:
        ending = " ".join(str(error)[-600:].split())
        raise EngineError(f"CmdStan cannot compile here: {ending}", fix="use --backend stanli") from error
    return f"installed {cmdstan.name} in {prefix}"


def _escape_spaces() -> None:
    """The compiler's settings hold its own path, which the linker would split at any space."""
    path = os.fsencode(own_prefix())
    for specs in own_prefix().glob("lib/gcc/*/*/*specs"):
        with written_whole(specs) as draft:
            draft.write_bytes(specs.read_bytes().replace(path, path.replace(b" ", b"\\ ")))


def _fetch_on_own_thread() -> None:
    """The caller's thread may be running an event loop already, as a notebook's is."""
    with closing(asyncio.new_event_loop()) as loop, ThreadPoolExecutor(1) as thread:
        task = loop.create_task(_fetch())
        try:
            thread.submit(loop.run_until_complete, task).result()
        finally:
            loop.call_soon_threadsafe(task.cancel)  # or Ctrl-C would wait for the download


async def _fetch() -> None:
    try:
        import rattler
    except ImportError as error:
        raise UsageError(
            "installing CmdStan needs py-rattler", fix='pip install ".[stan]" in a clone of hdsl'
        ) from error
    try:
        wanted = "cmdstan >={}.{}".format(*OLDEST)
        records = await rattler.solve(["conda-forge"], [wanted], virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, own_prefix(), show_progress=False)
    except Exception as error:  # rattler's errors share no narrower base
        fix = f"check the network and the free space, and try again; {MEANWHILE}"
        raise EngineError(f"cannot fetch CmdStan from conda-forge: {error}", fix=fix) from error
