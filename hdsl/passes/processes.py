"""Integrate Gaussian processes out of the rows that read them, to be redrawn exactly.

A process is f = L z, where L L' = K depends on unknowns and z is standard Normal. Sampled as z it mixes badly once the
rows pin f down. Normal rows with precisions W, gathered into cells, leave a marginal density that needs only the factor
of B = I + W^1/2 K W^1/2, which is well conditioned however singular K is (Rasmussen and Williams, 2006, section 3.4).
Matheron's rule then turns fresh noise into a draw of z (Wilson and others, 2020).

Other rows get Normal stand-ins, from their slope and curvature at a rough fit. The stand-ins are integrated as above
and divided out again, and the fresh noise is sampled. That is exact however poor they are.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hdsl.arrays import Floats, Ints
from hdsl.density import Density
from hdsl.density.approximation import approximate
from hdsl.density.hazards import written_name
from hdsl.density.latent import is_plain_normal
from hdsl.distributions import Law
from hdsl.distributions.continuous import NORMAL
from hdsl.expr import (
    ONE,
    ZERO,
    Data,
    Expr,
    Index,
    Take,
    Var,
    as_expr,
    call,
    evaluate,
    fold,
    restrict,
    substitute,
    sum_by,
    sum_of,
    take,
    walk,
)
from hdsl.expr.build import replace_parts
from hdsl.expr.linear import factorise, linear_parts
from hdsl.expr.triangular import Blocks, Root, Triangular
from hdsl.ir import Assign, Capabilities, Factor, Observation, Plan, Program, Unknown, suffixed
from hdsl.passes.cells import cells_of

STANDARD = Law(NORMAL, (ZERO, ONE))
GROWTH, SMALL = 8, 200**3  # B may cost this many times what the processes' own factors do, or this much in any case
NEWTON_STEPS = 4
STEP, FARTHEST = 0.1, 5.0  # in a row's sds: the step of its differences, and how far off its stand-in may lie


@dataclass(frozen=True)
class Process:
    root: Root
    noise: Unknown

    @property
    def values(self) -> Expr:
        return self.root.times(self.noise.var)


@dataclass(frozen=True)
class Term:
    """`coefficient * process[index]`."""

    process: Process
    index: Index
    coefficient: Expr

    def at(self, index: Index) -> Term:
        values = self.index.values[index.values]
        picked = Index(self.index.name, values, index.dim, self.index.into)
        return Term(self.process, picked, restrict(self.coefficient, index))


def _nodes(program: Program) -> list[Expr]:
    lines: tuple[Unknown | Observation, ...] = (*program.unknowns, *program.observations)
    laws = (expr for line in lines for expr in line.law.exprs)
    return walk([*laws, *(factor.term for factor in program.factors)], lambda node: node.vars)


def has_factorisation(program: Program) -> bool:
    return any(isinstance(node, Triangular) and node.vars for node in _nodes(program))


def processes_of(program: Program) -> list[Process]:
    standard = {u.var: u for u in program.unknowns if is_plain_normal(u) and u.law.args == STANDARD.args}
    applied = filter(None, map(Root.applied_in, _nodes(program)))
    return [
        Process(root, standard[vector]) for root, vector in applied if isinstance(vector, Var) and vector in standard
    ]


def integrate_processes(program: Program, capabilities: Capabilities) -> Plan:
    plan, left = Plan(program), [process.noise.name for process in processes_of(program)]
    while left:
        processes = [process for process in processes_of(plan.program) if process.noise.name in left]
        if (cells := next(_readings(plan.program, processes), None)) is None:
            names = ", ".join(map(written_name, left))
            return replace(plan, declined=(f"kept {names}: no line reads it through one linear predictor",))
        plan = plan.then(_integrated(plan.program, cells))
        left = [name for name in left if name not in cells.names]
    return plan


@dataclass(frozen=True)
class Cells:
    """A line's `predictor` is `rest + loading * (sum of terms)[of]`, where the terms run over the blocks' elements."""

    line: Observation
    predictor: Expr
    rest: Expr
    loading: Expr
    terms: Sequence[Term]
    blocks: Blocks
    of: Index

    @property
    def processes(self) -> list[Process]:
        return list(dict.fromkeys(term.process for term in self.terms))

    @property
    def names(self) -> set[str]:
        return {process.noise.name for process in self.processes}

    def covariance(self, scales: Expr) -> Expr:
        """Of the sum of the terms, with each cell times its scale."""
        (row, column), parts = self.blocks.ends, []
        for one in self.terms:
            for other in (term for term in self.terms if term.process is one.process):
                root, first, second = one.process.root, one.index.values[row.values], other.index.values[column.values]
                pairs = Index("pair", root.blocks.pair(first, second), row.dim, root.blocks.pairs)
                sides = restrict(scales * one.coefficient, row) * restrict(scales * other.coefficient, column)
                weight, known = factorise(sides)
                if not (together := first // root.blocks.size == second // root.blocks.size).all():
                    known *= Data("together", together, row.dim)
                parts.append(weight * fold(known, "pair_weight") * take(root.covariance, pairs))
        return sum_of(parts)


def _readings(program: Program, processes: list[Process]) -> Iterator[Cells]:
    """Ways to integrate, the best first: the longest line, and all of its processes before each alone."""
    for line in sorted(program.observations, key=lambda line: -line.dim.size if line.dim else 0):
        read = [process for process in processes if process.noise.name in line.vars and line.dim]
        for chosen in [read, *([process] for process in read)] if read else ():
            if cells := _cells(line, chosen):
                yield cells


def _cells(line: Observation, processes: list[Process]) -> Cells | None:
    assert line.dim
    fields = {Var(suffixed(p.noise.name, "field"), p.noise.dim): p for p in processes}
    opened = [replace_parts(expr, {p.values: field for field, p in fields.items()}) for expr in line.law.exprs]
    names = {process.noise.name for process in processes}
    if names & frozenset().union(*(expr.vars for expr in (*opened, *(p.root.covariance for p in processes)))):
        return None
    parts = list(linear_parts(opened, {field.name for field in fields}))
    if len(parts) != 1 or parts[0][0].dim is not line.dim or not _is_smooth(line, parts[0][0] is opened[0]):
        return None
    ((predictor, form),), terms, rest = parts, list[Term](), as_expr(0)
    for atom, coefficient in form.items():
        if atom.vars.isdisjoint(field.name for field in fields):
            rest += coefficient * atom
        elif isinstance(atom, Take) and isinstance(atom.source, Var) and atom.dim:
            index = replace(atom.index, values=atom.index.values.clip(0), derived={})  # a missing level is times 0
            terms.append(Term(fields[atom.source], index, coefficient))
        else:
            return None
    loading: Expr = ONE
    if len(terms) == 1:  # rows that differ only in their coefficient can share a cell
        weight, known = factorise(terms[0].coefficient)
        loading, weight = (terms[0].coefficient, ONE) if weight.dim else (known, weight)
        terms = [replace(terms[0], coefficient=weight)]
    keys = [part for term in terms for part in (take(term.process.noise.var, term.index), term.coefficient)]
    if (cells := cells_of(keys, line.dim, "process")) is None:
        return None
    blocks, slots = _in_blocks([term.at(cells.first) for term in terms])
    if blocks.count * blocks.size**3 > max(SMALL, GROWTH * sum(_work(p.root.blocks) for p in processes)):
        return None
    first = np.zeros(blocks.elements.size, np.intp)
    first[slots] = cells.first.values
    terms = [term.at(Index("first", first, blocks.elements, line.dim)) for term in terms]
    written = substitute(predictor, {field.name: process.values for field, process in fields.items()})
    of = Index("cell", slots[cells.of.values], line.dim, blocks.elements)
    return Cells(line, written, rest, loading, terms, blocks, of)


def _is_smooth(line: Observation, is_mean: bool) -> bool:
    """A stand-in is made from the density at fixed points, which no wall may be able to pass."""
    return (is_mean and is_plain_normal(line)) or not line.law.walls(line.value).vars


def _work(blocks: Blocks) -> int:
    return blocks.count * blocks.size**3


def _in_blocks(terms: Sequence[Term]) -> tuple[Blocks, Ints]:
    """Blocks that hold together the cells which share a copy of a process, and each cell's element in them."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    copies = {term.process: term.process.root.blocks.count for term in terms}
    count = len(terms[0].index.values)
    starts = dict(zip(copies, np.cumsum([count, *copies.values()]), strict=False))
    ends = np.concatenate([starts[t.process] + t.index.values // t.process.root.blocks.size for t in terms])
    size = count + sum(copies.values())
    links = sparse.coo_array((np.ones(len(ends)), (np.tile(np.arange(count), len(terms)), ends)), (size, size))
    parts, owners = np.unique(connected_components(links, directed=False)[1][:count], return_inverse=True)
    return Blocks.holding("cell", owners, len(parts))


def _integrated(program: Program, cells: Cells) -> Plan:
    line, names = cells.line, ", ".join(map(written_name, sorted(cells.names)))
    if is_plain_normal(line) and line.law.args[0] is cells.predictor:
        others = replace(program, observations=tuple(other for other in program.observations if other is not line))
        plan = _conditioned(others, cells, line.value, line.law.args[1])
    else:
        plan = _with_stand_ins(program, cells)
    if any(isinstance(step, Unknown) for step in plan.recovery):
        return replace(plan, notes=(f"collapsed {names} (a Gaussian process), to be redrawn exactly",))
    note = f"whitened {names}: sampled as standard Normal noise, through its Normal approximation given the rest"
    return replace(plan, notes=(note,))


def _conditioned(program: Program, cells: Cells, value: Expr, sd: Expr) -> Plan:
    """The program times `value ~ Normal(predictor, sd)`, with each process conditioned on that."""
    of, blocks, name = cells.of, cells.blocks, cells.line.name
    weight, known = factorise((cells.loading / sd) ** 2)
    counts = fold(sum_by(known, of), "cell_weight")
    empty = Data("is_empty", evaluate(counts) == 0, blocks.elements)
    precisions = sum_by(weight * known, of) if weight.dim else weight * counts
    roots = call("sqrt", precisions + empty) * (1 - empty) if weight.dim else weight**0.5 * counts**0.5
    means = sum_by(cells.loading * (value - cells.rest) / sd**2, of) / (precisions + empty)
    identity = Data("identity", blocks.ends[0].values == blocks.ends[1].values, blocks.pairs)
    root = Root(blocks, identity + cells.covariance(roots))
    factors = (
        Factor(name, Law(NORMAL, (cells.rest + cells.loading * take(means, of), sd)).log_density(value), of.dim),
        Factor(name, -0.5 * root.solve(roots * means) ** 2, blocks.elements),
        Factor(name, -root.log_determinant(), None),
    )

    fresh = {p: Unknown.of(suffixed(p.noise.name, "prior"), p.noise.dim, STANDARD) for p in cells.processes}
    errors = Unknown.of(suffixed(cells.processes[0].noise.name, "error"), blocks.elements, STANDARD)
    drawn = sum_of(t.coefficient * take(t.process.root.times(fresh[t.process].var), t.index) for t in cells.terms)
    pull = roots * root.solve(root.solve(roots * (means - drawn) - errors.var), transposed=True)
    values = {}
    for process, prior in fresh.items():
        pulled = sum_of(sum_by(t.coefficient * pull, t.index) for t in cells.terms if t.process is process)
        values[process.noise.var] = prior.var + process.root.times(pulled, transposed=True)

    assigned, noise = tuple(Assign(*pair) for pair in values.items()), (*fresh.values(), errors)
    kept = tuple(unknown for unknown in program.unknowns if unknown.name not in cells.names)
    changed = replace(program, unknowns=kept, factors=(*program.factors, *factors))
    if not any(map(changed.readers, cells.names)):
        return Plan(changed, (*noise, *assigned))
    changed = replace(changed, unknowns=(*kept, *noise)).substitute({var.name: new for var, new in values.items()})
    return Plan(changed.in_order(), assigned)


def _with_stand_ins(program: Program, cells: Cells) -> Plan:
    """Newton's method moves the stand-ins to the predictor's mode, with the other unknowns at a variational fit."""
    density, rows = Density(program), cells.line.dim
    assert rows
    at = density.constrain(approximate(density, np.random.default_rng(0)).centre[None])
    free = Var("predictor", rows)
    law = cells.line.law.map(lambda expr: replace_parts(expr, {cells.predictor: free}))
    term = replace(cells.line, law=law).log_density()
    centre, steps = evaluate(cells.predictor, at)[0], np.full(rows.size, STEP)
    for _ in range(NEWTON_STEPS):
        value, sd = _stand_in(term, free, centre, steps)
        divided = Factor(cells.line.name, -Law(NORMAL, (cells.predictor, sd)).log_density(value), rows)
        plan = _conditioned(replace(program, factors=(*program.factors, divided)), cells, value, sd)
        still = {unknown.name: np.zeros((1, unknown.size)) for unknown in plan.program.unknowns} | at
        modes = {step.name: evaluate(step.expr, still) for step in plan.recovery if isinstance(step, Assign)}
        sds = np.ravel(evaluate(sd, at))
        centre = centre + np.nan_to_num(np.clip(evaluate(cells.predictor, at | modes)[0] - centre, -1, 1))
        steps = STEP * np.fmin(sds, 1)
    return plan


def _stand_in(term: Expr, predictor: Var, centre: Floats, steps: Floats) -> tuple[Expr, Expr]:
    """The value and sd of the Normal that has a row's slope and curvature. They follow any dispersion of its law."""
    step = Data("step", steps, predictor.dim)
    below, middle, above = (
        substitute(term, {predictor.name: Data("centre", centre + side * steps, predictor.dim)}) for side in (-1, 0, 1)
    )
    slope, curvature = (above - below) / (2 * step), (2 * middle - above - below) / step**2
    precision = fold(call("max", curvature, (slope / FARTHEST) ** 2 + 1e-12), "precision")
    return fold(Data("centre", centre, predictor.dim) + slope / precision, "stand_in"), fold(
        precision**-0.5, "stand_in_sd"
    )
