"""simulate, ppc, loo and calibrate. What they need is loaded when they run."""

import argparse
import sys
from pathlib import Path

import hdsl
from hdsl.api.comparing import distinct_names
from hdsl.api.findings import Findings
from hdsl.api.fit import answer_rng
from hdsl.cli import common
from hdsl.cli.common import Arguments, Commands, add_command
from hdsl.cli.questions import response
from hdsl.errors import UsageError
from hdsl.files import check_outputs, write_files
from hdsl.reporting.formats import as_csv, as_json, as_text, by_name, interval_titles, records
from hdsl.results import Grid, Options
from hdsl.results.options import new_seed
from hdsl.results.storage import is_saved_fit


def simulate(arguments: Arguments) -> int:
    """Draw a table from the prior, as CSV. --set may fix unknowns, and the response column may be absent."""
    model = hdsl.load_fit(arguments.target).model if is_saved_fit(arguments.target) else hdsl.load(arguments.target)
    seed = new_seed() if arguments.seed is None else arguments.seed
    out, truth_file = arguments.out, [Path(arguments.truth)] if arguments.truth else []
    _require_new([*truth_file, *([Path(out)] if out and not Path(out).is_dir() else [])])
    tables, truth = model.simulated_grids(rows=arguments.rows, seed=seed, **common.inputs(arguments, model))
    several = len(tables) > 1
    if several and not out and arguments.format != "json":
        raise UsageError("this spec has responses in several tables", fix="name a folder for them, with --out DIR")
    paths = [Path(out, Path(name).stem + ".csv") if several else Path(out) for name in tables if out]
    _require_new(paths + truth_file)
    check_outputs(paths + truth_file)
    files = [*zip(paths, tables.values(), strict=False), *((path, truth) for path in truth_file)]
    write_files({path: as_csv(grid) + "\n" for path, grid in files}, make_folder=several)
    if not out and arguments.format == "json":
        values = dict(zip(truth.columns["name"], truth.columns["value"], strict=True))
        print(as_json({"seed": seed, "truth": values, "tables": {name: records(t) for name, t in tables.items()}}))
    elif not out:
        print((as_csv if arguments.format == "csv" else as_text)(*tables.values()))
    if not arguments.quiet and arguments.seed is None:
        print(f"Simulated with --seed {seed}", file=sys.stderr)
    return 0


def _require_new(paths: list[Path]) -> None:
    for path in (path for path in paths if path.resolve().exists()):
        raise UsageError(f"{path} exists, and simulated data never replace a file", fix="choose a new name")


def ppc(arguments: Arguments) -> int:
    """Predictive checks: statistics of the data, beside those of data that the model replicates."""
    from hdsl.analysis.ppc import REPLICATES, SURPRISING, ppc
    from hdsl.analysis.projection import prior_draws

    _keep(arguments, arguments.by)
    if arguments.prior and not is_saved_fit(arguments.target):
        model, fit, rng = hdsl.load(arguments.target), None, answer_rng(Options(), arguments.seed)
        binding = model.bind(**common.inputs(arguments, model))
    else:
        fit = common.fitted(arguments)
        binding, rng = fit.posterior.binding, answer_rng(fit.posterior.run.options, arguments.seed)
    draws = fit.posterior.draws if fit and not arguments.prior else prior_draws(binding, REPLICATES, rng)
    found = ppc(
        draws, rng, arguments.stat or (), by=arguments.by, response=arguments.response, interval=arguments.interval
    )
    odd = found.surprising
    listed = ", ".join(odd[:10]) + (f" and {len(odd) - 10:,} more" if len(odd) > 10 else "")
    verdict = f"In the outer {SURPRISING:.1%} of a tail of the replicates: {listed or 'none'}."
    titles = interval_titles(arguments.interval) | {"median": "replicated"}
    common.show(
        arguments,
        text=lambda: as_text(found.table, titles) + "\n\n" + common.lines([*found.notes, verdict]),
        grid=found.table,
        document=lambda: {"checks": by_name(found.table), "surprising": odd, "notes": found.notes},
    )
    return common.status_of(fit) if fit and not arguments.prior else 0


def loo(arguments: Arguments) -> int:
    """Set models in order by how well they predict rows, or whole groups, that they have not seen."""
    _keep(arguments, arguments.leave_out)
    names = distinct_names(arguments.targets)
    with common.runner(arguments) as runner:
        found = hdsl.loo(
            {name: common.fitted(arguments, path) for name, path in zip(names, arguments.targets, strict=True)},
            **{name: getattr(arguments, name) for name in ("leave_out", "response", "refits")},
            **runner,
            progress=common.wants_progress(arguments),
        )
    extra = {"pointwise": records(found.detail_grid)} if arguments.pointwise else {}
    grid = found.detail_grid if arguments.pointwise else found.grid
    return _report(arguments, found, grid, {"models": by_name(found.grid), **extra})


def calibrate(arguments: Arguments) -> int:
    """Simulation-based calibration: does the backend recover unknowns that were drawn from this model's prior?"""
    model = hdsl.load_fit(arguments.target).model if is_saved_fit(arguments.target) else hdsl.load(arguments.target)
    with common.runner(arguments) as runner:
        found = model.calibrate(
            backend=arguments.backend or "native",
            **{name: getattr(arguments, name) for name in ("simulations", "rows")},
            **runner,
            **common.inputs(arguments, model),
            **common.sampling_options(arguments),
        )
    return _report(arguments, found, found.grid, {"verdict": found.verdict, "quantities": by_name(found.grid)})


def _keep(arguments: Arguments, column: str | None) -> None:
    arguments.keep = [*(arguments.keep or ()), *filter(None, [column])]


def _report(arguments: Arguments, found: Findings, grid: Grid, document: dict[str, object]) -> int:
    common.show(
        arguments,
        text=lambda: "\n\n".join([as_text(grid), common.lines(found.notes)]).rstrip(),
        grid=grid,
        document=lambda: {**document, "trusted": found.trusted, "notes": found.notes, "doubts": found.doubts},
    )
    return common.status_given(found.doubts)


def _rows(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rows", type=int, metavar="N", help="in place of a table, for a spec with no predictors")


def register(commands: Commands) -> None:
    shared = (common.backend, common.data, common.sampling, common.output)
    parser = add_command(commands, simulate, common.spec, common.data, _rows)
    parser.add_argument("--seed", type=int, help="repeats a simulation exactly")
    parser.add_argument("--out", metavar="FILE", help="write the table there; a folder, for several tables")
    parser.add_argument("--truth", metavar="FILE", help="write the values of the unknowns there")
    parser.add_argument("--format", choices=["csv", "table", "json"], default="csv")
    parser.add_argument("--quiet", action="store_true", help="do not report the seed")
    parser = add_command(commands, ppc, common.target, *shared, response)
    parser.add_argument("--stat", action="append", metavar="EXPR", help="a statistic of your own, such as 'max(y / n)'")
    parser.add_argument("--by", metavar="GROUP", help="check within each level of this grouping")
    parser.add_argument("--prior", action="store_true", help="replicate from the prior; nothing is fitted")
    parser = add_command(commands, loo, *shared, response, common.workers)
    parser.add_argument("targets", metavar="TARGET", nargs="+", help=".hm files, which are fitted first, or saved fits")
    parser.add_argument("--leave-out", metavar="GROUP", help="refit without each level of this grouping in turn")
    parser.add_argument("--refits", type=int, metavar="N", help="the most rows to refit for a high Pareto k (30)")
    parser.add_argument("--pointwise", action="store_true", help="each row's or group's score")
    parser = add_command(commands, calibrate, common.spec, *shared, _rows, common.workers)
    parser.add_argument("--simulations", type=int, metavar="N", help="(200)")
