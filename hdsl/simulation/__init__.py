"""Run statements over draws: recover what the rewrites took out, and compute what was derived."""

from hdsl.simulation.draw import draw_from
from hdsl.simulation.forward import Values, evaluate_over, run_forward

__all__ = ["Values", "draw_from", "evaluate_over", "run_forward"]
