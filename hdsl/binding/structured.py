"""Lay an effect with structure out over its levels, and let its prior declare it."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from hdsl.arrays import Floats
from hdsl.binding import axes, dates
from hdsl.binding.base import Frozen
from hdsl.binding.laws import argument
from hdsl.binding.levels import VariesError, listed
from hdsl.binding.lowering import Lowering
from hdsl.distributions import Law
from hdsl.errors import SpecError
from hdsl.expr import Dim, Expr, Index
from hdsl.ir import prefixed
from hdsl.ir.domains import Domain
from hdsl.semantics import Stochastic
from hdsl.structures import Effect, Site, prior_named
from hdsl.syntax import tree
from hdsl.tables import positions_among
from hdsl.tables.relations import require_levels
from hdsl.tables.spelling import PLAIN_NUMBER


class Declaring(Lowering):
    """What a prior with structure asks of `Unknowns`."""

    @cached_property
    def structures(self) -> dict[str, tuple[Site, Effect]]:
        return {}

    @property
    def fitted_structures(self) -> Mapping[str, tuple[Site, Effect]]:
        return {}

    @abstractmethod
    def declare(self, line: Stochastic, name: str, dim: Dim | None, law: Law, joint: Domain | None = None) -> Expr: ...

    def carry(self, fitted: Expr) -> Expr:
        return fitted


@dataclass(frozen=True)
class _Model:
    lowering: Declaring
    line: Stochastic
    parts: list[str] = field(default_factory=list)

    def declare(self, name: str, dim: Dim | None, law: Law, joint: Domain | None = None) -> Expr:
        self.parts.append(name)
        return self.lowering.declare(self.line, name, dim, law, joint)

    def freeze(self, key: str, compute: Callable[[], Floats]) -> Floats:
        if (key := f"{key} of {self.line.target.name}") not in self.lowering.frozen:
            self.lowering.frozen[key] = Frozen(compute())
        return self.lowering.frozen[key].values

    def carry(self, fitted: Expr) -> Expr:
        return self.lowering.carry(fitted)


def declare(lowering: Declaring, line: Stochastic) -> tuple[Expr, Dim]:
    """The value of the left side, and its dim."""
    name, structure, dim = line.target.name, line.distribution.structure, lowering.dim_of(line.target.keys)
    assert structure and dim
    if relation := lowering.scope.relations.get(name):
        require_levels(relation, line.along[0].text, lowering.levels.dim(line.along).labels)
    own = Index(dim.name, np.arange(dim.size), dim, dim)
    levels = tuple(own if dim.is_rows else lowering.levels.of((key,), dim) for key in line.along)
    places = [
        (positions_among(index.into.labels, relation.labels), "")
        if relation
        else _places(lowering, line, key, index.into)
        for key, index in zip(line.along, levels, strict=True)
    ]
    points = np.column_stack([values[index.values] for (values, _), index in zip(places, levels, strict=True)])
    copies = lowering.levels.of(line.across, dim) if line.across else None
    site = Site(
        name=name,
        left=prefixed(prefix, name) if (prefix := line.target.link.prefix) else name,
        span=line.right.span,
        model=(model := _Model(lowering, line)),
        dim=dim,
        axes=tuple(key.text for key in line.along),
        levels=levels,
        points=points.astype(float),
        unit=places[0][1],
        copies=copies,
        args=_arguments(lowering, line, dim, copies.into if copies else None),
        choices=structure.choices,
        relation=relation,
        fitted=lowering.fitted_structures.get(name),
    )
    effect = prior_named(line.distribution.name)(site)
    lowering.structures[name] = site, replace(effect, parts=tuple(model.parts))
    return effect.value, dim


def clock_name(line: Stochastic) -> str:
    return f"clock of {line.target.name}"


def _places(lowering: Declaring, line: Stochastic, key: tree.Name, levels: Dim) -> tuple[Floats, str]:
    """Each level as a number, and the unit if they are dates. Only a series counts in months or seconds."""
    assert line.distribution.structure
    labels, unit = levels.labels, ""
    if all(map(PLAIN_NUMBER.fullmatch, labels)):
        places = np.array(labels, float)
    elif (found := dates.of_labels(labels)) is None:
        label = next(label for label in labels if not PLAIN_NUMBER.fullmatch(label))
        cause = axes.not_a_place(line.distribution.name, key.text, label)
        raise SpecError(cause, key.span, "use a column of numbers, or of dates such as 2024-03-04")
    elif line.distribution.structure.steps:
        places, unit = dates.counted(lowering, clock_name(line), found)
    else:
        places, unit = (found.local - found.offsets) / 86400, "day"
    order = np.argsort(places, kind="stable")
    for at in np.flatnonzero(np.diff(places[order]) == 0):
        cause = f"{key.text} has the levels '{labels[order[at]]}' and '{labels[order[at + 1]]}', which are at one place"
        raise SpecError(cause, key.span, "spell them alike")
    return places, unit


def _arguments(lowering: Declaring, line: Stochastic, dim: Dim, copies: Dim | None) -> dict[str, Expr]:
    distribution, args = line.distribution, {}
    for key, node in distribution.args.items():
        context = dim if key == "mean" else copies
        try:
            args[key] = argument(lowering, distribution, key, node, distribution.convention.params[key], context)
        except VariesError:
            if context is dim:
                raise
            each = f" for each {listed(line.across)}" * bool(line.across)
            cause = (
                f"{distribution.title} takes one {key}{each}, but {node.span.text} varies along {listed(line.along)}"
            )
            raise SpecError(
                cause, node.span, f"to make its size vary, multiply {line.target.name} where it is used"
            ) from None
    if distribution.name == "Normal":
        return dict(zip(("mean", "sd"), distribution.convention.to_standard(*args.values()), strict=True))
    return args


def describe(lowering: Declaring) -> list[str]:
    lines = []
    for name, (site, effect) in lowering.structures.items():
        line = lowering.scope.unknowns[name]
        copies = f", in {site.count:,} {'copy' if site.count == 1 else 'copies'} by {listed(line.across)}" * bool(
            line.across
        )
        lines.append(
            f"Structure: {name} ~ {line.distribution.name} along {listed(line.along)}{copies}: {effect.description}"
        )
    return lines
