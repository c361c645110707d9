"""Each prior with structure as a dense covariance matrix, built straight from its definition."""

import numpy as np
from scipy.interpolate import BSpline
from scipy.sparse.csgraph import connected_components


def walk(times, step, centred_on):
    """Brownian motion, less its mean over some of the times."""
    everywhere = np.r_[times, centred_on]
    since = (everywhere - everywhere.min()) / step
    less_mean = np.hstack([np.eye(len(times)), np.full((len(times), len(centred_on)), -1 / len(centred_on))])
    return less_mean @ np.minimum.outer(since, since) @ less_mean.T


def ar1(times, step, rho):
    return rho ** (abs(np.subtract.outer(times, times)) / step)


def spline(x, fitted, k, sd, slope):
    """Beyond the fitted values, each B-spline follows its tangent."""
    knots = fitted[0] + (fitted[-1] - fitted[0]) / (k - 3) * np.arange(-3, k + 1)
    splines = BSpline(knots, np.linalg.pinv(np.diff(np.eye(k), 2, axis=0)), 3)
    x = np.r_[fitted, x]
    inside, own = x.clip(fitted[0], fitted[-1]), slice(len(fitted))
    wiggles = splines(inside) + (x - inside)[:, None] * splines(inside, 1)
    line = np.column_stack([np.ones(len(x)), (x - fitted.mean()) / fitted.std(ddof=1)])
    wiggles -= line @ np.linalg.lstsq(line[own], wiggles[own])[0]
    wiggles /= np.sqrt((wiggles[own] ** 2).sum(axis=1).mean())
    return (sd**2 * wiggles @ wiggles.T + slope**2 * np.outer(line[:, 1], line[:, 1]))[len(fitted) :, len(fitted) :]


def icar(size, pairs):
    links = np.zeros((size, size))
    links[*np.transpose(pairs)] = 1
    links, found = np.maximum(links, links.T), np.eye(size)
    count, parts = connected_components(links)
    for members in (np.flatnonzero(parts == part) for part in range(count)):
        if len(members) > 1:
            own = links[np.ix_(members, members)]
            inverse = np.linalg.pinv(np.diag(own.sum(axis=1)) - own, hermitian=True, rtol=1e-10)
            found[np.ix_(members, members)] = inverse / np.exp(np.log(np.diag(inverse)).mean())
    return found


def in_copies(copies, covariance_of):
    """`covariance_of` takes a copy and the positions of its elements."""
    found = np.zeros((len(copies),) * 2)
    for copy in set(copies):
        own = np.flatnonzero(np.asarray(copies) == copy)
        found[np.ix_(own, own)] = covariance_of(copy, own)
    return found
