"""A table as it would be if some of its columns held other values."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np

from hdsl.arrays import Bools, Floats
from hdsl.errors import DataError
from hdsl.tables.labels import Labels
from hdsl.tables.table import Table


class Column(NamedTuple):
    numbers: Floats | None  # None for words
    labels: Callable[[], Labels]  # made on demand, since few columns of numbers are ever read as labels


@dataclass(frozen=True, eq=False)
class ChangedTable(Table):
    """Its labels may name levels that no row now has, so that a comparison or a factor is coded as before."""

    source: Table = field(kw_only=True)
    columns: Mapping[str, Column] = field(kw_only=True)

    @classmethod
    def of(cls, table: Table, columns: Mapping[str, Column]) -> Table:
        own: dict[str, Any] = {part.name: getattr(table, part.name) for part in fields(Table) if part.init}
        own["header"] = tuple(dict.fromkeys([*table.header, *columns]))
        return cls(**own, source=table, columns=columns)

    def numbers(self, column: str) -> Floats:
        if column not in self.columns:
            return self.source.numbers(column)
        if (values := self.columns[column].numbers) is None:
            raise DataError(f"column '{column}' holds words, not numbers", self.name, "compare it, or group by it")
        return values

    def labels(self, column: str, *, checked: bool = True) -> Labels:
        return self.columns[column].labels() if column in self.columns else self.source.labels(column, checked=checked)

    def is_missing(self, column: str) -> Bools:
        if column not in self.columns:
            return self.source.is_missing(column)
        values = self.columns[column].numbers
        return self.labels(column).codes < 0 if values is None else np.isnan(values)
