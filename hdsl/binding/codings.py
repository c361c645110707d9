"""How one variable of a formula becomes numbers: as it is, as orthogonal polynomials, or as a factor's levels."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from hdsl.arrays import Floats, Ints
from hdsl.binding import text
from hdsl.binding.base import BaseLowering, Frozen
from hdsl.binding.scope import Frame
from hdsl.errors import DataError, SpecError, did_you_mean, some_of
from hdsl.expr import ONE, ZERO, Data, Dim, Expr, evaluate
from hdsl.semantics.formulas import calls, inner
from hdsl.semantics.links import IDENTITY
from hdsl.syntax import tree, unparse
from hdsl.tables import names_among, recode
from hdsl.tables.kinds import holds_labels

MANY_IDS = 20  # rows; a shorter table may well have one row for each treatment


def written(node: tree.Node) -> str:
    node = node.children[0] if calls(node, "ordered") else node
    return node.text if isinstance(node, tree.Name) else unparse(node)


@dataclass(frozen=True, eq=False)
class Factor:
    node: tree.Node  # whose labels it reads
    levels: tuple[str, ...]
    reference: int

    def labels(self, *, full: bool) -> list[str]:
        """One for each column: for every level, or for all but the reference."""
        name = written(self.node)
        return [f"{name}={level}" for at, level in enumerate(self.levels) if full or at != self.reference]

    def codes(self, lowering: BaseLowering, context: Dim | None) -> Ints:
        """Each element's level; -1 where it is missing."""
        return lowering.levels.carry(partial(self._in_table, lowering), context, self.node, lowering.owner)

    def _in_table(self, lowering: BaseLowering, frame: Frame) -> Ints | None:
        if (labels := lowering.labels(self.node, frame)) is None:
            return None
        codes = recode(labels, self.levels)
        if (unseen := (codes < 0) & (labels.codes >= 0)).any():
            label = labels.names[labels.codes[unseen.argmax()]]
            cause = f"the fit has no {written(self.node)} '{label}', and a factor takes no new level"
            fix = did_you_mean(label, self.levels[:5000], f"use one of {some_of(self.levels)}")
            raise DataError(cause, frame.table.place(int(unseen.argmax())), fix)
        return codes


@dataclass(frozen=True, eq=False)
class Numbers:
    node: tree.Node  # as the formula has it
    basis: Floats | None = None  # of a polynomial: each step's centre and norm, after the constant's

    def labels(self, *, full: bool) -> list[str]:
        name = written(self.node)
        return [name] if self.basis is None else [f"{name}={degree}" for degree in range(1, len(self.basis))]

    def columns(self, lowering: BaseLowering, context: Dim | None) -> list[Expr]:
        """They read unknowns where a modelled predictor has cells to fill."""
        x = lowering.lower(inner(self.node), context)
        if self.basis is None:
            return [x]
        centres, norms = ([Data("poly", value, None) for value in column] for column in self.basis.T)
        found = [ZERO, ONE / norms[0]]
        for degree in range(1, len(norms)):
            found.append(((x - centres[degree]) * found[-1] - norms[degree - 1] * found[-2]) / norms[degree])
        return found[2:]


type Coding = Factor | Numbers


def coding_of(lowering: BaseLowering, variable: tree.Node, grain: Dim, *, fitted: bool) -> Coding:
    """Learnt from the table and frozen; or, if the matrix is `fitted` already, looked up."""
    key, node = f"coding of {unparse(variable)}", inner(variable)
    if key not in lowering.frozen and not fitted:
        if calls(variable, "poly"):
            lowering.frozen[key] = Frozen(_basis(lowering, variable, grain))
        elif calls(variable, "factor") or is_factor(lowering, node):
            lowering.frozen[key] = _levels(lowering, variable, grain)
    if (frozen := lowering.frozen.get(key)) is None:
        return Numbers(variable)
    if frozen.labels is None:
        return Numbers(variable, frozen.values)
    for name in lowering.scope.observed.keys() & lowering.scope.reads(node):
        cause = f"'{name}' has a ~ line of its own, so it cannot be a factor"
        raise SpecError(cause, variable.span, f"use it as a number, or test it, as in I({name} == 1)")
    return Factor(node, frozen.labels, int(frozen.values))


def is_factor(lowering: BaseLowering, node: tree.Node) -> bool:
    scope = lowering.scope
    if text.is_text(lowering, node):
        return True
    if not isinstance(node, tree.Name) or node.text in scope.observed:
        return False
    if definition := scope.spec.definitions.get(node.text):
        return definition.target.link is IDENTITY and is_factor(lowering, definition.right)
    return any(holds_labels(frame.table, frame.column(node.text) or "") for frame in scope.holders(node.text))


def _levels(lowering: BaseLowering, variable: tree.Node, grain: Dim) -> Frozen:
    node, name = inner(variable), written(inner(variable))
    levels = names_among([found for frame in lowering.scope.frames if (found := lowering.labels(node, frame))])
    if len(levels) < 2:
        cause = f"{name} is '{levels[0]}' in every row" if levels else f"no row has a value for {name}"
        fix = "these rows say nothing about its effect: drop the term, or add other rows"
        raise SpecError(f"{cause}, and a factor needs two levels", variable.span, fix)
    if len(levels) == grain.size > MANY_IDS and not calls(variable, "factor"):
        cause = f"{name} has another label in each of the {grain.size:,} rows, so it is an id and not a predictor"
        fix = (
            f"leave it out, as in ... - {unparse(node)}; for a coefficient for each row, write factor({unparse(node)})"
        )
        raise SpecError(cause, variable.span, fix)
    reference = 0
    if isinstance(variable, tree.Call) and calls(variable, "factor") and (ref := variable.named.get("ref")):
        if (label := text.literal_label(lowering, ref)) is None:
            raise SpecError("ref= takes a label", ref.span, f'write ref="{ref.span.text}"')
        reference = text.find_label(label, levels, name, ref)
    return Frozen(np.asarray(float(reference)), levels)


def _basis(lowering: BaseLowering, variable: tree.Node, grain: Dim) -> Floats:
    """The three-term recurrence of the polynomials that are orthonormal over these rows (Forsythe, 1957)."""
    node, degree = variable.children[0], int(float(unparse(variable.children[1])))
    x = np.broadcast_to(evaluate(lowering.as_recorded(node, grain)), grain.size)
    x = x[np.isfinite(x)]
    if (distinct := len(np.unique(x))) <= degree:
        cause = (
            f"a polynomial of degree {degree} needs {degree + 1} distinct values, and {written(node)} has {distinct}"
        )
        raise SpecError(cause, variable.span, "lower the degree, or drop the term")
    middle, steps = x.mean(), [(0.0, np.sqrt(len(x)))]
    x, before, last = x - middle, np.zeros(len(x)), np.full(len(x), 1 / steps[0][1])
    for _ in range(degree):
        centre = x @ last**2
        following = (x - centre) * last - steps[-1][1] * before
        steps.append((middle + centre, np.linalg.norm(following)))
        before, last = last, following / steps[-1][1]
    return np.array(steps)
