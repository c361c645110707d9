"""Pieces of a page. Templates escape everything that is not marked here as markup."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from markupsafe import Markup
from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from hdsl.codegen import templates
from hdsl.errors import printable
from hdsl.reporting.equations import MathMl, equations
from hdsl.reporting.formats import text_columns
from hdsl.reporting.lexer import HmLexer
from hdsl.results import Grid
from hdsl.semantics import Spec

_LANGUAGES = {"bug": "jags", "stan": "stan", "py": "python"}


@dataclass(frozen=True)
class Table:
    titles: list[str]
    rows: list[list[tuple[str, str | None]]]  # each cell's text, and the number that it sorts by if it is one
    left_out: int


def table_of(grid: Grid, titles: Mapping[str, str], most: int) -> Table:
    shown = grid.rows(range(min(len(grid), most)))
    columns = [
        [(text, _sort_key(cell)) for text, cell in zip(texts, shown.columns[name], strict=True)]
        for name, texts in text_columns(shown).items()
    ]
    headings = [printable(titles.get(name, name)) for name in grid.columns]
    return Table(headings, [list(row) for row in zip(*columns, strict=True)], len(grid) - len(shown))


def _sort_key(cell: Any) -> str | None:
    if isinstance(cell, str):
        return None
    return "" if math.isnan(cell) else f"{cell:z.10g}".replace("inf", "Infinity")


def highlighted(source: str, file_name: str) -> Markup:
    ending = file_name.rpartition(".")[2]
    lexer = HmLexer() if ending == "hm" else get_lexer_by_name(_LANGUAGES.get(ending, "text"))
    return Markup(highlight(source, lexer, HtmlFormatter(nowrap=True, noclasses=True)))


def typeset(spec: Spec, constants: Mapping[str, float] | None = None) -> Markup:
    return Markup(equations(spec, MathMl(), constants))


render = partial(templates.render, "hdsl.reporting.pages")
