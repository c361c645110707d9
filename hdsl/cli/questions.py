"""ask, rank, pooling and predict. What they need is loaded when they run, so that a plain run does not wait for it."""

import argparse
import sys
from dataclasses import replace
from typing import Any

import numpy as np

from hdsl.api.fit import answer_rng
from hdsl.cli import common
from hdsl.cli.common import Arguments, Commands, add_command
from hdsl.errors import UsageError
from hdsl.reporting.formats import as_brief_text, as_text, by_name, interval_titles, records
from hdsl.results import Grid
from hdsl.syntax import parse_question

MOST_UNASKED = 200  # levels, for JSON to hold the whole rank distribution without --distribution


def ask(arguments: Arguments) -> int:
    """Probabilities such as 'P(p["A"] > p["B"])', and summaries of any expression."""
    from hdsl.analysis.ask import ask
    from hdsl.results.grid import side_by_side

    for text in arguments.questions:  # a slip should not wait for the fit
        parse_question(text)
    fit = common.fitted(arguments)
    answers = [ask(fit.posterior.draws, text, arguments.interval) for text in arguments.questions]
    doubts = [doubt for answer in answers for doubt in answer.doubts]
    kinds = dict.fromkeys(tuple(grid.columns) for grid in answers)
    tables = [Grid.stacked([grid for grid in answers if tuple(grid.columns) == kind]) for kind in kinds]
    common.show(
        arguments,
        text=lambda: "\n\n".join(
            as_brief_text(
                table, interval_titles(arguments.interval), "median" if "median" in table.columns else "probability"
            )
            for table in tables
        ),
        grid=side_by_side(answers),
        document=lambda: {
            "converged": fit.converged,
            "doubts": doubts,
            "answers": {name: row for grid in answers for name, row in by_name(grid).items()},
        },
    )
    common.print_notes(note for answer in answers for note in answer.notes)
    return common.status_of(fit, doubts)


def rank(arguments: Arguments) -> int:
    """A league table: each level's rank, where 1 is the smallest, and its chance of being lowest and highest."""
    from hdsl.analysis.rank import rank

    fit = common.fitted(arguments)
    found = rank(fit.posterior.draws, arguments.name, arguments.interval)
    grid, ends = found.grid(arguments.show), interval_titles(arguments.interval)
    titles = {"level": found.grouping, **ends, **{f"rank_{key}": f"rank {title}" for key, title in ends.items()}}

    def document() -> dict[str, Any]:
        levels = by_name(found.table)
        if arguments.show == "distribution" or len(levels) <= MOST_UNASKED:
            for row, chances in zip(levels.values(), found.distribution(), strict=True):
                row["distribution"] = chances
        if arguments.show == "pairwise":
            for row, chances in zip(levels.values(), found.pairwise(), strict=True):
                row["p_above"] = dict(zip(levels, chances, strict=True))
        return {"converged": fit.converged, "doubts": found.doubts, "name": found.name, "levels": levels}

    common.show(arguments, text=lambda: as_brief_text(grid, titles), grid=grid, document=document)
    for note in found.notes:
        print(note, file=sys.stderr)
    return common.status_of(fit, found.doubts)


def pooling(arguments: Arguments) -> int:
    """Each level's size, its separate, pooled and partially pooled estimates, and its shrinkage."""
    from hdsl.analysis.pooling import pooling

    fit = common.fitted(arguments)
    found, ends = pooling(fit.posterior.draws, arguments.name, arguments.interval), interval_titles(arguments.interval)
    shares = [as_text(found.variance, {"level": "variance at", **ends})] if found.variance else []
    common.show(
        arguments,
        text=lambda: "\n\n".join(
            [
                as_brief_text(found.table, {"level": found.grouping, **ends}, "partial"),
                common.lines(found.notes),
                *shares,
            ]
        ),
        grid=found.table,
        document=lambda: {
            "converged": fit.converged,
            "name": found.name,
            "levels": by_name(found.table),
            "variance": by_name(found.variance) if found.variance else None,
            "notes": found.notes,
        },
    )
    return common.status_of(fit)


def predict(arguments: Arguments) -> int:
    """Predict new rows, the steps ahead of a series, or else the missing responses."""
    from hdsl.analysis.predict import Request, predict

    rows = arguments.new or _rows_at(arguments.at)
    fit = common.fitted(arguments)
    reading = {name: value for name in ("encoding", "decimal") if (value := getattr(arguments, name))}
    request = Request(rows, arguments.ahead, arguments.response, arguments.new_levels, arguments.expected, reading)
    request = replace(request, as_draws=arguments.as_draws)
    found = predict(fit.posterior.draws, request, answer_rng(fit.posterior.run.options, arguments.seed))
    if arguments.as_draws:
        values = found.draws()
        grid = Grid({"draw": np.arange(1, len(values) + 1), **{str(at + 1): v for at, v in enumerate(values.T)}})
    else:
        grid = found.summary(arguments.interval)

    def document() -> dict[str, Any]:
        listed = records(found.rows if arguments.as_draws else grid)
        if arguments.as_draws:
            listed = [row | {"draws": column} for row, column in zip(listed, values.T, strict=True)]
        return {"converged": fit.converged, "interval": arguments.interval, "predictions": listed, "notes": found.notes}

    common.show(
        arguments, text=lambda: as_text(grid, interval_titles(arguments.interval)), grid=grid, document=document
    )
    common.print_notes(found.notes)
    return common.status_of(fit)


def _rows_at(items: list[str] | None) -> dict[str, str] | None:
    row = common.assignments(items, "--at")
    if len(row) < len(items or ()):
        raise UsageError("--at gives one column twice", fix="--at makes one row; put several in a file, with --new")
    return row or None


def response(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--response", metavar="COLUMN", help="which observed column, where there are several")


def register(commands: Commands) -> None:
    shared = (common.target, common.backend, common.data, common.sampling, common.output)
    add_command(commands, ask, *shared).add_argument("questions", metavar="EXPR", nargs="+")
    parser = add_command(commands, rank, *shared)
    parser.add_argument("name", metavar="NAME", help="anything with levels, an expression included")
    shown = parser.add_mutually_exclusive_group()
    for kind, text in (("distribution", "each level's chance of each rank"), ("pairwise", "P(row > column)")):
        shown.add_argument(f"--{kind}", dest="show", action="store_const", const=kind, default="table", help=text)
    add_command(commands, pooling, *shared).add_argument("name", metavar="NAME", help="a group effect")
    parser = add_command(commands, predict, *shared, response)
    rows = parser.add_mutually_exclusive_group()
    rows.add_argument("--new", metavar="FILE", help="a table of the rows to predict")
    rows.add_argument("--at", action="append", metavar="COLUMN=VALUE", help="one row, a column at a time")
    parser.add_argument("--ahead", type=int, metavar="STEPS", help="the next times of each series")
    parser.add_argument("--new-levels", action="store_true", help="draw a fresh effect for each unseen level")
    parser.add_argument("--expected", action="store_true", help="the mean of a new observation, not the observation")
    parser.add_argument("--as-draws", action="store_true", help="every draw, with a column for each prediction")
