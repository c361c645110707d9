"""Evaluate expressions and run statements for every draw, a cache-sized chunk of draws at a time."""

from collections.abc import Mapping, Sequence

import numpy as np

from hdsl.arrays import Floats
from hdsl.distributions import Law
from hdsl.expr import Dim, Expr, Reduce, Tape, walk
from hdsl.ir import Assign, Step
from hdsl.simulation.draw import draw_from
from hdsl.threads import for_each

type Values = Mapping[str, Floats]  # for each unknown by name, shaped (chain, draw, size)

CHUNK_ELEMENTS = 60_000
CHUNKS_WORTH_THREADS = 4


def _in_chunks(
    exprs: Sequence[Expr],
    values: Values,
    shape: tuple[int, ...],
    law: Law | None = None,
    rng: np.random.Generator | None = None,
) -> Floats:
    """The first expression's values, or draws from the law whose expressions these are."""
    tape, count, size = Tape(exprs), shape[0] * shape[1], shape[2]
    flat = {name: values[name].reshape(count, -1) for expr in exprs for name in expr.vars}
    result, step = np.empty((count, size)), max(1, CHUNK_ELEMENTS // max(tape.width, size))
    starts = range(0, count, step)
    # A stream for each chunk makes the draws the same with threads as without.
    streams = rng.spawn(len(starts)) if rng and len(starts) >= CHUNKS_WORTH_THREADS else None

    def fill(start: int) -> None:
        part, own = slice(start, start + step), streams[start // step] if streams else rng
        parts = tape({name: array[part] for name, array in flat.items()})
        result[part] = draw_from(law, parts, result[part].shape, own) if law and own else parts[0]

    # A sum by level adapts to how often it is used, so its rounding would depend on the threads.
    adapts = bool(streams) and any(isinstance(node, Reduce) and node.index and node.vars for node in walk(exprs))
    for_each(fill, starts, threaded=bool(streams) and not adapts)
    return result.reshape(shape)


def evaluate_over(expr: Expr, dim: Dim | None, values: Values, draws: tuple[int, int]) -> Floats:
    """An expression in every draw, shaped (chain, draw, size)."""
    return _in_chunks([expr], values, (*draws, dim.size if dim else 1))


def run_forward(
    steps: Sequence[Step], values: Values, draws: tuple[int, int], rng: np.random.Generator
) -> dict[str, Floats]:
    """The values, with each step's added in turn. `draws` is the number of chains and of draws in each."""
    known = dict(values)
    for step in steps:
        if isinstance(step, Assign):
            known[step.name] = evaluate_over(step.expr, step.var.dim, known, draws)
        else:
            drawn = _in_chunks(step.law.exprs, known, (*draws, step.size), step.law, rng)
            known[step.name] = step.domain.arranged(drawn)
    return known
