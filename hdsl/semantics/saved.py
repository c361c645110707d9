"""How binding knows that it is opening a saved fit, whose spec and tables must mean what they meant when fitted."""

from dataclasses import dataclass

from hdsl.errors import Source

FORMAT = 2


@dataclass(frozen=True)
class SavedSource(Source):
    """The spec of a saved fit. It goes wherever the spec goes, into refits and into the next save."""

    fitted_under: int  # the format that was current when the fit was made


def fitted_under(source: Source) -> int:
    """The format whose rules apply to a spec, as in `fitted_under(scope.spec.source) < 2`."""
    return source.fitted_under if isinstance(source, SavedSource) else FORMAT
