"""No output replaces an input or another output, a failed write changes nothing, and damage is refused."""

import os
import resource
import signal
import stat
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import hdsl
from hdsl.results import sealing

SPEC = 'data "data.csv"\ny ~ Normal(a[g], 0.1); a[g] ~ Normal(0, 1000)\n'
CSV = "g,y\neast,1\neast,3\nwest,6.5\nwest,7.5\n"


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.hm").write_text(SPEC)
    Path("data.csv").write_text(CSV)
    Path("sub").mkdir()
    hdsl.load("model.hm").fit(seed=1).save("fit.nc")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_refused(cli, command, monkeypatch):
    before = contents()
    monkeypatch.setattr("hdsl.api.engines.run", lambda *_: pytest.fail("it sampled first"))
    status, _, err = cli(*command.split())
    assert status == 2 and contents() == before, err
    assert any(words in err for words in ("not be replaced", "never replace", "over each other")), err


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
@pytest.mark.parametrize(
    ("command", "source"),
    [
        ("run model.hm --out out.csv", "data.csv"),
        ("run model.hm --out out.nc", "data.csv"),
        ("run model.hm --out out.csv", "model.hm"),
        ("run model.hm --by g --out out.csv", "data.csv"),
        ("run fit.nc --out out.csv", "data.csv"),
        ("run fit.nc --out out.parquet", "fit.nc"),
        ("run fit.nc --out out.nc", "fit.nc"),
        ("graph model.hm --out out.dot", "model.hm"),
        ("plot model.hm density --out out.svg", "data.csv"),
        ("plot fit.nc density --out out.svg", "model.hm"),
        ("report fit.nc --out out.html", "data.csv"),
        ("simulate model.hm --truth out.csv", "data.csv"),
    ],
)
def test_an_input_is_not_replaced_through_a_link(cli, monkeypatch, link, command, source):
    link(Path(command.split()[-1]), source)
    assert_refused(cli, command, monkeypatch)


@pytest.mark.parametrize(
    "command",
    [
        "run fit.nc --out sub/../data.csv",
        "run model.hm --data data.csv=./data.csv --out data.csv",
        "simulate model.hm --out a.csv --truth sub/../a.csv",
        "simulate model.hm --out a.csv --truth A.csv",
    ],
)
def test_no_spelling_of_a_path_gets_through(cli, monkeypatch, command):
    assert_refused(cli, command, monkeypatch)


def test_a_fit_knows_its_table_after_both_have_moved(cli, monkeypatch):
    Path("fit.nc").rename("sub/fit.nc")
    Path("data.csv").rename("sub/renamed.csv").write_text(CSV + "west,8\n")
    assert_refused(cli, "run sub/fit.nc --out sub/renamed.csv", monkeypatch)


def test_an_exported_program_spares_a_table_of_the_same_name(cli, monkeypatch):
    assert cli("compile", "model.hm", "--backend", "stan", "--out", "made")[0] == 0
    last = max(path.name for path in Path("made").iterdir())
    Path("sub", last).write_text(CSV)
    assert_refused(cli, f"compile model.hm --backend stan --data sub/{last} --out sub", monkeypatch)


def test_python_calls_spare_the_inputs(monkeypatch):
    Path("table.nc").write_text(CSV)
    fit, before = hdsl.load("model.hm").fit("table.nc", seed=1), contents()
    with monkeypatch.context() as moved:
        moved.chdir("sub")
        for write, name in ((fit.save, "table.nc"), *((fit.report, n) for n in ("table.nc", "model.hm", "fit.nc"))):
            with pytest.raises(hdsl.UsageError, match="will not be replaced"):
                write(f"../{name}")
    assert contents() == before


def test_a_pipe_is_not_replaced(cli):
    os.mkfifo("out.csv")
    assert cli("run", "fit.nc", "--out", "out.csv")[0] == 2 and Path("out.csv").is_fifo()


@pytest.mark.parametrize(
    "command", ["run out.nc", "run out.csv", "run out.parquet", "plot density out.png", "plot density out.svg"]
)
def test_an_earlier_output_is_replaced_whole_or_not_at_all_and_stays_private(cli, command):
    verb, *words, name = command.split()
    arguments = (verb, "fit.nc", *words, "--out", name)
    assert cli(*arguments)[0] == 0
    Path(name).chmod(0o640)
    before = contents()
    with room_for(len(before[Path(name)]) // 2):
        status, _, err = cli(*arguments)
    assert status == 2 and err.count("error:") == 1 and f"cannot write {name}" in err
    assert contents() == before and not list(Path().glob(".hdsl*"))
    assert cli(*arguments)[0] == 0 and stat.S_IMODE(Path(name).stat().st_mode) == 0o640


@contextmanager
def room_for(size):
    """A write past this many bytes fails, as on a full disk."""
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def test_a_simulation_is_written_with_its_truth_or_not_at_all(cli):
    assert cli("simulate", "model.hm", "--out", "a.csv", "--truth", "absent/b.csv")[0] == 2
    assert not Path("a.csv").exists()


def test_a_change_to_any_byte_of_a_saved_fit_is_refused():
    whole, rng = Path("fit.nc").read_bytes(), np.random.default_rng(1)
    places = [0, whole.index(b"1000"), *rng.integers(len(whole), size=300), *range(-sealing.SIZE - 1, 0, 4), -1]
    variants = [whole[: -sealing.SIZE], whole[:-1], whole + b"\n"]
    for at in places:
        variants.append(bytearray(whole))
        variants[-1][at] ^= 1 << rng.integers(8)
    for variant in variants:
        Path("damaged.nc").write_bytes(variant)
        with pytest.raises(hdsl.UsageError, match="damaged"):
            hdsl.load_fit("damaged.nc")
