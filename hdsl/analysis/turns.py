"""Fill in responses, unknowns and recursions that read one another across time, each element after its inputs."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter

import numpy as np

from hdsl.arrays import Bools, Ints
from hdsl.density.hazards import written_name
from hdsl.errors import SpecError
from hdsl.expr import Dim, Expr, Var, call, take
from hdsl.expr.recursion import Recursion
from hdsl.simulation import Block, Reader, slices


@dataclass(frozen=True, eq=False)
class Track:
    """Some elements of `dim` that are yet to be worked out from `exprs`."""

    elements: Ints  # for each position in the variable or node that other lines read; -1 for one that is no element
    waiting: Ints
    exprs: Sequence[Expr]
    dim: Dim | None
    fill: Callable[[Ints], None]


def recursion_track(node: Recursion, tracks: Mapping[Expr, Track], reader: Reader) -> Track:
    """It waits from the first element that reads a waiting one. The reader holds its values, which are filled in."""
    series, values = node.series, reader.held(node)
    dim, steps = series.dim, (node.at(step, node.lags) for step in node.steps)
    exprs = [
        call("if_else", series.is_first, first, take(step, series.earlier))
        for first, step in zip(node.firsts, steps, strict=True)
    ]

    def fill(elements: Ints) -> None:
        block = Block(exprs, dim, elements)
        for state, found in enumerate(block.tape(reader.inputs(block))):
            values[:, state * dim.size + elements] = found

    track = Track(np.tile(np.arange(dim.size), len(exprs)), np.empty(0, np.intp), exprs, dim, fill)
    reached = np.any([waits for waits, _, _ in _waits(Block(exprs, dim), {**tracks, node: track})], axis=0)
    return replace(track, waiting=np.flatnonzero(series.reversed.up_to(np.broadcast_to(reached, dim.size))))


def _waits(block: Block, tracks: Mapping[Expr, Track]) -> Iterator[tuple[Bools, Track, Ints]]:
    """For each leaf that is a track's: the elements of the block that wait for it, and those that they wait for."""
    unsettled = {node.name for node, track in tracks.items() if isinstance(node, Var) and track.waiting.size}
    for key, leaf in block.leaves.items():
        if (track := tracks.get(leaf.node)) and leaf.positions is not None:
            read = track.elements[leaf.positions]
            waits = block.needs[key] & (leaf.positions >= 0) & np.isin(read, track.waiting)
            yield waits, track, read[waits]
        elif block.size and (names := leaf.node.vars & unsettled):
            cause = (
                f"{written_name(min(names))} is drawn step by step, but a line that is drawn with it reads all of it"
            )
            raise SpecError(cause, fix="read only its own level or its lag there")


def fill_in_turn(tracks: Mapping[Expr, Track], count: int) -> None:
    """In each of `count` draws."""
    graph: dict[tuple[Track, int], list[tuple[Track, int]]] = {}
    for track in tracks.values():
        graph |= {(track, element): [] for element in track.waiting.tolist()}
        for waits, other, read in _waits(Block(track.exprs, track.dim, track.waiting), tracks):
            for late, early in zip(track.waiting[waits].tolist(), read.tolist(), strict=True):
                graph[track, late].append((other, early))
    order = TopologicalSorter(graph)
    try:
        order.prepare()
    except CycleError:
        raise SpecError("the observed lines read one another, so none can be drawn first", fix="use lag()") from None
    while ready := order.get_ready():
        waves = defaultdict(list)
        for track, element in ready:
            waves[track].append(element)
        for track, wave in waves.items():
            elements = np.sort(wave)
            for run in slices(len(wave), count):
                track.fill(elements[run])
        order.done(*ready)
