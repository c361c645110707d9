"""The rows that an average runs over: which they are, what each weighs, and the groups that they fall in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from hdsl.analysis.responses import scored
from hdsl.arrays import Floats, Ints
from hdsl.binding import Binding, predictors_of, read_rows
from hdsl.errors import DataError, UsageError, counted, did_you_mean, some_of
from hdsl.expr import evaluate
from hdsl.ir import Response
from hdsl.tables import Labels, Table, TableSource, recode
from hdsl.tables.spelling import folded


class Choice(Protocol):
    """What a request says of its rows."""

    @property
    def by(self) -> Sequence[str]: ...
    @property
    def over(self) -> TableSource | None: ...
    @property
    def weights(self) -> str | None: ...
    @property
    def reading(self) -> Mapping[str, Any]: ...
    @property
    def most_rows(self) -> int | None: ...


@dataclass(frozen=True, eq=False)
class RowSet:
    table: Table | None  # if they are not the fitted ones; their positions then follow those
    positions: Ints
    weights: Floats | None  # if the caller names them
    groups: Ints
    keys: list[dict[str, str]]  # each group's labels
    notes: list[str]

    def has(self, name: str) -> bool:
        return self.table is None or header_of(self.table, name) is not None

    @cached_property
    def _order(self) -> tuple[Ints, Ints]:
        order = np.argsort(self.groups, kind="stable")
        return order, np.searchsorted(self.groups[order], np.arange(len(self.keys) + 1))

    def within(self, run: slice, weights: Floats) -> tuple[Ints, Ints]:
        """The rows that count in a run of the groups, and each one's group within that run."""
        order, starts = self._order
        among = order[starts[run.start] : starts[run.stop]]
        among = among[weights[among] > 0]
        groups = self.groups[among] - run.start
        if not (sizes := np.bincount(groups, minlength=run.stop - run.start)).all():
            where = ", ".join(f"{name} '{label}'" for name, label in self.keys[run.start + sizes.argmin()].items())
            cause = f"every row{f' with {where}' * bool(where)} has a weight of 0, so there is no average"
            raise DataError(cause, self.table.name if self.table else None, "check the weights, or remove those rows")
        return among, groups


def header_of(table: Table, name: str) -> str | None:
    alike = [header for header in table.header if folded(header) == folded(name)]
    return name if name in table.header else alike[0] if len(alike) == 1 else None


def row_set(binding: Binding, response: Response, choice: Choice, rng: np.random.Generator) -> RowSet:
    table, notes, named = None, [], [*choice.by, *([choice.weights] if choice.weights else [])]
    if choice.over is None:
        positions = np.flatnonzero(scored(response))
        if left_out := response.dim.size - len(positions):
            notes.append(f"Left out, as in the fit: {counted(left_out, 'row')} with no term for {response.name}.")
    elif frame := binding.scope.frame_of(response.dim):
        table = read_rows(binding, frame, choice.over, choice.reading, named)
        positions, notes = frame.table.size + np.arange(table.size), list(table.notes)
    else:
        raise UsageError(f"{response.name} has a value for each level, not for each row", fix="leave out --over")
    source = _Cells(binding, response, table, positions)
    weights = source.weights(choice.weights) if choice.weights else None
    by = {name: source.labels(name) for name in choice.by}
    codes = np.array([labels.codes for labels in by.values()] or [np.zeros(len(positions), np.intp)])
    found, groups = np.unique(codes, axis=1, return_inverse=True) if by else (codes[:, :1], codes[0])
    keys = [{name: own.names[code] for (name, own), code in zip(by.items(), row, strict=False)} for row in found.T]
    groups = groups.ravel()
    if choice.most_rows and weights is None and len(positions) > choice.most_rows:
        chosen = np.union1d(rng.choice(len(positions), choice.most_rows, replace=False), np.unique(groups, True)[1])
        notes.append(f"Averaged over a random {len(chosen):,} of the {len(positions):,} rows.")
        positions, groups = positions[chosen], groups[chosen]
    return RowSet(table, positions, weights, groups, keys, notes)


@dataclass(frozen=True)
class _Cells:
    """Columns that a caller names, of the fitted rows or of `table`."""

    binding: Binding
    response: Response
    table: Table | None
    positions: Ints

    def _header(self, table: Table, name: str) -> str:
        if header := header_of(table, name):
            return header
        fix = did_you_mean(name, table.header, f"its columns are {some_of(table.header, 12)}")
        raise DataError(f"there is no column '{name}'", table.name, fix)

    def _place(self, row: int) -> str | None:
        frame = self.binding.scope.frame_of(self.response.dim)
        if self.table:
            return self.table.place(row)
        return frame.table.place(int(self.positions[row])) if frame else None

    def _require_kept(self, name: str) -> None:
        scope = self.binding.scope
        if not scope.holders(name) and name not in scope.spec.definitions and not scope.is_row(name):
            fix = did_you_mean(name, scope.headers, f"the columns are {some_of(sorted(scope.headers), 12)}")
            raise UsageError(f"the fit has no column '{name}'", fix=fix)
        for frame in scope.holders(name):
            try:
                frame.table.is_missing(frame.column(name) or name)
            except DataError:
                cause = f"the spec does not use the column '{name}', so the fit did not keep it"
                raise UsageError(cause, fix=f"fit again with --keep {name} (keep=['{name}'])") from None

    def weights(self, name: str) -> Floats:
        if self.table:
            values = self.table.numbers(self._header(self.table, name))
        else:
            self._require_kept(name)
            key, dim = self.binding.grouping(name), self.response.dim
            values = np.broadcast_to(evaluate(self.binding.recorded(key, dim)), dim.size)[self.positions]
        if (bad := ~(values >= 0)).any():
            row = int(bad.argmax())
            cause = (
                f"the weight {name} is {'missing' if np.isnan(values[row]) else f'{values[row]:g}, which is negative'}"
            )
            raise DataError(cause, self._place(row), "correct the cell; a weight of 0 leaves the row out")
        return values / values.max() if values.any() else values

    def labels(self, name: str) -> Labels:
        if self.table:
            found = self.table.labels(self._header(self.table, name))
        else:
            self._require_kept(name)
            index = self.binding.levels.of((self.binding.grouping(name),), self.response.dim)
            found = Labels(index.values[self.positions], index.into.labels)
        if (found.codes < 0).any():
            fix = "fill it in, or leave the row out"
            raise DataError(
                f"{name} is missing, so this row is in no group", self._place(int(found.codes.argmin())), fix
            )
        column = predictors_of(self.binding, self.binding.scope.observed[self.response.name].inputs).get(name)
        names = tuple(dict.fromkeys([*column.order, *found.names])) if column and column.order else None
        return Labels(recode(found, names), names) if names else found
