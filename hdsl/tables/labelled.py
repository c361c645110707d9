"""Stata and SPSS files. A labelled column is its codes where it is a number, and their labels where it is a label."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import IO, Any

import polars as pl

from hdsl.errors import DataError, UsageError, add_extra
from hdsl.tables.loaded import Loaded, wanted_positions
from hdsl.tables.series import cells_of_series
from hdsl.tables.spelling import clean_label, text_of

STATA = re.compile(rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01")
SPSS = re.compile(rb"\$FL[23]")


def load_labelled(file: IO[bytes], name: str, wanted: Collection[str], mark: str, *, stata: bool) -> Loaded:
    try:
        import pyreadstat
    except ImportError as error:
        cause = "Stata and SPSS files need pyreadstat, which is not installed"
        raise UsageError(cause, name, add_extra("formats")) from error

    def read(**options: Any) -> Any:
        file.seek(0)
        reader: Any = pyreadstat.read_dta if stata else pyreadstat.read_sav
        try:
            return reader(file, output_format="polars", **options)  # which leaves a declared missing code empty
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError, OverflowError) as error:
            raise DataError(f"cannot read the file: {error}", name, "save it again, or export it as CSV") from error

    header = read(metadataonly=True)[1].column_names
    positions = wanted_positions(header, wanted) or [0]
    frame, facts = read(usecols=[header[position] for position in positions])
    loaded = Loaded(header, frame.height, {})
    for position in positions:
        series = frame[header[position]]
        kind = pl.Float32 if series.dtype.is_float() and facts.readstat_variable_types[series.name] == "float" else None
        loaded.columns[position] = cells_of_series(series.cast(kind) if kind else series, mark)
        if labels := facts.variable_value_labels.get(series.name):
            loaded.value_labels[position] = named = _by_code(labels)
            if series.dtype.is_numeric():
                codes = {*series.drop_nulls().unique(), *(code for code in labels if not isinstance(code, str))}
                texts = (text_of(code) or "" for code in sorted(codes))
                loaded.orders[position] = [named.get(text, text) for text in texts]
    columns = ", ".join(header[position] for position in loaded.value_labels)
    note = f"{name}: value labels name the levels of {columns}; arithmetic uses the codes"
    return replace(loaded, notes=[note] if columns else [])


def _by_code(labels: dict[Any, str]) -> dict[str, str]:
    """Two codes with one label stay two levels."""
    cleaned = {text_of(code) or "": text for code, label in labels.items() if (text := clean_label(label))}
    uses = Counter(cleaned.values())
    return {code: label if uses[label] == 1 else f"{label} ({code})" for code, label in cleaned.items()}
