"""The sets that unknowns lie in, each with its one transform from unconstrained space.

The continuous transforms are Stan's (Stan Reference Manual, "Constraint Transforms") and PyMC's, so starting points and
scales carry over to those engines. A transform is an expression, which gives its gradient and its generated code.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hdsl.arrays import Floats
from hdsl.distributions import Law
from hdsl.distributions.maths import exp, log, softplus
from hdsl.expr import ZERO, Const, Data, Dim, Expr, Index, Matrix, Tape, Var, call, matmul, sum_by, take


@dataclass(frozen=True)
class Domain:
    """The real line, which needs no transform. Each subclass is a part of it, or of a vector of them."""

    def constrain(self, free: Expr) -> tuple[Expr, Expr]:
        """The value at an unconstrained point, and each element's share of the log Jacobian."""
        return free, ZERO

    def unconstrain(self, value: Expr) -> Expr:
        """The inverse of `constrain`. NaN outside the domain."""
        return value

    def arranged(self, draws: Floats) -> Floats:
        """A draw of the whole unknown, from independent draws of its elements along the last axis."""
        return draws


@dataclass(frozen=True)
class Bounded(Domain):
    """A half line, by the log of the gap to its end; or an interval, by the log odds."""

    low: Expr | None
    high: Expr | None

    def constrain(self, free: Expr) -> tuple[Expr, Expr]:
        low, high = self.low, self.high
        if low and high:
            return low + (high - low) * call("inv_logit", free), log(high - low) + free - 2 * softplus(free)
        return low + exp(free) if low else (high or ZERO) - exp(free), free

    def unconstrain(self, value: Expr) -> Expr:
        if self.low:
            return log(value - self.low) - (log(self.high - value) if self.high else ZERO)
        return log((self.high or ZERO) - value)


@dataclass(frozen=True)
class Whole(Domain):
    """Whole numbers, by rounding a real one that the law has standardised. Each step carries its number's chance."""

    law: Law

    def _standard(self) -> tuple[Expr, Expr]:
        assert self.law.family.standard
        return self.law.family.standard(*self.law.args)

    def constrain(self, free: Expr) -> tuple[Expr, Expr]:
        (centre, spread), (low, high) = self._standard(), self.law.ends()
        value = call("floor", centre + spread * free + 0.5)
        inside = call("and", call("ge", value, low or -math.inf), call("le", value, high or Const(math.inf)))
        inside = call("or", inside, call("eq", value, 0)) if self.law.zero_inflated else inside
        return value, log(spread) + call("log_indicator", inside)

    def unconstrain(self, value: Expr) -> Expr:
        """The middle of the number's step."""
        centre, spread = self._standard()
        return (value - centre) / spread


@dataclass(frozen=True)
class Ordered(Domain):
    """Rising vectors, by the first element and the logs of the steps after it. All elements share one law.

    With several `runs` of equal length laid end to end, that holds for each run. If the law has bounds, it is the
    values on their unconstrained scale that are built in this way.
    """

    dim: Dim
    runs: int = 1
    within: Domain = Domain()

    @property
    def length(self) -> int:
        return self.dim.size // self.runs

    def _is_later(self) -> Data:
        return Data("is_later", np.arange(self.dim.size) % self.length > 0, self.dim)

    def constrain(self, free: Expr) -> tuple[Expr, Expr]:
        sums: Any = np.tri(self.length)
        if self.runs > 1:
            from scipy import sparse

            sums = sparse.kron(sparse.eye_array(self.runs), sparse.csr_array(sums), "csr")
        later, running_sum = self._is_later(), Matrix("running_sum", sums, self.dim, self.dim)
        rising = matmul(running_sum, call("if_else", later, exp(later * free), free))
        value, log_jacobian = self.within.constrain(self._turned(rising))
        return value, later * free + log_jacobian

    def _turned(self, values: Expr) -> Expr:
        """The transform for an upper bound alone is a falling one."""
        return -values if isinstance(self.within, Bounded) and not self.within.low else values

    def unconstrain(self, value: Expr) -> Expr:
        value = self._turned(self.within.unconstrain(value))
        before = Index("before", np.maximum(np.arange(self.dim.size) - 1, 0), self.dim, self.dim)
        return call("if_else", self._is_later(), log(value - take(value, before)), value)

    def arranged(self, draws: Floats) -> Floats:
        return np.sort(draws.reshape(*draws.shape[:-1], self.runs, -1), axis=-1).reshape(draws.shape)


@dataclass(frozen=True)
class Relative(Domain):
    """All real vectors, of which other statements read only `less_mean`. So the level of each part tells nothing."""

    parts: Index


def less_mean(var: Var, parts: Index) -> Expr:
    """Each element less the mean of its part. An element that is alone keeps its value."""
    counts = parts.counts.values
    return var - take(Data("per_member", (counts > 1) / counts.clip(1), parts.into) * sum_by(var, parts), parts)


def between(low: Expr | None, high: Expr | None) -> Domain:
    return Bounded(low, high) if low or high else Domain()


class RangeTransform:
    """The transform for the fixed range of a continuous variable, as functions of arrays."""

    def __init__(self, var: Var) -> None:
        low, high = (Const(end) if math.isfinite(end) else None for end in (var.low, var.high))
        domain, x = between(low, high), Var("x")
        self.domain, self.ends = domain, bool(low) + bool(high)
        self._constrain, self._unconstrain = Tape(domain.constrain(x)), Tape([domain.unconstrain(x)])

    def constrain(self, free: Floats) -> list[Floats]:
        """The values and the log Jacobian."""
        return self._constrain({"x": free})

    def unconstrain(self, values: Floats, farthest: float) -> Floats:
        """No further out than `farthest` on a log or logit scale, since a value may have rounded onto an end."""
        (free,) = self._unconstrain({"x": values})
        return free.clip(-farthest, farthest) if self.ends else free
