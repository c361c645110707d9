"""Every way to write a distribution in a spec, beside what SciPy says it means.

The ordinal laws, `DiscreteUniform`, `MvNormal`, `LKJ` and `Flat` have no such form, and are tested through whole specs.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

from scipy import stats


@dataclass(frozen=True)
class Spelling:
    template: str  # a right-hand side, with {} for each of `args`
    args: tuple[float, ...]  # real numbers, so a test may put an unknown in the place of any
    value: float
    scipy: Any  # frozen, before truncation and zero inflation
    lower: float | None = None
    upper: float | None = None
    zero_inflated: float | None = None
    censored: str = ""  # the option that says on which side of `value` the true value lies

    @property
    def discrete(self):
        return hasattr(self.scipy, "pmf")

    @property
    def plain(self):
        return (self.lower, self.upper, self.zero_inflated, self.censored) == (None, None, None, "")

    @property
    def text(self):
        return self.written()

    def written(self, args=None, censored_if="1 == 1"):
        """The right-hand side, with other text in the place of the arguments if that is given."""
        options = {"lower": self.lower, "upper": self.upper, "zero_inflated": self.zero_inflated}
        options[self.censored] = censored_if if self.censored else None
        extras = "".join(f", {name}={given}" for name, given in options.items() if given is not None)
        return self.template.format(*(self.args if args is None else args))[:-1] + extras + ")"

    @property
    def log_density(self):
        """Of `value`: truncation first, then zero inflation, then censoring."""
        above_upper = 0 if self.upper is None else self.scipy.sf(self.upper)
        kept = (1 if self.lower is None else self.scipy.sf(self.lower - self.discrete)) - above_upper
        if self.censored == "censored_below":
            chance = max(0, kept + above_upper - self.scipy.sf(self.value))
        elif self.censored:
            chance = self.scipy.sf(self.value) - above_upper
        else:
            chance = self.scipy.pmf(self.value) if self.discrete else self.scipy.pdf(self.value)
            chance *= self.lower is None or self.value >= self.lower
        extra = self.zero_inflated or 0
        return math.log(
            (1 - extra) * chance / kept
            + extra * (self.censored == "censored_below" if self.censored else self.value == 0)
        )


def _half_student(df, scale):
    class HalfStudent(stats.rv_continuous):
        def _pdf(self, x):
            return 2 * stats.t.pdf(x, df)

        def _cdf(self, x):
            return 2 * stats.t.cdf(x, df) - 1

        def _ppf(self, q):
            return stats.t.ppf((1 + q) / 2, df)

    return HalfStudent(a=0)(scale=scale)


def von_mises(loc, concentration):
    """From -pi to pi, where SciPy's own runs for a turn about `loc`."""
    circle = stats.vonmises(concentration, loc)

    class VonMises(stats.rv_continuous):
        def _logpdf(self, x):
            return circle.logpdf(x)

        def _pdf(self, x):
            return circle.pdf(x)

        def _cdf(self, x):
            return circle.cdf(x) - circle.cdf(-math.pi)

    return VonMises(a=-math.pi, b=math.pi)()


# Each with the bounds that its truncated forms use.
_POSITIONAL = [
    (Spelling("Normal({}, {})", (0.7, 1.9), 1.3, stats.norm(0.7, 1.9)), -0.4, 2.6),
    (Spelling("LogNormal({}, {})", (0.3, 0.8), 1.7, stats.lognorm(0.8, scale=math.exp(0.3))), 0.6, 3.1),
    (Spelling("StudentT({}, {}, {})", (4.5, 0.7, 1.9), 1.3, stats.t(4.5, 0.7, 1.9)), -0.4, 2.6),
    (Spelling("Cauchy({}, {})", (0.7, 1.9), 1.3, stats.cauchy(0.7, 1.9)), -0.4, 2.6),
    (Spelling("Logistic({}, {})", (0.7, 1.9), 1.3, stats.logistic(0.7, 1.9)), -0.4, 2.6),
    (Spelling("Laplace({}, {})", (0.7, 1.9), 1.3, stats.laplace(0.7, 1.9)), -0.4, 2.6),
    (Spelling("HalfNormal({})", (1.9,), 1.3, stats.halfnorm(scale=1.9)), 0.6, 3.1),
    (Spelling("HalfCauchy({})", (1.9,), 1.3, stats.halfcauchy(scale=1.9)), 0.6, 3.1),
    (Spelling("HalfStudentT({}, {})", (4.5, 1.9), 1.3, _half_student(4.5, 1.9)), 0.6, 3.1),
    (Spelling("Gamma({}, {})", (2.5, 1.7), 1.3, stats.gamma(2.5, scale=1 / 1.7)), 0.6, 3.1),
    (Spelling("Exponential({})", (1.7,), 1.3, stats.expon(scale=1 / 1.7)), 0.6, 3.1),
    (Spelling("InvGamma({}, {})", (3.5, 1.7), 1.3, stats.invgamma(3.5, scale=1.7)), 0.6, 3.1),
    (Spelling("Weibull({}, {})", (1.6, 2.3), 1.3, stats.weibull_min(1.6, scale=2.3)), 0.6, 3.1),
    (Spelling("Beta({}, {})", (2.5, 4.2), 0.3, stats.beta(2.5, 4.2)), 0.15, 0.6),
    (Spelling("Binomial(12, {})", (0.35,), 5, stats.binom(12, 0.35)), 2, 7),
    (Spelling("BetaBinomial(12, {}, {})", (2.5, 4.2), 5, stats.betabinom(12, 2.5, 4.2)), 2, 7),
    (Spelling("Poisson({})", (3.4,), 5, stats.poisson(3.4)), 2, 7),
    (Spelling("NegBinomial({}, {})", (3.4, 1.7), 5, stats.nbinom(1.7, 1.7 / (1.7 + 3.4))), 2, 7),
]

PLAIN = [
    *(spelling for spelling, _, _ in _POSITIONAL),
    Spelling("Uniform({}, {})", (-0.4, 2.6), 1.3, stats.uniform(-0.4, 3.0)),
    Spelling("Bernoulli({})", (0.35,), 0, stats.bernoulli(0.35)),
    Spelling("Gumbel({}, {})", (0.7, 1.9), 1.3, stats.gumbel_r(0.7, 1.9)),
    Spelling("SkewNormal({}, {}, {})", (0.7, 1.9, -2.5), 1.3, stats.skewnorm(-2.5, 0.7, 1.9)),
    Spelling("InvGaussian({}, {})", (1.9, 2.5), 1.3, stats.invgauss(1.9 / 2.5, scale=2.5)),
    Spelling("Pareto({}, {})", (0.7, 2.5), 1.3, stats.pareto(2.5, scale=0.7)),
    Spelling("VonMises({}, {})", (0.7, 1.9), 1.3, von_mises(0.7, 1.9)),
    Spelling("Geometric({})", (0.35,), 5, stats.geom(0.35, -1)),
]
CONVENTIONS = [
    Spelling("Normal({}, variance={})", (0.7, 1.9), 1.3, stats.norm(0.7, 1.9**0.5)),
    Spelling("Normal({}, precision={})", (0.7, 1.9), 1.3, stats.norm(0.7, 1.9**-0.5)),
    Spelling("LogNormal({}, variance={})", (0.3, 0.8), 1.7, stats.lognorm(0.8**0.5, scale=math.exp(0.3))),
    Spelling("LogNormal({}, precision={})", (0.3, 0.8), 1.7, stats.lognorm(0.8**-0.5, scale=math.exp(0.3))),
    Spelling("HalfNormal(variance={})", (1.9,), 1.3, stats.halfnorm(scale=1.9**0.5)),
    Spelling("HalfNormal(precision={})", (1.9,), 1.3, stats.halfnorm(scale=1.9**-0.5)),
    Spelling("Gamma({}, scale={})", (2.5, 1.7), 1.3, stats.gamma(2.5, scale=1.7)),
    Spelling("Exponential(scale={})", (1.7,), 1.3, stats.expon(scale=1.7)),
    Spelling("Geometric(mean={})", (3.0,), 5, stats.geom(0.25, -1)),
    Spelling("Beta(mean={}, size={})", (0.4, 7.5), 0.3, stats.beta(3.0, 4.5)),
]
LINKED = [
    Spelling("Bernoulli(inv_logit({}))", (0.6,), 1, stats.bernoulli(stats.logistic.cdf(0.6))),
    Spelling("Bernoulli(inv_probit({}))", (0.6,), 0, stats.bernoulli(stats.norm.cdf(0.6))),
    Spelling("Bernoulli(inv_cloglog({}))", (0.6,), 1, stats.bernoulli(stats.gumbel_l.cdf(0.6))),
    Spelling("Binomial(12, inv_logit({}))", (0.6,), 5, stats.binom(12, stats.logistic.cdf(0.6))),
    Spelling("Poisson(exp({}))", (0.6,), 5, stats.poisson(math.exp(0.6))),
    Spelling("NegBinomial(exp({}), {})", (0.6, 1.7), 5, stats.nbinom(1.7, 1.7 / (1.7 + math.exp(0.6)))),
]
TRUNCATED = [
    replace(spelling, lower=lower, upper=upper)
    for spelling, least, most in _POSITIONAL
    for lower, upper in [(least, None), (None, most), (least, most)]
]
_COUNTS = [spelling for spelling, _, _ in _POSITIONAL if spelling.discrete]
ZERO_INFLATED = [
    *(replace(spelling, value=value, zero_inflated=0.2) for spelling in _COUNTS for value in (0, 5)),
    *(replace(spelling, value=0, upper=7, zero_inflated=0.2) for spelling in _COUNTS),
]
CENSORED = [
    # Tails that are integrals are slow to compile, so FAR_TAILS alone has them.
    *(replace(spelling, censored="censored") for spelling in PLAIN if not spelling.text.startswith(("Skew", "Von"))),
    replace(PLAIN[0], value=20.0, censored="censored"),  # ten sds out, where 1 - cdf is 0
    *(replace(PLAIN[0], lower=-0.4, upper=2.6, censored=side) for side in ("censored", "censored_below")),
    *(replace(_COUNTS[2], lower=2, zero_inflated=0.2, censored=side) for side in ("censored", "censored_below")),
    replace(_COUNTS[2], value=0, zero_inflated=0.2, censored="censored_below"),
]
SPELLINGS = [*PLAIN, *CONVENTIONS, *LINKED, *TRUNCATED, *ZERO_INFLATED, *CENSORED]
