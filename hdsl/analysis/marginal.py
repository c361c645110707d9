"""A held-out row's log-likelihood, with the latent values that it owns integrated out (Vehtari and others, 2016).

Such a row alone sets those values, so importance weights cannot undo its influence. Given the other unknowns, though,
its density is a ratio of two small integrals, with and without its own term, and those weights are well behaved.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hdsl.analysis.ownership import Batch, Elements
from hdsl.analysis.quadrature import MOST_NODES, log_integral, node_count
from hdsl.arrays import Floats, Ints
from hdsl.distributions import Law
from hdsl.distributions.continuous import FLAT, NORMAL
from hdsl.expr import Apply, Expr, Operation, Product, Reduce, Take, Tape, Var, call, evaluate, sum_of, take, walk
from hdsl.expr.linear import NotLinearError, linear_form, variable_of
from hdsl.expr.stabilise import stabilise
from hdsl.ir import BoundModel, Observation, Unknown
from hdsl.passes.conjugate import row_marginal
from hdsl.simulation import Reader, slices


@dataclass(frozen=True, eq=False)
class Marginal:
    """For some rows of an observation, arrays shaped (draw, row)."""

    rows: Ints
    log_likelihood: Floats
    coarseness: Floats  # the share of an integral that rests on one node


def as_sampled(model: BoundModel, part: Observation) -> Observation:
    """A response's part as the program has it, where no cell is NaN, not even one that a zero multiplies."""
    written = [own for line in model.responses for own, _ in line.parts]
    return next(rows for own, rows in zip(written, model.program.observations, strict=True) if own is part)


def term_of(statement: Unknown | Observation) -> Expr:
    """The log density at any value, inside the support or not, with its tails kept in logs."""
    term = statement.law.log_density(statement.var) if isinstance(statement, Unknown) else statement.log_density()
    has_tail = statement.law.truncated or (isinstance(statement, Observation) and statement.censored)
    return stabilise([term])[0] if has_tail else term


def exact_term(part: Observation, batch: Batch) -> Expr | None:
    """The integral in closed form, which a conjugate prior gives at no more cost than the plain log-likelihood."""
    effect, *others = batch.unknowns
    if others or batch.others or batch.tangled or not (part.plain and effect.law.plain):
        return None
    return (_normal_marginal if effect.law.family is part.law.family is NORMAL else row_marginal)(part, effect)


def _normal_marginal(rows: Observation, effect: Unknown) -> Expr | None:
    mean, sd = rows.law.args
    try:
        form = linear_form(mean, {effect.name})
    except NotLinearError:
        return None
    atoms = [atom for atom in form if variable_of(atom) is effect.var]
    if len(atoms) != 1 or atoms[0].dim is not rows.dim or effect.name in sd.vars:
        return None
    atom, factor = atoms[0], form.pop(atoms[0])
    centre, scale = (take(arg, atom.index) if isinstance(atom, Take) else arg for arg in effect.law.args)
    mean = sum_of(other * weight for other, weight in form.items()) + factor * centre
    return Law(NORMAL, (mean, call("sqrt", sd**2 + (factor * scale) ** 2))).log_density(rows.value)


def can_integrate(part: Observation, batch: Batch) -> bool:
    """Not an improper prior alone, nor too many values, nor values inside a sum over levels or outcomes."""
    names = {unknown.name for unknown in batch.unknowns}
    terms = [term_of(s) for s in (part, *batch.unknowns, *(some.statement for some in batch.others))]
    return (
        not batch.tangled
        and (bool(batch.others) or all(unknown.law.family is not FLAT for unknown in batch.unknowns))
        and node_count([unknown.var for unknown in batch.unknowns]) <= MOST_NODES
        and not any(isinstance(node, Reduce | Product | Operation) and node.vars & names for node in walk(terms))
    )


def marginals(
    reader: Reader, part: Observation, batch: Batch, rng: np.random.Generator, *, fitted_with: bool | None
) -> Iterator[Marginal]:
    """`fitted_with` says whether the draws were fitted with these rows or without them; None if they are no fit."""
    term, variables = exact_term(part, batch), [unknown.var for unknown in batch.unknowns]
    if term is not None:
        for run, values in reader.runs(term, part.dim, batch.rows):
            yield Marginal(batch.rows[run], values, np.zeros(values.shape))
        return
    readers = sum(len(terms.rows) for terms in batch.others) // len(batch.rows)
    for run in slices(len(batch.rows), reader.count * (8 + readers)):
        some = batch.part(run)
        each, owned = np.arange(len(some.rows)), list(zip(some.unknowns, some.levels.T, strict=True))
        drawn = [reader.at(unknown.var, unknown.dim, levels) for unknown, levels in owned]
        rest = [Elements(unknown, levels, each) for unknown, levels in owned] + list(some.others)
        whole = _Integrand(reader, some, [*rest, Elements(part, some.rows, each)])
        values, coarseness = log_integral(whole, variables, drawn, rng, through=fitted_with is True)
        if some.others:  # or else only the priors are left, which integrate to 1
            without = log_integral(_Integrand(reader, some, rest), variables, drawn, rng, through=fitted_with is False)
            with np.errstate(invalid="ignore"):
                values, coarseness = values - without[0], np.maximum(coarseness, without[1])
        yield Marginal(some.rows, values, coarseness)


class _Integrand:
    """For each draw and row, a sum of terms as a function of the row's own values. All else is computed once."""

    def __init__(self, reader: Reader, batch: Batch, terms: Sequence[Elements]) -> None:
        self.reader, self.batch = reader, batch
        self.names = {unknown.name for unknown in batch.unknowns}
        self.fixed: dict[str, Floats] = {}
        self.parts = []
        for some in terms:
            tape = Tape([self._opened(term_of(some.statement), some.elements, some.rows)])
            rows, starts = np.unique(some.rows, return_index=True)
            self.parts.append((tape, some.rows, rows, starts))

    def __call__(self, values: Sequence[Floats]) -> Floats:
        total = np.zeros((self.reader.count, len(self.batch.rows)))
        for tape, owners, rows, starts in self.parts:
            one_each = len(owners) == len(rows) == total.shape[1]
            own = {f"own{at}": v if one_each or not v.ndim else v[:, owners] for at, v in enumerate(values)}
            (found,) = tape(self.fixed | own)
            if one_each:
                total += found
            else:
                total[:, rows] += np.add.reduceat(np.broadcast_to(found, (len(total), len(owners))), starts, axis=1)
        return total

    def _held(self, values: Floats) -> Var:
        self.fixed[name := f"fixed{len(self.fixed)}"] = values
        return Var(name)

    def _at(self, node: Expr, positions: Ints) -> Expr:
        if not node.vars:
            return self._held(evaluate(node)[positions]) if node.dim else node
        return self._held(self.reader.at(node, node.dim, positions if node.dim else None))

    def _opened(self, root: Expr, positions: Ints, owners: Ints) -> Expr:
        """The expression at these positions, as an elementwise function of the own values and of fixed arrays."""
        done: dict[Expr, Expr] = {}
        for node in walk([root], lambda node: isinstance(node, Apply) and node.vars & self.names):
            if node.vars.isdisjoint(self.names):
                done[node] = self._at(node, positions)
            elif isinstance(node, Apply):
                done[node] = Apply(node.function, *(done[child] for child in node.children))
            elif isinstance(node, Take):
                at = node.index.values[positions] if node.dim else np.full(len(positions), node.index.values)
                done[node] = self._opened(node.source, at, owners)
            else:
                assert isinstance(node, Var)
                done[node] = self._variable(node, positions, owners)
        return done[root]

    def _variable(self, var: Var, positions: Ints, owners: Ints) -> Expr:
        found = None
        for at, unknown in enumerate(self.batch.unknowns):
            if unknown.name == var.name:
                is_own = self.batch.levels[owners, at] == (positions if var.dim else 0)
                if is_own.all():
                    return Var(f"own{at}")
                found = call("if_else", self._held(is_own * 1.0), Var(f"own{at}"), found or self._at(var, positions))
        assert found
        return found
