"""Tails of every family, most of them too small for a float, beside their logs from SciPy's densities alone."""

from dataclasses import dataclass

import numpy as np
from scipy import integrate, special, stats
from support.spellings import von_mises

import hdsl

_SCIPY = {
    "Normal": stats.norm,
    "LogNormal": lambda mean, sd: stats.lognorm(sd, scale=np.exp(mean)),
    "StudentT": stats.t,
    "Cauchy": stats.cauchy,
    "Logistic": stats.logistic,
    "Laplace": lambda loc, scale: stats.laplace_asymmetric(1, loc, scale),  # whose log density does not underflow
    "HalfNormal": lambda sd: stats.norm(0, sd),
    "HalfCauchy": lambda scale: stats.cauchy(0, scale),
    "HalfStudentT": lambda df, scale: stats.t(df, 0, scale),
    "Uniform": lambda lower, upper: stats.uniform(lower, upper - lower),
    "Gamma": lambda shape, rate: stats.gamma(shape, scale=1 / rate),
    "Exponential": lambda rate: stats.expon(scale=1 / rate),
    "InvGamma": lambda shape, scale: stats.invgamma(shape, scale=scale),
    "Weibull": lambda shape, scale: stats.weibull_min(shape, scale=scale),
    "Beta": stats.beta,
    "Gumbel": stats.gumbel_r,
    "SkewNormal": lambda loc, scale, shape: stats.skewnorm(shape, loc, scale),
    "InvGaussian": lambda mean, shape: stats.invgauss(mean / shape, scale=shape),
    "Pareto": lambda least, shape: stats.pareto(shape, scale=least),
    "VonMises": von_mises,
    "Geometric": lambda p: stats.geom(p, -1),
    "Bernoulli": stats.bernoulli,
    "Binomial": stats.binom,
    "BetaBinomial": stats.betabinom,
    "Poisson": stats.poisson,
    "NegBinomial": lambda mean, k: stats.nbinom(k, k / (k + mean)) if k < 1e15 else stats.poisson(mean),
}


@dataclass(frozen=True)
class Tail:
    family: str
    args: tuple[float, ...]  # an int is a number of trials
    side: str  # ">" or "<="
    limit: float

    def __str__(self):
        return f"{self.family}{self.args} {self.side} {self.limit}"

    def log_chance(self):
        law, half, above = _SCIPY[self.family](*self.args), self.family.startswith("Half"), self.side == ">"
        low, high = law.support()
        if hasattr(law, "pmf"):
            counts = np.arange(self.limit + 1, min(high, self.limit + 1e5) + 1) if above else np.arange(self.limit + 1)
            return special.logsumexp(law.logpmf(counts))
        # Over the log of the distance from the limit, so that a tail of any width is found.
        room = high - self.limit if above else self.limit - (0 if half else low)
        top = np.log(min(room, 1e30 * (1 + abs(self.limit))))
        logs = np.linspace(np.log(min(room, abs(self.limit))) - 45, top - 1e-13, 40001)
        with np.errstate(all="ignore"):
            heights = law.logpdf(self.limit + np.exp(logs) * (1 if above else -1)) + logs
        return heights.max() + np.log(integrate.simpson(np.exp(heights - heights.max()), x=logs)) + half * np.log(2)


def _both(family, args, floors, ceilings):
    return [*(Tail(family, args, "<=", end) for end in floors), *(Tail(family, args, ">", end) for end in ceilings)]


FAR_TAILS = [
    *_both("Normal", (0.7, 1.9), [-80, -3000], [300]),
    *_both("LogNormal", (0.3, 0.1), [0.02], [1e7]),
    *_both("StudentT", (4.5, 0.7, 1.9), [-1e80], [0.7, 30]),
    *_both("StudentT", (3000.5, 0.7, 1.9), [-30, -90], [1e4]),
    *_both("StudentT", (1e18, 0.7, 1.9), [-2, -30], [90]),
    *_both("Cauchy", (0.7, 1.9), [-1e20], [1e100]),
    *_both("Logistic", (0.7, 1.9), [-1600], [2e4]),
    *_both("Laplace", (0.7, 1.9), [-1600], [2e4]),
    *_both("HalfNormal", (1.9,), [1e-200], [80]),
    *_both("HalfCauchy", (1.9,), [1e-20], [1e20]),
    *_both("HalfStudentT", (400.5, 1.9), [1e-20], [1e3]),
    *_both("Uniform", (-0.4, 2.6), [-0.3], []),
    *_both("Gamma", (2.5, 1.7), [1e-30, 1e-200], [100, 130, 480, 1e6]),
    *_both("Gamma", (5000.5, 1.7), [100, 1600, 2300, 2900], [3000, 3700, 5000]),
    *_both("Gamma", (0.01, 1.7), [], [1e-100, 2, 480]),
    *_both("Exponential", (1.7,), [1e-200], [6000]),
    *_both("InvGamma", (3.5, 1.7), [2e-3, 1e-5], [1e100]),
    *_both("Weibull", (60.5, 2.3), [1e-6], [2.7]),
    *_both("Beta", (2.5, 4.2), [1e-150], [0.9999]),
    *_both("Beta", (3000.5, 9000.5), [0.001, 0.12, 0.18, 0.25], [0.3, 0.45, 0.95]),
    *_both("Gumbel", (0.7, 1.9), [-13], [2e3]),
    *_both("SkewNormal", (0.7, 1.9, 6.5), [-14, 0.8], [90]),
    *_both("InvGaussian", (1.9, 2.5), [1e-3], [3e3]),
    *_both("Pareto", (0.7, 40.5), [0.71], [1e5]),
    *_both("VonMises", (2.9, 900.5), [], [3.1]),
    *_both("VonMises", (0.4, 900.5), [-1.5], []),
    *_both("Geometric", (0.35,), [2], [3000]),
    *_both("Bernoulli", (1e-200,), [], [0]),
    *_both("Binomial", (20000, 0.35), [0, 4400, 6000, 7000], [9700, 19999]),
    *_both("BetaBinomial", (900, 3000.5, 3000.5), [5, 440], [895]),
    *_both("BetaBinomial", (5000, 2.5, 9000.5), [], [2, 800]),
    *_both("Poisson", (3.4,), [], [60, 250, 3000]),
    *_both("Poisson", (1e4,), [0, 6200, 9000], [10100, 14500]),
    *_both("NegBinomial", (3.4, 1.7), [], [2000, 3e4]),
    *_both("NegBinomial", (9000.0, 4000.5), [0, 3000], [2e4]),
    *_both("NegBinomial", (900.0, 1e18), [10, 700, 900], [3000]),
]


def program_of_tails(tails):
    """A censored line for each. Every argument reads a standard Normal unknown of its own, and is right at 0."""
    lines, table = [], {"one": [1.0]}
    for at, tail in enumerate(tails):
        names = [f"d{at}_{position}" for position in range(len(tail.args))]
        args = [
            str(arg) if isinstance(arg, int) else f"{arg} * 2 * inv_logit({name} / 10)"
            for arg, name in zip(tail.args, names, strict=True)
        ]
        option = "censored" if tail.side == ">" else "censored_below"
        lines += [f"{name} ~ Normal(0, 1)" for name in names if name in "".join(args)]
        lines += [f"y{at} ~ {tail.family}({', '.join(args)}, {option}=one == 1)"]
        table[f"y{at}"] = [tail.limit]
    return hdsl.parse("\n".join(lines)).bind(table).model.program


# Lines that an engine might spell itself, with a value, at arguments where a careless formula overflows.
# {0} is near 1, and {1} is near 0.
EXTREMES = [
    *(
        (f"{family}(1e4 + {{1}}, {{0}})", y)
        for family in ("Logistic", "Laplace", "Cauchy")
        for y in (10001, -2000, 3e4)
    ),
    ("Normal(1e9 + {1}, {0})", 1e9 + 2),
    ("Normal(0, 1e-100 * {0})", 1e-100),
    ("Normal({1}, 1e100 * {0})", 1e100),
    ("StudentT(3 * {0}, 1e6 + {1}, {0})", -1e9),
    ("StudentT(1e15, {1}, {0})", 2),
    ("HalfStudentT(1e15, {0})", 2),
    ("LogNormal(600 + {1}, {0})", 1e260),
    ("Gamma(1e6 * {0}, 1e6 * {0})", 1.001),
    ("Gamma(1e-3 * {0}, {0})", 1e-300),
    ("InvGamma(1e6 * {0}, 1e6 * {0})", 1.001),
    ("Exponential(1e-100 * {0})", 1e103),
    ("Weibull(300 * {0}, 1e4 * {0})", 1e4),
    ("Weibull(300, 1e4 * {0})", 100),
    ("Beta(1e6 * {0}, 2e6 * {0})", 0.333),
    ("Bernoulli(inv_logit(50 + {1}))", 0),
    ("Bernoulli(inv_logit(-900 + {1}))", 1),
    ("Bernoulli(inv_probit(50 + {1}))", 0),
    ("Binomial(10, inv_logit(900 + {1}))", 3),
    ("Poisson(exp(-900 + {1}))", 2),
    ("NegBinomial(exp(1 + {1}), 1e17 * {0})", 2),
    ("NegBinomial(3 * {0}, 1e17 * {0})", 2),
    ("NegBinomial(1e9 * {0}, 1e-3 * {0})", 2),
    ("Poisson(2000 * {0}, zero_inflated=0.2 * {0})", 0),
    ("Binomial(10, inv_logit(50 + {1}), zero_inflated=0.2 * {0})", 3),
    ("Normal({1}, {0}, lower=100)", 100.01),
    ("Normal({1}, {0}, upper=-100)", -100.01),
    ("Normal({1}, {0}, lower=100, upper=101)", 100.01),
    ("Normal({1}, 1e17 * {0}, lower=0, upper=1)", 0.5),
    ("HalfNormal({0}, lower=100)", 100.01),
    ("Cauchy({1}, {0}, lower=1e20)", 2e20),
    ("Gamma(2 * {0}, {0}, lower=1000)", 1001),
    ("Poisson(3 * {0}, lower=400)", 401),
]


def program_of_extremes(extremes):
    lines = [f"a{at} ~ Normal(0, 1)" for at in range(len(extremes))]
    for at, (line, _) in enumerate(extremes):
        lines.append(f"y{at} ~ {line.format(f'(2 * inv_logit(a{at} / 100))', f'a{at}')}")
    return hdsl.parse("\n".join(lines)).bind({f"y{at}": [y] for at, (_, y) in enumerate(extremes)}).model.program
