"""Sum out a label whose elements form chains: each term reads one element, or two that are neighbours.

That covers a label that reads its own lag, as in a hidden Markov model, and rows that read a label and its lag. The
terms are written out at each value and pair of values, the forward algorithm sums them, and whole paths are redrawn.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from hdsl.arrays import Array, Bools, Ints
from hdsl.density.pairs import Pairs, TangledError, pairs_read
from hdsl.distributions import Family, Law
from hdsl.distributions.categorical import pick
from hdsl.distributions.family import WHOLE
from hdsl.expr import (
    Apply,
    Const,
    Data,
    Dim,
    Expr,
    Index,
    Reduce,
    Take,
    Var,
    call,
    compose,
    evaluate,
    restrict,
    substitute,
    sum_by,
    sum_of,
    take,
    walk,
)
from hdsl.expr.build import rebuild
from hdsl.expr.chains import ChainSum, draw_paths
from hdsl.expr.series import Series
from hdsl.ir import Factor, Plan, Program, Unknown, shown, suffixed
from hdsl.passes.cells import Partition, cells_of
from hdsl.passes.pool import WORTHWHILE

MOST_STATES = 16  # the work grows as their cube


def sum_out_chain(program: Program, label: Unknown, values: Sequence[float]) -> Plan | None:
    if (chain := Chain.of(program, label, values)) is None:
        return None
    tables = chain.tables()
    factors = [chain.summed(tables), *chain.rest()]
    redraw = replace(label, law=Law(chain.family(), tuple(tables)))
    note = f"summed out {shown(label.name)} by the forward algorithm, to be redrawn exactly"
    return Plan(program.marginalised(label, factors), (redraw,), (note,))


def _lined_up(dim: Dim, reads: Sequence[Pairs]) -> Series:
    """The chains that these pairs make. Each starts at an end whose own law, which is read first, reads no other."""
    from scipy import sparse
    from scipy.sparse import csgraph

    low, high = np.unique(np.concatenate([np.array(read)[:, read.are_two] for read in reads], axis=1), axis=1)
    links = sparse.coo_array((np.ones(len(low)), (low, high)), (dim.size, dim.size))
    count, owners = csgraph.connected_components(links, directed=False)
    neighbours = np.bincount(np.concatenate([low, high]), minlength=dim.size)
    if neighbours.max() > 2 or len(low) != dim.size - count:
        raise TangledError
    ranked = np.lexsort((reads[0].are_two, neighbours > 1, owners))
    starts = ranked[np.searchsorted(owners[ranked], np.arange(count))]
    depths = csgraph.dijkstra(links, directed=False, indices=starts, unweighted=True, min_only=True)
    order = np.lexsort((depths, owners))
    return Series.of(dim, order, depths[order] > 0)


class _Part(NamedTuple):
    """The elements of a term that read two labels, or else those that read one, with the later step of each."""

    term: Expr
    paired: bool
    picked: Expr
    steps: Index

    @property
    def by_step(self) -> Expr:
        return self.picked if self.steps.is_identity else summed_by(self.picked, self.steps)


class Chain:
    """A label's elements as steps: series by series, each from its start."""

    def __init__(self, label: Var, values: Sequence[float], terms: Sequence[Expr]) -> None:
        """The label's own term comes first."""
        assert label.dim
        self.label, self.values, self.steps = label, values, Dim("step", label.dim.size)
        self.reads = [(term, pairs_read(term, label)) for term in terms]
        self.series = series = _lined_up(label.dim, [read for _, read in self.reads])
        self.owners = Index("series", series.owners[series.order.values], self.steps, Dim("series", len(series.starts)))
        self.before, self.now = Var(suffixed(label.name, "before")), Var(suffixed(label.name, "now"))
        self._done: dict[tuple[Expr, Index], Expr] = {}
        self.parts = [
            self._placed(term, read, paired)
            for term, read in self.reads
            for paired in np.unique(read.are_two[read.high >= 0]).tolist()
        ]

    @classmethod
    def of(cls, program: Program, label: Unknown, values: Sequence[float]) -> Chain | None:
        """None unless its elements form chains. What another chain's sum reads is tied together along each series."""
        terms = [line.log_density() for line in program.readers(label.name) if line is not label]
        is_tied = any(isinstance(node, ChainSum) and label.name in node.vars for node in walk(terms))
        if label.dim is None or len(values) > MOST_STATES or is_tied:
            return None
        try:
            return cls(label.var, values, [label.law.log_density(label.var), *terms])
        except TangledError:
            return None

    def tables(self, without: Expr | None = None) -> list[Expr]:
        """The children of `ChainSum`, from all terms or from all but one."""
        parts = [part for part in self.parts if part.term is not without]
        own, moves = (sum_of(part.by_step for part in parts if part.paired == paired) for paired in (False, True))
        values = self.values
        return [self.at(own, now, now) for now in values] + [self.at(moves, *pair) for pair in product(values, values)]

    def at(self, term: Expr, before: float, now: float) -> Expr:
        return substitute(term, {self.before.name: Const(before), self.now.name: Const(now)})

    def steps_of(self, read: Pairs) -> Ints:
        """The later step that each element reads; any step for one that reads none."""
        low, high = (self.series.places[np.where(read.high < 0, 0, part)] for part in read)
        return np.where(low > high, low, high)

    def _placed(self, term: Expr, read: Pairs, paired: bool) -> _Part:
        chosen = np.flatnonzero((read.high >= 0) & (read.are_two == paired))
        series, steps = self.series, self.steps_of(read)[chosen]
        ranks = np.argsort(steps, kind="stable")
        chosen, steps, dim = chosen[ranks], steps[ranks], Dim("term", len(chosen))
        if np.array_equal(steps, np.flatnonzero(series.follows | (not paired))):
            # One for each step. The moves into a first step are not read, so the next step's may stand there.
            nearest = np.searchsorted(steps, np.arange(self.steps.size)).clip(max=len(steps) - 1)
            chosen, now, steps, dim = chosen[nearest], steps[nearest], np.arange(self.steps.size), self.steps
        else:
            now = steps
        assert term.dim
        picked = self.picked(term, Index("at_step", chosen, dim, term.dim), series.order.values[now])
        return _Part(term, paired, picked, Index("step", steps, dim, self.steps))

    def summed(self, tables: Sequence[Expr]) -> Factor:
        """Series that are alike in all that they read, such as equal capture histories, are summed once."""
        owners, name = self.owners, shown(self.label.name)
        kinds = self._kinds()
        _, firsts, counts = np.unique(kinds, return_index=True, return_counts=True)
        if len(firsts) > WORTHWHILE * len(kinds):
            return Factor(name, ChainSum(owners, *tables), owners.into)
        steps, members = owners.members(firsts)
        kept = Index("kept_step", steps, Dim("kept_step", len(steps)), self.steps)
        distinct = Index("series", members, kept.dim, Dim("distinct_series", len(firsts)))
        summed = ChainSum(distinct, *(restrict(table, kept) for table in tables))
        return Factor(name, Data("n_alike", counts, distinct.into) * summed, distinct.into)

    def _kinds(self) -> Ints:
        """A number for each series, which is the same only for those whose terms are sure to be equal."""
        owners, starts, marks = self.owners.values, self.series.starts, []
        for number, (_, paired, picked, steps) in enumerate(self.parts):
            if len(starts) == 1 or not steps.dim or (cells := cells_of([picked], steps.dim, "step")) is None:
                return np.arange(len(starts))
            series, is_read = owners[steps.values], self.series.follows[steps.values] | (not paired)
            depths = steps.values - starts[series]
            marks.append(np.array([series, depths, np.full(len(series), number), cells.of.values]).T[is_read])
        table = np.concatenate(marks)
        table = table[np.lexsort(table.T[::-1])]
        seen: dict[bytes, int] = {}
        runs = np.split(table[:, 1:], np.flatnonzero(np.diff(table[:, 0])) + 1)
        return np.array([seen.setdefault(run.tobytes(), len(seen)) for run in runs])

    def rest(self) -> Iterator[Factor]:
        """The elements of each term that read none of the label."""
        for term, read in self.reads:
            if term.dim and (chosen := np.flatnonzero(read.high < 0)).size:
                some = Index("at_term", chosen, Dim("term", len(chosen)), term.dim)
                yield Factor(shown(self.label.name), self.picked(term, some, chosen), some.dim)

    def picked(self, root: Expr, index: Index, now: Ints) -> Expr:
        """Some elements of an expression, in `self.now` where they read the labels `now`, and else in `self.before`."""
        name, done = self.label.name, self._done
        for node in walk([root], lambda node: name in node.vars and isinstance(node, Apply)):
            if (node, index) in done:
                continue
            if name not in node.vars:
                found = restrict(node, index)
            elif isinstance(node, Apply):
                parts = [done[child, index] for child in node.children]
                is_settled = node.function == "if_else" and not parts[0].vars
                found = (
                    _either(evaluate(parts[0]) != 0, parts[1], parts[2], index.dim)
                    if is_settled
                    else rebuild(node, parts)
                )
            elif isinstance(node, Take):
                found = self.picked(node.source, compose(node.index, index), now)
            elif isinstance(node, Reduce) and node.index and node.source.dim and index.dim:
                members, owners = node.index.members(index.values)
                some = Dim("member", len(members))
                parts = [self.picked(node.source, Index("member", members, some, node.source.dim), now[owners])]
                found = summed_by(parts[0], Index("owner", owners, some, index.dim))
            else:
                found = _either(index.values == now, self.now, self.before, index.dim)
            done[node, index] = found
        return done[root, index]

    def family(self) -> Family:
        """The law of whole paths, given the tables of `ChainSum`."""
        series, values, count = self.series, self.values, len(self.values)

        def log_density(x: Expr, *tables: Expr) -> Expr:
            places = Index("step", series.places, series.dim, self.steps)
            own, *moves = (
                pick(x, values, [take(table, places) for table in tables[at : at + count]])
                for at in range(0, len(tables), count)
            )
            whole = take(take(ChainSum(self.owners, *tables), self.owners), places)
            return own + call("if_else", series.is_first, -whole, pick(take(x, series.earlier), values, moves))

        def draw(rng: np.random.Generator, shape: tuple[int, ...], *tables: Array) -> Any:
            return np.array(values)[draw_paths(self.owners, rng, shape, *tables)[..., series.places]]

        return Family("Chain", {}, WHOLE, log_density, draw, whole_vectors=frozenset(range(count + count**2)))


def _either(holds: Bools, yes: Expr, no: Expr, dim: Dim | None) -> Expr:
    """Settled at once where the data settle it, so that a label's value can then stand as a number."""
    return yes if holds.all() else call("if_else", Data("holds", holds, dim), yes, no) if holds.any() else no


def summed_by(terms: Expr, index: Index) -> Expr:
    """As `sum_by`. A single term for all may come to -inf, which must not be multiplied by a count of 0."""
    if index.counts.values.max(initial=0) <= 1:
        lookup = Partition.from_index(index).first
        return _either(index.counts.values > 0, take(terms, lookup), Const(0), index.into)
    zeros = Data("zero", np.zeros(index.values.size), index.dim)
    return sum_by(terms + zeros, index)
