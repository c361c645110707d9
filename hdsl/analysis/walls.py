"""The rows that bound the posterior, as the largest y does in `y ~ Uniform(0, b)`.

Without such a row the unknowns could take values that no draw has, and no importance weight shows it. So the draws are
pushed outwards, and a row is a bound if it rules out some of these probes that no other single term rules out too.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hdsl.analysis.marginal import can_integrate, marginals, term_of
from hdsl.analysis.ownership import Batch
from hdsl.arrays import Bools, Floats, Ints
from hdsl.expr import Dim, Expr
from hdsl.ir import Observation, Program
from hdsl.simulation import Draws, Reader, slices
from hdsl.simulation.reader import Deferred, scattered

PROBES = 500
FEWEST = 3  # probes that a row alone must rule out
MOST_COMPARED = 20_000  # distinct patterns; past this, each is taken for a bound


@dataclass(frozen=True)
class _Unmoved:
    """An unknown that is drawn on demand. It is conjugate, so no row bounds it."""

    source: Deferred
    chosen: Ints

    @property
    def size(self) -> int:
        return self.source.size

    def __call__(self, levels: Ints, chosen: Ints) -> Floats:
        return self.source(levels, self.chosen[chosen])


def bounding_rows(
    draws: Draws, program: Program, terms: Sequence[Expr], batches: Sequence[Sequence[Batch]], rng: np.random.Generator
) -> list[Ints]:
    """For each observation, the rows whose terms are bounds. Its `batches` have their own values integrated out."""
    reader = Reader(_probes(draws, program, rng))
    found = [_ruled_out(reader, *line, rng) for line in zip(program.observations, terms, batches, strict=True)]
    patterns = [pattern for rows in found for pattern in rows.values()]
    if not patterns:
        return [np.empty(0, np.intp) for _ in found]
    priors = [
        pattern for unknown in program.unknowns for _, pattern in _impossible(reader, term_of(unknown), unknown.dim)
    ]
    alone = iter(_unmatched(np.array(patterns + priors)))
    return [np.array([row for row in rows if next(alone)], np.intp) for rows in found]


def _probes(draws: Draws, program: Program, rng: np.random.Generator) -> Draws:
    """Draws moved by a share of the gap between two others, which follows the posterior's scales and correlations."""
    total = draws.shape[0] * draws.shape[1]
    chosen = scattered(total)[:PROBES]
    (one, other), share = rng.integers(total, size=(2, len(chosen))), rng.uniform(0, 2, (len(chosen), 1))
    values = {name: held.reshape(total, -1)[chosen] for name, held in draws.values.items()}
    for unknown in (unknown for unknown in program.unknowns if unknown.name in values):
        var, held = unknown.var, draws.values[unknown.name].reshape(total, -1)
        moved = values[var.name] + share * (held[one] - held[other])
        if var.discrete:  # which may be the same in every draw
            moved = np.round(moved + rng.uniform(-0.7, 0.7, moved.shape)).clip(var.low, var.high)
        else:
            moved = np.where((moved > var.low) & (moved < var.high), moved, values[var.name])
        values[var.name] = unknown.domain.arranged(moved)
    unmoved = {name: _Unmoved(source, chosen) for name, source in draws.deferred.items()}
    return Draws({name: moved[None] for name, moved in values.items()}, (1, len(chosen)), unmoved)


def _impossible(reader: Reader, term: Expr, dim: Dim | None) -> Iterator[tuple[int, Bools]]:
    for run, values in reader.runs(term, dim):
        out = ~(values > -np.inf)
        yield from ((run.start + int(at), out[:, at].copy()) for at in np.flatnonzero(out.sum(axis=0) >= FEWEST))


def _ruled_out(
    reader: Reader, part: Observation, term: Expr, batches: Sequence[Batch], rng: np.random.Generator
) -> dict[int, Bools]:
    """The probes that each row rules out, whatever its own values are."""
    found = dict(_impossible(reader, term, part.dim))
    for batch in batches:
        if can_integrate(part, batch) and not found.keys().isdisjoint(batch.rows.tolist()):
            for some in marginals(reader, part, batch, rng, fitted_with=None):
                for row, values in zip(some.rows.tolist(), some.log_likelihood.T, strict=True):
                    if row in found:
                        found[row] &= np.isneginf(values)
    return {row: out for row, out in found.items() if out.sum() >= FEWEST}


def _unmatched(patterns: Bools) -> Bools:
    """Whether each term rules out enough probes that any one other term allows."""
    packed = np.packbits(patterns, axis=1)
    _, firsts, back, copies = np.unique(packed, axis=0, return_index=True, return_inverse=True, return_counts=True)
    alone = copies == 1
    if len(firsts) <= MOST_COMPARED:
        out = patterns[firsts].astype(np.float32)
        for run in slices(len(out), len(out)):
            beyond = out[run] @ (1 - out).T
            beyond[np.arange(len(beyond)), np.arange(run.start, run.stop)] = np.inf
            alone[run] &= beyond.min(axis=1) >= FEWEST
    return np.asarray(alone[back])
