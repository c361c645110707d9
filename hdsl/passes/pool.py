"""Pool rows that share their parameters into sufficient statistics, and count equal terms once."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hdsl.arrays import Floats
from hdsl.distributions import Family, Law
from hdsl.distributions.continuous import EXPONENTIAL, GAMMA, HALF_LOG_2PI, NORMAL
from hdsl.distributions.discrete import BERNOULLI, BINOMIAL, POISSON
from hdsl.distributions.maths import lgamma, log, log_choose, sqrt, xlogy
from hdsl.expr import (
    ONE,
    ZERO,
    Data,
    Dim,
    Expr,
    Matrix,
    Product,
    as_expr,
    evaluate,
    fold,
    matmul,
    range_of,
    restrict,
    sum_by,
    sum_of,
    take,
    total,
)
from hdsl.expr.linear import factorise, linear_form, summands
from hdsl.ir import Capabilities, Factor, Observation, Plan, Program
from hdsl.passes.cells import Partition, cells_of

WORTHWHILE = 0.8  # pool only if this share of the elements, or fewer, remain
LARGEST_COUNT = 2**31 - 1  # of the engines' whole numbers
MOST_PROJECTED, MOST_WORK = 500, 5e10  # columns, and rows times their square
CHUNK = 100_000  # entries of a matrix

# The statements that replace the rows, and the known terms that they leave out.
type Pooled = tuple[list[Observation | Factor], list[Factor]]


def _cells(rows: Observation, *exprs: Expr) -> Partition | None:
    return cells_of(exprs, rows.dim, rows.name, WORTHWHILE) if rows.dim else None


def _binomial(rows: Observation) -> Pooled | None:
    n, p = rows.law.args if rows.law.family is BINOMIAL else (ONE, *rows.law.args)
    if n.vars or not (cells := _cells(rows, p)):
        return None
    trials, successes = fold(sum_by(n, cells.of), f"{rows.name}_trials"), fold(sum_by(rows.value, cells.of), rows.name)
    if range_of(trials).high > LARGEST_COUNT:
        return None
    pooled = Observation(rows.name, successes, Law(BINOMIAL, (trials, restrict(p, cells.first))), cells.dim)
    return [pooled], _constants(rows, log_choose(n, rows.value), cells, log_choose(trials, successes))


def _poisson(rows: Observation) -> Pooled | None:
    rate, exposure = factorise(rows.law.args[0])
    if range_of(exposure).low < 0 or not (cells := _cells(rows, rate)):
        return None
    exposures, events = fold(sum_by(exposure, cells.of), "exposure"), fold(sum_by(rows.value, cells.of), rows.name)
    if range_of(events).high > LARGEST_COUNT:
        return None
    pooled = Observation(rows.name, events, Law(POISSON, (exposures * restrict(rate, cells.first),)), cells.dim)
    before, after = xlogy(rows.value, exposure) - lgamma(rows.value + 1), xlogy(events, exposures) - lgamma(events + 1)
    return [pooled], _constants(rows, before, cells, after)


def _exponential(rows: Observation) -> Pooled | None:
    """The sum of n Exponentials is Gamma(n)."""
    rate, speed = factorise(rows.law.args[0])
    if range_of(speed).low <= 0 or not (cells := _cells(rows, rate)):
        return None
    waited, n = fold(sum_by(speed * rows.value, cells.of), rows.name), cells.of.counts
    if range_of(waited).low <= 0:
        return None
    pooled = Observation(rows.name, waited, Law(GAMMA, (n, restrict(rate, cells.first))), cells.dim)
    return [pooled], _constants(rows, log(speed), cells, (n - 1) * log(waited) - lgamma(n))


def _normal(rows: Observation) -> Pooled | None:
    """Weighted means, and the sum of squares about them, which is Gamma when all rows share one unknown scale."""
    mean, (scale, known) = rows.law.args[0], factorise(rows.law.args[1])
    if range_of(known).low <= 0 or not (cells := _cells(rows, mean, scale)):
        return None
    assert rows.dim
    weight = fold(1 / known**2, "weight") if known is not ONE else ONE
    weights = fold(sum_by(weight, cells.of), f"{rows.name}_weight")
    means = fold(sum_by(weight * rows.value, cells.of) / weights, f"{rows.name}_mean")
    squares = weight * (rows.value - take(means, cells.of)) ** 2
    sd = restrict(scale, cells.first)
    law = Law(NORMAL, (restrict(mean, cells.first), sd / sqrt(weights)))
    pooled: list[Observation | Factor] = [Observation(rows.name, means, law, cells.dim)]
    constants = _constants(rows, -log(known) - HALF_LOG_2PI, cells, 0.5 * log(weights) - HALF_LOG_2PI)
    name, dim = f"{rows.name}_squares", sd.dim
    within = fold(sum_by(squares, cells.of) if dim else total(squares, rows.dim), name)
    df = fold(cells.of.counts - 1 if dim else rows.dim.count - cells.dim.count, f"{rows.name}_df")
    left, more = _squares(name, within, df, sd)
    return pooled + left, constants + more


def _squares(name: str, within: Expr, df: Expr, sd: Expr) -> Pooled:
    """What Normal residuals with this sum of squares say of their sd."""
    if not sd.vars:
        return [], [Factor(name, -0.5 * within, None)]
    if sd.dim is None and range_of(within).low > 0 and range_of(df).low > 0:
        constant = df / 2 * log(2) + lgamma(df / 2) - (df / 2 - 1) * log(within)
        return [Observation(name, within, Law(GAMMA, (df / 2, 0.5 * (1 / sd**2))), None)], [
            Factor(name, constant, None)
        ]
    return [Factor(name, -df * log(sd) - 0.5 * within / sd**2, sd.dim)], []


def _projected(rows: Observation) -> Pooled | None:
    """A regression on a matrix, as one row for each column and a sum of squares: Q'y ~ Normal(R b, sd), for X = QR."""
    (scale, known), form = factorise(rows.law.args[1]), linear_form(rows.law.args[0], set())
    residual = rows.value - form.pop(ONE, ZERO)
    widths = [atom.matrix.into.size if isinstance(atom, Product) else 1 for atom in form]
    if not (rows.dim and any(isinstance(atom, Product) for atom in form)) or scale.dim or range_of(known).low <= 0:
        return None
    if any(atom.dim and not isinstance(atom, Product) for atom in form) or any(c.vars for c in form.values()):
        return None
    width = sum(widths)
    entries = sum(atom.matrix.values.size if isinstance(atom, Product) else rows.dim.size for atom in form)  # as stored
    if width > MOST_PROJECTED or 2 * width**2 > entries or rows.dim.size * width**2 > MOST_WORK:
        return None
    parts = [(atom, evaluate(factor / known)) for atom, factor in (*form.items(), (ONE, residual))]
    triangle = np.zeros((0, width + 1))
    for start in range(0, rows.dim.size, step := CHUNK // width + 2 * width):  # TSQR (Demmel and others, 2012)
        run = slice(start, min(start + step, rows.dim.size))
        block = [_rows_of(atom, run) * (factors[run, None] if factors.ndim else factors) for atom, factors in parts]
        triangle = np.linalg.qr(np.vstack([triangle, np.hstack(block)]), mode="r")
    dim, mean = Dim(f"{rows.name}_axis", width), as_expr(0)
    for atom, own in zip(form, np.split(triangle[:-1], np.cumsum(widths), axis=1), strict=False):
        if isinstance(atom, Product):
            mean += matmul(Matrix(atom.matrix.name, own.copy(), dim, atom.matrix.into), atom.source)
        else:
            mean += Data("projected", own[:, 0], dim) * atom
    projected = Observation(rows.name, Data(rows.name, triangle[:-1, -1], dim), Law(NORMAL, (mean, scale)), dim)
    name, df = f"{rows.name}_squares", fold(rows.dim.count - dim.count, f"{rows.name}_df")
    left, constants = _squares(name, Data(name, triangle[-1, -1] ** 2, None), df, scale)
    constants += [
        Factor(rows.name, -log(known) - HALF_LOG_2PI, rows.dim),
        Factor(rows.name, as_expr(HALF_LOG_2PI), dim),
    ]
    return [projected, *left], constants


def _rows_of(atom: Expr, run: slice) -> Floats:
    if not isinstance(atom, Product):
        return np.ones((run.stop - run.start, 1))
    found: Floats = atom.matrix.values[run].toarray() if atom.matrix.is_sparse else atom.matrix.values[run]
    return found


def _constants(rows: Observation, before: Expr, cells: Partition, after: Expr) -> list[Factor]:
    return [Factor(rows.name, before, rows.dim), Factor(rows.name, -after, cells.dim)]


_POOLERS: dict[Family, Callable[[Observation], Pooled | None]] = {
    BERNOULLI: _binomial,
    BINOMIAL: _binomial,
    POISSON: _poisson,
    EXPONENTIAL: _exponential,
    NORMAL: _normal,
}


def pool_rows(program: Program, capabilities: Capabilities) -> Plan:
    statements: list[Observation | Factor] = []
    constants: list[Factor] = []
    notes = []
    for rows in program.observations:
        pooler = _POOLERS.get(rows.law.family) if rows.law.plain and not rows.censored else None
        projected = _projected(rows) if pooler is _normal else None
        pooled = projected or (pooler(rows) if pooler else None)
        statements += pooled[0] if pooled else [rows]
        if pooled and rows.dim and (cells := pooled[0][0].dim):
            constants += pooled[1]
            kind = "and a sum of squares, by QR" if projected else "that share parameters"
            notes.append(f"pooled the {rows.dim.size:,} rows of {rows.name} into {cells.size:,} {kind}")
    observations = tuple(statement for statement in statements if isinstance(statement, Observation))
    factors = (*program.factors, *(statement for statement in statements if isinstance(statement, Factor)))
    return Plan(
        replace(program, observations=observations, factors=factors), notes=tuple(notes), constants=tuple(constants)
    )


def pool_terms(program: Program, capabilities: Capabilities) -> Plan:
    """Compute each summand of a factor once for each distinct value of its data: once per count, not per group."""
    factors, constants = [], []
    for factor in program.factors:
        terms = list(summands(factor.term))
        constants.append(replace(factor, term=sum_of(term for term in terms if not term.vars)))
        rest = []
        for term in (term for term in terms if term.vars):
            if factor.dim and term.dim is None:
                factors.append(Factor(factor.name, total(term, factor.dim), None))
            elif factor.dim and (
                cells := cells_of([term], factor.dim, factor.name, 1 if capabilities.compiles else WORTHWHILE)
            ):
                factors.append(Factor(factor.name, cells.of.counts * restrict(term, cells.first), cells.dim))
            else:
                rest.append(term)
        if (remainder := sum_of(rest)) is not ZERO:
            factors.append(replace(factor, term=remainder))
    return Plan(replace(program, factors=tuple(factors)), constants=tuple(constants))
