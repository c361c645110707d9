import tracemalloc
from dataclasses import astuple

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.signal import lfilter

from hdsl.diagnostics import columns, ess_of_mean, mixing

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning:hdsl")


def normal(shape, seed=1):
    return np.random.default_rng(seed).normal(size=shape)


def autoregressive(noise, correlation):
    return lfilter([1], [1, -correlation], noise, axis=1)


def chain_numbers(draws):
    return np.arange(len(draws))[:, None, None]


KINDS = {
    "independent": lambda z: z,
    "correlated": lambda z: autoregressive(z, 0.7),
    "slow": lambda z: autoregressive(z, 0.99),
    "antithetic": lambda z: autoregressive(z, -0.6),
    "heavy": lambda z: z / normal(z.shape, seed=2),
    "counts": lambda z: np.round(autoregressive(z, 0.5)),
    "binary": lambda z: (z > 0.4) * 1.0,
    "piled at one": lambda z: np.minimum(1 + (z - 0.77) / 100, 1),
    "shifted chains": lambda z: z + chain_numbers(z),
    "scaled chains": lambda z: z * (1 + chain_numbers(z)),
    "near 1e9": lambda z: 1e9 + autoregressive(z, 0.5),
}


def by_arviz(function, draws, **options):
    return function(draws, chain_axis=0, draw_axis=1, **options)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(4, 600, 8), (2, 150, 8), (3, 40, 8)])
def test_matches_arviz(kind, shape):
    draws = KINDS[kind](normal(shape))
    found = mixing(draws)
    assert found.r_hat == pytest.approx(by_arviz(array_stats.rhat, draws), rel=1e-5)
    assert found.ess_bulk == pytest.approx(by_arviz(array_stats.ess, draws, method="bulk"), rel=1e-3)
    assert found.ess_tail == pytest.approx(by_arviz(array_stats.ess, draws, method="tail", prob=0.05), rel=1e-3)
    assert ess_of_mean(draws) == pytest.approx(by_arviz(array_stats.ess, draws, method="mean"), rel=1e-3)


@pytest.mark.parametrize("length", [*range(4, 16), 301])
def test_short_and_odd_chains_match_arviz(length):
    draws = normal((4, length, 10))
    found = mixing(draws)
    assert found.r_hat == pytest.approx(by_arviz(array_stats.rhat, draws), rel=1e-5)
    assert found.ess_bulk == pytest.approx(by_arviz(array_stats.ess, draws, method="bulk"), rel=1e-3)
    assert (found.ess_tail > 0).all()


def test_ess_of_an_autoregression_is_its_closed_form():
    draws = autoregressive(normal((4, 20_000, 3)), 0.8)
    assert ess_of_mean(draws) == pytest.approx(80_000 * 0.2 / 1.8, rel=0.1)


def test_one_chain_is_split():
    draws = normal((1, 1000, 2))
    draws[0, 500:, 1] += 2
    steady, drifting = mixing(draws).r_hat
    assert steady < 1.01 < 1.3 < drifting


def test_a_constant_indicator_counts_every_draw():
    assert ess_of_mean(np.ones((4, 100, 1))) == [400]
    assert mixing(np.minimum(normal((4, 100, 1)), -1.9)).ess_tail == [400]


@pytest.mark.parametrize("chains", [2, 4])
def test_chains_stuck_apart_have_not_mixed(chains):
    draws = np.zeros((chains, 500, 1))
    found = mixing(draws + 0.1 * chain_numbers(draws))
    assert found.r_hat > 1000
    assert found.ess_bulk < 10


@pytest.mark.parametrize("length", [100, 101])
def test_undefined_columns_leave_their_neighbours_alone(length):
    draws = normal((4, length, 4))
    draws[:, :, 0] = 0.1
    draws[:, :, 1] = np.inf
    draws[2, 50, 2] = np.nan
    found = np.array(astuple(mixing(draws)))
    assert np.isnan(found[:, :3]).all()
    assert found[:, 3:] == pytest.approx(np.array(astuple(mixing(draws[:, :, 3:]))))
    assert np.isnan(ess_of_mean(draws)).tolist() == [False, True, True, False]


def test_infinities_rank_as_the_extremes():
    draws = normal((4, 200, 3))
    finite = np.where(np.abs(draws) > 2, 1e6 * np.sign(draws), draws)
    infinite = np.where(np.abs(draws) > 2, np.inf * draws, draws)
    assert np.array(astuple(mixing(infinite))) == pytest.approx(np.array(astuple(mixing(finite))), rel=1e-3)
    assert mixing(np.where(draws > -1, np.inf, draws)).r_hat == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_ess_of_mean_ignores_scale(scale):
    draws = autoregressive(normal((4, 200, 3)), 0.5)
    assert ess_of_mean(draws * scale) == pytest.approx(ess_of_mean(draws), rel=1e-4)


def test_too_few_draws_or_no_columns():
    assert np.isnan(astuple(mixing(normal((4, 3, 2))))).all()
    assert mixing(normal((4, 100, 0))).r_hat.shape == (0,)


def test_strides_and_threads_change_nothing(monkeypatch):
    draws = normal((4, 500, 600))
    column_major = np.ascontiguousarray(draws.transpose(2, 0, 1)).transpose(1, 2, 0)
    threaded = astuple(mixing(column_major))
    assert np.array_equal(column_major, draws)
    monkeypatch.setattr(columns, "BLOCKS_WORTH_THREADS", np.inf)
    assert np.array_equal(threaded, astuple(mixing(draws)))


def test_memory_does_not_grow_with_the_columns():
    draws = np.broadcast_to(normal((4, 500, 1)), (4, 500, 5000))
    tracemalloc.start()
    mixing(draws)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < draws.nbytes / 3
