"""Run statements over draws: recover what the rewrites took out, and compute what was derived."""

from hdsl.simulation.blocks import Block, slices, spaced
from hdsl.simulation.draw import draw_from
from hdsl.simulation.reader import Draws, Reader, Values, is_wide
from hdsl.simulation.redraw import Redraw, run_deferring
from hdsl.simulation.serial import draw_in_turn

__all__ = [
    "Block", "Draws", "Reader", "Redraw", "Values",
    "draw_from", "draw_in_turn", "is_wide", "run_deferring", "slices", "spaced",
]  # fmt: skip
