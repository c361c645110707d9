"""Unknowns with too many levels to hold, drawn whenever they are read.

Each level has a random stream of its own, fixed by the seed, the unknown's name and the level's position. So a level
has the same draws whichever others are read with it, and reading a few scattered levels costs only those.
"""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from hdsl.arrays import Floats, Ints
from hdsl.distributions.continuous import BETA, GAMMA, NORMAL
from hdsl.expr import Expr, Operation, Var, walk
from hdsl.expr.build import replace_parts
from hdsl.ir import Assign, Step, Unknown
from hdsl.simulation.blocks import Block
from hdsl.simulation.draw import draw_from, draw_rows
from hdsl.simulation.reader import Draws, Reader, Values, in_chunks, is_wide, scalars_in_chunks, scattered
from hdsl.simulation.serial import draw_in_turn
from hdsl.threads import cores, for_each

# These use their stream strictly in turn, so that a thinned reading may stop early.
_SEQUENTIAL = (NORMAL, BETA, GAMMA)
DRAWS_WORTH_THREADS, LEVELS_WORTH_THREADS = 1000, 32


@dataclass(eq=False)
class Redraw:
    """`unknown`, drawn from its law given the `parents`."""

    unknown: Unknown
    parents: Draws
    seed: int
    _readers: dict[int, Reader] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return self.unknown.size

    def __call__(self, levels: Ints, chosen: Ints) -> Floats:
        law, order = self.unknown.law, scattered(self.parents.shape[0] * self.parents.shape[1])
        turns = np.argsort(order)[chosen]
        count = int(turns.max()) + 1 if law.plain and law.family in _SEQUENTIAL else len(order)
        if count not in self._readers:
            self._readers[count] = Reader(self.parents, chosen=order[:count])
        block = Block(law.exprs, self.unknown.dim, levels)
        parts = [
            np.broadcast_to(part, (count, len(levels))).T for part in block.tape(self._readers[count].inputs(block))
        ]
        found = np.empty((len(levels), count))

        def fill(share: slice) -> None:
            found[share] = draw_rows(law, [part[share] for part in parts], self._streams(levels[share]))

        threaded = count >= DRAWS_WORTH_THREADS and len(levels) >= LEVELS_WORTH_THREADS
        step = -(-len(levels) // cores()) if threaded else len(levels)
        for_each(fill, [slice(start, start + step) for start in range(0, len(levels), step)], threaded=threaded)
        return found.T[turns]

    def _streams(self, levels: Ints) -> Iterator[np.random.Generator]:
        """One generator, moved to each level's stream in turn, which is much quicker than making one for each."""
        source = np.random.Philox(key=[self.seed, zlib.crc32(self.unknown.name.encode())])
        rng, start = np.random.Generator(source), source.state
        for level in levels.tolist():
            start["state"]["counter"][-1] = level
            source.state = start
            yield rng


def run_deferring(steps: Sequence[Step], values: Values, shape: tuple[int, int], rng: np.random.Generator) -> Draws:
    """The values, with each step's added in turn. An unknown with many levels is left to be drawn when it is read."""
    known, deferred = dict(values), dict[str, Redraw]()
    draws = Draws(known, shape, deferred)
    shared = _shared_parts(steps, values)
    parts = dict(zip((var.name for var in shared.values()), scalars_in_chunks([*shared], values, shape), strict=True))
    for step in steps:
        if isinstance(step, Unknown) and can_defer(step):
            deferred[step.name] = Redraw(step, draws, int(rng.integers(2**53)))
        elif isinstance(step, Assign):
            known[step.name] = draws.evaluate(step.expr, step.var.dim)
        elif step.is_serial:
            known[step.name] = np.full((*shape, step.size), np.nan)
            draw_in_turn(step, Reader(draws), rng)
        elif step.vars.isdisjoint(deferred):
            exprs = [replace_parts(e, shared) for e in step.law.exprs] if shared and not step.dim else step.law.exprs
            known[step.name] = step.domain.arranged(in_chunks(exprs, known | parts, (*shape, step.size), step.law, rng))
        else:
            reader = Reader(draws)
            drawn = draw_from(
                step.law, [reader.whole(e, e.dim) for e in step.law.exprs], (reader.count, step.size), rng
            )
            known[step.name] = step.domain.arranged(reader.by_chain(drawn))
    return draws


def _shared_parts(steps: Sequence[Step], values: Values) -> dict[Expr, Var]:
    """The scalars that single unknowns' laws make from the values alone, each with a name.

    Coefficients that were collapsed together rest on the same sums over the levels.
    """
    singles = [step for step in steps if isinstance(step, Unknown) and not step.dim]
    if len(singles) < 2:
        return {}
    given = frozenset(values) - {step.name for step in steps}
    nodes = walk((expr for step in singles for expr in step.law.exprs), lambda node: not node.vars <= given)
    parts = [node for node in nodes if node.vars and node.vars <= given and node.children and not node.dim]
    return {part: Var(f"`part{number}") for number, part in enumerate(parts)}


def can_defer(step: Step) -> bool:
    if not (isinstance(step, Unknown) and is_wide(step.dim)) or step.is_tied or step.law.family.whole_vectors:
        return False
    return not any(isinstance(node, Operation) for node in walk(step.law.exprs))  # a saved fit has no record of one
