"""The effects of `(x | g)`, each written out with its own name and sd."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product

from hdsl.binding.codings import Coding, Factor
from hdsl.binding.designs import Design
from hdsl.errors import SpecError
from hdsl.formulas.draft import Draft
from hdsl.formulas.parts import Block
from hdsl.formulas.response import Categories
from hdsl.semantics.check import MAX_CORRELATED
from hdsl.semantics.formulas import calls
from hdsl.syntax import tree

type Column = tuple[str, tree.Node | None, bool]  # its label, its expression, and whether a number enters it


@dataclass
class Effects:
    definitions: list[str] = field(default_factory=list)
    summands: list[str] = field(default_factory=list)
    priors: list[str] = field(default_factory=list)
    seen: set[tuple[frozenset[tree.Name], str]] = field(default_factory=set)


def add_block(
    draft: Draft, effects: Effects, block: Block, spread: str, categories: Categories | None, *, has_residual: bool
) -> None:
    """`spread` is the scale of the linear predictor."""
    keys, formula = ", ".join(map(draft.text, block.keys)), draft.formula(block.terms)
    stem, place = "_".join(key.text for key in block.keys), block.keys[-1].span
    if (size := draft.lowering.levels.dim(block.keys).size) < 2:
        raise SpecError(f"{keys} has only one level, so nothing varies by it", place, "drop the term")
    if has_residual and formula.intercept and size == draft.table.size:
        cause = f"{keys} has a level for each row, so its effects cannot be told from the residuals"
        raise SpecError(cause, place, "drop the term")
    columns: list[Column] = [("", None, False)] * formula.intercept
    if formula.terms:
        name = draft.fresh("Z") if any(calls(node, "poly") for node in formula.variables) else "these effects"
        columns += _columns(draft.design(name, block.terms, formula), block)
        effects.definitions += [f"{name} = terms({draft.text(block.terms)})"] * (name in draft.taken)
    if not columns:
        raise SpecError("nothing is left to vary", block.terms.span, f"write (1 | {keys}) for an intercept")
    joint, names, sds, priors = block.correlated and len(columns) > 1, [], [], []
    if joint and categories:
        cause = "the categorical family has no correlated effects"
        raise SpecError(cause, block.terms.span, f"write ({draft.text(block.terms)} || {stem})")
    indices, reference = (f"{categories.key}, {keys}", categories.reference) if categories else (keys, "")
    for label, node, is_number in columns:
        if (frozenset(block.keys), label) in effects.seen:
            cause = f"{label or 'the intercept'} varies by {keys} twice"
            raise SpecError(cause, block.terms.span, "give it once; (0 + x | g) has no intercept")
        effects.seen.add((frozenset(block.keys), label))
        names.append(f"{draft.fresh(f'u_{stem}_{label}')}[{indices}]")
        sds.append(draft.fresh(f"sd_{stem}_{label}"))
        column, scale = draft.text(node, bracketed=True) if node else "", spread
        if node and is_number:
            scale = f"{spread} / sd({draft.text(node)})"
            # Beside a correlated intercept, centring gives the same model, with priors that the origin does not move.
            if joint and formula.intercept and not calls(node, "scale"):
                column = f"({draft.text(node)} - mean({draft.text(node)}))"
        effects.summands.append(f"{names[-1]} * {column}" if column else names[-1])
        remark = "  # at the predictors' means, not at 0" * (joint and not node and any(c[2] for c in columns))
        priors.append(f"{sds[-1]} ~ Exponential(scale={scale}){remark}")
    if joint:
        corr, zeros = draft.fresh(f"cor_{stem}"), ", ".join("0" * len(names))
        lines = [f"{', '.join(names)} ~ MvNormal([{zeros}], sd=[{', '.join(sds)}], corr={corr})"]
        priors.append(f"{corr} ~ LKJ(2)")
    else:
        lines = [f"{name} ~ Normal(0, {sd}{reference})" for name, sd in zip(names, sds, strict=True)]
    effects.priors += ["", *lines, *priors]


def _columns(design: Design, block: Block) -> Iterator[Column]:
    if len(design.labels) + design.formula.intercept > MAX_CORRELATED:
        cause = f"these are more than {MAX_CORRELATED} varying effects, which is the limit"
        raise SpecError(cause, block.terms.span, "for a factor f with many levels, write (1 | g) + (1 | g:f)")
    span = block.terms.span
    for axes in design.terms:
        is_number = not all(isinstance(coding, Factor) for coding, _ in axes)
        for pieces in product(*(_pieces(coding, full=full) for coding, full in axes)):
            if (label := ":".join(label for label, _ in pieces)) not in design.labels:
                continue
            if is_number and not design.sds[design.labels.index(label)] > 0:
                raise SpecError(f"{label} is the same in every row", span, "drop the term")
            node, *others = nodes = [node for _, node in pieces]
            for other in others:
                node = tree.Operation(span, "mul", (node, other))
            if any(calls(part, "poly") for part in nodes):
                node = tree.Subscript(span, design.name, (tree.String(span, label),))
            yield label, node, is_number


def _pieces(coding: Coding, *, full: bool) -> list[tuple[str, tree.Node]]:
    """Each of a variable's columns, as an ordinary expression."""
    node, labels = coding.node, coding.labels(full=full)
    if not isinstance(coding, Factor):
        return [(label, node.children[0] if calls(node, "I") else node) for label in labels]
    levels = [level for at, level in enumerate(coding.levels) if full or at != coding.reference]
    tests = [tree.Operation(node.span, "eq", (node, tree.String(node.span, level))) for level in levels]
    return list(zip(labels, tests, strict=True))
