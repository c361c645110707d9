"""The result of a check that ends in a verdict."""

from dataclasses import dataclass
from html import escape
from typing import Any

from hdsl.analysis.refits import Outcome
from hdsl.errors import printable
from hdsl.reporting.formats import as_text


@dataclass(frozen=True, eq=False, repr=False)
class Findings(Outcome):
    """`table` and `details` are pandas frames. Each of the `doubts` is a reason not to rely on the result."""

    @property
    def table(self) -> Any:
        return self.grid.to_pandas()

    @property
    def details(self) -> Any:
        return self.detail_grid.to_pandas()

    @property
    def trusted(self) -> bool:
        return not self.doubts

    def __repr__(self) -> str:
        doubts = ["NOT TO BE TRUSTED:", *(f"  {doubt}" for doubt in self.doubts)] if self.doubts else []
        return "\n".join([as_text(self.grid), "", *map(printable, (*self.notes, *doubts))]).rstrip()

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"
