"""The curves of `s(x)` and `s(x, by=g)`. A spline ignores the unit and origin of x, so its priors do too."""

import numpy as np

from hdsl.binding.axes import is_date
from hdsl.binding.codings import is_factor
from hdsl.errors import SpecError, counted
from hdsl.formulas.draft import Draft
from hdsl.formulas.parts import Parts, Smooth
from hdsl.formulas.varying import Effects
from hdsl.semantics.formulas import Formula, inner
from hdsl.semantics.spec import names_in
from hdsl.semantics.structures import BASIS_SIZE
from hdsl.structures.spline import FEWEST_VALUES
from hdsl.syntax import tree, unparse
from hdsl.tables.spelling import is_number


def add_smooth(draft: Draft, effects: Effects, smooth: Smooth, spread: str) -> None:
    node, by, stem = inner(smooth.x), smooth.by, "_".join(name.text for name in names_in(smooth.x))
    _check(draft, smooth)
    if (seen := (frozenset(names_in(by) if by else ()), f"s({unparse(node)})")) in effects.seen:
        raise SpecError("this curve is given twice", node.span, "give it once")
    effects.seen.add(seen)
    x = draft.text(node)
    if not isinstance(node, tree.Name):  # only a name can stand in brackets
        stem = draft.fresh(f"{node.function.text}_{stem}" if isinstance(node, tree.Call) else f"transformed_{stem}")
        effects.definitions.append(f"{stem} = {x}")
        x = stem
    name = draft.fresh(f"s_{stem}" + (f"_{unparse(by)}" if by else ""))
    curve, sd = f"{name}[{draft.text(by)}, {x}]" if by else f"{name}[{x}]", draft.fresh(f"sd_{name}")
    options = [*([f"k={unparse(smooth.k)}"] if smooth.k else []), f"slope=2.5 * {spread}", *[f"over={x}"] * bool(by)]
    effects.summands.append(curve)
    effects.priors += ["", f"{curve} ~ Spline({sd}, {', '.join(options)})", f"{sd} ~ Exponential(scale={spread})"]


def _check(draft: Draft, smooth: Smooth) -> None:
    node, by, k = inner(smooth.x), smooth.by, smooth.k
    if k and not (isinstance(k, tree.Number) and BASIS_SIZE.holds(np.asarray(float(unparse(k))))):
        raise SpecError("k must be a whole number from 4 to 500", k.span, "write k=10, or leave it out")
    if not any(names_in(node)):
        raise SpecError("a curve needs a column", node.span, "write s(x)")
    cells = draft.table.labels(node.text, checked=False).names if isinstance(node, tree.Name) else ()
    labels = cells if any(is_date(cell) and not is_number(cell) for cell in cells[:20]) else ()
    if not labels and is_factor(draft.lowering, node):
        cause = f"a curve needs numbers or dates, and '{draft.labels(node).names[0]}' is neither"
        raise SpecError(cause, node.span, f"write {unparse(node)} or (1 | {unparse(node)})")
    if (count := len(labels or np.unique(draft.values(node)))) < FEWEST_VALUES:
        cause = f"{unparse(node)} has {counted(count, 'distinct value')}, and a curve needs {FEWEST_VALUES}"
        raise SpecError(cause, node.span, f"write {unparse(node)} or factor({unparse(node)})")
    if by and (by == node or not (is_factor(draft.lowering, by) or (draft.values(by) % 1 == 0).all())):
        fix = f"to let the slope of {unparse(by)} vary, leave out by= and multiply the curve by it in the spec"
        raise SpecError(f"by= takes a grouping, and {unparse(by)} is a measurement", by.span, fix)


def without_level(draft: Draft, parts: Parts, fixed: Formula) -> list[str]:
    """A note for each grouping whose curves all have one mean, since nothing else gives its levels their own."""
    terms = (term[0] for term in fixed.terms if len(term) == 1)
    levelled = {inner(term) for term in terms if term != inner(term) or is_factor(draft.lowering, term)}
    levelled |= {key for block in parts.blocks for key in block.keys}
    groupings = dict.fromkeys(draft.text(own.by) for own in parts.smooths if own.by and own.by not in levelled)
    return [f"The curves by {by} all have the same mean. Add factor({by}) to let it differ." for by in groupings]
