"""What each name means once the tables are known: a column, an observed line, an unknown or a definition."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from hdsl.errors import SpecError, closest, did_you_mean, raise_together, some_of
from hdsl.expr import Dim
from hdsl.semantics import Spec, Stochastic
from hdsl.semantics.expressions import is_aggregate, is_lag, keys_of, reads_as_recorded
from hdsl.semantics.formulas import calls
from hdsl.semantics.spec import names_in
from hdsl.syntax import tree
from hdsl.syntax.unparse import spelled
from hdsl.tables import Table
from hdsl.tables.relations import Relation
from hdsl.tables.spelling import folded

ROW = "row"


@dataclass(frozen=True, eq=False)
class Frame:
    """A table in its part in the model."""

    table: Table
    rows: Dim
    by: tuple[tree.Name, ...]  # the groupings of which a group-level table has one row per level

    def column(self, name: str) -> str | None:
        """The header that a name stands for: itself, or else the only one that differs from it in case."""
        if name in self.table.header:
            return name
        similar = self._by_folded.get(folded(name), ())
        return similar[0] if len(similar) == 1 else None

    @cached_property
    def _by_folded(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for header in self.table.header:
            found.setdefault(folded(header), []).append(header)
        return found


def _is_read(node: tree.Node) -> bool:
    """`levels(y)` takes the labels of y, and none of its values."""
    return not calls(node, "levels")


class Scope:
    def __init__(
        self,
        spec: Spec,
        tables: Sequence[Table],
        constants: Mapping[str, float],
        relations: Mapping[str, Relation] | None = None,
    ) -> None:
        self.relations = relations or {}
        self.places: Mapping[str, Sequence[str]] = {}  # levels that a question adds to some axes, in every copy
        in_file_order = list(dict.fromkeys(header for table in tables for header in table.header))
        self.spec, self.constants = spec.with_columns(in_file_order), constants
        keys = [line.by for line in spec.data_lines] or [()]
        self.frames = [
            Frame(table, Dim(f"row{number + 1}" if number else ROW, table.size, table.row_numbers, is_rows=True), by)
            for number, (table, by) in enumerate(zip(tables, keys, strict=True))
        ]
        self.headers = {header for frame in self.frames for header in frame.table.header}
        self._open: dict[tree.Node, tuple[tree.Name, ...]] = {}
        self.observed = self._find_observed()
        self.unknowns = {name: line for name, line in spec.stochastics.items() if name not in self.observed}

    @cached_property
    def texts(self) -> list[str]:
        """All that the spec puts in quotes."""
        return [part.text for line in self.spec.lines for part in line.descendants() if isinstance(part, tree.String)]

    def holders(self, name: str) -> list[Frame]:
        """The tables that have a column for this name."""
        return [frame for frame in self.frames if frame.column(name)]

    def offers(self, frame: Frame, name: str) -> bool:
        """Whether a table has a column, itself or through a group-level table."""
        return any(
            holder is frame or (holder.by and all(any(map(frame.column, self.columns_in(key))) for key in holder.by))
            for holder in self.holders(name)
        )

    def belongs_to(self, frame: Frame, nodes: Sequence[tree.Node]) -> bool:
        """Whether expressions have a value for each row of a table, and are not a group-level table's alone."""
        names = [name for node in nodes for name in self.columns_in(node)]
        return not names or (any(map(frame.column, names)) and all(self.offers(frame, name) for name in names))

    def is_column(self, name: str) -> bool:
        return name not in self.unknowns and name not in self.spec.definitions and bool(self.holders(name))

    def is_row(self, name: str) -> bool:
        return name == ROW and ROW not in self.headers | self.unknowns.keys() | self.spec.definitions.keys()

    def frame_of(self, dim: Dim | None) -> Frame | None:
        return next((frame for frame in self.frames if frame.rows is dim), None)

    def reach(self, node: tree.Node, enter: Callable[[tree.Node], bool] = lambda node: True) -> Iterator[tree.Node]:
        """The parts of an expression, and of the definitions that it uses."""
        pending, seen = [node], set()
        while pending:
            for part in pending.pop().descendants(enter):
                yield part
                if isinstance(part, tree.Name) and part.text in self.spec.definitions and part.text not in seen:
                    seen.add(part.text)
                    pending.append(self.spec.definitions[part.text].right)

    def reads(self, node: tree.Node) -> list[str]:
        """The names that an expression reads element by element."""
        parts = self.reach(node, lambda part: not reads_as_recorded(part))
        return list(dict.fromkeys(part.text for part in parts if isinstance(part, tree.Name)))

    def columns_in(self, node: tree.Node) -> list[str]:
        return list(filter(self.is_column, self.reads(node)))

    def is_predictor(self, name: str) -> bool:
        lines = (line for line in self.spec.stochastics.values() if not line.new)
        parts = (
            p for line in lines for p in self.reach(line.inputs, lambda p: not reads_as_recorded(p) and _is_read(p))
        )
        return any(isinstance(part, tree.Name) and part.text == name for part in parts)

    def reads_unknown(self, node: tree.Node) -> bool:
        return any(isinstance(part, tree.Name) and part.text in self.unknowns for part in self.reach(node))

    def open_groupings(self, node: tree.Node) -> tuple[tree.Name, ...]:
        """The groupings from `levels(...)` with which an expression varies."""
        if node not in self._open:
            self._open[node] = ()  # a circle is reported where it is lowered
            self._open[node] = tuple(dict.fromkeys(self._opened(node)))
        return self._open[node]

    def _opened(self, node: tree.Node) -> Iterator[tree.Name]:
        parts: Sequence[tree.Node] = node.children
        if isinstance(node, tree.Name) and (line := self.unknowns.get(node.text)):
            parts = line.target.keys
        elif isinstance(node, tree.Name) and (definition := self.spec.definitions.get(node.text)):
            parts = () if definition.is_levels else definition.target.keys or [definition.right]
            yield from [node] * definition.is_levels
        elif isinstance(node, tree.Subscript):
            parts = node.indices
        elif isinstance(node, tree.Call) and is_aggregate(node):
            parts = keys_of(node)
        for part in parts:
            yield from self.open_groupings(part)

    def lags(self, name: str) -> list[tree.Call]:
        """Those of a `~` line."""
        return list(filter(is_lag, self.reach(self.spec.stochastics[name].right)))

    def lags_behind(self, names: Sequence[str]) -> list[tree.Call]:
        """Those of these observed lines, and of the unknowns that they depend on."""
        unknowns = sorted(self.ancestors([self.observed[name] for name in names]) & self.unknowns.keys())
        return [lag for name in (*names, *unknowns) for lag in self.lags(name)]

    def ancestors(self, lines: Sequence[Stochastic]) -> set[str]:
        """Every name that these lines depend on."""
        found: set[str] = set()
        pending = list(lines)
        while pending:
            line = pending.pop()
            names = {part.text for part in self.reach(line.right, _is_read) if isinstance(part, tree.Name)}
            names |= {target.name for target in line.targets} if len(line.targets) > 1 else set()
            pending += [self.spec.stochastics[name] for name in names - found if name in self.spec.stochastics]
            found |= names
        return found

    def _find_observed(self) -> dict[str, Stochastic]:
        """A line is observed if it names a column; or one in another case, if it makes no sense as an unknown."""
        lines = self.spec.stochastics
        observed = {name for name in lines if name in self.headers or name in self.spec.definitions}
        similar = [n for n, line in lines.items() if n not in observed and self.holders(n) and not line.new]
        read = self.ancestors([line for line in lines.values() if not line.new])
        for name in (name for name in similar if not lines[name].target.keys):
            varies = any(other not in lines and self.holders(other) for other in self.reads(lines[name].right))
            if varies or name not in read:
                observed.add(name)
        return {name: line for name, line in lines.items() if name in observed}

    def problems(self) -> Iterator[SpecError]:
        """Names that mean nothing, names that mean two things, and unknowns that the data say nothing about."""
        spec = self.spec
        pair_labels = {
            id(index)
            for line in spec.lines
            for part in line.descendants()
            if isinstance(part, tree.Subscript) and self.is_correlation(part.base)
            for index in part.indices
        }
        for used in (name for line in spec.lines for name in names_in(line) if id(name) not in pair_labels):
            yield from self.check_known(used)
        for key in (key for frame in self.frames for key in frame.by if key.text == ROW and not frame.column(ROW)):
            yield SpecError("a group-level table cannot be joined by row", key.span, "name the column of its labels")
        keys = {key.text for frame in self.frames for key in frame.by}
        for name, definition in spec.definitions.items():
            if name in self.headers and not (definition.is_levels and name in keys):
                cause = f"'{name}' is defined here, but it is also a column"
                yield SpecError(cause, definition.target.span, "rename one of them, or remove this line")
        for name, line in self.observed.items():
            if line.new:
                fix = f"name it differently, such as {name}_new, or use `hdsl predict`"
                yield SpecError(
                    f"'{name}' is a column or is defined already, so it cannot be new", line.target.span, fix
                )
            elif line.distribution.family is None:
                cause = f"'{name}' is a column, but {line.distribution.title} is only for unknowns"
                yield SpecError(cause, line.target.span, "rename the unknown, or use another distribution")
            elif line.target.keys and name not in spec.definitions:
                fix = f"write {spelled(name)} ~ with no brackets if it is observed; otherwise rename it"
                yield SpecError(f"'{name}' is a column, so it takes no index", line.target.span, fix)
        yield from self._own_predictors()
        yield from self._doubtful_spellings()
        yield from self._idle_unknowns()

    def _own_predictors(self) -> Iterator[SpecError]:
        """Where a formula has the response among its terms, or the one column that it is made from."""
        for name, line in self.observed.items() if self.spec.formulas else ():
            made_from = self.columns_in(tree.Name(line.target.span, name))
            own = {name.casefold(), *(column.casefold() for column in made_from if len(made_from) == 1)}
            for matrix in self.spec.formulas.keys() & self.reads(line.inputs):
                for term in self.spec.formulas[matrix].variables:
                    if isinstance(term, tree.Name) and term.text.casefold() in own:
                        cause = f"'{term.text}' gives the response, so it cannot be a term of {matrix} too"
                        yield SpecError(cause, term.span, f"take it out, as in terms(... - {spelled(term.text)})")

    def _doubtful_spellings(self) -> Iterator[SpecError]:
        """Where matching a header in another case leaves a line with two meanings."""
        for frame in self.frames:
            spellings: dict[str | None, list[str]] = {}
            for name in sorted(filter(self.is_column, self.spec.mentioned)):
                spellings.setdefault(frame.column(name), []).append(name)
            spellings.pop(None, None)
            for header, names in spellings.items():
                if len(names) > 1 and (line := next(filter(None, map(self.observed.get, names)), None)):
                    cause = f"'{names[0]}' and '{names[1]}' both stand for the observed column '{header}'"
                    yield SpecError(cause, line.target.span, "spell it one way, or rename what is not the column")
            if all(header in names for header, names in spellings.items()):
                continue
            for name, line in self.unknowns.items():
                header = frame.column(name)
                if not header or header in spellings or line.new or line.target.keys or not line.distribution.family:
                    continue
                if not self.ancestors([line]).isdisjoint(self.unknowns):
                    cause = f"'{name}' could be an unknown, or the column '{header}' in another case"
                    fix = f"write {spelled(header)} throughout if it is the column; otherwise rename it"
                    yield SpecError(cause, line.target.span, fix)

    def is_correlation(self, node: tree.Node) -> bool:
        line = self.unknowns.get(node.text) if isinstance(node, tree.Name) else None
        return line is not None and line.distribution.name == "LKJ"

    def check_known(self, name: tree.Name) -> Iterator[SpecError]:
        defined = self.spec.stochastics.keys() | self.spec.definitions.keys()
        if name.text not in defined and not self.holders(name.text) and name.text != ROW:
            otherwise = f"give it a prior or a value; the columns are {some_of(sorted(self.headers), 12)}"
            fix = did_you_mean(name.text, defined | self.headers, otherwise)
            fix = f"write pi() for the number; otherwise {fix}" if name.text == "pi" else fix
            yield SpecError(f"unknown name '{name.text}'", name.span, fix)

    def require_known(self, node: tree.Node, problems: Iterable[SpecError] = ()) -> None:
        """Refuse the names in a question that mean nothing, together with its other problems."""
        raise_together([*problems, *(error for name in names_in(node) for error in self.check_known(name))])

    def _idle_unknowns(self) -> Iterator[SpecError]:
        needed = self.ancestors(list(self.observed.values()))
        idle = {name: line for name, line in self.unknowns.items() if name not in needed and not line.new}
        # The idle line's own parents are idle only because it is.
        parents = self.ancestors(list(idle.values()))
        for name in [name for name in idle if name not in parents] or idle:
            guess = closest(name, self.headers)
            fix = f"did you mean the column '{guess}'? If not, use" if guess else "name a column, or use"
            fix += " it in another line, or write"
            cause = f"'{name}' is not a column, and nothing observed depends on it"
            yield SpecError(cause, idle[name].target.span, f"{fix} 'new {name} ~' to predict it")
        for name, line in self.unknowns.items():
            if line.new and name in needed:
                yield SpecError(f"'{name}' is new, but the data depend on it", line.target.span, "remove 'new'")
