"""Groupings: integer codes, the labels that they stand for, and the order of those labels."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from hdsl.arrays import Floats, Ints
from hdsl.tables.cells import NumberCells
from hdsl.tables.spelling import PLAIN_NUMBER, clean_label


@dataclass(frozen=True)
class Labels:
    """One code per row, -1 where the label is missing, and the labels that occur, in order.

    order: the order that the source gave its labels, if it gave one, whether they occur or not.
    """

    codes: Ints
    names: tuple[str, ...]
    order: tuple[str, ...] = ()


def sorted_labels(names: Iterable[str], order: Sequence[str] = ()) -> tuple[str, ...]:
    """The distinct names, first those that `order` has. The rest are in numeric order if all are numbers."""
    if order:
        present = set(names)
        return (*(name for name in dict.fromkeys(order) if name in present), *sorted_labels(present.difference(order)))
    ordered = sorted(dict.fromkeys(names))  # a set would lose the order that most files have, and sort slowly
    if all(map(PLAIN_NUMBER.fullmatch, ordered)):
        ordered.sort(key=Decimal)  # not float, which would confuse long identifiers
    return tuple(ordered)


def names_among(columns: Collection[Labels]) -> tuple[str, ...]:
    """The labels of several columns, in the order of the first that has one."""
    order = next((column.order for column in columns if column.order), ())
    return sorted_labels((name for column in columns for name in column.names), order)


def positions_among(names: Iterable[str], others: Sequence[str]) -> Ints:
    """Where each name stands among the others, or -1."""
    position = {name: number for number, name in enumerate(others)}
    return np.array([position.get(name, -1) for name in names], dtype=np.intp)


def recode(labels: Labels, names: Sequence[str]) -> Ints:
    """The labels as positions among other names."""
    return labels.codes if labels.names == names else np.append(positions_among(labels.names, names), -1)[labels.codes]


def labels_of_texts(
    codes: Ints, texts: Sequence[str], missing: Collection[str] = (), order: Sequence[str] = ()
) -> Labels:
    """Labels from codes into texts that all occur, but may be untrimmed, repeated or missing."""
    cleaned, missing = [clean_label(text) for text in texts], frozenset(missing)
    names = sorted_labels((text for text in cleaned if text not in missing), order)
    return Labels(np.append(positions_among(cleaned, names), -1)[codes], names, tuple(order))


def respelled(labels: Labels, spell: Callable[[str], str]) -> Labels:
    """The labels under other spellings, which may join some of them."""
    names = tuple(map(spell, labels.names))
    if names == labels.names and not labels.order:
        return labels
    return labels_of_texts(labels.codes, names, order=tuple(map(spell, labels.order)))


def labels_of_numbers(values: Floats) -> Labels:
    """Labels for a derived column: NaN is missing, and 2.0 is "2"."""
    return labels_of_texts(*NumberCells(values).coded)
