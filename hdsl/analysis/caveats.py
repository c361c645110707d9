"""What a reader of an average or an effect has to know, beyond its figures."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from hdsl.analysis.responses import censoring_of
from hdsl.analysis.rowsets import RowSet, header_of
from hdsl.arrays import Floats
from hdsl.binding import Binding, Predictor, Value, names_read, predictors_of
from hdsl.errors import DataError
from hdsl.ir import Response
from hdsl.syntax import unparse

FAR = 0.25  # of a column's fitted range


def caveats(
    binding: Binding,
    response: Response,
    changed: Mapping[Predictor, Sequence[Value]],
    rows: RowSet,
    sloped: Predictor | None,
) -> Iterator[str]:
    scope, names = binding.scope, {own.name for own in changed}
    line = scope.observed[response.name]
    for column, values in changed.items():
        yield from _beyond(column, np.array([value.number for value in values], float))
    trials = [node for key, node in line.distribution.args.items() if line.distribution.convention.params[key].whole]
    counts = set(names_read(scope, *trials))
    for name, column in predictors_of(binding, line.inputs).items():
        header = header_of(rows.table, name) if rows.table else None
        if rows.table and header and name not in names | counts and not column.is_factor:
            with suppress(DataError):  # which is raised where the column is needed
                yield from _beyond(column, rows.table.numbers(header))
        if name in scope.observed and name not in {*names, response.name}:
            for source in sorted(names.intersection(names_read(scope, scope.observed[name].inputs))):
                yield f"{name} is held as recorded, so what {source} does through {name} is not counted."
    if censoring_of(response).any():
        yield f"These are means of the true {response.name}, with no censoring, so they rest on its model's tail."
    if sloped and sloped.numbers is not None:
        if sloped.steps:
            yield f"A jump at {unparse(sloped.steps[0])} is no part of a slope; --from and --to count it."
        if len(taken := np.unique(sloped.numbers[~np.isnan(sloped.numbers)])) == 2:
            options = f"--from {taken[0]:.12g} --to {taken[1]:.12g}"
            yield f"This is a slope. To compare the two values of {sloped.name}, add {options}."


def _beyond(column: Predictor, values: Floats) -> Iterator[str]:
    if column.is_factor or column.numbers is None or not (values := values[~np.isnan(values)]).size:
        return
    low, high = np.nanmin(column.numbers), np.nanmax(column.numbers)
    beyond = np.maximum(low - values, values - high)
    if beyond.max() > FAR * (high - low):
        yield (
            f"{column.name} = {values[beyond.argmax()]:g} is far outside the fitted range, {low:g} to {high:g}, "
            "so the answer is an extrapolation that the data cannot check."
        )
