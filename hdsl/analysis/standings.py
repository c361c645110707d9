"""Models set in order by cross-validation, once it is clear that they were fitted to the same rows."""

from collections.abc import Mapping

import numpy as np

from hdsl.analysis.loo import Score, ScoredRows
from hdsl.analysis.refits import Outcome
from hdsl.analysis.responses import scored, values_or_limits
from hdsl.arrays import Floats, Ints
from hdsl.binding import Binding
from hdsl.errors import DataError, HdslError, UsageError
from hdsl.results import Grid


def require_same_rows(bindings: Mapping[str, Binding], response: str | None) -> None:
    (first, reference), *others = ((name, ScoredRows.of(binding, response)) for name, binding in bindings.items())
    for name, terms in others:
        if not reference.same_data(terms):
            one, other = (f"{t.size:,} values of {', '.join(r.name for r in t.responses)}" for t in (reference, terms))
            cause = f"{first} ({one}) and {name} ({other}) are not fits of the same rows, so they cannot be compared"
            raise UsageError(
                cause,
                fix="fit both to the same rows in one order, weighted and censored alike; --response picks a column",
            )
        for a, b in zip(reference.responses, terms.responses, strict=True):
            if a.law.family.discrete != b.law.family.discrete:
                cause = f"one of {first} and {name} gives {a.name} a probability and the other a density"
                raise UsageError(cause, fix="compare counts with counts, and measurements with measurements")
            has_zeros = (values_or_limits(a)[scored(a)] == 0).any()
            if has_zeros and a.law.is_hurdle != b.law.is_hurdle and not a.law.family.discrete:
                cause = f"one of {first} and {name} gives a {a.name} of 0 a probability and the other a density"
                raise UsageError(cause, fix="compare a hurdle with another hurdle")


def groups_of(bindings: Mapping[str, Binding], response: str | None, grouping: str) -> tuple[Ints, tuple[str, ...]]:
    """Each term's group and the groups' labels, from the first model that kept that column."""
    errors = []
    for binding in bindings.values():
        try:
            keys, lines = (binding.grouping(grouping),), ScoredRows.of(binding, response).responses
            groups = np.concatenate([binding.levels.of(keys, line.dim).values[scored(line)] for line in lines])
        except HdslError as error:
            errors.append(error)
            continue
        if (groups < 0).any():
            raise DataError(
                f"some rows have no {grouping}", fix=f"add 'where not missing({grouping})' to the data line"
            )
        if len(np.unique(groups)) < 2:
            raise UsageError(f"{grouping} has only one level, so none can be left out", fix="choose another grouping")
        return groups, binding.levels.dim(keys).labels
    raise errors[0]


def _standard_error(pointwise: Floats, counts: Floats) -> float:
    size = counts.sum()
    squares = counts @ (pointwise - counts @ pointwise / size) ** 2
    return float(np.sqrt(squares * size / (size - 1))) if size > 1 else np.nan


def standings(scores: Mapping[str, Score]) -> Outcome:
    """The table is best first; the details have each model's score for each held-out row or group."""
    names = sorted(scores, key=lambda name: -np.nan_to_num(scores[name].total, nan=-np.inf))
    ordered = [scores[name] for name in names]
    counts = ordered[0].counts
    with np.errstate(invalid="ignore"):
        gaps = [score.elpd - ordered[0].elpd for score in ordered]
        columns = {
            "elpd": [score.total for score in ordered],
            "se": [_standard_error(score.elpd, counts) for score in ordered],
            "p_loo": [score.fitted - score.total for score in ordered],
            "elpd_diff": [counts @ gap for gap in gaps],
            "se_diff": [_standard_error(gap, counts) for gap in gaps],
            "worst_k": [np.nan if score.pareto_k is None else score.pareto_k.max() for score in ordered],
            "refits": [int(score.refitted.sum()) for score in ordered],
        }
    if ordered[0].pareto_k is None:  # whole groups were left out
        del columns["p_loo"], columns["worst_k"]
    pointwise = [
        Grid(
            {
                "model": [name] * len(score.elpd),
                "held_out": score.labels,
                "elpd": score.elpd,
                **({"weight": counts} if (counts != 1).any() else {}),
                "pareto_k": np.full(len(score.elpd), np.nan) if score.pareto_k is None else score.pareto_k,
                "refitted": score.refitted,
            },
            keyed=False,
        )
        for name, score in zip(names, ordered, strict=True)
    ]
    notes = [f"{name}: {note}" for name in names for note in scores[name].notes]
    rivals = zip(names[1:], gaps[1:], strict=True)
    if close := [name for name, gap in rivals if -counts @ gap < max(4, 2 * _standard_error(gap, counts))]:
        notes.append(f"{names[0]} is not clearly better than {', '.join(close)}")
    doubts = tuple(f"{name}: {doubt}" for name in names for doubt in scores[name].doubts)
    table = Grid({"model": names, **{key: np.array(cells) for key, cells in columns.items()}})
    return Outcome(table, Grid.stacked(pointwise), tuple(notes), doubts)
