"""The plate diagram as a figure. Lengths are in points, and y runs down.

Nodes lie on a grid, so that each plate is a rectangle that holds its members and no others. Layered layouts, Graphviz's
among them, cannot cross plates. This one anneals: each node in turn moves to a cell drawn by how good the whole picture
would then be. A node is two columns wide, so it can sit between two others.
"""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch, Rectangle

from hdsl.arrays import Array, Floats, Ints
from hdsl.reporting.canvas import BLUE, GREY, INK, Picture, finished, fitted_label
from hdsl.reporting.diagram.structure import Diagram, Node, Plate
from hdsl.reporting.formats import columns_wide

LETTER, LINE, MARGIN = 6.1, 12.5, 8.0
PAD, BAND = 6.0, 15.0  # between the borders of two plates: at the sides and top, and at the foot, where the label is
_LOOKS: dict[str, dict[str, object]] = {
    "observed": {"facecolor": "#C9CED3", "edgecolor": INK},
    "unknown": {"facecolor": "white", "edgecolor": INK},
    "new": {"facecolor": "white", "edgecolor": INK, "linestyle": "--"},
    "derived": {"facecolor": "white", "edgecolor": INK},
    "data": {"facecolor": "#E9EBED", "edgecolor": GREY, "linewidth": 0.6},
}
SWEEPS = 40
MOVES = 900  # the most for each start, which bounds the time for a large model
STARTS = 3
LARGE = 30  # nodes; beyond this, no attention is paid to what an edge passes
OVERLAP, INTRUDER, UPHILL, THROUGH, CROSSING = 400.0, 60.0, 14.0, 14.0, 2.5


def draw(diagram: Diagram) -> Picture:
    spots = place(diagram)
    plates = _whole_plates(diagram, spots)
    texts = [[part for line in node.lines for part in fitted_label(line, 20).split("\n")] for node in diagram.nodes]
    sizes = np.array([(LETTER * max(map(columns_wide, lines)) + 18, LINE * len(lines) + 10) for lines in texts])
    labels = [fitted_label(plate.label, 22, lines=1) for plate in plates]
    cell = np.array([max(sizes[:, 0].max(), *(5.2 * columns_wide(label) for label in labels), 0), sizes[:, 1].max()])
    corners = np.array([(spots[sorted(p.members)].min(axis=0), spots[sorted(p.members)].max(axis=0)) for p in plates])
    corners = corners.reshape(-1, 2, 2)
    insets = _insets(corners) * [[PAD, PAD], [PAD, BAND]]
    centres = _centres(spots, corners, insets, cell)
    boxes = np.array(
        [
            (centres[own].min(axis=0) - cell / 2 - inset[0], centres[own].max(axis=0) + cell / 2 + inset[1])
            for own, inset in zip((sorted(plate.members) for plate in plates), insets, strict=True)
        ]
    ).reshape(-1, 2, 2)
    points = np.concatenate([centres - sizes / 2, centres + sizes / 2, *boxes])
    low, high = points.min(axis=0) - MARGIN, points.max(axis=0) + MARGIN
    figure = Picture(figsize=tuple((high - low) / 72))
    figure.set_layout_engine("none")
    axes = figure.add_axes((0, 0, 1, 1), xlim=(low[0], high[0]), ylim=(high[1], low[1]))
    axes.set_axis_off()
    for label, box in zip(labels, boxes, strict=True):
        _plate(axes, label, box, boxes)
    shapes = [_node(axes, *parts) for parts in zip(diagram.nodes, texts, centres, sizes, strict=True)]
    for parent, child in diagram.edges:
        ends = {"patchA": shapes[parent], "patchB": shapes[child], "shrinkA": 0, "shrinkB": 1}
        style = {"arrowstyle": "-|>", "mutation_scale": 11, "color": INK, "linewidth": 0.9, "zorder": 2}
        axes.add_artist(FancyArrowPatch(centres[parent], centres[child], **(ends | style)))  # type: ignore[arg-type]
    return finished(figure)


def _whole_plates(diagram: Diagram, spots: Ints) -> list[Plate]:
    """A plate whose rectangle would take in a stranger is drawn around each of its members instead."""
    return [
        Plate(plate.label, members)
        for plate in diagram.plates
        for members in (
            [frozenset([member]) for member in sorted(plate.members)]
            if intruders(spots[None], plate.members)[0]
            else [plate.members]
        )
    ]


def _insets(corners: Ints) -> Ints:
    """For each side of each plate, how many borders out it lies: one more than any inner plate that ends there too."""
    depths = np.ones(corners.shape, int)
    for outer in reversed(range(len(corners))):
        for inner in range(outer + 1, len(corners)):
            if (corners[inner, 0] <= corners[outer, 1]).all() and (corners[outer, 0] <= corners[inner, 1]).all():
                shared = corners[inner] == corners[outer]
                depths[outer] = np.maximum(depths[outer], shared * (depths[inner] + 1))
    return depths


def _centres(spots: Ints, corners: Ints, insets: Floats, cell: Floats) -> Floats:
    """Each gap between rows has room for the borders that run along it."""
    above, below = np.zeros((2, spots[:, 1].max() + 1))
    np.maximum.at(above, corners[:, 0, 1].astype(int), insets[:, 0, 1])
    np.maximum.at(below, corners[:, 1, 1].astype(int), insets[:, 1, 1])
    tops = np.cumsum([0, *(cell[1] + np.maximum(28, below[:-1] + above[1:] + 14))])
    pitch = cell[0] + max(20, insets[:, :, 0].max(axis=0, initial=0).sum() + PAD)
    return np.column_stack([spots[:, 0] * pitch / 2, tops[spots[:, 1]]])


def _plate(axes: Axes, label: str, box: Floats, boxes: Floats) -> None:
    (left, top), (right, foot) = box
    axes.add_artist(Rectangle((left, top), right - left, foot - top, facecolor=(BLUE, 0.04), edgecolor=BLUE, lw=0.9))
    # The label takes the corner that fewer other plates cover.
    covered = [((boxes[:, 0] < (x, foot)) & (boxes[:, 1] > (x, foot))).all(axis=1).sum() for x in (left, right)]
    at_left = covered[0] < covered[1] or (
        covered[0] == covered[1] and left == boxes[:, 0, 0].min() and right < boxes[:, 1, 0].max()
    )
    x, side = (left + 4, "left") if at_left else (right - 4, "right")
    axes.text(x, foot - 4, label, ha=side, va="baseline", size=8.5, color=BLUE, zorder=5)


def _node(axes: Axes, node: Node, lines: list[str], centre: Floats, size: Floats) -> FancyBboxPatch:
    style = f"round,pad=0,rounding_size={min(16, size[1] / 2)}" if node.distribution else "square,pad=0"
    shape = FancyBboxPatch(tuple(centre - size / 2), size[0], size[1], style, zorder=3)
    shape.set(**_LOOKS[node.role])
    axes.add_artist(shape)
    for number, line in enumerate(lines):
        is_law = bool(node.distribution) and number == len(lines) - 1
        y = centre[1] + LINE * (number - (len(lines) - 1) / 2) + 3.4
        axes.text(centre[0], y, line, ha="center", size=8.5 if is_law else 10, color=INK, zorder=4)
    return shape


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
