"""Syntax tree to checked spec: everything that can be judged without a table."""

from hdsl.semantics.check import check_spec
from hdsl.semantics.expressions import check_expression
from hdsl.semantics.links import Link
from hdsl.semantics.spec import Definition, Distribution, Spec, Stochastic, Target

__all__ = ["Definition", "Distribution", "Link", "Spec", "Stochastic", "Target", "check_expression", "check_spec"]
