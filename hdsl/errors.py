"""The exception family. An error is data until it is printed: a place, a cause and a fix."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import SupportsInt

EXCERPT_WIDTH = 100
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """The text with control characters spelled out, so that a label cannot drive a terminal."""
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


@dataclass(frozen=True)
class Source:
    """A spec's text, and the name that messages give it."""

    name: str
    text: str = field(repr=False)


@dataclass(frozen=True)
class Span:
    """A stretch of a source, by character offsets."""

    source: Source
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.source.text.rfind("\n", 0, self.start)

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}:{self.column}"

    def excerpt(self) -> str:
        """The source line with this span marked below it."""
        line = self.source.text[self.start - self.column + 1 :].partition("\n")[0].replace("\t", " ")
        skipped = max(0, self.column - EXCERPT_WIDTH)
        line, offset = line[skipped : skipped + 2 * EXCERPT_WIDTH], self.column - 1 - skipped
        marks = "^" * max(1, min(self.end - self.start, len(line) - offset))
        number = str(self.line)
        return f"  {number} | {printable(line)}\n  {' ' * len(number)} | {' ' * len(printable(line[:offset]))}{marks}"


@dataclass(frozen=True)
class Problem:
    """One thing that is wrong. `place` is a span of a spec, or text such as `data.csv:12`."""

    cause: str
    place: Span | str | None = None
    fix: str | None = None

    def __str__(self) -> str:
        lines = [printable(f"{self.place}: error: {self.cause}" if self.place else f"error: {self.cause}")]
        if isinstance(self.place, Span):
            lines.append(self.place.excerpt())
        if self.fix:
            lines.append(f"  fix: {printable(self.fix)}")
        return "\n".join(lines)


class HdslError(Exception):
    """The base of every error that hdsl raises on purpose."""

    exit_status = 2

    def __init__(self, cause: str, place: Span | str | None = None, fix: str | None = None) -> None:
        super().__init__(cause, place, fix)
        self.problems = [Problem(cause, place, fix)]

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class SpecError(HdslError):
    """The spec is wrong."""


class DataError(HdslError):
    """A table cannot be read, or does not suit the spec."""


class UsageError(HdslError):
    """The call is wrong: an option, a path, or a backend that is not installed."""


class UnsupportedError(HdslError):
    """A backend cannot express the model."""


class EngineError(HdslError):
    """An engine failed."""

    exit_status = 1


def raise_together(errors: Iterable[HdslError]) -> None:
    """Raise the first of the errors, carrying the problems of them all. Do nothing if there are none."""
    if found := list(errors):
        found[0].problems = list({str(problem): problem for error in found for problem in error.problems}.values())
        raise found[0]


def closest(word: str, known: Iterable[str]) -> str | None:
    """The one known word that `word` is a slip for, if any. A guess gets followed, so mere likeness is not enough."""
    spelled = {candidate: _bare(candidate) for candidate in known}
    bare = _bare(word)
    found = [candidate for candidate, other in spelled.items() if other == bare]
    found = found or [candidate for candidate in spelled if _is_slip(word.casefold(), candidate.casefold())]
    return found[0] if len(found) == 1 else None


def did_you_mean(word: str, known: Iterable[str], otherwise: str) -> str:
    """The fix for a name that is not known."""
    return f"did you mean '{guess}'?" if (guess := closest(word, known)) else otherwise


def counted(count: SupportsInt, noun: str) -> str:
    return f"{int(count):,} {noun}{'s' * (int(count) != 1)}"


def some_of(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (", ..." if len(names) > most else "")


def add_extra(extra: str) -> str:
    """The fix for an optional package that is absent."""
    return f'add the extra, if it has a build for this platform: pip install ".[{extra}]" in a clone of hdsl'


def _bare(word: str) -> str:
    return re.sub(r"(?<!\d)[ _.](?!\d)|(?<=[^\W\d])[ _.-](?=\w)", "", word.casefold())


def _is_slip(word: str, meant: str) -> bool:
    """Whether two letters are swapped, or one is wrong, added or left out, where that rarely makes another word.

    So not min for sin, x2 for x1, probit for iprobit, log1p for log1m, or mu_b for mu_a.
    """
    short, long = sorted((word, meant), key=len)
    at = next((at for at, letter in enumerate(short) if letter != long[at]), len(short))
    if short == long or re.findall(r"\d+", short) != re.findall(r"\d+", long):
        return False
    if len(short) == len(long) and short == long[:at] + long[at : at + 2][::-1] + long[at + 2 :]:
        return len(short) >= 3
    if at == 0 or not long[at - 1 : at + 1].isalpha():
        return False
    if len(short) == len(long):
        return len(short) >= 5 and long[at + 1 : at + 2].isalpha() and short[at + 1 :] == long[at + 1 :]
    doubled = long[at - 1] == long[at] not in "ix"  # but II is not III
    return (len(short) >= 4 or doubled) and short == long[:at] + long[at + 1 :]
