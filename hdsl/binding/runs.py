"""Priors that tie an effect's levels along one grouping, for each combination of the others: shares, and an order."""

from collections.abc import Iterator
from functools import cache
from typing import Protocol

import numpy as np

from hdsl.arrays import Ints
from hdsl.binding.laws import argument
from hdsl.binding.levels import listed
from hdsl.binding.lowering import Lowering
from hdsl.distributions import Law
from hdsl.distributions.continuous import BETA, GAMMA
from hdsl.distributions.family import POSITIVE
from hdsl.distributions.maths import exp, log
from hdsl.errors import SpecError
from hdsl.expr import ONE, Apply, Data, Dim, Expr, Index, Take, evaluate, fold, sum_by, take, walk
from hdsl.ir import suffixed
from hdsl.ir.domains import Ordered, between
from hdsl.semantics import Stochastic
from hdsl.semantics.links import RECIPROCAL, RECIPROCAL_SQUARE
from hdsl.syntax import tree


class Declare(Protocol):
    def __call__(self, name: str, dim: Dim | None, law: Law, joint: Ordered | None = None) -> Expr: ...


def _runs(lowering: Lowering, line: Stochastic, dim: Dim | None, what: str) -> tuple[Dim, list[Ints], list[str]]:
    """The elements of each run, in the order of its levels, and the labels that tell the runs apart."""
    target, over, levels = line.target, line.distribution.options.get("over"), lowering.levels
    keys = target.keys
    if dim is None or dim.is_rows:
        fix = f"write {target.name}[k] on the left, with k = levels(3) or a column"
        raise SpecError(f"{what} needs a grouping to run over", target.span, fix)
    candidates = keys if len(keys) == 1 else tuple(filter(levels.is_listed, keys))
    if over not in keys and (over or len(candidates) != 1):
        cause = f"over= must say which of {listed(keys)} the {what} runs over"
        raise SpecError(cause, (over or line.right).span, f"write over={keys[-1].text}")
    others = [at for at, key in enumerate(keys) if key != (over or candidates[0])]
    if not others:
        return dim, [np.arange(dim.size)], [""]
    combinations, owners = np.unique([levels.groupings[dim].parts[at] for at in others], axis=1, return_inverse=True)
    labels = [levels.dim((keys[at],)).labels for at in others]
    names = ["".join(f"{own[at]}, " for own, at in zip(labels, cell, strict=True)) for cell in combinations.T]
    return dim, np.split(np.argsort(owners, kind="stable"), np.cumsum(np.bincount(owners))[:-1]), names


def _halves(low: int, high: int) -> Iterator[tuple[int, int, int]]:
    if (middle := (low + high) // 2) > low:
        yield low, middle, high
        yield from _halves(low, middle)
        yield from _halves(middle, high)


@cache
def _tree(size: int) -> tuple[Ints, Ints]:
    """For the left and the right halves: the number of each split, above the position of each level that it holds."""
    splits = list(enumerate(_halves(0, size)))
    left = [(split, at) for split, (low, middle, _) in splits for at in range(low, middle)]
    right = [(split, at) for split, (_, middle, high) in splits for at in range(middle, high)]
    return np.array(left, np.intp).reshape(-1, 2).T, np.array(right, np.intp).reshape(-1, 2).T


def dirichlet(lowering: Lowering, line: Stochastic, context: Dim | None, declare: Declare) -> Expr:
    """Shares made by halving the levels again and again, which leaves no redundant dimension.

    The part of a set's share that goes to its first half is Beta in the two halves' total concentrations, and
    independent of all other splits. So each share is a product of about log K independent Betas.
    """
    distribution, name = line.distribution, line.target.name
    dim, runs, names = _runs(lowering, line, context, "Dirichlet")
    if line.target.link.prefix:
        raise SpecError("Dirichlet needs a plain name on the left", line.target.span, f"write {name}[k] ~")
    concentration = argument(lowering, distribution, "concentration", distribution.args["concentration"], POSITIVE, dim)
    if "order" in distribution.options:
        return _ordered_shares(lowering, line, dim, runs, concentration, declare)
    labels = [f"{own}split {at}" for own, run in zip(names, runs, strict=True) for at in range(1, len(run))]
    if not labels:
        return Data(name, np.ones(dim.size), dim)
    splits, starts, sides = Dim(f"{dim.name}_split", len(labels), labels), np.cumsum([0, *map(len, runs)]), []
    for side, word in enumerate(("left", "right")):
        pairs = [_tree(len(run))[side] for run in runs]
        members = np.concatenate([run[own[1]] for run, own in zip(runs, pairs, strict=True)])
        owners = np.concatenate([starts[at] - at + own[0] for at, own in enumerate(pairs)])
        half = Dim(f"{dim.name}_{word}", len(members))
        sides.append((Index(f"{word}_level", members, half, dim), Index(f"{word}_split", owners, half, splits)))
    shapes = (fold(sum_by(take(concentration, level), split), f"{name}_shape") for level, split in sides)
    part = declare(suffixed(name, "free"), splits, Law(BETA, tuple(shapes)))
    logs = log(part), log(1 - part)
    left, right = (sum_by(take(own, split), level) for own, (level, split) in zip(logs, sides, strict=True))
    return exp(left + right)


def _ordered_shares(
    lowering: Lowering, line: Stochastic, dim: Dim, runs: list[Ints], concentration: Expr, declare: Declare
) -> Expr:
    """Gammas over their sum, which keeps their order. The sum is independent of the shares, and nothing reads it."""
    sizes = in_order(lowering, line, suffixed(line.target.name, "raw"), dim, Law(GAMMA, (concentration, ONE)), declare)
    owners = np.repeat(np.arange(len(runs)), list(map(len, runs)))[np.argsort(np.concatenate(runs))]
    run = Index("run", owners, dim, Dim(f"{dim.name}_run", len(runs)))
    return sizes / take(sum_by(sizes, run), run)


def in_order(lowering: Lowering, line: Stochastic, name: str, context: Dim | None, law: Law, declare: Declare) -> Expr:
    """`order=`. The levels share one prior, so the restriction keeps a constant part of its mass, whatever that is."""
    node = line.distribution.options["order"]
    if not isinstance(node, tree.String) or node.text not in ("rising", "falling"):
        raise SpecError("order= is either rising or falling", node.span, 'write order="rising"')
    if law.family.discrete or law.zero_inflated or line.distribution.options.keys() & {"ref", "sum"}:
        cause = "order= needs a continuous distribution, with no ref= or sum="
        raise SpecError(cause, node.span, "put another of the unknowns in order")
    if line.target.link in (RECIPROCAL, RECIPROCAL_SQUARE):
        cause = f"order= could be that of {line.target.span.text} or of {line.target.name}, which are opposite"
        raise SpecError(cause, node.span, f"give the prior to {line.target.name} itself, or to its log")
    dim, runs, _ = _runs(lowering, line, context, "order")
    if len(set(map(len, runs))) > 1:
        fix = "run it over a grouping from levels(...), which is crossed with the others"
        raise SpecError("order= needs the same levels for each combination of the other groupings", node.span, fix)
    elements = np.array(runs)[:, :: 1 if node.text == "rising" else -1]
    if not all(is_alike(expr, elements) for expr in law.exprs):
        raise SpecError("order= needs one prior for all the levels", line.right.span, "give them the same arguments")
    if (elements.ravel() == np.arange(dim.size)).all():
        return declare(name, dim, law, Ordered(dim, len(runs), between(*law.ends())))
    own = dim.subset(elements.ravel())
    law = law.restrict(Index("in_order", elements.ravel(), own, dim))
    sampled = declare(suffixed(name, "free"), own, law, Ordered(own, len(runs), between(*law.ends())))
    return take(sampled, Index("by_level", np.argsort(elements.ravel()), dim, own))


def is_alike(expr: Expr, runs: Ints) -> bool:
    """Whether a vector is sure to have one value throughout each row of these positions."""
    for node in walk([expr], lambda node: node.vars and node.dim and not isinstance(node, Take)):
        if node.dim and not (node.vars and isinstance(node, Apply)):
            if node.vars and not isinstance(node, Take):
                return len(runs[0]) == 1
            values = (node.index.values if isinstance(node, Take) and node.vars else evaluate(node))[runs]
            if (values != values[:, :1]).any():
                return False
    return True
