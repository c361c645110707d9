"""Which of a model's quantities are group effects, the order in which they are read, and those that names pick."""

import fnmatch
import re
from collections.abc import Iterable, Sequence
from enum import IntEnum

import numpy as np

from hdsl.arrays import Ints
from hdsl.binding import Binding
from hdsl.errors import UsageError, did_you_mean, some_of
from hdsl.expr import Apply, Dim, walk
from hdsl.ir import Factor, Quantity, Unknown

type Chosen = list[tuple[Quantity, Ints | None]]  # each with some of its levels, or None for all


class Kind(IntEnum):
    """In the order of a summary."""

    SINGLE = 0
    TERMS = 1  # the columns of a design matrix, cut points and correlations
    FIXED = 2  # a value for each level of a grouping, with no pooling
    GROUP = 3
    LABEL = 4


def element_names(name: str, dim: Dim | None) -> list[str]:
    return [f"{name}[{label}]" for label in dim.labels] if dim else [name]


def _is_grouping(binding: Binding, dim: Dim | None) -> bool:
    return bool(dim and (dim.is_rows or binding.levels.keys(dim))) and not binding.levels.is_columns(dim)


def times_a_scale(binding: Binding) -> set[str]:
    """The unknowns that a single positive one multiplies, as in `tau * z[g]`."""
    model = binding.model
    scales = {u.name for u in model.program.unknowns if not u.dim and u.var.low >= 0 and not u.var.discrete}
    exprs = [expr for line in model.program.statements if not isinstance(line, Factor) for expr in line.law.exprs]
    products = [n.children for n in walk(exprs, lambda n: n.vars) if isinstance(n, Apply) and n.function == "mul"]
    sides = (side for pair in products for side in (pair, pair[::-1]))
    return {name for a, b in sides if len(a.vars) == 1 and b.vars and b.vars <= scales for name in a.vars}


def structured(binding: Binding, names: Iterable[str] | None = None) -> set[str]:
    """The unknowns that these effects with structure are made of; by default, all of them."""
    wanted = binding.structures.keys() if names is None else set(names)
    return {part for name in wanted for part in binding.structures[name][1].parts}


def group_effects(binding: Binding) -> list[Unknown]:
    """The unknowns whose levels are independent under a prior that is learnt, also if it is written `tau * z[g]`."""
    model = binding.model
    own = (q for q in model.quantities if q.role == "unknown" and q.name not in binding.imputed)
    levelled = {name for q in own if _is_grouping(binding, q.dim) for name in q.expr.vars} - structured(binding)
    scaled = times_a_scale(binding)
    return [
        u
        for u in model.program.unknowns
        if u.dim and u.name in levelled and (u.vars or u.dim.is_rows or (u.var.low < 0 and u.name in scaled))
    ]


def kinds_of(binding: Binding) -> dict[Quantity, Kind]:
    """The reported quantities, in the order of a summary."""
    pooled = {effect.name for effect in group_effects(binding)} | structured(binding)

    def kind(quantity: Quantity) -> Kind:
        if quantity.levels:
            return Kind.LABEL
        if quantity.dim is None or not _is_grouping(binding, quantity.dim):
            return Kind.TERMS if quantity.dim else Kind.SINGLE
        is_fixed = pooled.isdisjoint(quantity.expr.vars) and quantity.role != "new" and not quantity.dim.is_rows
        return Kind.FIXED if is_fixed else Kind.GROUP

    return dict(sorted(((q, kind(q)) for q in binding.model.reported), key=lambda pair: pair[1]))


def choose(binding: Binding, patterns: Sequence[str] | None) -> Chosen:
    """What each name, element or pattern picks, in turn. By default, all that is reported."""
    reported = list(kinds_of(binding))
    if not patterns:
        return [(quantity, None) for quantity in reported]
    found: dict[Quantity, Ints | None] = {}
    for pattern in patterns:
        for quantity, levels in _picked(binding, reported, pattern):
            earlier = found.get(quantity, levels)
            both = None if levels is None or earlier is None else np.array([*dict.fromkeys([*earlier, *levels])])
            found[quantity] = both
    return list(found.items())


def _picked(binding: Binding, reported: list[Quantity], pattern: str) -> Chosen:
    """Only `*` and `?` are special, since brackets belong to names. A value that is not reported must be named."""
    if not isinstance(pattern, str):
        raise UsageError(f"{pattern!r} is not a name", fix="give names as text, as in ['mu', 'b*']")
    named = {quantity.name: quantity for quantity in binding.model.quantities}
    if pattern in named:
        return [(named[pattern], None)]
    head = named.get(pattern.partition("[")[0])
    for spelling in dict.fromkeys([pattern, re.sub(r"""\[["'](.*)["']\]$""", r"[\1]", pattern)]):
        matches = re.compile(fnmatch.translate(spelling.replace("[", "[[]"))).match
        found: Chosen = []
        for quantity in [head] if head else reported:
            if matches(quantity.name):
                found.append((quantity, None))
                continue
            names = element_names(quantity.name, quantity.dim)
            hits = [name == spelling for name in names] if spelling in names else [bool(matches(n)) for n in names]
            if any(hits):
                found.append((quantity, np.flatnonzero(hits)))
        if found:
            return found
    known = element_names(head.name, head.dim) if head else list(named)
    fix = did_you_mean(pattern, known, f"its names are {some_of(known, 30)}")
    raise UsageError(f"the fit has nothing called '{pattern}'", fix=fix)


def names_at(quantity: Quantity, levels: Ints | None) -> list[str]:
    return element_names(
        quantity.name, quantity.dim if levels is None else quantity.dim and quantity.dim.subset(levels)
    )
