"""Simulation-based calibration (Talts, Betancourt, Simpson, Vehtari and Gelman 2018).

Draw the unknowns from the prior, simulate data, and fit. If the sampler is right, the share of draws below each true
value is uniform. A sampler that ignored the data would pass that, so the log-likelihood is followed too (Modrák and
others 2023). Whether a fit converges depends only on its data, so leaving out those that do not adds no bias.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from hdsl.analysis.refits import FitFunction, Outcome, Recipe, Runner
from hdsl.analysis.responses import log_likelihoods
from hdsl.analysis.simulate import simulate
from hdsl.arrays import Floats
from hdsl.binding import bind
from hdsl.errors import DataError, HdslError, UsageError
from hdsl.results import Grid, Options
from hdsl.results.options import LEAST_ESS
from hdsl.results.verdict import element_name
from hdsl.simulation import Reader, spaced

SIMULATIONS = 200
FEWEST = 50
MOST_LOST = 0.1  # of the simulations, to failed or untrusted fits
FALSE_ALARMS = 0.01  # of right samplers are called wrong, whatever the number of quantities
RANKED_AMONG = 199  # draws, thinned so that they are nearly independent
LEVELS = 3  # followed for each effect
COVERAGE = 0.9


def calibrate(recipe: Recipe, options: Options, fit: FitFunction, run: Runner, count: int | None, by: str) -> Outcome:
    """`by` names the sampler. The details are the ranks, which are uniform on (0, 1) if it is right."""
    simulations = SIMULATIONS if count is None else count
    if not isinstance(simulations, int | np.integer) or not 1 <= simulations <= 10**6:
        raise UsageError(
            f"there cannot be {simulations!r} simulations", fix=f"give a whole number, such as {SIMULATIONS}"
        )
    with suppress(DataError):  # a spec's mistakes are raised here, once; wild draws are only counted
        simulate(recipe.spec(), recipe.tables, recipe.constants, {}, options.rng(8), keep_gaps=True)
    options = options if options.ess or options.draws else replace(options, ess=LEAST_ESS)
    jobs = [replace(options, seed=int(options.rng(8, number).integers(2**62))) for number in range(simulations)]
    outcomes = run(partial(_ranks, recipe, fit), jobs)
    found, errors = [o for o in outcomes if isinstance(o, dict)], [o for o in outcomes if isinstance(o, HdslError)]
    if len(errors) == simulations:
        raise errors[0]
    notes = [f"{len(errors)} simulations failed, the first because {errors[0].problems[0].cause}"] if errors else []
    if doubts := [outcome for outcome in outcomes if isinstance(outcome, str)]:
        notes.append(f"{len(doubts)} fits were not to be trusted and are left out, the first because {doubts[0]}")
    names = list(found[0]) if found else []
    ranks = np.array([[outcome[name] for name in names] for outcome in found]).reshape(len(found), len(names))
    table = uniformity(names, ranks)
    findings = zip(names, table.columns["finding"], strict=True)
    faults = [f"the posterior of {name} is {finding}" for name, finding in findings if finding]
    verdict = "miscalibrated" if faults else "calibrated"
    if not faults and len(found) < max(FEWEST, (1 - MOST_LOST) * simulations):
        verdict = "inconclusive"
        faults = [f"a verdict needs {FEWEST} trusted fits, and {1 - MOST_LOST:.0%} of those that were tried"]
    headline = f"{verdict.capitalize()}: {len(found)} fits by {by}, seed {options.seed}."
    details = Grid(dict(zip(names, ranks.T, strict=True)), keyed=False)
    return Outcome(table, details, (headline, *notes), tuple(faults), verdict)


def uniformity(names: list[str], ranks: Floats) -> Grid:
    """Kolmogorov-Smirnov tests of each column's ranks, for a shift, and of their folds, for a wrong width."""
    from scipy import stats

    folded, rows = 2 * np.abs(ranks - 0.5), []
    for plain, fold in zip(ranks.T, folded.T, strict=True):
        shift, width = (stats.kstest(values, "uniform").pvalue for values in (plain, fold))
        p_value = min(1.0, 2 * min(shift, width))
        too = ("low" if plain.mean() > 0.5 else "high") if shift < width else "narrow" if fold.mean() > 0.5 else "wide"
        finding = f"too {too}" if p_value < FALSE_ALARMS / len(names) else ""
        rows.append((plain.mean(), (fold < COVERAGE).mean(), p_value, finding))
    titles = ("mean_rank", "coverage", "p_value", "finding")
    return Grid({"name": names, **{title: [row[at] for row in rows] for at, title in enumerate(titles)}})


def _ranks(recipe: Recipe, fit: FitFunction, options: Options) -> dict[str, float] | str:
    """Where each true value falls among one fit's draws, or why that fit cannot be trusted."""
    spec, rng = recipe.spec(), options.rng(8)
    simulated = simulate(spec, recipe.tables, recipe.constants, {}, rng, keep_gaps=True)
    binding = bind(spec, recipe.tables, recipe.constants, simulated.frozen, simulated.responses)
    posterior = fit(binding, options)
    if not posterior.verdict.trusted:
        return posterior.verdict.doubts[0]
    truth, drawn = Reader(simulated.projection), Reader(posterior.draws, RANKED_AMONG)

    def rank(true: float, values: Floats) -> float:
        """Ties are split at random, which also makes the rank exactly uniform."""
        return float((values < true).sum() + rng.random() * ((values == true).sum() + 1)) / (len(values) + 1)

    found: dict[str, float] = {}
    for quantity in (quantity for quantity in binding.model.reported if quantity.role == "unknown"):
        levels = spaced(quantity.dim.size if quantity.dim else 1, LEVELS)
        trues, values = (reader.at(quantity.expr, quantity.dim, levels) for reader in (truth, drawn))
        found |= {element_name(quantity, level): rank(trues[0, at], values[:, at]) for at, level in enumerate(levels)}
    if not binding.imputed:
        trues, values = (
            np.sum(
                [part.sum(axis=1) for line in binding.model.responses for _, part in log_likelihoods(reader, line)], 0
            )
            for reader in (truth, drawn)
        )
        found["log-likelihood"] = rank(trues[0], values)
    return found
