"""LOO with a level of a structured effect for each row, against exact leave-one-out."""

import numpy as np
import pytest
from scipy import special, stats
from support.covariances import icar, walk
from support.surfaces import correlations

import hdsl

TIMES = np.array([3, 0, 1, 7, 4, 8, 9, 12, 13, 5])
Y = np.array([1.2, -0.5, 0.4, 1.8, 0.1, 1.1, 1.5, -0.8, -0.2, 0.9])
SCALES = np.linspace(0.5, 2, 61)[1::2]  # the midpoints of s ~ Uniform(0.5, 2)
GAPS = np.abs(TIMES[:, None] - TIMES)
PAIRS = [(0, 1), (1, 2), (2, 0), (2, 3), (3, 4), (5, 6), (6, 7), (7, 8)]  # two parts, and an island
MAP = icar(10, PAIRS)
COVARIANCES = {
    "RandomWalk(s)": walk(TIMES, 1, TIMES),
    "AR1(0.7, s)": 0.7**GAPS,
    "GP(s, 3)": correlations(np.c_[TIMES], np.zeros(10), 3),
    'ICAR(s, neighbours="pairs.csv")': MAP,
    'BYM2(s, 0.9, neighbours="pairs.csv")': 0.9 * MAP + 0.1 * np.eye(10),
    'Normal(0, s, corr="matrix.csv")': 0.5**GAPS,
}


def loo(folder, line, prior, y):
    (folder / "pairs.csv").write_text("a,b\n" + "".join(f"{TIMES[a]},{TIMES[b]}\n" for a, b in PAIRS))
    rows = [["", *TIMES], *([time, *row] for time, row in zip(TIMES, 0.5**GAPS, strict=True))]
    (folder / "matrix.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    (folder / "model.hm").write_text(f"{line}; f[t] ~ {prior}; s ~ Uniform(0.5, 2); m ~ Normal(0, 1)")
    found = hdsl.load(folder / "model.hm").fit({"t": TIMES, "y": y}, seed=1).loo(refits=0)
    assert "integrated out the latent values of 10 rows" in found.notes[0]
    return found


@pytest.mark.parametrize("prior", COVARIANCES)
def test_normal_rows(tmp_path, prior):
    def log_evidence(kept):
        rows = (1 + s**2 * COVARIANCES[prior] + 0.25 * np.eye(10) for s in SCALES)
        return special.logsumexp([stats.multivariate_normal(cov=own[kept][:, kept]).logpdf(Y[kept]) for own in rows])

    exact = [log_evidence(np.ones(10, bool)) - log_evidence(np.arange(10) != row) for row in range(10)]
    found = loo(tmp_path, "y ~ Normal(m + f[t], 0.5)", prior, Y)
    assert found.trusted, found.doubts
    np.testing.assert_allclose(found.details.elpd, exact, atol=0.15)


@pytest.mark.parametrize("prior", ["RandomWalk(s)", "GP(s, 3)"])
def test_counts(tmp_path, prior):
    """The exact answer is by importance sampling from the prior, which so few small counts allow."""
    counts, rng = np.array([2, 0, 1, 4, 0, 2, 3, 0, 1, 1]), np.random.default_rng(0)
    f = rng.multivariate_normal(np.zeros(10), COVARIANCES[prior], 300_000) * rng.uniform(0.5, 2, (300_000, 1))
    terms = stats.poisson.pmf(counts, np.exp(0.5 * f + rng.normal(size=(300_000, 1)))) + 1e-30
    whole = terms.prod(axis=1, keepdims=True)
    found = loo(tmp_path, "y ~ Poisson(exp(m + 0.5 * f[t]))", prior, counts)
    np.testing.assert_allclose(found.details.elpd, np.log(whole.sum() / (whole / terms).sum(axis=0)), atol=0.1)
