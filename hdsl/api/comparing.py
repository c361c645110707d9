"""Set several fits in order."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from pathlib import Path

from hdsl.api.findings import Findings
from hdsl.api.fit import Fit
from hdsl.codegen.protocol import Progress
from hdsl.errors import UsageError


def distinct_names(paths: Sequence[str]) -> list[str]:
    """The shortest usual way to tell them apart: by file, by path, or by number."""
    for names in ([Path(path).stem for path in paths], list(paths)):
        if len(set(names)) == len(paths):
            return names
    return [f"{Path(path).stem} {number}" for number, path in enumerate(paths, 1)]


def loo(
    fits: Mapping[str, Fit] | Sequence[Fit],
    *,
    leave_out: str | None = None,
    response: str | None = None,
    refits: int | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: bool | Progress = False,
) -> Findings:
    """Fits of the same rows, best first, by PSIS-LOO or by leaving out each level of the grouping `leave_out`.

    Up to `refits` rows (30) whose Pareto k is too high are refitted, on `workers` processes or on an `executor`.
    """
    from hdsl.api.refitting import cross_validate

    listed = list(fits.values() if isinstance(fits, Mapping) else [fits] if isinstance(fits, Fit) else fits)
    if not listed or not all(isinstance(fit, Fit) for fit in listed):
        raise UsageError("loo needs a list or a dict of fits", fix="write hdsl.loo([first.fit(), second.fit()])")
    sources = [fit.posterior.binding.spec.source.name for fit in listed]
    names = map(str, fits) if isinstance(fits, Mapping) else distinct_names(sources)
    posteriors = {name: fit.posterior for name, fit in zip(names, listed, strict=True)}
    return cross_validate(posteriors, leave_out, response, refits, workers, executor, progress)
