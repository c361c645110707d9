"""Cross-validate fits, refitting where that is needed."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial

from hdsl.analysis import loo
from hdsl.analysis.refits import FitFunction
from hdsl.analysis.standings import groups_of, require_same_rows, standings
from hdsl.api import engines
from hdsl.api.findings import Findings
from hdsl.api.runner import Jobs
from hdsl.binding import Binding
from hdsl.codegen import Backend, find_backend
from hdsl.codegen.protocol import Progress, no_progress
from hdsl.errors import HdslError
from hdsl.reporting.progress import progress_bar
from hdsl.results import Options, Posterior
from hdsl.results.indexes import index_at, joined


def fit_quietly(backend: str | Backend, binding: Binding, options: Options) -> Posterior:
    return engines.run(binding, find_backend(backend), options, no_progress)


def _refit(backend: str, binding: Binding, options: Options) -> Posterior:
    """On the fit's own backend. A saved fit may have moved to where that is not installed, and native always is."""
    try:
        find_backend(backend).engine()
    except HdslError:
        backend = "native"
    return fit_quietly(backend, binding, options)


def cross_validate(
    posteriors: Mapping[str, Posterior],
    leave_out: str | None,
    response: str | None,
    refits: int | None,
    workers: int | None,
    executor: Executor | None,
    progress: bool | Progress,
) -> Findings:
    bindings, scores = {name: posterior.binding for name, posterior in posteriors.items()}, {}
    require_same_rows(bindings, response)
    groups = groups_of(bindings, response, leave_out) if leave_out else None
    with progress_bar(progress) as report:
        for name, posterior in posteriors.items():
            report(f"scoring {name}", None)
            fit: FitFunction = partial(_refit, posterior.run.backend)
            jobs = Jobs(workers, executor, report, f"refitting {name}")
            if groups:
                score = loo.by_group(posterior, response, *groups, fit, jobs)
            else:
                score = loo.by_row(posterior, response, fit, jobs, loo.REFITS if refits is None else refits)
            scores[name] = replace(score, doubts=(*posterior.verdict.doubts, *score.doubts))
    found = standings(scores)
    ranked = [bindings[name] for name in found.grid.columns["model"]]
    index = None if groups else joined([index_at(b, loo.ScoredRows.of(b, response).places()) for b in ranked])
    return Findings(found.grid, replace(found.detail_grid, index=index), found.notes, found.doubts)
