"""Figures and pages. `Model` and `Fit` import this late, since it brings in Matplotlib."""

import os
from collections.abc import Sequence
from pathlib import Path

from hdsl.api import engines
from hdsl.api.averaging import Rows, request_of
from hdsl.api.outputs import protect_sources
from hdsl.binding import Binding
from hdsl.codegen import Backend, backend_names, find_backend
from hdsl.codegen.protocol import Export, Progress
from hdsl.errors import EngineError, UnsupportedError, UsageError
from hdsl.files import check_folder, check_outputs, refusal_to_replace, write_files
from hdsl.ir import Plan
from hdsl.reporting.canvas import Picture
from hdsl.reporting.pages import report as page
from hdsl.reporting.plots import kinds
from hdsl.reporting.progress import progress_bar
from hdsl.results import Posterior
from hdsl.results.storage import is_saved_fit


def plot(
    posterior: Posterior,
    kind: str,
    names: Sequence[str],
    by: str | None,
    interval: float,
    backends: Sequence[str | Backend] | None,
    progress: bool | Progress,
) -> Picture:
    if by is not None and kind != "effect":
        raise UsageError("only the effect plot takes --by", fix="leave it out")
    if kind != "compare":
        if backends:
            raise UsageError("only the compare plot runs other backends", fix="leave them out")
        if kind == "effect":
            return kinds.effect_plot(posterior, names, by, interval)
        return kinds.plot(posterior, kind, names, interval)
    with progress_bar(progress) as shown:
        return kinds.compare_plot(
            posterior, names, lambda: engines.run_each(posterior.binding, backends, posterior.run.options, shown)
        )


def report(
    posterior: Posterior, out: str | os.PathLike[str] | None, interval: float, effect: str | None, rows: Rows
) -> str:
    request = request_of({}, rows, Rows)
    averaged = request if request.over is not None or request.by or request.weights else None
    if out is not None:
        check_folder(out)
        protect_sources(posterior.binding, [out])
        check_outputs([out], [request.over] if isinstance(request.over, str | os.PathLike) else [])
        if is_saved_fit(out):
            raise refusal_to_replace(out, "is a saved fit")
    html = page.report(posterior, _programs(posterior.binding), interval, effect, averaged)
    if out is not None:
        write_files({Path(out): html})
    return html


def _programs(binding: Binding) -> dict[str, Export | str]:
    """Each distinct program, or the reason why a backend cannot give one."""
    model, found = binding.model, dict[str, Export | str]()
    for name in backend_names():
        try:
            backend = find_backend(name)
            engines.require_supported(Plan(model.program), backend)
            export = backend.export(model.program, model.reported, model.predictions)
        except UsageError:  # it has no language of its own
            continue
        except (UnsupportedError, EngineError) as error:
            found[name] = error.problems[0].cause
        else:
            if not any(isinstance(other, Export) and other.source == export.source for other in found.values()):
                found[name] = export
    return found
