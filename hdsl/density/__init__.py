"""A program as a function on unconstrained space, with its gradient and a rough approximation of it."""

from hdsl.density.approximation import Approximation, approximate, starting_points
from hdsl.density.unconstrained import Density

__all__ = ["Approximation", "Density", "approximate", "starting_points"]
