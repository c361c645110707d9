"""The PyMC backend: a program is rendered as Python source, and that source is what runs."""

from .driver import PyMCBackend

BACKEND = PyMCBackend()
