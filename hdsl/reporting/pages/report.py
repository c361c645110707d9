"""The report: one page that holds all that it shows, and asks the network for nothing."""

import base64
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import numpy as np
from markupsafe import Markup

from hdsl.analysis.averages import Request
from hdsl.analysis.pooling import Pooling, pooling
from hdsl.analysis.rank import rank
from hdsl.analysis.variance import variance_shares
from hdsl.codegen.protocol import Export
from hdsl.errors import HdslError, UsageError, printable, some_of
from hdsl.ir import Quantity
from hdsl.reporting.canvas import Picture, rendered
from hdsl.reporting.diagram.drawing import draw
from hdsl.reporting.diagram.structure import diagram_of
from hdsl.reporting.formats import interval_titles
from hdsl.reporting.pages import findings, repeating
from hdsl.reporting.pages.checks import checks_of
from hdsl.reporting.pages.leads import lead_of, meaning_of
from hdsl.reporting.pages.markup import Table, highlighted, render, table_of, typeset
from hdsl.reporting.plots import kinds, levels
from hdsl.reporting.plots.curves import curve_figure, has_curve
from hdsl.reporting.plots.levels import shrinkage_figure
from hdsl.results import Grid, Posterior
from hdsl.results.choosing import kinds_of
from hdsl.results.labels import chances
from hdsl.results.summary import check_interval, summarise
from hdsl.syntax.unparse import spelled
from hdsl.tables import positions_among

ROWS = 5000  # in one table
PLOTTED_EFFECTS = 4
VALUES_IN_WORDS = 8
TITLES = {
    "ess_bulk": "bulk ESS", "ess_tail": "tail ESS", "r_hat": "R-hat", "p_lowest": "P(lowest)",
    "p_highest": "P(highest)", "p_below": "P(at most)", "p_above": "P(at least)", "p_positive": "P(rise)",
}  # fmt: skip


@dataclass(frozen=True)
class Image:
    uri: str
    description: str
    width: int  # in CSS pixels
    height: int


@dataclass(frozen=True)
class Section:
    """One group effect."""

    title: str
    findings: list[str]
    table: Table
    notes: list[str]
    images: list[Image]


def report(
    posterior: Posterior, programs: Mapping[str, Export | str], interval: float, first: str | None, rows: Request | None
) -> str:
    """`programs` holds each backend's program, or the reason why it has none. For the last two, see `lead_of`."""
    binding, draws = posterior.binding, posterior.draws
    titles = TITLES | interval_titles(check_interval(interval))
    lead, checks = lead_of(posterior, rows, first, interval), checks_of(posterior, interval)
    effects = [q for q in kinds.effects(posterior) if not binding.levels.is_columns(q.dim)]
    others = [quantity.name for quantity in kinds_of(binding) if quantity not in effects and not quantity.levels]
    summary, variance = summarise(draws, interval, others) if others else None, variance_shares(draws, interval)
    sections = [_section(posterior, q, interval, at < PLOTTED_EFFECTS) for at, q in enumerate(effects)]
    said, answers = lead.sentences, [_image(kinds.stamped(figure, posterior)) for figure in lead.figures]
    if not said:  # the groups are the point
        said = [sentence for section in sections[:PLOTTED_EFFECTS] for sentence in section.findings]
        said += list(findings.of_values(summary, interval))[:VALUES_IN_WORDS] if summary else []
        answers = [section.images.pop(0) for section in sections[:1]]
        for section in sections[:PLOTTED_EFFECTS]:
            section.findings.clear()
    sections += [_of_label(posterior, quantity) for quantity in binding.model.reported if quantity.levels]
    singles = any(quantity.dim is None and not quantity.levels for quantity in binding.model.reported)
    overall = ["coefficients"] + ["density"] * singles + ["pairs"] * (len(kinds.hyperparameters(posterior)) > 1)
    leaning = checks.priors.flagged if checks.priors else []
    script = _asset("report.js")
    return render(
        "report.html.jinja",
        title=printable(Path(binding.spec.source.name).name),
        style=_asset("report.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        trusted=posterior.verdict.trusted,
        verdict=[printable(line.strip()) for line in str(posterior.verdict).split("\n")],
        fit_of_model=printable(findings.of_checks(checks.passed, checks.failed)),
        misfits=bool(checks.failed),
        findings=list(map(printable, said)),
        answers=answers,
        answer_tables=[(printable(title), table_of(grid, titles, ROWS)) for title, grid in lead.tables],
        answer_notes=list(map(printable, lead.notes)),
        has_effects=any("change" in grid.columns for _, grid in lead.tables),
        leaning=printable(some_of(leaning)),
        equations=typeset(binding.spec, binding.constants),
        source=highlighted(binding.spec.source.text, "spec.hm"),
        diagram=_image(draw(diagram_of(binding)), "The model's plate diagram"),
        readback=list(map(printable, posterior.readback)),
        data=[_image(kinds.plot(posterior, "data", [response.name])) for response in binding.model.responses],
        summary=table_of(summary, titles, ROWS) if summary else None,
        variance=table_of(variance, titles, ROWS) if variance else None,
        overall=list(_plots(posterior, overall, interval)),
        sections=sections,
        unplotted=printable(some_of([q.name for q in effects[PLOTTED_EFFECTS:] if not has_curve(binding, q.name)])),
        check=table_of(Grid.stacked(checks.statistics), titles, ROWS) if checks.statistics else None,
        check_notes=list(map(printable, checks.notes)),
        check_images=[_image(kinds.stamped(figure, posterior)) for figure in checks.figures],
        explained=table_of(Grid.stacked(checks.explained), titles | {"name": "R-squared of"}, ROWS)
        if checks.explained
        else None,
        priors=table_of(checks.priors.table, titles, ROWS) if checks.priors else None,
        prior_notes=list(map(printable, checks.priors.notes)) if checks.priors else [],
        trace=_image(kinds.plot(posterior, "trace")),
        programs={n: highlighted(p.source, p.main) for n, p in programs.items() if isinstance(p, Export)},
        refusals={name: printable(reason) for name, reason in programs.items() if isinstance(reason, str)},
        command=printable(repeating.command(posterior)),
        circumstances={name: printable(text) for name, text in repeating.circumstances(posterior).items()},
    )


def _plots(posterior: Posterior, wanted: Sequence[str], interval: float) -> Iterator[Image]:
    for kind in wanted:
        with suppress(UsageError):  # the model has nothing of that kind
            yield _image(kinds.plot(posterior, kind, interval=interval))


def _asset(name: str) -> Markup:
    return Markup(files("hdsl.reporting.pages").joinpath("templates", name).read_text(encoding="utf-8"))


def _image(figure: Picture, description: str = "") -> Image:
    """As an image, an SVG can run no script, and its ids cannot clash with another's."""
    width, height = (round(96 * inches) for inches in figure.get_size_inches())
    uri = f"data:image/svg+xml;base64,{base64.b64encode(rendered(figure, 'svg')).decode()}"
    return Image(uri, description or " ".join(figure.get_suptitle().split()), width, height)


def _of_label(posterior: Posterior, label: Quantity) -> Section:
    title = f"{label.name}, by {label.dim.name}" if label.dim else label.name
    table = table_of(chances(posterior.draws, label).wide, {}, ROWS)
    return Section(printable(title), [], table, ["The probability of each level, given the data."], [])


def _section(posterior: Posterior, effect: Quantity, interval: float, plotted: bool) -> Section:
    assert effect.dim
    draws, labels, grouping = posterior.draws, effect.dim.labels, effect.dim.name
    summary = summarise(draws, interval, [effect.name]).columns
    columns = {"level": labels, **{name: summary[name] for name in ("median", "lower", "upper")}}
    if has_curve(posterior.binding, effect.name):  # its levels have an order of their own, so none is drawn sorted
        site, plotted = posterior.binding.structures[effect.name][0], False
        figures = [curve_figure(site, draws.spread(effect, interval), interval)]
    else:
        figures = [levels.intervals_figure(effect.name, grouping, Grid(columns), interval)] if plotted else []
    said: list[str] = []
    notes: list[str] = []
    pooled: Pooling | None = None
    if effect.role == "unknown":
        with suppress(HdslError):  # not every effect is pooled: one with a reference level is not
            pooled = pooling(draws, effect.name, interval)
    if pooled:
        columns |= {name: pooled.table.columns[name] for name in ("size", "separate", "shrinkage")}
        figures += [shrinkage_figure(pooled)] if plotted else []
        notes += [*pooled.notes, "Separate estimates and shrinkage hold any shared unknowns fixed."]
    if 1 < len(labels) <= ROWS:
        with suppress(HdslError):  # a derived value may be undefined in some draws, and then has no rank
            ranking = rank(draws, spelled(effect.name), interval)
            ranks = ranking.table.rows(positions_among(labels, ranking.labels)).columns
            columns |= {name: np.round(ranks[name], 3) for name in ("rank", "p_lowest", "p_highest")}
            figures += [levels.ranks_figure(ranking)] if plotted else []
            notes.append("Rank is the median rank, where 1 is the smallest.")
            said += findings.of_ranking(ranking, meaning_of(posterior, effect))
    if pooled and any(u.vars for u in posterior.binding.model.program.unknowns if u.dim is effect.dim):
        said += findings.of_pooling(pooled)
    table = table_of(Grid(columns), TITLES | interval_titles(interval) | {"level": grouping}, ROWS)
    images = [_image(kinds.stamped(figure, posterior)) for figure in figures]
    return Section(
        printable(f"{effect.name}, by {grouping}"),
        list(map(printable, said)),
        table,
        list(map(printable, notes)),
        images,
    )
