"""The functions of the hyperparameters in which a transport is linear, and the refits that give their weights."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from hdsl.arrays import Floats
from hdsl.density.laplace import Conditional, Laplace, UnsettledError
from hdsl.density.tuning import DRIVERS, NUDGES
from hdsl.expr import ONE, Data, Dim, Expr, Index, Matrix, evaluate, matmul, sum_of, take


@dataclass(frozen=True)
class Feature:
    """(a x + b) / (c x + d), of one source x. All have this form, so that a few calls compute them together."""

    source: Expr
    a: float = 1
    b: float = 0
    c: float = 0
    d: float = 1

    def at(self, x: float) -> float:
        return (self.a * x + self.b) / (self.c * x + self.d)


CONSTANT = Feature(ONE)


class Features:
    def __init__(self, features: Sequence[Feature]) -> None:
        self.all = list(dict.fromkeys([CONSTANT, *features]))
        self.dim = Dim("feature", len(self.all))
        sources = dict.fromkeys(feature.source for feature in self.all)
        x = sum_of(Data("is_source", [own.source is x for own in self.all], self.dim) * x for x in sources)
        a, b, c, d = (Data(name, [getattr(own, name) for own in self.all], self.dim) for name in "abcd")
        self.values = (a * x + b) / (c * x + d)

    def only(self, weights: Floats, feature: Feature) -> Floats:
        """Weights for each element and feature, which are 0 but for this one."""
        return np.outer(weights, [own == feature for own in self.all])

    def combined(self, name: str, weights: Floats, dim: Dim) -> Expr:
        """The weighted sum of the features, for each element."""
        if weights[:, 1:].any():
            return matmul(Matrix(name, weights, dim, self.dim), self.values)
        return ONE if (weights[:, 0] == 1).all() else Data(name, weights[:, 0], dim)


@dataclass(frozen=True)
class Refit:
    """The approximation after one hyperparameter was nudged."""

    fit: Conditional
    at: Mapping[str, Floats]
    source: float  # the value there of the features' source


@dataclass(frozen=True)
class Sweep:
    """Refits along one hyperparameter, through which the transport is to pass."""

    refits: Sequence[Refit]
    moves: Sequence[Feature]  # one for each refit, and 0 at the fitted value
    variances: Sequence[Feature]  # 1 at the fitted value: one that rises, and for a shape one that falls
    block: int | None = None  # if it is a block's scale


def sweeps(laplace: Laplace, base: Conditional, beside: Mapping[str, Floats]) -> Iterator[Sweep]:
    """`beside` has each hyperparameter about one sd from its fitted value."""
    for number, block in enumerate(laplace.field.blocks):
        if block.scale.vars and block.scale.dim is None:
            with suppress(UnsettledError):
                yield _along_scale(laplace, base, number, evaluate(laplace.relative(block.scale), beside).item())
    # The others that matter are such as a dispersion, cut points, or a slope with a bounded prior.
    drivers = [unknown for unknown in laplace.field.hyperparameters if unknown.name in laplace.drivers]
    for var in (unknown.var for unknown in drivers if sum(driver.size for driver in drivers) <= DRIVERS):
        values = laplace.at[var.name]
        for element, (value, nudged) in enumerate(zip(values[0].tolist(), beside[var.name][0].tolist(), strict=True)):
            own = take(var, Index("element", np.asarray(element), None, var.dim)) if var.dim else var
            at = {**laplace.at, var.name: np.where(np.arange(values.size) == element, nudged, values)}
            variances = [Feature(own, d=value), Feature(own, 0, value, 1, 0)] if var.low >= 0 and not var.dim else []
            with suppress(UnsettledError):
                refit = Refit(laplace.refit(base, at, laplace.sds), at, nudged)
                yield Sweep([refit], [Feature(own, b=-value)], variances)


def _along_scale(laplace: Laplace, base: Conditional, number: int, ratio: float) -> Sweep:
    """The moves are bounded, since a scale may range from 0 to many times its fitted value."""
    nudge, refits = float(np.clip(3 * abs(np.log(ratio)), *NUDGES)), []
    for stretch in np.exp([nudge, -nudge]).tolist():
        sds = [sd * stretch if other == number else sd for other, sd in enumerate(laplace.sds)]
        refits.append(Refit(laplace.refit(base, laplace.at, sds), laplace.at, stretch**2))
    variance = laplace.relative(laplace.field.blocks[number].scale) ** 2
    return Sweep(refits, [Feature(variance, 1, -1, 1, halfway) for halfway in (1, 8)], [Feature(variance)], number)
