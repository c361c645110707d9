"""Groupings: integer codes, the labels that they stand for, and the order of those labels."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from hdsl.arrays import Floats, Ints
from hdsl.errors import DataError
from hdsl.tables.cells import NumberCells
from hdsl.tables.spelling import clean_label

_PLAIN_NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]{1,3})?")
_TYPED_FORMS = str.maketrans("‘’“”–—−", "''\"\"---", "\u200b\xad")


@dataclass(frozen=True)
class Labels:
    """One code per row, -1 where the label is missing, and the labels that occur, in order."""

    codes: Ints
    names: tuple[str, ...]


def sorted_labels(names: Iterable[str]) -> tuple[str, ...]:
    """The distinct names, in numeric order if all are numbers, else in text order."""
    ordered = sorted(dict.fromkeys(names))  # a set would lose the order that most files have, and sort slowly
    if all(map(_PLAIN_NUMBER.fullmatch, ordered)):
        ordered.sort(key=Decimal)  # not float, which would confuse long identifiers
    return tuple(ordered)


def labels_of_texts(codes: Ints, texts: Sequence[str], missing: Collection[str] = ()) -> Labels:
    """Labels from codes into texts that all occur, but may be untrimmed, repeated or missing."""
    cleaned = [clean_label(text) for text in texts]
    names = sorted_labels(text for text in cleaned if text not in missing)
    position = {name: code for code, name in enumerate(names)}
    recoded = np.array([*(position.get(text, -1) for text in cleaned), -1], dtype=np.intp)
    return Labels(recoded[codes], names)


def labels_of_numbers(values: Floats) -> Labels:
    """Labels for a derived column: NaN is missing, and 2.0 is "2"."""
    return labels_of_texts(*NumberCells(values).coded)


def check_distinct(names: Iterable[str], column: str, place: str) -> None:
    """Refuse two labels that are probably one group typed in two ways."""
    seen: dict[str | Decimal, str] = {}
    for name in names:
        first = seen.setdefault(_likeness(name), name)
        if first != name:
            how = (
                "are spellings of one number" if _PLAIN_NUMBER.fullmatch(name) else "differ only in case or typography"
            )
            raise DataError(
                f"the labels {first!r} and {name!r} in column '{column}' {how}",
                place,
                "spell them alike if they are one group, or add `exact` to the data line to keep them apart",
            )


def _likeness(name: str) -> str | Decimal:
    if _PLAIN_NUMBER.fullmatch(name):
        return Decimal(name)
    return " ".join((name if name.isascii() else name.translate(_TYPED_FORMS)).casefold().split())
