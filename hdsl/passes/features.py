"""The functions of the hyperparameters in which a transport is linear, and the refits that give their weights."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from hdsl.arrays import Floats
from hdsl.density.laplace import Conditional, Laplace, UnsettledError
from hdsl.density.tuning import DRIVERS, NUDGES
from hdsl.expr import ONE, Data, Dim, Expr, Index, Matrix, Var, call, evaluate, matmul, sum_of, take
from hdsl.ir.domains import RangeTransform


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
        if block.scale.vars and block.scale.dim is None and not block.shapers:
            with suppress(UnsettledError):
                yield _along_scale(laplace, base, number, evaluate(laplace.relative(block.scale), beside).item())
    # The others that matter are such as an autocorrelation, a dispersion, cut points, or a slope with a bounded prior.
    shapers = {name for block in laplace.field.blocks for name in block.shapers}
    drivers = [unknown for unknown in laplace.field.hyperparameters if unknown.name in laplace.drivers | shapers]
    for var in (unknown.var for unknown in drivers if sum(driver.size for driver in drivers) <= DRIVERS):
        for element, nudged in enumerate(beside[var.name][0].tolist()):
            with suppress(UnsettledError):
                yield (_along_shaper if var.name in shapers else _along_driver)(laplace, base, var, element, nudged)


def _element(var: Var, element: int) -> Expr:
    return take(var, Index("element", np.asarray(element), None, var.dim)) if var.dim else var


def _refit(laplace: Laplace, base: Conditional, var: Var, element: int, value: float, source: float) -> Refit:
    values = laplace.at[var.name]
    at = {**laplace.at, var.name: np.where(np.arange(values.size) == element, value, values)}
    return Refit(laplace.refit(base, at, laplace.priors_at(at)), at, source)


def _along_driver(laplace: Laplace, base: Conditional, var: Var, element: int, nudged: float) -> Sweep:
    own, value = _element(var, element), laplace.at[var.name][0, element].item()
    variances = [Feature(own, d=value), Feature(own, 0, value, 1, 0)] if var.low >= 0 and not var.dim else []
    return Sweep([_refit(laplace, base, var, element, nudged, nudged)], [Feature(own, b=-value)], variances)


def _nudges(step: float) -> list[float]:
    nudge = float(np.clip(3 * abs(step), *NUDGES))
    return [nudge, -nudge]


def _bounded_moves(source: Expr) -> list[Feature]:
    """Since a scale may range from 0 to many times its fitted value."""
    return [Feature(source, 1, -1, 1, halfway) for halfway in (1, 8)]


def _along_scale(laplace: Laplace, base: Conditional, number: int, ratio: float) -> Sweep:
    refits = []
    for variance in np.exp(2 * np.array(_nudges(np.log(ratio)))).tolist():
        priors = list(laplace.priors)
        priors[number] = replace(priors[number], precisions=priors[number].precisions / variance)
        refits.append(Refit(laplace.refit(base, laplace.at, priors), laplace.at, variance))
    source = laplace.relative(laplace.field.blocks[number].scale) ** 2
    return Sweep(refits, _bounded_moves(source), [Feature(source)], number)


def _along_shaper(laplace: Laplace, base: Conditional, var: Var, element: int, nudged: float) -> Sweep:
    """Its source acts as a variance does: the square of an sd, or the odds of an autocorrelation."""
    transform, value = RangeTransform(var), laplace.at[var.name][0, element]
    fitted, beside = transform.unconstrain(np.array([value, nudged]), np.inf).tolist()
    power, refits = 2 if transform.ends == 1 else 1, []
    for nudge in _nudges(beside - fitted):
        moved = transform.constrain(np.array([fitted + nudge]))[0].item()
        refits.append(_refit(laplace, base, var, element, moved, np.exp(power * nudge)))
    source = call("exp", power * (transform.domain.unconstrain(_element(var, element)) - Data("fitted", fitted, None)))
    return Sweep(refits, _bounded_moves(source), [Feature(source), Feature(source, 0, 1, 1, 0)])
