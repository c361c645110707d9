"""A distribution is one declaration: a family that no engine has a name for still runs on each."""

import numpy as np
import pytest
from scipy import special, stats

import hdsl
from hdsl.distributions import FAMILIES, Family
from hdsl.distributions.family import POSITIVE, REAL
from hdsl.distributions.maths import exp, log, log_inv_cloglog
from hdsl.errors import UnsupportedError

GUMBEL = Family(
    "Extreme",
    {"mu": REAL, "beta": POSITIVE},
    REAL,
    log_density=lambda x, mu, beta: (mu - x) / beta - exp((mu - x) / beta) - log(beta),
    log_cdf=lambda x, mu, beta: -exp((mu - x) / beta),
    log_sf=lambda x, mu, beta: log_inv_cloglog((mu - x) / beta),
    draw=lambda rng, size, mu, beta: rng.gumbel(mu, beta, size),
)
SPEC, Y = "y ~ Extreme(m, 400, lower=0); m ~ Extreme(100, 300)", np.array([150.0, 900, 420])


@pytest.fixture(autouse=True)
def _declared(monkeypatch):
    monkeypatch.setitem(FAMILIES, "Extreme", GUMBEL)


@pytest.mark.parametrize(
    "backend", ["native", *(pytest.param(name, marks=pytest.mark.engines) for name in ("jags", "stanli", "pymc"))]
)
def test_it_gives_the_posterior_by_quadrature(backend):
    fit, grid = hdsl.parse(SPEC).fit({"y": Y}, backend=backend, seed=1), np.linspace(-1500, 3000, 9001)
    rows = stats.gumbel_r(grid[:, None], 400)
    weights = special.softmax((rows.logpdf(Y) - rows.logsf(0)).sum(axis=1) + stats.gumbel_r.logpdf(grid, 100, 300))
    assert fit.converged
    assert fit.ask("P(m < 200)")["probability"].item() == pytest.approx(weights[grid < 200].sum(), abs=0.06)


@pytest.mark.parametrize("backend", ["stan", "pymc"])
def test_an_export_that_would_draw_from_it_is_refused(backend):
    with pytest.raises(UnsupportedError, match=r"cannot draw.*Extreme"):
        hdsl.parse(f"{SPEC}; new z ~ Extreme(m, 1)").compile(backend, {"y": Y})


def test_every_family_declares_what_truncation_and_sampling_need():
    for family in (family for family in FAMILIES.values() if family.draw and not family.whole_vectors):
        assert family.standard or not family.discrete, family.name
        assert (family.log_cdf and family.log_sf) or family.name == "Categorical", family.name


@pytest.mark.parametrize("option", ["lower=2", "upper=2", "censored=y > 2", "censored_below=y < 2", "up_to=y + 1"])
def test_categories_have_no_tails_so_what_needs_one_is_refused(option):
    with pytest.raises(hdsl.SpecError, match="Categorical"):
        hdsl.parse(f"k = levels(y); y ~ Categorical(w[k], {option}); w[k] ~ Dirichlet(1)").check({"y": [1, 2, 3]})
