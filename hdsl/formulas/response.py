"""The response's side of a formula: its family, the left of its line, its options, and its scale for the priors."""

from dataclasses import dataclass, field

import numpy as np

from hdsl.binding.categories import MAX_LEVELS
from hdsl.binding.codings import is_factor
from hdsl.binding.laws import require_domain
from hdsl.distributions.family import REAL
from hdsl.errors import SpecError, some_of
from hdsl.expr import Data
from hdsl.formulas.draft import Draft
from hdsl.formulas.families import CHANCES, FAMILIES, Family, link_for
from hdsl.formulas.parts import Parts
from hdsl.semantics.formulas import calls, inner
from hdsl.semantics.spec import names_in
from hdsl.syntax import tree

# brms's codes for censoring, and the option for each.
_CENSORING = {"none": "", "0": "", "False": "", "right": "censored", "1": "censored", "True": "censored"}
_CENSORING |= {"left": "censored_below", "-1": "censored_below", "interval": "up_to", "2": "up_to"}


@dataclass(frozen=True)
class Categories:
    """What a categorical response adds to each effect: an index, and a reference level in its prior."""

    key: str
    reference: str


@dataclass
class Response:
    family: Family
    link: str
    left: str
    definitions: list[str] = field(default_factory=list)
    options: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    event: tree.Node | None = None  # the response as a number
    categories: Categories | None = None


def response_of(draft: Draft, parts: Parts, family: Family | None, link: str | None) -> Response:
    node = inner(parts.response)
    levels = draft.labels(node).names if calls(parts.response, "factor") or is_factor(draft.lowering, node) else None
    levels = None if levels and set(levels) <= {"False", "True"} else levels
    seen = levels or np.unique((values := draft.values(node))[~np.isnan(values)])
    if len(seen) < 2 and not ("trials" in parts.additions or "se" in parts.additions):
        cause = "the response is the same in every row" if len(seen) else "no row has a response"
        raise SpecError(cause, node.span, "check that column's cells")
    chosen = family or _forced(draft, parts, levels, set(seen[:3]) == {0, 1})
    if chosen.name in ("bernoulli", "binomial"):
        chosen = FAMILIES["binomial" if "trials" in parts.additions else "bernoulli"]
    elif "trials" in parts.additions:
        raise SpecError(f"the {chosen.name} family has no trials", node.span, "use the binomial family")
    found = Response(chosen, link_for(chosen, link), "", event=node)
    if chosen.name == "bernoulli" and (levels or set(seen[:3]) != {0, 1}):
        if len(seen) != 2:
            fix = 'write cbind(k, n - k) or k | trials(n) for counts, or I(y == "a") for one level against the rest'
            raise SpecError(f"a yes-or-no response has two values, and this has {len(seen):,}", node.span, fix)
        event = draft.labels(node).names[1]
        found.event = tree.Operation(
            node.span, "eq", (node, (tree.String if levels else tree.Number)(node.span, event))
        )
        found.left = _defined(draft, found, found.event, f"{_stem(node)}_is_{event}")
    elif chosen.name == "categorical":
        found.left = _categorical(draft, found, parts, node)
    elif levels and chosen.name == "ordinal":
        found.left = _ordinal(draft, found, node, levels)
    elif "trials" in parts.additions and node in parts.additions["trials"]["n"].descendants():
        found.left = _defined(draft, found, node, "successes")  # a line cannot read its own left side
    elif isinstance(node, tree.Name) or _is_transformed(node, chosen):
        found.left = draft.text(node)
    else:
        found.left = _defined(draft, found, node, _name_of_changed(node))
    if found.event:
        values, what = draft.values(found.event), f"a response of the {chosen.name} family"
        support = REAL if "cens" in parts.additions else chosen.support  # an interval may start at 0
        require_domain(draft.lowering, node, Data("y", values, draft.frame.rows), support, what, ~np.isnan(values))
    if not family and chosen.name == "normal" and np.array_equal(seen, np.abs(np.round(np.asarray(seen, float)))):
        found.notes.append("The family is normal. If these whole numbers are counts, choose poisson or negbinomial.")
    if not family and found.categories and levels:
        found.notes.append(f"The family is categorical. Otherwise, {_ordering(node, levels)}.")
    _add_options(draft, found, parts)
    return found


def _forced(draft: Draft, parts: Parts, levels: tuple[str, ...] | None, is_binary: bool) -> Family:
    if "trials" in parts.additions or is_binary or (levels and len(levels) == 2):
        return FAMILIES["binomial"]
    if levels and not draft.labels(inner(parts.response)).order:
        return FAMILIES["categorical"]
    return FAMILIES["ordinal" if levels else "normal"]


def _ordering(node: tree.Node, levels: tuple[str, ...]) -> str:
    listed = some_of([f'"{level}"' for level in levels])
    return f"if the levels have an order, write ordered({node.span.text}, [{listed}]), and put them in that order"


def _stem(node: tree.Node) -> str:
    return node.text if isinstance(node, tree.Name) and not node.text[0].isdigit() else "response"


def _name_of_changed(node: tree.Node) -> str:
    """Results are on this scale, and a report gives only its name, so that must not pass for the column's own."""
    if isinstance(node, tree.Call) and [type(part) for part in node.children] == [tree.Name]:
        return f"{node.function.text}_{node.children[0].span.text}"
    return f"transformed_{'_'.join(dict.fromkeys(name.text for name in names_in(node)))}"


def _is_transformed(node: tree.Node, family: Family) -> bool:
    """Whether the left of ~ can hold it, so that predictions are on the column's own scale."""
    return calls(node, "log", *CHANCES) and isinstance(node.children[0], tree.Name) and "sigma" in family.priors


def _defined(draft: Draft, response: Response, node: tree.Node, name: str) -> str:
    name = draft.fresh(name)
    response.definitions.append(f"{name} = {draft.text(node)}")
    return name


def _ordinal(draft: Draft, response: Response, node: tree.Node, levels: tuple[str, ...]) -> str:
    if not draft.labels(node).order and not all(level.lstrip("-").isdigit() for level in levels):
        raise SpecError("an ordinal response of words needs their order", node.span, _ordering(node, levels))
    response.event = None
    if isinstance(node, tree.Name):
        return draft.text(node)
    return _defined(draft, response, node, f"{_stem(next(names_in(node), node))}_level")


def _categorical(draft: Draft, response: Response, parts: Parts, node: tree.Node) -> str:
    unsuited = [(offset, "offset") for offset in parts.offsets] + [(smooth.x, "smooth") for smooth in parts.smooths]
    unsuited += [(node, f"{name}()") for name in parts.additions if name != "weights"]
    for part, what in unsuited:
        raise SpecError(f"the categorical family takes no {what}", part.span, "leave it out, or write the spec by hand")
    if (count := len(levels := draft.labels(node).names)) > MAX_LEVELS:
        cause = f"the response has {count:,} categories, and the limit is {MAX_LEVELS}"
        raise SpecError(cause, node.span, "merge the rare ones, or choose a family for numbers")
    left = draft.text(node) if isinstance(node, tree.Name) else _defined(draft, response, node, "category")
    key, reference = draft.fresh("k", "category"), draft.text(tree.String(node.span, levels[0]))
    response.event, response.categories = None, Categories(key, f", ref={reference}")
    response.definitions.append(f"{key} = levels({left})")
    return left


def _add_options(draft: Draft, response: Response, parts: Parts) -> None:
    additions, options = parts.additions, response.options
    if "se" in additions and response.family.name not in ("normal", "student"):
        cause = f"the {response.family.name} family takes no se()"
        raise SpecError(cause, additions["se"]["s"].span, "use the normal or the student family")
    for key, node in additions.get("trunc", {}).items():
        options["lower" if key == "lb" else "upper"] = draft.text(node)
    if "cens" in additions:
        _add_censoring(draft, response, additions["cens"]["kind"], additions["cens"].get("y2"))
    if "weights" in additions:
        options["weights"] = draft.text(additions["weights"]["w"])


def _add_censoring(draft: Draft, response: Response, node: tree.Node, end: tree.Node | None) -> None:
    codes, is_text = draft.labels(node).names, is_factor(draft.lowering, node)
    for code in (code for code in codes if code not in _CENSORING):
        fix = "use none, right, left and interval; or 0, 1, -1 and 2; or a condition, as in cens(status == 0)"
        raise SpecError(f"'{code}' does not say how a row is censored", node.span, fix)
    if any(_CENSORING[code] == "up_to" for code in codes) and end is None:
        fix = "write cens(kind, upper_ends); or, if 2 is a status, a condition such as cens(status == 1)"
        raise SpecError("a row is marked as an interval, whose upper end is not given", node.span, fix)
    if isinstance(node, tree.Name) and set(codes) <= {"0", "1", "False", "True"}:  # R's Surv() reads it the other way
        name, count = draft.text(node), int(np.nansum(draft.values(node)))
        note = f"{name} marks {count:,} of the {draft.table.size:,} rows as censored."
        response.notes.append(f"{note} If it marks the events, write cens({name} == 0).")
    for option in ("censored", "censored_below", "up_to"):
        literals = [(tree.String if is_text else tree.Number)(node.span, c) for c in codes if _CENSORING[c] == option]
        if not literals:
            continue
        test = ("eq", literals[0]) if len(literals) == 1 else ("in", tree.ListOf(node.span, tuple(literals)))
        condition = draft.text(
            node if set(codes) <= {"0", "1"} else tree.Operation(node.span, test[0], (node, test[1]))
        )
        if option == "up_to" and end and response.event:
            column = response.event.children[0] if _is_transformed(response.event, response.family) else None
            if column:
                fix = "use the lognormal family, or work out both ends as columns of the table"
                raise SpecError("an interval needs a response that is a plain column", response.event.span, fix)
            condition = f"if_else({condition}, {draft.text(end)}, {response.left})"
        response.options[option] = condition
