"""Counts that arithmetic has rounded, and ordinal scales with a code among their points."""

import pytest

import hdsl
from hdsl.expr import evaluate

RATING = "r ~ OrderedLogistic(0, cuts); cuts ~ Normal(0, 5)"


def test_a_count_made_from_a_share_is_whole():
    text = "k = share * n; k ~ Binomial(eligible * n, p, upper=eligible * n); p ~ Beta(1, 1)"
    table = {"share": [0.29, 0.07], "eligible": [0.57, 0.07], "n": [100, 100]}
    (rows,) = hdsl.parse(text).bind(table).model.program.observations
    assert [evaluate(part).tolist() for part in (rows.value, rows.law.args[0], rows.law.upper)] == [
        [29, 7],
        [57, 7],
        [57, 7],
    ]


@pytest.mark.parametrize(("share", "n", "shown"), [(0.29, 50, "14.5"), (0.333, 3, "0.999"), (0.5, 2e10 + 1, "0.5")])
def test_a_count_that_rounding_does_not_explain_is_refused(share, n, shown):
    with pytest.raises(hdsl.DataError, match=shown):
        hdsl.parse("k = share * n; k ~ Binomial(n, p); p ~ Beta(1, 1)").bind({"share": [share], "n": [n]})


@pytest.mark.parametrize("codes", [[99], [-9], [98, 99], [50, 99], [999]])
def test_a_stray_code_is_not_a_point_of_the_scale(codes):
    with pytest.raises(hdsl.DataError, match=f"r is {codes[0]}, .* 1 to 5"):
        hdsl.parse(RATING).bind({"r": [1, 2, 3, 4, 5, 3, *codes]})


@pytest.mark.parametrize("values", [[1, 2, 4, 5], [1, 7, 7], [0, 5, 6, 7, 10], [10, 20, 30, 40]])
def test_a_scale_may_have_unused_points(values):
    (cuts,) = hdsl.parse(RATING).bind({"r": values}).model.program.unknowns
    assert cuts.size == max(values) - min(values)
