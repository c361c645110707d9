"""Split a model's tables into one set for each label of a column."""

from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse

from hdsl.arrays import Ints
from hdsl.binding import text
from hdsl.binding.lowering import Lowering
from hdsl.binding.scope import Frame, Scope
from hdsl.binding.sources import Tables
from hdsl.errors import DataError, HdslError, Source, Span, UsageError, did_you_mean, raise_together
from hdsl.semantics import Spec
from hdsl.syntax import tree
from hdsl.tables import Table, check_distinct, names_among, recode

type Incidence = Any  # a sparse boolean matrix; most have a row for each segment and a column for each row of a table

UNLABELLED = ""  # stands for the rows that belong to no segment; an empty cell is never a label


def split(spec: Spec, whole: Tables, constants: Mapping[str, float], by: str) -> dict[str, Tables | HdslError]:
    """Each segment's own tables, in the order of the labels, or why it has none."""
    scope = Scope(spec, whole.kept, constants)
    raise_together(scope.problems())
    labels, members = _members(scope, by)
    rows = {frame: np.split(matrix.indices, matrix.indptr[1:-1]) for frame, matrix in members.items()}
    # Copies, since a mere view is as costly to judge as its source.
    tables = {frame: [Table.restore(*frame.table.keep(own).stored()) for own in sets] for frame, sets in rows.items()}
    main = [frame for frame in rows if not frame.by] or list(rows)
    parts: dict[str, Tables | HdslError] = {}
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
            parts[label] = Tables(kept, whole.rows_read, relations=whole.relations)
    return parts


def _members(scope: Scope, by: str) -> tuple[tuple[str, ...], dict[Frame, Incidence]]:
    """The labels, and each one's rows in each table. A table that is absent belongs whole to every segment."""
    judging, lenient = Lowering(scope, {}), Lowering(scope, {})
    judging.judges_labels = True
    key = tree.Name(Span(Source("--by", by), 0, len(by)), by)
    found = {frame: own for frame in scope.frames if (own := text.labels(judging, key, frame))}
    if not found:
        fix = did_you_mean(by, scope.headers, "name a column of the table")
        raise UsageError(f"there is no column '{by}' to split by", fix=fix)
    labels = (*names_among(found.values()), UNLABELLED)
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
