"""hdsl: a small language for Bayesian hierarchical models."""

from hdsl.api import Cluster, Fit, Model, available_backends, from_formula, install, load, load_fit, loo, parse
from hdsl.errors import DataError, EngineError, HdslError, SpecError, UnsupportedError, UsageError

__all__ = [
    "Cluster", "DataError", "EngineError", "Fit", "HdslError", "Model", "SpecError", "UnsupportedError", "UsageError",
    "available_backends", "from_formula", "install", "load", "load_fit", "loo", "parse",
]  # fmt: skip
