"""Cells held by Polars, so that a long column never becomes Python strings."""

import re

import numpy as np
import polars as pl

from hdsl.arrays import Bools, Floats
from hdsl.tables.cells import Cells, Coded, CodedCells, NumberCells
from hdsl.tables.spelling import LOOKALIKES, NUMBER_PATTERNS, OTHER_MARK, SPACES, TRUTH, text_of

MIDNIGHT = r"^(\d{4}-\d\d-\d\d) 00:00:00(?:\.0+)?$"


class SeriesCells(Cells):
    """A Polars column of text."""

    def __init__(self, series: pl.Series) -> None:
        super().__init__()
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

    def _code(self) -> Coded:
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
