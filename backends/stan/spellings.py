"""How Stan spells hdsl's distributions, where its own form is exact and stable."""

from collections.abc import Callable
from dataclasses import dataclass

from hdsl.distributions import Law
from hdsl.expr import ONE, ZERO, Apply, Expr, sum_of, walk
from hdsl.expr.build import argument_of
from hdsl.expr.linear import summands
from hdsl.expr.ranges import may_vanish
from hdsl.ir import Program

_SAME_ARGUMENTS = {
    "Normal": "normal",
    "LogNormal": "lognormal",
    "StudentT": "student_t",
    "Cauchy": "cauchy",
    "Logistic": "logistic",
    "Laplace": "double_exponential",
    "Uniform": "uniform",
    "Gumbel": "gumbel",
    "Gamma": "gamma",
    "Exponential": "exponential",
    "InvGamma": "inv_gamma",
    "Weibull": "weibull",
    "Beta": "beta",
    "Bernoulli": "bernoulli",
    "Binomial": "binomial",
    "BetaBinomial": "beta_binomial",
    "Poisson": "poisson",
    "NegBinomial": "neg_binomial_2",
    "OrderedLogistic": "ordered_logistic",
}
HALVES = {"HalfNormal": "normal", "HalfCauchy": "cauchy", "HalfStudentT": "student_t"}
# The position of the argument that has a link-scale form, the inverse link, and the suffix of that form.
_LINKS = {
    "bernoulli": (0, "inv_logit", "logit"),
    "binomial": (1, "inv_logit", "logit"),
    "poisson": (0, "exp", "log"),
    "neg_binomial_2": (0, "exp", "log"),
}
_GLMS = frozenset({"normal", "bernoulli_logit", "poisson_log"})
_LIGHT_TAILS = frozenset({"Gamma", "Exponential", "Uniform", "Normal", "HalfNormal"})


@dataclass(frozen=True)
class Native:
    """One of Stan's distributions. A `_glm` form also has `slopes`: pairs of a coefficient and a known vector."""

    name: str
    args: tuple[Expr, ...]
    slopes: tuple[tuple[Expr, Expr], ...] = ()

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return (*self.args, *(part for slope in self.slopes for part in slope))

    @property
    def trials(self) -> tuple[Expr, ...]:
        """The arguments that must be ints."""
        return self.args[:1] if self.name in ("binomial", "binomial_logit", "beta_binomial") else ()

    def map(self, change: Callable[[Expr], Expr]) -> Native:
        return Native(self.name, tuple(map(change, self.args)), tuple((change(b), change(x)) for b, x in self.slopes))


def spelled(law: Law) -> Native | None:
    """The law's family and arguments, without truncation or zero inflation. A half is spelled as its whole."""
    family = law.family.name
    if family in HALVES:
        return Native(HALVES[family], (*law.args[:-1], ZERO, law.args[-1]))
    return Native(_SAME_ARGUMENTS[family], law.args[: len(law.family.params)]) if family in _SAME_ARGUMENTS else None


def density_form(law: Law, program: Program) -> Native | None:
    """What follows `~`, or None if the log density must be written out."""
    if law.zero_inflated or not (native := spelled(law)):
        return None
    if native.name == "neg_binomial_2" and not _stays_moderate(native.args[1], program):
        return None  # its gradient in a huge shape is noise
    if native.name in _LINKS:
        at, inverse, suffix = _LINKS[native.name]
        if linear := argument_of(inverse, native.args[at]):
            return Native(f"{native.name}_{suffix}", (*native.args[:at], linear, *native.args[at + 1 :]))
    if native.name == "normal" and native.args == (ZERO, ONE):
        return Native("std_normal", ())
    return native if _is_safe(native, program) else None


def _is_safe(native: Native, program: Program) -> bool:
    match native.name:
        case "logistic":  # its gradient takes exp(location / scale), which overflows
            return False
        case "beta_binomial":  # its differences of log-gammas round to noise, which makes false modes
            return False
        case "student_t":  # the same, if the degrees of freedom can become huge
            return _stays_moderate(native.args[0], program)
        case "bernoulli" | "binomial":  # under probit and cloglog, 1 - p rounds to 0 early
            p = native.args[-1]
            return not (argument_of("inv_probit", p) or argument_of("neg", p) or may_vanish(p))
        case "poisson" | "neg_binomial_2":
            return not may_vanish(native.args[0])  # at a mean of 0, Stan's own gradient is not a number
    return True


def _stays_moderate(shape: Expr, program: Program) -> bool:
    laws = [unknown.law for unknown in program.unknowns if unknown.name in shape.vars]
    linear = all(node.function == "add" for node in walk([shape]) if isinstance(node, Apply))
    return not laws or (linear and all(law.family.name in _LIGHT_TAILS for law in laws))


def as_glm(native: Native) -> Native:
    """The `_glm` form, whose gradient is much quicker, if the first argument has slopes on known vectors."""
    if native.name not in _GLMS or any(arg.dim for arg in native.args[1:]):
        return native
    slopes, others = [], []
    for term in summands(native.args[0]):
        if slope := _slope(term):
            slopes.append(slope)
        else:
            others.append(term)
    name = "normal_id_glm" if native.name == "normal" else f"{native.name}_glm"
    return Native(name, (sum_of(others), *native.args[1:]), tuple(slopes)) if slopes else native


def _slope(term: Expr) -> tuple[Expr, Expr] | None:
    if isinstance(term, Apply) and term.function == "mul":
        for coefficient, column in (term.children, term.children[::-1]):
            if coefficient.vars and not coefficient.dim and column.dim and not column.vars:
                return coefficient, column
    return None
