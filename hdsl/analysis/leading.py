"""What a study is about, as far as its model shows: the predictors that have effects, or else its groups."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from hdsl.analysis.averages import Request, averages
from hdsl.analysis.expectation import unread_by_mean
from hdsl.analysis.standardise import is_share, pooled_groupings
from hdsl.binding import Predictor, names_read, predictors_of
from hdsl.distributions.discrete import BERNOULLI
from hdsl.errors import HdslError
from hdsl.ir import Response
from hdsl.results import ModelDraws
from hdsl.semantics import Stochastic
from hdsl.semantics.expressions import DATE_PARTS
from hdsl.semantics.formulas import calls
from hdsl.syntax import tree

FEW_LEVELS, MANY_LEVELS = 4, 12  # of an effect with no reference level: beside nothing else, and beside predictors
MOST_SERIES = 6


@dataclass(frozen=True)
class Roles:
    """The columns that a response's mean reads, in the order written, but for the groups."""

    predictors: list[Predictor]
    exposures: list[str]  # to which a count is proportional


def roles_of(draws: ModelDraws, response: Response) -> Roles:
    binding, scope = draws.binding, draws.binding.scope
    line = scope.observed[response.name]
    known = predictors_of(binding, *_read_by_mean(line, response))
    own, pooled = names_read(scope, tree.Name(line.target.span, response.name)), pooled_groupings(binding)
    derived = [name for name, column in known.items() if not scope.is_column(name) and _replaces_its_sources(column)]
    within = {part for name in derived for part in names_read(scope, known[name].key)[1:]}
    columns = [
        column
        for name, column in known.items()
        if (scope.is_column(name) or name in derived) and name not in {*own, *pooled, *within}
    ]
    coded = set(names_read(scope, *(part for formula in scope.spec.formulas.values() for part in formula.variables)))
    exposures = [own.name for own in columns if own.name not in coded and _is_exposure(draws, response, own)]
    columns = [column for column in columns if column.name not in exposures]
    direct = scope.reads(line.inputs)
    # A series is most often there to be adjusted for, and curves by group show the groups too. The groups' own
    # predictors come late.
    columns.sort(key=lambda c: (_is_series(c), not any(line.across for line in _along(c)), c.name not in direct))
    most = MANY_LEVELS if len(columns) > 1 else FEW_LEVELS
    return Roles([column for column in columns if not _is_grouping(column, most)], exposures)


def _read_by_mean(line: Stochastic, response: Response) -> list[tree.Node]:
    unread = {"n"} if is_share(response) else set()
    with suppress(HdslError):  # which each effect then reports
        unread |= unread_by_mean(line, response)
    options = (node for key, node in line.distribution.options.items() if node in line.inputs.children)
    return [*(node for key, node in line.distribution.args.items() if key not in unread), *options]


def _replaces_its_sources(derived: Predictor) -> bool:
    """A derived factor is what the model compares, and a date has a slope only as a number."""
    binding = derived.binding
    is_of_date = any(calls(part, *DATE_PARTS) for part in binding.scope.reach(derived.key))
    return bool(derived.indexed or binding.factor_levels(derived.name) or is_of_date)


def _along(column: Predictor) -> list[Stochastic]:
    files = column.binding.spec.files
    return [line for line in column.indexed if column.key in line.along and line.target.name not in files]


def is_axis(column: Predictor) -> bool:
    """Whether a curve, a series or a surface runs along it, so that its levels are places."""
    return bool(_along(column))


def _is_series(column: Predictor) -> bool:
    return any((own := line.distribution.structure) and own.steps for line in _along(column))


def _is_grouping(column: Predictor, most: int) -> bool:
    """Nor is one axis of a surface a predictor, or the time of series that each group has to itself."""
    if lines := _along(column):
        structures = column.binding.structures
        return any(len(line.along) > 1 for line in lines) or (
            _is_series(column) and all(structures[line.target.name][0].count > MOST_SERIES for line in lines)
        )
    has_reference = any("ref" in line.distribution.options for line in column.indexed)
    return bool(column.indexed) and column.is_factor and not has_reference and len(column.labels) > most


def _is_exposure(draws: ModelDraws, response: Response, column: Predictor) -> bool:
    family = response.law.family
    if column.is_factor or not family.discrete or family is BERNOULLI or family.whole_vectors or response.levels:
        return False
    assert column.numbers is not None
    if (least := np.nanmin(column.numbers)) == (greatest := np.nanmax(column.numbers)):
        return True
    values = [(3 * least + greatest) / 4, (least + greatest) / 2, greatest]
    request = Request(at={column.name: values}, response=response.name, most_draws=4, most_rows=20)
    with suppress(HdslError), np.errstate(all="ignore"):
        means = averages(draws, request, np.random.default_rng(0)).draws()[1]
        # The column may be the exposure itself, or its log.
        rates = (means / values, np.log(means) - values)
        return any(np.allclose(rate, rate[:, :1], rtol=1e-9, atol=0) for rate in rates)
    return False


def partner_of(column: Predictor, others: list[Predictor]) -> Predictor | None:
    """The first predictor with few levels whose levels the model lets this one's effect differ between."""
    scope = column.binding.scope
    products = [term for formula in scope.spec.formulas.values() for term in formula.terms]
    products += [part.operands for part in column.parts if isinstance(part, tree.Operation) and part.operator == "mul"]
    products += [line.target.keys for line in column.indexed]
    crossed = {
        name
        for factors in products
        for sides in combinations([names_read(scope, factor) for factor in factors], 2)
        for own, other in (sides, sides[::-1])
        if column.name in own and column.name not in other
        for name in other
    }
    few = (other for other in others if other.has_levels and len(other.labels) <= MOST_SERIES)
    return next((other for other in few if other.name in crossed), None)
