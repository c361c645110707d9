"""The rows to predict, appended to the fitted tables, and the check that their labels are known."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hdsl.arrays import Array
from hdsl.binding import Binding, text
from hdsl.binding.aggregates import keys_of, step_name
from hdsl.binding.forward import Forward
from hdsl.binding.levels import listed, recode
from hdsl.binding.scope import Frame
from hdsl.errors import DataError, UsageError, closest
from hdsl.semantics.spec import names_in
from hdsl.syntax import tree
from hdsl.tables import Labels, Table, TableSource, read_table

MOST_AHEAD = 100_000


def read_new(binding: Binding, frame: Frame, source: TableSource, reading: Mapping[str, Any]) -> Table:
    """Rows that are read as the fitted ones were. In a mapping, a single value stands for every row."""
    for name in reading.keys() - {"encoding", "decimal", "sheet", "totals"}:
        raise UsageError(f"there is no option '{name}'", fix="see help(fit.predict)")
    options = replace(replace(frame.table.options, sheet=None, totals=None), **reading)
    if isinstance(source, Mapping):
        for name in source:
            if not binding.lowering.scope.holders(str(name)):
                guess = closest(str(name), binding.lowering.scope.headers)
                fix = f"did you mean '{guess}'?" if guess else f"the columns are {', '.join(frame.table.header)}"
                raise UsageError(f"the fit has no column '{name}'", fix=fix)
        size = max([1, *(len(cells) for cells in source.values() if np.ndim(cells))])
        source = {name: cells if np.ndim(cells) else [cells] * size for name, cells in source.items()}
        source = source or {frame.table.header[0]: [None]}
    return read_table(source, binding.spec.mentioned | set(frame.table.header[:1]), options)


def rows_ahead(binding: Binding, frame: Frame, lags: Sequence[tree.Call], steps: int) -> dict[str, Any]:
    """The next times of each series, series by series."""
    lowering = binding.lowering
    if not lags:
        raise UsageError("only a model with lag() can predict ahead", fix="give the rows with --new or --at")
    if not isinstance(steps, int | np.integer) or not 1 <= steps <= MOST_AHEAD:
        raise UsageError(f"cannot predict {steps!r} steps ahead", fix=f"give a whole number from 1 to {MOST_AHEAD:,}")
    lag, time, keys = lags[0], lags[0].args[1], keys_of(lags[0])
    by_row = isinstance(time, tree.Name) and lowering.scope.is_row(time.text)
    column = frame.column(time.text) if isinstance(time, tree.Name) else None
    if not (column or by_row) or any((other.args[1], keys_of(other)) != (time, keys) for other in lags):
        raise UsageError("to predict ahead, every lag needs the same column of times", fix="give the rows with --new")
    times = text.known_values(lowering, time, frame)
    series = lowering.levels.index(keys, frame.rows, lowering.levels.dim(keys)).values if keys else np.zeros(len(times))
    order = np.lexsort((times, series))
    last = order[np.append(np.diff(series[order]) != 0, True)]
    names = [frame.column(name) or name for key in keys for name in lowering.scope.columns_in(key)]
    rows: dict[str, Any] = {name: np.repeat([frame.table.cell(name, row) for row in last], steps) for name in names}
    if column:
        later = times[last, None] + binding.frozen[step_name(lag)].values * np.arange(1, steps + 1)
        rows[column] = np.array([float(f"{value:.15g}") for value in later.ravel()])
    return rows or {frame.column(next(names_in(lag.args[0])).text) or frame.table.header[0]: [None] * steps}


def extended_tables(binding: Binding, frame: Frame, new: Table) -> list[Table]:
    """The frame's table gains the rows, and each group-level table gains a row for each unseen level."""
    return [
        _appended(other.table, new) if other is frame else _with_new_levels(other, new) if other.by else other.table
        for other in binding.lowering.scope.frames
    ]


def _appended(table: Table, new: Table) -> Table:
    # A column that the table never had must not change what a name in the spec means.
    return replace(table.extended(new), header=table.header)


def _with_new_levels(frame: Frame, new: Table) -> Table:
    both, size = _appended(frame.table, new), frame.table.size
    columns = [frame.column(key.text) for key in frame.by]
    if not all(columns):
        return frame.table
    codes = np.array([both.labels(column or "").codes for column in columns])
    _, first, level = np.unique(codes, axis=1, return_index=True, return_inverse=True)
    first, placed = first[level.ravel()], (codes >= 0).all(axis=0)
    given = Frame(new, frame.rows, ())
    for column in (column for column in frame.table.header if given.column(column)):
        cells = _comparable(both, column)
        if cells is not None and (differs := placed & ~np.isnan(cells) & (cells != cells[first])).any():
            row = int(differs.argmax())
            cause = f"{column} is {both.cell(column, row)} here, but not for this {listed(frame.by)} at"
            raise DataError(f"{cause} {both.place(int(first[row]))}", both.place(row), "leave the cell empty")
    return both.keep(np.flatnonzero((np.arange(both.size) < size) | (placed & (first == np.arange(both.size)))))


def _comparable(table: Table, column: str) -> Array | None:
    """A column as numbers or else as codes. None if the spec does not use it."""
    try:
        return table.numbers(column)
    except DataError:
        try:
            codes = table.labels(column, checked=False).codes
        except DataError:
            return None
        return np.where(codes < 0, np.nan, codes)


def refuse_unseen(binding: Binding, forward: Forward, names: Sequence[str], frame: Frame) -> None:
    """A label that the fit never saw is more often a slip than a new group."""
    fitted, scope = binding.lowering, forward.scope
    lines = [scope.observed[name] for name in names]
    lines += [line for name in sorted(scope.ancestors(lines)) if (line := scope.spec.stochastics.get(name))]
    groupings = [line.target.keys for line in lines if line.target.keys and not scope.is_row(line.target.keys[0].text)]
    groupings += [(name,) for line in lines for name in _compared_as_text(forward, line.right)]
    for keys in sorted(dict.fromkeys(groupings), key=len):
        known, dim = fitted.levels.dim(keys).labels, forward.levels.dim(keys)
        if dim.size > len(known):
            level = int(recode(Labels(np.arange(dim.size), dim.labels), known).argmin())
            positions, label = forward.levels.positions(frame, dim), dim.labels[level]
            place = frame.table.name if positions is None else frame.table.place(int((positions == level).argmax()))
            guess = closest(label, known[:5000])
            fix = (f"did you mean '{guess}'? If" if guess else "if") + " it is a new one, add --new-levels"
            raise DataError(f"the fit has no {listed(keys)} '{label}'", place, f"{fix} (new_levels=True)")


def _compared_as_text(forward: Forward, root: tree.Node) -> Iterator[tree.Name]:
    for node in forward.scope.reach(root):
        compares = isinstance(node, tree.Operation) and node.operator in ("eq", "ne", "in")
        if compares and any(isinstance(part, tree.String) for part in node.descendants()):
            yield from (n for n in node.children if isinstance(n, tree.Name) and forward.scope.is_column(n.text))
