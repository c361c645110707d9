"""summary, fitted and sensitivity. What they need is loaded when they run."""

import argparse
import sys
from collections.abc import Sequence

from hdsl.api.fit import answer_rng
from hdsl.cli import common
from hdsl.cli.common import Arguments, Commands, add_command
from hdsl.cli.questions import response
from hdsl.reporting.formats import as_brief_text, as_text, by_name, interval_titles, records, summary_text
from hdsl.results.summary import summarise


def summary(arguments: Arguments) -> int:
    """The summary of a fit: single values and coefficients first, then group effects."""
    fit = common.fitted(arguments)
    grid = summarise(fit.posterior.draws, arguments.interval, arguments.show)
    common.show(
        arguments,
        text=lambda: summary_text(grid, arguments.interval),
        grid=grid,
        document=lambda: {"converged": fit.converged, "interval": arguments.interval, "summary": by_name(grid)},
    )
    return common.status_of(fit)


def fitted(arguments: Arguments) -> int:
    """Each row's fitted value, residual and quantile residual, and the Bayesian R-squared."""
    from hdsl.analysis.fitted import fitted

    fit, titles = common.fitted(arguments), interval_titles(arguments.interval)
    rng = answer_rng(fit.posterior.run.options, arguments.seed)
    found = fitted(fit.posterior.draws, rng, arguments.response, arguments.interval)
    below = [as_text(found.r2, titles | {"name": "R-squared"})] * bool(len(found.r2)) + [common.lines(found.notes)]
    common.show(
        arguments,
        text=lambda: "\n\n".join([as_brief_text(found.table, titles), *below]).rstrip(),
        grid=found.table,
        document=lambda: {
            "converged": fit.converged,
            "interval": arguments.interval,
            "rows": records(found.table),
            "r2": by_name(found.r2),
            "uniformity": found.uniformity,
            "notes": found.notes,
        },
    )
    _beside_the_table(arguments, below)
    return common.status_of(fit)


def sensitivity(arguments: Arguments) -> int:
    """Which results lean on a prior, and which priors conflict with the data."""
    from hdsl.analysis.sensitivity import sensitivity

    fit = common.fitted(arguments)
    found = sensitivity(fit.posterior.draws, arguments.show)
    common.show(
        arguments,
        text=lambda: "\n\n".join([as_brief_text(found.table, by="prior"), common.lines(found.notes)]),
        grid=found.table,
        document=lambda: {
            "converged": fit.converged,
            "results": by_name(found.table),
            "flagged": found.flagged,
            "notes": found.notes,
        },
    )
    _beside_the_table(arguments, found.notes)
    return common.status_of(fit)


def _beside_the_table(arguments: Arguments, texts: Sequence[str]) -> None:
    if arguments.format not in ("table", "json") and any(texts):
        print(common.lines(texts), file=sys.stderr)


def _show(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--show", action="append", metavar="NAME", help="only these names, or patterns such as 'b*'")


def register(commands: Commands) -> None:
    shared = (common.target, common.backend, common.data, common.sampling, common.output)
    add_command(commands, summary, *shared, _show)
    add_command(commands, fitted, *shared, response)
    add_command(commands, sensitivity, *shared, _show)
