"""Say how the spec and the tables were understood."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

from hdsl.binding import products, structured
from hdsl.binding.observed import Counts
from hdsl.binding.sources import Tables
from hdsl.binding.unknowns import Unknowns
from hdsl.errors import counted
from hdsl.ir import Quantity

MAX_COMPARED = 12  # groupings, whose pairs are each said to nest or cross


def describe(
    lowering: Unknowns, tables: Tables, counts: Mapping[str, Counts], quantities: Sequence[Quantity]
) -> Iterator[str]:
    scope, levels = lowering.scope, lowering.levels
    for table, read in zip(tables.kept, tables.rows_read, strict=True):
        yield f"Data: {table.name}, {read:,} rows read, {table.size:,} kept"
        yield from (f"Note: {note}" for note in table.notes)
    for name, count in counts.items():
        missing = "missing and estimated" if name in lowering.imputed else "missing"
        extras = (
            (count.above, "of them censored"),
            (count.below, "of them censored below"),
            (count.between, "of them within an interval"),
            (count.missing, missing),
            (count.weightless, "left out for a weight of 0"),
            (count.given, "taken as given for lag"),
        )
        details = "".join(f", {number:,} {words}" for number, words in extras if number)
        details += "" if count.weight is None else f"; the weights total {count.weight:,.10g}"
        yield f"Observed: {name} ~ {scope.observed[name].distribution.name}, {count.observed:,} values{details}"
    if columns := sorted(name for name in scope.spec.mentioned if scope.is_column(name) and name not in counts):
        yield f"Columns: {', '.join(columns)}"
    for design in lowering.designs.values():
        yield from products.describe(design)
    for role, title in (("unknown", "Unknowns"), ("derived", "Derived"), ("new", "Predicted")):
        if named := [q.name + (f"[{q.dim.name}]" if q.dim else "") for q in quantities if q.role == role]:
            yield f"{title}: {', '.join(named)}"
    dims = [dim for dim in levels.groupings if any(quantity.dim is dim for quantity in quantities)]
    dims = [dim for dim in dims if not levels.is_columns(dim)]
    facts = [f"{dim.name} has {counted(dim.size, 'level')}" for dim in dims]
    for pair in combinations(dims[:MAX_COMPARED], 2):
        coarse, fine = sorted(pair, key=lambda dim: dim.size)
        if all(
            levels.positions(frame, fine) is None or levels.positions(frame, coarse) is None for frame in scope.frames
        ):
            continue
        nested = levels.nests(fine, coarse, levels.keys(fine)[0].span)
        facts.append(f"{fine.name} is {'nested in' if nested else 'crossed with'} {coarse.name}")
    if facts:
        yield f"Groups: {'; '.join(facts)}"
    yield from structured.describe(lowering)
    for name in scope.unknowns:
        for column in {frame.column(name) for frame in scope.holders(name)} - scope.spec.mentioned:
            yield f"Note: {name} is an unknown, not the column {column}"
    if scope.constants:
        yield f"Set: {', '.join(f'{name} = {value:g}' for name, value in scope.constants.items())}"
