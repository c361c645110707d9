"""A fitted model, and the questions that it answers."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hdsl.api.outputs import protect_sources
from hdsl.api.questions import Questions
from hdsl.errors import printable
from hdsl.reporting.formats import as_brief_text, interval_titles
from hdsl.results import Verdict, labelled, storage
from hdsl.results.indexes import index_at
from hdsl.results.summary import DEFAULT_INTERVAL, summarise

if TYPE_CHECKING:
    import xarray as xr

    from hdsl.api.model import Model
    from hdsl.codegen import Backend
    from hdsl.codegen.protocol import Progress
    from hdsl.reporting.canvas import Picture


@dataclass(frozen=True, repr=False)
class Fit(Questions):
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
        index = index_at(self.posterior.binding, [(quantity.dim, slice(None))])
        if index is None or "index" in (name, *values.dims):
            return values
        return values.assign_coords(index=(values.dims[-1], index.to_flat_index().to_numpy()))

    def summary(self, names: str | Sequence[str] | None = None, *, interval: float = DEFAULT_INTERVAL) -> Any:
        """A pandas frame with a row for each value. A mean or sd that may not exist is NaN."""
        return summarise(self.posterior.draws, interval, [names] if isinstance(names, str) else names).to_pandas()

    def save(self, path: str | os.PathLike[str]) -> None:
        protect_sources(self.posterior.binding, [path])
        storage.save(self.posterior, path)

    def __reduce__(self) -> tuple[Any, ...]:
        from hdsl.api import copying

        return _unpacked, copying.packed(self.posterior)

    def plot(
        self,
        kind: str,
        *names: str,
        interval: float = DEFAULT_INTERVAL,
        backends: Sequence[str | Backend] | None = None,
        progress: bool | Progress = False,
    ) -> Picture:
        """A Matplotlib figure: data, intervals, shrinkage, density, pairs, ranks, trace, ppc or compare.

        `names` say what to show, and each kind has a default. Only compare samples, on `backends` or on all.
        """
        from hdsl.api import pictures

        return pictures.plot(self.posterior, kind, names, interval, backends, progress)

    def report(self, out: str | os.PathLike[str] | None = None, *, interval: float = DEFAULT_INTERVAL) -> str | None:
        """One self-contained HTML page: written to `out`, or else returned."""
        from hdsl.api import pictures

        html = pictures.report(self.posterior, out, interval)
        return html if out is None else None

    def _repr_html_(self) -> str:
        from hdsl.reporting.pages.notebook import fit_html

        return fit_html(self.posterior)

    def __repr__(self) -> str:
        table = as_brief_text(summarise(self.posterior.draws), interval_titles(DEFAULT_INTERVAL), "median")
        return "\n".join([*map(printable, self.readback), "", table, "", str(self.verdict)])


def _unpacked(*parts: Any) -> Fit:
    from hdsl.api import copying

    return Fit(copying.unpacked(*parts))


def load_fit(path: str | os.PathLike[str]) -> Fit:
    return Fit(storage.load(path))
