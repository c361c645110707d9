"""Rows for the places that a fit lacks: the steps ahead of a series, and the labels that a question names."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from hdsl.binding import axes, dates, text
from hdsl.binding.bound import Binding
from hdsl.binding.scope import Frame
from hdsl.binding.structured import clock_name
from hdsl.errors import UsageError
from hdsl.semantics import Stochastic
from hdsl.structures.series import step_of
from hdsl.syntax import tree
from hdsl.tables.spelling import PLAIN_NUMBER


def series_of(binding: Binding, names: Sequence[str]) -> list[Stochastic]:
    """The lines of the walks and AR1s on which these responses depend."""
    read = binding.scope.ancestors([binding.scope.observed[name] for name in names])
    lines = (line for name, line in binding.scope.unknowns.items() if name in read)
    return [line for line in lines if line.distribution.structure and line.distribution.structure.steps]


def rows_ahead(binding: Binding, frame: Frame, lines: Sequence[Stochastic], steps: int) -> dict[str, Any]:
    """The next times of each copy, from its own last one."""
    scope, line = binding.scope, max(lines, key=lambda line: len(line.across))
    (time,), site = line.along, binding.structures[line.target.name][0]
    column = frame.column(time.text) if scope.is_column(time.text) else None
    keys = tuple(key for key in line.across if not binding.levels.is_listed(key))
    if not (column or scope.is_row(time.text)) or any(own.along != line.along for own in lines):
        cause = "to predict ahead, every walk and AR1 must run along the same column of the table"
        raise UsageError(cause, fix="give the rows with --new")
    if not column:
        return {frame.table.header[0]: [None] * steps}
    places = np.full(site.levels[0].into.size + 1, -np.inf)  # the last is for a row that has no time
    places[site.levels[0].values] = site.points[:, 0]
    times = places[binding.levels.of((time,), frame.rows).values]
    copies = binding.levels.of(keys, frame.rows).values if keys else np.zeros(len(times))
    order = np.lexsort((times, copies))
    last = order[np.append(np.diff(copies[order]) != 0, True) & (copies[order] >= 0) & np.isfinite(times[order])]
    names = [frame.column(name) or name for key in keys for name in scope.columns_in(key)]
    rows = {name: np.repeat([frame.table.cell(name, row) for row in last], steps) for name in names}
    later = times[last, None] + step_of(site) * np.arange(1, steps + 1)
    return rows | {column: dates.written(binding._lowering, clock_name(line), later.ravel())}


def named_in(binding: Binding, question: tree.Node) -> tuple[tree.Node, list[dict[str, Any]]]:
    """The question with each place spelled as its level is, and the cells of a row for each one that is no level."""
    scope, lowering, rows = binding.scope, binding._lowering, list[dict[str, Any]]()

    def respelled(node: tree.Node) -> tree.Node:
        if not (isinstance(node, tree.Subscript) and isinstance(node.base, tree.Name)):
            return node
        name = node.base.text
        if name not in binding.structures or name in scope.spec.files:
            return node
        line, known = scope.unknowns[name], set(binding.structures[name][0].dim.labels)
        if len(node.indices) != len(line.target.keys):
            return node
        indices, choices = list(node.indices), list[Sequence[str]]()
        for at, (key, index) in enumerate(zip(line.target.keys, node.indices, strict=True)):
            label, levels = text.literal_label(lowering, index), binding.levels.dim((key,)).labels
            if label and key in line.along and (place := axes.label_of(lowering, key.text, label, levels[0])):
                indices[at], levels = tree.String(index.span, place), (place,)
            elif key in line.along or (label and label not in levels):
                return node
            choices.append([label] if label and key not in line.along else levels)
        if all(scope.is_column(key.text) for key in line.target.keys):
            lacking = (own for own in product(*choices) if ", ".join(own) not in known)
            rows.extend(
                {key.text: cell_of(binding, key.text, label) for key, label in zip(line.target.keys, own, strict=True)}
                for own in lacking
            )
        return replace(node, indices=tuple(indices))

    return tree.mapped(question, respelled), rows


def cell_of(binding: Binding, name: str, label: str) -> str | float:
    """A place goes into a row as a number, since the table may have its own decimal mark."""
    return float(label) if name in binding.spec.axes and PLAIN_NUMBER.fullmatch(label) else label
