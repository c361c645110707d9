import pytest

from hdsl.tables import ReadOptions, read_table


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Read text or bytes as the file data.csv, for a spec that mentions a few more names than the columns."""
    monkeypatch.chdir(tmp_path)

    def read(content, wanted=("g", "y", "n", "a", "b", "mu"), name="data.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(name, wanted, ReadOptions(**options))

    return read
