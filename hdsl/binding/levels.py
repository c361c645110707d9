"""Groupings and their levels, and how values move between rows and levels."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain

import numpy as np

from hdsl.arrays import Array, Bools, Ints
from hdsl.binding.scope import Frame, Scope
from hdsl.errors import DataError, Span, SpecError
from hdsl.expr import Dim, Index
from hdsl.syntax import tree
from hdsl.tables import Labels, check_distinct, names_among, positions_among, recode, sorted_labels

MAX_NUMBERED = 10_000  # levels of `levels(n)`
MAX_CROSSED = 5_000_000  # combinations with such a grouping

type Keys = tuple[tree.Name, ...]
type Reader = Callable[[Frame], Array | None]  # a value for each row of a table, if that table has one


class VariesError(SpecError):
    """Something that must be constant over an element of a left side is not."""


@dataclass(frozen=True)
class _Grouping:
    dim: Dim
    keys: Keys
    parts: tuple[Ints, ...]  # for each key, each level's position among that key's own levels
    rest: Index | None = None  # where groupings from `levels(...)` are crossed with others: each level's among those


def _present(values: Array) -> Bools:
    found: Bools = ~np.isnan(values) if values.dtype.kind == "f" else values >= 0
    return found


def _absent(like: Array, size: int) -> Array:
    return np.full(size, np.nan if like.dtype.kind == "f" else -1, dtype=like.dtype)


def gather(values: Array, positions: Array) -> Array:
    """`values[positions]`, missing where the position is."""
    return np.concatenate([values, _absent(values, 1)])[positions]


def listed(keys: Keys) -> str:
    return ", ".join(key.text for key in keys)


class Levels:
    def __init__(
        self,
        scope: Scope,
        labels: Callable[[tree.Name, Frame], Labels | None],
        columns: Callable[[tree.Name], tuple[str, ...]],
    ) -> None:
        """`columns` gives the labels of a design matrix's."""
        self.scope, self._labels, self._columns = scope, labels, columns
        self.groupings: dict[Dim, _Grouping] = {}
        self._dims: dict[Keys, Dim] = {}
        self._indices: dict[tuple[object, ...], Index] = {}
        self.pinned: Mapping[str, int] = {}  # groupings that stand for one of their levels, by its position
        self._frame_codes: dict[tuple[tree.Name, Frame, Dim], Ints | None] = {}

    def keys(self, dim: Dim | None) -> Keys:
        return self.groupings[dim].keys if dim in self.groupings else ()

    def is_columns(self, dim: Dim | None) -> bool:
        """Whether the levels are the columns of a design matrix, and so belong to no rows."""
        return any(key.text in self.scope.spec.formulas for key in self.keys(dim))

    def is_listed(self, key: tree.Name) -> bool:
        """Whether `levels(...)` defines the grouping."""
        return key.text in self.scope.spec.definitions and self.scope.spec.definitions[key.text].is_levels

    def members(self, key: tree.Name) -> Keys:
        """The groupings whose labels are among this one's."""
        if not self.is_listed(key):
            return (key,)
        own, definitions = self.scope.spec.definitions[key.text], self.scope.spec.definitions
        twins = (name for name, other in definitions.items() if other is not own and other.right is own.right)
        return (key, *own.members, *(tree.Name(key.span, name) for name in twins))

    @contextmanager
    def pinning(self, pinned: Mapping[str, int]) -> Iterator[None]:
        before, self.pinned = self.pinned, pinned
        try:
            yield
        finally:
            self.pinned = before

    def dim(self, keys: Keys) -> Dim:
        """One element for each level, or for each combination that occurs."""
        if keys not in self._dims:
            grouping = self._single(keys[0]) if len(keys) == 1 else self._combined(keys)
            if not grouping.dim.size:
                raise SpecError(f"no row has a value for {listed(keys)}", keys[0].span, "check that column's cells")
            self._dims[keys], self.groupings[grouping.dim] = grouping.dim, grouping
            self._check_group_tables(grouping)
        return self._dims[keys]

    def add_part(self, part: Dim, whole: Dim, chosen: Bools) -> None:
        """Some of the combinations of a crossed grouping, which are still levels of its keys."""
        grouping = self.groupings[whole]
        self.groupings[part] = _Grouping(part, grouping.keys, tuple(own[chosen] for own in grouping.parts))

    def _single(self, key: tree.Name) -> _Grouping:
        frames = self.scope.frames
        if key.text in self.scope.spec.formulas:
            names = self._columns(key)
            return _Grouping(Dim(key.text, len(names), names), (key,), (np.arange(len(names)),))
        if self.is_listed(key) and (count := self.scope.spec.definitions[key.text].count):
            size = self._count(count)
            return _Grouping(Dim(key.text, size, tuple(map(str, range(1, size + 1)))), (key,), (np.arange(size),))
        found = [labels for name in self.members(key) for frame in frames if (labels := self._labels(name, frame))]
        names = found[0].names if len(found) == 1 else names_among(found)
        if len(found) > 1 and not any(frame.table.options.exact for frame in frames):
            place = " and ".join(frame.table.name for frame in frames)
            check_distinct(names, key.text, place, legacy=frames[0].table.options.legacy)
        related = [own for name, own in self.scope.relations.items() if key in self.scope.spec.stochastics[name].along]
        # A level that a file relates to the others has an effect, even with no rows.
        if more := [*chain(*(own.labels for own in related)), *self.scope.places.get(key.text, ())]:
            names = sorted_labels([*names, *more], found[0].order if found else ())
        return _Grouping(Dim(key.text, len(names), names), (key,), (np.arange(len(names)),))

    def _count(self, node: tree.Node) -> int:
        number = self.scope.spec.definitions[node.text].constant if isinstance(node, tree.Name) else None
        number = number or tree.literal_number(node)
        assert number
        count = self.scope.constants.get(getattr(node, "text", ""), number.value)
        if not 1 <= count <= MAX_NUMBERED or count % 1:
            cause = f"levels(...) needs a whole number from 1 to {MAX_NUMBERED:,}, not {count:g}"
            raise SpecError(cause, node.span, "write k = levels(3)")
        return int(count)

    def _occurring(self, keys: Keys, singles: Sequence[Dim]) -> Ints:
        """The combinations that the rows have, as positions among all that there could be."""
        for key in (key for key in keys if key.text in self.scope.spec.formulas):
            fix = "for slopes that vary by a group, write each one out, as in u[g] * x"
            raise SpecError(f"the columns of {key.text} cannot be crossed with another grouping", key.span, fix)
        occurring, shape = [np.empty(0, np.intp)], [single.size for single in singles]
        for frame in self.scope.frames:
            codes = [self._row_codes(key, frame, single) for key, single in zip(keys, singles, strict=True)]
            if all(part is not None for part in codes):
                stacked = np.array(codes)
                occurring.append(np.ravel_multi_index(tuple(stacked[:, (stacked >= 0).all(axis=0)]), shape))
        cells = np.unique(np.concatenate(occurring))
        for at, key in enumerate(keys):
            if places := self.scope.places.get(key.text):
                stride, added = int(np.prod(shape[at + 1 :])), positions_among(places, singles[at].labels)
                others = np.unique(cells - cells // stride % shape[at] * stride)
                cells = np.union1d(cells, others[:, None] + added * stride)
        return cells

    def _crossed(self, keys: Keys, rest: Keys, shape: Sequence[int]) -> Ints:
        """Every level of the groupings from `levels(...)`, with each combination of the rest."""
        free = [size for key, size in zip(keys, shape, strict=True) if key not in rest]
        sizes = [self.dim(rest).size if rest else 1, *free]
        if np.prod(sizes, dtype=float) > MAX_CROSSED:
            cause = f"{listed(keys)} have more than {MAX_CROSSED:,} combinations, which is the limit"
            raise SpecError(cause, keys[0].span, "use fewer groupings, or fewer levels")
        among, *each = (part.ravel() for part in np.indices(sizes))
        given = dict(zip(rest, self.groupings[self.dim(rest)].parts, strict=True)) if rest else {}
        cells: Ints = np.ravel_multi_index([given[k][among] if k in rest else each.pop(0) for k in keys], shape)
        return np.sort(cells)

    def _combined(self, keys: Keys) -> _Grouping:
        singles = [self.dim((key,)) for key in keys]
        shape = [single.size for single in singles]
        if np.prod(shape, dtype=float) > 2**62:
            raise SpecError(f"{listed(keys)} have too many combinations", keys[0].span, "use fewer groupings")
        rest = tuple(key for key in keys if not self.is_listed(key))
        if any(all(self._labels(key, frame) for key in keys) for frame in self.scope.frames):
            rest = keys  # a table lists the combinations
        cells = self._occurring(keys, singles) if rest == keys else self._crossed(keys, rest, shape)
        parts = np.unravel_index(cells, shape)
        columns = [np.array(single.labels, dtype=object)[part] for single, part in zip(singles, parts, strict=True)]
        labels = [", ".join(combination) for combination in zip(*columns, strict=True)]
        if len(set(labels)) < len(labels):
            cause = f"two combinations of {listed(keys)} read the same when joined by commas"
            raise SpecError(cause, keys[0].span, "take the commas out of those labels")
        dim = Dim("_".join(key.text for key in keys), len(labels), labels)
        if not rest or rest == keys:
            return _Grouping(dim, keys, parts)
        among = self.locate([parts[keys.index(key)] for key in rest], self.dim(rest))
        return _Grouping(dim, keys, parts, Index(self.dim(rest).name, among, dim, self.dim(rest)))

    def _check_group_tables(self, grouping: _Grouping) -> None:
        for frame in (frame for frame in self.scope.frames if frame.by == grouping.keys):
            positions, table = self.of(frame.by, frame.rows).values, frame.table
            if (positions < 0).any():
                place = table.place(int(positions.argmin()))
                raise DataError(f"this row has no {listed(frame.by)}", place, "fill it in, or remove the row")
            rows = np.bincount(positions, minlength=grouping.dim.size)
            if (rows != 1).any():
                level = int((rows != 1).argmax())
                place = table.place(int(np.flatnonzero(positions == level)[1])) if rows[level] else table.name
                cause = f"there are {rows[level]} rows for {listed(frame.by)} '{grouping.dim.labels[level]}'"
                raise DataError(cause, place, "a group-level table needs exactly one row for each level")

    def _own_codes(self, key: tree.Name, frame: Frame, into: Dim) -> Ints | None:
        if (key, frame, into) not in self._frame_codes:
            labels = self._labels(key, frame)
            self._frame_codes[key, frame, into] = recode(labels, into.keys) if labels else None  # type: ignore[arg-type]
        return self._frame_codes[key, frame, into]

    def _row_codes(self, key: tree.Name, frame: Frame, into: Dim) -> Array | None:
        return self._at_rows(lambda other: self._own_codes(key, other, into), frame)

    def positions(self, frame: Frame, dim: Dim) -> Array | None:
        """Each row's level, if the table has the groupings."""
        keys = self.keys(dim)
        codes = [self._row_codes(key, frame, self.dim((key,))) for key in keys]
        found = [part for part in codes if part is not None]
        return self.locate(found, dim) if keys and len(found) == len(keys) else None

    def locate(self, codes: Sequence[Array], dim: Dim) -> Ints:
        """The levels that have these positions in each key; -1 where there is none."""
        if len(codes) == 1:
            return codes[0]
        grouping = self.groupings[dim]
        shape = [self.dim((key,)).size for key in grouping.keys]
        known, wanted = np.ravel_multi_index(grouping.parts, shape), np.ravel_multi_index(codes, shape, mode="clip")
        positions = np.minimum(np.searchsorted(known, wanted), dim.size - 1)
        return np.where((known[positions] == wanted) & (np.min(codes, axis=0) >= 0), positions, -1)

    def _at_rows(self, read: Reader, frame: Frame) -> Array | None:
        """A table's own values, or those that a group-level table holds for its rows."""
        if (values := read(frame)) is not None:
            return values
        for other in self.scope.frames:
            joined = other.by and other is not frame and all(self._labels(key, frame) for key in other.by)
            if joined and (values := read(other)) is not None:
                in_level_order = values[np.argsort(self.of(other.by, other.rows).values)]
                return gather(in_level_order, self.of(other.by, frame.rows).values)
        return None

    def carry(self, read: Reader, context: Dim | None, what: tree.Node, owner: str = "a") -> Array:
        """One value for each element of `context`. Over levels, the rows of each must agree."""
        text = what.span.text
        if context is None:
            fix = f"give the left side a grouping, or use an aggregate such as mean({text})"
            raise VariesError(f"'{text}' has many values, but a single one is needed here", what.span, fix)
        if frame := self.scope.frame_of(context):
            if (values := self._at_rows(read, frame)) is None:
                fix = "use that table's columns, or join a group-level table with 'by'"
                raise SpecError(f"'{text}' has no value for the rows of {frame.table.name}", what.span, fix)
            return values
        if context in self.groupings and (rest := self.groupings[context].rest):
            return self.carry(read, rest.into, what, owner)[rest.values]
        found = None
        for frame in self.scope.frames:
            positions, values = self.positions(frame, context), self._at_rows(read, frame)
            if positions is not None and values is not None:
                found = _absent(values, context.size) if found is None else found
                rows = np.flatnonzero((positions >= 0) & _present(values))
                positions, values = positions[rows], values[rows]
                fresh = ~_present(found)[positions]
                found[positions[fresh][::-1]] = values[fresh][::-1]
                if (differs := found[positions] != values).any():
                    level = positions[differs.argmax()]
                    places = [
                        frame.table.place(int(rows[at])) for at in ((positions == level).argmax(), differs.argmax())
                    ]
                    cause = f"{text} varies within {context.name} '{context.labels[level]}': see {' and '.join(places)}"
                    both = f"{owner}[{text}, {listed(self.keys(context))}]"
                    fix = f"write {both} for one per combination, or correct the table"
                    raise VariesError(cause, what.span, fix)
        if found is None:
            fix = f"put both in one table, or add a group-level table with 'by {context.name}'"
            raise VariesError(f"'{text}' has no value for each {context.name}", what.span, fix)
        return found

    def codes(self, key: tree.Name, context: Dim | None, into: Dim, owner: str) -> Array:
        """For each element of `context`, the position of its `key` label among the labels of `into`."""
        if context and key in self.keys(context):
            grouping = self.groupings[context]
            return recode(Labels(grouping.parts[grouping.keys.index(key)], self.dim((key,)).labels), into.labels)
        if key.text in self.pinned:
            return np.asarray(positions_among([self.dim((key,)).labels[self.pinned[key.text]]], into.labels)[0])
        if self.is_listed(key) and not self.scope.holders(key.text):
            cause = f"'{key.span.text}' has one value for each level of {key.text}, and nothing here says which"
            fix = f"put {key.text} in the left side's brackets, or index by a column, a label or an unknown level"
            raise VariesError(cause, key.span, fix)
        if key.text in self.scope.spec.formulas:
            cause = f"'{key.span.text}' has one value for each column of {key.text}, which cannot be used here"
            raise VariesError(cause, key.span, f'write {key.text} @ b for the product, or b["label"] for one value')
        return self.carry(lambda frame: self._own_codes(key, frame, into), context, key, owner)

    def index(self, keys: Keys, context: Dim | None, into: Dim, owner: str = "a") -> Index:
        """For each element of `context`, the level of `into` that its `keys` name."""
        known = (keys, context, into, *(self.pinned.get(key.text) for key in keys))
        if known not in self._indices:
            singles = [self.dim((key,)) for key in self.keys(into)]
            codes = [self.codes(key, context, single, owner) for key, single in zip(keys, singles, strict=True)]
            self._indices[known] = self.at("_".join(key.text for key in keys), codes, context, into)
        return self._indices[known]

    def at(self, name: str, codes: Sequence[Array], context: Dim | None, into: Dim) -> Index:
        """The levels of `into` that have these positions in each key. Single positions pick one level."""
        values = np.asarray(self.locate(np.broadcast_arrays(*codes), into))
        return Index(name, values, context if values.ndim else None, into)

    def of(self, keys: Keys, context: Dim | None) -> Index:
        """For each element of `context`, its level of a grouping."""
        return self.index(keys, context, self.dim(keys))

    def nests(self, inner: Dim, outer: Dim, span: Span) -> bool:
        """Whether each level of `inner` lies within one level of `outer`."""
        try:
            with self.pinning({}):
                self.index(tuple(tree.Name(span, key.text) for key in self.keys(outer)), inner, outer)
        except VariesError:
            return False
        return True

    def lies_within(self, inner: Dim, outer: Dim) -> bool:
        """Whether each element of `inner` belongs to one element of `outer`."""
        if inner is outer:
            return True
        if frame := self.scope.frame_of(inner):
            return self.positions(frame, outer) is not None
        if frame := self.scope.frame_of(outer):
            positions = self.positions(frame, inner)
            return positions is not None and np.array_equal(np.sort(positions), np.arange(inner.size))
        keys = self.keys(inner)
        return bool(keys and self.keys(outer)) and self.nests(inner, outer, keys[0].span)
