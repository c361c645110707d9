"""When two labels are probably one thing, typed in two ways."""

import html
import re
import unicodedata
from collections.abc import Iterable, Iterator
from decimal import Decimal

from hdsl.errors import DataError
from hdsl.tables.spelling import PLAIN_NUMBER

type Key = str | Decimal

_TYPED_FORMS = str.maketrans("‘’ʼ´“”„‐‑‒–—−", "''''\"\"\"------")
# The Cyrillic and Greek letters that print as Latin ones do.
_AS_LATIN = str.maketrans(
    "АВЕКМНОРСТУХІЈЅаеорсухіјѕһԁԛԝ" "ΑΒΕΖΗΙΚΜΝΟΡΤΥΧον",
    "ABEKMHOPCTYXIJSaeopcyxijshdqw" "ABEZHIKMNOPTYXov",
)  # fmt: skip
_MARKUP = re.compile(r"</?(?:b|i|u|p|em|strong|span|br ?/?)>|\x1b\[[\d;]*m|^\*\*(\w.*)\*\*$")  # left by copying
_ACCENTS = re.compile("[\u0300-\u036f]")
# A mark between digits, and a sign at either end, tell labels apart: 1-11 and 11-1, A and A-.
_PUNCTUATION = re.compile(r"(?<=\d)[ _.,/-]+(?=\d)|(?<![^ ])[.-](?=\d)|-$|([ _.,'\"!/-])")
_LONG_WORD = re.compile(r"[^\W\d_]{5,}")
_LONGEST_WITH_SLIPS = 60


def check_distinct(names: Iterable[str], column: str, place: str, *, legacy: bool = False) -> None:
    """Refuse two labels that are probably one group typed in two ways."""
    seen: dict[Key, str] = {}
    for name in names:
        for key in (_format_1_keys if legacy else _keys)(name):
            if (first := seen.setdefault(key, name)) != name:
                raise alike_error(first, name, f"in column '{column}'", place)


def alike_error(first: str, second: str, where: str, place: str) -> DataError:
    how = "differ only in case or typography"
    if PLAIN_NUMBER.fullmatch(first) and PLAIN_NUMBER.fullmatch(second):
        how = "are spellings of one number"
    elif not look_alike(first, second):
        how = "are spelled almost alike"
    elif first.translate(_AS_LATIN) == second.translate(_AS_LATIN):
        how = f"look the same, in letters of different alphabets ({first!a} and {second!a})"
    fix = "spell them alike if they are one group, or add `exact` to the data line to keep them apart"
    return DataError(f"the labels {first!r} and {second!r} {where} {how}", place, fix)


def look_alike(first: str, second: str) -> bool:
    return not set(_keys(first)).isdisjoint(_keys(second))


def near_spelling(labels: Iterable[str], others: Iterable[str]) -> tuple[str, str] | None:
    """One of the labels, and one of the others that is not the same but may be meant to be.

    This is wider than looking alike. It also passes over spaces, punctuation, accents and one slip of the fingers.
    """
    written = {key: label for label in labels for key in _loose_keys(label)}
    slipped = {key: label for label in written.values() for key in _slips(label)}
    initials = {label[:1].casefold() for label in written.values()}
    for other in others if written else ():
        found = [written.get(key) or slipped.get(key) for key in _loose_keys(other)]
        if other[:1].casefold() in initials:
            found += map(written.get, _slips(other))
        for label in found:
            if label and label != other:
                return label, other
    return None


def spelling_classes(names: Iterable[str]) -> Iterator[list[int]]:
    """Numberings of the names, in one of which any two near spellings agree, unless they differ by a slip."""
    keys = [tuple(_loose_keys(name)) for name in names]
    for which in 0, -1:
        seen: dict[Key, int] = {}
        yield [seen.setdefault(own[which], len(seen)) for own in keys]


def _keys(name: str) -> tuple[Key, ...]:
    if "<" in name or "*" in name or "&" in name or "\x1b" in name:  # quicker than the pattern
        name = html.unescape(_MARKUP.sub(r"\1", name)).strip()
    if name.isascii():
        return (_key(name),)
    name = unicodedata.normalize("NFKC", name.translate(_TYPED_FORMS))
    name = "".join(character for character in name if unicodedata.category(character) != "Cf")
    return _key(name), _key(name.translate(_AS_LATIN))  # both, since Greek capitals look Latin but small letters do not


def _key(name: str) -> Key:
    return Decimal(name) if PLAIN_NUMBER.fullmatch(name) else " ".join(name.casefold().split())


def _format_1_keys(name: str) -> tuple[Key, ...]:
    """Fewer labels looked alike when such a fit was saved, and it must keep them all."""
    if name.isascii():
        return (_key(name),)
    return (" ".join(name.translate(str.maketrans("‘’“”–—−", "''\"\"---", "\u200b\xad")).casefold().split()),)


def _loose_keys(name: str) -> Iterator[Key]:
    for key in _keys(name):
        if isinstance(key, str):
            bare = key if key.isascii() else _ACCENTS.sub("", unicodedata.normalize("NFD", key))
            key = _PUNCTUATION.sub(lambda found: "" if found[1] else found[0], bare) or key
        yield key


def _slips(name: str) -> Iterator[Key]:
    """The label with two letters swapped, or one left out, inside a long word.

    A changed letter or a changed end too often makes another word: nitrate and nitrite, typical and atypical.
    """
    if len(name) > _LONGEST_WITH_SLIPS or any(map(str.isdigit, name)):
        return
    for word in _LONG_WORD.finditer(name):
        for at in range(word.start() + 1, word.end() - 1):
            if name[at : at + 2].islower():
                yield from _loose_keys(name[:at] + name[at + 1] + name[at] + name[at + 2 :])
                if len(word[0]) >= 8:
                    yield from _loose_keys(name[:at] + name[at + 1 :])
