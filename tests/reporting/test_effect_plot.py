"""The plot of a response against a predictor."""

import numpy as np
import pytest

import hdsl
from hdsl.cli import main


def test_a_curve_is_the_average_at_each_point_beside_the_data(fitted):
    fit = fitted("sleepstudy")
    curve, data = fit.plot("effect", "Days").axes[0].lines
    days = curve.get_xdata()[:, None, None]
    wanted = np.median(fit["a"].mean("Subject").values + days * fit["b"].mean("Subject").values, axis=(1, 2))
    assert curve.get_ydata() == pytest.approx(wanted, abs=0.5)
    assert len(data.get_xdata()) == 180
    assert sum(line.get_linestyle() == "-" for line in fit.plot("effect", "Days", by="Subject").axes[0].lines) == 18


def test_a_factor_shows_its_levels_and_their_differences(fitted):
    fit = fitted("cbpp")
    levels, differences = fit.plot("effect", "period").axes
    assert levels.lines[0].get_xdata() == pytest.approx(fit.average(at={"period": [1, 2, 3, 4]})["median"], abs=0.003)
    assert differences.lines[-1].get_xdata() == pytest.approx(100 * fit.effect("period")["median"], abs=0.4)


def test_categories_are_series_or_panels(fitted):
    assert len(fitted("ordinal").plot("effect", "temp").axes) == 1
    assert len(fitted("ordinal").plot("effect", "temp", by="contact").axes) == 5


def test_the_command_and_its_slips(specs, fitted, tmp_path):
    out = tmp_path / "effect.svg"
    assert main(["plot", str(specs / "zero_inflated.hm"), "effect", "hours", "--by", "bait", "--out", str(out)]) == 0
    assert "bait 1" in out.read_text(encoding="utf-8")
    for names, by, words in [
        (["effect"], None, "against one column"),
        (["effect", "size_"], None, "did you mean 'size'"),
        (["effect", "period"], "herd", "too many to draw"),
        (["trace"], "herd", "only the effect plot"),
    ]:
        with pytest.raises(hdsl.HdslError, match=words):
            fitted("cbpp").plot(*names, by=by)
