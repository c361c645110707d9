"""A distribution with its arguments, truncation and zero inflation."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from hdsl.distributions.continuous import FLAT
from hdsl.distributions.family import Family
from hdsl.distributions.maths import exp, log, log1m_exp
from hdsl.expr import ZERO, Const, Expr, Index, Range, call, range_of, restrict, sum_of, walk

IMPOSSIBLE = call("log_indicator", 0)
NARROW = 1e-6  # an interval with less than this share of its tail is measured by its width


def _wall(low: Expr, high: Expr) -> Expr:
    """0 where low <= high and -inf elsewhere. Nothing, if that is sure to hold."""
    return ZERO if range_of(high - low).low >= 0 else call("log_indicator", call("le", low, high))


def _may_reach(gap: Expr) -> bool:
    """Whether a gap can be 0 or less. One that a continuous unknown only approaches cannot."""
    least = range_of(gap).low
    return least < 0 or (least == 0 and (not gap.vars or any(getattr(node, "discrete", False) for node in walk([gap]))))


def _unless(condition: Expr, special: Expr, usual: Expr) -> Expr:
    """As `if_else`, but settled at once where the data settle it."""
    never, always = range_of(condition).high == 0, range_of(condition).low == 1
    return usual if never else special if always else call("if_else", condition, special, usual)


def _tighter(how: str, own: Expr | None, given: Expr | None) -> Expr | None:
    if own is None or given is None:
        return own or given
    gap = range_of(given - own if how == "max" else own - given)
    return given if gap.low >= 0 else own if gap.high <= 0 else call(how, own, given)


@dataclass(frozen=True)
class Law:
    """`args` follow `family.params`. `lower` and `upper` truncate, inclusively; zero inflation applies after.

    A hurdle is zero inflation of a law that has no zero of its own: a continuous one, or counts from 1.
    """

    family: Family
    args: tuple[Expr, ...] = ()
    lower: Expr | None = None
    upper: Expr | None = None
    zero_inflated: Expr | None = None
    weighted: bool = field(default=False, kw_only=True)  # its line has weights, which no closed form allows for

    @property
    def truncated(self) -> bool:
        return self.lower is not None or self.upper is not None

    @property
    def plain(self) -> bool:
        return not (self.truncated or self.zero_inflated or self.weighted)

    @property
    def is_hurdle(self) -> bool:
        has_own_zero = self.family.discrete and not (self.lower and range_of(self.lower).low > 0)
        return self.zero_inflated is not None and not has_own_zero

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return (*self.args, *(part for part in (self.lower, self.upper, self.zero_inflated) if part))

    @property
    def vars(self) -> frozenset[str]:
        return frozenset().union(*(expr.vars for expr in self.exprs))

    def map(self, change: Callable[[Expr], Expr]) -> Law:
        extras = (part and change(part) for part in (self.lower, self.upper, self.zero_inflated))
        return Law(self.family, tuple(map(change, self.args)), *extras, weighted=self.weighted)

    def restrict(self, index: Index) -> Law:
        """The law of the elements that `index` picks."""
        return self.map(lambda expr: restrict(expr, index) if expr.dim is index.into else expr)

    def natural_ends(self) -> tuple[Expr | None, Expr | None]:
        """The least and greatest values before truncation; None where there is none."""
        if self.family.ends:
            return self.family.ends(*self.args)
        low, high = (Const(end) if math.isfinite(end) else None for end in self.family.support.range)
        return low, high

    def ends(self) -> tuple[Expr | None, Expr | None]:
        """The least and greatest values after truncation, and before zero inflation."""
        low, high = self.natural_ends()
        return _tighter("max", low, self.lower), _tighter("min", high, self.upper)

    def range(self) -> Range:
        low, high = self.ends()
        least = range_of(low).low if low else -math.inf
        return Range(0 if self.zero_inflated else least, range_of(high).high if high else math.inf)

    def walls(self, x: Expr | None = None) -> Expr:
        """-inf where an argument leaves its domain or `x` leaves the support; ZERO if neither can happen."""
        ranges = [domain.range for domain in self.family.params.values()]
        limited = [*zip(self.args, ranges, strict=False), (self.zero_inflated or ZERO, Range(0, 1))]
        walls = []
        for arg, (least, most) in limited:
            if arg.vars:
                walls += [_wall(Const(least), arg)] if math.isfinite(least) else []
                walls += [_wall(arg, Const(most))] if math.isfinite(most) else []
        return sum_of(walls) + (self._support_walls(x) if x else ZERO)

    def _support_walls(self, x: Expr) -> Expr:
        low, high = self.ends()
        return sum_of(_wall(a, b) for a, b in ((low, x), (x, high)) if a and b and (a.vars or b.vars))

    def log_density(self, x: Expr, *, inside: bool = False) -> Expr:
        """The normalised log density. Known values were checked on binding; `inside` vouches for an unknown one."""
        if self.zero_inflated is None:
            return self.family.log_density(x, *self.args) - self.log_mass() + self.walls(None if inside else x)
        is_zero, extra = call("eq", x, 0), self.zero_inflated
        at = x if self.family.discrete else x + 0.5 * is_zero  # an unused branch must still have a gradient
        counted = log(1 - extra) + replace(self, zero_inflated=None).log_density(at, inside=True)
        zeros = call("log_add_exp", log(extra), counted)
        if self.is_hurdle:
            zeros = log(extra)
        elif self.lower:  # truncation may leave the extra zeros as the only ones
            zeros = call("if_else", call("gt", self.lower, 0), log(extra), zeros)
        return call("if_else", is_zero, zeros, counted + self._support_walls(x)) + self.walls()

    def log_sf(self, x: Expr) -> Expr:
        """log P(X > x), for x below the greatest value."""
        above = self._log_between(_tighter("max", x, self._just_below()), self.upper) - self.log_mass()
        if self.zero_inflated:
            above = _unless(call("lt", x, 0), ZERO, above + log(1 - self.zero_inflated))
        return above + self.walls()

    def log_cdf(self, x: Expr) -> Expr:
        """log P(X <= x), for x no less than the least value."""
        top = _tighter("min", self._past_the_zeros(x), self.upper)
        below = self._log_between(self._just_below(), top) - self.log_mass()
        if extra := self.zero_inflated:
            below = call("log_add_exp", log(extra), log(1 - extra) + below)
            if least := self.lower if self.family.discrete else self.ends()[0]:
                below = _unless(call("lt" if self.family.discrete else "le", x, least), log(extra), below)
        return below + self.walls()

    def log_chance(self, low: Expr, high: Expr) -> Expr:
        """log P(low < X <= high), for an interval that holds some values and none of the extra zeros."""
        inside = self._log_between(_tighter("max", low, self._just_below()), _tighter("min", high, self.upper))
        return inside - self.log_mass() + log(1 - (self.zero_inflated or ZERO)) + self.walls()

    def given_above(self, x: Expr) -> Law:
        """The law of X, given that X > x."""
        lower = _tighter("max", x + float(self.family.discrete), self.lower)
        extra = self.zero_inflated and call("lt", x, 0) * self.zero_inflated
        return replace(self, lower=lower, zero_inflated=extra)

    def given_at_most(self, x: Expr) -> Law:
        """The law of X, given that X <= x."""
        if self.zero_inflated is None:
            return replace(self, upper=_tighter("min", x, self.upper))
        upper = _tighter("min", self._past_the_zeros(x), self.upper)
        return replace(self, upper=upper, zero_inflated=exp(log(self.zero_inflated) - self.log_cdf(x)))

    def log_mass(self) -> Expr:
        """The log of the probability that truncation keeps."""
        return ZERO if self.family is FLAT else self._log_between(self._just_below(), self.upper)

    def _past_the_zeros(self, x: Expr) -> Expr | None:
        """A limit that leaves only the extra zeros is moved to where the rest has some chance, and so a gradient."""
        if self.zero_inflated is None or self.family.discrete:
            return _tighter("max", x, self.lower) if self.zero_inflated else x
        least = self.ends()[0] or ZERO
        return _unless(call("le", x, least), 2 * least + 0.5, x)

    def _just_below(self) -> Expr | None:
        return self.lower - 1 if self.lower and self.family.discrete else self.lower

    def _log_between(self, low: Expr | None, high: Expr | None) -> Expr:
        """log P(low < X <= high) before truncation, from whichever tail keeps its digits."""
        if low is None or high is None:
            return self.log_tail(low, above=True) if low else self.log_tail(high, above=False) if high else ZERO
        below_low, below_high = self.log_tail(low, above=False), self.log_tail(high, above=False)
        above_low, above_high = self.log_tail(low, above=True), self.log_tail(high, above=True)
        in_left_tail = call("lt", below_high, above_low)
        larger = call("if_else", in_left_tail, below_high, above_low)
        log_ratio = call("if_else", in_left_tail, below_low, above_high) - larger
        if self.family.location is None:
            return larger + log1m_exp(log_ratio)
        by_width = self.family.log_density((low + high) / 2, *self.args) + log(call("max", high - low, 0))
        return call(
            "if_else", call("gt", log_ratio, -NARROW), by_width, larger + log1m_exp(call("min", log_ratio, -NARROW))
        )

    def log_tail(self, x: Expr, *, above: bool) -> Expr:
        """log P(X > x) or log P(X <= x) before truncation, for any x."""
        formula, discrete = self.family.log_sf if above else self.family.log_cdf, self.family.discrete
        assert formula
        low, high = self.natural_ends()
        under = call("lt" if discrete else "le", x, low) if low and _may_reach(x - low + float(discrete)) else ZERO
        over = call("ge", x, high) if high and _may_reach(high - x) else ZERO
        # Where the answer is 0 or 1 the formula is given another point, so that it keeps a gradient.
        inside = (low or ZERO) if discrete else (low + high) / 2 if low and high else 2 * (low or ZERO) + 1
        tail = formula(_unless(over, inside, _unless(under, inside, x)), *self.args)
        at_low, at_high = (ZERO, IMPOSSIBLE) if above else (IMPOSSIBLE, ZERO)
        return _unless(under, at_low, _unless(over, at_high, tail))
