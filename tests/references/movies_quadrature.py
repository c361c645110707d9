"""Write movies.json, the posterior of specs/movies.hm, without using hdsl.

Given sigma and tau, mu and every theta are Normal, so each posterior is a mixture over a grid of the two.
Run `python tests/references/movies_quadrature.py`.
"""

import json
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from scipy.integrate import cumulative_simpson
from scipy.interpolate import CubicSpline
from scipy.optimize import brentq
from scipy.special import logit, ndtr

HERE = Path(__file__).parent
SHARES = (0.05, 0.25, 0.5, 0.75, 0.95)
PRIOR_MEAN, PRIOR_VARIANCE = 3, 1


def summarise(path):
    rating = pl.col("rating")
    figures = {"count": pl.len().cast(float), "mean": rating.mean(), "squares": ((rating - rating.mean()) ** 2).sum()}
    return pl.read_csv(path).group_by("title").agg(**figures).sort("title")


def condition(movies, log_sigma, log_tau):
    """The density of (log sigma, log tau) on a grid, and the mean and variance there of each Normal unknown."""
    count, mean, squares = (movies[name].to_numpy()[:, None, None] for name in ("count", "mean", "squares"))
    sigma2, tau2 = np.exp(2 * log_sigma), np.exp(2 * log_tau)
    variance = tau2 + sigma2 / count
    mu_variance = 1 / (1 / PRIOR_VARIANCE + (1 / variance).sum(axis=0))
    mu = mu_variance * (PRIOR_MEAN / PRIOR_VARIANCE + (mean / variance).sum(axis=0))

    within = ((count - 1) * np.log(sigma2) + squares / sigma2).sum(axis=0)
    between = (np.log(variance) + (mean - mu) ** 2 / variance).sum(axis=0)
    centre = (mu - PRIOR_MEAN) ** 2 / PRIOR_VARIANCE - np.log(mu_variance)
    priors = -1 / sigma2 - np.log(sigma2) - 1 / tau2 - np.log(tau2)  # Gamma(1, 1) precisions, with their Jacobians
    log_density = priors - (within + between + centre) / 2
    weights = np.exp(log_density - log_density.max())

    normals = {"mu": (mu, mu_variance)}
    for title, own_mean, trust in zip(movies["title"], mean, tau2 / variance, strict=True):
        pull = 1 - trust
        normals[f"theta[{title}]"] = (trust * own_mean + pull * mu, pull * tau2 + pull**2 * mu_variance)
    return weights / weights.sum(), normals


def mixture_cdf(weights, mean, variance, value):
    return (weights * ndtr((value - mean) / np.sqrt(variance))).sum()


def grid_cdf(grid, weights, to_grid):
    area = cumulative_simpson(weights, x=grid, initial=0)
    spline = CubicSpline(grid, area / area[-1])
    return lambda value: float(spline(np.clip(to_grid(value), grid[0], grid[-1])))


def quantiles(cdf, upper):
    return {str(share): brentq(lambda x, p: cdf(x) - p, 1e-6, upper - 1e-6, args=(share,)) for share in SHARES}


def posterior(movies, reach, points):
    across, down = np.linspace(-reach / 3, reach / 3, points), np.linspace(-reach, reach, points)
    weights, normals = condition(movies, across[:, None], down)
    cdfs = {"sigma": grid_cdf(across, weights.sum(axis=1), np.log), "tau": grid_cdf(down, weights.sum(axis=0), np.log)}
    cdfs |= {name: partial(mixture_cdf, weights, *normal) for name, normal in normals.items()}
    # R depends only on log(tau / sigma), so shear the grid to make that an axis.
    sheared, _ = condition(movies, across[:, None], across[:, None] + down)
    r_cdf = grid_cdf(down, sheared.sum(axis=0), lambda r: logit(r) / 2)
    return {name: quantiles(cdf, 10) for name, cdf in cdfs.items()} | {"R": quantiles(r_cdf, 1)}, r_cdf(0.5)


def main():
    movies = summarise(HERE.parents[1] / "specs" / "data" / "movies.csv")
    coarse, _ = posterior(movies, reach=3, points=301)
    fine, below_half = posterior(movies, reach=6, points=1201)
    moved = max(abs(fine[name][share] - coarse[name][share]) for name in fine for share in fine[name])
    reference = {
        "method": "All means integrated out exactly, then quadrature over (log sigma, log tau); "
        f"doubling the range and halving the step moved no quantile by more than {moved:.1e}.",
        "reference_ess": None,
        "quantiles": {name: {share: round(x, 6) for share, x in points.items()} for name, points in fine.items()},
        "answers": {"P(R < 0.5)": round(below_half, 6)},
    }
    (HERE / "movies.json").write_text(json.dumps(reference, separators=(",", ":")) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
