"""From a kind of plot and the names given with it to a finished figure."""

from collections.abc import Callable, Mapping, Sequence

from hdsl.analysis.agreement import compare_runs
from hdsl.analysis.ask import ask
from hdsl.analysis.pooling import pooling
from hdsl.analysis.ppc import PredictiveCheck, Statistic, ppc
from hdsl.analysis.rank import rank
from hdsl.analysis.reliability import reliability, yes_or_no
from hdsl.analysis.responses import chosen_responses
from hdsl.analysis.studies import studies
from hdsl.errors import SpecError, UsageError, closest, some_of
from hdsl.ir import Quantity
from hdsl.reporting.canvas import ORANGE, Picture, finished
from hdsl.reporting.plots import chains, curves, densities, estimates, levels, observations, residuals, series
from hdsl.reporting.plots.effects import effect_figure
from hdsl.results import Grid, Posterior
from hdsl.results.options import ANSWERS
from hdsl.results.summary import DEFAULT_INTERVAL, check_interval
from hdsl.syntax import parse_question
from hdsl.syntax.unparse import spelled

type Names = Sequence[str]


def effects(posterior: Posterior) -> list[Quantity]:
    """The reported quantities that have a value for each level of a grouping or for each row, unknowns first."""
    levels = posterior.binding.levels
    found = [q for q in posterior.binding.model.reported if q.dim and (levels.keys(q.dim) or q.dim.is_rows)]
    found = [quantity for quantity in found if not quantity.levels]
    return sorted(found, key=lambda quantity: levels.is_columns(quantity.dim))  # coefficients are not groups


def predictive_check(posterior: Posterior, statistics: Sequence[Statistic], interval: float) -> PredictiveCheck:
    return ppc(posterior.draws, posterior.run.options.rng(ANSWERS), statistics, interval=interval)


def _effect(posterior: Posterior, names: Names, written: Callable[[str], str] = spelled) -> str:
    if len(names) > 1:
        raise UsageError("this plot shows one effect", fix=f"name one, such as {names[0]}")
    if not names and not effects(posterior):
        raise UsageError("this model has no group effect to show", fix="plot the density of its unknowns instead")
    return names[0] if names else written(effects(posterior)[0].name)


def _data(posterior: Posterior, names: Names, interval: float) -> Picture:
    responses = {response.name: response for response in posterior.binding.model.responses}
    chosen = [responses[name] for name in names if name in responses] or list(responses.values())[:1]
    groupings = [name for name in names if name not in responses]
    if len(chosen) > 1 or len(groupings) > 1:
        raise UsageError("this plot shows one observed column by one grouping", fix="name at most one of each")
    return observations.data_figure(posterior.binding, chosen[0], next(iter(groupings), None))


def _intervals(posterior: Posterior, names: Names, interval: float) -> Picture:
    node = parse_question(name := _effect(posterior, names))
    _, dim = posterior.binding.expression(node)
    if dim is None or "median" not in (answer := ask(posterior.draws, name, interval)).columns:
        raise SpecError("this plot needs an estimate with levels", node.span, "name a group effect, or plot a density")
    figure = levels.intervals_figure(name, dim.name, Grid({"level": dim.labels, **answer.columns}), interval)
    figure.doubts = answer.doubts
    return figure


def _group_effect(posterior: Posterior, names: Names, written: Callable[[str], str] = spelled) -> str:
    """Terms have units of their own, so their coefficients are compared only when they are named."""
    name = _effect(posterior, names, written)
    if not names and posterior.binding.levels.is_columns(effects(posterior)[0].dim):
        raise UsageError("this model has no group effect to show", fix="plot its coefficients instead")
    return name


def _shrinkage(posterior: Posterior, names: Names, interval: float) -> Picture:
    return levels.shrinkage_figure(pooling(posterior.draws, _group_effect(posterior, names, str), interval))


def _density(posterior: Posterior, names: Names, interval: float) -> Picture:
    chosen = series.named_series(posterior.draws, names) or series.single_values(posterior.draws)[: series.MOST]
    return densities.density_figure(posterior, chosen or series.representative(posterior.draws), interval)


def _pairs(posterior: Posterior, names: Names, interval: float) -> Picture:
    chosen = series.named_series(posterior.draws, names) if names else hyperparameters(posterior)[:2]
    if len(chosen) != 2:
        raise UsageError(f"this plot needs two single values, not {len(chosen)}", fix="name two, as in: mu eta")
    return chains.pairs_figure(posterior, *chosen)


def hyperparameters(posterior: Posterior) -> list[series.Series]:
    """The single values, led by those that shape a group effect's prior."""
    shaping = {name for unknown in posterior.binding.model.program.unknowns if unknown.dim for name in unknown.vars}
    return sorted(
        series.single_values(posterior.draws), key=lambda one: (shaping.isdisjoint(one.expr.vars), bool(one.dim))
    )


def _ranks(posterior: Posterior, names: Names, interval: float) -> Picture:
    return levels.ranks_figure(rank(posterior.draws, _group_effect(posterior, names), interval))


def _trace(posterior: Posterior, names: Names, interval: float) -> Picture:
    draws = posterior.draws
    return chains.trace_figure(posterior, series.named_series(draws, names) or series.representative(draws))


def _ppc(posterior: Posterior, names: Names, interval: float) -> Picture:
    return observations.ppc_figure(predictive_check(posterior, names, interval))


def effect_plot(posterior: Posterior, names: Names, by: str | None, interval: float) -> Picture:
    if not 1 <= len(names) <= 2:
        fix = "name a column, as in: effect dose; a second name picks one of several responses"
        raise UsageError("this plot shows the response against one column", fix=fix)
    rng, response = posterior.run.options.rng(ANSWERS), names[1] if names[1:] else None
    return stamped(effect_figure(posterior.draws, names[0], by, response, rng, check_interval(interval)), posterior)


def _curve(posterior: Posterior, names: Names, interval: float) -> Picture:
    binding, draws = posterior.binding, posterior.draws
    known = [name for name in binding.structures if curves.has_curve(binding, name)]
    if len(names) > 1 or not (name := next(iter(names or known), None)) or name not in known:
        fix = f"name one of {some_of(known)}" if known else "plot an effect's intervals instead"
        raise UsageError("this plot shows one effect along one axis, or one surface along two", fix=fix)
    return curves.curve_figure(binding.structures[name][0], draws.spread(draws.quantity(name), interval), interval)


def _coefficients(posterior: Posterior, names: Names, interval: float) -> Picture:
    return estimates.coefficients_figure(posterior.draws, names, interval)


def _forest(posterior: Posterior, names: Names, interval: float) -> Picture:
    if len(names) > 1:
        raise UsageError("this plot shows one response or one effect", fix=f"name one, such as {names[0]}")
    found = studies(posterior.draws, posterior.run.options.rng(ANSWERS), next(iter(names), None), interval)
    return estimates.forest_figure(found, interval)


def _residuals(posterior: Posterior, names: Names, interval: float) -> Picture:
    observed = [line.name for line in posterior.binding.model.responses if line.parts]
    named = [name for name in names[:1] if name in observed]
    (line,) = chosen_responses(posterior.binding, (named or observed)[0])
    return residuals.residuals_figure(posterior.draws, line, names[len(named) :], posterior.run.options.rng(ANSWERS))


def _calibration(posterior: Posterior, names: Names, interval: float) -> Picture:
    if len(names) > 1:
        raise UsageError("this plot shows one response", fix=f"name one, such as {names[0]}")
    line = yes_or_no(posterior.binding, next(iter(names), None))
    found = reliability(posterior.draws, line, posterior.run.options.rng(ANSWERS), interval)
    return residuals.calibration_figure(line.name, found, interval)


_KINDS = {
    function.__name__.lstrip("_"): function
    for function in (
        _data,
        _intervals,
        _shrinkage,
        _density,
        _pairs,
        _ranks,
        _trace,
        _ppc,
        _curve,
        _coefficients,
        _forest,
        _residuals,
        _calibration,
    )
}


def plot(posterior: Posterior, kind: str, names: Names = (), interval: float = DEFAULT_INTERVAL) -> Picture:
    if kind not in _KINDS:
        guess = closest(kind, known := [*_KINDS, "effect", "compare"])
        fix = f"did you mean {guess}?" if guess else f"the kinds are {', '.join(known)}"
        raise UsageError(f"there is no plot called '{kind}'", fix=fix)
    figure = _KINDS[kind](posterior, names, check_interval(interval))
    return finished(figure) if kind == "data" else stamped(figure, posterior)


def stamped(figure: Picture, posterior: Posterior) -> Picture:
    """A figure travels without its fit's verdict, so a doubtful one says so itself."""
    if figure.doubts or not posterior.verdict.trusted:
        reason = "rounding decides some of this" if posterior.verdict.trusted else "see this fit's verdict"
        title = f"NOT TO BE TRUSTED: {reason}\n{figure.get_suptitle()}"
        figure.suptitle(title, x=0.01, ha="left", size=11, weight="bold", color=ORANGE)
        figure.trusted = False
    return finished(figure)


def compare_plot(posterior: Posterior, names: Names, run: Callable[[], Mapping[str, Posterior | str]]) -> Picture:
    """`run` fits the same binding on several backends. The names are checked first, since that may take minutes."""
    chosen = series.named_series(posterior.draws, names) or series.representative(posterior.draws)
    outcomes = dict(run())
    if not any(isinstance(outcome, Posterior) for outcome in outcomes.values()):
        outcomes["this fit"] = posterior
    runs = {
        name: {value.label: value.values(outcome.draws) for value in chosen}
        for name, outcome in outcomes.items()
        if isinstance(outcome, Posterior)
    }
    return finished(densities.compare_figure(runs, chosen, compare_runs(outcomes)))
