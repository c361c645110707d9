from dataclasses import astuple

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import stats

from hdsl.diagnostics import pareto_shape, spread

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning:hdsl")


def sample(distribution, shape):
    return distribution.rvs(size=shape, random_state=np.random.default_rng(1)) * 1.0


@pytest.mark.parametrize("length", [4, 15, 500])
@pytest.mark.parametrize("offset", [0, 1e9])
def test_matches_numpy(length, offset):
    draws = offset + sample(stats.norm(), (4, length, 5))
    exact = (draws - offset).reshape(-1, 5)
    found = spread(draws, 0.8)
    points = np.array([found.median, found.lower, found.upper]) - offset
    assert points == pytest.approx(np.quantile(exact, [0.5, 0.1, 0.9], axis=0), abs=1e-6)
    assert found.mean - offset == pytest.approx(exact.mean(axis=0), abs=1e-6)
    assert found.sd == pytest.approx(exact.std(axis=0, ddof=1))


def test_constant_undefined_and_infinite_columns():
    draws = sample(stats.norm(), (4, 100, 4))
    draws[:, :, 0] = 0.1
    draws[0, 0, 1] = np.nan
    draws[0, :, 2] = np.inf
    draws[0, :, 3] = -np.inf
    found = np.array(astuple(spread(draws, 0.9)))
    assert found[:, 0].tolist() == [0.1, 0.1, 0.1, 0.1, 0]
    assert np.isnan(found[:, 1]).all()
    assert np.isfinite(found[0, 2:]).all()
    assert (found[2, 2], found[1, 3]) == (np.inf, -np.inf)
    assert np.isnan(found[3:, 2:]).all()


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("length", [500, 1000])
@pytest.mark.parametrize("distribution", [stats.fisk(1, scale=100), stats.cauchy(), stats.yulesimon(0.8)])
def test_a_mean_that_does_not_exist_is_withheld(distribution, length, sign):
    found = spread(sign * sample(distribution, (4, length, 100)), 0.9)
    assert np.isnan(found.mean).mean() >= 0.97
    assert np.isnan(found.sd).mean() >= 0.99
    assert np.isfinite(found.upper).all()


def test_an_sd_that_does_not_exist_is_withheld():
    assert np.isnan(spread(sample(stats.t(1.5), (4, 500, 300)), 0.9).sd).mean() >= 0.98


@pytest.mark.parametrize(
    "distribution",
    [
        stats.norm(),
        stats.gamma(1),
        stats.gamma(0.05),
        stats.gamma(0.001),
        stats.beta(0.05, 10),
        stats.beta(0.5, 0.5),
        stats.bernoulli(0.03),
        stats.poisson(0.1),
        stats.poisson(50),
        stats.lognorm(0.5),
    ],
)
def test_light_tails_keep_their_moments(distribution):
    found = spread(sample(distribution, (4, 500, 1000)), 0.9)
    assert np.isfinite(found.mean).all()
    assert np.isfinite(found.sd).all()


@pytest.mark.parametrize("shape", [-0.3, 0.3, 1.2])
def test_pareto_shape_recovers_the_truth_and_matches_arviz(shape):
    excesses = np.sort(sample(stats.genpareto(shape), (20, 1000)))
    found = pareto_shape(excesses)
    assert found.mean() == pytest.approx(shape, abs=0.05)
    assert found == pytest.approx([array_stats._gpdfit(tail)[0] for tail in excesses])
    assert pareto_shape(excesses[0]) == pytest.approx(found[0])


def test_a_tied_tail_has_no_pareto_shape():
    assert np.isnan(pareto_shape(np.repeat([0.0, 1.0], 20)))
