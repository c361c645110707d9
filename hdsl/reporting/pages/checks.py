"""The report's checks of a model. Only those that can fail are made."""

from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from scipy.special import chdtrc, ndtri

from hdsl.analysis.fitted import fitted
from hdsl.analysis.ppc import SURPRISING, PredictiveCheck, ppc
from hdsl.analysis.reliability import reliability, yes_or_no
from hdsl.analysis.sensitivity import Sensitivity, sensitivity
from hdsl.binding import Binding, predictors_of
from hdsl.distributions.discrete import BERNOULLI
from hdsl.errors import HdslError
from hdsl.ir import Response
from hdsl.reporting.canvas import Picture
from hdsl.reporting.plots import observations, residuals
from hdsl.results import Grid, Posterior
from hdsl.results.options import ANSWERS
from hdsl.syntax import tree
from hdsl.syntax.unparse import spelled

FEWEST_GROUPS, FEWEST_ROWS = 5, 2  # for a spread between groups; the rows are an average for each


@dataclass
class Checks:
    passed: list[str] = field(default_factory=list)  # the features of the data that the model reproduces
    failed: list[str] = field(default_factory=list)
    statistics: list[Grid] = field(default_factory=list)
    explained: list[Grid] = field(default_factory=list)
    figures: list[Picture] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    priors: Sensitivity | None = None

    def judge(self, feature: str, chance: float) -> None:
        if not np.isnan(chance):
            (self.failed if chance < SURPRISING else self.passed).append(feature)

    def add(self, check: PredictiveCheck) -> None:
        for name in check.table.columns["statistic"]:
            (self.failed if name in check.surprising else self.passed).append(name)
        self.statistics.append(check.table)
        self.figures.append(observations.ppc_figure(check))
        self.notes += check.notes


def checks_of(posterior: Posterior, interval: float) -> Checks:
    draws, binding, found = posterior.draws, posterior.binding, Checks()
    for line in (line for line in binding.model.responses if line.parts):
        rng, is_binary = posterior.run.options.rng(ANSWERS), line.law.family is BERNOULLI
        # Any model with an intercept matches the mean of a yes-or-no response, and so its sd.
        statistics = [f"sd(mean({spelled(line.name)}, by={key}))" for key in _groupings(binding, line)] * is_binary
        try:
            if statistics or not is_binary:
                found.add(ppc(draws, rng, statistics, response=line.name, interval=interval))
            _calibrate(posterior, line, found, interval)
            rows = fitted(draws, rng, line.name, interval)
            found.explained += [rows.r2] if len(rows.r2) else []
            if not is_binary:
                found.judge(f"quantile residuals of {line.name}", rows.uniformity[line.name])
            found.figures.append(residuals.residuals_figure(draws, line, (), rng))
        except HdslError as error:
            found.notes.append(f"Some checks of {line.name} are left out: {error.problems[0].cause}.")
    try:
        found.priors = sensitivity(draws)
    except HdslError as error:
        found.notes.append(f"The priors are not checked: {error.problems[0].cause}.")
    return found


def _groupings(binding: Binding, line: Response) -> list[str]:
    """The factors and groupings that the line reads, and the columns of labels that the fit was told to keep."""
    scope, frame, found = binding.scope, binding.scope.frame_of(line.dim), []
    inputs = scope.observed[line.name].inputs
    mentioned = {name.casefold() for name in scope.spec.mentioned}
    kept = [tree.Name(inputs.span, h) for h in (frame.table.header if frame else ()) if h.casefold() not in mentioned]
    for name, column in predictors_of(binding, inputs, *kept).items():
        with suppress(HdslError):  # a column that the fit did not keep
            is_kept = column.key in kept
            if (is_kept or column.is_factor) and FEWEST_GROUPS <= len(column.labels) <= line.dim.size / FEWEST_ROWS:
                found.append(spelled(name))
    return found


def _calibrate(posterior: Posterior, line: Response, found: Checks, interval: float) -> None:
    try:
        yes_or_no(posterior.binding, line.name)
    except HdslError:
        return
    bins = reliability(posterior.draws, line, posterior.run.options.rng(ANSWERS), interval)
    found.figures.append(residuals.calibration_figure(line.name, bins, interval))
    predicted, observed, lower, upper = (np.array(bins.columns[n]) for n in ("predicted", "observed", "lower", "upper"))
    sds = (upper - lower) / (2 * ndtri((1 + interval) / 2))
    if (varies := sds > 0).sum() > 1:  # as Hosmer and Lemeshow (1980), with the replicates' own sds
        squares = ((observed - predicted)[varies] / sds[varies]) ** 2
        found.judge(f"calibration of {line.name}", chdtrc(len(squares), squares.sum()))
