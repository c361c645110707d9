"""How one cell spells a label or a number."""

import datetime
import functools
import math
import re
import unicodedata

import numpy as np

SPACES = " \t\n\r\v\f\x00\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff" + "".join(map(chr, range(0x2000, 0x200C)))
OTHER_MARK = {".": ",", ",": "."}
TRUTH = {"true": 1.0, "false": 0.0}
# Compatibility normalisation would go too far: it turns 10² into 102.
LOOKALIKES = dict(zip("０１２３４５６７８９．，＋－−–’\xa0\u2009\u202f", "0123456789.,+---'   ", strict=True))
_TO_ASCII = str.maketrans(LOOKALIKES)
_GAPS = "\xa0\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_AS_SEEN = str.maketrans(_GAPS, " " * len(_GAPS), "\xad\u200b\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2060\ufeff")
PLAIN_NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]{1,3})?")
FAILED_FORMULA = re.compile(r"#(?:DIV/0!|NAME\?|(?:NULL|NUM|REF|VALUE|SPILL|CALC|FIELD|BLOCKED|CONNECT|BUSY|ERROR)!)")
_TIMESTAMP = re.compile(r"(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d)(?::(\d\d)(\.\d+)?)?(Z|[+-]\d\d(?::?\d\d)?)?)?")


def _number_pattern(mark: str) -> str:
    """A pattern that both Python and Polars understand. Groups of two are the Indian style, 12,34,567."""
    grouped = [f"[1-9][0-9]{{0,2}}(?:[{gap}][0-9]{{3}})+" for gap in (OTHER_MARK[mark], " ", "'")]
    if mark == ".":
        grouped.append("[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}")
    plain = f"(?:[0-9]+(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?"
    return f"^[+-]?(?:{plain}|(?:{'|'.join(grouped)})(?:[{mark}][0-9]*)?)$"


NUMBER_PATTERNS = {mark: _number_pattern(mark) for mark in OTHER_MARK}
_NUMBERS = {mark: re.compile(pattern) for mark, pattern in NUMBER_PATTERNS.items()}


def clean_label(text: str) -> str:
    """The text as a label: trimmed, and with accents composed (NFC)."""
    return unicodedata.normalize("NFC", text.strip(SPACES))


def as_seen(label: str) -> str:
    """The label with plain spaces, and without the characters that print as nothing."""
    return label if label.isascii() else clean_label(label.translate(_AS_SEEN))


def is_typed(label: str) -> bool:
    """Whether this is a truth value or a time, which each program spells in its own way."""
    return label.lower() in TRUTH or _TIMESTAMP.fullmatch(label) is not None


def standard(label: str) -> str:
    """The one spelling of a truth value or a time: True, 2025-03-01, 2025-03-01 09:30:00.5+01:00."""
    if label.lower() in TRUTH:
        return label.capitalize()
    if not (found := _TIMESTAMP.fullmatch(label)) or not found[2]:
        return as_seen(label)
    day, minute, second, fraction, zone = found.groups("")
    zone = "+00:00" if zone == "Z" else zone and f"{zone[:3]}:{zone[3:].lstrip(':') or '00'}"
    return f"{day} {minute}:{second or '00'}{fraction.rstrip('0').rstrip('.')}{zone}".removesuffix(" 00:00:00")


def folded(name: str) -> str:
    """The form in which column names are compared."""
    return as_seen(clean_label(name)).casefold()


def as_number(text: str, mark: str) -> float:
    """The number that the text spells with this decimal mark, or NaN."""
    text = text.strip(SPACES).translate(_TO_ASCII)
    if not _NUMBERS[mark].match(text):
        return TRUTH.get(text.lower(), math.nan)
    return float(text.replace(OTHER_MARK[mark], "").replace(" ", "").replace("'", "").replace(mark, "."))


def is_number(text: str) -> bool:
    return any(not math.isnan(as_number(text, mark)) for mark in OTHER_MARK)


@functools.cache
def numbers_among(texts: tuple[str, ...]) -> list[float]:
    """The numbers in a list of missing cells, so that -999 also covers -999.0."""
    return [as_number(text, ".") for text in texts if _NUMBERS["."].match(text) and "," not in text]


def text_of(value: object, mark: str = ".") -> str | None:
    """A frame's value as a file would hold it, or None if it is missing."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, float | np.floating):
        if math.isnan(value):
            return None
        return (
            str(int(value)) if float(value).is_integer() and abs(float(value)) < 1e16 else str(value).replace(".", mark)
        )
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
