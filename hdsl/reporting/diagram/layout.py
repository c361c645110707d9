"""Place a diagram's nodes on a grid, so that each plate is a rectangle that holds its members and no others.

Layered layouts, Graphviz's among them, cannot cross plates. This one anneals: each node in turn moves to a cell
drawn by how good the whole picture would then be. A node is two columns wide, so it can sit between two others.
"""

import numpy as np

from hdsl.arrays import Array, Floats, Ints
from hdsl.reporting.diagram.structure import Diagram

SWEEPS = 40
MOVES = 900  # the most for each start, which bounds the time for a large model
STARTS = 3
LARGE = 30  # nodes; beyond this, no attention is paid to what an edge passes
OVERLAP, INTRUDER, UPHILL, THROUGH, CROSSING = 400.0, 60.0, 14.0, 14.0, 2.5


def place(diagram: Diagram) -> Ints:
    """Each node's column and row, counted from the top left."""
    count, rng = len(diagram.nodes), np.random.default_rng(0)
    height = np.zeros(count, int)
    for _ in range(count):
        for parent, child in diagram.edges:
            height[parent] = min(count, max(height[parent], height[child] + 1))
    rows = height.max() - height
    start = np.column_stack([[2 * (rows[:at] == row).sum() for at, row in enumerate(rows)], rows])
    cells = np.argwhere(np.ones((start[:, 0].max() + 5, rows.max() + 2)))
    sweeps, best = min(SWEEPS, MOVES // count), start
    for _ in range(1 if count > LARGE or count < 7 else STARTS):
        spots = start.copy()
        for temperature in np.geomspace(8 if count <= LARGE else 0.5, 0.05, sweeps):
            for node in range(count):
                trials = np.repeat(spots[None], len(cells), axis=0)
                trials[:, node] = cells
                spots = trials[np.argmin(_cost(diagram, trials) - temperature * rng.gumbel(size=len(cells)))]
        best = min(best, spots, key=lambda layout: _cost(diagram, layout[None])[0])
    return np.column_stack([best[:, 0] - best[:, 0].min(), np.unique(best[:, 1], return_inverse=True)[1]])


def intruders(spots: Array, members: frozenset[int]) -> Array:
    """For each layout, how many other nodes touch the rectangle around these."""
    own, others = spots[:, sorted(members)], np.delete(spots, sorted(members), axis=1)
    reach = np.array([1, 0])
    inside = (others >= own.min(axis=1, keepdims=True) - reach) & (others <= own.max(axis=1, keepdims=True) + reach)
    return np.asarray(inside.all(axis=2).sum(axis=1))


def _cost(diagram: Diagram, spots: Array) -> Floats:
    """`spots` is shaped (layout, node, 2)."""
    x, y = spots[..., 0].astype(np.float32), spots[..., 1].astype(np.float32)
    cost: Floats = 0.7 * np.ptp(x, axis=1).astype(float) + np.ptp(y, axis=1)
    cost += OVERLAP * ((abs(x[:, :, None] - x[:, None]) < 2) & (y[:, :, None] == y[:, None])).sum(axis=(1, 2))
    for plate in diagram.plates:
        cost += INTRUDER * intruders(spots, plate.members) + 0.3 * np.ptp(x[:, sorted(plate.members)], axis=1)
    if not diagram.edges:
        return cost
    parents, children = np.array(diagram.edges).T
    across, down = x[:, children] - x[:, parents], y[:, children] - y[:, parents]
    sideways = np.array([2 if diagram.nodes[parent].role == "data" else 5 for parent in parents])
    cost += (0.2 * across**2 + down**2 + sideways * (down == 0) + UPHILL * (down < 0)).sum(axis=1)
    if len(diagram.nodes) > LARGE:
        return cost
    # Each node as seen from the start of each edge: how far along the edge it is, and how far to one side.
    right, below = x[:, None] - x[:, parents, None], y[:, None] - y[:, parents, None]
    across, down = across[..., None], down[..., None]
    along, aside = right * across + below * down, right * down - below * across
    between = (along > 0) & (along < across**2 + down**2)
    cost += THROUGH * (between & (abs(aside) < 0.8 * abs(down) + 0.3 * abs(across))).sum(axis=(1, 2))
    parted = aside[:, :, parents] * aside[:, :, children] < 0
    cost += CROSSING / 2 * (parted & parted.transpose(0, 2, 1)).sum(axis=(1, 2))
    return cost
