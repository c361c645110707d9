"""Small random models in the language, each with its posterior by quadrature or enumeration.

The reference shares no code with hdsl: it is a sum over a grid that is refined wherever the mass is.
For a long search, run `python -m support.random_models FIRST COUNT [BACKEND]` in `tests/`.
"""

import sys
import time
import warnings
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import special, stats

import hdsl
from hdsl.diagnostics import ess_of_mean

SHARES = (0.03, 0.25, 0.5, 0.75, 0.97)
LIMIT = 5.0  # Monte Carlo errors
KNOTS = {1: 6000, 2: 300, 3: 64}  # along each axis, by the number of axes


@dataclass
class Prior:
    text: str
    law: object

    @property
    def discrete(self):
        return hasattr(self.law, "pmf")


def prior(kind, rng, ordinary):
    size = float(rng.choice([1, 2, 5, 10] if ordinary else [0.3, 1, 3, 20, 300]))
    centre, shape = int(rng.integers(-2, 3)), float(rng.choice([1, 2, 5] if ordinary else [0.1, 0.5, 1, 3]))
    choices = {
        "real": [
            (f"Normal({centre}, {size})", stats.norm(centre, size)),
            (f"Normal(0, {size})", stats.norm(0, size)),
            (f"StudentT(3, {centre}, {size})", stats.t(3, centre, size)),
            (f"Cauchy({centre}, {size})", stats.cauchy(centre, size)),
            (f"Laplace({centre}, {size})", stats.laplace(centre, size)),
            (f"Logistic({centre}, {size})", stats.logistic(centre, size)),
            (f"Uniform({-3 * size:g}, {4 * size:g})", stats.uniform(-3 * size, 7 * size)),
        ],
        "positive": [
            (f"HalfNormal({size})", stats.halfnorm(0, size)),
            (f"HalfCauchy({size})", stats.halfcauchy(0, size)),
            (f"Exponential(scale={size})", stats.expon(0, size)),
            (f"Gamma({shape}, scale={size})", stats.gamma(shape, 0, size)),
            (f"LogNormal({centre / 2}, {min(size, 3) / 2})", stats.lognorm(min(size, 3) / 2, 0, np.exp(centre / 2))),
            (f"InvGamma({shape + 1}, {size})", stats.invgamma(shape + 1, 0, size)),
            (f"Weibull({shape + 0.5}, {size})", stats.weibull_min(shape + 0.5, 0, size)),
            (f"Normal(1, {size}, lower=0)", stats.truncnorm(-1 / size, np.inf, 1, size)),
        ],
        "unit": [(f"Beta({max(shape, 0.5)}, 2)", stats.beta(max(shape, 0.5), 2)), ("Uniform(0, 1)", stats.uniform())],
        "time": [("Uniform(0, 100)", stats.uniform(0, 100)), ("Normal(50, 30)", stats.norm(50, 30))],
        "count": [("Poisson(12)", stats.poisson(12)), ("Binomial(40, 0.45)", stats.binom(40, 0.45))],
        "flag": [("Bernoulli(0.4)", stats.bernoulli(0.4))],
    }[kind]
    return Prior(*choices[rng.integers(len(choices))])


# A predictor is both .hm and Python. The first few are those of ordinary models.
PREDICTORS = [
    ("a", {"a": "real"}),
    ("a + b * x", {"a": "real", "b": "real"}),
    ("a * x", {"a": "real"}),
    ("a + b * (x > 0)", {"a": "real", "b": "real"}),
    ("a^2 / 3", {"a": "real"}),
    ("(a - 2)^2 + b * x", {"a": "real", "b": "real"}),
    ("abs(a - x)", {"a": "real"}),
    ("a * b", {"a": "real", "b": "real"}),
    ("a * b + b * x", {"a": "real", "b": "real"}),
    ("a * exp(-b * t / 50)", {"a": "real", "b": "positive"}),
    ("a * t / (b + t)", {"a": "real", "b": "positive"}),
    ("a * inv_logit((t - c) / 5)", {"a": "real", "c": "time"}),
    ("if_else(t < c, a, 0)", {"a": "real", "c": "time"}),
    ("if_else(t < c, a, b)", {"a": "real", "b": "real", "c": "time"}),
    ("a * max(t - c, 0) / 30", {"a": "real", "c": "time"}),
    ("z * a", {"a": "real", "z": "flag"}),
    ("a + z * b * x", {"a": "real", "b": "real", "z": "flag"}),
    ("abs(N - 15) / 3", {"N": "count"}),
    ("a + N * x / 10", {"a": "real", "N": "count"}),
    ("a^3 / 4 - 2 * a", {"a": "real"}),
    ("w * a + (1 - w) * x", {"a": "real", "w": "unit"}),
    ("1 / (a - x)", {"a": "real"}),
]
ORDINARY_PREDICTORS = 4

# The line, with E for the predictor and S for a scale or shape; and SciPy's law with its arguments.
LINES = [
    ("Normal(E, S)", lambda e, s: (stats.norm, e, s)),
    ("StudentT(4, E, S)", lambda e, s: (stats.t, 4, e, s)),
    ("Logistic(E, S)", lambda e, s: (stats.logistic, e, s)),
    ("LogNormal(E, S)", lambda e, s: (stats.lognorm, s, 0, np.exp(e))),
    ("Poisson(exp(E))", lambda e, s: (stats.poisson, np.exp(e))),
    ("Bernoulli(inv_logit(E))", lambda e, s: (stats.bernoulli, special.expit(e))),
    ("Binomial(20, inv_logit(E))", lambda e, s: (stats.binom, 20, special.expit(e))),
    ("NegBinomial(exp(E), S)", lambda e, s: (stats.nbinom, s, s / (s + np.exp(e)))),
    ("Gamma(S, S / exp(E))", lambda e, s: (stats.gamma, s, 0, np.exp(e) / s)),
    ("Weibull(S, exp(E))", lambda e, s: (stats.weibull_min, s, 0, np.exp(e))),
    ("Exponential(exp(E))", lambda e, s: (stats.expon, 0, np.exp(-e))),
    ("Cauchy(E, S)", lambda e, s: (stats.cauchy, e, s)),
    ("Laplace(E, S)", lambda e, s: (stats.laplace, e, s)),
    ("Poisson(E + 3)", lambda e, s: (stats.poisson, e + 3)),
    ("Uniform(E - S, E + S)", lambda e, s: (stats.uniform, e - s, 2 * s)),
    ("Beta(mean=inv_logit(E), size=S + 2)", lambda e, s: (stats.beta, *(special.expit(u) * (s + 2) for u in (e, -e)))),
]  # fmt: skip
ORDINARY_LINES = 11
# SciPy's own methods would take most of the time, in checking their arguments. A test holds these against them.
LOG_DENSITIES = {
    stats.norm: lambda y, m, s: -0.5 * ((y - m) / s) ** 2 - np.log(s),
    stats.t: lambda y, df, m, s: -(df + 1) / 2 * np.log1p(((y - m) / s) ** 2 / df) - np.log(s),
    stats.cauchy: lambda y, m, s: -np.log1p(((y - m) / s) ** 2) - np.log(s),
    stats.logistic: lambda y, m, s: -np.abs(y - m) / s - 2 * np.log1p(np.exp(-np.abs(y - m) / s)) - np.log(s),
    stats.laplace: lambda y, m, s: -np.abs(y - m) / s - np.log(s),
    stats.uniform: lambda y, low, width: np.log((y >= low) * (y <= low + width) / width),
    stats.lognorm: lambda y, s, _, median: -0.5 * (np.log(y / median) / s) ** 2 - np.log(s),
    stats.poisson: lambda y, rate: np.where(rate >= 0, special.xlogy(y, rate) - rate, -np.inf),
    stats.bernoulli: lambda y, p: np.log(p if y else 1 - p),
    stats.binom: lambda y, n, p: special.xlogy(y, p) + special.xlog1py(n - y, -p),
    stats.nbinom: lambda y, k, p: np.log(special.poch(k, y)) + k * np.log(p) + special.xlog1py(y, -p)
    if y < 20 else special.gammaln(k + y) - special.gammaln(k) + k * np.log(p) + y * np.log1p(-p),
    stats.gamma: lambda y, k, _, s: k * np.log(y / s) - y / s - special.gammaln(k),
    stats.weibull_min: lambda y, k, _, s: np.log(k) + k * np.log(y / s) - (y / s) ** k,
    stats.expon: lambda y, _, s: -y / s - np.log(s),
    stats.beta: lambda y, a, b: a * np.log(y) + b * np.log1p(-y) - special.betaln(a, b),
}  # fmt: skip
NAMES = {"abs": np.abs, "exp": np.exp, "inv_logit": special.expit, "if_else": np.where, "max": np.maximum}


class RandomModel:
    """Every third seed gives an ordinary model: a linear predictor, weak priors, and data that suit them."""

    def __init__(self, seed):
        rng, self.ordinary = np.random.default_rng(seed), seed % 3 == 0
        self.predictor, kinds = PREDICTORS[rng.integers(ORDINARY_PREDICTORS if self.ordinary else len(PREDICTORS))]
        line, self.law = LINES[rng.integers(ORDINARY_LINES if self.ordinary else len(LINES))]
        if "S" in line[4:] and len(kinds) < 3 and rng.random() < 0.6:
            kinds = kinds | {"s": "positive"}
        self.scale, self.priors = 1.5, {name: prior(kind, rng, self.ordinary) for name, kind in kinds.items()}
        head, _, rest = line.partition("(")
        rest = rest.replace("E", f"({self.predictor})").replace("S", "s" if "s" in kinds else str(self.scale))
        self.text = "; ".join([f"y ~ {head}({rest}", *(f"{name} ~ {p.text}" for name, p in self.priors.items())])
        rows = int(rng.choice([8, 15, 30] if self.ordinary else [2, 3, 6, 12]))
        self.table = {"x": rng.normal(size=rows).round(2), "t": np.sort(rng.uniform(0, 100, rows)).round(1)}
        far = not self.ordinary and "E, S" in line and head != "LogNormal"
        self.truth = {
            name: rng.normal() * (40 if far and rng.random() < 0.3 else 1 if self.ordinary else 2) if kind == "real"
            else rng.uniform(0.7, 3) if kind == "positive"
            else self.priors[name].law.rvs(random_state=rng)
            for name, kind in kinds.items()
        }  # fmt: skip
        family, *args = self._law(self.truth)
        self.table["y"] = family.rvs(*args, size=rows, random_state=rng) * 1.0

    def _law(self, values, row=slice(None)):
        columns = {name: self.table[name][row] for name in ("x", "t")}
        predictor = eval(self.predictor.replace("^", "**"), NAMES, values | columns)
        return self.law(predictor * 1.0, values.get("s", self.scale))

    def log_likelihood(self, values):
        total = 0.0
        for row, y in enumerate(self.table["y"]):
            family, *args = self._law(values, row)
            total = total + LOG_DENSITIES[family](y, *args)
        return np.nan_to_num(total, nan=-np.inf, posinf=-np.inf, neginf=-np.inf)

    def _first_edges(self, name, count, hints):
        law = self.priors[name].law
        if self.priors[name].discrete:
            return np.arange(-0.5, law.isf(1e-12) + 1)
        tails = 10.0 ** -np.linspace(2, 10, count // 8)
        parts = [law.ppf(np.linspace(0.01, 0.99, count // 3)), law.ppf(tails), law.isf(tails)]
        parts.append(self.table["t"] if name == "c" else [])
        parts.append(self.truth[name] + np.sinh(np.linspace(-7, 7, count // 3)) / 10)
        if hints:
            parts.append(np.quantile(hints[name], special.expit(np.linspace(-8, 8, count // 2))))
        return np.unique(np.clip(np.concatenate(parts), *law.support()))

    def marginals(self, count, hints):
        """On ever better grids: for each unknown, the edges of its cells and the posterior mass below each."""
        edges = {name: self._first_edges(name, count, hints) for name in self.priors}
        for _ in range(6):
            middles = {name: (own[1:] + own[:-1]) / 2 for name, own in edges.items()}
            grid = dict(zip(edges, np.meshgrid(*middles.values(), indexing="ij", sparse=True), strict=True))
            logs = self.log_likelihood(grid)
            for name, own in edges.items():
                law = self.priors[name].law
                below, above = np.diff(law.cdf(own)), -np.diff(law.sf(own))
                masses = np.log(np.where(own[1:] < law.median(), below, above))
                if not self.priors[name].discrete:  # far out, a tail's mass underflows and its density does not
                    masses = np.where(masses > -500, masses, law.logpdf(middles[name]) + np.log(np.diff(own)))
                logs = logs + masses.reshape(grid[name].shape)
            found, weights = {}, np.exp(logs - logs.max())
            for axis, (name, own) in enumerate(list(edges.items())):
                shares = np.moveaxis(weights, axis, 0).reshape(len(own) - 1, -1).sum(axis=1) / weights.sum()
                found[name] = own, np.concatenate([[0], np.cumsum(shares)])
                if not self.priors[name].discrete:
                    soft = np.concatenate([[0], np.cumsum(np.convolve(shares, [0.1, 1, 0.1], "same") ** 0.5)])
                    finer = np.interp(np.linspace(0, soft[-1], count * 3 // 4), soft, own)
                    steps = np.clip(self.table["t"], own[0], own[-1]) if name == "c" else []
                    edges[name] = np.unique(np.concatenate([finer, self._first_edges(name, count // 3, hints), steps]))
            yield found
            count += count // 12

    def reference(self, hints=None):
        """Values of each unknown, the share of the posterior below them, and its error. None if two sums disagree.

        With `hints`, the grid is finer, and has knots among these values too. Knots cannot bias the sum.
        """
        dimensions = max(1, sum(not own.discrete or name == "N" for name, own in self.priors.items()))
        for coarse, fine in pairwise(self.marginals(KNOTS[dimensions] * (3 if hints else 2) // 2, hints)):
            points = []
            for name, (edges, below) in fine.items():
                cuts = edges[np.unique(np.searchsorted(below, SHARES).clip(max=len(edges) - 1))]
                shares, others = np.interp(cuts, edges, below), np.interp(cuts, *coarse[name])
                points += [(name, *point) for point in zip(cuts, shares, np.abs(shares - others), strict=True)]
            if all(error < 0.005 for *_, error in points):
                return points
        return None


def trial(seed, backend="native"):
    """The outcome, which is `right`, `doubted`, `refused`, `wrong` or `unusable`, and what to print about it."""
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        try:
            model = RandomModel(seed)
        except ValueError:  # the true values cannot make data
            return "unusable", ""
        y = model.table["y"]
        if not np.abs(y).max() < 1e9 or not np.isfinite(model.log_likelihood(model.truth)):
            return "unusable", ""
    try:
        fit = hdsl.parse(model.text).fit(model.table, seed=seed, backend=backend)
    except hdsl.HdslError as error:
        return "refused", f"{model.text}: {error.problems[0].cause}"
    if not fit.converged:
        return "doubted", f"{model.text}: {fit.verdict.doubts[0]}"
    draws = {name: fit[name].values for name in model.priors}
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        if not (points := model.reference()) or any(_faults(draws, points)):
            points = model.reference(draws)  # a coarse grid can miss a narrow mode too
    if not points:
        return "unusable", ""
    return ("wrong", f"{model.text}: {fault}") if (fault := next(_faults(draws, points), "")) else ("right", model.text)


def _faults(draws, points):
    for name, cut, share, error in points:
        below = (draws[name] <= cut) * 1.0
        ess = min(float(ess_of_mean(below[..., None])[0]), below.size)
        if abs(below.mean() - share) > LIMIT * np.sqrt(max(share * (1 - share), 0.005) / ess) + 2 * error:
            yield f"{below.mean():.3f} of {name} is below {cut:.4g}, not {share:.3f}"


if __name__ == "__main__":
    first, count, *backend = sys.argv[1:]
    tally = Counter()
    for seed in range(int(first), int(first) + int(count)):
        started = time.process_time()
        try:
            outcome, detail = trial(seed, *backend)
        except Exception as error:
            outcome, detail = "crashed", repr(error)
        tally["ordinary" if seed % 3 == 0 else "awkward", outcome] += 1
        if outcome not in ("right", "unusable"):
            print(seed, outcome, f"{time.process_time() - started:.1f} s", detail, flush=True)
    print(sorted(tally.items()))
