"""A fitted model, and the questions that it answers. Their modules load when asked, so a plain run does not wait."""

import os
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np

from hdsl.analysis.refits import Recipe
from hdsl.api.findings import Findings
from hdsl.api.outputs import protect_sources
from hdsl.codegen import Backend
from hdsl.codegen.protocol import Progress
from hdsl.errors import UsageError, printable
from hdsl.expr import Dim
from hdsl.reporting.formats import by_name, summary_text
from hdsl.results import Grid, ModelDraws, Options, Posterior, Verdict, labelled, recipes, storage
from hdsl.results.indexes import index_at
from hdsl.results.options import ANSWERS
from hdsl.results.summary import DEFAULT_INTERVAL, draws_frame, summarise
from hdsl.simulation import Draws, Values
from hdsl.simulation.reader import MOST_VALUES
from hdsl.tables import TableSource

if TYPE_CHECKING:
    import xarray as xr

    from hdsl.analysis.ppc import Statistic
    from hdsl.api.averaging import Averaging, Rows
    from hdsl.api.model import Model
    from hdsl.reporting.canvas import Picture


def answer_rng(options: Options, seed: int | None = None) -> np.random.Generator:
    """For what an answer draws. By default it follows from the fit's seed, so a question always gets one answer."""
    return (options if seed is None else Options(seed=seed)).rng(ANSWERS)


def _listed(names: str | Sequence[str] | None) -> Sequence[str] | None:
    return [names] if isinstance(names, str) else names


def frame_of(grid: Grid, **attrs: Any) -> Any:
    frame = grid.to_pandas()
    frame.attrs.update(attrs)
    return frame


@dataclass(frozen=True, repr=False)
class Fit:
    """The `attrs` of an answer's frame say whether it and the fit behind it are `trusted`, and hold any `notes`."""

    posterior: Posterior

    @property
    def model(self) -> Model:
        """The model, with the fitted tables and constants as its own, so that it needs no files."""
        from hdsl.api.model import Model

        binding = self.posterior.binding
        return Model(binding.spec, fitted=(binding.tables, binding.constants))

    @property
    def converged(self) -> bool:
        """Whether the fit can be trusted. `verdict` says why not."""
        return self.posterior.verdict.trusted

    @property
    def verdict(self) -> Verdict:
        return self.posterior.verdict

    @property
    def backend(self) -> str:
        return self.posterior.run.backend

    @property
    def engine(self) -> str:
        return self.posterior.run.engine

    @property
    def seed(self) -> int:
        return self.posterior.run.options.seed

    @property
    def readback(self) -> tuple[str, ...]:
        return self.posterior.readback

    def __getitem__(self, name: str) -> xr.DataArray:
        """The draws of an unknown or a derived value, labelled by chain, draw and level.

        Over the rows of a pandas frame, they also have that frame's `index` as a coordinate.
        """
        quantity = self.posterior.draws.quantity(name)
        (values,) = labelled.dataset([(name, quantity.dim, self.posterior.draws.of(quantity))]).values()
        values.attrs |= labelled.codes_in_words(quantity)
        index = index_at(self.posterior.binding, [(quantity.dim, slice(None))])
        if index is None or "index" in (name, *values.dims):
            return values
        return values.assign_coords(index=(values.dims[-1], index.to_flat_index().to_numpy()))

    def summary(self, names: str | Sequence[str] | None = None, *, interval: float = DEFAULT_INTERVAL) -> Any:
        """A pandas frame with a row for each value. A mean or sd that may not exist is NaN.

        A name may be an element's, or a pattern such as `b*`. A label has a row for each level, with its `probability`.
        """
        return summarise(self.posterior.draws, interval, _listed(names)).to_pandas()

    def draws(self, names: str | Sequence[str] | None = None) -> Any:
        """A pandas frame with a row for each chain and draw, and a column for each row of the summary."""
        frame = draws_frame(self.posterior.draws, _listed(names))
        frame.attrs["trusted"] = self.converged
        return frame

    def save(self, path: str | os.PathLike[str]) -> None:
        protect_sources(self.posterior.binding, [path])
        storage.save(self.posterior, path)

    def _frame(self, grid: Grid, notes: Sequence[str] = (), doubts: Sequence[str] = ()) -> Any:
        return frame_of(grid, trusted=self.posterior.verdict.trusted and not doubts, notes=(*notes, *doubts))

    def ask(self, *questions: str, interval: float = DEFAULT_INTERVAL) -> Any:
        """A row for each answer: `probability` and `mcse` for `P(condition)`, and a summary for anything else."""
        from hdsl.analysis.ask import ask
        from hdsl.results.grid import side_by_side

        if not questions or not all(isinstance(question, str) for question in questions):
            raise UsageError("each question is an argument of its own, as text", fix="write fit.ask('P(mu > 0)')")
        answers = [ask(self.posterior.draws, text, interval) for text in questions]
        notes = list(dict.fromkeys(note for answer in answers for note in answer.notes))
        return self._frame(side_by_side(answers), notes, [doubt for answer in answers for doubt in answer.doubts])

    def rank(
        self,
        name: str,
        *,
        show: Literal["table", "distribution", "pairwise"] = "table",
        interval: float = DEFAULT_INTERVAL,
    ) -> Any:
        """A league table, where rank 1 is the smallest; each level's chance of each rank; or P(row > column)."""
        from hdsl.analysis.rank import rank

        found = rank(self.posterior.draws, name, interval)
        return self._frame(found.grid(show), found.notes, found.doubts)

    def pooling(self, name: str, *, interval: float = DEFAULT_INTERVAL) -> Any:
        """Each level's size, its separate, pooled and partially pooled estimates, and its shrinkage."""
        from hdsl.analysis.pooling import pooling

        found = pooling(self.posterior.draws, name, interval)
        return self._frame(found.table, found.notes)

    def variance_shares(self, *, interval: float = DEFAULT_INTERVAL) -> Any:
        """The share of a Normal response's variance at each level of the model."""
        from hdsl.analysis.variance import variance_shares

        if (shares := variance_shares(self.posterior.draws, interval)) is None:
            cause = "shares of variance need a Normal response whose mean is linear in Normal group effects"
            raise UsageError(cause, fix="ask for the ratio that you mean, as in fit.ask('tau^2 / (tau^2 + 3.29)')")
        return self._frame(shares)

    def predict(
        self,
        rows: TableSource | None = None,
        *,
        ahead: int | None = None,
        response: str | None = None,
        new_levels: bool = False,
        expected: bool = False,
        draws: bool = False,
        interval: float = DEFAULT_INTERVAL,
        seed: int | None = None,
        **reading: str | None,
    ) -> Any:
        """Predictions for `rows`, for the steps `ahead`, or with neither for the missing responses.

        They are of a new observation, or with `expected` of its mean. The result is a frame of summaries, or with
        `draws` a labelled array. `reading` takes `encoding`, `decimal`, `sheet` and `totals`. Rows from a pandas
        frame keep its index.
        """
        from hdsl.analysis.predict import Request, predict

        request = Request(rows, ahead, response, new_levels, expected, reading, draws)
        found = predict(self.posterior.draws, request, answer_rng(self.posterior.run.options, seed))
        if not draws:
            return self._frame(found.summary(interval), found.notes)
        dim, values = Dim("prediction", len(found.rows)), found.draws().reshape(*self.posterior.draws.shape, -1)
        predicted = labelled.dataset([("predicted", dim, values)])["predicted"]
        predicted.attrs |= {"notes": found.notes} if found.notes else {}
        return predicted if found.rows.index is None else labelled.indexed(predicted, found.rows.index)

    def average(self, **options: Unpack[Averaging]) -> Any:
        """The expected response, averaged over the fitted rows, or over the rows of `over` with their `weights`.

        `at` sets columns in every row, each to a value or to several. `by` gives a result for each level, and
        `population` integrates over fresh group effects. With `draws`, the result is a labelled array.
        """
        return self._averaged({}, options)

    def effect(
        self, column: str, *, from_: Any = None, to: Any = None, ratio: bool = False, **options: Unpack[Averaging]
    ) -> Any:
        """How `average` changes with a column: for a factor, each level against the reference; for a number, its slope.

        `from_` and `to` name two values instead, and `ratio` divides their averages.
        """
        return self._averaged({"column": column, "start": from_, "end": to, "ratio": ratio}, options)

    def _averaged(self, change: dict[str, Any], options: Averaging) -> Any:
        from hdsl.analysis.averages import averages
        from hdsl.api.averaging import as_array, request_of

        rng = answer_rng(self.posterior.run.options, options.get("seed"))
        found = averages(self.posterior.draws, request_of(change, options), rng)
        if options.get("draws"):
            return as_array(found, self.posterior)
        return self._frame(found.summary(options.get("interval", DEFAULT_INTERVAL)), found.notes)

    def fitted(
        self, *, response: str | None = None, interval: float = DEFAULT_INTERVAL, seed: int | None = None
    ) -> Any:
        """Each row's fitted value, residual and quantile residual. `attrs["r2"]` has the Bayesian R² by name."""
        from hdsl.analysis.fitted import fitted

        found = fitted(self.posterior.draws, answer_rng(self.posterior.run.options, seed), response, interval)
        frame = self._frame(found.table, found.notes)
        frame.attrs["r2"] = by_name(found.r2)
        return frame

    def sensitivity(self, names: str | Sequence[str] | None = None) -> Any:
        """How far each result moves as the priors, or the data, are given more or less weight."""
        from hdsl.analysis.sensitivity import sensitivity

        found = sensitivity(self.posterior.draws, _listed(names))
        return self._frame(found.table, found.notes)

    def ppc(
        self,
        *statistics: Statistic,
        by: str | None = None,
        response: str | None = None,
        prior: bool = False,
        interval: float = DEFAULT_INTERVAL,
        seed: int | None = None,
    ) -> Any:
        """Statistics of the data beside those of replicates. Each is an expression, or a function of an array."""
        from hdsl.analysis.ppc import REPLICATES, ppc
        from hdsl.analysis.projection import prior_draws

        rng = answer_rng(self.posterior.run.options, seed)
        source = prior_draws(self.posterior.binding, REPLICATES, rng) if prior else self.posterior.draws
        found = ppc(source, rng, statistics, by=by, response=response, interval=interval)
        return self._frame(found.table, found.notes)

    def loo(
        self,
        *,
        leave_out: str | None = None,
        response: str | None = None,
        refits: int | None = None,
        workers: int | None = None,
        executor: Executor | None = None,
        progress: bool | Progress = False,
    ) -> Findings:
        """This fit's cross-validated score. `hdsl.loo` compares several."""
        from hdsl.api.refitting import cross_validate

        named = {self.posterior.binding.spec.source.name: self.posterior}
        return cross_validate(named, leave_out, response, refits, workers, executor, progress)

    def to_arviz(self, *, log_likelihood: bool = False, predictive: bool = False, prior: bool = False) -> xr.DataTree:
        """The draws as ArviZ reads them. The options add the groups that its LOO and predictive checks need."""
        import xarray as xr

        from hdsl.analysis.export import further_groups

        draws = self.posterior.draws
        most = MOST_VALUES // (draws.shape[0] * draws.shape[1])
        fitting = [q for q in draws.binding.model.reported if not (q.dim and q.dim.size > most and draws.is_large(q))]
        groups = labelled.groups(self.posterior, fitting)
        if log_likelihood or predictive or prior:
            rng = answer_rng(self.posterior.run.options)
            found = further_groups(
                self.posterior.draws, rng, log_likelihood=log_likelihood, predictive=predictive, prior=prior
            )
            groups |= {name: labelled.dataset(items) for name, items in found.items()}
        return xr.DataTree.from_dict(groups)

    def plot(
        self,
        kind: str,
        *names: str,
        by: str | None = None,
        interval: float = DEFAULT_INTERVAL,
        backends: Sequence[str | Backend] | None = None,
        progress: bool | Progress = False,
    ) -> Picture:
        """A Matplotlib figure of one of the kinds that `hdsl plot --help` lists.

        `names` say what to show, and each kind has a default. Only compare samples, on `backends` or on all.
        """
        from hdsl.api import pictures

        return pictures.plot(self.posterior, kind, names, by, interval, backends, progress)

    def report(
        self,
        out: str | os.PathLike[str] | None = None,
        *,
        effect: str | None = None,
        interval: float = DEFAULT_INTERVAL,
        **rows: Unpack[Rows],
    ) -> str | None:
        """One self-contained HTML page: written to `out`, or else returned.

        It leads with the `effect` of a column, by default the first predictor; or, given `over`, `weights` or `by`,
        with that `average`.
        """
        from hdsl.api import pictures

        html = pictures.report(self.posterior, out, interval, effect, rows)
        return html if out is None else None

    def __reduce__(self) -> tuple[Any, ...]:
        """Expressions are compared by identity, so a copy makes them again."""
        draws = self.posterior.draws
        rest = {name: value for name, value in vars(self.posterior).items() if name != "draws"}
        redrawn = recipes.describe(draws.redraws, np.asarray)
        return _unpacked, (Recipe.of(draws.binding), draws.values, draws.shape, redrawn, rest)

    def _repr_html_(self) -> str:
        from hdsl.reporting.pages.notebook import fit_html

        return fit_html(self.posterior)

    def __repr__(self) -> str:
        table = summary_text(summarise(self.posterior.draws), DEFAULT_INTERVAL)
        return "\n".join([*map(printable, self.readback), "", table, "", str(self.verdict)])


def _unpacked(recipe: Recipe, values: Values, shape: tuple[int, int], redrawn: Any, rest: dict[str, Any]) -> Fit:
    draws = Draws(values, shape, recipes.restore(redrawn, np.asarray, values, shape))
    return Fit(Posterior(ModelDraws(recipe.bind(), draws), **rest))


def load_fit(path: str | os.PathLike[str]) -> Fit:
    return Fit(storage.load(path))
