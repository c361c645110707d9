"""Which latent values a row may have set by itself, and which other terms read them.

A row owns a value that no other row of its column depends on, and a missing cell that it reads. A label counts even
where a few rows share it, since one of them can rule out an outcome that the others allow.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from hdsl.analysis.quadrature import node_count
from hdsl.arrays import Bools, Ints
from hdsl.expr import Apply, Expr, Operation, Product, Reduce, Take, Var, evaluate, walk
from hdsl.expr.functions import WHOLE_VECTOR
from hdsl.ir import BoundModel, Observation, Unknown

FEW, MANY = 8, 100  # terms that read a value
MOST_WORK = 128  # nodes times terms, for a row to sum over the labels that it shares

type Statement = Unknown | Observation
type Reads = dict[tuple[str, int], Ints]  # an unknown's position at each element, or -1; the number keeps arrays apart


@dataclass(frozen=True, eq=False)
class Elements:
    """Some elements of a statement, in the order of the rows that they bear on."""

    statement: Statement
    elements: Ints
    rows: Ints  # counted within the batch


@dataclass(frozen=True, eq=False)
class Batch:
    """Rows of one observation that own one value of each of the same unknowns, which may repeat."""

    rows: Ints
    unknowns: tuple[Unknown, ...]
    levels: Ints  # shaped (row, unknown)
    others: tuple[Elements, ...]  # what else reads those values, beside the rows and the values' own priors
    tangled: bool  # one of the unknowns is also read whole, as by a sum, so `others` is not all

    def part(self, run: slice) -> Batch:
        ends = [(terms, slice(*np.searchsorted(terms.rows, [run.start, run.stop]))) for terms in self.others]
        others = (Elements(t.statement, t.elements[s], t.rows[s] - run.start) for t, s in ends if s.stop > s.start)
        return Batch(self.rows[run], self.unknowns, self.levels[run], tuple(others), self.tangled)


class Ownership:
    """Terms are numbered through the unknowns' priors and on through the observations, so a value has its prior's."""

    def __init__(self, model: BoundModel) -> None:
        program = model.program
        self.unknowns = program.unknowns
        self.statements: tuple[Statement, ...] = (*program.unknowns, *program.observations)
        sizes = [statement.dim.size if statement.dim else 1 for statement in self.statements]
        self.starts = np.cumsum([0, *sizes])
        self.tangled = {name for factor in program.factors for name in factor.vars}
        self.reads = self._local_reads(self.tangled)
        self.needs = self._without_series()
        observed = {line.name for line in model.responses}
        cells = {name for q in model.quantities if q.name in observed for name in q.expr.vars}
        kinds = [
            (u.name in cells, u.var.discrete and u.name not in self.tangled, node_count([u.var])) for u in self.unknowns
        ]
        is_cell, is_discrete, self.nodes = np.repeat(kinds + [(0, 0, 1)] * len(program.observations), sizes, axis=0).T
        self.is_cell, self.is_discrete = is_cell > 0, is_discrete > 0

    def span(self, statement: Statement) -> Ints:
        at = next(at for at, known in enumerate(self.statements) if known is statement)
        return np.arange(self.starts[at], self.starts[at + 1])

    def batches(self, part: Observation, rows: Ints, held: Ints | None = None) -> Iterator[Batch]:
        """Those of the `rows` that own anything. Each is left out alone, or else with all the terms `held`."""
        if not self.reads.nnz or not len(rows):
            return
        terms, kept = self.span(part)[rows], np.ones(self.starts[-1], bool)
        kept[held if held is not None else []] = False
        owned = self._owned(part, terms, kept, alone=held is None)
        others = (owned @ self.reads.T.multiply(kept) > owned).tocsr()
        owners = np.searchsorted(self.starts, owned.indices, "right") - 1
        alike = defaultdict(list)
        for at in np.flatnonzero(np.diff(owned.indptr)):
            shared = others.indptr[at + 1] - others.indptr[at] > (held is None)
            alike[shared, *owners[owned.indptr[at] : owned.indptr[at + 1]].tolist()].append(at)
        for (_, *unknowns), members in alike.items():
            levels = owned[members].indices.reshape(len(members), -1) - self.starts[unknowns]
            readers = tuple(self._by_statement(others[members], terms[members]))
            own = tuple(self.unknowns[at] for at in unknowns)
            yield Batch(rows[members], own, levels, readers, any(u.name in self.tangled for u in own))

    def _owned(self, part: Observation, terms: Ints, kept: Bools, *, alone: bool) -> Any:
        """For each of these terms, the values to integrate out."""
        observations = self.statements[len(self.unknowns) :]
        everywhere, in_column = (
            np.concatenate([self.span(o) for o in observations if name in (None, o.name)]) for name in (None, part.name)
        )
        readers, rivals = (
            _closure(self.reads[some[kept[some]]], self.needs).sum(axis=0) for some in (everywhere, in_column)
        )
        few = (readers <= FEW) & (np.arange(len(kept)) < self.starts[len(self.unknowns)])

        def reached(own: Bools) -> Any:
            links = self.needs.multiply(own)
            if alone:  # a value that hangs on the row's own, and on no other row of the column, would give it away
                links = links + self.needs.T.multiply(own & (rivals == 0))
            return _closure(self.reads[terms].multiply(own), links.tocsr())

        own = few & ((rivals <= alone) | self.is_cell)
        wider = reached(own | self.is_discrete)
        cheap = wider @ np.log(self.nodes) + np.log((wider @ self.reads.T).sum(axis=1).clip(1)) <= np.log(MOST_WORK)
        owned = (reached(own) + wider.multiply(cheap[:, None])).tocsr()
        owned.sort_indices()
        return owned

    def _without_series(self) -> Any:
        """The reads, less a series' of its own elements. A row's element is integrated given those on both sides."""
        ends = self.reads.nonzero()
        apart = np.not_equal(*(np.searchsorted(self.starts, end, "right") for end in ends))
        return sparse.csr_array((np.ones(apart.sum(), bool), tuple(end[apart] for end in ends)), self.reads.shape)

    def _by_statement(self, readers: Any, own: Ints) -> Iterator[Elements]:
        rows, terms = readers.nonzero()
        rows, terms = rows[terms != own[rows]], terms[terms != own[rows]]
        statements = np.searchsorted(self.starts, terms, "right") - 1
        for at in np.unique(statements):
            yield Elements(self.statements[at], terms[statements == at] - self.starts[at], rows[statements == at])

    def _local_reads(self, tangled: set[str]) -> Any:
        """Which terms read which values. Values that very many terms depend on are left out."""
        starts = {unknown.name: start for unknown, start in zip(self.unknowns, self.starts, strict=False)}
        size, pairs = self.starts[-1], [np.empty((2, 0), np.intp)]
        shared = np.zeros(size, bool)
        for statement, start in reversed(list(zip(self.statements, self.starts, strict=False))):
            count = statement.dim.size if statement.dim else 1
            whole = [statement.law.args[at] for at in statement.law.family.whole_vectors]
            tangled.update(*(expr.vars for expr in whole))
            exprs = [expr for expr in statement.law.exprs if expr not in whole]
            for (name, _), positions in _reads(exprs, tangled).items():
                elements = np.flatnonzero((positions := np.broadcast_to(positions, count)) >= 0)
                values = starts[name] + positions[elements]
                distinct, readers = np.unique(values, return_counts=True)
                shared[distinct[readers > MANY]] = True
                shared[values[shared[start + elements]]] = True
                pairs.append(np.array([start + elements, values])[:, ~shared[values]])
        for unknown in self.unknowns:
            shared[self.span(unknown)] |= unknown.joint is not None
        terms, values = np.concatenate(pairs, axis=1)
        local = ~shared[values]
        return sparse.csr_array((np.ones(local.sum(), bool), (terms[local], values[local])), (size, size))


def _closure(reached: Any, links: Any) -> Any:
    reached = reached.tocsr()
    reached.eliminate_zeros()
    while (wider := reached + reached @ links).nnz > reached.nnz:
        reached = wider
    return reached


def _reads(exprs: Sequence[Expr], tangled: set[str]) -> Reads:
    """`tangled` gains the unknowns that are read whole, as by a sum over their levels."""
    found: dict[Expr, Reads] = defaultdict(dict)

    def where(reads: Reads, condition: Bools) -> Reads:
        if condition.all():
            return reads
        return _keyed([(name, np.where(condition, positions, -1)) for (name, _), positions in reads.items()])

    for node in walk(exprs, lambda node: node.vars):
        if not node.vars:
            continue
        parts = [found[child] for child in node.children]
        if isinstance(node, Var):
            found[node] = _keyed([(node.name, np.arange(node.dim.size) if node.dim else np.array(0))])
        elif isinstance(node, Take):
            size, at = node.index.into.size, node.index.values
            found[node] = _keyed([(name, np.broadcast_to(p, size)[at]) for (name, _), p in parts[0].items()])
        elif isinstance(node, Reduce | Product | Operation) or getattr(node, "function", "") in WHOLE_VECTOR:
            tangled |= node.vars
        elif isinstance(node, Apply):
            first, last = node.children[0], node.children[-1]
            if node.function == "mul" and not (first.vars and last.vars):
                parts = [where(parts[0] | parts[1], evaluate(last if first.vars else first) != 0)]
            elif node.function == "if_else" and not first.vars:
                parts = [where(parts[1], evaluate(first) != 0), where(parts[2], evaluate(first) == 0)]
            found[node] = {key: positions for part in parts for key, positions in part.items()}
    return {key: p for expr in exprs for key, p in found[expr].items()}


def _keyed(reads: Sequence[tuple[str, Ints]]) -> Reads:
    return {(name, id(positions)): positions for name, positions in reads}
