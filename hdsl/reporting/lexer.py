"""A Pygments lexer for .hm, built from the TextMate grammar so that editors and pages colour a spec alike."""

import json
from importlib.resources import files
from typing import Any, ClassVar

from pygments import token
from pygments.lexer import RegexLexer, bygroups

_TOKENS = {
    "comment.line": token.Comment.Single,
    "string.quoted": token.String,
    "variable.other": token.Name,
    "keyword.control": token.Keyword,
    "keyword.operator": token.Operator,
    "support.class": token.Name.Class,
    "support.function": token.Name.Builtin,
    "constant.numeric": token.Number,
    "punctuation.separator": token.Punctuation,
    "meta.space": token.Whitespace,
}


def _action(pattern: dict[str, Any]) -> Any:
    if "captures" in pattern:
        return bygroups(*map(_action, pattern["captures"].values()))
    return _TOKENS[".".join(pattern["name"].split(".")[:2])]


def _rules() -> list[tuple[str, Any]]:
    grammar = json.loads(files("hdsl.grammar").joinpath("hm.tmLanguage.json").read_text(encoding="utf-8"))
    return [*((pattern["match"], _action(pattern)) for pattern in grammar["patterns"]), (r"\s+", token.Whitespace)]


class HmLexer(RegexLexer):  # type: ignore[misc]
    """Specs of hdsl."""

    name = "hdsl"
    aliases = ("hm", "hdsl")
    filenames = ("*.hm",)
    tokens: ClassVar = {"root": _rules()}
