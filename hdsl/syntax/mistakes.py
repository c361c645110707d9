"""Turn a syntax error into a message, recognising the habits that people bring from other languages."""

import re
import unicodedata

from lark import UnexpectedInput, UnexpectedToken

from hdsl.errors import Source, Span, SpecError

# Each is tried on the statement that failed, with its strings and comments blanked: (pattern, cause, fix).
_TYPOGRAPHY = (
    (r"[“”„‘’«»]", "this is a typographic quote", 'use plain quotes: "..."'),
    (r"[−–—‐]", "this is a typographic dash, not a minus sign", "type a plain -"),
    (r"[∼˜～]", "this only looks like a tilde", "type a plain ~"),
    (r"[×·∗⋅]", "this is not the multiplication sign", "write * to multiply, or . as a decimal point"),
    (r"[≤≥≠]", "this comparison is written with two characters", "write <=, >= or !="),
)  # fmt: skip
_FORMULA_HABITS = (
    (r"^[^~]*$", "a formula needs a ~", "write response ~ predictors, and put the whole formula in quotes"),
    (r"^\s*~", "the formula has no response", "name its column before the ~"),
    (r"(?<=~)[^~]*~", "a formula has one ~", "write one response; add lines for anything else to the spec afterwards"),
    (r"%in%", "there is no %in% operator", "write a/b for b within a"),
    (r"\$", "a column goes by its bare name", "write x in place of table$x"),
    (r"\|\s*\w+\s*\|(?!\|)", "effects cannot be tied by a label here", "write (x | g)"),
    (r"&&?", "there is no & operator", "write 'and'"),
    (r"!(?!=)", "there is no ! operator", "write 'not'"),
)  # fmt: skip
_HABITS = (
    (r"\bfor\s*\(?\s*\w+\s+in\b", "a spec has no loops",
     "drop the loop and index by a column: y ~ Normal(a[group], sigma)"),
    (r"\(\s*[\w.+ ]+\|\|?\s*[\w.:/]+\s*\)", "(1|g) is a formula of lme4 or brms",
     "name the effect and give it a line: y ~ Normal(b0 + a[g], sigma); a[g] ~ Normal(0, tau); "
     "`hdsl new` writes a spec from a formula"),
    (r"<-(?![\d.])|(?<=\s)<-", "definitions are written with =", "write = in place of <-"),
    (r"(?<=\))\s*[TI]\s*[(\[]", "truncation is an argument", "write, for example, Normal(0, 1, lower=0)"),
    (r"(?<=\^)\{", "braces do not group terms", "use round brackets, as in x^(a + b)"),
    (r"(?<=_)\{", "braces do not make a subscript", "index by a column, in square brackets: a[group]"),
    (r"[{}]", "a spec has no blocks", "write one statement per line; to group terms, use round brackets"),
    (r"//|/\*", "there is no such operator, and comments start with #",
     "if a comment follows, write # here; / divides, and nothing rounds down"),
    (r"&&?", "there is no & operator", "write 'and'"),
    (r"\|(?=[^~]*~)", "a left side takes no |", "trials, bounds and censoring are arguments of the distribution"),
    (r"\|\|?", "there is no | operator", "between two conditions, write 'or'; for an absolute value, write abs(x)"),
    (r"(?<=[\w)])!(?!=)", "there is no factorial", "work it out as a column of the table"),
    (r"!(?!=)", "there is no ! operator", "write 'not'"),
    (r"%\*%", "there is no %*% operator", "write X @ b"),
    (r"%in%", "there is no %in% operator", 'write x in ["a", "b"]'),
    (r"%", "there is no % operator", "write 5% as 0.05; work out a remainder as a column of the table"),
    (r"^\s*data\s+[\w./]+\.\w+", "the file's name needs quotes", 'write data "table.csv"'),
    (r"\bwhere\b[^=<>!]*=(?!=)", "a single = defines a name", "compare with =="),
)  # fmt: skip
_INERT = re.compile(r'"(\\"|[^"\n])*"|\'[^\'\n]*\'|`[^`\n]+`|#[^\n]*')
_OPERANDS = ("NAME", "QUOTED_NAME", "NUMBER", "LPAR")


def explain(
    source: Source, text: str, failure: UnexpectedInput, *, formula: bool = False
) -> tuple[SpecError, int, int]:
    """The error, and the stretch of text to skip so that parsing can go on."""
    bare = _INERT.sub(lambda found: " " * len(found[0]) if found[0][0] == "#" else "_" * len(found[0]), text)
    token = failure.token if isinstance(failure, UnexpectedToken) else None
    at_end = token is not None and token.type == "$END"
    at = max(0, len(bare.rstrip()) - 1) if at_end else failure.pos_in_stream or 0
    start, unclosed = _statement_start(bare, at)
    end = _statement_end(bare, at, len(unclosed))
    for pattern, cause, fix in (*_TYPOGRAPHY, *(_FORMULA_HABITS if formula else _HABITS)):
        if found := re.search(pattern, bare[start:end]):
            return SpecError(cause, Span(source, start + found.start(), start + found.end()), fix), start, end
    here = Span(source, at, at + (len(token) if token and not at_end else 1))
    if unclosed and (
        at_end or token in ("~", ";") or (token and "\n" in bare[unclosed[-1] : at] and token.type in _OPERANDS)
    ):
        here = Span(source, unclosed[-1], unclosed[-1] + 1)
        cause, fix = f"this {here.text} is never closed", "add the closing bracket"
        end = (bare + "\n").index("\n", unclosed[-1])
    elif token is None and here.text in "\"'`":
        cause, fix = "this quote is never closed", "close it on the same line"
    elif token is not None and token.type == "BAR":
        cause, fix = f"'{token}' cannot stand here", "put each varying effect in brackets, after a +: y ~ x + (1 | g)"
    elif token is None or token.type == "DOT":
        cause, fix = (
            f"the character {here.text!r} has no meaning here",
            "delete it: it prints as nothing"
            if unicodedata.category(here.text) == "Cf"
            else "if it is part of a column's name, put the name in `backticks`; the operators are + - * / ^",
        )
    elif at_end or token.type == "_END":
        cause, fix = "this is incomplete", "a statement is 'name ~ Distribution(...)' or 'name = expression'"
        fix = "finish it, as in y ~ x + (1 | g)" if formula else fix
    elif token.type == "COMPARE":
        cause, fix = "comparisons cannot be chained", "write (a < x) and (x < b)"
    elif token.type == "NUMBER" and bare[:at].rstrip()[-1:].isdigit():
        cause, fix = f"'{token}' follows with no operator", "write a number with no gaps, or add the missing comma"
    elif token.type in _OPERANDS:
        cause = f"'{token}' follows with no operator"
        fix = "add the missing comma or operator (write * to multiply); put a name with spaces in `backticks`"
    else:
        cause, fix = f"'{token}' cannot stand here", "check the brackets, commas and operators before it"
    return SpecError(cause, here, fix), start, max(end, start + 1)


def _statement_start(bare: str, at: int) -> tuple[int, list[int]]:
    """Where the statement around a position starts, and the brackets that are open at that position."""
    start = 0
    unclosed: list[int] = []
    for position, character in enumerate(bare[:at]):
        if character in "([":
            unclosed.append(position)
        elif character in ")]" and unclosed:
            unclosed.pop()
        elif character in "\n;" and not unclosed and not bare[start:position].rstrip().endswith(tuple("+-*/^~=,<>")):
            start = position + 1
    return start, unclosed


def _statement_end(bare: str, at: int, depth: int) -> int:
    """The end of the line, or of a later one if the open brackets close before another statement begins."""
    line_end = (bare + "\n").index("\n", at)
    for position in range(at, len(bare)):
        depth += (bare[position] in "([") - (bare[position] in ")]")
        if bare[position] == "~" and position > line_end:
            break
        if bare[position] == "\n" and depth <= 0:
            return position
    return line_end if depth > 0 else len(bare)
