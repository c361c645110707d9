"""Periodic and stepwise functions, and families that are not log-concave: a fit is right, or it is doubted."""

import numpy as np
import pytest
from scipy import special, stats

import hdsl
from hdsl.density.hazards import hazards_of

RNG, X = np.random.default_rng(3), np.linspace(0.2, 6, 14)
WAVE, STEPS = np.sin(2.2 * X) + RNG.normal(0, 0.5, 14), np.floor(0.7 * X) + RNG.normal(0, 0.8, 14)
ANGLES, SIZES = np.angle(np.exp(1j * RNG.vonmises(3.1, 2, 14))), 2 * np.exp(RNG.exponential(0.4, 14))
SKEWED = RNG.normal(0, 1, 14)


def hazards(text):
    return hazards_of(hdsl.parse(text).bind({"y": WAVE, "x": X, "g": np.arange(14) % 4}).model.program)


@pytest.mark.parametrize(
    "mean", ["tanh(a) * b", "sin(a)", "cos(a * x)", "1 / tanh(a)", "floor(a)", "ceil(a)", "round(a)"]
)
def test_what_is_searched(mean):
    assert "a" in hazards(f"y ~ Normal(b + {mean}, 1); a, b ~ Normal(0, 1)").rugged


def test_a_value_between_minus_one_and_one_is_not_always_a_correlation():
    assert "r" in hazards("y ~ Normal(u[g], 1); u[g] ~ Normal(r * b, 1); r ~ Uniform(-1, 1); b ~ Normal(0, 1)").rugged


@pytest.mark.parametrize("prior", ["R ~ LKJ(2)", "R ~ Uniform(-1, 1)", "R = tanh(z); z ~ Normal(0, 1)"])
def test_a_correlation_is_no_hazard(prior):
    effects = "a[g], b[g] ~ MvNormal([m, 0], sd=[s, 1], corr=R); m ~ Normal(0, 1); s ~ HalfNormal(1)"
    assert not hazards(f"y ~ Normal(a[g] + b[g] * x, 1); {effects}; {prior}")


CASES = {
    "Normal(sin(a * x), 0.5)": (WAVE, lambda a: stats.norm.logpdf(WAVE, np.sin(a * X), 0.5)),
    "Normal(cos(a * x), 2)": (WAVE, lambda a: stats.norm.logpdf(WAVE, np.cos(a * X), 2)),
    "Normal(floor(a * x), 0.8)": (STEPS, lambda a: stats.norm.logpdf(STEPS, np.floor(a * X), 0.8)),
    "Normal(ceil(a) + round(a * x), 3)": (STEPS, lambda a: stats.norm.logpdf(STEPS, np.ceil(a) + np.round(a * X), 3)),
    "VonMises(a, 2)": (ANGLES, lambda a: stats.vonmises.logpdf(ANGLES, 2, a)),
    "SkewNormal(-tanh(a), 1.3, a)": (SKEWED, lambda a: stats.skewnorm.logpdf(SKEWED, a, -np.tanh(a), 1.3)),
    "Pareto(exp(a), 2.5)": (SIZES, lambda a: stats.pareto.logpdf(SIZES, 2.5, scale=np.exp(a))),
    "InvGaussian(exp(a), 0.3)": (SIZES, lambda a: stats.invgauss.logpdf(SIZES, np.exp(a) / 0.3, scale=0.3)),
}
GRID = np.linspace(-16, 16, 64001) + 1e-5


@pytest.mark.parametrize(
    ("law", "backend"),
    [
        *((law, "native") for law in CASES),
        *(pytest.param(law, "stanli", marks=pytest.mark.engines) for law in CASES if "sin" in law or "Skew" in law),
    ],
)
def test_a_fit_is_right_or_doubted(law, backend):
    (y, terms), model = CASES[law], hdsl.parse(f"y ~ {law}; a ~ Normal(0, 3)")
    fit = model.fit({"y": y, "x": X}, backend=backend, seed=1, draws=None if backend == "native" else 1000)
    shares = np.cumsum(special.softmax(terms(GRID[:, None]).sum(axis=1) + stats.norm.logpdf(GRID, 0, 3)))
    gap = np.abs(np.searchsorted(np.sort(fit["a"].values.ravel()), GRID) / fit["a"].size - shares).max()
    assert fit.converged or backend != "native", fit.verdict
    assert gap < 0.07 or not fit.converged


def test_an_angle_whose_hill_lies_across_both_ends():
    fit = hdsl.parse("y ~ VonMises(a, 2); a ~ VonMises(0, 0.1)").fit({"y": ANGLES}, seed=1)
    grid = np.linspace(-np.pi, np.pi, 4000)
    weights = special.softmax(stats.vonmises.logpdf(ANGLES, 2, grid[:, None]).sum(axis=1) + 0.1 * np.cos(grid))
    assert fit.converged, fit.verdict
    assert (fit["a"].values > 0).mean() == pytest.approx(weights[grid > 0].sum(), abs=0.05)
