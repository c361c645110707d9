"""The evaluator's compound steps, against the plain arithmetic that they stand for."""

import numpy as np
import pytest
from scipy import special

from hdsl.expr import Data, Dim, Index, Tape, Var, call, take, total


@pytest.mark.parametrize("spread", [0.1, 3, 12, 400])
def test_logits_that_add_up_effects_are_exact_at_any_size(spread):
    rng = np.random.default_rng(0)
    rows, persons, items = Dim("row", 1501), Dim("person", 90), Dim("item", 7)
    who, which, y = rng.integers(89, size=1501), np.sort(rng.integers(7, size=1501)), rng.integers(2, size=1501)
    ability = take(Var("a", persons), Index("who", who, rows, persons))
    x = Var("m") + ability - (take(Var("b", items), Index("which", which, rows, items)) - 0.5)
    values = {name: spread * rng.normal(size=(3, size)) for name, size in {"a": 90, "b": 7, "m": 1}.items()}
    logits = values["m"] + values["a"][:, who] - values["b"][:, which] + 0.5

    tape = Tape([total(Data("y", y, rows) * x - call("softplus", x), rows)])
    assert len(tape) == 1
    assert tape.width == rows.size
    assert tape(values)[0][:, 0] == pytest.approx(special.log_expit((2 * y - 1) * logits).sum(axis=1), rel=1e-12)

    rough = Tape([call("inv_logit", x)], single=True)
    (chances,) = rough({name: own.astype(np.float32) for name, own in values.items()})
    assert chances.dtype == np.float32
    assert chances == pytest.approx(special.expit(logits), abs=1e-4)
