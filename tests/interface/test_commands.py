import csv
import io
import json
import os
import signal
import subprocess
import sys
import time

import pytest
from support.posteriors import SPECS

import hdsl

HOSPITALS = SPECS / "hospitals.hm"


def test_run_prints_the_readback_the_summary_and_the_verdict(cli):
    status, out, errors = cli("run", HOSPITALS, "--seed", 1, "--interval", 0.8)
    assert (status, errors) == (0, "")
    for words in ("13 rows read", "collapsed p", "seed 1", "10%", "p[Harlem Hospital Center]", "Converged"):
        assert words in out


def test_json_withholds_a_mean_that_does_not_exist(cli):
    result = json.loads(cli("run", HOSPITALS, "--seed", 1, "--format", "json")[1])
    assert (result["backend"], result["converged"]) == ("native", True)
    assert result["summary"]["eta"]["mean"] is None
    assert result["summary"]["mu"]["mean"] == pytest.approx(0.0712, abs=0.001)
    assert min(min(row["ess_bulk"], row["ess_tail"]) for row in result["summary"].values()) >= 1000


def test_an_unconverged_run_says_so_and_exits_3(cli):
    status, out, errors = cli("run", HOSPITALS, "--draws", 10, "--format", "json")
    assert (status, json.loads(out)["converged"]) == (3, False)
    assert "NOT TO BE TRUSTED" in errors


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "absent.hm"], "cannot read absent.hm"),
        (["run", HOSPITALS, "--backend", "stann"], "did you mean stan"),
        (["run", HOSPITALS, "--set", "mu=1"], "not a constant"),
        (["run", SPECS / "tennis.hm", "--set", "sigma=big"], "only be set to a number"),
        (["run", HOSPITALS, "--chains", 0], "chains cannot be 0"),
        (["run", HOSPITALS, "--interval", 90], "between 0 and 1"),
        (["run", HOSPITALS, "--draws", 10**7], "limit"),
        (["run", HOSPITALS, "--out", HOSPITALS], "will not be replaced"),
        (["run", SPECS / "two_tables.hm", "--data", SPECS / "data/hospitals.csv"], "which one"),
        (["compile", HOSPITALS], "--backend jags, stan or pymc"),
    ],
)
def test_a_wrong_call_exits_2_with_a_fix(cli, arguments, words):
    status, out, errors = cli(*arguments)
    assert (status, out) == (2, "")
    assert words in errors


def test_labels_stay_text_in_terminals_and_spreadsheets(cli, tmp_path):
    (spec := tmp_path / "é (1).hm").write_text('data "a b.csv"\ny ~ Normal(`=a`[g], 1); `=a`[g] ~ Normal(0, 1)')
    (tmp_path / "a b.csv").write_text("g,y\n\x1b[31mred,1\n[bold]x,2\n")
    out = cli("run", spec)[1]
    assert "\x1b" not in out
    assert "=a[[bold]x]" in out
    assert [row[0][:3] for row in csv.reader(io.StringIO(cli("run", spec, "--format", "csv")[1]))] == [
        "nam",
        "'=a",
        "'=a",
    ]


def test_check_gives_each_choice_with_its_reason(cli):
    out = cli("check", SPECS / "nested.hm")[1]
    assert "Hospital is nested in Borough" in out
    assert "put mu between centred and non-centred" in out
    assert "kept mu: it shapes" in out


def test_every_backend_is_installed(cli):
    rows = json.loads(cli("backends", "--format", "json")[1])["backends"]
    assert {row["backend"]: row["status"] for row in rows} == dict.fromkeys(
        ["native", "jags", "pymc", "stan", "stanli"], "ready"
    )


def test_a_plain_run_loads_no_heavy_library():
    script = "import sys; from hdsl.cli import main; main(sys.argv[1:]); print(*sys.modules, file=sys.stderr)"
    loaded = subprocess.run(
        [sys.executable, "-c", script, "run", HOSPITALS], capture_output=True, text=True
    ).stderr.split()
    assert "hdsl.api" in loaded
    assert not {"arviz", "xarray", "pandas", "scipy.stats", "matplotlib", "numba", "rich"} & set(loaded)


def test_an_interrupt_leaves_an_earlier_output_whole(tmp_path):
    (saved := tmp_path / "fit.nc").write_text("earlier")
    command = [sys.executable, "-m", "hdsl", "run", SPECS / "rasch.hm", "--warmup", "9000000", "--out", saved]
    terminal, screen = os.openpty()
    with subprocess.Popen(command, stderr=screen, env=os.environ | {"TERM": "xterm"}) as process:
        shown, deadline = b"", time.monotonic() + 120
        while b"warming up" not in shown and time.monotonic() < deadline:
            shown += os.read(terminal, 1000)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert saved.read_text() == "earlier"
    assert [path.name for path in tmp_path.iterdir()] == ["fit.nc"]


def test_any_locale_and_a_damaged_cache_are_no_failure(tmp_path):
    (tmp_path / "t.csv").write_text("Hospital,Cases,Deaths\n東京,40,3\nZürich,50,2\n", encoding="utf-8")
    (tmp_path / "grammar").write_bytes(b"damaged")
    settings = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "HDSL_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "hdsl", "run", HOSPITALS, "--data", tmp_path / "t.csv", "--seed", "1"]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, encoding="utf-8")
    assert (done.returncode, done.stderr) == (0, "")
    assert "p[東京]" in done.stdout


def test_an_answer_that_rounding_decides_is_doubted_though_the_fit_is_not(cli, tmp_path):
    fit = hdsl.parse("y ~ Normal(a[g], 1); a[g] ~ Normal(0, 1000)").fit({"g": ["p", "q"], "y": [-900, -900]}, seed=1)
    fit.save(saved := tmp_path / "fit.nc")
    for command, question in (("ask", 'P(2 * exp(a["p"]) > exp(a["q"]) + exp(a["q"]))'), ("rank", "exp(a) + exp(a)")):
        status, out, err = cli(command, saved, question, "--format", "json")
        assert status == 3 and "rounding decides" in err and json.loads(out)["doubts"]
        assert fit.converged and not getattr(fit, command)(question).attrs["trusted"]
    assert cli("plot", saved, "ranks", "exp(a) + exp(a)", "--out", tmp_path / "ranks.svg")[0] == 3
    assert "NOT TO BE TRUSTED" in (tmp_path / "ranks.svg").read_text(encoding="utf-8")
