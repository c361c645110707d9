"""The manual's table of printed figures: its last column is what hdsl gives."""

import re

import numpy as np
import pytest
from support.posteriors import ROOT, SPECS

import hdsl

ROWS = re.findall(
    r"^\| `(\w+)` \| `(.+)` \| (.+) \| .+ \| (.+) \|$", (ROOT / "docs/agreement.md").read_text(), re.MULTILINE
)


@pytest.mark.parametrize("name", ["hospitals", "movies"])
def test_our_column(name):
    fit = hdsl.load(SPECS / f"{name}.hm").fit(seed=1, ess=100_000)
    rows = [row[1:] for row in ROWS if row[0] == name]
    assert len(rows) >= 5
    for question, statistic, ours in rows:
        answer = fit.ask(question, interval=0.95).iloc[0]
        found = [answer["lower"], answer["upper"]] if statistic == "95% interval" else [answer[statistic]]
        assert found == pytest.approx(np.array(ours.split(" to "), dtype=float), rel=0.02), question
