"""Parse text with the grammar, and build the syntax tree."""

import math
import unicodedata
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib.resources import files
from typing import Any

from lark import Lark, Token, Tree, UnexpectedInput

from hdsl.errors import Source, Span, SpecError, raise_together
from hdsl.files import cache_folder
from hdsl.syntax import tree
from hdsl.syntax.mistakes import explain
from hdsl.syntax.tokens import Keywords

MAX_CHARACTERS = 100_000
MAX_DEPTH = 150
MAX_ERRORS = 10


@cache
def _lark() -> Lark:
    grammar = files("hdsl.grammar").joinpath("hm.lark").read_text(encoding="utf-8")
    with suppress(OSError):  # Lark does without a cache that it cannot read or write
        cache_folder().mkdir(parents=True, exist_ok=True)
    return Lark(
        grammar,
        parser="lalr",
        lexer="basic",
        postlex=Keywords(),
        start=["spec", "question", "formula"],
        propagate_positions=True,
        cache=str(cache_folder() / "grammar"),
    )


def parse_spec(text: str, name: str) -> tuple[Source, tuple[tree.Line, ...]]:
    """The statements of a spec. After a syntax error, the other lines are still tried."""
    source = _source(text, name)
    errors: list[SpecError] = []
    remaining = source.text
    while len(errors) < MAX_ERRORS:
        try:
            parsed = _lark().parse(remaining, "spec")
        except UnexpectedInput as failure:
            error, start, end = explain(source, remaining, failure)
            errors.append(error)
            remaining = (
                remaining[:start] + "".join(c if c == "\n" else " " for c in remaining[start:end]) + remaining[end:]
            )
        else:
            break
    raise_together(sorted(errors, key=lambda error: getattr(error.problems[0].place, "start", 0)))
    return source, tuple(_Builder(source).build(line, 0) for line in parsed.children)


def parse_question(text: str) -> tree.Node:
    source = _source(text.strip(), "question")
    try:
        parsed = _lark().parse(source.text, "question")
    except UnexpectedInput as failure:
        raise explain(source, source.text, failure)[0] from None
    node: tree.Node = _Builder(source).build(parsed.children[0], 0)
    return node


def parse_formula(text: str) -> tree.ModelFormula:
    source = _source(" ".join(text.strip().splitlines()), "formula")
    try:
        parsed = _lark().parse(source.text, "formula")
    except UnexpectedInput as failure:
        raise explain(source, source.text, failure, formula=True)[0] from None
    node: tree.ModelFormula = _Builder(source).build(parsed, 0)
    return node


def _source(text: str, name: str) -> Source:
    if len(text) > MAX_CHARACTERS:
        cause = f"this has more than {MAX_CHARACTERS:,} characters, which is the limit for a spec"
        raise SpecError(cause, name, "keep data in a table, and check that this is the right file")
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return Source(name, unicodedata.normalize("NFC", text))


class _Builder:
    """One method for each rule of the grammar."""

    def __init__(self, source: Source) -> None:
        self.source = source

    def build(self, parsed: Any, depth: int) -> Any:
        if not isinstance(parsed, Tree):
            return parsed
        span = Span(self.source, parsed.meta.start_pos, parsed.meta.end_pos)
        if depth > MAX_DEPTH:
            cause = f"this expression is nested or chained more than {MAX_DEPTH} deep, which is the limit"
            raise SpecError(cause, span, "shorten it, or group its terms in brackets")
        children = [self.build(child, depth + 1) for child in parsed.children]
        if parsed.data in ("where", "by", "exact", "missing"):
            return str(parsed.data), span, children
        return getattr(self, f"_{parsed.data}")(span, *children)

    def _data_line(self, span: Span, path: tree.String, *clauses: tuple[str, Span, list[Any]]) -> tree.DataLine:
        found: dict[str, Any] = {}
        for word, place, parts in clauses:
            if word in found:
                raise SpecError(f"this line has '{word}' twice", place, "keep one; join conditions with 'and'")
            if word == "missing":
                items = [tree.literal_number(item) or item for item in parts[0].items]
                if not all(isinstance(item, tree.String | tree.Number) for item in items):
                    raise SpecError("'missing' takes a list of quoted cells", place, 'write missing ["", "-999"]')
                parts = [item.text for item in items]
            found[word] = parts[0] if word == "where" else True if word == "exact" else tuple(parts)
        return tree.DataLine(span, path.text, **found)

    def _stochastic(self, span: Span, new: Token | None, *sides: tree.Node) -> tree.StochasticLine:
        return tree.StochasticLine(span, sides[:-1], sides[-1], new is not None)

    def _definition(self, span: Span, *sides: tree.Node) -> tree.DefinitionLine:
        *names, right = sides
        if len(names) > 1 and not (isinstance(right, tree.Call) and right.function.text == "levels"):
            raise SpecError("only levels(...) can define several names at once", span, "give each name its own line")
        return tree.DefinitionLine(span, tree.ListOf(span, tuple(names)) if len(names) > 1 else names[0], right)

    def _formula(self, span: Span, response: tree.Node, _: Token | None, *sides: Any) -> tree.ModelFormula:
        return tree.ModelFormula(span, response, *sides)

    def _varying(self, span: Span, terms: tree.Node, bar: Token, groups: tree.Node) -> tree.Varying:
        return tree.Varying(span, terms, groups, bar == "|")

    def _others(self, span: Span, dot: Token, _: Token | None, power: tree.Node | None) -> tree.Node:
        others = tree.Call(span, tree.Name(span, dot), ())
        return tree.Operation(span, "pow", (others, power)) if power else others

    def _binary(self, span: Span, left: tree.Node, operator: Token, right: tree.Node) -> tree.Node:
        if operator.type == "NOT_IN":
            return tree.Operation(span, "not", (tree.Operation(span, "in", (left, right)),))
        return tree.Operation(span, tree.OPERATORS[operator], (left, right))

    def _unary(self, span: Span, operator: Token, operand: tree.Node) -> tree.Node:
        return operand if operator == "+" else tree.Operation(span, "neg" if operator == "-" else "not", (operand,))

    def _bracketed(self, span: Span, inner: tree.Node) -> tree.Node:
        return replace(inner, span=span)

    def _number(self, span: Span, token: Token) -> tree.Number:
        if math.isinf(float(token)):
            raise SpecError("this number is too large", span, "keep numbers below 1e308")
        return tree.Number(span, str(token))

    def _name(self, span: Span, token: Token) -> tree.Name:
        return tree.Name(span, token.strip("`").strip())

    def _string(self, span: Span, token: Token) -> tree.String:
        return tree.String(span, token[1:-1].replace('\\"', '"') if token[0] == '"' else token[1:-1])

    def _list(self, span: Span, *items: tree.Node) -> tree.ListOf:
        return tree.ListOf(span, items)

    def _subscript(self, span: Span, base: tree.Node, *indices: tree.Node) -> tree.Subscript:
        return tree.Subscript(span, base, indices)

    def _keyword(self, span: Span, name: tree.Name, value: tree.Node) -> tuple[tree.Name, tree.Node]:
        return name, value

    def _call(self, span: Span, function: tree.Name, *arguments: Any) -> tree.Call:
        keywords: dict[str, tuple[tree.Name, tree.Node]] = {}
        for argument in arguments:
            if isinstance(argument, tree.Node):
                if keywords:
                    raise SpecError("an argument with no name follows a named one", argument.span, "name it too")
            elif keywords.setdefault(argument[0].text, argument) is not argument:
                raise SpecError(f"'{argument[0].text}' is given twice", argument[0].span, "remove one")
        return tree.Call(span, function, arguments[: len(arguments) - len(keywords)], tuple(keywords.values()))
