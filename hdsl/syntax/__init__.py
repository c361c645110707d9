"""Text to syntax tree, and back."""

from hdsl.syntax.parser import parse_formula, parse_question, parse_spec
from hdsl.syntax.unparse import unparse

__all__ = ["parse_formula", "parse_question", "parse_spec", "unparse"]
