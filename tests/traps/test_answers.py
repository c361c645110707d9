"""Small inputs with exact answers: right on native, or as the trap allows, and elsewhere never silently wrong."""

import json
import tomllib
from pathlib import Path

import pytest

TRAPS = tomllib.loads(Path(__file__).with_name("answers.toml").read_text(encoding="utf-8"))
QUICK_ELSEWHERE = ["prior_far_from_the_groups", "change_point_in_a_short_gap", "second_mode_among_group_effects"]


@pytest.mark.parametrize(
    ("name", "backend"),
    [
        *(
            pytest.param(name, None, marks=[pytest.mark.engines] * ("--backend" in trap.get("args", ())))
            for name, trap in TRAPS.items()
        ),
        *(pytest.param(name, b, marks=pytest.mark.engines) for name in QUICK_ELSEWHERE for b in ("jags", "stanli")),
    ],
)
def test_right_or_says_that_it_is_not(cli, tmp_path, monkeypatch, name, backend):
    trap = TRAPS[name]
    monkeypatch.chdir(tmp_path)
    Path("model.hm").write_text(trap["spec"])
    Path("data.csv").write_text(trap["data"])
    call = [*trap.get("args", ["run", "model.hm"]), *(["--backend", backend] if backend else [])]
    status, out, errors = cli(*call, "--data", "data.csv", "--format", "json", "--seed", 1)
    if status == 2:
        assert [word for word in trap.get("refuse") or trap["or_refuse"] if word not in errors] == []
    elif status == 3:
        assert backend or trap.get("or_doubt"), errors
    else:
        assert (status, "refuse" in trap, trap.get("or_doubt") == "only") == (0, False, False), errors
        result = json.loads(out)
        rows = result.get("summary") or result.get("answers") or result["models"]
        for statistic in ("median", "probability", "elpd"):
            for quantity, (value, tolerance) in trap.get(statistic, {}).items():
                assert rows[quantity][statistic] == pytest.approx(value, abs=tolerance)
