"""Write the spec. Its priors are stated in terms of the data's own means and sds, so units and origins drop out."""

import textwrap
from dataclasses import dataclass, replace

import numpy as np

from hdsl.binding import Tables
from hdsl.binding.designs import Design
from hdsl.binding.products import dependence
from hdsl.errors import SpecError, counted, printable, raise_together, some_of
from hdsl.formulas.draft import Draft
from hdsl.formulas.families import CHANCES, LINKS, family_named
from hdsl.formulas.parts import Block, Parts, Smooth, parts_of
from hdsl.formulas.response import Response, response_of
from hdsl.formulas.separation import separating
from hdsl.formulas.smooths import add_smooth, without_level
from hdsl.formulas.varying import Effects, add_block
from hdsl.semantics.formulas import inner
from hdsl.syntax import parse_formula, tree, unparse
from hdsl.tables import ReadOptions, TableSource

WIDTH = 116
COLLINEAR = 3  # a column's sd over its partial sd, past which a prior that scales with the sd is not weak


@dataclass(frozen=True)
class Written:
    text: str
    notes: tuple[str, ...]  # they are comments in the text too
    tables: Tables  # as the text reads them


def write_spec(
    text: str, table: TableSource, path: str | None, family: str | None, link: str | None, options: ReadOptions
) -> Written:
    """`path` is how the spec names the table; None for one that is no file."""
    chosen, formula = family_named(family) if family else None, parse_formula(text)
    parts = parts_of(formula)
    draft = Draft(formula, [parts.response, parts.fixed, *_beside(parts), *_ends(parts)], table, options)
    parts = _as_headed(draft, parts)
    fixed = draft.formula(parts.fixed)
    draft.check([inner(parts.response), *parts.offsets, *_ends(parts), *(own.x for own in parts.smooths)])
    draft.check([node for own in parts.additions.values() for node in own.values()])
    predictors = [*fixed.variables, *(smooth.x for smooth in parts.smooths)]
    for node in (node for node in predictors if inner(node) == inner(parts.response)):
        raise SpecError("the response cannot be a predictor too", node.span, "take it out")
    gaps, dropped = draft.drop_incomplete([*fixed.variables, *_beside(parts)])
    response = response_of(draft, parts, chosen, link)
    notes = response.notes
    if gaps:
        notes.append(f"Left out: {counted(dropped, 'row')} with no {' or no '.join(name.text for name in gaps)}.")
    notes += without_level(draft, parts, fixed)
    design = draft.design(draft.fresh("X", "design"), parts.fixed, fixed) if fixed.terms else None
    if design and (apart := _separating(draft, design, response, parts)):
        notes.append(f"Separation: the data set no limit to the effect of {some_of(apart)}, so its prior does.")
    lines = _Model(draft, parts, response, design, intercept=fixed.intercept).lines()
    where = " and ".join(f"not missing({draft.text(name)})" for name in gaps)
    data = draft.text(tree.String(formula.span, path or "table.csv"))
    head = [f"# {formula.span.source.text}", *(f"# {line}" for note in notes for line in textwrap.wrap(note, WIDTH))]
    head = list(map(printable, head)) + [f"data {data}" + f" where {where}" * bool(where)] * bool(path or where)
    return Written(
        "\n".join([*head, "", *lines, ""]), tuple(notes), Tables((draft.table,), (draft.table.size + dropped,))
    )


def _beside(parts: Parts) -> list[tree.Node]:
    """What every row needs, beside the fixed terms."""
    additions = (node for own in parts.additions.values() for key, node in own.items() if key != "y2")
    blocks = (node for block in parts.blocks for node in (*block.keys, block.terms))
    return [*parts.offsets, *additions, *blocks, *(node for smooth in parts.smooths for node in smooth.reads)]


def _ends(parts: Parts) -> list[tree.Node]:
    return [own["y2"] for own in parts.additions.values() if "y2" in own]


def _as_headed(draft: Draft, parts: Parts) -> Parts:
    headed = draft.as_headed

    def block(own: Block) -> Block:
        raise_together(draft.no_column(key) for key in own.keys if not draft.frame.column(key.text))
        keys = tuple(replace(key, text=draft.frame.column(key.text) or key.text) for key in own.keys)
        return Block(keys, headed(own.terms), own.correlated)

    additions = {name: {key: headed(node) for key, node in own.items()} for name, own in parts.additions.items()}
    offsets, blocks = tuple(map(headed, parts.offsets)), tuple(map(block, parts.blocks))
    smooths = tuple(Smooth(headed(own.x), own.by and headed(own.by), own.k) for own in parts.smooths)
    return Parts(headed(parts.response), additions, headed(parts.fixed), offsets, blocks, smooths)


def _separating(draft: Draft, design: Design, response: Response, parts: Parts) -> list[str]:
    if response.family.name not in ("bernoulli", "binomial", "poisson", "negbinomial") or not response.event:
        return []
    values, most = draft.values(response.event), np.array(1 if response.family.name == "bernoulli" else np.inf)
    most = draft.values(parts.additions["trials"]["n"]) if "trials" in parts.additions else most
    return separating(design, np.where(np.isnan(values) | (most == 0), np.nan, (values == most) * 1.0 - (values == 0)))


class _Model:
    def __init__(self, draft: Draft, parts: Parts, response: Response, design: Design | None, *, intercept: bool):
        self.draft, self.parts, self.response, self.design, self.intercept = draft, parts, response, design, intercept
        self.family, self.spread = response.family, draft.fresh("spread")
        self.offsets = [draft.text(node, bracketed=True) for node in parts.offsets]
        self.se = draft.text(parts.additions["se"]["s"], bracketed=True) if "se" in parts.additions else None
        self.is_ordinal = self.family.name == "ordinal"
        self.names: dict[str, str] = {}  # of the family's own unknowns

    def lines(self) -> list[str]:
        draft, response, (middle, spread) = self.draft, self.response, self._scale()
        summands, priors, derived = self._fixed(middle)
        effects = Effects()
        for smooth in self.parts.smooths:
            add_smooth(draft, effects, smooth, self.spread)
        for block in self.parts.blocks:
            has_residual = "sigma" in self.family.priors and not self.se
            add_block(draft, effects, block, self.spread, response.categories, has_residual=has_residual)
        if not (summands := summands + effects.summands):
            raise SpecError("the formula has nothing to estimate", self.parts.fixed.span, "add a term, or write y ~ 1")
        residual = self._residual()
        matrix = [f"{self.design.name.text} = terms({draft.text(self.parts.fixed)})"] if self.design else []
        model = [*response.definitions, *matrix, *effects.definitions, self._observed(summands + self.offsets)]
        scale = f"{self.spread} = {spread}  # the scale of the priors"
        body = [*priors, *residual, *effects.priors]
        uses_scale = any(self.spread in line for line in body)
        return [*model, *derived, "", *[scale] * uses_scale, *body]

    def _scale(self) -> tuple[str, str]:
        """The middle and the spread of the linear predictor, less its offsets."""
        y, link = self.response.left, self.response.link
        less = "".join(f" - {offset}" for offset in self.offsets)
        shift = "".join(
            f" - mean({unparse(node)})" if self.draft.lowering.grain(node) else f" - {offset}"
            for node, offset in zip(self.parts.offsets, self.offsets, strict=True)
        )
        if link in CHANCES:
            return shift.replace(" - ", "-", 1) or "0", "1"
        if link == "log":
            return f"log(mean({y})){shift}", "1"
        if link == "inverse":
            return f"1 / mean({y}){shift}", f"1 / abs(mean({y}))"
        y = f"log({y})" if self.family.name == "lognormal" else y
        return f"mean({y}{less})", f"sqrt(sd({y}{less})^2 + mean({self.se}^2))" if self.se else f"sd({y}{less})"

    def _fixed(self, middle: str) -> tuple[list[str], list[str], list[str]]:
        """The summands, the priors and the derived line."""
        draft, design, spread = self.draft, self.design, self.spread
        if self.is_ordinal and not self.intercept:
            raise SpecError("the cut points are an ordinal model's intercept", self.parts.fixed.span, "remove the 0")
        intercept = draft.fresh("Intercept")
        centre = draft.fresh("cuts" if self.is_ordinal else "at_means") if design else intercept
        self.names["cuts"] = centre
        own = self.response.categories
        each, also, by, ref = (f"[{own.key}]", f", {own.key}", f", by={own.key}", own.reference) if own else [""] * 4
        summands = [centre + each] * (self.intercept and not self.is_ordinal)
        priors = [f"{centre}{each} ~ Normal({'0' if self.is_ordinal else middle}, 5 * {spread}{ref})"] * self.intercept
        if not design:
            return summands or ["0"] * self.is_ordinal, priors, []
        name, b, sd = design.name.text, draft.fresh("b", "beta"), self._sd_of_columns(design)
        if not self.intercept:
            size = spread if middle == "0" else f"({spread} + abs({middle}))"
            return [f"{name} @ {b}"], [f"{b}[{name}{also}] ~ Normal(0, 2.5 * {size} / {sd}({name}){ref})"], []
        priors.append(f"{b}[{name}{also}] ~ Normal(0, 2.5 * {spread} / {sd}({name}){ref})")
        derived = f"{intercept}{each} = {centre}{each} {'+' if self.is_ordinal else '-'} sum(mean({name}) * {b}{by})"
        return [*summands, f"({name} - mean({name})) @ {b}"], priors, [derived]

    def _sd_of_columns(self, design: Design) -> str:
        found = dependence(design)
        if not (varies := design.sds > 0).all() and (self.intercept or not found):
            cause = f"{design.labels[varies.argmin()]} is the same in every row"
            raise SpecError(cause, design.name.span, "these rows say nothing about its effect: drop the term")
        is_collinear = found and (not self.intercept or (design.sds > COLLINEAR * found.partial_sds).any())
        return "partial_sd" if is_collinear else "sd"

    def _residual(self) -> list[str]:
        priors, extra = dict(self.family.priors), self.parts.additions.get("se", {}).get("sigma")
        if self.se and not (extra and self.draft.values(extra).all()):
            del priors["sigma"]
        self.names |= {name: self.draft.fresh(name, f"{name}_y") for name in priors}
        y = self.response.left
        spread = self.spread if self.response.link == "identity" else f"sd({y})"
        return [f"{self.names[name]} ~ {prior.format(spread=spread)}" for name, prior in priors.items()]

    def _observed(self, summands: list[str]) -> str:
        response, sigma, trials = self.response, self.names.get("sigma"), self.parts.additions.get("trials")
        summands = [summand for summand in summands if summand != "0"] or ["0"]
        fields = {
            "sd": f"sqrt({sigma}^2 + {self.se}^2)" if sigma and self.se else sigma or self.se,
            "n": trials and self.draft.text(trials["n"]),
            "Link": {"logit": "Logistic"}.get(response.link, response.link.title()),
        }
        options = "".join(f", {key}={value}" for key, value in response.options.items())

        def line(eta: str) -> str:
            law = self.family.law.format(eta=eta, mean=LINKS[response.link].format(eta), **fields, **self.names)
            return f"{response.left} ~ {law}{options})"

        if len(whole := line(" + ".join(summands))) <= WIDTH:
            return whole
        name = self.draft.fresh("mu" if response.link == "identity" and not self.is_ordinal else "eta")
        lines = [f"{name} = {summands[0]}"]
        for summand in summands[1:]:
            if len(lines[-1]) + len(summand) + 5 <= WIDTH:
                lines[-1] += f" + {summand}"
            else:
                lines[-1:] = [f"{lines[-1]} +", f"    {summand}"]
        return "\n".join([line(name), *lines])
