"""average and effect: what a model says on the response's own scale."""

import argparse
from typing import Any

import numpy as np

from hdsl.api.fit import answer_rng
from hdsl.cli import common, questions
from hdsl.cli.common import Arguments, Commands, add_command
from hdsl.reporting.formats import as_brief_text, as_text, interval_titles, records
from hdsl.results import Grid


def average(arguments: Arguments) -> int:
    """The expected response, averaged over the fitted rows or over those of another table."""
    return _answer(arguments, "averages")


def effect(arguments: Arguments) -> int:
    """How the average response changes when a column is changed in every row."""
    change = {name: getattr(arguments, name) for name in ("column", "start", "end", "ratio")}
    return _answer(arguments, "effects", **change)


def rows_of(arguments: Arguments) -> dict[str, Any]:
    """The API's keywords for the options of `rows`. A spec is fitted with the columns that they need."""
    given = {name: getattr(arguments, name) for name in ("over", "weights", "new_levels")}
    if arguments.over is None:
        arguments.keep = [*(arguments.keep or ()), *(arguments.by or ()), *filter(None, [arguments.weights])]
    reading = {name: value for name in ("encoding", "decimal") if (value := getattr(arguments, name))}
    return given | reading | {"by": arguments.by or ()}


def _answer(arguments: Arguments, title: str, **change: Any) -> int:
    from hdsl.analysis.averages import averages
    from hdsl.api.averaging import request_of

    at: dict[str, list[str]] = {}
    for item in arguments.at or ():
        for name, value in common.assignments([item], "--at").items():
            at.setdefault(name, []).append(value)
    chosen = rows_of(arguments) | {"population": arguments.population, "response": arguments.response}
    fit, request = common.fitted(arguments), request_of(change, chosen | {"at": at})
    found = averages(fit.posterior.draws, request, answer_rng(fit.posterior.run.options, arguments.seed))
    if arguments.as_draws:
        keys, values = found.draws()
        grid = Grid({"draw": np.arange(1, len(values) + 1), **{str(at + 1): v for at, v in enumerate(values.T)}})
        listed = [row | {"draws": own} for row, own in zip(records(keys) or [{}], values.T, strict=True)]
    else:
        grid = found.summary(arguments.interval)
        listed = records(grid)
    readable = Grid({name: cells for name, cells in grid.columns.items() if cells[0] is not None}, keyed=False)
    titles = interval_titles(arguments.interval) | {"p_positive": "P(rise)"}
    common.show(
        arguments,
        text=lambda: as_brief_text(readable, titles) if not arguments.as_draws else as_text(grid),
        grid=grid,
        document=lambda: {
            "converged": fit.converged,
            "interval": arguments.interval,
            title: listed,
            "notes": found.notes,
        },
    )
    common.print_notes(found.notes)
    return common.status_of(fit)


def rows(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("rows")
    group.add_argument("--by", action="append", metavar="COLUMN", help="a result for each level, over its own rows")
    group.add_argument("--over", metavar="FILE", help="average over these rows, not the fitted ones")
    group.add_argument("--weights", metavar="COLUMN", help="what each row counts for")
    group.add_argument("--new-levels", action="store_true", help="draw a fresh effect for each unseen level")


def register(commands: Commands) -> None:
    shared = (common.target, common.backend, common.data, common.sampling, common.output, questions.response, rows)
    averaging, changing = add_command(commands, average, *shared), add_command(commands, effect, *shared)
    changing.add_argument(
        "column", metavar="COLUMN", help="a factor, against its reference; or a number, for its slope"
    )
    changing.add_argument("--from", dest="start", metavar="A", help="the value to compare with")
    changing.add_argument("--to", dest="end", metavar="B", help="the value to change to")
    changing.add_argument("--ratio", action="store_true", help="the ratio of the two averages, not their difference")
    for parser in (averaging, changing):
        parser.add_argument(
            "--at", action="append", metavar="COLUMN=VALUE", help="set a column in every row; repeatable"
        )
        parser.add_argument("--population", action="store_true", help="integrate over fresh group effects")
        parser.add_argument("--as-draws", action="store_true", help="every draw, with a column for each result")
