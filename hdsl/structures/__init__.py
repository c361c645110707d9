"""Priors for effects whose levels have neighbours. Each is a function that declares ordinary unknowns at a `Site`."""

from collections.abc import Callable
from importlib import import_module

from hdsl.structures.site import Effect, Site

# By module and function, since most need parts of SciPy that are slow to import.
_PRIORS = {
    "RandomWalk": ("series", "random_walk"),
    "AR1": ("series", "ar1"),
    "Spline": ("spline", "spline"),
    "GP": ("process", "process"),
    "ICAR": ("areas", "icar"),
    "BYM2": ("areas", "bym2"),
    "Normal": ("related", "related"),
}


def prior_named(name: str) -> Callable[[Site], Effect]:
    module, function = _PRIORS[name]
    prior: Callable[[Site], Effect] = getattr(import_module(f"{__name__}.{module}"), function)
    return prior


__all__ = ["Effect", "Site", "prior_named"]
