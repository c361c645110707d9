"""A formula of lme4 or brms, and its table, to the text of a spec."""

from hdsl.formulas.writing import write_spec

__all__ = ["write_spec"]
