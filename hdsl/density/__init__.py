"""A program as a function on unconstrained space, with its gradient, its modes and a rough approximation of it."""

from hdsl.density.approximation import Approximation, approximate
from hdsl.density.modes import Mode, Survey, scattered, starting_points, survey
from hdsl.density.unconstrained import Density

__all__ = ["Approximation", "Density", "Mode", "Survey", "approximate", "scattered", "starting_points", "survey"]
