"""The questions that a fit answers. Their modules load when asked, so that a plain run does not wait for them."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from hdsl.codegen.protocol import Progress
from hdsl.errors import UsageError
from hdsl.expr import Dim
from hdsl.results import Grid, Options, Posterior, labelled
from hdsl.results.options import ANSWERS
from hdsl.results.summary import DEFAULT_INTERVAL
from hdsl.simulation.reader import MOST_VALUES
from hdsl.tables import TableSource

if TYPE_CHECKING:
    import xarray as xr

    from hdsl.analysis.ppc import Statistic
    from hdsl.api.findings import Findings


def answer_rng(options: Options, seed: int | None = None) -> np.random.Generator:
    """For what an answer draws. By default it follows from the fit's seed, so a question always gets one answer."""
    return (options if seed is None else Options(seed=seed)).rng(ANSWERS)


def frame_of(grid: Grid, **attrs: Any) -> Any:
    frame = grid.to_pandas()
    frame.attrs.update(attrs)
    return frame


@dataclass(frozen=True, repr=False)
class Questions:
    """Each frame's `attrs` say whether it and the fit behind it are `trusted`, and hold any `notes`."""

    posterior: Posterior

    def _frame(self, grid: Grid, notes: Sequence[str] = (), doubts: Sequence[str] = ()) -> Any:
        return frame_of(grid, trusted=self.posterior.verdict.trusted and not doubts, notes=(*notes, *doubts))

    def ask(self, *questions: str, interval: float = DEFAULT_INTERVAL) -> Any:
        """A row for each answer: `probability` and `mcse` for `P(condition)`, and a summary for anything else."""
        from hdsl.analysis.ask import ask, side_by_side

        if not questions or not all(isinstance(question, str) for question in questions):
            raise UsageError("each question is an argument of its own, as text", fix="write fit.ask('P(mu > 0)')")
        answers = [ask(self.posterior.draws, text, interval) for text in questions]
        return self._frame(side_by_side(answers), doubts=[doubt for answer in answers for doubt in answer.doubts])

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

        request = Request(rows, ahead, response, new_levels, expected, reading)
        found = predict(self.posterior.draws, request, answer_rng(self.posterior.run.options, seed))
        if not draws:
            return self._frame(found.summary(interval))
        dim, values = Dim("prediction", len(found.rows)), found.draws().reshape(*self.posterior.draws.shape, -1)
        predicted = labelled.dataset([("predicted", dim, values)])["predicted"]
        return predicted if found.rows.index is None else labelled.indexed(predicted, found.rows.index)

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
        from hdsl.analysis.prior import prior_draws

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
