"""The cells of one column, as the source gave them. Nothing here judges a cell."""

import re
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from hdsl.arrays import Array, Bools, Floats, Ints
from hdsl.tables.spelling import OTHER_MARK, as_number, clean_label, text_of

type Rows = Ints | slice
type Coded = tuple[Ints, list[str]]
EVERY_ROW = slice(None)
_COMMA = re.compile("[,，]")
_LONG = 100_000  # values, at which Polars is enough quicker to repay its import


class Cells:
    """A column that can be seen as labels or as numbers."""

    @cached_property
    def coded(self) -> Coded:
        """A code per row, -1 where the source has no value at all, and the text of each code."""
        raise NotImplementedError

    @cached_property
    def _readings(self) -> dict[str, Floats]:
        return {}

    def reading(self, mark: str) -> Floats:
        """The cells as numbers with this decimal mark; not finite where that fails."""
        if mark not in self._readings:
            self._readings[mark] = self._read(mark)
        return self._readings[mark]

    def text(self, row: int) -> str:
        codes, texts = self.coded
        return texts[codes[row]] if codes[row] >= 0 else ""

    def among(self, words: tuple[str, ...]) -> Bools:
        """Which cells have no value, or are one of the words."""
        return self._spread([clean_label(text) in words for text in self.coded[1]], True)

    def matching(self, pattern: re.Pattern[str]) -> Bools:
        """Which cells hold the pattern, which must be one that no plain number holds."""
        return self._spread([pattern.search(text) is not None for text in self.coded[1]], False)

    @cached_property
    def has_comma(self) -> bool:
        return bool(self.matching(_COMMA).any())

    def needing(self, mark: str, rows: Rows) -> Bools:
        """Which cells are numbers only with this decimal mark."""
        return np.isfinite(self.reading(mark)[rows]) & ~np.isfinite(self.reading(OTHER_MARK[mark])[rows])

    @cached_property
    def proved_mark(self) -> str | None:
        """The decimal mark that the whole column proves, if its cells agree."""
        proved = [mark for mark in OTHER_MARK if self.needing(mark, EVERY_ROW).any()]
        return proved[0] if len(proved) == 1 else None

    def _spread(self, per_text: list[bool] | list[float], otherwise: float) -> Array:
        return np.array([*per_text, otherwise])[self.coded[0]]

    def _read(self, mark: str) -> Floats:
        return self._spread([as_number(text, mark) for text in self.coded[1]], np.nan)


class CodedCells(Cells):
    """Text, held once for each distinct cell."""

    def __init__(self, codes: Ints, texts: list[str]) -> None:
        self.coded = codes, texts

    @classmethod
    def of(cls, texts: Iterable[str | None]) -> CodedCells:
        seen: dict[str, int] = {}
        codes = [-1 if text is None else seen.setdefault(text, len(seen)) for text in texts]
        return cls(np.array(codes, dtype=np.intp), list(seen))


class NumberCells(Cells):
    """Numbers or booleans that were never text. Integers stay integers, so long identifiers stay distinct."""

    def __init__(self, values: Array) -> None:
        self.values = values

    def as_written(self) -> NumberCells:
        """Single precision holds 0.1 as 0.100000001, which is above 0.1. Give each value its shortest decimal."""
        if self.values.dtype.kind != "f" or self.values.dtype.itemsize >= 8:
            return self
        if len(self.values) < _LONG or self.values.dtype != np.float32:
            return NumberCells(self.values.astype(str).astype(np.float64))
        import polars as pl

        return NumberCells(pl.Series(self.values).cast(pl.String).cast(pl.Float64).to_numpy())

    def text(self, row: int) -> str:
        return text_of(self.values[row]) or ""

    def among(self, words: tuple[str, ...]) -> Bools:
        return np.isnan(self.reading("."))

    def matching(self, pattern: re.Pattern[str]) -> Bools:
        return np.zeros(len(self.values), dtype=bool)

    def _read(self, mark: str) -> Floats:
        return self.values.astype(np.float64, copy=False)

    @cached_property
    def coded(self) -> Coded:
        distinct = np.unique(self.values)  # NaN comes last, and once
        codes = np.searchsorted(distinct, self.values)
        texts = [text for value in distinct if (text := text_of(value)) is not None]
        codes[codes == len(texts)] = -1
        return codes, texts


def coded_rows(cells: Cells, rows: Rows) -> Coded:
    """The codes of some rows, with only the texts that those rows use."""
    codes, texts = cells.coded
    if isinstance(rows, slice):
        return codes, texts
    codes = codes[rows]
    used = np.unique(codes[codes >= 0])
    return np.where(codes < 0, -1, np.searchsorted(used, codes)), [texts[code] for code in used.tolist()]
