"""How JAGS spells distributions and expressions."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from hdsl.expr import ONE, ZERO, Const, Data, Dim, Expr, Index, Product, Reduce, Take, Var, call
from hdsl.expr.printer import COMPARE, UNARY, Code, Named, Printer

# JAGS keeps variables apart from functions and distributions, so only its keywords and our loop counters can clash.
RESERVED = frozenset({"model", "data", "var", "in", "for", "T", "I", "deviance", "i", "j"})


class Native(NamedTuple):
    """One of JAGS's distributions."""

    name: str
    args: tuple[Expr, ...]
    halved: bool = False  # it needs truncating at 0
    hides_sign: bool = False  # it would take a negative argument, which must have no density


def _whole(n: Expr) -> Expr:
    """JAGS takes as a count only what it can see to be one."""
    source = n.source if isinstance(n, Take) else n
    return n if isinstance(source, Const | Data) or (isinstance(source, Var) and source.discrete) else call("round", n)


# `power(x, k)` is x^k, multiplied out. InvGamma and BetaBinomial are absent: JAGS has no stable form of either.
SPELLINGS: dict[str, Callable[..., Native]] = {
    "Normal": lambda power, mean, sd: Native("dnorm", (mean, power(sd, -2)), hides_sign=True),
    "LogNormal": lambda power, mean, sd: Native("dlnorm", (mean, power(sd, -2)), hides_sign=True),
    "StudentT": lambda power, df, loc, scale: Native("dt", (loc, power(scale, -2), df), hides_sign=True),
    "Cauchy": lambda power, loc, scale: Native("dt", (loc, power(scale, -2), ONE), hides_sign=True),
    "Logistic": lambda power, loc, scale: Native("dlogis", (loc, power(scale, -1))),
    "Laplace": lambda power, loc, scale: Native("ddexp", (loc, power(scale, -1))),
    "HalfNormal": lambda power, sd: Native("dnorm", (ZERO, power(sd, -2)), halved=True, hides_sign=True),
    "HalfCauchy": lambda power, scale: Native("dt", (ZERO, power(scale, -2), ONE), halved=True, hides_sign=True),
    "HalfStudentT": lambda power, df, scale: Native("dt", (ZERO, power(scale, -2), df), halved=True, hides_sign=True),
    "Uniform": lambda power, lower, upper: Native("dunif", (lower, upper)),
    "Gamma": lambda power, shape, rate: Native("dgamma", (shape, power(rate, 1))),
    "Exponential": lambda power, rate: Native("dexp", (power(rate, 1),)),
    "Weibull": lambda power, shape, scale: Native("dweib", (shape, scale**-shape), hides_sign=True),
    "Beta": lambda power, a, b: Native("dbeta", (a, b)),
    "Bernoulli": lambda power, p: Native("dbern", (p,)),
    "Binomial": lambda power, n, p: Native("dbin", (p, _whole(n))),
    "Poisson": lambda power, rate: Native("dpois", (rate,)),
    "NegBinomial": lambda power, mean, shape: Native("dnegbin", (shape / (shape + mean), shape)),
}
# These lose their digits when the shape is huge, so hdsl's own runs use the exact log density.
FRAGILE = frozenset({"Weibull", "NegBinomial"})
# JAGS truncates the others by differences and inverses of chances, which underflow in a tail.
TRUNCATED_IN_LOGS = frozenset({"Normal", "HalfNormal", "Cauchy", "HalfCauchy"})
LINKS = {"inv_logit": "logit", "exp": "log"}  # functions that JAGS can write on the left of `<-`


def counter(dim: Dim) -> str:
    return "i" if dim.is_rows else "j"


class JagsPrinter(Printer):
    """Prints one element of a vector, inside a loop over its dim."""

    symbols: Mapping[str, str] = {"and": "&&", "or": "||"}
    functions: Mapping[str, str] = {"if_else": "ifelse", "inv_logit": "ilogit", "lgamma": "loggam", "atan": "arctan"}

    def __init__(self, names: Mapping[Named, str], ranges: Mapping[Index, tuple[Expr, Expr]]) -> None:
        super().__init__(names)
        self.ranges = ranges  # for an index that is summed by, each position's first and last element

    def reference(self, expr: Expr) -> Code:
        return Code(f"{self.names[expr]}[{counter(expr.dim)}]" if expr.dim else self.names[expr])

    def number(self, value: float) -> Code:
        if math.isinf(value):  # JAGS has no word for infinity, but reads this as it
            return Code("1e999") if value > 0 else Code("-1e999", UNARY)
        return super().number(value)

    def take(self, node: Take) -> Code:
        index = node.index
        if index.dim is None:
            return Code(f"{self.names[node.source]}[{index.values.item() % index.into.size + 1}]")
        return Code(f"{self.names[node.source]}[{self.names[index]}[{counter(index.dim)}]]")

    def product(self, node: Product) -> Code:
        return Code(f"inprod({self.names[node.matrix]}[{counter(node.matrix.dim)}, ], {self.names[node.source]}[])")

    def reduce(self, node: Reduce) -> Code:
        span = ":".join(map(self.text, self.ranges[node.index])) if node.index else ""
        return Code(f"{node.how}({self.names[node.source]}[{span}])")

    def combine(self, function: str, *args: Code) -> Code:
        if function == "not":  # JAGS has no `!`
            return Code(f"{args[0].at_least(COMPARE + 1)} == 0", COMPARE)
        return super().combine(function, *args)
