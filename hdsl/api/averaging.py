"""The keywords that `average` and `effect` share, and their draws as a labelled array."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from hdsl.analysis.averages import Averages, Request
from hdsl.errors import UsageError, did_you_mean
from hdsl.expr import Dim
from hdsl.results import Posterior, labelled
from hdsl.tables import TableSource

_READING = ("encoding", "decimal", "sheet", "totals")


class Rows(TypedDict, total=False):
    """The rows to average over. The last four say how to read `over`."""

    by: str | Sequence[str]
    over: TableSource | None
    weights: str | None
    new_levels: bool
    encoding: str
    decimal: str
    sheet: str
    totals: str


class Averaging(Rows, total=False):
    at: Mapping[str, Any]
    population: bool
    response: str | None
    draws: bool
    interval: float
    seed: int | None


def request_of(change: Mapping[str, Any], options: Mapping[str, Any], kind: type = Averaging) -> Request:
    known = sorted(kind.__optional_keys__)  # type: ignore[attr-defined]
    for name in options.keys() - set(known):
        raise UsageError(f"there is no option '{name}'", fix=did_you_mean(name, known, f"use {', '.join(known)}"))
    given = {name: value for name, value in options.items() if value is not None}
    by, reading = given.pop("by", ()), {name: given.pop(name) for name in _READING if name in given}
    if not isinstance(given.get("at", {}), Mapping):
        raise UsageError("`at` maps columns to their values", fix="write at={'dose': [0, 10]}")
    if not isinstance(given.get("weights", ""), str):
        raise UsageError("`weights` is the name of a column", fix="put the weights in the table, and name that column")
    asked = {name: value for name, value in given.items() if name not in ("draws", "interval", "seed")}
    return Request(**change, **asked, by=[by] if isinstance(by, str) else list(by), reading=reading)


def as_array(found: Averages, posterior: Posterior) -> Any:
    """Shaped (chain, draw, result), with a coordinate for each column that says what a result is for."""
    keys, values = found.draws()
    values = values.reshape(*posterior.draws.shape, -1)
    (array,) = labelled.dataset([("value", Dim("result", values.shape[2]), values)]).values()
    coords = {name + "_" * (name in array.dims): ("result", list(cells)) for name, cells in keys.columns.items()}
    return array.assign_coords(coords).assign_attrs(trusted=posterior.verdict.trusted, notes=tuple(found.notes))
