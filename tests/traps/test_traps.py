import json
import tomllib
from pathlib import Path

import pytest

TRAPS = tomllib.loads(Path(__file__).with_name("traps.toml").read_text(encoding="utf-8"))
SPECS = TRAPS.pop("specs")
SAMPLED = [name for name, trap in TRAPS.items() if "refuse" not in trap]


@pytest.fixture
def attempt(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(trap, backend="native", repair=("", "")):
        Path("model.hm").write_bytes(SPECS.get(trap["spec"], trap["spec"]).replace(*repair).encode())
        Path("data.csv").write_bytes(trap["data"].replace(*repair).encode())
        arguments = [argument.replace(*repair) for argument in trap.get("args", ["run", "model.hm"])]
        return cli(*arguments, "--data", "data.csv", "--format", "json", "--seed", 1, "--backend", backend)

    return run


@pytest.mark.parametrize(
    "backend", ["native", *(pytest.param(b, marks=pytest.mark.engines) for b in ("jags", "stanli"))]
)
@pytest.mark.parametrize("name", SAMPLED)
def test_the_right_value(attempt, name, backend):
    trap = TRAPS[name]
    status, out, errors = attempt(trap, backend)
    assert status == 0, errors
    result = json.loads(out)
    rows = result.get("summary") or {str(number): row for number, row in enumerate(result["predictions"], 1)}
    assert rows.keys() >= set(trap.get("names", []))
    for quantity, (value, tolerance) in trap.get("median", {}).items():
        assert rows[quantity]["median"] == pytest.approx(value, abs=tolerance)


@pytest.mark.parametrize("name", sorted(TRAPS.keys() - SAMPLED))
def test_a_refusal_names_the_cause_and_the_mended_input_runs(attempt, name):
    trap = TRAPS[name]
    status, out, errors = attempt(trap)
    assert (status, out) == (2, "")
    assert [word for word in trap["refuse"] if word not in errors] == []
    assert attempt(trap, repair=trap["repair"])[0] == 0
