"""What every figure shares: colours, plain-text labels, fonts, and the way to a file.

Figures are built without pyplot, so they open no window, join no registry and leave Matplotlib's settings alone.
"""

import io
import textwrap
import warnings
from collections.abc import Iterable
from functools import cache

from matplotlib import font_manager, rc_context
from matplotlib.figure import Figure
from matplotlib.text import Text

from hdsl.errors import printable
from hdsl.reporting.formats import columns_wide

# Okabe and Ito's colours, which the common kinds of colour blindness keep apart. Shapes and dashes differ too.
BLUE, ORANGE, GREEN, PINK, SKY, YELLOW = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#56B4E9", "#E69F00"
INK, GREY, FAINT = "#222222", "#6B6B6B", "#E4E4E4"
LOOKS = list(zip((BLUE, ORANGE, GREEN, PINK, YELLOW, SKY, INK), "os^Dv<>", ("-", "--", "-.", ":") * 2, strict=False))
FONT = "DejaVu Sans"  # comes with Matplotlib
DPI = 150


class Picture(Figure):
    """A Matplotlib figure that shows itself in a notebook."""

    trusted = True  # False if it rests on a fit that is not to be trusted, or on runs that do not agree
    doubts: tuple[str, ...] = ()  # its own, beside those of the fit
    undrawable = ""  # characters of its labels that no installed font has; only SVG, drawn by the viewer, shows them

    def _repr_svg_(self) -> str:
        return rendered(self, "svg").decode()


def fitted_label(text: str, width: int, lines: int = 2) -> str:
    """The text within `lines` lines of about `width` columns. Labels often differ only at the end, so that is kept."""
    text = printable(text)
    width = max(4, width * len(text) // max(1, columns_wide(text)))
    wrapped = textwrap.wrap(text, width)
    if len(wrapped) <= lines:
        return "\n".join(wrapped)
    if lines == 1:
        return f"{text[: width // 2]}…{text[1 - width // 2 :]}"
    return "\n".join([*wrapped[: lines - 1], f"…{text[1 - width :]}"])


def finished(figure: Picture) -> Picture:
    """Make every label plain text, in fonts that have its characters."""
    texts = figure.findobj(Text)
    families, figure.undrawable = _fonts_for(char for text in texts for char in text.get_text())
    for text in texts:
        text.set(parse_math=False, usetex=False, fontfamily=[*families, "sans-serif"])
    return figure


@cache
def _characters(path: str) -> frozenset[int]:
    try:
        return frozenset(font_manager.get_font(path).get_charmap())
    except OSError, RuntimeError:  # Matplotlib's list outlives fonts that were removed
        return frozenset()


def _fonts_for(characters: Iterable[str]) -> tuple[list[str], str]:
    families = [FONT]
    wanted = {ord(char) for char in characters if not char.isascii()} - _characters(font_manager.findfont(FONT))
    for font in font_manager.fontManager.ttflist if wanted else ():
        usable = font.style == "normal" and font.weight == 400 and not font.name.startswith("Last Resort")
        if usable and wanted and (found := wanted & _characters(font.fname)):
            families.append(font.name)
            wanted -= found
    return families, "".join(map(chr, sorted(wanted)))


def rendered(figure: Figure, format: str) -> bytes:
    """The same figure gives the same bytes. In SVG, text stays text."""
    output = io.BytesIO()
    undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(format)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "hdsl"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # `undrawable` says it once
        figure.savefig(output, format=format, dpi=DPI, facecolor="white", metadata=undated)
    return output.getvalue()
