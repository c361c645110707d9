"""Between the lexer and the parser: which names are keywords, and which newlines end a statement."""

from collections.abc import Iterator

from lark import Token
from lark.lark import PostLex

_OPERANDS = frozenset({"NAME", "QUOTED_NAME", "NUMBER", "STRING"})
_OPERAND_ENDS = _OPERANDS | {"RPAR", "RSQB", "EXACT"}
_AFTER_OPERAND = {"and": "AND", "or": "OR", "in": "IN"}
_CLAUSES = {"where": "_WHERE", "by": "_BY", "exact": "EXACT", "missing": "_MISSING"}
_NESTING = {"LPAR": 1, "LSQB": 1, "RPAR": -1, "RSQB": -1}


class Keywords(PostLex):
    always_accept = ()

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        tokens = list(stream)
        previous, depth, in_data_line = "_END", 0, False
        for token, following in zip(tokens, [*tokens[1:], Token("_END", "")], strict=False):
            kind = token.type
            continues = token == "\n" and (depth > 0 or previous not in _OPERAND_ENDS)
            if continues or (previous == "NOT_IN" and token == "in"):
                continue
            if kind == "NAME":
                kind = _kind(token, previous, following, in_data_line)
            depth += _NESTING.get(kind, 0)
            in_data_line = kind == "_DATA" or (in_data_line and kind != "_END")
            previous = kind
            yield token.update(type=kind)


def _kind(word: Token, previous: str, following: Token, in_data_line: bool) -> str:
    if previous in _OPERAND_ENDS:
        if word == "not" and following == "in":
            return "NOT_IN"
        return _AFTER_OPERAND.get(word) or (in_data_line and _CLAUSES.get(word)) or "NAME"
    if word == "not" and (following.type in _OPERANDS or following.type in ("LPAR", "MINUS")):
        return "NOT"
    if previous == "_END" and word == "data" and following.type == "STRING":
        return "_DATA"
    if previous == "_END" and word == "new" and following.type in _OPERANDS:
        return "NEW"
    return "NAME"
