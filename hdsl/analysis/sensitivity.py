"""Prior sensitivity by power scaling (Kallioinen, Paananen, Bürkner and Vehtari, 2024).

The priors, or the likelihood, are raised to a power near 1 by reweighting the draws, and ArviZ measures how far each
result's distribution moves. A prior that reads other unknowns is part of the model, and is left as it is.
"""

import math
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from arviz_stats.base import array_stats

from hdsl.analysis.marginal import term_of
from hdsl.arrays import Floats
from hdsl.binding import Binding
from hdsl.errors import UsageError, some_of
from hdsl.expr import Dim, Expr
from hdsl.results import Grid, ModelDraws
from hdsl.results.choosing import Kind, choose, group_effects, kinds_of, names_at, structured, times_a_scale
from hdsl.simulation import Reader, spaced

POWERS = (0.99, 1.01)
THRESHOLD = 0.05  # the paper's
CLEAR = 2.0  # times what the same weights give on other draws, which is Monte Carlo noise
MOST_LEVELS = 100  # of each quantity, unless it is named
FEWEST_DRAWS, MOST_DRAWS, WORK = 1000, 8000, 200_000_000
CONFLICT, LEANS = "prior and data may conflict", "leans on the prior"

type Term = tuple[Expr, Dim | None]


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """table: `name`, the sensitivity to the `prior` and to the `likelihood`, the `shift` of the mean, in sds, if the
    priors counted twice; and for a result that is flagged, the `finding` and the prior that matters `most`.
    """

    table: Grid
    notes: tuple[str, ...]

    @property
    def flagged(self) -> list[str]:
        columns = self.table.columns
        return [name for name, finding in zip(columns["name"], columns["finding"], strict=True) if finding]


class _Scaling:
    """The weights that raise one part of the density to each power."""

    def __init__(self, log_density: Floats) -> None:
        self.log_density, self.weights = log_density - log_density.mean(), []
        for power in POWERS if np.ptp(log_density) > 1e-9 else ():
            try:
                logs, _ = array_stats.power_scale_lw(self.log_density, alpha=power, prob=0.05)
            except ValueError:  # the largest weights tie, so they have no tail to smooth
                logs = (power - 1) * self.log_density
            self.weights.append(np.exp(logs - logs.max()))

    def of(self, values: Floats) -> float:
        if not self.weights:
            return 0.0
        return float(array_stats.power_scale_sense(values[None], *(w[None] for w in self.weights), *POWERS))

    def matters(self, values: Floats, found: float) -> bool:
        """A log density of many terms is noisy enough to move any result, also one that it has nothing to do with."""
        others = (self.of(np.roll(values, turn * len(values) // 5)) for turn in range(1, 5))
        return found >= THRESHOLD and found > CLEAR * sum(others) / 4


def sensitivity(draws: ModelDraws, names: Sequence[str] | None = None) -> Sensitivity:
    """By default, of all that is reported but the group effects."""
    binding, program = draws.binding, draws.binding.model.program
    reader = Reader(draws, int(np.clip(WORK // max(1, program.elements), FEWEST_DRAWS, MOST_DRAWS)))
    if reader.count < 100:
        raise UsageError(f"{reader.count} draws are too few for power scaling", fix="fit with at least 100")
    chosen, notes = choose(binding, names), list[str]()
    if not names:
        kinds = kinds_of(binding)
        chosen = [(q, None) for q, _ in chosen if kinds[q] < Kind.GROUP] or chosen
        if left := [q.name for q in kinds if (q, None) not in chosen]:
            notes.append(f"Group effects are checked only if they are named: {some_of(left)}.")
        for at, (q, _) in enumerate(chosen):
            if q.dim and q.dim.size > MOST_LEVELS:
                chosen[at] = q, spaced(q.dim.size, MOST_LEVELS)
                notes.append(f"Of the {q.dim.size:,} levels of {q.name}, {MOST_LEVELS} are checked; name it for all.")
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        parts = {name: _total(reader, terms) for name, terms in _top_priors(binding).items()}
        logs = _total(reader, ((term_of(rows), rows.dim) for rows in program.observations))
        if wild := [name for name, own in (parts | {"the data": logs}).items() if not np.isfinite(own).all()]:
            cause = f"the log density of {some_of(wild)} is not finite in some draws, so it cannot be scaled"
            raise UsageError(cause, fix="fit again with another prior, and compare the results")
        priors = {name: _Scaling(own) for name, own in parts.items()}
        prior, likelihood = _Scaling(sum(parts.values(), np.zeros(reader.count))), _Scaling(logs)
        rows = [
            _judged(np.array(column), prior, likelihood, priors)
            for q, levels in chosen
            for _, values in reader.runs(q.expr, q.dim, levels)
            for column in values.T
        ]
    titles = [title for q, levels in chosen for title in names_at(q, levels)]
    columns = dict(
        zip(("prior", "likelihood", "shift", "finding", "most"), map(list, zip(*rows, strict=True)), strict=True)
    )
    if level := [name for name, own in priors.items() if not own.weights]:
        notes.append(
            f"Power scaling cannot see a flat prior or its bounds: {some_of(level)}. Refit with others to check."
        )
    found = Sensitivity(Grid({"name": titles, **columns}), ())
    verdict = f"Sensitive to the priors: {some_of(found.flagged) or 'none'}."
    return replace(found, notes=(verdict, *notes))


def _judged(
    values: Floats, prior: _Scaling, likelihood: _Scaling, priors: dict[str, _Scaling]
) -> tuple[float, float, float, str, str]:
    if not np.isfinite(values).all() or not np.ptp(values):
        return np.nan, np.nan, np.nan, "", ""
    to_prior, to_data = prior.of(values), likelihood.of(values)
    shift = float(np.mean((values - values.mean()) / values.std() * prior.log_density)) * math.log(2)
    if not prior.matters(values, to_prior):
        return to_prior, to_data, shift, "", ""
    finding = CONFLICT if likelihood.matters(values, to_data) else LEANS
    return to_prior, to_data, shift, finding, max(priors, key=lambda name: priors[name].of(values))


def _total(reader: Reader, terms: Iterable[Term]) -> Floats:
    return sum((run.sum(axis=1) for term, dim in terms for _, run in reader.runs(term, dim)), np.zeros(reader.count))


def _top_priors(binding: Binding) -> dict[str, list[Term]]:
    """The log density of each line whose prior is fixed, under the spec's name."""
    program, found = binding.model.program, dict[str, list[Term]]()
    modelled = {effect.name for effect in group_effects(binding)} | structured(binding)
    modelled |= times_a_scale(binding) & {unknown.name for unknown in program.unknowns if unknown.dim}
    reads = {quantity.name: quantity.expr.vars for quantity in binding.model.quantities}
    for line in dict.fromkeys(binding.scope.unknowns.values()):
        names = [target.name for target in line.targets]
        parts = frozenset[str]().union(*(reads[name] for name in names))
        own = [unknown for unknown in program.unknowns if unknown.name in parts]
        factors = [factor for factor in program.factors if factor.name == f"prior_{names[0]}"]
        if (
            own
            and modelled.isdisjoint(parts)
            and parts.issuperset(frozenset[str]().union(*(u.vars for u in own), *(f.vars for f in factors)))
        ):
            # LKJ's density is that of its last partial correlation in each; the others' laws hold a Jacobian too.
            own = [replace(unknown, law=own[-1].law) for unknown in own] if line.distribution.name == "LKJ" else own
            found[", ".join(names)] = [*((term_of(u), u.dim) for u in own), *((f.term, f.dim) for f in factors)]
    return found
