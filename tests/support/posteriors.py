"""The gallery, and checks of draws against known posteriors within Monte Carlo error."""

import json
from pathlib import Path

import numpy as np

from hdsl.diagnostics import ess_of_mean

ROOT = Path(__file__).parents[2]
SPECS = ROOT / "specs"
GALLERY = sorted(path.stem for path in SPECS.glob("*.hm"))
REFERENCES = {path.stem: json.loads(path.read_text()) for path in (ROOT / "tests" / "references").glob("*.json")}
SHARES = (0.05, 0.25, 0.5, 0.75, 0.95)
LIMIT = 4.8


def draws_of(fit, name):
    variable, _, label = name.partition("[")
    values = fit[variable]
    return (values.sel({values.dims[2]: label[:-1]}) if label else values).values


def assert_share(draws, value, share, reference_ess=None, what=""):
    below = (draws <= value) * 1.0
    ess = min(float(ess_of_mean(below[..., None])[0]), below.size)
    error = np.sqrt(max(share * (1 - share), 0.005) * (1 / ess + (1 / reference_ess if reference_ess else 0)))
    assert ess > 300, f"{what} has an ESS of {ess:.0f}"
    assert abs(below.mean() - share) < LIMIT * error, f"{what}: {below.mean():.3f} lie below its {share:.2f} point"


def assert_follows(fit, name, ppf):
    for share in SHARES:
        assert_share(draws_of(fit, name), ppf(share), share, what=name)


def assert_matches_reference(fit, reference):
    points = [(n, value, float(share)) for n, row in reference["quantiles"].items() for share, value in row.items()]
    points += [(n, float(value), share) for n, row in reference.get("cdf", {}).items() for value, share in row.items()]
    for name, value, share in points:
        assert_share(draws_of(fit, name), value, share, reference["reference_ess"], name)


def quadrature(grid, log_density):
    """The quantile function of a density known on a fine grid."""
    mass = np.exp(log_density - log_density.max())
    cumulative = (np.cumsum(mass) - mass / 2) / mass.sum()
    return lambda share: np.interp(share, cumulative, grid)
