"""Read the tables that a spec names, and apply each `where`."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from hdsl.binding import compared, text
from hdsl.binding.laws import require_present
from hdsl.binding.lowering import Lowering
from hdsl.binding.scope import Scope
from hdsl.errors import SpecError, UsageError, did_you_mean, raise_together
from hdsl.expr import evaluate
from hdsl.semantics import Spec, Stochastic
from hdsl.syntax import tree
from hdsl.tables import ReadOptions, Table, Uses, names_among, read_table, sorted_labels
from hdsl.tables.relations import Relation, read_matrix, read_neighbours, require_levels


@dataclass(frozen=True)
class Tables:
    """One table for each `data` line, with only the rows that it keeps."""

    kept: tuple[Table, ...]
    rows_read: tuple[int, ...]
    indexes: tuple[Any, ...] = ()  # if known: for each table, the pandas index of its kept rows, or None
    relations: Mapping[str, Relation] = field(default_factory=dict)  # by the name of the effect that reads each


def paths_of(spec: Spec) -> list[str]:
    """Every file that it names."""
    return [*dict.fromkeys([*(line.path for line in spec.data_lines), *(path.text for _, path in spec.files.values())])]


def load_tables(
    spec: Spec,
    folder: Path,
    table: Any,
    replacements: Mapping[str, Any],
    constants: Mapping[str, float],
    options: ReadOptions,
    keep: Collection[str] = (),
) -> Tables:
    """`table` replaces the file of the first `data` line; `replacements` replace files by their names in the spec."""
    check_constants(spec, constants)
    lines = spec.data_lines or (None,)
    paths = [line.path for line in spec.data_lines]
    files = paths_of(spec)
    for unknown in replacements.keys() - files:
        raise UsageError(
            f"the spec has no data line for '{unknown}'", fix=f"its files are: {', '.join(files) or 'none'}"
        )
    if table is not None and sum(not line.by for line in spec.data_lines) > 1:
        fix = f"say which: --data {paths[0]}=NEW.csv, or tables={{'{paths[0]}': table}}"
        raise UsageError("the spec has several tables, so it is not clear which one to replace", fix=fix)
    main = next((line for line in spec.data_lines if not line.by), lines[0])
    tables = []
    for line in lines:
        source = table if line is main else None
        if source is None and line:
            source = replacements.get(line.path, folder / line.path)
        if source is None:
            raise UsageError("the spec names no table", spec.source.name, 'add a line data "file.csv", or pass --data')
        if isinstance(source, os.PathLike) and line and source == folder / line.path and not Path(source).exists():
            raise SpecError(
                f"there is no file {source}", line.span, "the path is relative to the spec; --data replaces it"
            )
        own = replace(options, exact=line.exact, missing=line.missing) if line else options
        tables.append(read_table(source, spec.mentioned | set(keep), own, uses_of(spec)))
    lowering = Lowering(Scope(spec, tables, constants), {})
    kept = [
        _filtered(lowering, number, line.where) if line and line.where else tables[number]
        for number, line in enumerate(lines)
    ]
    relations = {}
    for name, (_, path) in spec.files.items():
        if path.text not in replacements and not (folder / path.text).exists():
            fix = f"the path is relative to the spec; --data {path.text}=FILE replaces it"
            raise SpecError(f"there is no file {folder / path.text}", path.span, fix)
        source = replacements.get(path.text, folder / path.text)
        scopes = lowering.scope, Scope(spec, kept, constants)
        relations[name] = _relation(
            spec.stochastics[name], source, ReadOptions(encoding=options.encoding, decimal=options.decimal), *scopes
        )
    return Tables(tuple(kept), tuple(table.size for table in tables), relations=relations)


def _relation(line: Stochastic, source: Any, options: ReadOptions, whole: Scope, kept: Scope) -> Relation:
    """A neighbour is still a level, and stays on the map, if `where` has removed its rows."""
    (key,) = line.along
    raise_together(error for name in kept.reach(key) if isinstance(name, tree.Name) for error in kept.check_known(name))
    if kept.is_row(key.text):
        raise SpecError(f"{line.distribution.title} needs a grouping", key.span, "define one, as in place = row")
    levels = Lowering(kept, {}).levels.dim((key,)).labels
    if line.distribution.name == "Normal":
        require_levels(relation := read_matrix(source, levels, options), key.text, levels)
        return relation
    lowering = Lowering(whole, {})
    found = [own for name in lowering.levels.members(key) for f in whole.frames if (own := lowering.labels(name, f))]
    return read_neighbours(source, key.text, levels, sorted_labels([*levels, *names_among(found)]), options)


def _filtered(lowering: Lowering, number: int, condition: tree.Node) -> Table:
    scope, frame = lowering.scope, lowering.scope.frames[number]
    reached = [part for part in scope.reach(condition) if isinstance(part, tree.Name)]
    raise_together(error for name in reached for error in scope.check_known(name))
    test = lowering.lower(condition, frame.rows)
    require_present(lowering, condition, test, frame.rows, None)
    rows = np.flatnonzero(np.broadcast_to(evaluate(test), frame.rows.size))
    if not rows.size:
        cause = f"this keeps none of the {frame.rows.size:,} rows of {frame.table.name}"
        raise SpecError(cause, condition.span, "loosen the condition")
    kept = frame.table.keep(rows)  # judged only now, since the condition may be what removes the doubtful rows
    for name in (name for names in text.compared_columns(lowering, condition) for name in names):
        if column := frame.column(name.text):
            compared.check_compared(kept, column, text.quoted(lowering, condition))
    return kept


def uses_of(spec: Spec) -> Uses:
    counts = set()
    for name, line in spec.stochastics.items():
        distribution = line.distribution
        if distribution.family and distribution.family.discrete:
            counts.add(name)
        for key, node in distribution.args.items():
            if isinstance(node, tree.Name) and distribution.convention.params[key].whole:
                counts.add(node.text)
    return Uses(frozenset(counts), frozenset(spec.stochastics), spec.patterns)


def check_constants(spec: Spec, constants: Mapping[str, float]) -> None:
    literals = [name for name, definition in spec.definitions.items() if definition.constant]
    for name, value in constants.items():
        if name not in literals:
            fix = did_you_mean(name, literals, f"only a line such as '{name} = 5' can be overridden")
            raise UsageError(f"'{name}' is not a constant of the spec, so it cannot be set", fix=fix)
        if not isinstance(value, int | float | np.number) or not np.isfinite(value):
            raise UsageError(f"'{name}' can only be set to a finite number, not {value!r}", fix=f"write {name}=5")


def with_responses(spec: Spec, tables: Tables, constants: Mapping[str, float]) -> Tables:
    """The tables, with an empty column for each line that can only be a response and has none."""
    scope, kept = Scope(spec, tables.kept, constants), list(tables.kept)
    for name, line in scope.unknowns.items():
        read = scope.ancestors([other for other in spec.stochastics.values() if not other.new and other is not line])
        columns = scope.columns_in(line.right)
        if not (line.new or line.target.keys) and line.distribution.family and (columns or name not in read):
            rows = Lowering(scope, {}).rows_holding(tuple(tree.Name(line.target.span, column) for column in columns))
            number = [frame.rows for frame in scope.frames].index(rows)
            kept[number] = kept[number].extended(read_table({name: [np.nan]}, [name])).keep(np.arange(rows.size))
    return replace(tables, kept=tuple(kept))
