"""Cells held by Polars, so that a long column never becomes Python strings.

A sheet's columns are converted as they are scanned. A sample only chooses which form a column is first held in. Either
form gives the same labels and numbers.
"""

import re
from collections.abc import Mapping
from functools import cached_property

import numpy as np
import polars as pl

from hdsl.arrays import Array, Bools, Floats, Ints
from hdsl.tables.cells import EVERY_ROW, Cells, Coded, CodedCells, NumberCells, coded_rows
from hdsl.tables.spelling import LOOKALIKES, NUMBER_PATTERNS, OTHER_MARK, SPACES, TRUTH, is_number, text_of

MIDNIGHT = r"^(\d{4}-\d\d-\d\d) 00:00:00(?:\.0+)?$"


class SeriesCells(Cells):
    """A Polars column of text."""

    def __init__(self, series: pl.Series) -> None:
        self.series = series.alias("cell")

    def text(self, row: int) -> str:
        return self.series[int(row)] or ""

    def among(self, words: tuple[str, ...]) -> Bools:
        cell = pl.col("cell").str.strip_chars(SPACES)
        if not all(word.isascii() for word in words):
            cell = cell.str.normalize("NFC")
        return self._select(cell.is_in(words).fill_null(True)).to_numpy()

    def matching(self, pattern: re.Pattern[str]) -> Bools:
        return self._select(pl.col("cell").str.contains(pattern.pattern).fill_null(False)).to_numpy()

    def _select(self, expression: pl.Expr) -> pl.Series:
        return self.series.to_frame().lazy().select(expression).collect().to_series()

    def _read(self, mark: str) -> Floats:
        cell = pl.col("cell")
        if mark == ",":
            cell = pl.when(~cell.str.contains(".", literal=True)).then(cell.str.replace(",", ".", literal=True))
        values = self._select(cell.cast(pl.Float64, strict=False)).to_numpy(writable=True)
        if len(unread := np.flatnonzero(np.isnan(values))):
            values[unread] = _spelled_numbers(self.series.gather(unread), mark)
        return values

    @cached_property
    def coded(self) -> Coded:
        texts = self._select(pl.col("cell").unique()).drop_nulls()
        codes = self._select(pl.col("cell").cast(pl.Enum(texts)).to_physical().cast(pl.Int64).fill_null(-1))
        return codes.to_numpy().astype(np.intp, copy=False), texts.to_list()


def _spelled_numbers(texts: pl.Series, mark: str) -> Floats:
    """`as_number`, over a column."""
    texts = texts.str.strip_chars(SPACES).str.replace_many(LOOKALIKES)
    digits = texts.str.replace_many({OTHER_MARK[mark]: "", " ": "", "'": "", mark: "."})
    truth = texts.str.to_lowercase().replace_strict(TRUTH, default=None, return_dtype=pl.Float64)
    spelled = texts.str.contains(NUMBER_PATTERNS[mark]).fill_null(False)
    return digits.cast(pl.Float64, strict=False).zip_with(spelled, truth).to_numpy()


def cells_of_series(series: pl.Series, mark: str) -> Cells:
    """The cells of a typed column. Numbers that must pass through text are written with `mark`."""
    kind = series.dtype
    if kind.is_decimal():
        return SeriesCells(series.cast(pl.String).str.replace(".", mark, literal=True))
    if kind.is_float() or ((kind.is_integer() or kind == pl.Boolean) and not series.has_nulls()):
        return NumberCells(series.to_numpy(writable=True))
    if kind in (pl.Datetime, pl.Date):
        return SeriesCells(series.cast(pl.String).str.replace(MIDNIGHT, "$1"))
    if kind.is_integer() or kind in (pl.String, pl.Categorical, pl.Enum):
        return SeriesCells(series.cast(pl.String))
    return CodedCells.of(text_of(value, mark) for value in series.to_list())


class ScannedLabels(Cells):
    """A code for each row, and each distinct text once."""

    def __init__(self, codes: Array, texts: pl.Series) -> None:
        self._codes, self._texts = codes, SeriesCells(texts)

    def only(self, kept: Bools) -> ScannedLabels:
        codes = self._codes[kept]
        used = np.zeros(len(self._texts.series), dtype=bool)
        used[codes] = True
        return ScannedLabels((np.cumsum(used) - 1)[codes], self._texts.series.filter(used))

    def text(self, row: int) -> str:
        return self._texts.text(self._codes[row])

    def among(self, words: tuple[str, ...]) -> Bools:
        return self._flagged(self._texts.among(words))

    def matching(self, pattern: re.Pattern[str]) -> Bools:
        return self._flagged(self._texts.matching(pattern))

    def _flagged(self, per_text: Bools) -> Bools:
        return per_text[self._codes] if per_text.any() else np.zeros(len(self._codes), dtype=bool)

    def _read(self, mark: str) -> Floats:
        return self._texts.reading(mark)[self._codes]

    @cached_property
    def coded(self) -> Coded:
        return self._codes, self._texts.series.to_list()


class ScannedNumbers(Cells):
    """The cells that are plain numbers. The text is scanned again for the others, or if it is asked for."""

    def __init__(self, plain: Floats, column: pl.LazyFrame, rows: Ints | None = None) -> None:
        self._plain, self._column, self._rows = plain, column, rows

    def only(self, kept: Bools) -> ScannedNumbers:
        rows = np.flatnonzero(kept) if self._rows is None else self._rows[kept]
        return ScannedNumbers(self._plain[kept], self._column, rows)

    def text(self, row: int) -> str:
        return self._column.slice(int(row if self._rows is None else self._rows[row]), 1).collect().item() or ""

    def among(self, words: tuple[str, ...]) -> Bools:
        if any(map(is_number, words)):
            return self._written().among(words)
        return self._fill(np.zeros(len(self._plain), dtype=bool), self._others.among(words))

    def matching(self, pattern: re.Pattern[str]) -> Bools:
        return self._fill(np.zeros(len(self._plain), dtype=bool), self._others.matching(pattern))

    @cached_property
    def _unread(self) -> Ints:
        return np.flatnonzero(~np.isfinite(self._plain))

    @cached_property
    def _others(self) -> SeriesCells:
        return SeriesCells(
            self._written().series.gather(self._unread) if len(self._unread) else pl.Series(dtype=pl.String)
        )

    def _written(self) -> SeriesCells:
        series = self._column.collect().to_series()
        return SeriesCells(series if self._rows is None else series.gather(self._rows))

    def _fill(self, values: Array, others: Array) -> Array:
        values[self._unread] = others
        return values

    def _read(self, mark: str) -> Floats:
        if mark != ".":
            return self._written().reading(mark)
        return self._fill(self._plain.copy(), self._others.reading(mark)) if len(self._unread) else self._plain

    @cached_property
    def coded(self) -> Coded:
        return coded_rows(scan(self._column, {0: False})[1][0], EVERY_ROW if self._rows is None else self._rows)


type Scanned = ScannedLabels | ScannedNumbers


def scan(body: pl.LazyFrame, looks_numeric: Mapping[int, bool]) -> tuple[int, dict[int, Scanned]]:
    """The number of rows, and the columns at these positions, in one pass."""
    categories = {at: pl.Categories.random() for at, numeric in looks_numeric.items() if not numeric}
    frame = body.select(
        pl.nth(at).cast(pl.Float64, strict=False)
        if numeric
        else pl.nth(at).fill_null("").cast(pl.Categorical(categories[at]))
        for at, numeric in looks_numeric.items()
    ).collect()
    columns: dict[int, Scanned] = {}
    for at, series in zip(looks_numeric, frame, strict=True):
        if at in categories:
            columns[at] = _labels(series)
        else:
            columns[at] = ScannedNumbers(_joined(series, np.float64), body.select(pl.nth(at)))
    return frame.height, columns


def _labels(series: pl.Series) -> ScannedLabels:
    distinct = series.unique()
    distinct = distinct.gather(distinct.to_physical().arg_sort())
    codes = _joined(series.to_physical(), np.intp)
    if len(distinct) and distinct.to_physical()[-1] >= len(distinct):  # Polars does not promise codes without gaps
        codes = np.searchsorted(distinct.to_physical().to_numpy(), codes)
    return ScannedLabels(codes, distinct.cast(pl.String))


def _joined(series: pl.Series, kind: type) -> Array:
    """The series as an array, copied once."""
    return np.concatenate([chunk.to_numpy() for chunk in series.get_chunks()], dtype=kind)
