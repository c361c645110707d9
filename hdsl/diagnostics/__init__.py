"""What a set of draws says about itself: how well it mixed, where it lies and how heavy its tails are.

Draws are shaped (chain, draw, column), and every result has one value per column.
"""

from .convergence import Mixing, ess_of_mean, mixing, nested_r_hat
from .summaries import Spread, pareto_shape, spread

__all__ = ["Mixing", "Spread", "ess_of_mean", "mixing", "nested_r_hat", "pareto_shape", "spread"]
