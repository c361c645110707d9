"""Split the tables by a column, and fit each segment alone."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from html import escape
from itertools import batched, product
from typing import Any

import numpy as np
from scipy import sparse

from hdsl.analysis.refits import Recipe
from hdsl.api import engines
from hdsl.api.runner import Jobs
from hdsl.arrays import Ints
from hdsl.binding import Tables, bind, text
from hdsl.binding.levels import recode
from hdsl.binding.lowering import Lowering
from hdsl.binding.scope import Frame, Scope
from hdsl.codegen import Backend, find_backend
from hdsl.codegen.protocol import no_progress
from hdsl.errors import DataError, HdslError, Source, Span, UsageError, closest, printable, raise_together
from hdsl.reporting.formats import as_text, interval_titles
from hdsl.results import Grid, Options, Verdict
from hdsl.results.summary import check_interval, summarise
from hdsl.syntax import tree
from hdsl.tables import Table, check_distinct, sorted_labels

type Incidence = Any  # a sparse boolean matrix; most have a row for each segment and a column for each row of a table

UNLABELLED = ""  # stands for the rows that belong to no segment; an empty cell is never a label
BLOCKS = 32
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
    parts = split(whole, by)
    seeds = {label: _seed(options, label) for label in parts}
    ready = {label: (part, seeds[label]) for label, part in parts.items() if isinstance(part, Recipe)}
    outcomes = dict(zip(ready, jobs(partial(_fit, backend, options, names, interval), [*ready.values()]), strict=True))
    segments = {}
    for label, part in parts.items():
        outcome = outcomes[label] if isinstance(part, Recipe) else part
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
    binding = bind(recipe.spec(), recipe.tables, recipe.constants)
    known = [quantity.name for quantity in binding.model.quantities]
    for name in sorted(set(names or ()).difference(known)):  # before sampling, so that a slip does not cost every fit
        raise UsageError(f"the model has nothing called '{name}'", fix=f"its names are {', '.join(known)}")
    posterior = engines.run(binding, find_backend(backend), replace(options, seed=seed), no_progress)
    return Segment(seed, summarise(posterior.draws, interval, names), posterior.verdict, posterior.readback)


def split(whole: Recipe, by: str) -> dict[str, Recipe | HdslError]:
    """Each segment's own tables, in the order of the labels, or why it has none."""
    scope = Scope(whole.spec(), whole.tables.kept, whole.constants)
    raise_together(scope.problems())
    labels, members = _members(scope, by)
    rows = {frame: np.split(matrix.indices, matrix.indptr[1:-1]) for frame, matrix in members.items()}
    tables = {frame: list(_copies(frame.table, own)) for frame, own in rows.items()}
    main = [frame for frame in rows if not frame.by] or list(rows)
    parts: dict[str, Recipe | HdslError] = {}
    for number, label in enumerate(labels):
        kept = tuple(tables[frame][number] if frame in tables else frame.table for frame in scope.frames)
        if not (present := [frame for frame in main if len(rows[frame][number])]):
            continue  # only a group-level table knows this label
        if label == UNLABELLED:
            table, fix = tables[present[0]][number], "give each a label, or leave them out with `where`"
            parts[label] = DataError(f"{by} has no value in {table.size:,} of the rows", table.place(0), fix)
        elif empty := [table for table in kept if not table.size]:
            fix = "add them, or leave the segment out with `where`"
            parts[label] = DataError("this table has no rows for the segment", empty[0].name, fix)
        else:
            parts[label] = replace(whole, tables=Tables(kept, whole.tables.rows_read))
    return parts


def _members(scope: Scope, by: str) -> tuple[tuple[str, ...], dict[Frame, Incidence]]:
    """The labels, and each one's rows in each table. A table that is absent belongs whole to every segment."""
    judging, lenient = Lowering(scope, {}), Lowering(scope, {})
    judging.judges_labels = True
    key = tree.Name(Span(Source("--by", by), 0, len(by)), by)
    found = {frame: own for frame in scope.frames if (own := text.labels(judging, key, frame))}
    if not found:
        guess = closest(by, scope.headers)
        fix = f"did you mean '{guess}'?" if guess else "name a column of the table"
        raise UsageError(f"there is no column '{by}' to split by", fix=fix)
    labels = (*sorted_labels(name for own in found.values() for name in own.names), UNLABELLED)
    if not any(frame.table.options.exact for frame in found):
        check_distinct(labels[:-1], by, " and ".join(frame.table.name for frame in found))
    members = {frame: _incidence(recode(own, labels) % len(labels), len(labels)) for frame, own in found.items()}
    # A row that lacks the column takes the segment of its group. Each round follows one more link of a chain.
    for _, groups, frame in product(scope.frames, repeat=3):
        if groups in members and frame not in members and (link := _link(lenient, groups, frame)):
            reached = members[groups] @ link[0].T @ link[1]
            members[frame] = reached + _incidence(np.where(reached.sum(axis=0), -1, len(labels) - 1), len(labels))
    # Any other group-level table gives a segment the groups that it uses, so other segments' groups add no unknowns.
    pairs = [(groups, frame) for groups, frame in product(scope.frames, repeat=2) if groups not in members]
    links = {pair: link for pair in pairs if pair[0].by != pair[1].by and (link := _link(lenient, *pair))}
    members |= {groups: _incidence(np.full(groups.rows.size, -1), len(labels)) for groups, _ in links}
    for _, ((groups, frame), (own, used)) in product(scope.frames, links.items()):
        if frame in members:
            reached = members[frame] @ used.T
        else:
            reached = sparse.csr_array(np.ones((len(labels), 1), bool)) @ sparse.csr_array(used.sum(axis=1)[None] > 0)
        members[groups] = members[groups] + reached @ own
    return labels, {frame: matrix.tocsr().sorted_indices() for frame, matrix in members.items()}


def _link(lowering: Lowering, groups: Frame, frame: Frame) -> tuple[Incidence, Incidence] | None:
    """Each level's rows in a group-level table and in another table, if that one has the groupings."""
    choices = [
        [own for name in lowering.levels.members(key) if (own := text.labels(lowering, name, frame))]
        for key in groups.by
    ]
    keys = [own for key in groups.by if (own := text.labels(lowering, key, groups))]
    if not keys or len(keys) < len(choices) or not all(choices):
        return None
    # Several columns may name levels, as the two sides of a match do.
    codes = [[key.codes for key in keys]]
    codes += [[recode(own, key.names) for own, key in zip(choice, keys, strict=True)] for choice in product(*choices)]
    stacked = np.hstack(codes)
    flat = np.ravel_multi_index(tuple(stacked + 1), [len(key.names) + 1 for key in keys])
    distinct, levels = np.unique(flat, return_inverse=True)
    defined, others = np.split(np.where((stacked < 0).any(axis=0), -1, levels), [groups.rows.size])
    used = [_incidence(part, len(distinct)) for part in others.reshape(-1, frame.rows.size)]
    return _incidence(defined, len(distinct)), sum(used[1:], used[0])


def _incidence(codes: Ints, count: int) -> Incidence:
    """Row `code` marks the positions that hold it. A negative code is in no row."""
    positions = np.flatnonzero(codes >= 0)
    return sparse.csr_array((np.ones(len(positions), bool), (codes[positions], positions)), (count, len(codes)))


def _copies(table: Table, rows: Sequence[Ints]) -> Iterator[Table]:
    """A table for each set of rows that holds nothing else, since a mere view is as costly to judge as its source.

    Copying, too, looks at whole columns. So many copies are taken from blocks, and the blocks from the table.
    """
    if len(rows) <= BLOCKS:
        yield from (Table.restore(*table.keep(own).stored()) for own in rows)
        return
    for block in batched(rows, -(-len(rows) // BLOCKS)):
        union = np.unique(np.concatenate(block))
        yield from _copies(next(_copies(table, [union])), [np.searchsorted(union, own) for own in block])
