"""Fit each segment of the tables alone, and gather the results."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from html import escape
from typing import Any

import numpy as np

from hdsl.analysis.refits import Recipe
from hdsl.api import engines
from hdsl.api.runner import Jobs
from hdsl.binding import Tables
from hdsl.binding.splitting import split
from hdsl.codegen import Backend, find_backend
from hdsl.codegen.protocol import no_progress
from hdsl.errors import HdslError, printable, raise_together
from hdsl.reporting.formats import as_text, interval_titles
from hdsl.results import Grid, Options, Verdict
from hdsl.results.choosing import choose
from hdsl.results.summary import check_interval, summarise

LISTED = 5


@dataclass(frozen=True)
class Segment:
    """One segment's fit, or the `error` that stopped it."""

    seed: int
    summary: Grid | None = None
    verdict: Verdict | None = None
    readback: tuple[str, ...] = ()
    error: HdslError | None = None

    @property
    def status(self) -> str:
        return "failed" if not self.verdict else "converged" if self.verdict.trusted else "untrusted"

    @property
    def problems(self) -> tuple[str, ...]:
        if self.error:
            return tuple(map(str, self.error.problems))
        return tuple(map(printable, self.verdict.doubts)) if self.verdict else ()


@dataclass(frozen=True, eq=False, repr=False)
class Segments:
    """The segments by label. `table` is a pandas frame of them all, indexed by segment and name."""

    by: str
    segments: Mapping[str, Segment]
    seed: int
    interval: float

    @property
    def converged(self) -> bool:
        """Whether every segment was fitted and can be trusted."""
        return all(segment.status == "converged" for segment in self.segments.values())

    @property
    def grid(self) -> Grid:
        """Every summary, with its status. A segment that failed has one row, with no numbers."""
        columns = next(segment.summary.columns for segment in self.segments.values() if segment.summary)
        blank = Grid({name: np.array([np.nan]) for name in columns} | {"name": [""]})
        grids = []
        for label, segment in self.segments.items():
            summary = segment.summary or blank
            causes = [problem.partition("\n")[0] for problem in segment.problems]
            own = {"segment": label, "status": segment.status, "problem": "; ".join(causes)}
            repeated = {name: [cell] * len(summary) for name, cell in own.items()}
            grids.append(Grid({"segment": repeated.pop("segment"), **summary.columns, **repeated}, keyed=False))
        return Grid.stacked(grids)

    @property
    def table(self) -> Any:
        return self.grid.to_pandas().set_index(["segment", "name"])

    def text(self) -> str:
        columns = {name: cells for name, cells in self.grid.columns.items() if name != "problem"}
        return as_text(Grid(columns), interval_titles(self.interval) | {"segment": self.by})

    def report(self) -> str:
        """The count of each status, then each problem once, with the segments that have it."""
        statuses = [segment.status for segment in self.segments.values()]
        counts = ", ".join(f"{statuses.count(status):,} {status}" for status in sorted(set(statuses)))
        sharing: dict[tuple[str, str], list[str]] = {}
        for label, segment in self.segments.items():
            for problem in segment.problems:
                sharing.setdefault((segment.status, problem), []).append(label)
        lines = [printable(f"Segments by {self.by}: {counts}; seed {self.seed}.")]
        for (status, problem), labels in sharing.items():
            more = f" and {len(labels) - LISTED:,} more" if len(labels) > LISTED else ""
            heading = "FAILED" if status == "failed" else "NOT TO BE TRUSTED"
            lines.append(printable(f"{heading}: {self.by} {', '.join(map(repr, labels[:LISTED]))}{more}"))
            lines += [f"  {line}" for line in problem.split("\n")]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"{self.text()}\n\n{self.report()}"

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"


def fit_segments(
    whole: Recipe,
    by: str,
    backend: str | Backend,
    options: Options,
    names: Sequence[str] | None,
    interval: float,
    jobs: Jobs,
) -> Segments:
    """Raises only what concerns all segments: a problem that they share, or the problems of all if none was fitted."""
    check_interval(interval)
    chosen = find_backend(backend)
    if not jobs.executor:  # else the engine need only be installed where the jobs run
        chosen.engine()
    parts = split(whole.spec(), whole.tables, whole.constants, by)
    seeds = {label: _seed(options, label) for label in parts}
    ready = {at: (replace(whole, tables=part), seeds[at]) for at, part in parts.items() if isinstance(part, Tables)}
    outcomes = dict(zip(ready, jobs(partial(_fit, backend, options, names, interval), [*ready.values()]), strict=True))
    segments = {}
    for label, part in parts.items():
        outcome = outcomes[label] if isinstance(part, Tables) else part
        segments[label] = Segment(seeds[label], error=outcome) if isinstance(outcome, HdslError) else outcome
    if all(segment.error for segment in segments.values()):
        errors = [error for label in ready or segments if (error := segments[label].error)]
        if shared := set.intersection(*({*map(str, error.problems)} for error in errors)):
            errors[0].problems = [problem for problem in errors[0].problems if str(problem) in shared]
        raise_together(errors[:1] if shared else errors)
    return Segments(by, segments, options.seed, interval)


def _seed(options: Options, label: str) -> int:
    digest = hashlib.sha256(f"{options.seed} {label}".encode(errors="surrogatepass")).digest()
    return int.from_bytes(digest[:6])  # small enough for any reader of JSON to keep exactly


def _fit(
    backend: str | Backend, options: Options, names: Sequence[str] | None, interval: float, job: tuple[Recipe, int]
) -> Segment:
    recipe, seed = job
    binding = recipe.bind()
    choose(binding, names)  # before sampling, so that a slip does not cost every fit
    posterior = engines.run(binding, find_backend(backend), replace(options, seed=seed), no_progress)
    return Segment(seed, summarise(posterior.draws, interval, names), posterior.verdict, posterior.readback)
