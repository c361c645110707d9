"""Small random models against quadrature: each fit is right within Monte Carlo error, or is not trusted."""

import numpy as np
import pytest
from support.random_models import LINES, LOG_DENSITIES, trial


@pytest.mark.parametrize("first", range(0, 90, 15))
def test_no_trusted_fit_is_wrong_and_ordinary_ones_are_trusted(first):
    outcomes = {seed: trial(seed) for seed in range(first, first + 15)}
    assert [detail for outcome, detail in outcomes.values() if outcome == "wrong"] == []
    assert [outcomes[seed] for seed in outcomes if seed % 3 == 0 and outcomes[seed][0] in ("doubted", "refused")] == []
    assert sum(outcome == "right" for outcome, _ in outcomes.values()) >= 11


@pytest.mark.parametrize(("line", "law"), LINES)
def test_the_reference_densities_are_scipys_up_to_a_constant(line, law):
    family, *args = law(np.array([0.3, 0.9, 1.2]), np.array([1.1, 2.0, 3.5]))
    y = 1.0 if hasattr(family, "pmf") else 0.6
    gaps = LOG_DENSITIES[family](y, *args) - (family.logpmf if hasattr(family, "pmf") else family.logpdf)(y, *args)
    assert np.ptp(gaps) < 1e-10


@pytest.mark.parametrize("seed", [91, 128, 193, 3871, 5663])
def test_models_that_a_long_search_found_hard(seed):
    assert trial(seed)[0] == "right"
