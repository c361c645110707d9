"""The public verbs. This is the only place that chains the stages."""

from hdsl.api.cluster import Cluster
from hdsl.api.comparing import loo
from hdsl.api.engines import available_backends, install
from hdsl.api.fit import Fit, load_fit
from hdsl.api.formulas import from_formula
from hdsl.api.model import Model, load, parse

__all__ = [
    "Cluster",
    "Fit",
    "Model",
    "available_backends",
    "from_formula",
    "install",
    "load",
    "load_fit",
    "loo",
    "parse",
]
