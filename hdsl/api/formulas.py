"""From a formula and a table to a model."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from hdsl.api.model import Model, parse
from hdsl.binding import bind
from hdsl.errors import UsageError
from hdsl.tables import ReadOptions, TableSource


def from_formula(
    formula: str, table: TableSource, *, family: str | None = None, link: str | None = None, **reading: Any
) -> Model:
    """A model from a formula of lme4 or brms, with weak priors that scale with the table. Print it to see its spec.

    Its methods use this table unless they are given another. `reading` may have `encoding`, `decimal`, `sheet` and
    `totals`.
    """
    return drafted(formula, table, family, link, reading)[0]


def drafted(
    formula: str,
    table: TableSource,
    family: str | None,
    link: str | None,
    reading: dict[str, Any],
    out: str | None = None,
) -> tuple[Model, list[str]]:
    """The model, checked against its table, and what its user should know. `out` is where the spec will be kept."""
    from hdsl.formulas import write_spec

    if not isinstance(formula, str):
        raise UsageError("the formula comes first, as text", fix='write hdsl.from_formula("y ~ x + (1 | g)", table)')
    for name in reading.keys() - {"encoding", "decimal", "sheet", "totals"}:
        raise UsageError(f"there is no option '{name}'", fix="see help(hdsl.from_formula)")
    path = os.fspath(table) if isinstance(table, str | os.PathLike) else None
    if path == "-":
        raise UsageError("a spec names its table, so that cannot be standard input", fix="save the table as a file")
    if path and out and not Path(path).is_absolute():
        named = Path(path).parent.resolve() / Path(path).name
        path = Path(os.path.relpath(named, Path(out).parent.resolve())).as_posix()
    written = write_spec(formula, table, path, family, link, ReadOptions(**reading))
    model = replace(parse(written.text, out or "spec"), given=(table, reading))
    notes = [line for line in bind(model.spec, written.tables, {}).model.readback if line.startswith("Note")]
    return model, [*(f"Note: {note}" for note in written.notes), *notes]
