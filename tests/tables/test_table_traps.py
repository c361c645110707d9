import json
import tomllib
from pathlib import Path

import pytest

TRAPS = tomllib.loads(Path(__file__).with_name("traps.toml").read_text(encoding="utf-8"))
SPECS = TRAPS.pop("specs")


@pytest.mark.parametrize("name", TRAPS)
def test_the_right_value_or_a_refusal_that_names_the_cause(cli, tmp_path, monkeypatch, name):
    trap = TRAPS[name]
    monkeypatch.chdir(tmp_path)

    def attempt(*repair):
        Path("model.hm").write_bytes(SPECS.get(trap["spec"], trap["spec"]).replace(*repair).encode())
        Path("data.csv").write_bytes(trap["data"].replace(*repair).encode())
        arguments = [argument.replace(*repair) for argument in trap.get("args", ["run", "model.hm"])]
        return cli(*arguments, "--data", "data.csv", "--format", "json", "--seed", 1)

    status, out, errors = attempt("", "")
    assert [word for word in trap.get("never", []) if word in errors] == []
    if words := trap.get("refuse", trap.get("or_refuse") if status else None):
        assert (status, [word for word in words if word not in errors]) == (2, [])
        assert "repair" not in trap or attempt(*trap["repair"])[0] == 0
        return
    assert status == 0, errors
    result = json.loads(out)
    rows = result.get("summary") or {str(number): row for number, row in enumerate(result["predictions"], 1)}
    for quantity, (value, tolerance) in trap["median"].items():
        assert rows[quantity]["median"] == pytest.approx(value, abs=tolerance)
