"""Whether a column holds labels or numbers, where a spec does not say."""

import re

import numpy as np

from hdsl.errors import DataError
from hdsl.tables.spelling import TRUTH, clean_label, is_number
from hdsl.tables.table import Table

FEW = 10  # distinct values
_RANGE = re.compile(r"[<>≤≥]=?\s*[\d.]+|[\d.]+\s*\+|[\d.]+\s*(?:[-–]|to)\s*[\d.]+")
_QUANTITY = re.compile(r"[-+]?[$€£¥]?\s*\d[\d.,/: -]*\D{0,6}")  # a number with a unit, or a date


def holds_labels(table: Table, column: str) -> bool:
    """True for text, truth values and the source's own categories. Numbers with a few stray words are an error."""
    try:
        present = np.flatnonzero(~np.isnan(table.numbers(column)))
    except DataError as error:
        if _are_categories(table, column):
            return True
        (problem,) = error.problems
        fix = f"{problem.fix}. If its cells are labels, put the column in factor(...)"
        raise DataError(problem.cause, problem.place, fix) from None
    if table.has_value_labels(column):
        return not any(map(is_number, table.labels(column, checked=False).names))
    is_truth = present.size > 0 and clean_label(table.cell(column, int(present[0]))).lower() in TRUTH
    return is_truth or table.has_categories(column)


def _are_categories(table: Table, column: str) -> bool:
    labels = table.labels(column, checked=False)
    numbers = [name for name in labels.names if is_number(name)]
    words = [name for name in labels.names if not is_number(name)]
    if not words or table.has_categories(column):
        return bool(words)
    if all(map(_RANGE.fullmatch, words)):  # 0, 1, 2, 3+
        return len(numbers) <= FEW and all(map(str.isdigit, numbers))
    if len(numbers) + sum(bool(_QUANTITY.fullmatch(word)) for word in words) > max(FEW, len(labels.names) / 2):
        return False
    rows = np.bincount(labels.codes[labels.codes >= 0], minlength=len(labels.names))
    return len(numbers) <= len(words) and bool(2 * rows[list(map(is_number, labels.names))].sum() <= rows.sum())
