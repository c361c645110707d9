"""A grid as a table for a paper, in Markdown or LaTeX. In both, a user's text can only ever be text."""

import re
from collections.abc import Callable, Mapping

from hdsl.errors import printable
from hdsl.reporting.formats import text_columns
from hdsl.results import Grid

_TITLES = {"ess_bulk": "bulk ESS", "ess_tail": "tail ESS", "r_hat": "R-hat"}
# Also what would make a link, an emoji, a citation or mathematics in GitHub's or Pandoc's dialect.
_MARKDOWN = re.compile(r"""[\\`*_\[\]<>|&~$^@:{}"']|(?<=www)\.|(?<=-)-|(?<=\.)\.""", re.IGNORECASE)
_LATEX = str.maketrans(
    {char: f"\\{char}" for char in "#$%&_{}"}
    | {char: f"{{{char}}}" for char in "[]*-`',"}  # which would join a line break, or make a ligature
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", '"': "{''}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def _cells(
    grid: Grid, titles: Mapping[str, str], text: Callable[[str], str], number: Callable[[str], str]
) -> tuple[list[bool], list[list[str]]]:
    """Whether each column is text, and the rows, with the heading first."""
    is_text = [bool(len(grid)) and isinstance(cells[0], str) for cells in grid.columns.values()]
    columns = [
        [text(printable({**_TITLES, **titles}.get(name, name))), *map(text if words else number, cells)]
        for (name, cells), words in zip(text_columns(grid).items(), is_text, strict=True)
    ]
    return is_text, [list(row) for row in zip(*columns, strict=True)]


def _in_markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", text)


def as_markdown(grid: Grid, titles: Mapping[str, str]) -> str:
    is_text, (heading, *rows) = _cells(grid, titles, _in_markdown, _in_markdown)
    rule = [":--" if words else "--:" for words in is_text]
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, rule, *rows))


def _latex_number(text: str) -> str:
    if not re.fullmatch(r"-?(inf|[\d.,]+(e[+-]\d+)?)", text):
        return "--" if text == "-" else text.translate(_LATEX)
    digits, _, exponent = text.replace(",", "{,}").replace("inf", r"\infty").partition("e")
    return rf"${digits} \times 10^{{{int(exponent)}}}$" if exponent else f"${digits}$"


def as_latex(grid: Grid, titles: Mapping[str, str]) -> str:
    """A `tabular`, which needs no package."""
    is_text, rows = _cells(grid, titles, lambda text: text.translate(_LATEX), _latex_number)
    heading, *body = (" & ".join(row) + r" \\" for row in rows)
    start = rf"\begin{{tabular}}{{{''.join('l' if words else 'r' for words in is_text)}}}"
    return "\n".join([start, r"\hline", heading, r"\hline", *body, r"\hline", r"\end{tabular}"])


FOR_PAPERS = {"markdown": as_markdown, "latex": as_latex}
