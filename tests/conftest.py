import os
from pathlib import Path

import pytest
from hypothesis import settings

from hdsl.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """Shared by the workers of one run, and never the user's own."""
    base = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HDSL_CACHE_DIR", str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"))
        yield


@pytest.fixture
def cli(capsys):
    """Run a command in this process. Returns its exit status, output and errors."""

    def run(*arguments):
        status = main([os.fspath(part) if isinstance(part, Path) else str(part) for part in arguments])
        captured = capsys.readouterr()
        return status, captured.out, captured.err

    return run
