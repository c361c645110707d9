"""Do several runs show the same posterior?

Means may not exist, so distributions are compared: the share of each run's draws below common quantiles, against
the Monte Carlo error of that share. All comparisons share one false-alarm budget.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from scipy.special import ndtri

from hdsl.arrays import Floats
from hdsl.diagnostics import ess_of_mean
from hdsl.results import Grid, Posterior
from hdsl.results.choosing import kinds_of
from hdsl.results.options import LEAST_ESS
from hdsl.results.verdict import element_name

SHARES = (0.05, 0.25, 0.5, 0.75, 0.95)
FALSE_ALARMS = 0.002  # the budget; errors are themselves estimated, so the real rate is somewhat higher
MAX_LEVELS = 200  # of each quantity, evenly spaced


@dataclass(frozen=True)
class Difference:
    quantity: str
    runs: tuple[str, str]
    value: float
    shares: tuple[float, float]  # of each run's draws at or below the value
    errors: float

    def __str__(self) -> str:
        (first, second), (one, other) = self.runs, self.shares
        return (
            f"{self.quantity}: {one:.1%} of the draws of {first} are at most {self.value:.4g}, "
            f"but {other:.1%} of those of {second} ({self.errors:.1f} Monte Carlo errors apart)"
        )


@dataclass(frozen=True)
class Comparison:
    verdict: str  # "agree", "disagree" or "inconclusive"
    runs: Grid  # each run's engine, time, least ESS, and why it was not counted if it was not
    medians: Grid  # quantity against run
    differences: tuple[Difference, ...]  # the worst for each quantity that differs, worst first
    limit: float  # in Monte Carlo errors
    largest: float

    def __str__(self) -> str:
        if self.verdict == "agree":
            return f"Verdict: agree. Gaps reach {self.largest:.1f} Monte Carlo errors; the limit is {self.limit:.1f}."
        if self.verdict == "inconclusive":
            return "Verdict: inconclusive. Fewer than two engines gave a run that can be trusted."
        return "\n".join(["Verdict: disagree.", *(f"  {difference}" for difference in self.differences[:10])])


def _objection(outcome: Posterior | str) -> str:
    if isinstance(outcome, str):
        return outcome
    if outcome.verdict.doubts:
        return f"not trusted: {outcome.verdict.doubts[0]}"
    return "" if outcome.verdict.least_ess >= LEAST_ESS else f"not trusted: its ESS is below {LEAST_ESS}"


def compare_runs(outcomes: Mapping[str, Posterior | str]) -> Comparison:
    """Each outcome is a posterior, or the reason why there is none."""
    finished = {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, Posterior)}
    trusted = [name for name in finished if not _objection(finished[name])]
    names, columns = _columns(finished)
    gaps = _gaps(names, {name: columns[name] for name in trusted}) if len(trusted) > 1 else []
    tests = len(names) * len(SHARES) * max(1, len(trusted) * (len(trusted) - 1) // 2)
    limit = float(-ndtri(FALSE_ALARMS / (2 * max(1, tests))))
    differences = tuple(sorted((gap for gap in gaps if gap.errors > limit), key=lambda gap: -gap.errors))
    engines = {finished[name].run.engine for name in trusted}
    runs: dict[str, Any] = {
        "run": list(outcomes),
        "engine": [finished[name].run.engine if name in finished else "" for name in outcomes],
        "seconds": np.array([finished[name].run.seconds if name in finished else np.nan for name in outcomes]),
        "ess": np.array([finished[name].verdict.least_ess if name in finished else np.nan for name in outcomes]),
        "status": [_objection(outcome) or "counted" for outcome in outcomes.values()],
    }
    medians = Grid({"name": names, **{name: np.median(values, axis=(0, 1)) for name, values in columns.items()}})
    verdict = "disagree" if differences else "agree" if len(engines) > 1 else "inconclusive"
    return Comparison(verdict, Grid(runs), medians, differences, limit, max((gap.errors for gap in gaps), default=0.0))


def _columns(runs: Mapping[str, Posterior]) -> tuple[list[str], dict[str, Floats]]:
    if not runs:
        return [], {}
    quantities = kinds_of(next(iter(runs.values())).binding)
    levels = {q: np.arange(0, q.dim.size, -(-q.dim.size // MAX_LEVELS)) if q.dim else np.arange(1) for q in quantities}
    names = [element_name(q, level) for q in quantities for level in levels[q].tolist()]
    return names, {
        name: np.concatenate([run.draws.of(q, levels[q]) for q in quantities], axis=2) for name, run in runs.items()
    }


def _gaps(names: list[str], columns: Mapping[str, Floats]) -> list[Difference]:
    """The largest gap for each quantity, over all quantiles and pairs of runs."""
    points = np.median(
        [np.quantile(values, SHARES, axis=(0, 1), method="lower") for values in columns.values()], axis=0
    )
    shares, sizes = {}, {}
    for run, values in columns.items():
        below = [(values <= point) * 1.0 for point in points]
        shares[run] = np.array([part.mean(axis=(0, 1)) for part in below])
        sizes[run] = np.minimum([ess_of_mean(part) for part in below], values.shape[0] * values.shape[1])
    pairs = list(combinations(columns, 2))
    # On the arcsine scale a share's error is the same at every level, so the tails raise no extra alarms.
    angles = {run: 2 * np.arcsin(np.sqrt(share)) for run, share in shares.items()}
    errors = np.array([np.abs(angles[a] - angles[b]) / np.sqrt(1 / sizes[a] + 1 / sizes[b]) for a, b in pairs])
    found = []
    for column, name in enumerate(names):
        pair, level = np.unravel_index(errors[..., column].argmax(), errors.shape[:2])
        (a, b), at = pairs[pair], (level, column)
        found.append(Difference(name, (a, b), points[at], (shares[a][at], shares[b][at]), float(errors[pair][at])))
    return found
