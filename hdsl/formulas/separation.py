"""Find predictors along which a likelihood rises for ever (Albert and Anderson, 1984), by linear programming."""

import numpy as np

from hdsl.arrays import Floats
from hdsl.binding.designs import Design

MOST_ENTRIES = 300_000


def separating(design: Design, sides: Floats) -> list[str]:
    """Few columns that separate the rows, if any do and the matrix is small enough to search.

    A row's side is 1 or -1 if it gains from an ever higher or lower predictor, 0 if from neither, and NaN if unused.
    """
    from scipy import optimize

    used = ~np.isnan(sides)
    if design.grain.size * len(design.labels) > MOST_ENTRIES or not sides[used].any():
        return []
    values = design.as_recorded()[0]
    values = (values if isinstance(values, np.ndarray) else values.toarray())[used]
    values = values / np.where(design.sds > 0, design.sds, 1)
    values, sides = np.column_stack([values, np.full(len(values), design.formula.intercept)]), sides[used]
    both = np.hstack([values, -values])  # each coefficient is a difference of two that are not negative
    gains, level = (sides[:, None] * both)[sides != 0], both[sides == 0]
    costs = np.tile([*np.ones(len(design.labels)), 0], 2)
    equal, to = np.vstack([level, gains.sum(axis=0)]), np.append(np.zeros(len(level)), len(gains))
    found = optimize.linprog(costs, -gains, np.zeros(len(gains)), equal, to)
    if not found.success:
        return []
    weights = np.abs(np.subtract(*found.x.reshape(2, -1)))[:-1]
    return [design.labels[at] for at in np.flatnonzero(weights > 1e-6 * weights.max())]
