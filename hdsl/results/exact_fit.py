"""Notice a response that the model fits exactly. Its scale then falls to rounding error, where chains mix well."""

from collections.abc import Iterator

import numpy as np

from hdsl.expr import evaluate
from hdsl.ir import Program, shown
from hdsl.simulation import Draws, Reader

DRAWS = 5
ROUNDING = 1e-14  # of the response's own size
VANISHED = 1e-100  # for a response of 0


def exact_fits(program: Program, draws: Draws) -> Iterator[str]:
    """A doubt for each such line. Its posterior is improper, though every prior may be proper."""
    reader = Reader(draws, DRAWS)
    for line in program.observations:
        if line.law.family.location is None or not (scale := line.law.args[-1]).vars:
            continue
        sizes = np.abs(evaluate(line.value))
        sizes = np.broadcast_to(sizes, scale.dim.size) if scale.dim else np.max(sizes, keepdims=True).ravel()
        if any(
            (np.median(values, axis=0) < ROUNDING * sizes[run] + VANISHED).any()
            for run, values in reader.runs(scale, scale.dim)
        ):
            yield (
                f"the model fits some or all of {shown(line.name)} exactly, so the scale falls to 0 and the posterior "
                "is improper; look for constant or copied values, or keep the scale from 0 with a LogNormal prior"
            )
