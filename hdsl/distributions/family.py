"""The declaration of a distribution."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hdsl.arrays import Bools, Floats
from hdsl.expr import Expr, Range


@dataclass(frozen=True)
class Constraint:
    """The values that an argument or an outcome may take."""

    description: str
    range: Range = field(default_factory=Range)
    open: bool = False  # the ends themselves are excluded
    whole: bool = False

    def holds(self, values: Floats) -> Bools:
        low, high = self.range
        inside = (values > low) & (values < high) if self.open else (values >= low) & (values <= high)
        return inside & np.isfinite(values) & (values == np.floor(values) if self.whole else True)


REAL = Constraint("a finite number")
POSITIVE = Constraint("above 0", Range(0, math.inf), open=True)
NON_NEGATIVE = Constraint("0 or more", Range(0, math.inf))
PROBABILITY = Constraint("between 0 and 1", Range(0, 1))
FRACTION = Constraint("strictly between 0 and 1", Range(0, 1), open=True)
CORRELATION = Constraint("strictly between -1 and 1", Range(-1, 1), open=True)
ANGLE = Constraint("an angle from -pi() to pi(), in radians", Range(-math.pi, math.pi))
WHOLE = Constraint("a whole number", whole=True)
COUNT = Constraint("a whole number, 0 or more", Range(0, math.inf), whole=True)
BINARY = Constraint("0 or 1", Range(0, 1), whole=True)


@dataclass(frozen=True)
class Convention:
    """Another way to give a family's arguments, such as `precision=`."""

    params: Mapping[str, Constraint]
    to_standard: Callable[..., tuple[Expr, ...]]


@dataclass(frozen=True, eq=False)
class Family:
    """A distribution. Formulae take expressions, `x` first and then the parameters in order."""

    name: str
    params: Mapping[str, Constraint]
    support: Constraint
    log_density: Callable[..., Expr]  # normalised, for valid parameters and x inside the support
    draw: Callable[..., Any] | None  # (rng, size, *parameter arrays); None if improper
    log_cdf: Callable[..., Expr] | None = None  # P(X <= x), for x at which it is neither 0 nor 1
    log_sf: Callable[..., Expr] | None = None  # P(X > x)
    conventions: tuple[Convention, ...] = ()
    ends: Callable[..., tuple[Expr | None, Expr | None]] | None = None  # where parameters bound the support
    # A typical value and spread on the scale of `link`, for standardising an unknown. A discrete family needs them.
    standard: Callable[..., tuple[Expr, Expr]] | None = None
    link: str = "identity"
    location: int | None = None  # if the last two parameters shift and scale the distribution, the first of them
    divided: Callable[..., tuple[Expr, ...]] | None = None  # (c, *parameters): those of X / c, for a number c above 0
    poles: tuple[int | None, int | None] = (None, None)  # for each end, the shape that below 1 piles up mass there
    whole_vectors: frozenset[int] = frozenset()  # parameters that are one vector for all elements

    @property
    def discrete(self) -> bool:
        return self.support.whole
