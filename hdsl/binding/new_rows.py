"""The rows to predict, appended to the fitted tables, and the check that their labels are known."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from hdsl.arrays import Array
from hdsl.binding import dates, places, text
from hdsl.binding.bound import Binding
from hdsl.binding.forward import Forward
from hdsl.binding.lags import series_keys, step_name
from hdsl.binding.levels import listed
from hdsl.binding.lowering import Lowering
from hdsl.binding.scope import Frame
from hdsl.binding.sources import uses_of
from hdsl.errors import DataError, UsageError, closest, did_you_mean, some_of
from hdsl.expr import Dim, Expr
from hdsl.semantics.expressions import check_expression
from hdsl.semantics.spec import names_in
from hdsl.syntax import tree
from hdsl.tables import Table, TableSource, names_among, positions_among, read_table, recode
from hdsl.tables.likeness import near_spelling

MOST_AHEAD = 100_000


def bind_rows(
    binding: Binding,
    frame: Frame,
    names: Sequence[str],
    source: TableSource | None,
    *,
    ahead: int | None,
    reading: Mapping[str, Any],
    new_levels: bool,
) -> tuple[Forward, Table]:
    """The responses `names` bound to their table with more rows at its end, and those rows.

    With steps `ahead`, the `source` can only give each other predictor one value.
    """
    scope = binding.scope
    if ahead is not None:
        fixed = {} if source is None else source
        if not isinstance(fixed, Mapping) or any(np.ndim(cell) for cell in fixed.values()):
            raise UsageError("steps ahead take one value for each predictor", fix="use --at, or put the times in --new")
        lags, series = scope.lags_behind(names), places.series_of(binding, names)
        if not (lags or series):
            cause = "only a model with lag(), a RandomWalk or an AR1 can predict ahead"
            raise UsageError(cause, fix="give the rows with --new or --at")
        if not isinstance(ahead, int | np.integer) or not 1 <= ahead <= MOST_AHEAD:
            fix = f"give a whole number from 1 to {MOST_AHEAD:,}"
            raise UsageError(f"cannot predict {ahead!r} steps ahead", fix=fix)
        steps = (
            _rows_ahead(binding._lowering, frame, lags, ahead)
            if lags
            else places.rows_ahead(binding, frame, series, ahead)
        )
        for name in (name for name in fixed if frame.column(name) in steps):
            raise UsageError(f"{name} is set by the steps ahead", fix="leave it out, or give the rows with --new")
        source = {**steps, **fixed}
    assert source is not None
    new = read_rows(binding, frame, source, reading)
    return with_rows(binding, frame, names, new, new_levels=new_levels), new


def with_rows(binding: Binding, frame: Frame, names: Sequence[str], new: Table, *, new_levels: bool) -> Forward:
    """As `bind_rows`, for rows that are already read."""
    scope = binding.scope
    tables = [_appended(frame.table, new) if own is frame else _with_new_levels(own, new) for own in scope.frames]
    forward = binding.forward(tables)
    _refuse_unseen(forward, names, forward.scope.frames[scope.frames.index(frame)], new_levels=new_levels)
    return forward


def bind_question(binding: Binding, question: tree.Node) -> tuple[Expr, Dim | None, Forward | None]:
    """As `Binding.expression`. If it names places that the fit lacks, it is over a model that has those too."""
    binding.scope.require_known(question, check_expression(question, question=True))
    question, rows = places.named_in(binding, question)
    if not rows:
        return *binding.expression(question), None
    columns = dict.fromkeys(name for row in rows for name in row)
    frame = binding.scope.frame_of(binding._lowering.rows_holding(tuple(map(binding.grouping, columns))))
    assert frame
    new = read_rows(binding, frame, {name: [row.get(name) for row in rows] for name in columns}, {})
    forward = with_rows(binding, frame, [], new, new_levels=False)
    dim, fitted = forward.grain(question), binding.grain(question)
    if dim and fitted and dim.size != fitted.size:
        cause = f"this names a place that the fit lacks, so it cannot also run over every {fitted.name}"
        raise UsageError(cause, question.span, "name single levels, or use `hdsl predict`")
    return forward.lower(question, dim), dim, forward


def read_rows(
    binding: Binding, frame: Frame, source: TableSource, reading: Mapping[str, Any], keep: Collection[str] = ()
) -> Table:
    """Rows that are read as the fitted ones were. In a mapping, a single value stands for every row."""
    for name in reading.keys() - {"encoding", "decimal", "sheet", "totals"}:
        raise UsageError(f"there is no option '{name}'", fix="see help(fit.predict)")
    options = replace(replace(frame.table.options, sheet=None, totals=None), **reading)
    if isinstance(source, Mapping):
        for name in source:
            if not binding.scope.holders(str(name)) and name not in keep:
                fix = did_you_mean(str(name), binding.scope.headers, f"the columns are {', '.join(frame.table.header)}")
                raise UsageError(f"the fit has no column '{name}'", fix=fix)
        size = max([1, *(len(cells) for cells in source.values() if np.ndim(cells))])
        source = {name: cells if np.ndim(cells) else [cells] * size for name, cells in source.items()}
        source = source or {frame.table.header[0]: [None]}
    return read_table(source, binding.spec.mentioned | {*frame.table.header[:1], *keep}, options, uses_of(binding.spec))


def _rows_ahead(lowering: Lowering, frame: Frame, lags: Sequence[tree.Call], steps: int) -> dict[str, Any]:
    """The next times of each series, series by series."""
    apart = {lag: series_keys(lowering, lag, lowering.states.grain(lag)) for lag in lags}
    lag = max(lags, key=lambda lag: len(apart[lag]))
    time, keys = lag.args[1], tuple(key for key in apart[lag] if lowering.scope.columns_in(key))
    by_row = isinstance(time, tree.Name) and lowering.scope.is_row(time.text)
    column = frame.column(time.text) if isinstance(time, tree.Name) else None
    if not (column or by_row) or any(other.args[1] != time or {*apart[other]} - {*apart[lag]} for other in lags):
        raise UsageError("to predict ahead, every lag needs the same column of times", fix="give the rows with --new")
    times = dates.times(lowering, lag, frame)
    series = lowering.levels.of(keys, frame.rows).values if keys else np.zeros(len(times))
    order = np.lexsort((times, series))
    last = order[np.append(np.diff(series[order]) != 0, True)]
    names = [frame.column(name) or name for key in keys for name in lowering.scope.columns_in(key)]
    rows: dict[str, Any] = {name: np.repeat([frame.table.cell(name, row) for row in last], steps) for name in names}
    if column:
        later = times[last, None] + lowering.frozen[step_name(lag)].values * np.arange(1, steps + 1)
        rows[column] = dates.written(lowering, dates.clock_name(lag), later.ravel())
    return rows or {frame.column(next(names_in(lag.args[0])).text) or frame.table.header[0]: [None] * steps}


def _appended(table: Table, new: Table) -> Table:
    # A column that the table never had must not change what a name in the spec means.
    return replace(table.extended(new), header=table.header)


def _with_new_levels(frame: Frame, new: Table) -> Table:
    """A group-level table gains a row for each unseen level."""
    columns = [frame.column(key.text) for key in frame.by]
    if not columns or not all(columns):
        return frame.table
    both, size = _appended(frame.table, new), frame.table.size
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


def _refuse_unseen(forward: Forward, names: Sequence[str], frame: Frame, *, new_levels: bool) -> None:
    """A label that the fit never saw is more often a slip than a new group. Only a grouping can have a new level."""
    fitted, scope = forward.fitted, forward.scope
    assert fitted
    lines = [scope.observed[name] for name in names]
    lines += [line for name in sorted(scope.ancestors(lines)) if (line := scope.spec.stochastics.get(name))]
    # A structure itself says what to draw at an unseen place, and a state does at a later time.
    times = [lag.args[1] for lag in scope.lags_behind(names) if fitted.states.holds(lag)]
    across = (tuple(key for key in line.across if key not in times) for line in lines)
    groupings = [keys for keys in across if keys and not scope.is_row(keys[0].text)]
    singles = dict.fromkeys(key for keys in groupings for key in keys)
    placed = [key for line in lines for key in line.along]
    grouped = {member for key in (*singles, *placed) for member in forward.levels.members(key)}
    for line in lines:
        for columns in text.compared_columns(fitted, line.inputs):
            _refuse_unknown_values(fitted, forward, columns, grouped)
    for keys in dict.fromkeys([*((key,) for key in singles), *groupings]):
        known, dim = fitted.levels.dim(keys).labels, forward.levels.dim(keys)
        if dim.size == len(known):
            continue
        fresh = [dim.labels[level] for level in np.flatnonzero(positions_among(dim.labels, known) < 0)]
        near = near_spelling(fresh, known) if len(keys) == 1 and not frame.table.options.exact else None
        if near:
            label = near[0]
            fix = f"did you mean '{near[1]}'? If it is a new one, give it a name that is less like that one's"
        elif new_levels:
            continue
        else:
            label, guess = fresh[0], closest(fresh[0], known[:5000])
            fix = f"did you mean '{guess}'? If" if guess else f"its labels are {some_of(known)}; if"
            fix += " it is a new one, add --new-levels (new_levels=True)"
        positions, level = forward.levels.positions(frame, dim), dim.labels.index(label)
        place = frame.table.name if positions is None else frame.table.place(int((positions == level).argmax()))
        raise DataError(f"the fit has no {listed(keys)} '{label}'", place, fix)


def _refuse_unknown_values(
    fitted: Lowering, forward: Forward, columns: Sequence[tree.Name], grouped: Collection[tree.Name]
) -> None:
    """A compared value has no effect to draw afresh: it would only count as unequal, like any slip."""
    known = names_among([own for name in columns for f in fitted.scope.frames if (own := fitted.labels(name, f))])
    for name, frame in product(columns, forward.scope.frames):
        labels = None if name in grouped else forward.labels(name, frame)
        if labels and (unknown := (labels.codes >= 0) & (recode(labels, known) < 0)).any():
            row = int(unknown.argmax())
            label = labels.names[labels.codes[row]]
            fix = did_you_mean(label, known[:5000], f"use one of {some_of(known)}")
            cause = f"the fit has no {name.text} '{label}', and a column that is only compared takes no new level"
            raise DataError(cause, frame.table.place(row), fix)
