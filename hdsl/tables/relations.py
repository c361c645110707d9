"""Files that say how a grouping's levels stand to one another: pairs of neighbours, or a labelled matrix."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import numpy as np

from hdsl.arrays import Array, Floats
from hdsl.errors import DataError, closest, counted, some_of
from hdsl.tables.labels import positions_among
from hdsl.tables.likeness import near_spelling
from hdsl.tables.loaded import Loaded
from hdsl.tables.options import ReadOptions
from hdsl.tables.part import Part
from hdsl.tables.reading import TableSource, load_whole
from hdsl.tables.spelling import PLAIN_NUMBER, clean_label, standard, text_of

MOST_RELATED = 3000  # levels of a matrix
_MOST_COLUMNS = 10  # of a file of pairs, with any empty ones
_NO_NAMES = ["", "0", "1"]  # the header that pandas writes for a frame that has none
_ASYMMETRY, _LEAST_NEWS = 1e-6, 1e-10  # relative to the diagonal


@dataclass(frozen=True, eq=False)
class Relation:
    """`values` has a row and a column for each label: a dense matrix, or a sparse one with 1 for each pair."""

    name: str
    labels: tuple[str, ...]  # as the tables spell them
    values: Any

    def stored(self) -> Array:
        """A dense matrix as it is, and a sparse one as its pairs."""
        return self.values if isinstance(self.values, np.ndarray) else np.array(self.values.nonzero(), np.intp)

    @classmethod
    def of(cls, name: str, labels: Sequence[str], stored: Array) -> Relation:
        if stored.dtype.kind == "f":
            return cls(name, tuple(labels), stored)
        from scipy import sparse

        links = sparse.csr_array((np.ones(stored.shape[1]), tuple(stored)), (len(labels),) * 2)
        return cls(name, tuple(labels), ((links + links.T) > 0).astype(float))


def _spelled_as(texts: Sequence[str], levels: Sequence[str]) -> list[str]:
    """Programs write one number as 1, 01 or 1.0. Each text takes the spelling of the only level that it can be."""

    def key(label: str) -> Decimal | str:
        return Decimal(label) if PLAIN_NUMBER.fullmatch(label) else standard(label)

    known, cleaned = set(levels), [clean_label(text) for text in texts]
    if known.issuperset(cleaned):
        return cleaned
    spelling: dict[Decimal | str, str | None] = {}
    for level in levels:
        spelling[key(level)] = None if key(level) in spelling else level
    return [text if text in known else spelling.get(key(text)) or text for text in cleaned]


def _guess(label: str, others: Sequence[str]) -> str | None:
    near = near_spelling([label], others[:5000])
    return near[1] if near else closest(label, others[:5000])


def _texts(loaded: Loaded, column: int) -> list[str]:
    if column not in loaded.columns:
        return []
    codes, texts = loaded.columns[column].coded
    return list(np.array([*texts, ""], object)[codes])


def _filled(loaded: Loaded) -> list[int]:
    return [at for at, title in enumerate(loaded.header) if title or any(_texts(loaded, at))]


def read_neighbours(
    source: TableSource, grouping: str, kept: Sequence[str], levels: Sequence[str], options: ReadOptions
) -> Relation:
    """Two columns of labels, with or without a header. A row with one label says nothing: it may list an island.

    Of the `levels`, the map has those that are `kept`, and any others that have a neighbour.
    """
    name, loaded = load_whole(source, options, levels, _MOST_COLUMNS)
    used = _filled(loaded)
    used = used[1:] if len(used) == 3 and not loaded.header[used[0]] else used  # the row names of R or pandas
    if len(used) != 2:
        cause = f"a file of neighbours needs two columns, and this has {len(used):,}"
        raise DataError(cause, name, f"write one pair of {grouping} labels in each row, with a comma between them")
    part = Part(name, loaded.size, {}, options, loaded.lines)
    cells = _spelled_as([text for at in used for text in (loaded.header[at], *_texts(loaded, at))], levels)
    pairs = positions_among(cells, levels).reshape(2, -1)
    is_blank = np.isin(cells, options.missing_cells).reshape(2, -1) & (pairs < 0)
    # A frame always has a header. A file's first row is one unless it names a level.
    is_pair = ~is_blank.all(axis=0)
    is_pair[0] = loaded.lines is not None and (pairs[:, 0] >= 0).any() and list(loaded.header) != _NO_NAMES

    def place(row: int) -> str:
        return part.place(row - 1) if row else name

    if (unknown := (pairs < 0) & ~is_blank & is_pair).any():
        row, side = map(int, np.argwhere(unknown.T)[0])
        label = cells[side * pairs.shape[1] + row]
        fix = f"did you mean '{guess}'? If not, " if (guess := _guess(label, levels)) else ""
        fix += (
            f"give it a row in the table, with an empty response, or remove its pairs; {grouping} has {some_of(levels)}"
        )
        raise DataError(f"the neighbour '{label}' is no level of {grouping}", place(row), fix)
    is_pair &= ~is_blank.any(axis=0)
    if (alone := is_pair & (pairs[0] == pairs[1])).any():
        row = int(alone.argmax())
        fix = "correct the row or remove it; a level with no neighbour needs none"
        raise DataError(f"'{cells[row]}' is paired with itself", place(row), fix)
    if not is_pair.any():
        raise DataError("there are no pairs of neighbours", name, "add them, or use a Normal prior")
    on_map = np.union1d(pairs[:, is_pair], positions_among(kept, levels))
    return Relation.of(name, [levels[at] for at in on_map.tolist()], np.searchsorted(on_map, pairs[:, is_pair]))


def read_matrix(source: TableSource, levels: Sequence[str], options: ReadOptions) -> Relation:
    """Labels along the top, and along the side unless the rows are in the same order. One triangle may be empty."""
    source, index = _without_index(source)
    name, loaded = load_whole(source, options, levels, MOST_RELATED + 1)
    if len(loaded.header) > MOST_RELATED + 1:
        cause = f"this matrix has {len(loaded.header) - 1:,} levels, and the limit is {MOST_RELATED:,}"
        raise DataError(cause, name, "leave out the levels that have no rows, which changes nothing for the others")
    used = _filled(loaded)
    if len(used) not in (loaded.size, loaded.size + 1):
        cause = f"this is not a square matrix: it has {counted(loaded.size, 'row')} and {counted(len(used), 'column')}"
        raise DataError(cause, name, "put the same labels along its top and down its first column")
    side = _texts(loaded, used.pop(0)) if len(used) > loaded.size else index or [loaded.header[at] for at in used]
    top = [loaded.header[at] for at in used]
    if top == [re.sub(r"^(?=[\d_])", "X", re.sub(r"[^\w.]", ".", clean_label(label))) for label in side]:
        top = side  # R's read.csv turns a header into names of its own
    side = _spelled_as(side, levels)
    top = _spelled_as(top, side)
    columns = {label: loaded.columns[at] for label, at in zip(top, used, strict=True)}
    conventions = dict.fromkeys(columns, loaded.convention)
    part = Part(name, loaded.size, columns, replace(options, missing=("", "NA")), loaded.lines, None, conventions)
    _require_same_labels(part, top, side)
    values = np.column_stack([part.numbers(label, slice(None)) for label in side])
    return Relation(name, tuple(side), _checked(np.where(np.isnan(values), values.T, values), side, part))


def _without_index(source: Any) -> tuple[Any, list[str]]:
    """A pandas frame holds its labels in its index, unless that only counts the rows."""
    if not hasattr(source, "iloc") or (list(source.index) == list(range(len(source))) and {*source.index} != {*source}):
        return source, []
    return source.reset_index(drop=True), [text_of(label) or "" for label in source.index]


def _require_same_labels(part: Part, top: Sequence[str], side: Sequence[str]) -> None:
    for labels, where in (side, "side"), (top, "top"):
        if (repeated := positions_among(labels, labels) != np.arange(len(labels))).any():
            at = int(repeated.argmax())
            place = part.place(at) if labels is side else part.name
            raise DataError(
                f"'{labels[at]}' is twice along the {where}", place, "give each level one row and one column"
            )
    if (lacking := positions_among(side, top) < 0).any():
        row = int(lacking.argmax())
        spare = sorted({*top} - {*side})
        fix = f"spell it alike in both; the top has {some_of(spare)}, which the side lacks"
        raise DataError(f"'{side[row]}' is along the side of the matrix, but not along its top", part.place(row), fix)


def _checked(values: Floats, labels: Sequence[str], part: Part) -> Floats:
    from scipy.linalg.lapack import dpotrf

    if np.isnan(values).any():
        row, column = np.argwhere(np.isnan(values))[0]
        cause = f"the cell for '{labels[row]}' and '{labels[column]}' is empty"
        raise DataError(cause, part.place(row), "fill it in; unrelated levels have 0")
    sizes = np.sqrt(np.abs(np.diag(values)))
    if (uneven := np.abs(values - values.T) > _ASYMMETRY * np.outer(sizes, sizes)).any():
        row, column = np.argwhere(uneven)[0]
        cause = (
            f"the matrix is not symmetric: '{labels[row]}' with '{labels[column]}' is {values[row, column]:.12g} here"
        )
        cause += f", and {values[column, row]:.12g} at {part.place(column)}"
        raise DataError(cause, part.place(row), "correct the one that is wrong")
    factor, failed = dpotrf(values := (values + values.T) / 2)
    is_tied = np.diag(factor) ** 2 <= _LEAST_NEWS * sizes**2
    if failed or is_tied.any():
        row = failed - 1 if failed else int(is_tied.argmax())
        cause = (
            f"the matrix is not positive definite: no effects can have these values for '{labels[row]}' and those above"
        )
        fix = (
            "it must hold correlations or covariances, not distances, to enough digits; merge levels that are identical"
        )
        raise DataError(cause, part.place(row), fix)
    return values


def require_levels(relation: Relation, grouping: str, levels: Sequence[str]) -> None:
    if (lacking := np.flatnonzero(positions_among(levels, relation.labels) < 0)).size:
        label, more = levels[lacking[0]], f" (nor {len(lacking) - 1:,} more)" * (len(lacking) > 1)
        guess = _guess(label, sorted({*relation.labels} - {*levels}))
        fix = f"if it is the file's '{guess}', spell the two alike; otherwise " if guess else ""
        fix += "add it to the file, and fit the model with that"
        raise DataError(f"this file does not have the {grouping} '{label}'{more}", relation.name, fix)
