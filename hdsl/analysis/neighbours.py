"""Give each row that alone reads a level of an effect with structure a latent value of its own, for LOO to integrate.

Given all its other levels, that level is Normal, with the precision Q_ll and the mean f_l - (Q f)_l / Q_ll (Rue and
Held, 2005, theorem 2.3). So the row's predictor is rewritten with that mean and sd, and one standard Normal unknown.

An effect that is centred also moves its other rows a little with each level. Their log-likelihood joins the Normal as a
quadratic. That is exact for Normal rows. For others it is checked, and a row that fails is left to plain weights.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hdsl.arrays import Bools, Floats
from hdsl.density.latent import is_plain_normal
from hdsl.distributions import Law
from hdsl.distributions.continuous import FLAT, NORMAL
from hdsl.expr import (
    ONE,
    ZERO,
    Data,
    Dim,
    Expr,
    Index,
    Matrix,
    Product,
    Reduce,
    Take,
    Var,
    as_expr,
    evaluate,
    matmul,
    substitute,
    sum_by,
    sum_of,
    take,
    walk,
)
from hdsl.expr.build import replace_parts
from hdsl.expr.linear import NotLinearError, factorise, linear_form, linear_parts, variable_of
from hdsl.ir import Observation, Program, Unknown, suffixed
from hdsl.ir.domains import Domain
from hdsl.passes.processes import processes_of
from hdsl.simulation import Draws, Reader

MOST_INVERTED = 3000  # levels of a known correlation matrix
REACH, CUBIC = 2.0, 0.01  # conditional sds, and the most log density that the quadratic may miss there
CHECKED = 100  # draws


@dataclass(frozen=True)
class _Field:
    """A jointly Normal vector, with the slope and curvature of its log prior in each element."""

    unknown: Unknown
    values: Expr
    slope: Expr
    precision: Expr


@dataclass(frozen=True)
class _Reading:
    """How a line's predictor reads a field: `weight * values[levels] + share * sums[parts]`, and other unknowns."""

    line: Observation
    predictor: Expr
    weight: Expr
    levels: Index
    share: Expr
    parts: Index | None

    @property
    def reads(self) -> Bools:
        known = evaluate(factorise(self.weight)[1]) != 0
        return np.asarray(known & (self.levels.values >= 0))

    def moved(self, shift: Expr) -> Observation:
        law = self.line.law.map(lambda expr: replace_parts(expr, {self.predictor: self.predictor + shift}))
        return replace(self.line, law=law)

    def gain(self, steps: Expr) -> Expr:
        """In each row's log-likelihood, when the sum of each part moves by its step."""
        if not self.parts:
            return ZERO
        return self.moved(self.share * take(steps, self.parts)).log_density() - self.line.log_density()


def with_own_values(program: Program, draws: Draws) -> tuple[Program, Draws]:
    """The same posterior, with more unknowns. Each field is marked as tied, so that no row owns a level of it too."""
    values, lines = dict(draws.values), dict(enumerate(program.observations))
    unknowns, is_centred = {unknown.name: unknown for unknown in program.unknowns}, False
    for field in _fields(program):
        if (found := _readings(program, field, list(lines.values()))) is None:
            continue
        readings, parts = found
        if parts and is_centred:  # two that are centred would meet in the other rows
            continue
        unknowns[field.unknown.name] = replace(field.unknown, joint=field.unknown.joint or Domain())
        for at, reading, is_own, slope, precision in _conditionals(field, readings, parts, draws):
            rows, name = reading.levels.dim, suffixed(field.unknown.name, f"own_{at}")
            own = Unknown.of(name, rows, Law(NORMAL, (ZERO, ONE)))
            held = [Unknown.of(suffixed(name, part), rows, Law(FLAT, ()), Domain()) for part in ("drawn", "sd")]
            with np.errstate(all="ignore"):
                sds = np.where(is_own, _over_draws(draws, precision, rows) ** -0.5, 1)
                drawn = np.where(is_own, -_over_draws(draws, slope, rows) * sds, 0)
            values |= {name: drawn, held[0].name: drawn, held[1].name: sds}
            unknowns |= {unknown.name: unknown for unknown in (*held, own)}
            step = Data("is_own", is_own, rows) * (held[1].var * (own.var - held[0].var))
            lines[at], is_centred = reading.moved((reading.weight + reading.share) * step), is_centred or bool(parts)
    opened = Program(tuple(unknowns.values()), tuple(lines.values()), program.factors)
    return opened, Draws(values, draws.shape, draws.deferred, draws.processes)


def _over_draws(draws: Draws, expr: Expr, dim: Dim | None) -> Floats:
    reader = Reader(draws)
    return reader.by_chain(reader.whole(expr, dim))


def _fields(program: Program) -> Iterator[_Field]:
    for process in processes_of(program):
        root, noise = process.root, process.noise
        yield _Field(noise, process.values, -root.solve(noise.var, transposed=True), root.precisions())
    nodes = walk([expr for line in program.observations for expr in line.law.exprs], lambda node: node.vars)
    for unknown in (u for u in program.unknowns if u.dim and u.law.family is NORMAL and u.law.plain):
        products = [node for node in nodes if isinstance(node, Product) and node.source is unknown.var]
        if unknown.is_serial:
            yield from _serial(unknown)
        elif len(products) == 1 and is_plain_normal(unknown):
            yield from _related(unknown, products[0])


def _serial(unknown: Unknown) -> Iterator[_Field]:
    """Its residuals are B times its values, so Q = B' diag(1 / sd^2) B."""
    (mean, sd), slopes, precisions = unknown.law.args, list[Expr](), list[Expr]()
    try:
        form = linear_form(unknown.var - mean, {unknown.name})
    except NotLinearError:
        return
    for atom, weight in ((atom, weight) for atom, weight in form.items() if unknown.name in atom.vars):
        pull, squares = -weight * (unknown.var - mean) / sd**2, (weight / sd) ** 2
        if isinstance(atom, Take) and atom.source is unknown.var and atom.dim:
            pull, squares = sum_by(pull, atom.index), sum_by(squares, atom.index)
        elif isinstance(atom, Product) and atom.source is unknown.var:
            pull, squares = _through(atom.matrix.transposed, pull, squares)
        elif atom is not unknown.var:
            return
        slopes.append(pull)
        precisions.append(squares)
    if unknown.name not in sd.vars:
        yield _Field(unknown, unknown.var, sum_of(slopes), sum_of(precisions))


def _related(unknown: Unknown, product: Product) -> Iterator[_Field]:
    """A square matrix times independent Normals, which are its inverse times the values."""
    matrix, (mean, sd) = product.matrix, unknown.law.args
    if matrix.dim.size == matrix.into.size <= MOST_INVERTED:
        square = matrix.values.toarray() if matrix.is_sparse else matrix.values
        if np.linalg.cond(square, 1) < 1e8:
            back = Matrix(matrix.name, np.linalg.inv(square).T, matrix.dim, matrix.into)
            yield _Field(unknown, product, *_through(back, (mean - unknown.var) / sd**2, 1 / sd**2))


def _through(matrix: Matrix, slopes: Expr, precisions: Expr) -> tuple[Expr, Expr]:
    return matmul(matrix, slopes), matmul(replace(matrix, values=matrix.values**2, derived={}), precisions)


def _readings(
    program: Program, field: _Field, lines: Sequence[Observation]
) -> tuple[dict[int, _Reading], Index | None] | None:
    """By each line's position, and each level's part if the field is centred. None unless all read it in that way."""
    name, dim = field.unknown.name, field.values.dim
    if any(not isinstance(reader, Observation) and reader is not field.unknown for reader in program.readers(name)):
        return None
    nodes = walk([expr for line in lines for expr in line.law.exprs], lambda node: name in node.vars)
    sums = next((n for n in nodes if isinstance(n, Reduce) and n.source is field.values and n.how == "sum"), None)
    level, part = Var(suffixed(name, "level"), dim), Var(suffixed(name, "part"), sums.dim if sums else None)
    stand_ins = {field.values: level} | ({sums: part} if sums and sums.index else {})
    readings = {}
    for at, line in ((at, line) for at, line in enumerate(lines) if name in line.vars):
        opened = [replace_parts(expr, stand_ins) for expr in line.law.exprs]
        found = list(linear_parts(opened, {level.name, part.name}))
        if len(found) != 1 or not line.dim or any(name in expr.vars for expr in opened):
            return None
        ((predictor, form),), same = found, Index("same", np.arange(line.dim.size), line.dim, line.dim)
        own, shared = ([atom for atom in form if var.name in atom.vars] for var in (level, part))
        if len(own) != 1 or len(shared) > 1 or not all(variable_of(a) and a.dim is line.dim for a in own + shared):
            return None
        indices = [atom.index if isinstance(atom, Take) else same for atom in own + shared]
        predictor = substitute(predictor, {var.name: node for node, var in stand_ins.items()})
        share = form[shared[0]] if shared else ZERO
        readings[at] = _Reading(line, predictor, form[own[0]], indices[0], share, indices[1] if shared else None)
    return readings, sums.index if sums else None


def _conditionals(
    field: _Field, readings: dict[int, _Reading], parts: Index | None, draws: Draws
) -> Iterator[tuple[int, _Reading, Bools, Expr, Expr]]:
    """For each line that has rows with a level to themselves: those rows, and the slope and curvature without each."""
    assert field.values.dim
    read = [reading.levels.values[reading.reads] for reading in readings.values()]
    is_alone = np.bincount(np.concatenate([np.empty(0, np.intp), *read]), minlength=field.values.dim.size) == 1
    slope, precision, steps = field.slope, field.precision, as_expr(1)
    if parts and is_alone.any():
        steps = REACH * sum_by(precision**-0.5, parts) / parts.counts
        gains = {
            times: sum_of(sum_by(r.gain(times * steps), r.parts) for r in readings.values() if r.parts)
            for times in (-2, -1, 1, 2)
        }
        slope += take((gains[1] - gains[-1]) / (2 * steps), parts)
        precision -= take((gains[1] + gains[-1]) / steps**2, parts)
        cubic = (gains[2] - gains[-2]) / 12 - (gains[1] - gains[-1]) / 6
        is_alone &= (np.abs(Reader(draws, CHECKED).whole(cubic, parts.into)).mean(axis=0) < CUBIC)[parts.values]
    for at, reading in readings.items():
        is_own = reading.reads & is_alone[reading.levels.values]
        if parts and reading.parts:
            is_own &= reading.parts.values == parts.values[reading.levels.values]
        if is_own.any():
            step = take(steps, reading.parts) if reading.parts else ONE
            up, down, levels = reading.gain(steps), reading.gain(-steps), reading.levels
            without = take(slope, levels) - (up - down) / (2 * step), take(precision, levels) + (up + down) / step**2
            yield at, reading, is_own, *without
