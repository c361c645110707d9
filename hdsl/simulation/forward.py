"""Evaluate expressions and run statements for every draw, a cache-sized chunk of draws at a time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from hdsl.arrays import Floats
from hdsl.expr import Dim, Expr, Tape
from hdsl.ir import Assign, Step
from hdsl.simulation.draw import draw_from

type Values = Mapping[str, Floats]  # for each unknown by name, shaped (chain, draw, size)

CHUNK_ELEMENTS = 60_000


def _in_chunks(
    exprs: Sequence[Expr],
    values: Values,
    shape: tuple[int, ...],
    finish: Callable[[list[Floats], tuple[int, int]], Floats],
) -> Floats:
    tape, count, size = Tape(exprs), shape[0] * shape[1], shape[2]
    flat = {name: values[name].reshape(count, -1) for expr in exprs for name in expr.vars}
    result = np.empty((count, size))
    for part in _chunks(count, max(tape.width, size)):
        result[part] = finish(tape({name: array[part] for name, array in flat.items()}), result[part].shape)
    return result.reshape(shape)


def _chunks(count: int, width: int) -> Iterator[slice]:
    step = max(1, CHUNK_ELEMENTS // width)
    return (slice(start, start + step) for start in range(0, count, step))


def evaluate_over(expr: Expr, dim: Dim | None, values: Values, draws: tuple[int, int]) -> Floats:
    """An expression in every draw, shaped (chain, draw, size)."""
    return _in_chunks([expr], values, (*draws, dim.size if dim else 1), lambda parts, shape: parts[0])


def run_forward(
    steps: Sequence[Step], values: Values, draws: tuple[int, int], rng: np.random.Generator
) -> dict[str, Floats]:
    """The values, with each step's added in turn. `draws` is the number of chains and of draws in each."""
    known = dict(values)
    for step in steps:
        if isinstance(step, Assign):
            known[step.name] = evaluate_over(step.expr, step.var.dim, known, draws)
        else:
            drawn = _in_chunks(step.law.exprs, known, (*draws, step.size), partial(draw_from, step.law, rng=rng))
            known[step.name] = np.sort(drawn, axis=-1) if step.ordered else drawn
    return known
